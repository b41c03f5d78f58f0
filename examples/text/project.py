"""Tells pleased reviews from displeased ones. The model takes the reviews as strings."""

import keras
import numpy as np
from keras import layers

PLEASED = ["great", "lovely", "sturdy", "quick", "perfect"]
DISPLEASED = ["broken", "awful", "late", "flimsy", "useless"]
NEUTRAL = ["the", "parcel", "was", "and", "kettle", "very", "it", "came", "lid", "today"]


def load():
    rng = np.random.default_rng(1)
    labels = rng.integers(0, 2, 400)
    reviews = []
    for label in labels:
        words = [*rng.choice(NEUTRAL, rng.integers(2, 7))]
        words += [*rng.choice(PLEASED if label else DISPLEASED, 2)]
        reviews.append(" ".join(rng.permutation(words)).capitalize() + ".")
    reviews = np.array(reviews, dtype=object)
    return (reviews[:320], labels[:320]), (reviews[320:], labels[320:])


def build():
    (reviews, _), _ = load()
    vectorizer = layers.TextVectorization(max_tokens=50, output_sequence_length=8)
    vectorizer.adapt(reviews)
    model = keras.Sequential(
        [
            keras.Input(shape=(), dtype="string"),
            vectorizer,
            layers.Embedding(50, 8),
            layers.GlobalAveragePooling1D(),
            layers.Dense(1, activation="sigmoid"),
        ]
    )
    model.compile(keras.optimizers.Adam(0.02), "binary_crossentropy", metrics=["accuracy"])
    return model


def main():
    keras.utils.set_random_seed(0)
    (x_train, y_train), validation = load()
    keras.utils.set_random_seed(0)
    model = build()
    return model.fit(x_train, y_train, validation_data=validation, batch_size=32, epochs=3)


if __name__ == "__main__":
    main()
