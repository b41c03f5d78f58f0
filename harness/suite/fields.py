"""The building blocks of a suite's tables."""

import re
from collections.abc import Callable, Iterator
from typing import Annotated, Any, NamedTuple, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    model_validator,
)

from harness.errors import unknown

T = TypeVar("T")

OWN = "own"
"""Stands for the optimizer, rate, batch size or loss that the user's project has."""

PATH_ARGUMENTS = ("filepath", "filename", "log_dir", "backup_dir", "directory")
"""Those with which Keras's callbacks are told where to write."""


def as_list(value: object) -> list[Any]:
    if hasattr(value, "tolist"):
        value = value.tolist()
    return list(value) if isinstance(value, list | tuple | range) else [value]


Many = Annotated[list[T], BeforeValidator(as_list), Field(min_length=1)]
"""A list, for which a single value may stand."""

Count = Annotated[int, Field(ge=1)]
Share = Annotated[float, Field(ge=0, le=1)]


def code_name(code: object) -> str:
    """Returns what labels and saved results call a name, function or object."""
    return code if isinstance(code, str) else getattr(code, "__name__", type(code).__name__)


def _name_or_object(value: object) -> object:
    if value is None or isinstance(value, int | float | list | dict):
        raise ValueError(f"should be a name in quotes, not {value!r}")
    return value


Code = Annotated[
    str | Callable[..., Any],
    PlainValidator(_name_or_object),
    PlainSerializer(code_name, when_used="json"),
]
"""A Keras name, `file.py:name` or `package.module:name`; from Python, also the thing itself."""


_GRAMMAR = re.compile(r"(.+\.py|[\w.]+):([^\W\d]\w*)")
_FILE_ENDINGS = ("csv", "tsv", "txt", "log", "json", "h5", "keras", "npy", "npz", "ckpt")


class Reference(NamedTuple):
    """How a suite names the user's code: `file.py:name` or `package.module:name`."""

    source: str
    name: str

    @property
    def is_file(self) -> bool:
        return self.source.endswith(".py")


def parse_reference(value: object) -> Reference | None:
    found = _GRAMMAR.fullmatch(value) if isinstance(value, str) else None
    return Reference(*found.groups()) if found else None


def is_reference(argument: object) -> bool:
    """Tells whether an argument names the user's function.

    An argument may be any text, so "train:loss", "train.log:best" and web addresses stay text.
    """
    found = parse_reference(argument)
    if found is None or re.match(r"\w\w+://", found.source):
        return False
    *packages, last = parts = found.source.split(".")
    is_module = bool(packages) and all(map(str.isidentifier, parts)) and last not in _FILE_ENDINGS
    return found.is_file or is_module


class Table(BaseModel):
    """A TOML table that takes no unknown key, and no value of another type."""

    model_config = ConfigDict(frozen=True, strict=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if isinstance(given, dict):
            for key in given:
                if key not in cls.model_fields:
                    raise ValueError(unknown("key", str(key), cls.model_fields))
        return given


class Spec(BaseModel):
    """A Keras object with its arguments: `"adam"`, or `{ type = "SGD", momentum = 0.9 }`."""

    model_config = ConfigDict(frozen=True, extra="allow")

    type: Code

    @model_validator(mode="before")
    @classmethod
    def _from_bare_name(cls, given: Any) -> Any:
        return given if isinstance(given, dict | Spec) else _as_table(given)

    @property
    def arguments(self) -> dict[str, Any]:
        return dict(self.model_extra or {})

    @property
    def name(self) -> str:
        """The type in lower case, without the file that holds it."""
        return code_name(self.type).rpartition(":")[2].lower()

    @property
    def label(self) -> str:
        return with_arguments(self.name, dict(sorted(self.arguments.items())))

    @property
    def is_custom(self) -> bool:
        """Whether this names the user's code, here or in an argument."""
        return any(True for _ in code_in(self))


def _as_table(given: Any) -> dict[str, Any]:
    """From Python, Keras's own loss, metric or optimizer is the same as its name and arguments."""
    module = str(getattr(given, "__module__", ""))
    if not re.match(r"keras\.(src\.)?(losses|metrics|optimizers)", module):
        return {"type": given}
    if hasattr(given, "__name__"):
        return {"type": given.__name__}
    try:
        defaults = type(given)().get_config()
    except TypeError:
        return {"type": given}
    config = given.get_config()
    # Keras numbers the names that it makes up: recall, recall_1.
    if re.sub(r"_\d+$", "", config["name"]) == re.sub(r"_\d+$", "", defaults["name"]):
        del config["name"]
    arguments = {key: value for key, value in config.items() if value != defaults.get(key)}
    return {"type": type(given).__name__, **arguments}


def leaves(value: object, key: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each value within nested tables and lists, with the key that it stands under."""
    if isinstance(value, BaseModel | dict):
        for inner, item in dict(value).items():
            yield from leaves(item, str(inner))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from leaves(item, key)
    else:
        yield key, value


def code_in(value: object) -> Iterator[Any]:
    """Yields each reference to code within nested tables, and each object given in Python."""
    for key, leaf in leaves(value):
        is_type = key == "type" and isinstance(leaf, str) and ":" in leaf
        if is_type or is_reference(leaf) or not isinstance(leaf, str | int | float | None):
            yield leaf


def is_spec(value: object) -> bool:
    return isinstance(value, dict) and "type" in value


def spell(value: Any) -> str:
    """Spells a value as it stands in a cell's id."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list | tuple):
        return f"[{','.join(map(spell, value))}]"
    if is_spec(value):
        return Spec(**value).label
    return code_name(value) if callable(value) else str(value)


def with_arguments(name: str, arguments: dict[str, Any]) -> str:
    """`sgd(momentum=0.9)`, or the name alone."""
    listed = ",".join(f"{key}={spell(value)}" for key, value in arguments.items())
    return f"{name}({listed})" if listed else name
