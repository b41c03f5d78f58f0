"""Copying into an export the user's modules that its model and its script import."""

import pickle
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.export.manifest import CODE_FOLDER, Trained
from harness.usercode.importing import local_modules
from harness.usercode.reads import Watcher

EXPORT_FOLDER = "export"
REHEARSAL_FOLDER = "rehearsal"
REHEARSAL_FILE = "rehearsal.pickle"


@dataclass(frozen=True)
class Rehearsal:
    """Holds what a process needs to load the model and run the script, without the data's code."""

    folder: Path
    """This is the suite's folder."""
    references: Mapping[str, str]
    """This maps each piece of code's name within the export to its name in the suite."""
    places: Mapping[Path, str]
    """This says where in `code/` the files of those references go."""
    trained: Trained
    example: Any
    outputs: Any
    """The trained model gives these for the example. They are None if they differ each time."""


def place_of(module: str, path: Path) -> str:
    """Returns the path from which a module is imported under the name that it has now."""
    depth = module.count(".") + 1 + (path.stem == "__init__")
    return "/".join(path.parts[-depth:])


def copy_needed(work: Path, code: Path) -> list[str]:
    """Runs in a worker that has imported none of the user's code. Returns notes for the user."""
    from harness.export.saving import rehearse

    rehearsal: Rehearsal = pickle.loads((work / REHEARSAL_FILE).read_bytes())
    watcher = Watcher([work.resolve()])
    notes = rehearse(rehearsal, work)
    reads = watcher.take()
    copies = {place: path for path, place in rehearsal.places.items()}
    for module, path in local_modules().items():
        if path.stem in ("__init__", module.rpartition(".")[2]):
            copies.setdefault(place_of(module, path), path)
    for place, path in copies.items():
        (code / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, code / place)
    # These are not copied, since they may hold rows or secrets.
    roots = {path.resolve().parents[place.count("/")] for place, path in copies.items()}
    for file in map(Path, sorted(reads.files.keys() - reads.written)):
        root = next(filter(file.is_relative_to, roots), None)
        if root and file.is_file() and file.suffix != ".py":
            name = file.relative_to(root).as_posix()
            notes.append(
                f"Your code reads {name}, which is not copied. If the export needs it, copy it to "
                f"{CODE_FOLDER}/{name}."
            )
    return notes
