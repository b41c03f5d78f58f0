"""`check_loss`: its arguments, and which properties it holds a loss to."""

import inspect
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, get_args

import keras
import numpy as np

from harness.errors import InputError, blamed_on, cause, unknown
from harness.testing import strategies
from harness.testing.computing import as_loss, with_settings
from harness.testing.examples import Kind
from harness.testing.layout import VALUES, Layout, Shape
from harness.testing.loss_properties import LossProperties
from harness.testing.measured_loss import MeasuredLoss
from harness.testing.position_properties import PositionProperties
from harness.testing.search import Property, PropertyError, Search, require_positive, skipped
from harness.testing.weight_properties import WeightProperties, Weights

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
    "class axis",
    "positions are paired",
    "height and width",
    "finite on an empty mask",
    "padding is ignored",
    "takes weights",
    "zero weight",
    "weights scale",
)
_HINGE_CLASSES = (keras.losses.Hinge, keras.losses.SquaredHinge)
_HINGE_FUNCTIONS = (keras.losses.hinge, keras.losses.squared_hinge)


def check_loss(
    loss: Any,
    *,
    kind: Kind,
    reference: Callable[..., Any] | None = None,
    from_logits: bool | None = None,
    outputs: int | None = None,
    shape: Sequence[int] | None = None,
    label_shape: Sequence[int] | None = None,
    padding: float | None = None,
    weights: Weights | None = None,
    values: tuple[float, float] = VALUES,
    skip: str | Iterable[str] = (),
    tolerance: float = 1e-4,
    max_examples: int = 50,
    seed: int | None = 0,
) -> list[str]:
    """Raises `PropertyError`, with a small example, if the loss breaks a property.

    `loss` is whatever `model.compile` takes, and is called as that would call it. `reference` is
    the same formula in NumPy. `shape` is that of one row's predictions, with classes or channels
    last. `padding` is the label that the loss should ignore. `weights` says whether sample weights
    come for "rows", or for "positions", which are steps or pixels. Returns the names of the
    properties that were checked.
    """
    __tracebackhide__ = True
    if kind not in get_args(Kind):
        raise InputError(f"kind: {unknown('kind', str(kind), get_args(Kind))}")
    shapes = _shapes(kind, outputs, shape)
    if np.shape(values) != (2,) or not -np.inf < values[0] < values[1] < np.inf:
        raise InputError(f"values: should be (low, high), not {values}.")
    if not callable(loss) and not isinstance(loss, str | dict):
        raise InputError(f"loss: should be a function, a Keras loss or its name, not {loss!r}.")
    require_positive(tolerance=tolerance, max_examples=max_examples)
    search = Search(skipped(skip, PROPERTIES), max_examples, seed)
    with blamed_on("loss"):
        keras_loss = as_loss(loss)
    settings = getattr(loss, "keywords", vars(keras_loss) | keras_loss.get_config())
    if from_logits is None:
        from_logits = bool(settings.get("from_logits")) or _is_hinge(loss)
    if padding is None and kind == "sparse":
        padding = settings.get("ignore_class")
    if reference is not None:
        reference = with_settings(reference, {"from_logits": from_logits, "padding": padding})
    layouts = [Layout(kind, each, from_logits, values, padding=padding) for each in shapes]
    _refuse_bad_padding(layouts[0])
    _refuse_bad_weights(weights, layouts[0])
    if label_shape is not None:
        layouts = [_with_label_shape(layouts, label_shape)]

    of = MeasuredLoss(keras_loss, reference, tolerance)
    layouts = _layouts_taken(of, layouts, search)
    probes = [layout.probe() for layout in layouts]
    of.unit = min(1, max(abs(of.value(probe)) for probe in probes) or 1)
    checked = _hold_positions(search, PositionProperties(of, layouts[-1]))
    checked += _hold_any_loss(search, LossProperties(of, layouts[-1], probes), layouts)
    for layout in layouts if weights else []:
        assert weights
        checked += _hold_weights(search, WeightProperties(of, layout, weights))
    return list(dict.fromkeys(checked))


def _is_hinge(loss: Any) -> bool:
    """Keras's hinge losses take raw scores, and have no setting that says so."""
    found = keras.losses.get(loss)
    return isinstance(found, _HINGE_CLASSES) or found in _HINGE_FUNCTIONS


def _sizes(name: str, given: Any) -> Shape:
    if not isinstance(given, Iterable) or not all(
        isinstance(size, Integral) and int(size) > 0 for size in given
    ):
        raise InputError(
            f"{name}: should be the sizes of one row, without the batch's axis, such as "
            f"(8, 6, 3), not {given!r}. For an axis of any length, choose a small one."
        )
    return tuple(map(int, given))


def _shapes(kind: Kind, outputs: int | None, shape: Sequence[int] | None) -> list[Shape]:
    widths = strategies.default_outputs(kind)
    if shape is None:
        if outputs is not None and outputs < widths[0]:
            raise InputError(
                f"outputs: should be at least {widths[0]} for this kind, not {outputs}."
            )
        return [(width,) for width in ([outputs] if outputs else widths)]
    if outputs is not None:
        raise InputError("outputs: leave it out, since the last axis of shape= is the outputs.")
    sizes = _sizes("shape", shape)
    if not sizes or sizes[-1] < widths[0]:
        raise InputError(
            f"shape: its last axis holds the classes or channels, and should be at least "
            f"{widths[0]} for this kind. It is {sizes}."
        )
    return [sizes]


def _with_label_shape(layouts: list[Layout], label_shape: Sequence[int]) -> Layout:
    layout, *others = layouts
    if others:
        raise InputError("label_shape: needs the predictions' shape too. Pass shape=.")
    sizes = _sizes("label_shape", label_shape)
    known = [s for s in (layout.usual_label_shape, layout.other_label_shape) if s is not None]
    if sizes not in known:
        raise InputError(
            f"label_shape: should be {' or '.join(map(str, known))} for {layout.kind} predictions "
            f"of shape {layout.shape}, not {sizes}."
        )
    return replace(layout, label_shape=sizes)


def _refuse_bad_padding(layout: Layout) -> None:
    if not isinstance(layout.padding, Real | None):
        raise InputError(f"padding: should be a label, such as 0 or -1, not {layout.padding!r}.")
    if layout.kind == "binary" and layout.padding in (0, 1):
        raise InputError(f"padding: {layout.padding} is a binary label. Use another, such as -1.")


def _refuse_bad_weights(weights: Weights | None, layout: Layout) -> None:
    if weights is not None and str(weights) not in get_args(Weights):
        raise InputError(
            f'weights: should be "rows", or "positions" for steps or pixels, not {weights!r}.'
        )
    if weights == "positions" and not layout.positions:
        raise InputError('weights: "positions" needs a shape= with steps or pixels, as in (8, 3).')


def _layouts_taken(of: MeasuredLoss, layouts: list[Layout], search: Search) -> list[Layout]:
    """Returns those layouts whose number of outputs the loss takes, which may be just one."""
    __tracebackhide__ = True
    taken, refused = [], []
    for layout in layouts:
        probe = layout.probe()
        try:
            of.value(probe)
            if of.reference:
                with blamed_on("reference"):
                    of.expected(probe)
            taken.append(layout)
        except Exception as error:
            refused.append((probe, error))
    if taken:
        return taken
    probe, first = refused[0]
    if isinstance(first, InputError):
        raise first
    remedy = "If it needs a certain number of outputs or classes, pass outputs=."
    if layouts[0].positions:
        remedy = "Are shape= and label_shape= those of one row of your data?"
        if "rows are paired" not in search.skip and of.takes(probe.rows([0])):
            raise PropertyError(
                "rows are paired",
                probe,
                f"it takes one row, but on {len(probe)} rows it raised {cause(first)}\n"
                "Is (n, steps) broadcast against (n, steps, 1)?",
            ) from first
    raise InputError(f"loss: raised {cause(first)}\n{probe!r}\n{remedy}") from first


def _hold_any_loss(search: Search, sound: LossProperties, layouts: list[Layout]) -> list[str]:
    __tracebackhide__ = True
    # A reference says all that there is to say about the values.
    formula: Mapping[str, Property] = (
        {"reference": sound.of.misses_reference}
        if sound.of.reference
        else {"non-negative": sound.non_negative, "minimum at the truth": sound.least_at_truth}
    )
    batches = strategies.batches_in(layouts)
    checked = search.hold(
        batches,
        {
            "finite": sound.finite,
            "rows are paired": sound.pairs_rows,
            "flat or column labels": sound.flat_or_column,
            "order": sound.order,
            "batch size": sound.batch_size,
            **formula,
            "gradient": sound.gradient,
        },
    )
    checked += search.hold_on([sound.probes], {"has a slope": sound.has_slope})
    if sound.layout.kind == "regression":
        return checked + search.hold(batches, {"finite at the truth": sound.finite_at_truth})
    if sound.of.reference is None:
        checked += search.hold_on(sound.probes, {"reaches zero": sound.reaches_zero})
    extremes = strategies.batches_in(layouts, extreme=True)
    return checked + search.hold(extremes, {"finite at the extremes": sound.finite_at_extremes})


def _hold_positions(search: Search, sound: PositionProperties) -> list[str]:
    """These come first, since they name a fault more exactly than the general properties do."""
    __tracebackhide__ = True
    layout, batch = sound.layout, sound.layout.typical()
    is_mask = bool(layout.positions) and layout.kind != "regression"
    properties: dict[str, Property] = {}
    if layout.has_one_class:
        properties["class axis"] = sound.class_axis
    if layout.positions and not sound.of.reference:
        properties["positions are paired"] = sound.paired
    checked = search.hold_on([batch], properties)
    if is_mask and len(layout.positions) > 1 and not sound.of.reference:
        turning = {"height and width": sound.height_and_width}
        checked += search.hold_on([sound.stripes(batch)], turning)
    if layout.padding is not None:
        properties = {"padding is ignored": sound.ignores_padding}
        if sound.of.reference:
            properties["reference"] = sound.of.misses_reference
        checked += search.hold_on([sound.padded(batch)], properties)
    if is_mask or layout.padding is not None:
        empty = {"finite on an empty mask": sound.finite_when_empty}
        checked += search.hold_on(sound.empty_masks(batch), empty)
    return checked


def _hold_weights(search: Search, sound: WeightProperties) -> list[str]:
    __tracebackhide__ = True
    batch, reference = sound.example(), sound.of.reference
    checked = search.hold_on([batch], {"takes weights": sound.takes_weights})
    pools = sound.pools(batch)
    if pools and sound.of.takes(batch) and sound.zero_weight(batch):
        if "zero weight" not in search.skip:
            warnings.warn(
                f"This loss pools its {sound.weights}, so a {sound.unit} with a weight of 0 still "
                'counts. If that is meant, pass skip=["zero weight"].',
                stacklevel=3,
            )
        return checked
    checked += search.hold_on([batch], {"zero weight": sound.zero_weight})
    if not pools:
        checked += search.hold_on([batch], {"weights scale": sound.scales})
    if reference and "sample_weight" in inspect.signature(reference).parameters:
        checked += search.hold_on([sound.uneven(batch)], {"reference": sound.of.misses_reference})
    return checked
