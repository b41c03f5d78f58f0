"""A user's Keras project, for the tests of builders and own objects."""

import os

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops


def functional(input_shape, outputs, width=4, activation="softmax"):
    inputs = keras.Input(input_shape)
    hidden = layers.Dense(width, "relu")(inputs)
    return keras.Model(inputs, layers.Dense(outputs, activation)(hidden))


class Subclassed(keras.Model):
    def __init__(self, input_shape, outputs):
        super().__init__()
        self.hidden = layers.Dense(4, "tanh")
        self.dropout = layers.Dropout(0.2)
        self.head = layers.Dense(outputs)

    def call(self, inputs, training=False):
        return self.head(self.dropout(self.hidden(inputs), training=training))


class OwnStep(Subclassed):
    def train_step(self, data):
        x, y = data
        return super().train_step((x * 0.5, y))


class Shifted(layers.Layer):
    """Keeps a constant that is drawn when it is built, and is no variable."""

    def build(self, input_shape):
        self.shift = np.random.normal(size=input_shape[1:]).astype("float32")  # noqa: NPY002

    def call(self, inputs):
        return inputs + self.shift


class Noisy(layers.Layer):
    def call(self, inputs, training=False):
        return inputs + tf.random.normal(tf.shape(inputs)) if training else inputs


class Untraceable(layers.Layer):
    def call(self, inputs):
        return inputs / float(np.abs(inputs.numpy()).max())

    def compute_output_shape(self, input_shape):
        return input_shape


class Doubled(layers.Layer):
    def call(self, inputs):
        return inputs * 2


class CrashesAtFive(layers.Layer):
    def call(self, inputs):
        tf.numpy_function(
            lambda rows: os._exit(9) if rows == 5 else 0, [tf.shape(inputs)[0]], tf.int64
        )
        return inputs


def precompiled(input_shape, outputs):
    model = functional(input_shape, outputs)
    model.compile(jit_compile=True, steps_per_execution=2)
    return model


def absolute_error(true, given):
    return ops.mean(ops.abs(true - given), axis=-1)


class SignSGD(keras.optimizers.Optimizer):
    """Its state starts from its rate."""

    def __init__(self, learning_rate):
        super().__init__(learning_rate)

    def build(self, variables):
        super().build(variables)
        rate = keras.initializers.Constant(float(self.learning_rate))
        self.size = self.add_variable((), rate, name="size")

    def update_step(self, gradient, variable, learning_rate):
        self.assign_sub(variable, self.size * ops.sign(gradient))


class StopsAtThirdEpochSeen(keras.callbacks.Callback):
    seen = 0

    def on_epoch_end(self, epoch, logs):
        self.seen += 1
        self.model.stop_training = self.seen >= 3 and "val_auc" in logs


class OwnMetrics(Subclassed):
    def __init__(self, input_shape, outputs):
        super().__init__(input_shape, outputs)
        self.error = keras.metrics.MeanAbsoluteError(name="error")


class NoTestStep(OwnMetrics, OwnStep):
    pass


def with_own_layer(input_shape, outputs):
    return keras.Sequential([keras.Input(input_shape), Doubled(), layers.Dense(outputs)])


def freeze_after_first(epoch, rate):
    return rate if epoch == 0 else 0.0


class CallsBack(layers.Layer):
    def call(self, inputs):
        traced = tf.function(lambda: tf.reduce_mean(tf.ones((64, 64)) @ tf.ones((64, 64))) / 64)
        return inputs * tf.reshape(tf.py_function(traced, [], tf.float32), ())
