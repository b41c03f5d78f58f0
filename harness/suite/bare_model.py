"""The suite for a model that is timed with an input shape and no suite file."""

import re
from collections.abc import Sequence
from pathlib import Path

from harness.errors import InputError
from harness.suite.loading import LoadedSuite, suite_from_tables


def names_model(source: str) -> bool:
    return source.endswith(".keras") or re.search(r":[^\W\d]\w*$", source) is not None


def suite_for_model(
    source: str, input_shape: str | None, outputs: int | None, batch_sizes: Sequence[int]
) -> LoadedSuite:
    """`source` is a .keras file, or a builder as `file.py:name`."""
    if input_shape is None or outputs is None:
        raise InputError(
            f"{source}: a model needs the shape of one row and its number of outputs, "
            "as in --input-shape 28,28,1 --outputs 10."
        )
    if not re.fullmatch(r"[1-9][0-9]{0,8}(, ?[1-9][0-9]{0,8})*", input_shape):
        raise InputError(f'--input-shape: "{input_shape}" should look like 28,28,1.')
    is_file = source.endswith(".keras")
    name = Path(source).stem if is_file else source.rpartition(":")[2]
    shape = [int(size) for size in input_shape.split(",")]
    tables = {
        "task": {"input_shape": shape, "outputs": outputs, "scale": "none"},
        "models": {name: {"file" if is_file else "builder": source}},
        "matrix": {
            "optimizer": "adam",
            "learning_rate": 0.001,
            "batch_size": list(batch_sizes) or 32,
            "epochs": 1,
        },
    }
    return suite_from_tables(name, tables, seeds=1)
