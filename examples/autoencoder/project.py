"""Squeezes 16 correlated sensor readings into three numbers. The data has no target."""

import keras
import numpy as np
from keras import layers, ops


def load():
    rng = np.random.default_rng(3)
    readings = rng.normal(size=(400, 3)) @ rng.normal(0, 0.6, (3, 16))
    readings = (readings + rng.normal(0, 0.05, readings.shape)).astype("float32")
    return {"train": readings[:320], "validation": readings[320:]}


class Autoencoder(keras.Model):
    def __init__(self, code_size=3, **kwargs):
        super().__init__(**kwargs)
        self.encoder = layers.Dense(code_size)
        self.decoder = keras.Sequential([layers.Dense(16, activation="tanh"), layers.Dense(16)])

    def call(self, readings):
        restored = self.decoder(self.encoder(readings))
        self.add_loss(ops.mean(ops.square(readings - restored)))
        return restored


def build():
    model = Autoencoder()
    model.compile(optimizer=keras.optimizers.RMSprop(0.01))
    return model


def main():
    keras.utils.set_random_seed(0)
    data = load()
    keras.utils.set_random_seed(0)
    model = build()
    return model.fit(data["train"], validation_data=(data["validation"],), batch_size=16, epochs=4)


if __name__ == "__main__":
    main()
