"""Classifies striped images. The pipeline blends pairs of images, and their labels with them."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers

BATCH_SIZE = 32


def mix(images, labels):
    share = tf.random.uniform((), 0.6, 1.0)
    return (
        share * images + (1 - share) * tf.reverse(images, [0]),
        share * labels + (1 - share) * tf.reverse(labels, [0]),
    )


def load():
    rng = np.random.default_rng(15)
    rows, columns = np.indices((8, 8))
    patterns = np.stack([rows % 2, columns % 2, (rows + columns) % 2])
    classes = rng.integers(0, 3, 384)
    images = (patterns[classes] + rng.normal(0, 0.8, (384, 8, 8)))[..., None].astype("float32")
    labels = np.eye(3, dtype="float32")[classes]
    train = tf.data.Dataset.from_tensor_slices((images[:320], labels[:320]))
    validation = tf.data.Dataset.from_tensor_slices((images[320:], labels[320:]))
    return train.shuffle(320).batch(BATCH_SIZE).map(mix).prefetch(1), validation.batch(BATCH_SIZE)


def build():
    model = keras.Sequential(
        [
            keras.Input((8, 8, 1)),
            layers.Conv2D(4, 3, activation="relu"),
            layers.Flatten(),
            layers.Dense(3, activation="softmax"),
        ]
    )
    model.compile(
        optimizer=keras.optimizers.SGD(0.03, momentum=0.9),
        loss="categorical_crossentropy",
        metrics=["accuracy"],
    )
    return model


def main():
    keras.utils.set_random_seed(0)
    train, validation = load()
    keras.utils.set_random_seed(0)
    model = build()
    return model.fit(train, validation_data=validation, epochs=3)


if __name__ == "__main__":
    main()
