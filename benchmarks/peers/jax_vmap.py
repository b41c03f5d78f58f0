"""The models rewritten in JAX and optax, with vmap over rates and seeds and resident data."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import common
import jax
import jax.numpy as jnp
import numpy as np
import optax
import workload

# With Keras's defaults.
OPTIMIZERS = {
    "sgd": optax.sgd,
    "rmsprop": partial(optax.rmsprop, decay=0.9, eps=1e-7),
    "adam": partial(optax.adam, eps=1e-7),
    "adagrad": partial(optax.adagrad, initial_accumulator_value=0.1, eps=1e-7),
}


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


def trial(layers, name, size, test, rate, weights, orders, x, x_val, y, y_val):
    def scores(weights, x, y):
        given = iter(weights)
        logits = forward(layers, lambda _: next(given), x)
        loss = optax.softmax_cross_entropy_with_integer_labels(logits, y)
        return loss.mean(), (logits.argmax(1) == y).mean()

    optimizer = OPTIMIZERS[name](rate)

    def step(state, rows):
        weights, moments = state
        gradients, _ = jax.grad(scores, has_aux=True)(weights, x[rows], y[rows])
        updates, moments = optimizer.update(gradients, moments)
        return (optax.apply_updates(weights, updates), moments), None

    def epoch(state, order):
        whole = len(order) // size * size
        state, _ = jax.lax.scan(step, state, order[:whole].reshape(-1, size))
        if whole < len(order):
            state, _ = step(state, order[whole:])
        return state, scores(state[0], x_val, y_val)[1]

    state, accuracies = jax.lax.scan(epoch, (weights, optimizer.init(weights)), orders)
    return accuracies[-1], scores(state[0], *test) if test else None


def main():
    matrix, test = workload.MATRIX, common.load()[2]
    test = test and (test[0], test[1].astype("int32"))
    seeds = range(matrix["seeds"])
    parts = zip(*map(common.split, seeds), strict=True)
    data = [jnp.asarray(np.stack(part)) for part in parts]
    data[2:] = (labels.astype("int32") for labels in data[2:])
    rows = np.tile(np.arange(data[0].shape[1]), (len(seeds), matrix["epochs"], 1))
    orders = jnp.asarray(np.random.default_rng(0).permuted(rows, axis=2))
    rates, runs = jnp.array(matrix["learning_rate"]), []
    for model in workload.SUITE["models"].values():
        drawn = [initial_weights(model["layers"], data[0][0, :1], seed) for seed in seeds]
        weights = jax.tree.map(lambda *each: np.stack(each), *drawn)
        for name, size in itertools.product(matrix["optimizer"], matrix["batch_size"]):
            over_seeds = jax.vmap(
                partial(trial, model["layers"], name, size), (None, None, *[0] * 6)
            )
            over_rates = jax.jit(jax.vmap(over_seeds, (None, 0, *[None] * 6)))
            runs.append(partial(over_rates, test, rates, weights, orders, *data))
    # Most of the time goes to compiling, which two threads do at once.
    with ThreadPoolExecutor(2) as threads:
        accuracies = list(threads.map(lambda run: run(), runs))
    by_batch_size = np.array([accuracy for accuracy, _ in jax.block_until_ready(accuracies)])
    # In the matrix's order: rate before batch size.
    ordered = by_batch_size.reshape(-1, len(matrix["batch_size"]), len(rates), len(seeds))
    workload.report(dict(enumerate(ordered.swapaxes(1, 2).ravel().tolist())))


if __name__ == "__main__":
    main()
