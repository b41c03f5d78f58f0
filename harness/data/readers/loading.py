"""From a suite's `[task]` to its data. Each reader is imported when it is needed."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.data.dataset import Dataset
from harness.data.encoding import ColumnEncoding, describe_inputs
from harness.data.readers.arrays import (
    ARRAY_SUFFIXES,
    dataset_from_arrays,
    parts_of,
    read_array_file,
)
from harness.data.readers.assembly import refuse_keys_for_other_data
from harness.data.readers.built_in import EMBEDDED, load_fashion_mnist, made_up_dataset
from harness.data.readers.target import with_positive_second
from harness.errors import InputError, located, unknown
from harness.suite.task import Task

BUILT_IN = (*EMBEDDED, "fashion-mnist")


def load_dataset(task: Task, folder: Path, offline: bool, guess: bool = False) -> Dataset:
    """Loads any data but a loader's. With `guess`, a doubtful kind of task is not refused."""
    if task.is_made_up:
        with located("task"):
            return made_up_dataset(task)
    if isinstance(task.data, str) and task.data in BUILT_IN:
        return _built_in(task, task.data, offline)
    given = {"train": task.data, "validation": task.validation_data, "test": task.test_data}
    sources = {}
    for part, source in given.items():
        if source is not None:
            with located("task.data" if part == "train" else f"task.{part}_data"):
                sources[part] = _find(source, folder)
    forms = {_form(source) for source in sources.values()}
    if len(forms) > 1:
        raise InputError(f"task: the data mixes {' and '.join(sorted(forms))}. Use one form.")
    if forms == {"tables"}:
        from harness.data.tables.reading import dataset_from_tables

        return dataset_from_tables(task, sources, guess)
    if forms == {"images"}:
        from harness.data.readers.images import dataset_from_images

        return dataset_from_images(task, sources)
    with located(task.data if isinstance(task.data, str) else "task.data"):
        return dataset_from_arrays(task, _array_parts(sources), guess)


def _find(source: Any, folder: Path) -> Any:
    if callable(source):
        raise InputError("cannot be a function. Let the loader in data return these rows too.")
    if not isinstance(source, str):
        return source
    if source.startswith("<"):
        raise InputError("was given in Python, and is not saved with results. Give it again.")
    path = folder / Path(source).expanduser()
    if source and path.exists():
        return path
    if not path.suffix and "/" not in source:
        raise InputError(unknown("data set or folder", source, BUILT_IN))
    raise InputError(f"no file {path}. Paths are relative to the suite.")


def _form(source: Any) -> str:
    if not isinstance(source, Path):
        return "arrays" if isinstance(source, tuple | dict) else "tables"
    if source.is_dir():
        return "images"
    return "arrays" if source.suffix.lower() in ARRAY_SUFFIXES else "tables"


def _array_parts(sources: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    parts: dict[str, tuple[Any, Any]] = {}
    for part, source in sources.items():
        content = read_array_file(source) if isinstance(source, Path) else source
        if part == "train":
            parts = parts_of(content)
        elif part in parts:
            raise InputError(f"has {part} arrays of its own. Remove {part}_data.")
        else:
            with located(f"{part}_data"):
                parts[part] = parts_of(content, only=part)[part]
    return parts


def _built_in(task: Task, name: str, offline: bool) -> Dataset:
    with located("task.data"):
        if task.validation_data is not None or task.test_data is not None:
            raise InputError("built-in data takes no validation_data or test_data. Remove it.")
        if task.split == "time":
            raise InputError("built-in data has no order in time. Remove split.")
        refuse_keys_for_other_data(task, "built-in data")
        embedded = EMBEDDED.get(name)
        dataset = embedded() if embedded else load_fashion_mnist(offline)
    if task.kind not in (None, kind := dataset.only_target.kind):
        raise InputError(f'task.kind: "{name}" is a {kind} task. Remove kind.')
    columns = [ColumnEncoding(name=name, type="number") for name in dataset.feature_names]
    encoding = describe_inputs(
        dataset.form, dataset.inputs, columns=columns, all_columns=dataset.feature_names
    )
    with located("task.positive"):
        return with_positive_second(replace(dataset, encoding=encoding), task.positive)
