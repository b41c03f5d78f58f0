"""The traced loop of the TensorFlow adapter."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from harness.training.backends.adapter import Batch, Examples, Logs, Slab


def signature_of(example: Any) -> Any:
    return keras.tree.map_structure(lambda a: tf.TensorSpec((None, *a.shape[1:]), a.dtype), example)


def traced(function: Callable[..., Any], *signature: Any) -> Any:
    return tf.function(function, autograph=False).get_concrete_function(*signature)


class Loop:
    """Epochs of training steps, each followed by scoring steps. Either may get no rows."""

    def __init__(
        self,
        model: keras.Model,
        model_steps: Sequence[Callable[[Any], Any]],
        examples: Examples,
    ) -> None:
        """Takes the training step and, if there are rows to score, the test step."""

        def reset(count: Any) -> tuple[Any]:
            model.reset_metrics()
            return (count - 1,)

        def steps(step: Any, like: Batch, arrays: Any, size: Any, restart: Any) -> Any:
            def take_step(start: Any) -> tuple[Any]:
                end = start + size
                step(keras.tree.pack_sequence_as(like, [array[start:end] for array in arrays]))
                return (end,)

            # A loop of one turn or none, because `lean` cannot run a branch.
            tf.while_loop(lambda count: count > 0, reset, (restart,))
            rows = tf.shape(arrays[0])[0]
            tf.while_loop(lambda start: start < rows, take_step, (0,), parallel_iterations=1)

        def metrics() -> Any:
            logs = model.get_metrics_result()
            self._names = list(logs)
            return tf.stack([tf.cast(value, tf.float32) for value in logs.values()])

        def run(numbers: Any, *arrays: Any) -> Any:
            epochs, size, restart, scoring_size, scoring_restart = tf.unstack(numbers)
            training, scoring = arrays[: len(self._no_rows[0])], arrays[len(self._no_rows[0]) :]
            rows = tf.shape(training[0])[0] // epochs

            def run_epoch(epoch: Any, figures: Any) -> tuple[Any, Any]:
                own = [array[epoch * rows : (epoch + 1) * rows] for array in training]
                steps(model_steps[0], examples.training, own, size, restart)
                trained = metrics()
                if scoring:
                    steps(model_steps[1], examples.scoring, scoring, scoring_size, scoring_restart)
                return epoch + 1, tf.concat([figures, trained, metrics()], 0)

            return tf.while_loop(
                lambda epoch, _: epoch < epochs,
                run_epoch,
                (0, tf.zeros(0)),
                shape_invariants=(tf.TensorShape([]), tf.TensorShape([None])),
                parallel_iterations=1,
            )[1]

        parts: list[Any] = [
            [] if part is None else keras.tree.flatten(part) for part in examples[:2]
        ]
        self._no_rows = [[tf.constant(array[:0]) for array in part] for part in parts]
        signature = signature_of(parts[0] + parts[1])
        self.traced = traced(run, tf.TensorSpec((5,), tf.int32), *signature)

    def __call__(
        self, epochs: int, training: Slab | None, scoring: Slab | None
    ) -> list[tuple[Logs, Logs]]:
        numbers, arrays = [epochs], list[Any]()
        for part, empty in zip((training, scoring), self._no_rows, strict=True):
            numbers += (part.batch_size, part.is_first) if part else (1, 0)
            arrays += map(tf.constant, keras.tree.flatten(part.lanes[0])) if part else empty
        figures = self.traced(tf.constant(np.array(numbers, np.int32)), *arrays).numpy()
        names = self._names
        return [
            (dict(zip(names, trained, strict=True)), dict(zip(names, scored, strict=True)))
            for trained, scored in figures.reshape(epochs, 2, -1)
        ]
