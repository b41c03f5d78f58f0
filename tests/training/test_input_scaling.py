"""The default scaling leaves alone what a model scales itself, and the codes that it looks up."""

import keras
import numpy as np
import pytest
from keras import layers, ops
from support import dense, tables

from harness.data.dataset import Dataset, Scaling
from harness.data.targets import Quantities
from harness.training.models.input_scaling import observe_scaling

GENERATOR = np.random.default_rng(3)
IMAGES = GENERATOR.integers(0, 256, (40, 6, 6, 3)).astype(np.uint8)
TABLE = np.c_[
    GENERATOR.normal(50, 9, 40), GENERATOR.integers(0, 9, 40), GENERATOR.normal(19, 4, 40)
]


def observed(values, front):
    inputs = keras.Input(values.shape[1:])
    model = keras.Model(inputs, layers.Dense(2)(front(inputs)))
    dataset = Dataset((values,), {"y": Quantities(np.zeros(40))}, "arrays")
    pixels = Scaling(scale=np.array(255.0))
    standard = Scaling(values.mean(axis=0), values.std(axis=0))
    return observe_scaling(model, dataset, pixels if values is IMAGES else standard)


def adapted(flow):
    layer = layers.Normalization()
    layer.adapt(TABLE)
    return layer(flow)


class Stem(layers.Layer):
    def __init__(self, divisor):
        super().__init__()
        self.divisor = divisor
        start = keras.initializers.RandomNormal(0, 1e-3)
        self.kernel = self.add_weight(shape=(3, 3, 3, 4), initializer=start)

    def call(self, inputs):
        return ops.relu(ops.conv(inputs / self.divisor, self.kernel))


def nested(flow):
    base = keras.Sequential([layers.RandomFlip(), layers.Rescaling(1 / 127.5, -1), layers.Dense(3)])
    base.trainable = False
    return base(flow)


@pytest.mark.parametrize(
    ("values", "front", "itself"),
    [
        (IMAGES, lambda x: layers.Rescaling(1 / 255)(x), True),
        (IMAGES, lambda x: x / 255.0, True),
        (IMAGES, nested, True),
        (IMAGES, keras.applications.resnet.preprocess_input, True),
        (TABLE, adapted, True),
        (TABLE, ops.log1p, True),
        (IMAGES, lambda x: layers.Rescaling(2, -1)(x), False),
        (IMAGES, lambda x: layers.GlobalMaxPooling2D()(x), False),
        (TABLE, lambda x: layers.Normalization()(x), False),
        (TABLE, lambda x: layers.BatchNormalization()(x), False),
        (TABLE, ops.tanh, False),
        (IMAGES, lambda x: Stem(255)(x), True),
        (IMAGES, lambda x: Stem(1)(x), False),
    ],
    ids=range(13),
)
def test_a_model_scales_its_inputs_itself_if_raw_ones_arrive_better(values, front, itself):
    assert observed(values, front).scales_itself == itself


@pytest.mark.parametrize(
    "look_up",
    [lambda codes: layers.Embedding(10, 2)(codes), lambda codes: ops.one_hot(codes, 10)],
    ids=["embedding", "one-hot"],
)
def test_only_the_column_that_is_looked_up_stays_unscaled(look_up):
    def front(flow):
        embedded = look_up(ops.cast(flow[:, 1], "int32") + 1)
        return layers.concatenate([embedded, flow[:, ::2]])

    scaling = observed(TABLE, front).lifted_from(Scaling(TABLE.mean(axis=0), TABLE.std(axis=0)))
    given = scaling.apply(TABLE)
    assert np.array_equal(given[:, 1], TABLE[:, 1])
    assert given[:, ::2].std(axis=0) == pytest.approx([1, 1])


def test_a_model_that_rescales_trains_as_on_unscaled_data_unless_the_suite_insists(run):
    stack = [{"type": "Rescaling", "scale": 1 / 255}, "Flatten", dense(10)]
    default, unscaled, twice = (
        run(tables({"data": "digits", "scale": scale}, layers=stack))
        for scale in (None, "none", "pixels")
    )
    assert default.trials[0].history == unscaled.trials[0].history != twice.trials[0].history
    assert "Remove scale from [task]" in twice.data.findings[0].text
