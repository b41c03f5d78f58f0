"""Predicts the next token of sequences that are padded with zeros to one length."""

import keras
import numpy as np
from keras import layers

VOCABULARY, LENGTH = 12, 10


def load():
    rng = np.random.default_rng(8)
    tokens = np.zeros((320, LENGTH + 1), "int32")
    for row in tokens:
        steps = rng.choice([1, 3], rng.integers(4, LENGTH + 2), p=[0.9, 0.1])
        row[: len(steps)] = 1 + (rng.integers(VOCABULARY) + steps.cumsum()) % (VOCABULARY - 1)
    x, y = tokens[:, :-1], tokens[:, 1:]
    return (x[:256], y[:256]), (x[256:], y[256:])


def build(learning_rate=0.02):
    tokens = keras.Input((LENGTH,), dtype="int32")
    x = layers.Embedding(VOCABULARY, 16, mask_zero=True)(tokens)
    attended = layers.MultiHeadAttention(2, 8)(x, x, use_causal_mask=True)
    x = layers.LayerNormalization()(layers.Add()([x, attended]))
    model = keras.Model(tokens, layers.Dense(VOCABULARY)(x))
    model.compile(
        optimizer=keras.optimizers.Adam(learning_rate),
        loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        weighted_metrics=["sparse_categorical_accuracy"],
    )
    return model


def main():
    keras.utils.set_random_seed(0)
    train, validation = load()
    keras.utils.set_random_seed(0)
    model = build()
    return model.fit(*train, validation_data=validation, batch_size=32, epochs=3)


if __name__ == "__main__":
    main()
