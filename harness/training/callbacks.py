"""A trial's callbacks, each with its own files and a direction for what it monitors."""

from collections.abc import Collection
from pathlib import Path

import keras

from harness.errors import InputError, blamed_on
from harness.suite.fields import PATH_ARGUMENTS, Spec
from harness.suite.judging import better_of
from harness.training import names
from harness.training.plan import Plan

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
            made = names.create("callback", with_own_paths(spec, trial_name), plan.folder)
            for callback in keras.tree.flatten(made):
                if not isinstance(callback, keras.callbacks.Callback):
                    raise InputError(f"gave {type(callback).__name__}, not a Keras callback.")
                if lacks_direction(callback, directed):
                    way = better_of(plan.suite, callback.monitor) or ""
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
