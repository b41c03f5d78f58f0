"""Choosing a trial, and training it again to keep its model."""

import math
import os
import shutil
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast

from pydantic import ValidationError

from harness.analysis.ranking import best_cell, comparable_loss, logged_loss
from harness.common.folders import scratch_folder
from harness.data.custom import CustomData
from harness.data.nested import unpacked
from harness.data.readers.loading import BUILT_IN
from harness.errors import InputError, located, unknown
from harness.export.custom_rows import saved_inputs
from harness.export.manifest import (
    CODE_FOLDER,
    MANIFEST_FILE,
    ROWS_FILE,
    SCRIPT_FOLDER,
    Manifest,
    SavedScaling,
    SavedTarget,
    Trained,
)
from harness.export.needed_code import EXPORT_FOLDER, REHEARSAL_FILE, copy_needed
from harness.options import Backend, Device, Options
from harness.results.criteria import held
from harness.results.outline import cell_table, read_cell
from harness.results.public_paths import PublicPaths, is_hidden, texts_of, with_texts
from harness.results.records import Results, TrialResult
from harness.running.preparation import Draws
from harness.running.reading import make_plan
from harness.suite.cells import Cell, Trial
from harness.suite.fields import parse_reference
from harness.suite.loading import LoadedSuite, load_suite
from harness.suite.schema import Suite
from harness.training.calls import in_threads, workplace
from harness.training.plan import Job
from harness.training.plan_files import with_own_code, write_plan
from harness.training.start_up import KerasLibrary
from harness.workers.local import start_pool

_REMEDY = "Name the suite with --suite FILE, or from Python with export(suite=...)."


def suite_as_run(
    results: Results, folder: Path | None, given: LoadedSuite | None
) -> tuple[Suite, Path, dict[str, str]]:
    """Returns the suite, its folder, and the real path for each one that saving made public.

    Only those paths are taken from the suite as it is today.
    """
    if given:
        folder = given.folder
    elif folder and results.suite_file:
        with suppress(InputError):
            given = load_suite(folder / Path(results.suite_file).name)
    named = PublicPaths(given.suite, given.folder).named if given else {}
    real = {public: path for path, public in named.items()}
    suite = with_texts(
        results.live_suite or _saved_suite(results), lambda text: real.get(text, text)
    )
    texts = texts_of(suite)
    if hidden := next(filter(is_hidden, texts), None):
        raise InputError(f"the results do not say where {hidden} is. {_REMEDY}")
    if folder is None and (
        suite.task.data not in BUILT_IN
        or any(model.file for model in suite.models.values())
        or any(map(parse_reference, texts))
    ):
        raise InputError(
            f"the results lie outside the project, and do not say where it is. {_REMEDY}"
        )
    return suite, folder or Path.cwd(), real


def _saved_suite(results: Results) -> Suite:
    try:
        return Suite.model_validate(results.suite)
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"])) or "a key"
        raise InputError(
            f"this harness refuses {place} in the saved suite, and so cannot train it again. "
            "Run the suite again, and export from those results."
        ) from None


def export(
    results: Results,
    suite: Suite,
    folder: Path,
    real_paths: dict[str, str],
    out: Path,
    cell_id: str | None,
    seed: int | None,
    offline: bool,
    with_data: bool,
) -> Manifest:
    """Trains and saves one trial. `suite` has its real paths, which are relative to `folder`.

    A trial is repeatable, so no run has to keep its weights.
    """
    cell = _choose_cell(results, cell_id)
    trial = _choose_trial(results, cell, seed)
    _require_new(out)
    if results.live_suite is None:
        cell = read_cell(with_texts(cell_table(cell), lambda text: real_paths.get(text, text)))
    builder = suite.models[cell.model.name].builder
    if isinstance(builder, str) and ":" not in builder:
        raise InputError(f"{builder} was defined in Python. Call export() on that run's result.")
    backend = cast(Backend, results.environment["backend"])
    loss = logged_loss(results)
    device: Device = "cpu" if results.environment["device"] == "cpu" else "auto"
    with scratch_folder() as work, located(results.name):
        made = work / EXPORT_FOLDER
        with start_pool(backend, device, 1, 1, KerasLibrary()) as pool:
            options = Options(offline=offline, from_python=True)
            plan = make_plan(suite, folder, pool, options, known=results.data.kind != "custom")
            if (suite.task.scale or plan.dataset.default_scale) != results.data.scale:
                # The default for this data is no longer the one that these results were made with.
                task = suite.task.model_copy(update={"scale": results.data.scale})
                plan = replace(plan, suite=suite.model_copy(update={"task": task}))
            draws = Draws(plan.suite, plan.dataset, [trial.seed], plan.stream)
            job = Job([Trial(cell, trial.seed)], draws, trial.engine, cost=0).packed()
            job = replace(job, through_fit=bool(trial.through_fit))
            handed = write_plan(plan, pool.scratch)
            call = with_own_code(handed, partial(_train_and_save, handed, job, work, loss))
            call = partial(in_threads, trial.threads, call) if trial.threads else call
            trained, scalings, targets = pool.ask(call, handed)
        notes = trained.notes
        if (work / REHEARSAL_FILE).is_file():
            # The first worker has imported the loader too, and whatever that imports.
            with start_pool(backend, device, 1, 1, KerasLibrary()) as pool:
                notes += pool.ask(partial(copy_needed, work, made / CODE_FOLDER))
        notes += _keep_rows(made, with_data or bool(plan.dataset.credit))
        recorded = trial.final_value(loss)
        if not math.isclose(trained.last_val_loss, recorded, rel_tol=1e-4):
            notes.append(
                f"This is not the run's trial, whose {loss} was {recorded:.6g}: the data, the "
                "code, the machine or a library differs. The scores above are this model's own."
            )
        paths = PublicPaths(suite, folder)
        if any(is_hidden(public) and path in cell.id for path, public in paths.named.items()):
            notes.append(
                "An argument names a path outside the project, which is written as <outside>. "
                f"Put the path back where you find that in {MANIFEST_FILE} or the script."
            )
        split, data = draws[trial.seed].split, plan.dataset
        inputs = (
            saved_inputs(unpacked(data.parts["train"])[0]) if isinstance(data, CustomData) else []
        )
        if plan.dataset.texts:
            notes.append(f"{MANIFEST_FILE} holds the vocabulary: words from your training rows.")
        copied = sorted(filter(Path.is_file, (made / CODE_FOLDER).rglob("*")))
        manifest = Manifest(
            suite=results.name,
            backend=backend,
            cell=paths.text(cell.id),
            seed=trial.seed,
            trained=paths.within(trained),
            encoding={} if inputs else split.encoding(data),
            input_scalings=scalings,
            targets=targets,
            inputs=inputs,
            code=[path.relative_to(made).as_posix() for path in copied],
        )
        _require_new(out)
        out.mkdir(exist_ok=True)
        for path in list(made.iterdir()):
            shutil.move(path, out)
        # It comes last, so that no one takes a folder that was cut short for an export.
        (out / MANIFEST_FILE).write_text(manifest.model_dump_json(indent=1), encoding="utf-8")
    return manifest


def _train_and_save(
    plan: Path, job: Job, out: Path, loss: str
) -> tuple[Trained, list[SavedScaling], dict[str, SavedTarget]]:
    """Runs in a worker. Returns also how the model's inputs are scaled and its outputs read."""
    from harness.export.saving import around_the_model, train_and_save

    [trial] = job.trials
    trainer, split = workplace(plan, trial.cell).trainer, job.draws[trial.seed].split
    blueprint = trainer.blueprint(trial.cell.model, split)
    return train_and_save(trainer, job, out, loss), *around_the_model(blueprint, split)


def _keep_rows(made: Path, wanted: bool) -> list[str]:
    """Removes the script's rows unless they are wanted, and returns a note of which it did."""
    rows = made / SCRIPT_FOLDER / ROWS_FILE
    if not rows.is_file():
        return []
    holds = f"{SCRIPT_FOLDER}/ holds train.py"
    if wanted:
        return [f"{holds} and a copy of the rows; predicting needs neither."]
    rows.unlink()
    remedy = "To run it, export with --with-data. Predicting needs neither."
    return [f"{holds} but none of your rows. {remedy}"]


def _require_new(out: Path) -> None:
    try:
        out.absolute().parent.mkdir(parents=True, exist_ok=True)
        if out.exists() and any(out.iterdir()):
            raise InputError(f"{out}: is not empty. Export to a new folder.")
    except OSError as error:
        raise InputError(f"{out}: {error.strerror}. Export to a new folder.") from None
    if not os.access(out.absolute().parent, os.W_OK):
        raise InputError(f"{out}: cannot be written. Export to another folder.")


def _choose_cell(results: Results, cell_id: str | None) -> Cell:
    cells = {cell.id: cell for cell in results.cells}
    if cell_id is not None and cell_id not in cells:
        raise InputError(unknown("cell", cell_id, cells))
    cell = best_cell(results) if cell_id is None else cells[cell_id]
    if cell is None:
        raise InputError(f"{results.name}: every trial diverged or failed. See its report.")
    return cell


def _choose_trial(results: Results, cell: Cell, seed: int | None) -> TrialResult:
    """Picks a typical seed, since the best owes some of its score to an easy validation split."""
    trials = [t for t in results.by_cell[cell.id] if not t.is_broken and seed in (None, t.seed)]
    if not trials:
        which = "no trial" if seed is None else f"no trial with seed {seed}"
        raise InputError(f"{cell.id}: has {which} that ended well. See trials.csv for one.")
    criterion = results.outline.criterion
    trials = [trial for trial in trials if criterion and held(criterion, trial)] or trials
    loss = comparable_loss(results)
    trials.sort(key=lambda trial: trial.final_value(loss))
    return trials[(len(trials) - 1) // 2]
