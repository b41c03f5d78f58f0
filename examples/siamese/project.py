"""Learns a distance that is small between two signatures of the same writer."""

import keras
import numpy as np
from keras import layers, ops


def load():
    rng = np.random.default_rng(10)
    styles = np.pad(rng.normal(size=(6, 4)), [(0, 0), (0, 4)])
    first = rng.integers(0, 6, 400)
    differ = rng.integers(0, 2, 400)
    second = (first + differ * rng.integers(1, 6, 400)) % 6
    noise = np.repeat([0.15, 1.0], 4)
    left, right = (styles[writer] + noise * rng.normal(size=(400, 8)) for writer in (first, second))
    left, right, differ = (values.astype("float32") for values in (left, right, differ[:, None]))
    return ([left[:320], right[:320]], differ[:320]), ([left[320:], right[320:]], differ[320:])


def margin_loss(differ, distance):
    return (1 - differ) * ops.square(distance) + differ * ops.square(ops.relu(1 - distance))


def pair_accuracy(differ, distance):
    return ops.cast(ops.equal(differ > 0.5, distance > 0.5), "float32")


def build():
    tower = keras.Sequential([layers.Dense(16, activation="relu"), layers.Dense(4)])
    left, right = keras.Input((8,)), keras.Input((8,))
    squares = ops.sum(ops.square(tower(left) - tower(right)), axis=-1, keepdims=True)
    model = keras.Model([left, right], ops.sqrt(squares + 1e-7))
    model.compile(keras.optimizers.Adam(0.02), loss=margin_loss, metrics=[pair_accuracy])
    return model


def main():
    keras.utils.set_random_seed(0)
    (pairs, differ), validation = load()
    keras.utils.set_random_seed(0)
    model = build()
    return model.fit(pairs, differ, validation_data=validation, batch_size=32, epochs=4)


if __name__ == "__main__":
    main()
