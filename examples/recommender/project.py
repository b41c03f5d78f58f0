"""Predicts ratings from the ids of a user and an item, by matrix factorisation."""

import keras
import numpy as np
from keras import layers, ops

USERS, ITEMS = 20, 15


def load():
    rng = np.random.default_rng(9)
    tastes, traits = rng.normal(size=(USERS, 2)), rng.normal(size=(ITEMS, 2))
    users, items = rng.integers(0, USERS, 600), rng.integers(0, ITEMS, 600)
    ratings = 3 + 0.7 * (tastes[users] * traits[items]).sum(axis=1) + rng.normal(0, 0.1, 600)
    ratings = ratings.astype("float32")
    train = {"user": users[:500], "item": items[:500]}, ratings[:500]
    validation = {"user": users[500:], "item": items[500:]}, ratings[500:]
    return train, validation


class Factorisation(keras.Model):
    def __init__(self, factors, **kwargs):
        super().__init__(**kwargs)
        self.users = layers.Embedding(
            USERS, factors, embeddings_regularizer=keras.regularizers.L2(1e-4)
        )
        self.items = layers.Embedding(
            ITEMS, factors, embeddings_regularizer=keras.regularizers.L2(1e-4)
        )

    def call(self, ids):
        return 3 + ops.sum(self.users(ids["user"]) * self.items(ids["item"]), axis=-1)


def build(factors=4, learning_rate=0.05):
    model = Factorisation(factors)
    model.compile(
        optimizer=keras.optimizers.Adam(learning_rate),
        loss="mse",
        metrics=[keras.metrics.RootMeanSquaredError(name="rmse")],
    )
    return model


def main():
    keras.utils.set_random_seed(0)
    (ids, ratings), validation = load()
    keras.utils.set_random_seed(0)
    model = build()
    return model.fit(ids, ratings, validation_data=validation, batch_size=32, epochs=4)


if __name__ == "__main__":
    main()
