from functools import partial

import keras
import numpy as np
import pytest
from hypothesis import find
from keras import losses, ops

from harness import InputError
from harness.testing import PropertyError, check_loss, formulas, strategies
from harness.testing.computing import as_loss, value_of
from harness.testing.examples import Batch

quickly = partial(check_loss, max_examples=5)

MASK = {"kind": "binary", "shape": (4, 4, 1)}
ONE_HOT = {"kind": "categorical", "shape": (4, 4, 3)}
IMAGE = {"kind": "regression", "shape": (4, 4, 3), "values": (0, 1)}
TOKENS = {"kind": "sparse", "shape": (5, 4), "from_logits": True}
SERIES = {"kind": "regression", "shape": (5, 1)}
GAPS = SERIES | {"padding": float("nan")}
ROWS, POSITIONS = {"weights": "rows"}, {"weights": "positions"}
SPARSE = {"reference": formulas.sparse_categorical_crossentropy}

token_loss = partial(losses.sparse_categorical_crossentropy, from_logits=True)


def dice(true, given, axis=(1, 2), smooth=1.0):
    shared, total = ops.sum(true * given, axis), ops.sum(true + given, axis)
    return 1 - ops.mean((2 * shared + smooth) / (total + smooth), axis=-1)


def ssim_loss(true, given):
    blur = partial(ops.average_pool, pool_size=3, strides=1)
    one, other = blur(true), blur(given)
    light = (2 * one * other + 1e-4) / (one**2 + other**2 + 1e-4)
    spread = blur(true**2 + given**2) - one**2 - other**2
    structure = (2 * (blur(true * given) - one * other) + 9e-4) / (spread + 9e-4)
    return 1 - ops.mean(light * structure, axis=(1, 2, 3))


def real(true):
    return ops.cast(true != 0, "float32")


def masked(true, given, least=1.0):
    return ops.sum(token_loss(true, given) * real(true)) / ops.maximum(ops.sum(real(true)), least)


def skipping_gaps(true, given):
    return ops.mean(ops.square(ops.where(ops.isnan(true), given, true) - given), axis=-1)


class Unaligned(losses.Loss):
    def call(self, true, given):
        return ops.mean(ops.square(true - given), axis=-1)


class OwnWeighting(losses.Loss):
    def __init__(self, reduce):
        super().__init__()
        self.reduce = reduce

    def __call__(self, true, given, sample_weight=None):
        errors = losses.mean_squared_error(true, given)
        return self.reduce(
            errors, ops.ones_like(errors) if sample_weight is None else sample_weight
        )


SOUND = {
    "dice of each image": (dice, MASK | ROWS),
    "dice of each class": (losses.Dice(axis=(1, 2)), ONE_HOT | ROWS),
    "dice of integer masks": (
        lambda y, p: dice(ops.one_hot(ops.cast(y, "int32"), 3), p),
        ONE_HOT | {"kind": "sparse"},
    ),
    "focal": (losses.CategoricalFocalCrossentropy(), ONE_HOT | POSITIONS),
    "rows of pixels": ("binary_crossentropy", MASK | ROWS),
    "masks with no channel": ("binary_crossentropy", MASK | {"label_shape": (4, 4)}),
    "ssim": (ssim_loss, IMAGE | ROWS),
    "sum over pixels": (lambda y, p: ops.sum(ops.abs(y - p), (1, 2, 3)), IMAGE | ROWS),
    "subclass": (Unaligned(), SERIES | POSITIONS),
    "masked": (masked, TOKENS | SPARSE | {"padding": 0}),
    "ignored class": (losses.SparseCategoricalCrossentropy(True, 255), TOKENS | SPARSE | POSITIONS),
    "weighted mean": (losses.Huber(reduction="mean_with_sample_weight"), SERIES | POSITIONS),
    "gaps": (skipping_gaps, GAPS | POSITIONS),
    "many labels": ("binary_crossentropy", {"kind": "binary", "outputs": 500} | ROWS),
}


@pytest.mark.filterwarnings("error:This loss pools")
@pytest.mark.parametrize("name", SOUND)
def test_sound_losses_pass_with_their_weights_and_padding_checked(name):
    loss, options = SOUND[name]
    checked = set(quickly(loss, **options))
    assert ({"takes weights", "zero weight", "weights scale"} < checked) == ("weights" in options)
    assert ("padding is ignored" in checked) == (name in ("masked", "ignored class", "gaps"))


FAULTS = {
    "softmax over height": (losses.CategoricalCrossentropy(axis=1), ONE_HOT, "class axis"),
    "sum over height": (
        lambda y, p: -ops.sum(y * ops.log(p + 1e-7), axis=1),
        ONE_HOT,
        "height and width",
    ),
    "dice of channels first": (partial(dice, axis=(2, 3)), MASK, "height and width"),
    "broadcast mask": (
        lambda y, p: token_loss(y, p)[..., None] * real(y),
        TOKENS,
        "rows are paired",
    ),
    "broadcast labels": (Unaligned(), SERIES | {"label_shape": (5,)}, "rows are paired"),
    "steps by steps": (
        lambda y, p: ops.square(ops.swapaxes(y, 1, 2) - p),
        SERIES,
        "positions are paired",
    ),
    "no smoothing": (partial(dice, smooth=0.0), MASK, "finite on an empty mask"),
    "no tokens": (partial(masked, least=0.0), TOKENS | {"padding": 0}, "finite on an empty mask"),
    "no mask": (token_loss, TOKENS | {"padding": 0}, "padding is ignored"),
    "gaps in the gradient": (
        lambda y, p: ops.where(ops.isnan(y), 0.0, ops.square(y - p)),
        GAPS,
        "padding is ignored",
    ),
    "padding in the divisor": (
        lambda y, p: token_loss(y, p) * real(y),
        TOKENS | SPARSE | {"padding": 0},
        "reference",
    ),
    "no term for 0": (lambda y, p: -y * ops.log(p + 1e-7), MASK, "has a slope"),
    "half stopped in a large image": (
        lambda y, p: ops.square(y - p) + ops.square(y - ops.stop_gradient(p)),
        IMAGE | {"shape": (48, 48, 3)},
        "gradient",
    ),
    "computed in NumPy": (lambda y, p: np.square(np.asarray(y - p)), MASK, "gradient"),
    "no clip": (lambda y, p: -ops.sum(y * ops.log(p), -1), ONE_HOT, "finite at the extremes"),
    "mean of the batch": (lambda y, p: ops.mean(dice(y, p)), MASK | ROWS, "zero weight"),
    "mean of flat rows": (
        lambda y, p: ops.mean(ops.square(y - p)),
        {"kind": "regression"} | ROWS,
        "zero weight",
    ),
    "mean of tokens": (masked, TOKENS | POSITIONS | {"padding": 0}, "zero weight"),
    "one value a row": (ssim_loss, IMAGE | POSITIONS, "takes weights"),
    "weights dropped": (OwnWeighting(lambda e, w: ops.mean(e)), IMAGE | POSITIONS, "takes weights"),
    "weights twice": (
        OwnWeighting(lambda e, w: ops.mean(e * w * w)),
        IMAGE | POSITIONS,
        "weights scale",
    ),
    "no weights left": (
        OwnWeighting(lambda e, w: ops.sum(e * w) / ops.sum(w)),
        IMAGE | POSITIONS,
        "zero weight",
    ),
    "another divisor": (
        losses.MeanSquaredError(reduction="mean_with_sample_weight"),
        IMAGE | POSITIONS | {"reference": formulas.mse},
        "reference",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_named_in_a_short_message(fault):
    loss, options, broken = FAULTS[fault]
    with pytest.raises(PropertyError) as caught:
        quickly(loss, **options)
    assert caught.value.name == broken
    assert len(str(caught.value)) < 3000


@pytest.mark.parametrize("options", [MASK | POSITIONS, ONE_HOT | ROWS])
def test_a_loss_that_pools_on_purpose_passes_with_a_warning(options):
    with pytest.warns(UserWarning, match="pools its") as caught:
        checked = quickly(losses.Tversky(0.3, 0.7), **options)
    assert caught[0].filename == __file__
    assert "takes weights" in checked
    assert "zero weight" not in checked


def test_generalized_crossentropy_fails_for_a_gradient_that_ruins_training():
    loss = losses.CategoricalGeneralizedCrossEntropy()
    with pytest.raises(PropertyError, match="finite at the extremes"):
        check_loss(loss, kind="sparse", skip="flat or column labels", max_examples=12)
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(2, "softmax")])
    model.set_weights([np.array([[60.0, -60.0]]), np.zeros(2)])
    model.compile("sgd", loss, run_eagerly=True)
    model.train_on_batch(np.ones((1, 1)), np.array([1]))
    assert np.isnan(model.get_weights()[0]).all()


def test_a_function_gets_the_shapes_that_a_compiled_model_gives_it():
    def summed(true, given):
        return ops.sum(ops.square(true - given), axis=-1)

    batch = Batch(np.array([[1.0, 2, 9], [0, 0, 1]]), np.zeros((2, 3, 1)), np.array([1.0, 4]))
    model = keras.Sequential([keras.Input((3, 1)), keras.layers.Identity()])
    model.compile(loss=summed, run_eagerly=True)
    found = model.test_on_batch(batch.y_pred, batch.y_true, batch.sample_weight)
    assert value_of(as_loss(summed), batch) == found == (86 + 4) / 2


def test_formulas_weigh_rows_or_steps_and_leave_padding_out():
    true, given = [[[1], [2], [-1]], [[9], [-1], [-1]]], np.zeros((2, 3, 1))
    assert formulas.mae(true, given, padding=-1) == 4
    assert formulas.mae(true, given, [1, 2], padding=-1) == 7
    assert formulas.mae(true, given, [[0, 3, 1], [1, 1, 1]], padding=-1) == 5


def test_batches_are_drawn_in_a_given_shape():
    batch = find(strategies.batches("sparse", shape=(5, 4, 3)), lambda each: len(each) == 2)
    assert batch.y_true.shape == (2, 5, 4)
    np.testing.assert_allclose(batch.y_pred.sum(axis=-1), np.ones((2, 5, 4)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (MASK | {"shape": (None, 4, 1)}, "shape: .* without the batch's axis"),
        (MASK | {"shape": 4}, "shape: should be the sizes"),
        (MASK | {"kind": "sparse"}, "shape: .* at least 2"),
        (MASK | {"outputs": 1}, "outputs: leave it out"),
        (MASK | {"label_shape": (4,)}, r"label_shape: should be \(4, 4, 1\) or \(4, 4\)"),
        ({"kind": "binary", "label_shape": (4,)}, "label_shape: .* Pass shape="),
        (MASK | {"padding": 0}, "padding: 0 is a binary label"),
        (MASK | {"padding": "zero"}, "padding: should be a label"),
        (MASK | {"weights": np.ones(3)}, 'weights: should be "rows"'),
        ({"kind": "binary"} | POSITIONS, "weights: .* needs a shape="),
        (TOKENS, "Are shape= and label_shape="),
    ],
)
def test_a_bad_shape_is_no_verdict_on_the_loss(options, message):
    with pytest.raises(InputError, match=message):
        check_loss("mse", **options)
