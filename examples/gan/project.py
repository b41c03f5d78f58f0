"""A GAN that learns to draw points from a cloud. It has two optimizers and no validation data."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

LATENT = 4


def load():
    return np.random.default_rng(12).normal([2, -1], [0.5, 0.3], (512, 2)).astype("float32")


class GAN(keras.Model):
    def __init__(self, generator, critic):
        super().__init__()
        self.generator, self.critic = generator, critic
        self.seeds = keras.random.SeedGenerator(1)
        self.trackers = [keras.metrics.Mean(name=name) for name in ("d_loss", "g_loss", "gap")]

    @property
    def metrics(self):
        return self.trackers

    def compile(self, d_optimizer, g_optimizer):
        super().compile()
        self.d_optimizer, self.g_optimizer = d_optimizer, g_optimizer

    def train_step(self, real):
        noise = keras.random.normal((ops.shape(real)[0], LATENT), seed=self.seeds)
        with tf.GradientTape(persistent=True) as tape:
            fake = self.generator(noise)
            on_real, on_fake = self.critic(real), self.critic(fake)
            d_loss = ops.mean(ops.softplus(-on_real) + ops.softplus(on_fake))
            g_loss = ops.mean(ops.softplus(-on_fake))
        d_weights, g_weights = self.critic.trainable_weights, self.generator.trainable_weights
        d_gradients, g_gradients = (
            tape.gradient(d_loss, d_weights),
            tape.gradient(g_loss, g_weights),
        )
        self.d_optimizer.apply(d_gradients, d_weights)
        self.g_optimizer.apply(g_gradients, g_weights)
        gap = ops.norm(ops.mean(real, axis=0) - ops.mean(fake, axis=0))
        for tracker, value in zip(self.trackers, (d_loss, g_loss, gap), strict=True):
            tracker.update_state(value)
        return {tracker.name: tracker.result() for tracker in self.trackers}


def build():
    generator = keras.Sequential(
        [keras.Input((LATENT,)), layers.Dense(16, "relu"), layers.Dense(2)]
    )
    critic = keras.Sequential([keras.Input((2,)), layers.Dense(16, "relu"), layers.Dense(1)])
    model = GAN(generator, critic)
    model.compile(
        d_optimizer=keras.optimizers.Adam(0.01, beta_1=0.5),
        g_optimizer=keras.optimizers.Adam(0.004, beta_1=0.5),
    )
    return model


def main():
    keras.utils.set_random_seed(0)
    points = load()
    keras.utils.set_random_seed(0)
    model = build()
    return model.fit(points, batch_size=32, epochs=4)


if __name__ == "__main__":
    main()
