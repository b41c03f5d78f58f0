"""Fingerprints of what a trial computes, and what keeps it from the compiled engine."""

import dataclasses
import random
from weakref import WeakKeyDictionary

import keras
import numpy as np

from harness.common.digests import digest
from harness.data.dataset import Split
from harness.errors import cause
from harness.suite.cells import Cell
from harness.suite.fields import Spec
from harness.training.backends import backend
from harness.training.backends.adapter import Examples
from harness.training.models.blueprint import Blueprint
from harness.training.models.source import digest_of
from harness.training.models.structure import (
    configuration,
    held_optimizers,
    overrides,
    recurrent_states,
)
from harness.training.names import make_optimizer
from harness.training.plan import Trace

_LOOPS = (
    *("fit", "evaluate", "predict"),
    *("make_train_function", "make_test_function", "make_predict_function"),
)
DRAWS = "its steps draw numbers from Python or NumPy, which a trace would freeze"
_plain_traces = WeakKeyDictionary[Blueprint, dict[object, Trace]]()
"""Models of Keras's own parts trace alike where their seed and their configuration are the same."""


def with_stand_in_optimizer(cell: Cell) -> Cell:
    """A model is traced for each seed and an optimizer for each rate, not both for each trial."""
    if "optimizer" in cell.own:
        # Its builder may take no other.
        return cell
    own = tuple(axis for axis in cell.own if axis != "learning_rate")
    return dataclasses.replace(cell, optimizer=Spec(type="sgd"), learning_rate=0.01, own=own)


def build_logs(model: keras.Model, examples: Examples) -> None:
    """Builds the loss and the metrics, which cannot be done inside a loop. Ruins the weights."""
    scores = examples.scoring is not None
    backend.step_once(model, examples.scoring if scores else examples.training, not scores)


def trace_trial(
    blueprint: Blueprint, cell: Cell, split: Split, rows: int | None = None, twice: bool = False
) -> Trace:
    """Builds the trial's model and traces its steps, on batches of `rows` where that matters.

    With `twice`, steps that hold the user's code are traced again, to see whether they change.
    """
    model = blueprint.compiled_model(cell, split)
    variables = [
        *model.variables,
        *(v for o in held_optimizers(model).values() for v in o.variables),
    ]
    start = digest_of(variables)
    if blueprint.mode == "eager":
        return Trace("", start, "it runs eagerly, or cannot be traced", runs_python=True)
    if own := overrides(model, _LOOPS):
        return Trace("", start, f"it has its own {own[0]}", runs_python=True)
    if reason := blueprint.reason_for_fit:
        return Trace("", start, runs_python=True, needs_fit=reason)
    # The rate is a variable, and so no part of a trace.
    plain = blueprint.has_code and configuration(model, without={"learning_rate"})
    if not plain:
        return _trace_steps(blueprint, cell, model, rows, twice, start)
    known = _plain_traces.setdefault(blueprint, {})
    if (key := (split.seed, rows, digest(plain))) not in known:
        known[key] = _trace_steps(blueprint, cell, model, rows, False, start)
    return dataclasses.replace(known[key], start=start)


def _trace_steps(
    blueprint: Blueprint, cell: Cell, model: keras.Model, rows: int | None, twice: bool, start: str
) -> Trace:
    examples, count = blueprint.batches.examples(cell), len(model.variables)
    built = model.optimizer.built
    try:
        build_logs(model, examples)
        before = generators()
        traces = [
            backend.fingerprint(
                model, blueprint.task.unit_variables, examples, rows, blueprint.has_code
            )
            for _ in range(1 + twice)
        ]
        drew = generators() != before or traces[0] != traces[-1]
        resets = _values_after_reset(model)
    except Exception as error:
        return Trace("", start, f"it cannot be traced ({cause(error)})", runs_python=True)
    obstacle = traces[0].obstacle or (DRAWS if drew else None)
    beyond_the_loop = {
        "a metric keeps values from one epoch to the next": resets[0] != resets[1],
        "it has several optimizers": len(held_optimizers(model)) > 1,
        "it keeps a state from batch to batch": bool(recurrent_states(model)),
        "it makes variables in its first step": len(model.variables) != count or not built,
        "a metric gives several numbers": any(map(np.ndim, model.get_metrics_result().values())),
    }
    needs_fit = next((why for why, holds in beyond_the_loop.items() if holds), traces[0].needs_fit)
    settings = [blueprint.mode, blueprint.settings, resets[0]]
    fingerprint = digest([traces[0].fingerprint, settings])
    return Trace(fingerprint, start, obstacle, traces[0].runs_python or drew, needs_fit)


def trace_seed(blueprint: Blueprint, cell: Cell, split: Split, plain: Trace | None) -> Trace:
    """`plain` is the trace of any model that is all Keras's own and is configured as the first."""
    cell = with_stand_in_optimizer(cell)
    if plain:
        model = blueprint.source.build(split.seed)
        if configuration(model) == blueprint.configuration:
            return dataclasses.replace(plain, start=digest_of(model.variables))
    return trace_trial(blueprint, cell, split)


def trace_setting(blueprint: Blueprint, cell: Cell, split: Split) -> Trace:
    trace = trace_trial(blueprint, cell, split)
    if not cell.optimizer.is_custom:
        return trace
    variables, before = blueprint.source.build(split.seed).trainable_variables, generators()
    make_optimizer(cell.optimizer, cell.learning_rate or None, blueprint.plan.folder).build(
        variables
    )
    if generators() != before and not trace.obstacle:
        return dataclasses.replace(trace, obstacle="the optimizer draws numbers when it is made")
    return trace


def generators() -> object:
    _, key, *rest = np.random.get_state()  # noqa: NPY002
    return random.getstate(), np.asarray(key).tobytes(), rest


def _values_after_reset(model: keras.Model) -> list[str]:
    """Returns the metrics' values after resets from two different states."""
    digests = []
    for filling in (0, 1):
        for variable in model.metrics_variables:
            variable.assign(np.full(variable.shape, filling, variable.dtype))
        model.reset_metrics()
        digests.append(digest_of(model.metrics_variables))
    return digests
