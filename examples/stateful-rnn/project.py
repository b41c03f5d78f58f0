"""Follows the levels of eight tanks from their inflow. Each batch continues the one before it."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers

TANKS, STEPS = 8, 5


def in_order(inflow, level):
    """Cuts each tank's record into pieces, so that row i of every batch is tank i."""

    def pieces(values):
        return values.reshape(TANKS, -1, STEPS).swapaxes(0, 1).reshape(-1, STEPS, 1)

    rows = tf.data.Dataset.from_tensor_slices((pieces(inflow), pieces(level)))
    return rows.batch(TANKS, drop_remainder=True)


def load():
    inflow = np.random.default_rng(18).normal(size=(TANKS, 200)).astype("float32")
    level = np.zeros_like(inflow)
    for step in range(1, 200):
        level[:, step] = 0.85 * level[:, step - 1] + 0.4 * inflow[:, step]
    return in_order(inflow[:, :150], level[:, :150]), in_order(inflow[:, 150:], level[:, 150:])


def build():
    model = keras.Sequential(
        [
            keras.Input(batch_shape=(TANKS, STEPS, 1)),
            layers.GRU(8, stateful=True, return_sequences=True),
            layers.Dense(1),
        ]
    )
    model.compile(optimizer=keras.optimizers.Adam(0.01), loss="mse")
    return model


def main():
    keras.utils.set_random_seed(0)
    train, validation = load()
    keras.utils.set_random_seed(0)
    model = build()
    return model.fit(train, validation_data=validation, epochs=3, shuffle=False)


if __name__ == "__main__":
    main()
