"""Labels each pixel as background, a bright square or a dark square."""

import keras
import numpy as np
from keras import layers

SIDE, CLASSES = 12, 3


def load():
    rng = np.random.default_rng(7)
    masks = np.zeros((200, SIDE, SIDE), "int32")
    for mask in masks:
        for label in (1, 2):
            top, left = rng.integers(0, SIDE - 4, 2)
            mask[top : top + 5, left : left + 5] = label
    images = np.array([0.0, 1.0, -1.0])[masks] + rng.normal(0, 0.3, masks.shape)
    images = images[..., None].astype("float32")
    return (images[:160], masks[:160]), (images[160:], masks[160:])


def build():
    image = keras.Input((SIDE, SIDE, 1))
    fine = layers.Conv2D(6, 3, padding="same", activation="relu")(image)
    coarse = layers.Conv2D(6, 3, strides=2, padding="same", activation="relu")(fine)
    joined = layers.Concatenate()([fine, layers.UpSampling2D()(coarse)])
    model = keras.Model(image, layers.Conv2D(CLASSES, 1, activation="softmax")(joined))
    model.compile(
        optimizer=keras.optimizers.Adam(0.02),
        loss="sparse_categorical_crossentropy",
        metrics=["accuracy", keras.metrics.MeanIoU(CLASSES, sparse_y_pred=False, name="iou")],
    )
    return model


def main():
    keras.utils.set_random_seed(0)
    (images, masks), validation = load()
    keras.utils.set_random_seed(0)
    model = build()
    return model.fit(images, masks, validation_data=validation, batch_size=16, epochs=3)


if __name__ == "__main__":
    main()
