"""A first look at the user's project: whether its task is custom, and what its data is like."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from harness.data.custom import CustomData, Reloaded
from harness.data.nested import arrays_in, mapped, row_count, unpacked
from harness.data.readers.custom import as_batches, custom_data, outputs_for
from harness.errors import InputError, located
from harness.suite.cells import Variant
from harness.suite.schema import Suite
from harness.suite.task import Task
from harness.training import names
from harness.training.backends import tf_data
from harness.training.loaders import first_batch_size
from harness.training.models.calling import named_parameters
from harness.training.models.source import ModelSource
from harness.training.models.structure import can_score, fixed_batch_size, is_stateful
from harness.training.pipelines import is_endless, is_pipeline, one_pass
from harness.training.plan import ModelSurvey, Plan, Surveys

_SAMPLE_ROWS = 64
_MOST_STEPS = 1_000_000


def survey_models(suite: Suite, folder: Path, data: CustomData) -> Surveys | None:
    """Builds each of the suite's models once, with the first value of each of its arguments.

    Returns None as soon as a model shows that the task is not custom by default.
    """
    found, plan = {}, Plan(suite, folder, data)
    for name, spec in suite.models.items():
        variant = Variant(name, {key: values[0] for key, values in spec.arguments.items()})
        source = ModelSource(plan, variant, None, quiet=True)
        model = source.build(seed=0)
        if not (model.compiled or spec.train or suite.task.kind == "custom"):
            return None
        default = source.builder.default_batch_size if source.builder else None
        found[name] = ModelSurvey(
            validates=can_score(model),
            stateful=is_stateful(model),
            fixed_batch_size=fixed_batch_size(model),
            default_batch_size=default,
        )
    return found


def survey_data(suite: Suite, folder: Path, parts: Mapping[str, Any]) -> CustomData:
    """Returns a loader's data with no rows held out. It reads each pipeline through once."""
    task = suite.task.model_copy(update={"validation": 0.0})
    pipelines = {part: data for part, data in parts.items() if is_pipeline(data)}
    batches = as_batches(task, {part: parts[part] for part in parts if part not in pipelines})
    counts = {part: row_count(batch) for part, batch in batches.items()}
    targets = unpacked(batches.get("train"))[1]
    takes = named_parameters(names.resolve(task.data, folder))
    reloaded = None
    if pipelines:
        batches = mapped(lambda values: values[:_SAMPLE_ROWS], batches)
        reloaded = Reloaded("its loader returns a pipeline", "batch_size" in takes, (*pipelines,))
    elif varying := [name for name in ("seed", "batch_size") if name in takes]:
        reloaded = Reloaded(f"its loader takes {varying[0]}", "batch_size" in takes)
    for part, pipeline in pipelines.items():
        with located(f"{part} data"):
            read = _Reading(pipeline, _steps(suite, task, part, pipeline), first_batch_size(suite))
        batches[part], counts[part] = read.first, read.rows
        if part == "train" and reloaded:
            reloaded = replace(reloaded, batch_size=read.size, steps=read.steps)
            targets = read.targets
    data = custom_data(task, {part: batches[part] for part in parts}, counts)
    return replace(data, outputs=outputs_for(targets), reloaded=reloaded)


def steps_of(task: Task, part: str) -> int | None:
    return {"train": task.steps_per_epoch, "validation": task.validation_steps}.get(part)


def _steps(suite: Suite, task: Task, part: str, pipeline: Any) -> int | None:
    """Returns how many batches to read, or None for all."""
    if (steps := steps_of(task, part)) or not is_endless(pipeline):
        return steps
    if all(model.train for model in suite.models.values()) and part != "test":
        # Their `fit` says how long an epoch is.
        return 1
    if part == "test":
        raise InputError("never ends, or cannot start again. Remove repeat(), or return arrays.")
    key = "steps_per_epoch" if part == "train" else "validation_steps"
    raise InputError(f"never ends, or cannot start again. Set {key} in [task], as for fit.")


class _Reading:
    """Counts a pipeline's rows, and keeps its first batch and enough of its targets."""

    def __init__(self, pipeline: Any, steps: int | None, size: int) -> None:
        single = tf_data.is_stream(pipeline) and tf_data.gives_single_rows(pipeline)
        self.rows = self.steps = 0
        kept: list[list[Any]] = []
        for batch in one_pass(pipeline.batch(size) if single else pipeline, steps):
            if not self.steps:
                self.first, self.size = batch, row_count(batch)
                kept = [[] for _ in arrays_in(unpacked(batch)[1])]
            self.rows += row_count(batch)
            self.steps += 1
            if self.steps > _MOST_STEPS and not steps:
                raise InputError(
                    f"gives over {_MOST_STEPS:,} batches. Set steps_per_epoch and "
                    "validation_steps in [task], as for fit."
                )
            for seen, values in zip(kept, arrays_in(unpacked(batch)[1]), strict=True):
                # One label a row is small. Of masks and sequences the greatest value is enough.
                if not seen or values.ndim == 1 or values.shape[1:] == seen[0].shape[1:] == (1,):
                    seen.append(values)
                elif values.dtype.kind in "iu" and values.max() > seen[0].max():
                    seen[0] = values
        if not self.steps:
            raise InputError("gives no batch. With drop_remainder, lower the batch size.")
        joined = map(np.concatenate, kept)
        self.targets = mapped(lambda _: next(joined), unpacked(self.first)[1])
