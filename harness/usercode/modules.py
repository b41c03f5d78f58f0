"""Telling the user's modules from libraries."""

import sys
import sysconfig
from functools import cache
from pathlib import Path
from types import ModuleType


@cache
def _libraries() -> tuple[Path, ...]:
    paths = sysconfig.get_paths()
    return Path(__file__).parents[1], *(Path(paths[key]) for key in paths if key != "data")


@cache
def is_library(file: str) -> bool:
    path = Path(file)
    installed = {"site-packages", "dist-packages"}.intersection(path.parts)
    return bool(installed) or any(map(path.is_relative_to, _libraries()))


def own_file(module: object) -> Path | None:
    """Returns the file of a module that is neither a library's nor the running script."""
    if not isinstance(module, ModuleType):
        return None
    # Asking a lazy module for an attribute would import it.
    names = object.__getattribute__(module, "__dict__")
    file = names.get("__file__")
    if not isinstance(file, str) or names.get("__name__") in ("__main__", "__mp_main__"):
        return None
    return None if is_library(file) or not Path(file).is_absolute() else Path(file)


def own_modules() -> dict[str, Path]:
    """Returns the file of each of the user's modules that this process has imported, by name."""
    return {name: file for name, each in list(sys.modules.items()) if (file := own_file(each))}
