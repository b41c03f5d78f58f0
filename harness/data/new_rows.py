"""Reading the rows that a trained model is to predict."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness.data.arrays import as_inputs, read_array_file, require_shapes
from harness.data.dataset import Array
from harness.data.encoding import Encoding


def read_new_rows(
    source: Any, encoding: Mapping[str, Any]
) -> tuple[tuple[Array, ...], list[str] | None]:
    """Unscaled inputs like `Dataset.inputs`, and the rows' names where they have any."""
    known = Encoding.model_validate(encoding)
    if isinstance(source, str | Path):
        source = read_array_file(Path(source))["x"]
    inputs = as_inputs(source, tuple(known.input_names) if known.input_names else None)
    require_shapes(inputs, [tuple(shape) for shape in known.shapes])
    return inputs, None
