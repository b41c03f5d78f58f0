"""Errors that are the user's to mend, and the phrases that they share."""

import difflib
import re
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path


class InputError(ValueError):
    """Bad input. The message says where, what, and what to do."""


class DataUnavailableError(InputError):
    """A built-in data set is neither on this machine nor reachable."""


class MissingAxisError(InputError):
    """The matrix leaves an axis to a project that has no setting of its own for it."""


def unknown(noun: str, name: str, known: Iterable[str]) -> str:
    """Say that there is no `noun` called `name`, and suggest what was meant."""
    spellings = {option.lower(): option for option in known}
    close = difflib.get_close_matches(name.lower(), spellings)
    if close:
        # Swapped letters are the likeliest slip, and difflib undervalues them.
        meant = min(close, key=lambda option: sorted(option) != sorted(name.lower()))
        return f'no {noun} "{name}". Did you mean "{spellings[meant]}"?'
    options = list(spellings.values())
    if not options:
        return f'no {noun} "{name}".'
    more = ", ..." if len(options) > 16 else "."
    return f'no {noun} "{name}". Choose from {", ".join(options[:16])}{more}'


@cache
def _libraries() -> tuple[Path, ...]:
    paths = sysconfig.get_paths()
    return Path(__file__).parent, *(Path(paths[key]) for key in paths if key != "data")


@cache
def is_library(file: str) -> bool:
    path = Path(file)
    installed = {"site-packages", "dist-packages"}.intersection(path.parts)
    return bool(installed) or any(map(path.is_relative_to, _libraries()))


def _place_in_own_code(error: BaseException | None) -> str:
    """Returns the last line of the user's code on the way to the error, if there is one."""
    if error is None:
        return ""
    lines = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    # An operation of TensorFlow fails long after its line ran, and quotes that line's stack.
    lines += re.findall(r'(?m)^ *File "(.*)", line (\d+)', str(error))
    for file, line in reversed(lines):
        if Path(file).is_absolute() and not is_library(file) and "__autograph" not in file:
            return f" ({Path(file).name}, line {line})"
    return _place_in_own_code(error.__cause__ or error.__context__)


def cause(error: BaseException) -> str:
    """Returns an exception in one line, with its place in the user's code and none in ours."""
    message = str(error).split("Arguments received by")[0].replace("\x1b[1m", "")
    # TensorFlow puts the stack that built an operation before what went wrong in it.
    message = re.sub(
        r'(?m)^ *(File ".*", line \d+.*|Detected at node .* defined at .*)$', "", message
    )
    message = " ".join(message.replace("\x1b[0m", "").split())
    return f"{type(error).__name__}: {message[:400]}".removesuffix(": ") + _place_in_own_code(error)


@contextmanager
def located(place: str) -> Iterator[None]:
    """Put `place` before the message of any input error raised inside."""
    try:
        yield
    except InputError as error:
        # A part that knows its own place may be called from one that knows it too.
        prefix = "" if str(error).startswith((f"{place}:", f"{place}.")) else f"{place}: "
        raise type(error)(f"{prefix}{error}") from error.__cause__


@contextmanager
def blamed_on(place: str) -> Iterator[None]:
    """Treat any failure inside as bad input at `place`: for calls made with the user's values."""
    with located(place):
        try:
            yield
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            raise InputError(cause(error)) from error
