"""An exported model's answers, in the user's labels and units."""

import json
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import typer

from harness.analysis.frames import as_csv
from harness.common.streams import STDERR, STDOUT, redirected
from harness.data.dataset import Array
from harness.data.nested import by_path
from harness.data.readers.loading import read_new_rows
from harness.data.targets import PREDICTION, Classes, Labels, Quantities, Target, columns_of
from harness.errors import InputError
from harness.export.custom_rows import custom_rows
from harness.export.manifest import SavedTarget, read_manifest
from harness.training.start_up import KerasLibrary
from harness.workers.local import start_pool


def predict(folder: Path, data: Any, custom_objects: Sequence[Any] = ()) -> pd.DataFrame:
    """Returns a table, in which each cell of a column such as a mask's holds an array."""
    columns, names = _predicted(folder, data, custom_objects, whole=False)
    frame = pd.DataFrame({n: list(each) if each.ndim > 1 else each for n, each in columns.items()})
    if isinstance(data, pd.DataFrame) and len(data) == len(frame):
        frame.index = data.index
    else:
        for name, values in names.items():
            frame.insert(0, name, values, allow_duplicates=True)
    return frame


def predict_arrays(folder: Path, data: Any, custom_objects: Sequence[Any] = ()) -> dict[str, Array]:
    """Returns each output as one array."""
    arrays, names = _predicted(folder, data, custom_objects, whole=True)
    return names | arrays


def _predicted(
    folder: Path, data: Any, custom_objects: Sequence[Any], whole: bool
) -> tuple[dict[str, Array], dict[str, Array]]:
    """Returns the answers, and the column that names the rows if there is one."""
    manifest = read_manifest(folder)
    if parts := manifest.trained.parts:
        raise InputError(
            f"{folder}: the model cannot predict as a whole. Load the part that you want "
            f"with keras.saving.load_model: {', '.join(parts)}."
        )
    own = manifest.trained.builder or manifest.trained.custom_objects or custom_objects
    with start_pool(manifest.backend, "cpu", 1, 1, KerasLibrary(own_code=bool(own))) as pool:
        inputs, names = (
            (custom_rows(data, manifest.inputs), None)
            if manifest.is_custom
            else read_new_rows(data, manifest.encoding)
        )
        call = partial(_outputs, folder.resolve(), manifest, inputs, custom_objects)
        outputs, output_names = pool.ask(call)
    found: dict[str, Array] = {}
    for name, values in _by_name(outputs, output_names) if manifest.is_custom else ():
        found |= {name: values} if whole else columns_of(name, values)
    for name, saved in manifest.targets.items():
        given = outputs if saved.output is None else outputs[saved.output]
        found |= _answers(name * (len(manifest.targets) > 1), saved, given, whole)
    column = manifest.encoding.get("name_column") or "file"
    return found, {} if names is None else {column: np.array(names)}


def _by_name(outputs: Any, output_names: list[str]) -> Iterator[tuple[str, Array]]:
    """Yields a custom task's outputs as they are, each under its key or its layer's name."""
    for path, values in by_path(outputs):
        name = ".".join(map(str, path)) or PREDICTION
        if path and isinstance(path[0], int):
            is_flat = len(path) == 1 and len(output_names) == len(outputs)
            name = output_names[path[0]] if is_flat else f"output_{name}"
        is_text = values.dtype.kind in "OS"
        yield name, np.char.decode(values.astype(bytes), errors="replace") if is_text else values


def _answers(name: str, saved: SavedTarget, outputs: Array, whole: bool) -> dict[str, Array]:
    # An export knows its targets' classes, and none of their rows.
    kinds: dict[str, type[Target]] = {"regression": Quantities, "multilabel": Labels}
    shape = saved.shape or [outputs[0].size]
    target = kinds.get(saved.kind, Classes)(np.empty(0), tuple(saved.classes))
    answers = target.decode(
        outputs, saved.meaning, saved.scaling.restored() if saved.scaling else None
    )
    if whole and isinstance(target, Quantities):
        return {name or PREDICTION: answers.reshape(-1, *(shape if shape != [1] else ()))}
    columns = target.columns(answers, saved.meaning, name)
    if whole and isinstance(target, Labels):
        # Lists of different lengths make no array.
        columns[name or PREDICTION] = target.given(answers, saved.meaning)
    return columns


def _outputs(*arguments: Any) -> Any:
    """Runs in a worker."""
    from harness.export import loading

    return loading.predict(*arguments)


def write_predictions(folder: Path, data: Path, out: Path | None) -> None:
    """Writes the predictions as CSV on standard output, or in a new CSV or .npz file."""
    if out is not None and (out.exists() or not out.absolute().parent.is_dir()):
        raise InputError(f"{out}: exists already, or its folder does not. Name a new file.")
    # The worker inherits this process's output, where the user's code would print into the CSV.
    with redirected(STDOUT, STDERR), warnings.catch_warnings(record=True) as said:
        as_arrays = out is not None and out.suffix.lower() == ".npz"
        found = (predict_arrays if as_arrays else predict)(folder, data)
    for warning in said:
        typer.echo(f"Warning: {warning.message}", err=True)
    if isinstance(found, dict):
        assert out is not None
        return _write_arrays(found, out)
    for place in np.flatnonzero(found.dtypes == "object").tolist():
        found.isetitem(place, found.iloc[:, place].map(_as_json).array)
    text = as_csv(found, float_format="%.7g")
    if out is None:
        # A label must not be altered to suit the terminal's encoding.
        typer.echo(text.encode(), nl=False)
    else:
        out.write_bytes(text.encode())
    return None


def _as_json(cell: Any) -> str:
    """Spells a list of labels, or an array, so that a program can read it from its cell."""
    return json.dumps(np.asarray(cell).tolist(), ensure_ascii=False, separators=(",", ":"))


def _write_arrays(arrays: dict[str, Array], out: Path) -> None:
    # `np.savez` takes its own parameters' names, such as "file", for itself.
    with zipfile.ZipFile(out, "x") as archive:
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, values, allow_pickle=False)
