"""Trains a new head on a frozen base, and then the whole model at a lower rate."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers

FROZEN_EPOCHS = 2


def load(batch_size=32):
    rng = np.random.default_rng(14)
    x = rng.normal(size=(400, 10)).astype("float32")
    y = (x[:, 0] - x[:, 1] + 0.5 * x[:, 2] > 0).astype("float32")
    rows = tf.data.Dataset.from_tensor_slices((x, y))
    return rows.take(320).batch(batch_size), rows.skip(320).batch(batch_size)


def pretrained_base():
    """Stands in for a base from `keras.applications`, whose weights would be downloaded."""
    base = keras.Sequential([keras.Input((10,)), layers.Dense(16, "tanh")], name="base")
    base.set_weights([np.random.default_rng(0).normal(0, 0.4, (10, 16)), np.zeros(16)])
    return base


def build():
    base = pretrained_base()
    base.trainable = False
    inputs = keras.Input((10,))
    model = keras.Model(inputs, layers.Dense(1, activation="sigmoid")(base(inputs)))
    model.compile(keras.optimizers.Adam(0.02), "binary_crossentropy", metrics=["accuracy"])
    return model


def train(model, data, validation_data, epochs, callbacks=None):
    shared = {"validation_data": validation_data, "callbacks": callbacks}
    head = model.fit(data, epochs=FROZEN_EPOCHS, **shared)
    model.get_layer("base").trainable = True
    model.compile(keras.optimizers.Adam(0.005), "binary_crossentropy", metrics=["accuracy"])
    whole = model.fit(data, initial_epoch=FROZEN_EPOCHS, epochs=epochs, **shared)
    return [head, whole]


def main():
    keras.utils.set_random_seed(0)
    data, validation = load()
    keras.utils.set_random_seed(0)
    model = build()
    return train(model, data, validation, epochs=4)


if __name__ == "__main__":
    main()
