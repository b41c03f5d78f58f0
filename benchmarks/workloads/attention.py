import keras
from keras import layers


def build(input_shape, outputs):
    tokens = keras.Input(input_shape, dtype="int32")
    embedded = layers.Embedding(2000, 32)(tokens)
    attended = layers.MultiHeadAttention(num_heads=2, key_dim=16)(embedded, embedded)
    pooled = layers.GlobalAveragePooling1D()(layers.LayerNormalization()(embedded + attended))
    return keras.Model(tokens, layers.Dense(outputs, "softmax")(pooled))
