"""What a Python program has set before it calls the harness, for workers to set again."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.usercode.modules import own_modules
from harness.usercode.state import Values, modules_as_they_are

_KERAS_SETTINGS = ("floatx", "epsilon", "image_data_format", "dtype_policy")


@dataclass(frozen=True)
class Caller:
    modules: Mapping[Path, Values] = field(default_factory=dict)
    references: frozenset[str] = frozenset()
    """The suite's references to code in those modules."""
    keras: Mapping[str, Any] = field(default_factory=dict)

    def made(self, code: object) -> bool:
        """Whether this function, object or reference exists in the calling process."""
        return not isinstance(code, str) or code in self.references


def this_caller(named: Sequence[object], folder: Path) -> Caller:
    """`named` is all the code that a suite names, and `folder` is the suite's."""
    files = own_modules() if named else {}
    by_path = {os.path.realpath(file): name for name, file in files.items()}
    modules = {}
    for reference in (each for each in named if isinstance(each, str)):
        source = reference.rpartition(":")[0]
        if name := source if source in files else by_path.get(os.path.realpath(folder / source)):
            modules[reference] = name
    objects = [each for each in named if not isinstance(each, str)]
    states = modules_as_they_are(objects, modules.values())
    current = frozenset(reference for reference, name in modules.items() if files[name] in states)
    return Caller(states, current, keras_settings() if objects or current else {})


def keras_settings() -> dict[str, Any]:
    """Returns Keras's global settings, or none where this process has not imported Keras."""
    if (keras := sys.modules.get("keras")) is None:
        return {}
    settings = {name: getattr(keras.config, name)() for name in _KERAS_SETTINGS}
    return settings | {"dtype_policy": settings["dtype_policy"].name}


def set_keras_settings(settings: Mapping[str, Any]) -> None:
    for name, value in settings.items():
        getattr(sys.modules["keras"].config, f"set_{name}")(value)
