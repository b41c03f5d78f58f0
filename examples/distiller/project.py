"""Teaches a small student from a larger teacher. The model has a `compile` of its own."""

import keras
import numpy as np
from keras import layers, ops


def load():
    rng = np.random.default_rng(13)
    y = rng.integers(0, 3, 400)
    x = (rng.normal(size=(3, 8))[y] + rng.normal(size=(400, 8))).astype("float32")
    return (x[:320], y[:320]), (x[320:], y[320:])


class Distiller(keras.Model):
    def __init__(self, student, teacher):
        super().__init__()
        self.student, self.teacher = student, teacher

    def compile(self, optimizer, metrics, hard_loss, soft_loss, soft_share, temperature):
        super().compile(optimizer=optimizer, metrics=metrics)
        self.hard_loss, self.soft_loss = hard_loss, soft_loss
        self.soft_share, self.temperature = soft_share, temperature

    def call(self, x):
        return self.student(x)

    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        taught = ops.softmax(self.teacher(x, training=False) / self.temperature)
        soft = self.soft_loss(taught, ops.softmax(y_pred / self.temperature)) * self.temperature**2
        return self.soft_share * soft + (1 - self.soft_share) * self.hard_loss(y, y_pred)


def trained_teacher():
    teacher = keras.Sequential([keras.Input((8,)), layers.Dense(32, "relu"), layers.Dense(3)])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    teacher.compile(keras.optimizers.Adam(0.02), loss)
    teacher.fit(*load()[0], epochs=2, verbose=0)
    teacher.trainable = False
    return teacher


def build(learning_rate=0.02):
    student = keras.Sequential([keras.Input((8,)), layers.Dense(4, "tanh"), layers.Dense(3)])
    model = Distiller(student, trained_teacher())
    model.compile(
        optimizer=keras.optimizers.Adam(learning_rate),
        metrics=[keras.metrics.SparseCategoricalAccuracy(name="accuracy")],
        hard_loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        soft_loss=keras.losses.KLDivergence(),
        soft_share=0.7,
        temperature=3.0,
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
