"""Saving a trained model in a form that loads again, with the names of the code that it needs."""

import os
import re
import runpy
import sys
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import cloudpickle
import keras
import numpy as np

from harness.common.streams import STDOUT, redirected
from harness.data.dataset import Array, Split
from harness.errors import InputError, blamed_on, cause
from harness.export.loading import load, model_file, outputs_of
from harness.export.manifest import (
    CODE_FOLDER,
    MODEL_FILE,
    PARTS_FOLDER,
    SCRIPT_FILE,
    WEIGHTS_FILE,
    Builder,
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
from harness.results.records import TASK_LOSS, TrialResult
from harness.suite.fields import Code, code_name
from harness.training.engines.recording import state_kept
from harness.training.engines.trainer import Trainer
from harness.training.known_task import KnownTask
from harness.training.models.batches import EXAMPLE_ROWS
from harness.training.models.blueprint import Blueprint
from harness.training.models.optimizers import settings_of
from harness.training.models.structure import overrides
from harness.training.plan import Job, Plan
from harness.usercode.importing import find_code, local_modules, own_file, own_modules


def train_and_save(trainer: Trainer, job: Job, work: Path, loss: str) -> Trained:
    """Fills the export's folder in `work`, and leaves a `Rehearsal` if that needs any code."""
    (out := work / EXPORT_FOLDER).mkdir()
    [trial] = job.trials
    plan, cell, draw = trainer.plan, trial.cell, job.draws[trial.seed]
    blueprint = trainer.blueprint(cell.model, draw.split)
    with blamed_on(cell.id):
        result, model = trainer.train_one(job, trial)
        epochs = max(map(len, result.history.values()))
        saved = Trained(
            epoch=result.restored_epoch or epochs,
            scores=_scores(result),
            last_val_loss=result.final_value(loss),
        )
        if isinstance(blueprint.task, KnownTask):
            # The trained model holds the harness's metrics, and its layers may be rearranged.
            weights, model = model.get_weights(), blueprint.source.build(trial.seed, cell)
            model.set_weights(weights)
        else:
            asking = {"batch_size": cell.batch_size, "runs_eagerly": bool(model.run_eagerly)}
            saved = saved.model_copy(update=asking)
        example = blueprint.batches.inputs(draw.split, draw.split.train[:EXAMPLE_ROWS])
        if not overrides(model, ("call", "predict_step")):
            return _save_parts(model, out, saved, "it has no call()")
        try:
            outputs = _steady_outputs(model, example, saved)
        except Exception as error:
            # Its own steps may take a batch apart in another way than `fit` would.
            return _save_parts(model, out, saved, f"its own inputs gave {cause(error)}")
        whole = _save(model, out)
    code, notes = _Code(plan), []
    try:
        rehearsed = work / REHEARSAL_FOLDER
        write_script(blueprint, cell, draw, epochs, out, rehearsed, code.reference)
    except NoScriptError as error:
        code = _Code(plan)
        notes.append(f"No training script is written: {error}.")
    if not whole:
        notes.append(f"The model lacks get_config(), so {WEIGHTS_FILE} stands for {MODEL_FILE}.")

    def loads(*objects: Any) -> bool:
        loaded = _loaded(out / MODEL_FILE, {code_name(each): each for each in objects})
        with suppress(Exception):
            return loaded is not None and _agree(outputs_of(loaded, example, saved), outputs)
        return False

    needs: dict[str, Any] = {}
    if not loads():
        own = _own_objects(model, plan.folder) if whole else {}
        function = plan.suite.models[cell.model.name].builder
        if own and loads(*own.values()):
            needs["custom_objects"] = [str(code.reference(reference)) for reference in own]
        elif function and (reference := code.reference(_by_name(function))):
            needs["builder"] = Builder(
                function=reference,
                outputs=plan.dataset.units,
                arguments=cell.model.arguments,
                input_shapes=[list(each.shape[1:] or (1,)) for each in keras.tree.flatten(example)],
                axes=settings_of(cell, None),
                seed=trial.seed,
            )
        notes.append(
            f"The model needs your code, which is copied to {CODE_FOLDER}/."
            if needs
            else "The model needs classes that are in no file: give them as custom_objects."
        )
    saved = saved.model_copy(update=needs | {"notes": notes})
    if code.references:
        rehearsal = Rehearsal(plan.folder, code.references, code.places, saved, example, outputs)
        (work / REHEARSAL_FILE).write_bytes(cloudpickle.dumps(rehearsal))
    return saved


def _scores(result: TrialResult) -> dict[str, float]:
    """Returns the final weights' figures: those of training where no rows are held out."""
    final = {name: value for name, value in result.final.items() if name != TASK_LOSS}
    return {n: value for n, value in final.items() if n.startswith(("val_", "test_"))} or final


def _steady_outputs(model: keras.Model, example: Any, saved: Trained) -> Any:
    """Returns None for a model that answers differently each time."""
    with state_kept(model):
        first, second = (outputs_of(model, example, saved) for _ in range(2))
    return first if all(map(np.array_equal, *map(keras.tree.flatten, (first, second)))) else None


def _agree(outputs: Any, expected: Any) -> bool:
    def close(found: Array, wanted: Array) -> bool:
        if wanted.dtype.kind != "f":
            return np.array_equal(found, wanted)
        return np.allclose(found, wanted, 0.01, 1e-3 * wanted.std(), equal_nan=True)

    return expected is None or all(map(close, *map(keras.tree.flatten, (outputs, expected))))


def _save_parts(model: keras.Model, out: Path, saved: Trained, reason: str) -> Trained:
    """Saves the models within one that cannot predict, such as a GAN."""
    held = {
        n: each for n, each in vars(model).items() if isinstance(each, keras.Model) and each.built
    }
    if not held:
        raise InputError(f"the model holds no other model to export, and cannot predict: {reason}.")
    (out / PARTS_FOLDER).mkdir()
    for name, part in held.items():
        _save(part, out / PARTS_FOLDER, name)
    files = sorted(f"{PARTS_FOLDER}/{path.name}" for path in (out / PARTS_FOLDER).iterdir())
    note = (
        f"The model cannot predict: {reason}. The models within it are saved, as "
        f"{', '.join(files)}. Load them with Keras, with any classes of yours as custom_objects."
    )
    return saved.model_copy(update={"parts": files, "notes": [note]})


def around_the_model(
    blueprint: Blueprint, split: Split
) -> tuple[list[SavedScaling], dict[str, SavedTarget]]:
    """Returns the scalings of the model's inputs, and how each target's answers are read."""
    task, targets = blueprint.task, {}
    if not isinstance(task, KnownTask):
        return [], {}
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
    example, outputs = rehearsal.example, rehearsal.outputs
    notes = []
    try:
        with Path(os.devnull).open("wb") as nowhere, redirected(STDOUT, nowhere.fileno()):
            for reference in rehearsal.references:
                find(reference)
            if trained.builder or trained.custom_objects:
                model = load(model_file(work / EXPORT_FOLDER), trained, find, example)
                outputs = outputs_of(model, example, trained)
            if script.is_file():
                runpy.run_path(str(script), {"own": own})
    except (Exception, SystemExit) as error:
        notes = [
            f"{CODE_FOLDER}/ may lack a module. Trying the export on a few rows, without your "
            f"loader, gave {cause(error)}"
        ]
    if not _agree(outputs, rehearsal.outputs):
        raise InputError(
            "with your code as it is in its files, the saved model gives other answers than it was "
            "trained to. A setting that a script or the loader changed would be missing. Put it in "
            "the file, or in the layer's get_config()."
        )
    return notes


def _save(model: keras.Model, out: Path, name: str = "model") -> bool:
    """Tells whether the whole model could be saved, rather than its weights alone."""
    whole, weights = (out / file.replace("model", name) for file in (MODEL_FILE, WEIGHTS_FILE))
    try:
        # Keras warns of a lambda, which `_loaded` finds out for itself.
        with warnings.catch_warnings(action="ignore"):
            model.save(whole)
    except (NotImplementedError, TypeError):
        whole.unlink(missing_ok=True)
        model.save_weights(weights)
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


def _loaded(path: Path, custom_objects: dict[str, Any]) -> keras.Model | None:
    # Classes that the user registered are known here, and will not be elsewhere.
    registered = keras.saving.get_custom_objects()
    known = dict(registered)
    registered.clear()
    registered.update(pair for pair in known.items() if pair[1] in custom_objects.values())
    try:
        return keras.saving.load_model(path, custom_objects, compile=False)
    except Exception:
        return None
    finally:
        registered.update(known)


def _own_objects(model: keras.Model, folder: Path) -> dict[str, Any]:
    """Returns the user's classes and functions that the model's config names, by reference."""
    with warnings.catch_warnings(action="ignore"):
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
