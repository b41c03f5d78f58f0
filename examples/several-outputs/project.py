"""Predicts a support ticket's team, its urgency and the hours that it will take."""

import keras
import numpy as np
from keras import layers


def load():
    rng = np.random.default_rng(5)
    x = rng.normal(size=(400, 6)).astype("float32")
    y = {
        "team": x[:, :3].argmax(axis=1),
        "urgent": (x[:, 3] + x[:, 4] > 0.5).astype("float32"),
        "hours": (4 + 2 * x[:, 5] - x[:, 3] + rng.normal(0, 0.3, 400)).astype("float32"),
    }

    def part(rows):
        return x[rows], {name: values[rows] for name, values in y.items()}

    return {"train": part(slice(320)), "validation": part(slice(320, None))}


def build(width=24):
    ticket = keras.Input((6,), name="ticket")
    shared = layers.Dense(width, activation="relu")(ticket)
    outputs = {
        "team": layers.Dense(3, name="team")(shared),
        "urgent": layers.Dense(1, activation="sigmoid", name="urgent")(shared),
        "hours": layers.Dense(1, name="hours")(shared),
    }
    model = keras.Model(ticket, outputs)
    model.compile(
        optimizer=keras.optimizers.Adam(0.02),
        loss={
            "team": keras.losses.SparseCategoricalCrossentropy(from_logits=True),
            "urgent": "binary_crossentropy",
            "hours": "mse",
        },
        loss_weights={"team": 1.0, "urgent": 2.0, "hours": 0.2},
        metrics={"team": ["accuracy"], "urgent": [keras.metrics.AUC(name="auc")], "hours": ["mae"]},
    )
    return model


def main():
    keras.utils.set_random_seed(0)
    data = load()
    keras.utils.set_random_seed(0)
    model = build()
    return model.fit(*data["train"], validation_data=data["validation"], batch_size=32, epochs=4)


if __name__ == "__main__":
    main()
