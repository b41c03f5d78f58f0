"""The values in the user's modules: sending the caller's to workers, and noticing a change."""

import io
import os
import pickle
import struct
import sys
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from inspect import signature
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from harness.usercode.importing import own_file, own_modules

_DEEPEST = 4


@dataclass(frozen=True)
class _Function:
    """Pickle sends a module's own function by name, so its code and defaults go separately."""

    parts: bytes


@dataclass(frozen=True)
class _Cached:
    """The members of what a cached function of no arguments returns, such as its settings."""

    members: "Values"


Values = dict[Any, "bytes | _Function | _Cached | Values"]
"""A module's, a class's or an object's members: each pickled, or else taken apart in turn."""

Dumps = Callable[[object], bytes]


def _unbound(value: Any) -> Any:
    return value.__func__ if isinstance(value, staticmethod | classmethod) else value


def _members(value: object) -> Mapping[Any, Any]:
    return value if isinstance(value, dict) else getattr(value, "__dict__", {})


def _values(holder: object, module: str, dumps: Dumps, depth: int = 0) -> Values:
    """What can neither be pickled nor taken apart, such as a lock, is left out."""
    values: Values = {}
    for name, value in list(_members(holder).items()):
        value = _unbound(value)
        if not isinstance(name, str | int):
            continue
        if str(name).startswith("__") and not isinstance(value, FunctionType):
            continue
        defined_here = (
            isinstance(value, type | FunctionType)
            and (value.__module__, value.__name__) == (module, name)
            and "<locals>" not in value.__qualname__
        )
        with suppress(Exception):
            if defined_here and isinstance(value, FunctionType):
                parts = value.__code__, value.__defaults__, value.__kwdefaults__
                values[name] = _Function(dumps(parts))
            elif _has_cached_result(value) and value.__module__ == module and depth < _DEEPEST:
                values[name] = _Cached(_values(value(), module, dumps, depth + 1))
            elif not defined_here:
                values[name] = dumps(value)
        if name not in values and depth < _DEEPEST:
            values[name] = _values(value, module, dumps, depth + 1)
    return values


def _has_cached_result(value: Any) -> bool:
    is_cache = hasattr(type(value), "cache_info")
    return is_cache and value.cache_info().currsize > 0 and not signature(value).parameters


def _put(holder: Any, values: Values) -> None:
    """A value that is the same already stays, and with it all that refers to it."""
    members = _members(holder)
    for name, given in values.items():
        present = _unbound(members.get(name))
        with suppress(Exception):
            if isinstance(given, dict):
                _put(present, given)
            elif isinstance(given, _Cached):
                if given.members:
                    _put(present(), given.members)
            elif isinstance(given, _Function):
                code, defaults, keywords = pickle.loads(given.parts)
                if present is None:
                    present = FunctionType(code, vars(holder))
                    setattr(holder, name, present)
                present.__code__ = code
                if not _is_pickled(
                    (code, present.__defaults__, present.__kwdefaults__), given.parts
                ):
                    present.__defaults__, present.__kwdefaults__ = defaults, keywords
            elif name not in members or not _is_pickled(present, given):
                if isinstance(holder, dict):
                    holder[name] = pickle.loads(given)
                else:
                    setattr(holder, name, pickle.loads(given))


def _is_pickled(value: object, pickled: bytes) -> bool:
    with suppress(Exception):
        return bool(cloudpickle.dumps(value) == pickled)
    return False


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


class _Following(cloudpickle.Pickler):  # type: ignore[misc]
    """Notes the name of each module that a pickle refers to, or that its code might import."""

    def __init__(self, file: io.BytesIO, met: set[str]) -> None:
        super().__init__(file)
        self._met = met

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            self._met.update(_names_in(value))
        elif isinstance(value, ModuleType):
            self._met.add(value.__name__)
        elif isinstance(name := getattr(value, "__module__", None), str):
            self._met.add(name)
        return super().reducer_override(value)


def modules_as_they_are(objects: Iterable[object], named: Iterable[str]) -> dict[Path, Values]:
    """Returns the values of this process's own modules that the objects or those named reach."""
    files, met = own_modules(), set[str]()

    def dumps(value: object) -> bytes:
        _Following(file := io.BytesIO(), met).dump(value)
        return file.getvalue()

    found: dict[Path, Values] = {}
    with warnings.catch_warnings(action="ignore"):
        for each in objects:
            with suppress(Exception):
                dumps(each)
        # A name stands for the file, so a module that is older than its file does not count.
        usable = {name for name in files if met or not _is_edited(sys.modules[name])}
        met.update(named)
        while waiting := [name for name in usable & met if files[name] not in found]:
            for name in waiting:
                found[files[name]] = _values(sys.modules[name], name, dumps)
    return found


def _is_edited(module: ModuleType) -> bool:
    """Python's bytecode file holds the time and the size that the source had when imported."""
    with suppress(OSError, TypeError, struct.error):
        header = Path(vars(module).get("__cached__")).read_bytes()  # type: ignore[arg-type]
        flags, *marks = struct.unpack_from("<3I", header, 4)
        now = Path(str(module.__file__)).stat()
        return not flags and marks != [int(now.st_mtime) & 0xFFFFFFFF, now.st_size]
    return False


def take_over(states: Mapping[str, Values], module: ModuleType) -> None:
    """Gives a module that was just imported the values that the caller's copy of it has."""
    if (file := own_file(module)) and (values := states.get(os.path.realpath(file))):
        with warnings.catch_warnings(action="ignore"):
            _put(module, values)


class _Checksum(cloudpickle.Pickler):  # type: ignore[misc]
    """Takes a layer by its variables' values, since Keras's own pickles hold the time of day."""

    def __init__(self) -> None:
        self.sum = 0
        super().__init__(self, protocol=5)

    def write(self, data: Any) -> None:
        self.sum = zlib.crc32(
            data.raw() if isinstance(data, pickle.PickleBuffer) else data, self.sum
        )

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if hasattr(kind, "variables") and hasattr(kind, "get_config"):
            adapted = value.get_vocabulary() if hasattr(kind, "get_vocabulary") else None
            return tuple, ([id(value), value.variables, adapted],)
        if hasattr(kind, "assign") and hasattr(kind, "numpy"):
            return tuple, ([value.numpy()],)
        return super().reducer_override(value)


def _checksum(value: object) -> bytes:
    (pickler := _Checksum()).dump(value)
    return pickler.sum.to_bytes(4)


def present_state(*objects: object) -> object:
    """Returns a value that differs once the user's modules or these objects have changed."""
    with warnings.catch_warnings(action="ignore"):
        modules = {name: _values(sys.modules[name], name, _checksum) for name in own_modules()}
        return modules, _values(dict(enumerate(objects)), "", _checksum)


_KERAS_SETTINGS = ("floatx", "epsilon", "image_data_format", "dtype_policy")


@dataclass(frozen=True)
class Caller:
    modules: Mapping[Path, Values] = field(default_factory=dict)
    references: frozenset[str] = frozenset()
    """The suite's references to code in those modules."""
    keras: Mapping[str, Any] = field(default_factory=dict)

    def made(self, code: object) -> bool:
        """Tells whether this function, object or reference exists in the calling process."""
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
