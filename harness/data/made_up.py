"""Random rows of a given shape, which serve to time a model that has no data yet."""

import math

import numpy as np

from harness.data.assembly import allocate, refuse_keys_for_other_data
from harness.data.dataset import Array, Dataset
from harness.data.encoding import describe_inputs
from harness.suite.task import Task

_VALUES = 1 << 22
_LEAST_ROWS = 16
_MOST_ROWS = 4096
_VALIDATION_ROWS = 4


def made_up_dataset(task: Task) -> Dataset:
    assert task.input_shape and task.outputs
    refuse_keys_for_other_data(task, "an input_shape")
    row_values = math.prod(task.input_shape) + task.outputs
    rows = min(max(_VALUES // row_values, _LEAST_ROWS), _MOST_ROWS)
    generator = np.random.default_rng(0)
    dtype = "int32" if task.vocabulary else "float32"
    inputs = allocate((rows, *task.input_shape), dtype, "Check input_shape.")
    if task.vocabulary:
        inputs[:] = generator.integers(task.vocabulary, size=inputs.shape, dtype=np.int32)
    else:
        generator.random(dtype=np.float32, out=inputs)
    kind = task.kind or ("regression" if task.outputs == 1 else "multiclass")
    classes = 0 if kind == "regression" else max(2, task.outputs)
    target: Array
    if classes:
        target = (generator.permutation(rows) % classes).astype(np.int32)
    else:
        target = generator.standard_normal((rows, task.outputs), np.float32)
        target = target[:, 0] if task.outputs == 1 else target
    return Dataset(
        (inputs,),
        target,
        kind,
        "arrays",
        classes=tuple(map(str, range(classes))),
        one_hot=bool(task.one_hot),
        validation_rows=np.arange(_VALIDATION_ROWS, dtype=np.int32),
        encoding=describe_inputs("arrays", (inputs,)),
    )
