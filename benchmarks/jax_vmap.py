"""The peer: a suite's models rewritten in JAX, with vmap over rates and seeds and resident data.

python benchmarks/jax_vmap.py SUITE
"""

import itertools
import json
import sys
import tomllib
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from peer_data import load, split


def forward(layers, weights, x):
    """Logits. `weights(shape)` gives each next kernel and bias."""
    for layer in layers:
        if layer["type"] == "Flatten":
            x = x.reshape(len(x), -1)
        elif layer["type"] == "MaxPooling2D":
            window = (1, layer["pool_size"], layer["pool_size"], 1)
            x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, window, window, "VALID")
        elif layer["type"] == "Conv2D":
            kernel, bias = weights((*[layer["kernel_size"]] * 2, x.shape[-1], layer["filters"]))
            layout = ("NHWC", "HWIO", "NHWC")
            x = jax.lax.conv_general_dilated(x, kernel, (1, 1), "VALID", None, None, layout) + bias
        else:
            kernel, bias = weights((x.shape[-1], layer["units"]))
            x = x @ kernel + bias
        x = jax.nn.relu(x) if layer.get("activation") == "relu" else x
    return x


def initial_weights(layers, example, seed):
    generator, made = np.random.default_rng(seed), []

    def glorot(shape):
        limit = np.sqrt(6 / (np.prod(shape[:-2]) * sum(shape[-2:])))
        made.append((generator.uniform(-limit, limit, shape).astype("f"), np.zeros(shape[-1], "f")))
        return made[-1]

    jax.eval_shape(partial(forward, layers, glorot), example)
    return made


def update(name, rate, step, weight, gradient, mean, square):
    """Keras's rules, with its defaults. Adagrad's sum starts at 0.1."""
    if name == "sgd":
        return weight - rate * gradient, mean, square
    if name == "adam":
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        size = rate * jnp.sqrt(1 - 0.999**step) / (1 - 0.9**step)
        return weight - size * mean / (jnp.sqrt(square) + 1e-7), mean, square
    square = square + gradient**2 if name == "adagrad" else 0.9 * square + 0.1 * gradient**2
    start = 0.1 if name == "adagrad" else 0
    return weight - rate * gradient / jnp.sqrt(start + square + 1e-7), mean, square


def trial(layers, name, size, test, rate, weights, orders, x, x_val, y, y_val):
    def scores(weights, x, y):
        given = iter(weights)
        logits = forward(layers, lambda _: next(given), x)
        chosen = jnp.take_along_axis(jax.nn.log_softmax(logits), y[:, None], 1)
        return -chosen.mean(), (logits.argmax(1) == y).mean()

    def step(state, rows):
        count, weights, *moments = state
        gradients, _ = jax.grad(scores, has_aux=True)(weights, x[rows], y[rows])
        new = jax.tree.map(partial(update, name, rate, count), weights, gradients, *moments)
        return (count + 1, *jax.tree.transpose(jax.tree.structure(weights), None, new)), None

    def epoch(state, order):
        whole = len(order) // size * size
        state, _ = jax.lax.scan(step, state, order[:whole].reshape(-1, size))
        if whole < len(order):
            state, _ = step(state, order[whole:])
        return state, scores(state[1], x_val, y_val)[1]

    zeros = jax.tree.map(jnp.zeros_like, weights)
    state, accuracies = jax.lax.scan(epoch, (1.0, weights, zeros, zeros), orders)
    return accuracies[-1], scores(state[1], *test) if test else None


def main():
    suite = tomllib.loads(Path(sys.argv[1]).read_text())
    task, matrix = suite["task"], suite["matrix"]
    x, y, test = load(task)
    seeds = range(matrix["seeds"])
    parts = zip(*(split(task, x, y.astype("int32"), seed) for seed in seeds), strict=True)
    data = [jnp.asarray(np.stack(part)) for part in parts]
    rows = np.tile(np.arange(data[0].shape[1]), (len(seeds), matrix["epochs"], 1))
    orders = jnp.asarray(np.random.default_rng(0).permuted(rows, axis=2))
    rates, accuracies = jnp.array(matrix["learning_rate"]), []
    for model in suite["models"].values():
        drawn = [initial_weights(model["layers"], data[0][0, :1], seed) for seed in seeds]
        weights = jax.tree.map(lambda *each: np.stack(each), *drawn)
        for name, size in itertools.product(matrix["optimizer"], matrix["batch_size"]):
            over_seeds = jax.vmap(
                partial(trial, model["layers"], name, size), (None, None, *[0] * 6)
            )
            over_rates = jax.jit(jax.vmap(over_seeds, (None, 0, *[None] * 6)))
            accuracies.append(over_rates(test, rates, weights, orders, *data))
    by_batch_size = np.array([accuracy for accuracy, _ in jax.block_until_ready(accuracies)])
    # In the matrix's order: rate before batch size.
    ordered = by_batch_size.reshape(-1, len(matrix["batch_size"]), len(rates), len(seeds))
    print(json.dumps({"accuracies": dict(enumerate(ordered.swapaxes(1, 2).ravel().tolist()))}))


if __name__ == "__main__":
    main()
