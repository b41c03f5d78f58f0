import random

import keras
import numpy as np
import pytest
from keras import layers, ops

from harness.training.models.structure import configuration


class Own(layers.Layer):
    def call(self, inputs):
        return inputs

    def compute_output_shape(self, input_shape):
        return input_shape


def adapted(flow):
    layer = layers.Normalization()
    layer.adapt(np.random.normal(size=(9, 4, 2)))  # noqa: NPY002
    return layers.Pipeline([layer])(flow)


def patched(flow):
    layer = layers.Identity()
    layer.call = lambda inputs: inputs * random.random()
    return layer(flow)


def judged(middle):
    def build(seed):
        keras.backend.clear_session(free_memory=False)
        keras.utils.set_random_seed(seed)
        inputs = keras.Input((4, 2))
        return keras.Model(inputs, layers.Dense(2)(middle(inputs)))

    first, second = (configuration(build(seed)) for seed in (0, 1))
    return first is not None and first == second


def test_keras_s_own_layers_and_operations_are_plain():
    def middle(flow):
        attended = layers.MultiHeadAttention(1, 2, dropout=0.1, kernel_regularizer="l2")(flow, flow)
        return ops.tanh(2 * flow + attended)[:, 0]

    assert judged(middle)


@pytest.mark.parametrize(
    "middle",
    [
        lambda flow: Own()(flow),
        lambda flow: layers.Lambda(lambda values: values)(flow),
        lambda flow: layers.TimeDistributed(Own())(flow),
        lambda flow: layers.Dense(2, activation=lambda values: values)(flow),
        lambda flow: layers.Dropout(random.random())(flow),
        lambda flow: flow + np.random.normal(size=2).astype("f"),  # noqa: NPY002
        adapted,
        patched,
    ],
    ids=range(8),
)
def test_the_user_s_code_and_drawn_constants_are_not(middle):
    assert not judged(middle)


def test_a_builder_s_sequential_model_is_rearranged_to_the_same_numbers(bench):
    def build(input_shape, outputs):
        convolution = [layers.Conv2D(4, 3, activation="relu"), layers.MaxPooling2D()]
        head = [layers.Flatten(), layers.Dense(outputs)]
        return keras.Sequential([keras.Input(input_shape), *convolution, *head])

    training = bench(shape=(8, 8, 1), models={"net": {"builder": build}})
    result, model = training.train_one("compiled")
    assert "PooledConvolution" in [type(layer).__name__ for layer in model.layers]
    for name, values in training.train("fit").history.items():
        np.testing.assert_allclose(result.history[name], values, rtol=2e-6)
