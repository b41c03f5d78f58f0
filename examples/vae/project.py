"""A variational autoencoder of small images that each hold one bar. The data has no target."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops


def load(batch_size=32):
    rng = np.random.default_rng(4)
    images = np.zeros((384, 8, 8), "float32")
    images[np.arange(384), rng.integers(0, 8, 384)] = 1
    dataset = tf.data.Dataset.from_tensor_slices(images.reshape(-1, 64))
    return dataset.take(320).batch(batch_size), dataset.skip(320).batch(batch_size)


class VAE(keras.Model):
    def __init__(self, latent=4, **kwargs):
        super().__init__(**kwargs)
        self.encoder = keras.Sequential([layers.Dense(24, "relu"), layers.Dense(2 * latent)])
        self.decoder = keras.Sequential([layers.Dense(24, "relu"), layers.Dense(64)])
        self.seeds = keras.random.SeedGenerator()
        self.reconstruction = keras.metrics.Mean(name="reconstruction")
        self.kl = keras.metrics.Mean(name="kl")

    def call(self, images):
        mean, log_variance = ops.split(self.encoder(images), 2, axis=-1)
        noise = keras.random.normal(ops.shape(mean), seed=self.seeds)
        return self.decoder(mean + ops.exp(log_variance / 2) * noise), mean, log_variance

    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        logits, mean, log_variance = y_pred
        reconstruction = ops.sum(ops.binary_crossentropy(x, logits, from_logits=True), axis=-1)
        kl = ops.sum(ops.square(mean) + ops.exp(log_variance) - log_variance - 1, axis=-1) / 2
        self.reconstruction.update_state(reconstruction)
        self.kl.update_state(kl)
        return ops.mean(reconstruction + kl)


def build(learning_rate=0.01):
    model = VAE()
    model.compile(optimizer=keras.optimizers.Adam(learning_rate))
    return model


def main():
    keras.utils.set_random_seed(0)
    train, validation = load()
    keras.utils.set_random_seed(0)
    model = build()
    return model.fit(train, validation_data=validation, epochs=4)


if __name__ == "__main__":
    main()
