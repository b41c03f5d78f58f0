"""Finding a suite, reading it, and refusing all that can be refused without Keras."""

import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from harness.errors import InputError, located, unknown
from harness.suite.cells import Cell, cells_of, require_match
from harness.suite.fields import as_list, parse_reference
from harness.suite.judging import refuse_wrong_directions, require_judgeable
from harness.suite.schema import Suite

MAX_DEPTH = 32
MAX_EPOCHS = 10_000_000
MAX_PARAMETERS = 2_000_000_000
"""Of a model given as layers; also the most values that a layer may give for one row."""

_SIZES = ("units", "filters", "input_dim", "output_dim", "num_heads", "key_dim", "num_tokens")
# tomllib's time and memory grow with the square of a dotted key's length.
_LONG_KEY = re.compile(rf"""(?:\.[ \t]*+(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+){{{MAX_DEPTH}}}""")
_EPOCHS = re.compile(r"matrix\.(include\[\d+\]\.)?epochs")
_TOO_DEEP = f"nests tables or lists more than {MAX_DEPTH} deep. Flatten it."


def refuse_long_keys(text: str) -> None:
    if _LONG_KEY.search(text):
        raise InputError(_TOO_DEEP)


def refuse_absurd(value: Any, place: str = "", depth: int = 0) -> None:
    if depth > MAX_DEPTH:
        raise InputError(_TOO_DEEP)
    if isinstance(value, list):
        for index, item in enumerate(value):
            refuse_absurd(item, f"{place}[{index}]", depth + 1)
    elif isinstance(value, dict):
        for key, item in value.items():
            inner = f"{place}.{key}".removeprefix(".")
            limit = MAX_EPOCHS if _EPOCHS.fullmatch(inner) else MAX_PARAMETERS * (key in _SIZES)
            if limit and isinstance(item, int) and item > limit:
                raise InputError(
                    f"{inner}: {item:,} is over the limit of {limit:,}. Make it smaller."
                )
            # Data from Python is no part of the suite.
            if not (place == "task" and str(key).endswith("data")):
                refuse_absurd(item, inner, depth + 1)


DEFAULT_SUITES = ("price", "price-scaled", "binary", "wine", "wine-tail", "digits", "fashion-mnist")
MAX_SUITE_BYTES = 1_000_000


@dataclass(frozen=True)
class LoadedSuite:
    name: str
    suite: Suite
    cells: list[Cell]
    folder: Path
    """What the suite's paths are relative to."""
    place: str
    """What error messages call the suite."""
    built_in: bool = False

    def only(self, where: Mapping[str, Any] | None) -> "LoadedSuite":
        """Returns the suite with only the cells that match."""
        with located(f"{self.place}: --where"):
            selection = {axis: as_list(values) for axis, values in (where or {}).items()}
            return replace(self, cells=require_match(self.cells, selection))

    def source_from(self, results_folder: Path) -> str | None:
        """Returns the value of `Results.source` for results that are saved in that folder."""
        if self.built_in:
            return None
        return Path(os.path.relpath(self.folder, results_folder.resolve())).as_posix()


def built_in_suites() -> dict[str, Path]:
    package = Path(__file__).parent.parent
    # A wheel holds the suites inside the package; a checkout, beside it.
    folder = package / "suites" if (package / "suites").is_dir() else package.parent / "suites"
    return {path.stem: path for path in sorted(folder.glob("*.toml"), key=lambda p: p.stem)}


def load_suite(source: str | Path, seeds: int | None = None) -> LoadedSuite:
    """Read a suite from a file, or a built-in one by name. `seeds` replaces the file's number."""
    built_in = built_in_suites()
    path = built_in.get(str(source), Path(source))
    if not path.is_file():
        if path.suffix or path.parent != Path():
            raise InputError(f"{source}: no such file. `harness init` writes a suite.")
        raise InputError(unknown("suite", str(source), built_in))
    is_built_in = str(source) in built_in
    place = path.name if is_built_in else str(source)
    with located(place):
        suite, cells = _validate(_read(path), seeds)
    return LoadedSuite(path.stem, suite, cells, path.resolve().parent, place, is_built_in)


def suite_from_tables(name: str, tables: Mapping[str, Any], seeds: int | None) -> LoadedSuite:
    """Returns a suite given in Python, with its paths relative to the working folder."""
    with located(name):
        suite, cells = _validate(dict(tables), seeds)
    return LoadedSuite(name, suite, cells, Path.cwd(), name)


def _read(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_SUITE_BYTES:
        raise InputError(f"is over {MAX_SUITE_BYTES:,} bytes, too large for a suite.")
    try:
        refuse_long_keys(text := path.read_text(encoding="utf-8-sig"))
        return tomllib.loads(text)
    except UnicodeDecodeError:
        raise InputError("is not UTF-8 text. Save it as UTF-8.") from None
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        hint = "" if path.suffix == ".toml" else " `harness init` writes a suite for a data file."
        raise InputError(f"is not valid TOML: {error}.{hint}") from None
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}.") from None


def _validate(tables: dict[str, Any], seeds: int | None) -> tuple[Suite, list[Cell]]:
    refuse_absurd(tables)
    if seeds is not None and isinstance(tables.get("matrix"), dict):
        tables = {**tables, "matrix": {**tables["matrix"], "seeds": seeds}}
    try:
        suite = Suite.model_validate(tables)
    except ValidationError as error:
        raise InputError(_first_problem(error)) from None
    for key in ("split_by_time", "validation_data"):
        if suite.task.split == "random" and getattr(suite.task, key) is not None:
            raise InputError(
                f'task: split = "random" and {key} both choose validation rows. Keep one.'
            )
    cells = cells_of(suite)
    if suite.recipe is not None:
        with located("recipe"):
            if (count := len(require_match(cells, suite.recipe))) > 1:
                raise InputError(f"matches {count} cells. Name more axes, so that it matches one.")
    require_judgeable(suite, cells)
    refuse_wrong_directions(suite)
    if suite.criterion and suite.criterion.sustained_epochs > min(cell.epochs for cell in cells):
        raise InputError("criterion.sustained_epochs: is more than a trial's epochs. Lower it.")
    return suite, cells


def _first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"])
    if problem["type"] == "value_error":
        message = problem["msg"].removeprefix("Value error, ")
    elif problem["type"] == "missing":
        message = "is missing. Add it."
    elif problem["type"] == "too_short":
        message = "is empty. Give at least one."
    else:
        rule = problem["msg"].removeprefix("Input ")
        if problem["type"] in ("model_type", "dict_type"):
            rule = "should be a table"
        message = f"{rule}, not {problem['input']!r:.80}."
    return f"{place.removeprefix('.')}: {message}" if place else message


def names_model(source: str) -> bool:
    return source.endswith(".keras") or parse_reference(source) is not None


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
