"""Gives each track any number of five tags."""

import keras
import numpy as np
from keras import layers

FEATURES, TAGS = 10, 5


def load():
    rng = np.random.default_rng(6)
    x = rng.normal(size=(400, FEATURES)).astype("float32")
    y = (x @ rng.normal(size=(FEATURES, TAGS)) > 1).astype("float32")
    return {"x_train": x[:320], "y_train": y[:320], "x_val": x[320:], "y_val": y[320:]}


def build(learning_rate=0.02, dropout=0.1):
    model = keras.Sequential(
        [
            keras.Input((FEATURES,)),
            layers.Dense(32, activation="relu"),
            layers.Dropout(dropout),
            layers.Dense(TAGS, activation="sigmoid"),
        ]
    )
    model.compile(
        optimizer=keras.optimizers.AdamW(learning_rate),
        loss="binary_crossentropy",
        metrics=["binary_accuracy", keras.metrics.F1Score("macro", threshold=0.5, name="f1")],
    )
    return model


def main():
    keras.utils.set_random_seed(0)
    data = load()
    keras.utils.set_random_seed(0)
    model = build()
    return model.fit(
        data["x_train"],
        data["y_train"],
        validation_data=(data["x_val"], data["y_val"]),
        batch_size=32,
        epochs=4,
    )


if __name__ == "__main__":
    main()
