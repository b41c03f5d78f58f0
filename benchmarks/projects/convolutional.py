"""Classifies clothes with four convolutions, each followed by BatchNormalization."""

import keras
from keras import layers


def build():
    model = keras.Sequential([keras.Input((28, 28, 1))])
    for filters in (48, 96):
        for _ in range(2):
            model.add(layers.Conv2D(filters, 3, padding="same", use_bias=False))
            model.add(layers.BatchNormalization(momentum=0.9))
            model.add(layers.ReLU())
        model.add(layers.MaxPooling2D())
    model.add(layers.Flatten())
    model.add(layers.Dense(10, activation="softmax"))
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model
