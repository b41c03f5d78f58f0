"""From a name in a suite to the Keras object or the user's own, such as a trial's optimizer."""

import copy
import inspect
import warnings
from collections.abc import Callable, Collection
from functools import cache
from pathlib import Path
from typing import Any

import keras

from harness.errors import InputError, blamed_on, located, unknown
from harness.suite.fields import PATH_ARGUMENTS, Code, Spec, is_reference, is_spec
from harness.suite.judging import better_of
from harness.training.plan import Plan
from harness.usercode.importing import find_code

_FAMILIES = {
    "layer": (keras.layers, keras.layers.Layer),
    "optimizer": (keras.optimizers, keras.optimizers.Optimizer),
    "schedule": (keras.optimizers.schedules, keras.optimizers.schedules.LearningRateSchedule),
    "loss": (keras.losses, keras.losses.Loss),
    "metric": (keras.metrics, keras.metrics.Metric),
    "callback": (keras.callbacks, keras.callbacks.Callback),
    "initializer": (keras.initializers, keras.initializers.Initializer),
    "regularizer": (keras.regularizers, keras.regularizers.Regularizer),
    "constraint": (keras.constraints, keras.constraints.Constraint),
}


def _plain(name: str) -> str:
    return name.lower().replace("_", "")


@cache
def keras_classes(noun: str) -> dict[str, type]:
    module, base = _FAMILIES[noun]
    return {
        name: member
        for name, member in inspect.getmembers(module, inspect.isclass)
        if issubclass(member, base) and member is not base
    }


def module_name(noun: str) -> str:
    return str(_FAMILIES[noun][0].__name__)


def resolve(code: Code, folder: Path) -> Callable[..., Any]:
    """Returns the user's own function, class or object."""
    found: Callable[..., Any] = find_code(code, folder) if isinstance(code, str) else code
    return found


def find(noun: str, spec: Spec, folder: Path) -> Callable[..., Any]:
    """Returns the class or function that `spec` names, in any letter case."""
    name = spec.type
    if not isinstance(name, str) or ":" in name:
        return resolve(name, folder)
    classes = keras_classes(noun)
    by_plain_name = {_plain(known): member for known, member in classes.items()}
    if _plain(name) in by_plain_name:
        return by_plain_name[_plain(name)]
    if noun in ("loss", "metric"):
        # Keras knows short names such as "mse" only through `get`.
        try:
            function: Callable[..., Any] = _FAMILIES[noun][0].get(name.lower())
        except ValueError:
            known = [n for n in dir(_FAMILIES[noun][0]) if n[0] != "_" and "serialize" not in n]
            spelt_alike = [n for n in known if n.islower() == name.islower()]
            raise InputError(unknown(noun, name, ["accuracy", *spelt_alike])) from None
        return by_plain_name.get(_plain(getattr(function, "__name__", "")), function)
    raise InputError(unknown(noun, name, map(str.lower, classes) if name.islower() else classes))


def create(noun: str, spec: Spec, folder: Path, **settings: Any) -> Any:
    """Returns a new object of `spec`'s type, from its arguments and from `settings`."""
    maker = find(noun, spec, folder)
    arguments = {key: _argument(key, value, folder) for key, value in spec.arguments.items()}
    arguments |= settings
    if not isinstance(maker, _FAMILIES[noun][1]):
        if noun == "layer" or maker not in keras_classes(noun).values():
            return _call(maker, arguments)
        return _call_strictly(maker, arguments)
    # An object in use holds state, so each trial gets a copy.
    if hasattr(maker, "get_config"):
        return type(maker).from_config(maker.get_config() | arguments)
    return copy.deepcopy(maker)


def _call(maker: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """Call `maker`; where it refuses an argument's name, suggest the right one."""
    try:
        return maker(**arguments)
    except (TypeError, ValueError):
        _require_known(maker, arguments)
        raise


def _call_strictly(maker: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """Keras drops some settings that it does not know, with a warning or without."""
    with warnings.catch_warnings(record=True, action="always") as said:
        made = _call(maker, arguments)
    for warning in said:
        if warning.category is UserWarning:
            raise InputError(f"Keras would ignore this: {warning.message} Change or remove it.")
    _require_known(maker, arguments)
    return made


def _require_known(maker: Callable[..., Any], arguments: dict[str, Any]) -> None:
    known = parameters(maker)
    for key in arguments:
        if key not in known:
            raise InputError(unknown("argument", key, known)) from None


def parameters(maker: Callable[..., Any]) -> list[str]:
    """Returns the names that a function takes, or that a class and its parents take."""
    makers = maker.__mro__[:-1] if inspect.isclass(maker) else (maker,)
    names = (
        parameter.name
        for each in makers
        for parameter in inspect.signature(each).parameters.values()
        if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
    )
    return list(dict.fromkeys(names))


def _argument(key: str, value: Any, folder: Path) -> Any:
    """A table with a `type` is an object too."""
    if isinstance(value, list):
        return [_argument(key, item, folder) for item in value]
    if is_reference(value):
        return resolve(value, folder)
    if not is_spec(value):
        return value
    with located("schedule" if key == "learning_rate" else key):
        return create(family_of(key), Spec(**value), folder)


def family_of(key: str) -> str:
    """Reads a value's kind off its name: `kernel_regularizer` takes a regularizer."""
    family = "schedule" if key == "learning_rate" else key.rpartition("_")[2]
    return family if family in _FAMILIES else "layer"


def make_optimizer(spec: Spec, rate: Any, folder: Path) -> keras.Optimizer:
    """Takes a number, a model's own schedule, or None for the optimizer's default rate."""
    optimizer = create("optimizer", with_rate(spec, rate), folder)
    if not isinstance(optimizer, keras.Optimizer):
        raise InputError(f"gave {type(optimizer).__name__}, not a keras.Optimizer.")
    return optimizer


def with_rate(spec: Spec, rate: Any) -> Spec:
    """Returns the optimizer with all the arguments that Keras gets."""
    arguments = spec.arguments
    if "learning_rate" in arguments:
        raise InputError("the rate is an axis of its own. Move it to matrix.learning_rate.")
    schedule = arguments.pop("schedule", None)
    if schedule is not None and not isinstance(rate, float):
        raise InputError("schedule: needs a rate to start from. Give matrix.learning_rate.")
    if rate is None:
        return spec
    scheduled = rate if schedule is None else _schedule(Spec.model_validate(schedule), rate)
    return Spec(type=spec.type, learning_rate=scheduled, **arguments)


def _schedule(spec: Spec, rate: float) -> dict[str, Any]:
    """The matrix's rate is where a schedule starts or, after a warm-up, where it peaks."""
    arguments = spec.arguments
    for key in ("initial_learning_rate", "warmup_target"):
        if key in arguments:
            raise InputError(f"schedule: matrix.learning_rate sets {key}. Remove it here.")
    settings: dict[str, Any] = {"initial_learning_rate": rate}
    if not spec.is_custom and "values" in arguments:
        settings = {"values": [rate * factor for factor in arguments["values"]]}
    elif not spec.is_custom and arguments.get("warmup_steps"):
        settings = {"initial_learning_rate": 0.0, "warmup_target": rate}
    return {"type": spec.type, **arguments, **settings}


_MONITORS = (
    *(keras.callbacks.EarlyStopping, keras.callbacks.ReduceLROnPlateau),
    keras.callbacks.ModelCheckpoint,
)


def make_callbacks(
    plan: Plan, trial_name: str, directed: Collection[str]
) -> list[keras.callbacks.Callback]:
    """`directed` names the metrics of which Keras knows whether higher is better."""
    callbacks = []
    for index, spec in enumerate(plan.suite.callback):
        with blamed_on(f"callback[{index}]"):
            made = create("callback", with_own_paths(spec, trial_name), plan.folder)
            for callback in keras.tree.flatten(made):
                if not isinstance(callback, keras.callbacks.Callback):
                    raise InputError(f"gave {type(callback).__name__}, not a Keras callback.")
                if lacks_direction(callback, directed):
                    way = better_of(plan.suite, callback.monitor, plan.dataset.targets) or ""
                    callback.mode = {"higher": "max", "lower": "min"}.get(way, "auto")
                callbacks.append(callback)
    return callbacks


def lacks_direction(callback: keras.callbacks.Callback, directed: Collection[str]) -> bool:
    return (
        isinstance(callback, _MONITORS)
        and callback.mode == "auto"
        and callback.monitor.removeprefix("val_") not in directed
    )


def with_own_paths(spec: Spec, trial_name: str) -> Spec:
    """Trials run at once, so those that shared a file would overwrite, or restore, each other's."""
    paths = {key: str(value) for key, value in spec.arguments.items() if key in PATH_ARGUMENTS}
    for key, path in paths.items():
        if "{trial}" not in path:
            raise InputError(f'{key}: all trials would write there. Put "{{trial}}" in the path.')
    own = {key: path.replace("{trial}", trial_name) for key, path in paths.items()}
    return Spec(**dict(spec) | own)


def log_folders(plan: Plan, trial_name: str) -> list[Path]:
    """CSVLogger, unlike Keras's other callbacks, does not make its folder."""
    specs = (with_own_paths(spec, trial_name) for spec in plan.suite.callback)
    files = (spec.arguments["filename"] for spec in specs if "filename" in spec.arguments)
    return [Path(file).parent for file in files if "://" not in file]
