"""An exported model's answers, in the user's labels and units."""

import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import typer

from harness.analysis.frames import as_csv
from harness.common.streams import STDERR, STDOUT, redirected
from harness.data.dataset import Array
from harness.data.readers.loading import read_new_rows
from harness.data.targets import Classes, Quantities
from harness.errors import InputError
from harness.export.manifest import read_manifest
from harness.training.start_up import KerasLibrary
from harness.workers.local import start_pool


def predict(folder: Path, data: Any, custom_objects: Sequence[Any] = ()) -> pd.DataFrame:
    manifest = read_manifest(folder)
    trained = manifest.trained
    own = trained.builder or trained.custom_objects or custom_objects
    with start_pool(manifest.backend, "cpu", 1, 1, KerasLibrary(own_code=bool(own))) as pool:
        inputs, names = read_new_rows(data, manifest.encoding)
        outputs = pool.ask(partial(_outputs, folder.resolve(), manifest, inputs, custom_objects))
    # An export knows its target's classes, and none of its rows.
    target = (Classes if manifest.classes else Quantities)(np.empty(0), tuple(manifest.classes))
    scaling, meaning = manifest.target_scaling, trained.outputs
    answers = target.decode(outputs, meaning, scaling.restored() if scaling else None)
    frame = pd.DataFrame(target.columns(answers, meaning))
    if isinstance(data, pd.DataFrame) and len(data) == len(frame):
        frame.index = data.index
    elif names is not None:
        frame.insert(0, manifest.encoding.get("name_column") or "file", names)
    return frame


def _outputs(*arguments: Any) -> Array:
    """Runs in a worker."""
    from harness.export import saving

    return saving.predict(*arguments)


def write_predictions(folder: Path, data: Path, out: Path | None) -> None:
    """Writes the predictions as CSV, in a new file or on standard output."""
    if out is not None and (out.exists() or not out.absolute().parent.is_dir()):
        raise InputError(f"{out}: exists already, or its folder does not. Name a new file.")
    # The worker inherits this process's output, where the user's code would print into the CSV.
    with redirected(STDOUT, STDERR), warnings.catch_warnings(record=True) as said:
        frame = predict(folder, data)
    for warning in said:
        typer.echo(f"Warning: {warning.message}", err=True)
    text = as_csv(frame, float_format="%.7g")
    if out is None:
        # A label must not be altered to suit the terminal's encoding.
        typer.echo(text.encode(), nl=False)
    else:
        out.write_bytes(text.encode())
