from functools import partial

import pytest
from keras import losses, ops

from harness import InputError
from harness.testing import PropertyError, check_loss, conformance, formulas
from harness.testing.losses import PROPERTIES

quickly = partial(check_loss, max_examples=12)


@pytest.mark.parametrize(
    ("name", "options"),
    [(name, {}) for name in conformance.LOSSES]
    + [(name, {"from_logits": True}) for name in conformance.LOSSES if "entropy" in name],
)
def test_built_in_losses_pass(name, options):
    make, formula, kind = conformance.LOSSES[name]
    checked = check_loss(make(**options), kind=kind, reference=formula, max_examples=6)
    assert {"reference", "gradient"} < set(checked)
    weaker = ["non-negative", "minimum at the truth"]
    assert quickly(make(**options), kind=kind, skip=set(PROPERTIES) - set(weaker)) == weaker


def huber(true, given):
    error = ops.abs(true - given)
    return ops.mean(ops.where(error < 1, error**2 / 2, error - 0.5), axis=-1)


def weighted_five_classes(true, given):
    return -ops.sum(ops.arange(1.0, 6.0) * true * ops.log(ops.clip(given, 1e-7, 1)), axis=-1)


def dice(true, given, smooth=1.0):
    return 1 - (2 * ops.sum(true * given) + smooth) / (ops.sum(true) + ops.sum(given) + smooth)


SOUND = {
    "dice": (dice, {"kind": "binary"}),
    "dice of classes": (partial(dice, smooth=100.0), {"kind": "categorical"}),
    "Keras's dice": (losses.Dice(), {"kind": "binary"}),
    "log cosh": (losses.LogCosh(), {"kind": "regression"}),
    "huber": (huber, {"kind": "regression"}),
    "rmse": (lambda y, p: ops.sqrt(ops.mean((y - p) ** 2) + 1e-12), {"kind": "regression"}),
    "one output": (lambda y, p: ops.squeeze(y - p, -1) ** 2, {"kind": "regression"}),
    "cosine": ("cosine_similarity", {"kind": "regression"}),
    "poisson": (losses.Poisson(), {"kind": "regression", "values": (1, 9)}),
    "poisson of classes": (losses.Poisson(), {"kind": "categorical"}),
    "hinge": (losses.Hinge(), {"kind": "binary"}),
    "squared hinge": ("squared_hinge", {"kind": "binary"}),
    "focal": (losses.BinaryFocalCrossentropy(True, from_logits=True), {"kind": "binary"}),
    "smoothed": (losses.CategoricalCrossentropy(label_smoothing=0.2), {"kind": "categorical"}),
    "class weights": (weighted_five_classes, {"kind": "categorical", "outputs": 5}),
}


@pytest.mark.parametrize("name", SOUND)
def test_sound_losses_raise_no_false_alarm(name):
    loss, options = SOUND[name]
    assert "minimum at the truth" in check_loss(loss, max_examples=6, **options)


class Unaligned(losses.Loss):
    def call(self, true, given):
        return ops.mean((true - given) ** 2, axis=-1)


def broadcast(true, given):
    return ops.mean((true[:, 0] - given) ** 2, axis=-1)


def unclipped(true, given):
    return -ops.mean(true * ops.log(given) + (1 - true) * ops.log(1 - given), axis=-1)


def softmax_twice(true, given):
    return losses.categorical_crossentropy(true, given, from_logits=True)


FAULTS = {
    "broadcast": (broadcast, "regression", None, "rows are paired"),
    "broadcast of flat labels": (Unaligned(), "regression", None, "flat or column labels"),
    "no clip": (unclipped, "binary", formulas.binary_crossentropy, "finite at the extremes"),
    "swapped": (
        lambda y, p: losses.binary_crossentropy(p, y),
        "binary",
        formulas.binary_crossentropy,
        "reference",
    ),
    "sum of rows": (lambda y, p: ops.sum((y - p) ** 2), "regression", None, "batch size"),
    "sum of outputs": (
        lambda y, p: ops.sum((y - p) ** 2, -1),
        "regression",
        formulas.mse,
        "reference",
    ),
    "softmax twice": (softmax_twice, "categorical", None, "reaches zero"),
    "stopped": (
        lambda y, p: losses.mean_squared_error(y, ops.stop_gradient(p)),
        "regression",
        None,
        "gradient",
    ),
    "sign": (lambda y, p: -losses.mean_absolute_error(y, p), "regression", None, "non-negative"),
    "offset": (
        lambda y, p: losses.mean_squared_error(y + 1, p),
        "regression",
        None,
        "minimum at the truth",
    ),
    "root": (lambda y, p: ops.norm(y - p, axis=-1), "regression", None, "finite at the truth"),
    "root of the batch": (
        lambda y, p: ops.sqrt(ops.mean((y - p) ** 2)),
        "regression",
        None,
        "finite at the truth",
    ),
    "root of a sum": (
        lambda y, p: ops.sqrt(ops.sum((y - p) ** 2)),
        "regression",
        None,
        "batch size",
    ),
    "dice and a sum": (
        lambda y, p: dice(y, p) + ops.sum((y - p) ** 2),
        "binary",
        None,
        "batch size",
    ),
    "first row": (lambda y, p: (y[:1] - p[:1]) ** 2, "regression", None, "order"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_named_with_a_small_example(fault):
    loss, kind, reference, broken = FAULTS[fault]
    with pytest.raises(PropertyError, match=f'"{broken}"(.|\n)*y_pred = ') as caught:
        quickly(loss, kind=kind, reference=reference)
    assert len(caught.value.example) <= (3 if broken == "reaches zero" else 2)


def test_a_failure_repeats_and_leaves_no_database(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    messages = set()
    for _ in range(2):
        with pytest.raises(PropertyError) as caught:
            quickly("mae", kind="regression", reference=formulas.mse)
        messages.add(str(caught.value))
    assert len(messages) == 1
    assert not list(tmp_path.rglob("examples"))


@pytest.mark.parametrize(
    ("loss", "options", "message"),
    [
        ("mse", {"kind": "regresion"}, 'Did you mean "regression"'),
        ("mse", {"kind": "regression", "skip": "gradeint"}, 'Did you mean "gradient"'),
        ("mse", {"kind": "regression", "reference": "mse"}, "reference: should be a function"),
        ("mse", {"kind": "regression", "values": (3, 1)}, "values: "),
        ("mes", {"kind": "regression"}, "loss: "),
        (weighted_five_classes, {"kind": "categorical"}, "pass outputs="),
    ],
)
def test_bad_input_is_no_verdict_on_the_loss(loss, options, message):
    with pytest.raises(InputError, match=message):
        check_loss(loss, **options)


def test_a_staircase_and_a_sum_over_tiny_values_are_caught():
    def rounded(true, given):
        return ops.mean(ops.square(true - ops.round(given)), axis=-1)

    def summed(true, given):
        return ops.sum(ops.square(true - given))

    with pytest.raises(PropertyError, match="has a slope"):
        check_loss(rounded, kind="regression", skip="gradient", max_examples=6)
    with pytest.raises(PropertyError, match="batch size"):
        check_loss(summed, kind="regression", values=(0, 1e-3), max_examples=6)
