"""Saving a trained model, and loading it to predict."""

import os
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from harness.data.dataset import Array, arrange
from harness.errors import InputError, blamed_on
from harness.exporting.manifest import (
    CODE_FOLDER,
    MODEL_FILE,
    WEIGHTS_FILE,
    Builder,
    Manifest,
    Trained,
)
from harness.plan import Job, Plan
from harness.suite.fields import Code, code_name
from harness.training import names
from harness.training.adapter import tensors
from harness.training.fit_engine import FitLearner
from harness.training.models import load_saved
from harness.training.recording import Recording
from harness.training.script import write_script
from harness.training.trainer import Trainer
from harness.user_code import find_code, local_modules

_PREDICTED_ROWS = 256


def train_and_save(trainer: Trainer, job: Job, out: Path) -> Trained:
    [trial] = job.trials
    plan, cell, draw = trainer.plan, trial.cell, job.draws[trial.seed]
    blueprint = trainer.blueprint(cell.model, draw.split)
    with blamed_on(cell.id):
        result, trained = trainer.train_one(job, trial)
        # Two new models: one is saved without the harness's metrics, the other scores the weights.
        plain, scored = (
            blueprint.source.build(trial.seed),
            blueprint.compiled_model(cell, draw.split),
        )
        for model in (plain, scored):
            model.set_weights(trained.get_weights())
        whole = _save(plain, out)
    recording = Recording(blueprint, cell, draw, FitLearner(blueprint, cell, draw.split, scored))
    scores = recording.score("val_", draw.split.validation)
    losses = np.array(result.history["val_loss"])
    # A callback may have restored an earlier epoch's weights.
    matching = np.flatnonzero(np.isclose(losses, scores["val_loss"], rtol=1e-5, atol=0))
    code = _Code(plan, out)
    notes = [write_script(blueprint, cell, draw, len(losses), out, code.reference)]
    if not whole:
        notes.append(f"The model lacks get_config(), so {WEIGHTS_FILE} stands for {MODEL_FILE}.")
    builder = None
    custom_objects: list[str] = []
    if not _loads(out / MODEL_FILE, {}):
        own = _own_objects(plain) if whole else {}
        function = plan.suite.models[cell.model.name].builder
        if own and _loads(out / MODEL_FILE, {code_name(each): each for each in own.values()}):
            custom_objects = [str(code.reference(reference)) for reference in own]
        elif function and (reference := code.reference(function)):
            builder = Builder(
                function=reference, outputs=plan.dataset.outputs, arguments=cell.model.arguments
            )
        notes.append(
            f"The model needs your code, which is copied to {CODE_FOLDER}/."
            if builder or custom_objects
            else "The model needs classes that are in no file: give them as custom_objects."
        )
    return Trained(
        epoch=int(matching[-1]) + 1 if len(matching) else len(losses),
        scores=scores | result.test,
        last_val_loss=result.final_value("val_loss"),
        outputs=blueprint.objective.output.meaning,
        builder=builder,
        custom_objects=custom_objects,
        notes=notes,
    )


def _save(model: keras.Model, out: Path) -> bool:
    """Whether the whole model could be saved, rather than its weights alone."""
    try:
        model.save(out / MODEL_FILE)
    except (NotImplementedError, TypeError):
        (out / MODEL_FILE).unlink(missing_ok=True)
        model.save_weights(out / WEIGHTS_FILE)
        return False
    return True


class _Code:
    """Copies the user's modules into an export, once something there refers to them."""

    def __init__(self, plan: Plan, out: Path) -> None:
        self._folder = plan.folder
        self._out = out / CODE_FOLDER

    def reference(self, code: Code) -> str | None:
        """The same code's name within the export. None for what was defined in Python."""
        if not isinstance(code, str):
            return None
        find_code(code, self._folder)
        paths = set(local_modules().values())
        if not paths:
            return code
        root = Path(os.path.commonpath([path.parent for path in paths]))
        if root.is_relative_to(self._folder):
            root = self._folder
        while (root / "__init__.py").is_file():
            root = root.parent
        for path in paths:
            copy = self._out / path.relative_to(root)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
        source, _, name = code.rpartition(":")
        if not source.endswith(".py"):
            return code
        return f"{(self._folder / source).resolve().relative_to(root).as_posix()}:{name}"


def _loads(path: Path, custom_objects: dict[str, Any]) -> bool:
    # Classes that the user registered are known here, and will not be elsewhere.
    registered = keras.saving.get_custom_objects()
    known = dict(registered)
    registered.clear()
    registered.update(
        {name: each for name, each in known.items() if each in custom_objects.values()}
    )
    try:
        keras.saving.load_model(path, custom_objects, compile=False)
    except Exception:
        return False
    finally:
        registered.update(known)
    return True


def _own_objects(model: keras.Model) -> dict[str, Any]:
    """The user's classes and functions that the model's configuration names, by `file.py:name`."""
    words = set(re.findall(r"\w+", model.to_json()))
    return {
        f"{path}:{name}": member
        for module, path in local_modules().items()
        for name, member in vars(sys.modules[module]).items()
        if name in words
        and getattr(member, "__module__", None) == module
        and hasattr(member, "__name__")
    }


def predict(
    folder: Path, manifest: Manifest, inputs: tuple[Array, ...], custom_objects: Sequence[Any]
) -> Array:
    scalings = [saved.restored() for saved in manifest.input_scalings]
    input_names = manifest.encoding["input_names"]

    def batch(start: int) -> object:
        rows = (values[start : start + _PREDICTED_ROWS] for values in inputs)
        scaled = [scaling.apply(each) for scaling, each in zip(scalings, rows, strict=True)]
        return arrange(input_names, scaled)

    trained = manifest.trained
    path = folder / (WEIGHTS_FILE if (folder / WEIGHTS_FILE).is_file() else MODEL_FILE)
    with blamed_on(str(path)):
        if not path.is_file():
            raise InputError("is missing. Export the model again.")
        if trained.builder:
            build = names.resolve(trained.builder.function, folder / CODE_FOLDER)
            shape = arrange(input_names, [values.shape[1:] for values in inputs])
            model = build(shape, trained.builder.outputs, **trained.builder.arguments)
            model(tensors(batch(0)))
            model.load_weights(path)
        else:
            found = [names.resolve(each, folder / CODE_FOLDER) for each in trained.custom_objects]
            model = load_saved(path, [*found, *custom_objects], "Give it in custom_objects.")
        batches = map(batch, range(0, len(inputs[0]), _PREDICTED_ROWS))
        return np.concatenate([keras.ops.convert_to_numpy(model(tensors(x))) for x in batches])
