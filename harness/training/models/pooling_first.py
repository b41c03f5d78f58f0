"""Max pooling before the bias and the ReLU: the same function, on a fraction of the values.

max(relu(c + b)) = relu(max(c) + b), and the gradients agree too. A convolution's output is the
largest tensor of a step, so this spares the step two passes over it.
"""

from typing import Any

import keras
from keras import layers

_POOLS = {
    layers.Conv1D: layers.MaxPooling1D,
    layers.Conv2D: layers.MaxPooling2D,
    layers.Conv3D: layers.MaxPooling3D,
}


class PooledConvolution(keras.Layer):
    def __init__(self, convolution: keras.Layer, pool: keras.Layer) -> None:
        super().__init__()
        self.convolution = convolution
        self.pool = pool

    def call(self, inputs: Any) -> Any:
        convolution = self.convolution
        pooled = self.pool(convolution.convolution_op(self._cropped(inputs), convolution.kernel))
        if convolution.use_bias:
            pooled = keras.ops.add(pooled, convolution.bias)
        return convolution.activation(pooled)

    def _cropped(self, inputs: Any) -> Any:
        """Drops the last rows and columns, where no pooling window reads what they give."""
        convolution, pool, sizes = self.convolution, self.pool, inputs.shape[1:-1]
        if (convolution.padding, pool.padding) != ("valid", "valid") or None in sizes:
            return inputs
        given = convolution.compute_output_shape(inputs.shape)[1:-1]
        ends = [
            size - (outputs - window) % pool_stride * stride
            for size, outputs, window, pool_stride, stride in zip(
                sizes, given, pool.pool_size, pool.strides, convolution.strides, strict=True
            )
        ]
        return inputs if ends == list(sizes) else inputs[:, *(slice(end) for end in ends)]


def _commute(first: keras.Layer, second: keras.Layer) -> bool:
    return (
        _POOLS.get(type(first)) is type(second)
        and first.activation in (keras.activations.relu, keras.activations.linear)
        and first.padding != "causal"
        and all(
            layer.data_format == "channels_last"
            and layer.activity_regularizer is None
            and layer.dtype_policy.name == "float32"
            for layer in (first, second)
        )
    )


def with_pooling_first(model: keras.Model, chain: list[keras.Layer]) -> keras.Model:
    """Returns an equal model on the same variables, for one that is this chain of layers."""
    steps: list[keras.Layer] = []
    for layer in chain:
        if steps and _commute(steps[-1], layer):
            steps[-1] = PooledConvolution(steps[-1], layer)
        else:
            steps.append(layer)
    if len(steps) == len(chain):
        return model
    flow = inputs = keras.Input(model.input_shape[1:], dtype=model.inputs[0].dtype)
    for layer in steps:
        flow = layer(flow)
    return keras.Model(inputs, flow)
