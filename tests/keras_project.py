"""A small Keras project with several ways to load, build and train."""

import keras
import numpy as np
from keras import layers, ops

generator = np.random.default_rng(5)
X = generator.normal(size=(64, 3)).astype("float32")
Y = (X @ [1, -2, 0.5] + 3).astype("float32")


def load():
    return (X[:48], Y[:48]), (X[48:], Y[48:])


def load_unsplit():
    return X, Y


def load_by_seed(seed):
    return (X[:48], Y[:48]), (X[48:], Y[48:] + 100 * seed)


class Batches(keras.utils.PyDataset):
    def __init__(self, x, y, size):
        super().__init__()
        self.x, self.y, self.size = x, y, size

    def __len__(self):
        return -(-len(self.x) // self.size)

    def __getitem__(self, index):
        rows = slice(index * self.size, (index + 1) * self.size)
        return self.x[rows], self.y[rows]


def load_batches():
    return Batches(X[:48], Y[:48], 10), (X[48:], Y[48:])


def load_endless():
    def forever():
        while True:
            yield from Batches(X[:48], Y[:48], 16)

    return forever(), (X[48:], Y[48:])


def uncompiled():
    return keras.Sequential([keras.Input((3,)), layers.Dense(4, "tanh"), layers.Dense(1)])


def build():
    model = uncompiled()
    model.compile(keras.optimizers.SGD(0.05, momentum=0.5), "mae", metrics=["mse"])
    return model


def build_with(optimizer):
    model = uncompiled()
    model.compile(optimizer, "mae", metrics=["mse"])
    return model


def build_at(learning_rate=0.05):
    return build_with(keras.optimizers.SGD(learning_rate, momentum=0.5))


def build_scheduled():
    return build_at(keras.optimizers.schedules.ExponentialDecay(0.05, 2, 0.5))


def build_penalised(l2):
    regularizer = keras.regularizers.L2(l2)
    model = keras.Sequential([keras.Input((3,)), layers.Dense(1, kernel_regularizer=regularizer)])
    model.compile("sgd", "mse")
    return model


def build_summing():
    model = uncompiled()
    model.compile("adam", keras.losses.MeanAbsoluteError(reduction="sum"))
    return model


def build_stateful(batch_size):
    inputs = keras.Input(batch_shape=(batch_size, 3))
    state = layers.SimpleRNN(2, stateful=True)(layers.Reshape((3, 1))(inputs))
    model = keras.Model(inputs, layers.Dense(1)(state))
    model.compile("adam", "mse")
    return model


def train_twice(model, data, validation_data, epochs, callbacks):
    given = {"validation_data": validation_data, "callbacks": callbacks, "shuffle": False}
    model.compile(keras.optimizers.SGD(0.05, momentum=0.5), "mae")
    model.fit(data, epochs=epochs, **given)
    model.compile(keras.optimizers.SGD(0.0), "mae", metrics=["mse"])
    model.fit(data, epochs=1, **given)


def train_unrecorded(model, data, validation_data, epochs, callbacks):
    model.fit(data, epochs=epochs)


def bad_loss(true, given):
    return ops.mean(true - given) / None


def build_with_bad_loss():
    model = uncompiled()
    model.compile("sgd", bad_loss)
    return model


def build_for(vocabulary_size):
    return keras.Sequential([layers.Embedding(vocabulary_size + 1, 2)])
