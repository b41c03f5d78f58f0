"""The same images in a pipeline that mirrors each one and changes its brightness at random."""

import fashion
import tensorflow as tf

BATCH_SIZE = 32


def augment(image, label):
    return tf.image.random_brightness(tf.image.random_flip_left_right(image), 0.1), label


def load():
    train, validation = map(tf.data.Dataset.from_tensor_slices, fashion.load())
    train = train.shuffle(fashion.TRAINING_ROWS).map(augment, num_parallel_calls=tf.data.AUTOTUNE)
    return train.batch(BATCH_SIZE).prefetch(tf.data.AUTOTUNE), validation.batch(BATCH_SIZE)
