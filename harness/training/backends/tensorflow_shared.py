"""TensorFlow's loop over the batches of a `tf.data` iterator, which serves one model after another.

Batches are pulled a slab at a time and flattened, so the loop holds no iterator. It can then run
in the single-threaded executor, and on batches that an earlier trial pulled.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from harness.training.backends.adapter import SLAB_VALUES, Batch, Batches, Logs, Mode, Rows
from harness.training.backends.tensorflow_fingerprint import step_fingerprint
from harness.training.backends.tensorflow_loop import signature_of, traced
from harness.training.backends.tensorflow_modes import Step, arrange, in_mode
from harness.training.plan import Trace


def standing_for(rows: Rows, data: Any) -> Any:
    """Marks a data set as giving these rows.

    It also turns off the rewriting that `tf.data` does for each iterator, four times an epoch.
    """
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    data = data.with_options(options)
    data.rows = rows
    return data


class Sharing:
    def stand_in(self, rows: Rows) -> Any:
        return standing_for(rows, tf.data.Dataset.range(rows.steps))

    def signature(self, source: Any, size: int | None) -> Any:
        def sized(spec: Any) -> Any:
            if not isinstance(spec, tf.TensorSpec) or spec.shape.rank is None:
                raise TypeError("its batches are ragged, sparse or of unknown rank")
            return tf.TensorSpec((size, *spec.shape[1:]), spec.dtype) if spec.shape.rank else spec

        is_own = isinstance(source, Rows)
        specs = signature_of(source.prepare(source.rows[:1])) if is_own else source.element_spec
        return tf.nest.map_structure(sized, specs)

    def pull(self, iterator: Any, most: int) -> tuple[Batches, bool]:
        values, shapes, ended = _pulling(tf.type_spec_from_value(iterator))(
            iterator, np.int32(most)
        )
        return Batches(values, shapes.numpy()), bool(ended)

    def batch(self, batches: Batches, number: int, signature: Any) -> Batch:
        arrays = []
        for values, shapes in zip(
            batches.values, _by_array(batches.shapes, signature), strict=True
        ):
            start, size = shapes[:number].prod(axis=1).sum(), shapes[number].prod()
            arrays.append(tf.reshape(values[start : start + size], shapes[number]))
        return tf.nest.pack_sequence_as(signature, arrays)

    def fingerprint(
        self, step: Step, signature: Any, state: Callable[[], list[Any]]
    ) -> tuple[Trace, list[str]]:
        function = traced(step, signature)
        return step_fingerprint(function, state()), list(function.structured_outputs)

    def trace(
        self,
        model: keras.Model,
        step: Step,
        signature: Any,
        state: Sequence[keras.Variable],
        mode: Mode,
        logged: list[str],
    ) -> "SharedLoop":
        return SharedLoop(in_mode(model, step, mode), signature, state, mode, logged)


def _by_array(shapes: Any, signature: Any) -> list[Any]:
    """Cuts shapes that stand one after another on the last axis into those of each array."""
    ends = itertools.accumulate((spec.shape.rank for spec in tf.nest.flatten(signature)), initial=0)
    return [shapes[..., start:end] for start, end in itertools.pairwise(ends)]


@cache
def _pulling(iterator_spec: Any) -> Any:
    def pull(iterator: Any, most: Any) -> Any:
        specs = tf.nest.flatten(iterator.element_spec)
        width = sum(spec.shape.rank for spec in specs)

        def add(count: Any, size: Any, following: Any, lists: list[Any]) -> Any:
            arrays = tf.nest.flatten(following.get_value())
            shapes = tf.concat(list(map(tf.shape, arrays)), 0)
            rows = (tf.reshape(each, [-1]) for each in (*arrays, shapes))
            lists = [each.write(count, row) for each, row in zip(lists, rows, strict=True)]
            return count + 1, size + tf.add_n(list(map(tf.size, arrays))), lists

        def take(count: Any, size: Any, _: Any, lists: list[Any]) -> Any:
            following = iterator.get_next_as_optional()
            count, size, lists = tf.cond(
                following.has_value(),
                lambda: add(count, size, following, lists),
                lambda: (count, size, lists),
            )
            return count, size, ~following.has_value(), lists

        empty = [
            tf.TensorArray(dtype, 0, dynamic_size=True, infer_shape=False, element_shape=[None])
            for dtype in (*(spec.dtype for spec in specs), tf.int32)
        ]
        count, _, ended, lists = tf.while_loop(
            lambda count, size, ended, _: (count < most) & (size < SLAB_VALUES) & ~ended,
            take,
            (0, 0, False, empty),
            parallel_iterations=1,
        )
        *values, shapes = (each.write(count, tf.zeros(0, each.dtype)).concat() for each in lists)
        return values, tf.reshape(shapes, [count, width]), ended

    return traced(pull, iterator_spec, tf.TensorSpec((), tf.int32))


class _Loop:
    def __init__(self, step: Step, signature: Any) -> None:
        specs = tf.nest.flatten(signature)

        def run(span: Any, table: Any, *values: Any) -> None:
            """A row of the table holds a batch's starts in the values, its ends and its shapes."""
            widths = [1] * 2 * len(specs) + [spec.shape.rank for spec in specs]

            def take_step(number: Any) -> tuple[Any]:
                parts = tf.split(table[number], widths)
                bounds = (parts[part * len(specs) : (part + 1) * len(specs)] for part in range(3))
                arrays = []
                for spec, flat, start, end, shape in zip(specs, values, *bounds, strict=True):
                    arrays.append(tf.reshape(tf.strided_slice(flat, start, end), shape))
                    arrays[-1].set_shape(spec.shape)
                step(tf.nest.pack_sequence_as(signature, arrays))
                return (number + 1,)

            first, end = tf.unstack(span)
            tf.while_loop(lambda number: number < end, take_step, (first,), parallel_iterations=1)

        width = 2 * len(specs) + sum(spec.shape.rank for spec in specs)
        numbers = tf.TensorSpec((2,), tf.int32), tf.TensorSpec((None, width), tf.int32)
        self.traced = traced(run, *numbers, *(tf.TensorSpec((None,), s.dtype) for s in specs))


class SharedLoop:
    def __init__(
        self,
        step: Step,
        signature: Any,
        state: Sequence[keras.Variable],
        mode: Mode,
        logged: list[str],
    ) -> None:
        self._signature = signature
        self._logged = logged
        self._logs = tf.Variable(tf.zeros(len(logged)))

        def logging(batch: Batch) -> None:
            logs = step(batch)
            if logged:
                self._logs.assign([tf.cast(logs[name], tf.float32) for name in logged])

        loop, self.mode, self._executing = arrange(
            lambda steps: _Loop(steps[0], signature), [logging], [signature], mode
        )
        self._traced = loop.traced
        places = {id(variable.value.handle): place for place, variable in enumerate(state)}
        self._captures = [(places.get(id(each)), each) for each in self._traced.captured_inputs]

    def lend_to(self, state: Sequence[keras.Variable]) -> None:
        self._traced.set_external_captures(
            [own if place is None else state[place].value.handle for place, own in self._captures]
        )

    def __call__(self, batches: Batches, first: int, end: int) -> Logs:
        sizes = np.stack([s.prod(axis=1) for s in _by_array(batches.shapes, self._signature)], 1)
        ends = sizes.cumsum(axis=0)
        table = np.hstack([ends - sizes, ends, batches.shapes]).astype(np.int32)
        given = map(
            tf.convert_to_tensor, (np.array([first, end], np.int32), table, *batches.values)
        )
        with self._executing():
            self._traced(*given)
        return dict(zip(self._logged, self._logs.numpy() if self._logged else (), strict=True))
