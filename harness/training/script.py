"""Writing a trial out as a plain Keras script, with the rows that it trains on."""

import inspect
import keyword
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from harness.data.dataset import Split
from harness.exporting.manifest import CODE_FOLDER, MODEL_FILE, SCRIPT_FOLDER
from harness.plan import Draw
from harness.suite.cells import Cell
from harness.suite.fields import Code, Spec, is_reference, is_spec
from harness.training import names
from harness.training.blueprint import Blueprint
from harness.training.fit_engine import log_folders, with_own_paths
from harness.training.objective import EXACT_METRICS
from harness.training.optimizers import with_rate

_SCRIPT = '''\
"""Trains the exported model again, with Keras and NumPy alone."""

{imports}from pathlib import Path

import keras
import numpy as np

SEED, EPOCHS, BATCH_SIZE = {seed}, {epochs}, {batch_size}
HERE = Path(__file__).resolve().parent
{own}
# The training rows come first. Labels are as the loss takes them.
data = dict(np.load(HERE / "data.npz"))
train, validation = np.split(np.arange(len(data["y"])), [{train_rows}])


def batch(rows):
{prepare}
    return {inputs}, data["y"][rows]{weights}


def batches():
    for epoch in range(EPOCHS):
        order = np.random.default_rng([SEED, epoch]).permutation(train)
        for start in range(0, len(order), BATCH_SIZE):
            yield batch(order[start : start + BATCH_SIZE])


{policy}keras.utils.set_random_seed(SEED)
{model}
model.compile(
    optimizer={optimizer},
    loss={loss},
    metrics=[{metrics}],{settings}
)
model.optimizer.build(model.trainable_variables)
{folders}model.fit(
    batches(),
    steps_per_epoch=-(-len(train) // BATCH_SIZE),
    epochs=EPOCHS,
    shuffle=False,
    validation_data=batch(validation)[:2],
    validation_batch_size=BATCH_SIZE,{callbacks}
    verbose=2,
)
scores = model.evaluate(*batch(validation)[:2], BATCH_SIZE, verbose=0, return_dict=True)
{units}print("val_loss", scores["loss"]{factor})
model.save_weights(HERE / "retrained.weights.h5")
'''

_OWN = f"""

def own(file, name):
    path = HERE.parent / "{CODE_FOLDER}" / file
    sys.path[:0] = [str(HERE.parent / "{CODE_FOLDER}"), str(path.parent)]
    module = file.removesuffix(".py").replace("/", ".")
    return getattr(importlib.import_module(module), name)

"""


class _NotInAFileError(Exception):
    """The suite holds an object that was given in Python, and so has no source."""


def write_script(
    blueprint: Blueprint,
    cell: Cell,
    draw: Draw,
    epochs: int,
    out: Path,
    reference: Callable[[Code], str | None],
) -> str:
    """Returns a line that says what was written."""
    if blueprint.plan.stream:
        return "No training script is written for streamed data."
    folder = out / SCRIPT_FOLDER
    writer = _Writer(blueprint, cell, draw.split, reference)
    try:
        script = writer.script(epochs)
    except _NotInAFileError as error:
        return f"No training script is written: {error} was given in Python, and is in no file."
    if writer.starts_from_file and not (out / MODEL_FILE).is_file():
        return "No training script is written: the model's builder is in no file."
    folder.mkdir()
    (folder / "train.py").write_text(script, encoding="utf-8")
    np.savez(folder / "data.npz", allow_pickle=False, **writer.arrays)
    if writer.starts_from_file:
        blueprint.source.build(draw.split.seed).save(folder / "start.keras")
    # The rows may be private, and an export is made to be shared.
    (folder / ".gitignore").write_text("data.npz\n")
    return f"{SCRIPT_FOLDER}/ holds train.py and a copy of your rows; predicting needs neither."


class _Writer:
    """Every value of the user's goes through `repr`, so that it stays a value."""

    def __init__(
        self,
        blueprint: Blueprint,
        cell: Cell,
        split: Split,
        reference: Callable[[Code], str | None],
    ) -> None:
        self._blueprint = blueprint
        self._plan = blueprint.plan
        self._cell = cell
        self._split = split
        self._reference = reference
        self._uses_own_code = False
        self.starts_from_file = False
        self.arrays: dict[str, Any] = {}

    def script(self, epochs: int) -> str:
        objective, split, dataset = self._blueprint.objective, self._split, self._plan.dataset
        rows = np.concatenate([split.train, split.validation])
        target = dataset.target[rows]
        self.arrays["y"] = objective.labels(target, split)
        if split.class_weights is not None:
            self.arrays["weights"] = split.class_weights[target].astype(np.float32)
        count = len(dataset.inputs)
        variables = [f"x{index}" if count > 1 else "x" for index in range(count)]
        optimizer = with_rate(self._cell.optimizer, self._cell.learning_rate)
        loss = Spec(**dict(objective.loss_spec) | objective.loss_settings())
        callbacks = ", ".join(
            self._object("callback", with_own_paths(spec, "retrained"))
            for spec in self._plan.suite.callback
        )
        policy, scaled = self._blueprint.source.spec.dtype_policy, split.target_scaling is not None
        parts = {
            "prepare": "\n".join(self._prepare(v, i, rows) for i, v in enumerate(variables)),
            "inputs": _spell(dataset.arrange(variables)),
            "weights": ', data["weights"][rows]' if "weights" in self.arrays else "",
            "policy": f"keras.config.set_dtype_policy({policy!r})\n" if policy else "",
            "model": self._model(),
            "optimizer": self._object("optimizer", optimizer),
            "loss": self._object("loss", loss),
            "metrics": ", ".join(filter(None, map(self._metric, objective.metric_specs))),
            "settings": "".join(f"\n    {k}={v!r}," for k, v in self._blueprint.settings.items()),
            "callbacks": f"\n    callbacks=[{callbacks}]," if callbacks else "",
            "folders": "".join(
                f"Path({folder.as_posix()!r}).mkdir(parents=True, exist_ok=True)\n"
                for folder in log_folders(self._plan, "retrained")
            ),
            "units": "# The target is standardised, and Keras's figures with it.\n" * scaled,
            "factor": f" * {objective.loss_factor(split)!r}" * scaled,
        }
        return _SCRIPT.format(
            imports="import importlib\nimport sys\n" * self._uses_own_code,
            own=_OWN * self._uses_own_code,
            seed=split.seed,
            epochs=epochs,
            batch_size=min(self._cell.batch_size, len(split.train)),
            train_rows=len(split.train),
            **parts,
        )

    def _prepare(self, variable: str, index: int, rows: Any) -> str:
        self.arrays[variable] = self._plan.dataset.inputs[index][rows]
        lines = [f'{variable} = data["{variable}"][rows]']
        steps = {
            "fill": "np.where(np.isnan({x}), {value}, {x})",
            "offset": "{x} - {value}",
            "scale": "{x} / {value}",
        }
        for name, step in steps.items():
            if (value := getattr(self._split.input_scalings[index], name)) is not None:
                self.arrays[f"{variable}_{name}"] = value
                saved = f'data["{variable}_{name}"]'
                lines.append(f"{variable} = {step.format(x=variable, value=saved)}")
        return "\n".join(f"    {line}" for line in lines)

    def _model(self) -> str:
        spec, dataset = self._blueprint.source.spec, self._plan.dataset
        shape = dataset.arrange([values.shape[1:] for values in dataset.inputs])
        if spec.layers:
            layers = [f"keras.Input({shape!r})", *(self._object("layer", s) for s in spec.layers)]
            return "model = keras.Sequential([\n" + "".join(f"    {s},\n" for s in layers) + "])"
        if isinstance(spec.builder, str):
            arguments = [repr(shape), str(dataset.outputs)]
            arguments += [_keyword(k, repr(v)) for k, v in self._cell.model.arguments.items()]
            return (
                f"model = {self._own(spec.builder)}({', '.join(arguments)})\n"
                "if not model.built:\n    model(batch(train[:4])[0])"
            )
        self.starts_from_file = True
        known = ", ".join(f"{c.rpartition(':')[2]!r}: {self._own(c)}" for c in spec.custom_objects)
        return (
            "# The trial's first weights. Dropout will draw other masks than the trial's.\n"
            f'model = keras.saving.load_model(HERE / "start.keras", {{{known}}}, compile=False)'
        )

    def _metric(self, spec: Spec) -> str | None:
        """None where Keras alone would score this model's output wrongly."""
        objective = self._blueprint.objective
        logits, one_unit = objective.output.meaning == "logits", objective.output.units == 1
        if spec.label in ("accuracy", "acc"):
            on_logits = f"keras.metrics.BinaryAccuracy({spec.label!r}, threshold=0)"
            return on_logits if logits and one_unit else repr(spec.label)
        if spec.label in EXACT_METRICS:
            curve = "ROC" if spec.label == "auc" else "PR"
            binned = (
                f"keras.metrics.AUC(curve={curve!r}, name={spec.label!r}, from_logits={logits})"
            )
            return binned if one_unit else None
        if spec.is_custom or not self._plan.dataset.classes or (one_unit and not logits):
            plain = not (spec.is_custom or spec.arguments) and str(spec.type).islower()
            return repr(spec.type) if plain else self._object("metric", spec)
        return None

    def _own(self, code: Code) -> str:
        reference = self._reference(code)
        if reference is None:
            raise _NotInAFileError(Spec(type=code).name)
        self._uses_own_code = True
        file, _, name = reference.rpartition(":")
        return f"own({file!r}, {name!r})"

    def _object(self, noun: str, spec: Spec) -> str:
        maker = names.find(noun, spec, self._plan.folder)
        if not isinstance(spec.type, str) or ":" in spec.type:
            called = self._own(spec.type)
        else:
            called = f"{names.module_name(noun)}.{maker.__name__}"
        arguments = [_keyword(k, self._value(k, v)) for k, v in spec.arguments.items()]
        if inspect.isfunction(maker) and noun in ("loss", "metric"):
            bound = f"lambda true, given: {called}({', '.join(['true', 'given', *arguments])})"
            return bound if arguments else called
        if not (inspect.isclass(maker) or inspect.isfunction(maker)) and not arguments:
            return called
        return f"{called}({', '.join(arguments)})"

    def _value(self, key: str, value: Any) -> str:
        if isinstance(value, list):
            return f"[{', '.join(self._value(key, item) for item in value)}]"
        if is_reference(value):
            return self._own(value)
        if is_spec(value):
            return self._object(names.family_of(key), Spec(**value))
        if not isinstance(value, str | int | float | dict | tuple | None):
            raise _NotInAFileError(key)
        return repr(value)


def _keyword(key: str, value: str) -> str:
    plain = key.isidentifier() and not keyword.iskeyword(key)
    return f"{key}={value}" if plain else f"**{{{key!r}: {value}}}"


def _spell(variables: Any) -> str:
    """Variables' names in the structure that the model takes."""
    if isinstance(variables, dict):
        return "{" + ", ".join(f"{key!r}: {name}" for key, name in variables.items()) + "}"
    return variables if isinstance(variables, str) else f"({', '.join(variables)})"
