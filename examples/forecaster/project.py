"""Forecasts the next three hours of a load curve from the last 24."""

import keras
import numpy as np
from keras import layers

PAST, FUTURE = 24, 3


def windows(series, batch_size, shuffle):
    ahead = np.lib.stride_tricks.sliding_window_view(series[PAST:], FUTURE)
    return keras.utils.timeseries_dataset_from_array(
        series[:-FUTURE, None], ahead, PAST, batch_size=batch_size, shuffle=shuffle, seed=7
    )


def load(batch_size):
    rng = np.random.default_rng(2)
    hours = np.arange(480)
    series = np.sin(2 * np.pi * hours / 24) + 0.4 * np.sin(2 * np.pi * hours / 8)
    series = (series + rng.normal(0, 0.1, len(hours))).astype("float32")
    return windows(series[:380], batch_size, True), windows(series[380:], batch_size, False)


def build(learning_rate=0.01):
    past = keras.Input((PAST, 1))
    x = layers.Conv1D(8, 5, strides=2, activation="relu")(past)
    model = keras.Model(past, layers.Dense(FUTURE)(layers.Flatten()(x)))
    model.compile(
        optimizer=keras.optimizers.Adam(learning_rate),
        loss=keras.losses.Huber(),
        metrics=[keras.metrics.MeanAbsoluteError(name="mae")],
    )
    return model


def main():
    keras.utils.set_random_seed(0)
    train, validation = load(batch_size=32)
    keras.utils.set_random_seed(0)
    model = build()
    return model.fit(train, validation_data=validation, epochs=4)


if __name__ == "__main__":
    main()
