"""Tells low tones from high ones. A `PyDataset` turns each batch of clips into spectra."""

import math

import keras
import numpy as np
from keras import layers


class Spectra(keras.utils.PyDataset):
    def __init__(self, clips, labels, batch_size, shuffle=False, **kwargs):
        super().__init__(**kwargs)
        self.clips, self.labels = clips, labels
        self.batch_size, self.shuffle = batch_size, shuffle
        self.order = np.arange(len(clips))
        self.rng = np.random.default_rng(0)

    def __len__(self):
        return math.ceil(len(self.clips) / self.batch_size)

    def __getitem__(self, index):
        rows = self.order[index * self.batch_size : (index + 1) * self.batch_size]
        spectra = np.log1p(np.abs(np.fft.rfft(self.clips[rows])))
        return spectra.astype("float32"), self.labels[rows]

    def on_epoch_end(self):
        if self.shuffle:
            self.rng.shuffle(self.order)


def load(batch_size=25):
    rng = np.random.default_rng(17)
    labels = rng.integers(0, 3, 380)
    cycles = 3 + 4 * labels + rng.uniform(-1, 1, 380)
    angles = cycles[:, None] * np.arange(32) / 32 + rng.uniform(size=(380, 1))
    clips = np.sin(2 * np.pi * angles) + rng.normal(0, 0.5, (380, 32))
    train = Spectra(clips[:300], labels[:300], batch_size, shuffle=True)
    return train, Spectra(clips[300:], labels[300:], batch_size)


def build():
    model = keras.Sequential([layers.Dense(16, "relu"), layers.Dense(3, "softmax")])
    model.compile(
        keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    return model


def main():
    keras.utils.set_random_seed(0)
    train, validation = load()
    keras.utils.set_random_seed(0)
    model = build()
    return model.fit(train, validation_data=validation, epochs=4)


if __name__ == "__main__":
    main()
