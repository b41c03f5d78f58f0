"""Small weights that are updated as one vector get the numbers that each would get alone."""

import keras
import numpy as np
import pytest
from keras import layers

from harness.training.models.joined_updates import join_updates

pytestmark = pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="JAX fuses them")


def trained(optimizer, joined):
    keras.utils.set_random_seed(0)
    held = layers.Dense(5, kernel_constraint=keras.constraints.MaxNorm(0.3))
    stack = [layers.Embedding(4, 3), layers.Flatten(), held, layers.Dense(500), layers.Dense(1)]
    model = keras.Sequential([keras.Input((2,), dtype="int32"), *stack])
    model.compile(keras.optimizers.Adam(0.1, **optimizer), "mse")
    if joined:
        join_updates(model)
    for _ in range(3):
        model.train_step((np.array([[0, 0], [1, 3], [0, 1]]), np.array([1, 2, 9], "float32")))
    return model


@pytest.mark.parametrize(
    ("optimizer", "updated"), [({"clipvalue": 0.5}, 4), ({"clipnorm": 0.5}, 7)], ids=str
)
def test_joined_weights_end_exactly_where_they_would_alone(optimizer, updated):
    alone, joined = trained(optimizer, joined=False), trained(optimizer, joined=True)
    # Adam has a count, a rate, and two moments for each variable that it updates.
    assert len(joined.optimizer.variables) == 2 + 2 * updated
    for expected, measured in zip(alone.get_weights(), joined.get_weights(), strict=True):
        np.testing.assert_array_equal(measured, expected)
