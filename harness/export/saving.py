"""Saving a trained model, and loading it to predict."""

import os
import re
import runpy
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle
import keras
import numpy as np

from harness.common.streams import STDOUT, redirected
from harness.data.dataset import Array, Split, arrange
from harness.errors import InputError, blamed_on, cause
from harness.export.manifest import (
    CODE_FOLDER,
    MODEL_FILE,
    SCRIPT_FILE,
    WEIGHTS_FILE,
    Builder,
    Manifest,
    SavedScaling,
    SavedTarget,
    Trained,
)
from harness.export.needed_code import (
    EXPORT_FOLDER,
    REHEARSAL_FILE,
    REHEARSAL_FOLDER,
    Rehearsal,
    place_of,
)
from harness.export.script import NoScriptError, write_script
from harness.suite.fields import Code, code_name
from harness.training.backends.adapter import tensors
from harness.training.engines.feeds import feed_for
from harness.training.engines.fit import FitLearner
from harness.training.engines.recording import Recording
from harness.training.engines.trainer import Trainer
from harness.training.models.batches import EXAMPLE_ROWS
from harness.training.models.blueprint import Blueprint
from harness.training.models.source import load_saved
from harness.training.plan import Job, Plan
from harness.usercode.importing import find_code, local_modules, own_file, own_modules

_PREDICTED_ROWS = 256


def train_and_save(trainer: Trainer, job: Job, work: Path) -> Trained:
    """Fills the export's folder in `work`, and leaves a `Rehearsal` if that needs any code."""
    (out := work / EXPORT_FOLDER).mkdir()
    [trial] = job.trials
    plan, cell, draw = trainer.plan, trial.cell, job.draws[trial.seed]
    blueprint = trainer.blueprint(cell.model, draw.split)
    with blamed_on(cell.id):
        result, trained = trainer.train_one(job, trial)
        # Two new models: one is saved without the harness's metrics, the other scores the weights.
        plain = blueprint.source.build(trial.seed)
        scored = blueprint.compiled_model(cell, draw.split)
        for model in (plain, scored):
            model.set_weights(trained.get_weights())
        whole = _save(plain, out)
    recording = Recording(
        blueprint, cell, draw, FitLearner(feed_for(blueprint, cell, draw), scored)
    )
    scores = recording.score("val_", draw.split.validation)
    epochs = len(result.history["val_loss"])
    code, notes = _Code(plan), []
    try:
        rehearsed = work / REHEARSAL_FOLDER
        write_script(blueprint, cell, draw, epochs, out, rehearsed, code.reference)
    except NoScriptError as error:
        code = _Code(plan)
        notes.append(f"No training script is written: {error}.")
    if not whole:
        notes.append(f"The model lacks get_config(), so {WEIGHTS_FILE} stands for {MODEL_FILE}.")
    builder = None
    custom_objects: list[str] = []
    if not _loads(out / MODEL_FILE, {}):
        own = _own_objects(plain, plan.folder) if whole else {}
        function = plan.suite.models[cell.model.name].builder
        if own and _loads(out / MODEL_FILE, {code_name(each): each for each in own.values()}):
            custom_objects = [str(code.reference(reference)) for reference in own]
        elif function and (reference := code.reference(_by_name(function))):
            units = plan.dataset.units
            builder = Builder(function=reference, outputs=units, arguments=cell.model.arguments)
        notes.append(
            f"The model needs your code, which is copied to {CODE_FOLDER}/."
            if builder or custom_objects
            else "The model needs classes that are in no file: give them as custom_objects."
        )
    saved = Trained(
        epoch=result.restored_epoch or epochs,
        scores=scores | result.test,
        last_val_loss=result.final_value("val_loss"),
        builder=builder,
        custom_objects=custom_objects,
        notes=notes,
    )
    if code.references:
        example = blueprint.known_task.inputs.scaled(draw.split, draw.split.train[:EXAMPLE_ROWS])
        names = plan.dataset.input_names
        first, second = (_outputs(plain, names, example) for _ in range(2))
        outputs = (
            first if all(map(np.array_equal, *map(keras.tree.flatten, (first, second)))) else None
        )
        rehearsal = Rehearsal(
            plan.folder, code.references, code.places, saved, names, example, outputs
        )
        (work / REHEARSAL_FILE).write_bytes(cloudpickle.dumps(rehearsal))
    return saved


def around_the_model(
    blueprint: Blueprint, split: Split
) -> tuple[list[SavedScaling], dict[str, SavedTarget]]:
    """Returns the scalings of the model's inputs, and how each target's answers are read."""
    task, targets = blueprint.known_task, {}
    for name, objective in task.objectives.items():
        target, scaling = objective.target, objective.scaling(split)
        targets[name] = SavedTarget(
            kind=target.kind,
            output=task.layout.places[name],
            meaning=objective.output.meaning,
            shape=None if target.classes else list(target.shape),
            classes=list(target.classes),
            scaling=scaling and SavedScaling.of(scaling),
        )
    return list(map(SavedScaling.of, task.inputs.scalings(split))), targets


def rehearse(rehearsal: Rehearsal, work: Path) -> list[str]:
    """Loads the model and runs the script, so that this process imports all that those do."""

    def find(reference: str) -> Any:
        return find_code(rehearsal.references[reference], rehearsal.folder)

    def own(file: str, name: str) -> Any:
        return find(f"{file}:{name}")

    trained, script = rehearsal.trained, work / REHEARSAL_FOLDER / SCRIPT_FILE
    names, example = rehearsal.input_names, rehearsal.example
    outputs: Any = rehearsal.outputs
    expected = rehearsal.outputs
    notes = []
    try:
        with Path(os.devnull).open("wb") as nowhere, redirected(STDOUT, nowhere.fileno()):
            for reference in rehearsal.references:
                find(reference)
            if trained.builder or trained.custom_objects:
                model = _load(_model_file(work / EXPORT_FOLDER), trained, find, names, example)
                outputs = _outputs(model, names, example)
            if script.is_file():
                runpy.run_path(str(script), {"own": own})
    except (Exception, SystemExit) as error:
        notes = [
            f"{CODE_FOLDER}/ may lack a module. Trying the export on a few rows, without your "
            f"loader, gave {cause(error)}"
        ]
    pairs = zip(keras.tree.flatten(outputs), keras.tree.flatten(expected), strict=False)
    if expected is not None and not all(np.allclose(a, b, 0.01, 1e-3 * b.std()) for a, b in pairs):
        raise InputError(
            "with your code as it is in its files, the saved model gives other answers than it was "
            "trained to. A setting that a script or the loader changed would be missing. Put it in "
            "the file, or in the layer's get_config()."
        )
    return notes


def _outputs(model: keras.Model, input_names: Sequence[str] | None, inputs: list[Array]) -> Any:
    # Left to itself, a layer that augments would do so here too.
    outputs = model(tensors(arrange(input_names, inputs)), training=False)
    return keras.tree.map_structure(keras.ops.convert_to_numpy, outputs)


def _save(model: keras.Model, out: Path) -> bool:
    """Tells whether the whole model could be saved, rather than its weights alone."""
    try:
        model.save(out / MODEL_FILE)
    except (NotImplementedError, TypeError):
        (out / MODEL_FILE).unlink(missing_ok=True)
        model.save_weights(out / WEIGHTS_FILE)
        return False
    return True


class _Code:
    """Names the user's code within an export, and remembers what it has named."""

    def __init__(self, plan: Plan) -> None:
        self._folder = plan.folder
        self.references: dict[str, str] = {}
        self.places: dict[Path, str] = {}

    def reference(self, code: Code) -> str | None:
        """Returns the same code's name within the export. None for what was defined in Python."""
        if not isinstance(code, str):
            return None
        find_code(code, self._folder)
        source, _, name = code.rpartition(":")
        if source.endswith(".py"):
            path = (self._folder / source).resolve()
            source = self.places.setdefault(path, self._place(path))
        self.references[f"{source}:{name}"] = code
        return f"{source}:{name}"

    def _place(self, path: Path) -> str:
        for module, file in local_modules().items():
            if file == path and path.stem in ("__init__", module.rpartition(".")[2]):
                return place_of(module, path)
        # Its name is not one to import by, or another module had that name first.
        return f"own_{len(self.places)}/{path.name}"


def _by_name(code: Code) -> Code:
    """Returns the reference for a function given in Python that lies at the top of a module."""
    module = sys.modules.get(getattr(code, "__module__", ""))
    file, name = own_file(module), code_name(code)
    return f"{file}:{name}" if file and getattr(module, name, None) is code else code


def _loads(path: Path, custom_objects: dict[str, Any]) -> bool:
    # Classes that the user registered are known here, and will not be elsewhere.
    registered = keras.saving.get_custom_objects()
    known = dict(registered)
    registered.clear()
    registered.update(pair for pair in known.items() if pair[1] in custom_objects.values())
    try:
        keras.saving.load_model(path, custom_objects, compile=False)
    except Exception:
        return False
    finally:
        registered.update(known)
    return True


def _own_objects(model: keras.Model, folder: Path) -> dict[str, Any]:
    """Returns the user's classes and functions that the model's config names, by reference."""
    words = set(re.findall(r"\w+", model.to_json()))

    def source(module: str, path: Path) -> str:
        # In a package with no __init__.py, the file alone would be imported under another name.
        return module if "." in module and folder / place_of(module, path) == path else str(path)

    return {
        f"{source(module, path)}:{name}": member
        for module, path in own_modules().items()
        for name, member in vars(sys.modules[module]).items()
        if name in words
        and getattr(member, "__module__", None) == module
        and hasattr(member, "__name__")
    }


def _model_file(folder: Path) -> Path:
    return folder / (WEIGHTS_FILE if (folder / WEIGHTS_FILE).is_file() else MODEL_FILE)


def _load(
    path: Path,
    trained: Trained,
    find: Callable[[str], Any],
    input_names: Sequence[str] | None,
    example: list[Array],
    custom_objects: Sequence[Any] = (),
) -> keras.Model:
    if not path.is_file():
        raise InputError("is missing. Export the model again.")
    if trained.builder is None:
        found = [*map(find, trained.custom_objects), *custom_objects]
        return load_saved(path, found, "Give it in custom_objects.")
    shape = arrange(input_names, [values.shape[1:] for values in example])
    build = find(trained.builder.function)
    model = build(shape, trained.builder.outputs, **trained.builder.arguments)
    model(tensors(arrange(input_names, example)))
    model.load_weights(path)
    return model


def predict(
    folder: Path, manifest: Manifest, inputs: tuple[Any, ...], custom_objects: Sequence[Any]
) -> Any:
    scalings = [saved.restored() for saved in manifest.input_scalings]
    input_names = manifest.encoding["input_names"]

    def batch(start: int) -> list[Array]:
        rows = np.arange(start, min(start + _PREDICTED_ROWS, len(inputs[0])))
        scaled = [scaling.apply(inputs[index][rows]) for index, scaling in enumerate(scalings)]
        for words in inputs[len(scalings) :]:
            scaled[0] = words.after(scaled[0], rows)
        return scaled

    find = partial(find_code, folder=folder / CODE_FOLDER)
    with blamed_on(str(path := _model_file(folder))):
        model = _load(path, manifest.trained, find, input_names, batch(0), custom_objects)
        starts = range(0, len(inputs[0]), _PREDICTED_ROWS)
        parts = [_outputs(model, input_names, batch(start)) for start in starts]
        return keras.tree.map_structure(lambda *each: np.concatenate(each), *parts)
