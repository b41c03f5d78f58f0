"""From a suite's `[task]` to its plan: reading the data, and settling whether it is custom."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from harness.data.custom import CustomData
from harness.data.nested import mapped, unpacked
from harness.data.readers.arrays import dataset_from_arrays
from harness.data.readers.custom import (
    as_batches,
    custom_data,
    interpreting_keys,
    may_be_custom,
    needs_encoding,
    outputs_for,
)
from harness.data.readers.loading import array_parts, load_dataset
from harness.errors import InputError, located
from harness.options import Options
from harness.running.dependencies import Dependencies
from harness.suite.cells import KERAS_BATCH_SIZE, Cell, cells_of
from harness.suite.code import all_code
from harness.suite.fields import code_name
from harness.suite.schema import Suite
from harness.training import calls
from harness.training.plan import Loaded, Plan, Surveys
from harness.training.plan_files import with_own_code, write_caller
from harness.usercode.state import Caller, this_caller
from harness.workers.dispatch import Workers
from harness.workers.process import Crash

_SURVEYED_ROWS = 64


def make_plan(
    suite: Suite,
    folder: Path,
    pool: Workers,
    options: Options,
    dependencies: Dependencies | None = None,
    known: bool = False,
) -> Plan:
    """Returns a plan whose suite holds what was settled. With `known` the task is not custom."""
    task = suite.task
    caller = this_caller(all_code(suite), folder) if options.from_python else Caller()
    undecided = not known and may_be_custom(suite)
    if task.kind == "custom":
        _refuse_interpreting(suite)

    def ask(call: Callable[..., Loaded], *arguments: Any) -> Loaded:
        handed = write_caller(caller, pool.nearby().scratch)
        sent = suite.model_copy(update={"task": task.without_data()})
        work = with_own_code(handed, partial(call, handed, sent, folder, *arguments))
        try:
            [loaded] = pool.nearby().run_all([work], options.time_limit or math.inf, handed)
        except Crash as crash:
            what = (
                f"task.data: {code_name(task.data)}: the loader" if task.is_loader else "a builder"
            )
            raise InputError(f"{what}'s process {crash}.") from None
        if dependencies:
            dependencies.add(None, loaded.reads)
        return cast(Loaded, loaded)

    loaded = None
    if task.is_loader:
        loaded = ask(calls.call_loader, undecided)
    elif undecided and (data := _given_arrays(suite, folder)) is not None:
        sample = mapped(lambda values: values[:_SURVEYED_ROWS], data.parts)
        few = custom_data(task.model_copy(update={"validation": 0.0}), sample)
        found = ask(calls.survey_builders, replace(few, outputs=data.outputs))
        loaded = replace(found, custom=data) if found.custom else None
    if loaded and loaded.custom:
        with located("task.data"):
            plan = _custom_plan(suite, folder, loaded.custom, loaded.models)
        return replace(plan, loader_sets_state=loaded.sets_state, caller=caller)
    suite = _known_suite(suite)
    if loaded is None:
        return Plan(suite, folder, load_dataset(suite.task, folder, options.offline), caller=caller)
    with located("task.data"):
        dataset = dataset_from_arrays(suite.task, loaded.parts)
    dataset = replace(dataset, notes=(*dataset.notes, *loaded.notes))
    return Plan(suite, folder, dataset, loaded.stream, loaded.sets_state, caller)


def with_own_batch_size(cell: Cell, plan: Plan) -> Cell:
    size = plan.own_batch_sizes.get(cell.model.name, KERAS_BATCH_SIZE)
    return replace(cell, batch_size=size) if "batch_size" in cell.own else cell


def _refuse_interpreting(suite: Suite) -> None:
    for key in interpreting_keys(suite.task):
        raise InputError(f"task.{key}: a custom task's data reaches Keras untouched. Remove it.")
    if suite.criterion and suite.criterion.relative_to:
        raise InputError("criterion.relative_to: needs a regression, and the task is custom.")


def _given_arrays(suite: Suite, folder: Path) -> CustomData | None:
    """Returns None for data that only a known kind of task can read."""
    task = suite.task.model_copy(update={"validation": 0.0})
    try:
        if (parts := array_parts(task, folder)) is None:
            raise InputError(
                'task.kind: "custom" takes a loader, arrays or an .npz file. For this data, remove '
                "kind: a compiled builder still keeps its loss and metrics."
            )
        if task.kind is None and needs_encoding(parts):
            return None
        with located("task.data"):
            batches = as_batches(task, parts)
            data = custom_data(task, batches)
    except InputError:
        if task.kind == "custom":
            raise
        return None
    return replace(data, outputs=outputs_for(unpacked(batches["train"])[1]))


def _known_suite(suite: Suite) -> Suite:
    task = suite.task
    for key in ("steps_per_epoch", "validation_steps"):
        if getattr(task, key):
            raise InputError(f'task.{key}: is for the pipelines of kind = "custom". Remove it.')
    if not any(model.train for model in suite.models.values()):
        return suite
    if task.scale_target:
        raise InputError(
            "task.scale_target: a train function may compile metrics of its own, which would be "
            "in the standardised target's units. Remove it."
        )
    return suite.model_copy(update={"task": task.model_copy(update={"scale_target": False})})


def _custom_plan(suite: Suite, folder: Path, data: CustomData, models: Surveys) -> Plan:
    task, reloaded = suite.task, data.reloaded
    pipelines = reloaded.pipelines if reloaded else ()
    for key, part in (("steps_per_epoch", "train"), ("validation_steps", "validation")):
        if getattr(task, key) and part not in pipelines:
            raise InputError(f"{key} is for a pipeline, and the {part} data is none. Remove it.")
    own = {
        name: each.fixed_batch_size
        or (reloaded and reloaded.batch_size)
        or each.default_batch_size
        or KERAS_BATCH_SIZE
        for name, each in models.items()
    }
    plan = Plan(suite, folder, data, own_batch_sizes=own)
    cells = [with_own_batch_size(cell, plan) for cell in cells_of(suite)]
    settled: dict[str, Any] = {"kind": "custom", "scale": "none"}
    if "validation" not in data.parts:
        if pipelines or not all(each.validates for each in models.values()):
            settled["validation"] = 0.0
        elif task.split is None and any(each.stateful for each in models.values()):
            settled["split"] = "tail"
    fixed = {cell.batch_size for cell in cells if models[cell.model.name].fixed_batch_size}
    settled_task = task.model_copy(update=settled)
    found = custom_data(settled_task, data.parts, data.counts, tuple(sorted(fixed)))
    if found.validation_rows is not None and not len(found.validation_rows):
        text = "There are no validation rows, so the scores say nothing of new data."
        if pipelines and task.validation and all(each.validates for each in models.values()):
            found = replace(found, doubts=(f"{text} Let the loader return validation data too.",))
        else:
            found = replace(found, notes=(*found.notes, text))
    follows_cell = "validation" not in pipelines or (reloaded and reloaded.takes_batch_size)
    varies = len({cell.batch_size for cell in cells}) > 1 and not task.validation_steps
    common = KERAS_BATCH_SIZE if varies and follows_cell else None
    found = replace(found, outputs=data.outputs, reloaded=reloaded, common_batch_size=common)
    return replace(plan, suite=suite.model_copy(update={"task": settled_task}), dataset=found)
