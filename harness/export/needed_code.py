"""Copying into an export the user's modules that its model and its script import."""

import pickle
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from harness.data.dataset import Array
from harness.export.manifest import Trained
from harness.usercode.importing import local_modules

EXPORT_FOLDER = "export"
REHEARSAL_FOLDER = "rehearsal"
REHEARSAL_FILE = "rehearsal.pickle"


@dataclass(frozen=True)
class Rehearsal:
    """Holds what a process needs to load the model and run the script, without the data's code."""

    folder: Path
    """The suite's."""
    references: Mapping[str, str]
    """By its name within the export, each piece of code as the suite names it."""
    places: Mapping[Path, str]
    """Where in `code/` the files of those references go."""
    trained: Trained
    input_names: tuple[str, ...] | None
    example: list[Array]


def place_of(module: str, path: Path) -> str:
    """Returns the path from which a module is imported under the name that it has now."""
    depth = module.count(".") + 1 + (path.stem == "__init__")
    return "/".join(path.parts[-depth:])


def copy_needed(work: Path, code: Path) -> list[str]:
    """Runs in a worker that has imported none of the user's code. Returns notes for the user."""
    from harness.export.saving import rehearse

    rehearsal: Rehearsal = pickle.loads((work / REHEARSAL_FILE).read_bytes())
    notes = rehearse(rehearsal, work)
    copies = {place: path for path, place in rehearsal.places.items()}
    for module, path in local_modules().items():
        if path.stem in ("__init__", module.rpartition(".")[2]):
            copies.setdefault(place_of(module, path), path)
    for place, path in copies.items():
        (code / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, code / place)
    return notes
