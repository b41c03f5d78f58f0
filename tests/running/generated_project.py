"""Parts for generated suites. Each reads its one number from settings.json beside this file."""

import json
import random
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

SETTINGS = json.loads(Path(__file__).with_name("settings.json").read_text())
WEIGHT = tf.Variable(0.0, trainable=False)


class Same(layers.Layer):
    def compute_output_shape(self, input_shape):
        return input_shape


class Tracked(Same):
    def build(self, input_shape):
        self.steps = self.add_weight(shape=(), initializer="zeros", trainable=False)

    def call(self, x, training=False):
        if training:
            self.steps.assign(self.steps + SETTINGS["layer"])
        return x * ops.cos(self.steps / 9)


class Untracked(Same):
    def build(self, input_shape):
        self.steps = tf.Variable(0.0, trainable=False)

    def call(self, x, training=False):
        if training:
            self.steps.assign_add(SETTINGS["layer"])
        self.add_loss(self.steps * 0.01 * ops.mean(x * x))
        return x


class Global(Same):
    def call(self, x, training=False):
        if training:
            WEIGHT.assign_add(SETTINGS["layer"])
        return x * tf.cos(WEIGHT / 9)


class Drawn(Same):
    def build(self, input_shape):
        self.shift = np.random.normal(0, SETTINGS["layer"], input_shape[1:]).astype("f")  # noqa: NPY002

    def call(self, x):
        return x + self.shift


class Noisy(Same):
    def call(self, x, training=False):
        return x + tf.random.normal(tf.shape(x), 0, SETTINGS["layer"]) if training else x


def rarely_other():
    """The seeds 0 and 1 agree, and the seed 2 does not."""
    return layers.LeakyReLU(SETTINGS["layer"] if random.random() < 0.9 else 2.0)


LAYERS = {
    "tracked": Tracked,
    "untracked": Untracked,
    "global": Global,
    "drawn": Drawn,
    "noisy": Noisy,
    "rare": rarely_other,
    "dropout": lambda: layers.Dropout(SETTINGS["layer"]),
    "norm": lambda: layers.BatchNormalization(momentum=SETTINGS["layer"]),
}


def build(input_shape, outputs, part):
    middle = LAYERS[part]()
    start = keras.initializers.RandomNormal(0, SETTINGS["start"])
    hidden = layers.Dense(5, "tanh", kernel_initializer=start)
    return keras.Sequential([keras.Input(input_shape), hidden, middle, layers.Dense(outputs)])


def augmented():
    x = np.random.default_rng(0).normal(size=(400, 3)).astype("float32")
    rows = tf.data.Dataset.from_tensor_slices((x, x @ np.float32([[1], [-2], [0.5]])))

    def noisy(x, y):
        return x + tf.random.normal([3], 0, SETTINGS["start"]), y

    return rows.take(320).shuffle(320).map(noisy).batch(150), rows.skip(320).batch(80)


def warm(learning_rate):
    rate = keras.optimizers.schedules.CosineDecay(0.0, 20, 0.0, "warm", learning_rate, 3)
    return keras.optimizers.SGD(rate, momentum=SETTINGS["optimizer"])


def by_rate(learning_rate):
    return keras.optimizers.SGD(learning_rate, SETTINGS["optimizer"] * (learning_rate < 0.02))


def averaged(learning_rate):
    return keras.optimizers.RMSprop(learning_rate, use_ema=True, ema_momentum=SETTINGS["optimizer"])


def pooled(true, given):
    return ops.sqrt(ops.mean(ops.square(true - given)) + SETTINGS["loss"])


def tilted(true, given):
    return ops.maximum(SETTINGS["loss"] * (true - given), given - true)


def halve(epoch, rate):
    return rate * SETTINGS["callback"]
