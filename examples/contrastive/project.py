"""Trains an encoder to place rows of one class together. The loss compares a batch's rows."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops


def load(batch_size, seed=0):
    rng = np.random.default_rng(11)
    labels = rng.integers(0, 4, 384)
    x = (rng.normal(size=(4, 12))[labels] + rng.normal(size=(384, 12))).astype("float32")
    train = tf.data.Dataset.from_tensor_slices((x[:320], labels[:320])).shuffle(320, seed=seed)
    validation = tf.data.Dataset.from_tensor_slices((x[320:], labels[320:]))
    return {
        "train": train.batch(batch_size, drop_remainder=True),
        "validation": validation.batch(batch_size),
    }


class SupervisedContrastive(keras.losses.Loss):
    def __init__(self, temperature=0.2, **kwargs):
        super().__init__(**kwargs)
        self.temperature = temperature

    def call(self, labels, embeddings):
        labels = ops.reshape(labels, (-1, 1))
        itself = ops.eye(ops.shape(labels)[0])
        alike = ops.cast(ops.equal(labels, ops.transpose(labels)), "float32") - itself
        similarity = ops.matmul(embeddings, ops.transpose(embeddings)) / self.temperature
        log_shares = ops.log_softmax(similarity - 1e4 * itself)
        return -ops.sum(alike * log_shares, axis=1) / ops.maximum(ops.sum(alike, axis=1), 1)


def build(learning_rate=0.01):
    model = keras.Sequential(
        [keras.Input((12,)), layers.Dense(24, "relu"), layers.Dense(6), layers.UnitNormalization()]
    )
    model.compile(keras.optimizers.Adam(learning_rate), SupervisedContrastive())
    return model


def main():
    keras.utils.set_random_seed(0)
    data = load(32)
    keras.utils.set_random_seed(0)
    model = build()
    return model.fit(data["train"], validation_data=data["validation"], epochs=4)


if __name__ == "__main__":
    main()
