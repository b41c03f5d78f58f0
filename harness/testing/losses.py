"""`check_loss`."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, get_args

import numpy as np
from hypothesis import strategies as st

from harness.errors import InputError, blamed_on, cause, unknown
from harness.testing import strategies
from harness.testing.computing import as_loss, with_settings
from harness.testing.examples import Batch, Kind, labels_of
from harness.testing.loss_properties import LossProperties
from harness.testing.search import Property, Search, require_positive, skipped

PROPERTIES = (
    "finite",
    "rows are paired",
    "flat or column labels",
    "order",
    "batch size",
    "reference",
    "non-negative",
    "minimum at the truth",
    "gradient",
    "has a slope",
    "reaches zero",
    "finite at the extremes",
    "finite at the truth",
)


def check_loss(
    loss: Any,
    *,
    kind: Kind,
    reference: Callable[..., Any] | None = None,
    from_logits: bool | None = None,
    outputs: int | None = None,
    values: tuple[float, float] = strategies.VALUES,
    skip: str | Iterable[str] = (),
    tolerance: float = 1e-4,
    max_examples: int = 50,
    seed: int | None = 0,
) -> list[str]:
    """Raise `PropertyError`, with a small example, if the loss breaks a property.

    `loss` is whatever `model.compile` takes, and is called as that would call it. `reference` is
    the same formula in NumPy. Returns the names of the properties that were checked.
    """
    __tracebackhide__ = True
    if kind not in get_args(Kind):
        raise InputError(f"kind: {unknown('kind', str(kind), get_args(Kind))}")
    if outputs is not None and outputs < (least := strategies.default_outputs(kind)[0]):
        raise InputError(f"outputs: should be at least {least} for this kind, not {outputs}.")
    if np.shape(values) != (2,) or not -np.inf < values[0] < values[1] < np.inf:
        raise InputError(f"values: should be (low, high), not {values}.")
    if not callable(loss) and not isinstance(loss, str | dict):
        raise InputError(f"loss: should be a function, a Keras loss or its name, not {loss!r}.")
    require_positive(tolerance=tolerance, max_examples=max_examples)
    search = Search(skipped(skip, PROPERTIES), max_examples, seed)
    with blamed_on("loss"):
        keras_loss = as_loss(loss)
    if from_logits is None:
        settings = getattr(loss, "keywords", vars(keras_loss) | keras_loss.get_config())
        from_logits = bool(settings.get("from_logits"))
    if reference is not None:
        reference = with_settings(reference, {"from_logits": from_logits})
    of = LossProperties(keras_loss, kind, from_logits, reference, tolerance)
    probes = _probes_taken(of, [outputs] if outputs else strategies.default_outputs(kind), values)
    of.unit = min(1, max(abs(of.value(probe)) for probe in probes) or 1)
    widths = [probe.y_pred.shape[1] for probe in probes]
    batches = partial(
        strategies.batches, kind, from_logits=from_logits, outputs=widths, values=values
    )
    # A reference says all that there is to say about the values.
    formula: dict[str, Property] = (
        {"reference": of.matches_reference}
        if reference
        else {"non-negative": of.non_negative, "minimum at the truth": of.least_at_truth}
    )
    checked = search.hold(
        batches(),
        {
            "finite": of.finite,
            "rows are paired": of.pairs_rows,
            "flat or column labels": of.flat_or_column,
            "order": of.order,
            "batch size": partial(of.batch_size, probes),
            **formula,
            "gradient": of.gradient,
        },
    )
    checked += search.hold(st.just(probes), {"has a slope": of.has_slope})
    if kind == "regression":
        checked += search.hold(batches(), {"finite at the truth": of.finite_at_truth})
    else:
        if reference is None:
            checked += search.hold(st.sampled_from(probes), {"reaches zero": of.reaches_zero})
        extremes = {"finite at the extremes": of.finite_at_extremes}
        checked += search.hold(batches(extreme=True), extremes)
    return checked


def _probe(kind: Kind, width: int, values: tuple[float, float]) -> Batch:
    """It has every class, and more rows than columns, so that no broadcast fits by chance."""
    rows = np.arange(width + 1)
    if kind == "regression":
        true = np.linspace(*values, len(rows) * width).reshape(-1, width)
        return Batch(true, true[::-1])
    if kind == "binary":
        true = np.add.outer(rows, np.arange(width)) % 2.0
        return Batch(true, np.full(true.shape, 0.5))
    return Batch(labels_of(kind, rows % width, width), np.full((len(rows), width), 1 / width))


def _probes_taken(
    of: LossProperties, widths: Iterable[int], values: tuple[float, float]
) -> list[Batch]:
    """Returns a batch for each number of outputs that the loss takes, which may be just one."""
    __tracebackhide__ = True
    taken, refused = [], []
    for probe in (_probe(of.kind, width, values) for width in widths):
        try:
            of.value(probe)
            if of.reference:
                with blamed_on("reference"):
                    of.expected(probe)
            taken.append(probe)
        except Exception as error:
            refused.append((probe, error))
    if taken:
        return taken
    probe, first = refused[0]
    if isinstance(first, InputError):
        raise first
    raise InputError(
        f"loss: raised {cause(first)}\n{probe!r}\n"
        "If it needs a certain number of outputs or classes, pass outputs=."
    ) from first
