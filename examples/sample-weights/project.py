"""Predicts a policy's claims a year. Each row counts by the years for which it was insured."""

import keras
import numpy as np
from keras import layers


def load():
    rng = np.random.default_rng(16)
    x = rng.normal(size=(600, 5)).astype("float32")
    years = rng.uniform(0.2, 4.0, 600).astype("float32")
    claims = rng.poisson(years * np.exp(0.5 + 0.6 * x[:, 0] - 0.4 * x[:, 1]))
    rate = (claims / years).astype("float32")
    train, validation, test = (
        (x[rows], rate[rows], years[rows]) for rows in np.split(np.arange(600), [400, 500])
    )
    return train, validation, test


def build(learning_rate=0.02):
    model = keras.Sequential(
        [
            keras.Input((5,)),
            layers.Dense(8, activation="tanh"),
            layers.Dense(1, activation="exponential"),
        ]
    )
    model.compile(
        optimizer=keras.optimizers.Adam(learning_rate), loss="poisson", weighted_metrics=["mae"]
    )
    return model


def main():
    keras.utils.set_random_seed(0)
    (x, rate, years), validation, test = load()
    keras.utils.set_random_seed(0)
    model = build()
    history = model.fit(
        x, rate, sample_weight=years, validation_data=validation, batch_size=40, epochs=4
    )
    model.evaluate(*test[:2], sample_weight=test[2])
    return history


if __name__ == "__main__":
    main()
