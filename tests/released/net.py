import keras


def build(input_shape, outputs, width):
    hidden = keras.layers.Dense(width, activation="relu")
    return keras.Sequential([keras.Input(input_shape), hidden, keras.layers.Dense(outputs)])
