"""Telling the training, validation and test data apart in what a loader returns."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from harness.data.custom import PARTS
from harness.data.dataset import PART_WORDS
from harness.data.nested import arrays_in, as_batch, row_shapes, unpacked
from harness.data.readers.arrays import parts_of, role_of
from harness.data.readers.assembly import part_named
from harness.errors import InputError

_FORMS = (
    "Return the training data alone, or (training, validation), or a dictionary with the keys "
    '"train", "validation" and "test". Each is x, (x, y), (x, y, sample_weight), a tf.data set or '
    "a PyDataset."
)


def parts_in(
    given: Any, first: str = "train", is_pipeline: Callable[[Any], bool] = lambda _: False
) -> dict[str, Any]:
    """Returns each part as it was given, under the name "train", "validation" or "test".

    Where `first` is not "train", all that is given is that one part.
    """
    if isinstance(given, Mapping):
        parts = _named(given, first)
    elif first != "train":
        parts = {first: given}
    elif isinstance(given, tuple) or (isinstance(given, list) and 1 < len(given) <= len(PARTS)):
        parts = dict(zip(PARTS, _in_order(given, is_pipeline), strict=False))
    else:
        parts = {"train": given}
    parts = {part: parts[part] for part in PARTS if parts.get(part) is not None}
    for data in parts.values() or [None]:
        if not (is_pipeline(data) or _may_hold_rows(data)):
            raise InputError(f"returned {type(data).__name__}. {_FORMS}")
    if first not in parts:
        raise InputError(f"has no {PART_WORDS[first]} data. {_FORMS}")
    return parts


def _may_hold_rows(data: Any) -> bool:
    return isinstance(data, Mapping | tuple | list) or bool(getattr(data, "shape", ()))


def _named(given: Mapping[str, Any], first: str) -> dict[str, Any]:
    roles = {key: role_of(str(key), first) for key in given}
    if ("x", first) in roles.values() and (
        len(given) == 1 or len(set(roles.values()) - {None}) > 1
    ):
        return parts_of(given, None if first == "train" else first, needs_y=False)
    parts = [part_named(str(key)) for key in given]
    if first not in parts:
        # These are the names of a model's inputs.
        return {first: given}
    if None in parts or len(set(parts)) < len(parts):
        raise InputError(f"returned the keys {list(given)}. Name them {', '.join(PARTS)}.")
    return dict(zip(map(str, parts), given.values(), strict=True))


def _in_order(given: Sequence[Any], is_pipeline: Callable[[Any], bool]) -> list[Any]:
    if strays := [x for x in given if not (x is None or is_pipeline(x) or _may_hold_rows(x))]:
        if isinstance(given, list):
            return [given]
        raise InputError(f"returned {type(strays[0]).__name__} beside its data. {_FORMS}")
    if any(map(is_pipeline, given)):
        if len(given) > len(PARTS):
            raise InputError(f"returned {len(given)} things. {_FORMS}")
        return list(given)
    readings = [parts for parts in _readings(tuple(given)) if _are_alike(parts)]
    if len(readings) > 1 and len(given) > len(PARTS):
        raise InputError(f"returned {len(given)} arrays whose order is not clear. {_FORMS}")
    # Where no reading fits, the likeliest one gives the clearest error later.
    return readings[0] if readings else next(_readings(tuple(given)))


def _readings(given: tuple[Any, ...]) -> Iterator[list[Any]]:
    """Yields the ways in which a tuple may hold the parts, with the likeliest first."""
    if len(given) <= len(PARTS):
        are_tuples = all(
            each is None or isinstance(each, tuple) or _is_pair(each) for each in given
        )
        yield from ([list(given), [given]] if are_tuples else [[given], list(given)])
        return
    for count in (count for count in (2, 3) if len(given) % count == 0 and len(given) <= 3 * count):
        width = len(given) // count
        yield [given[part * width : (part + 1) * width] for part in range(count)]
        # This is the order of scikit-learn's train_test_split.
        yield [given[part::count] for part in range(count)]
    yield [given]


def _is_pair(given: Any) -> bool:
    return isinstance(given, list) and len(given) == 2 and all(hasattr(x, "shape") for x in given)


def _are_alike(parts: Sequence[Any]) -> bool:
    """Tells whether each part's arrays have one number of rows, and all parts the same shapes."""
    with suppress(InputError, ValueError, TypeError):
        shapes = [
            [row_shapes(list(arrays_in(each))) for each in unpacked(as_batch(part))[:2]]
            for part in parts
            if part is not None
        ]
        return all(each == shapes[0] for each in shapes)
    return False
