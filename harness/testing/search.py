"""Looking for a small example that breaks a property."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import product
from random import Random
from typing import Any

from hypothesis import HealthCheck, Phase, Verbosity, find, settings
from hypothesis.errors import NoSuchExample
from hypothesis.strategies import SearchStrategy

from harness.errors import InputError, cause, unknown

Property = Callable[[Any], str | None]
"""A property says what is wrong on an example, or None."""


class PropertyError(AssertionError):
    """`name` is the broken property, and `example` the smallest input found that breaks it."""

    def __init__(self, name: str, example: Any, complaint: str) -> None:
        super().__init__(name, example, complaint)
        self.name, self.example, self.complaint = name, example, complaint

    def __str__(self) -> str:
        example = repr(self.example).replace("\n", "\n  ")
        return (
            f'broken property "{self.name}": {self.complaint}\n  {example}\n'
            f'If that is meant, pass skip=["{self.name}"].'
        )


def require_positive(**given: float) -> None:
    for name, value in given.items():
        if not value > 0:
            raise InputError(f"{name}: should be above 0, not {value}.")


def skipped(skip: str | Iterable[str], known: Collection[str]) -> set[str]:
    names = {skip} if isinstance(skip, str) else set(skip)
    if strange := sorted(names.difference(known)):
        raise InputError(f"skip: {unknown('property', strange[0], known)}")
    if names.issuperset(known):
        raise InputError("skip: leaves no property to check.")
    return names


@dataclass(frozen=True)
class Search:
    skip: Collection[str]
    max_examples: int
    seed: int | None

    def hold(self, examples: SearchStrategy[Any], properties: Mapping[str, Property]) -> list[str]:
        """Names the properties that were checked. Raises for the first broken one."""
        __tracebackhide__ = True
        kept = {name: test for name, test in properties.items() if name not in self.skip}
        # Where all is well, which is usual, one pass over the examples serves every property.
        rough = self._find(examples, list(kept.values()), [Phase.generate]) if kept else None
        if rough is None:
            return list(kept)
        for name, test in kept.items():
            small = self._find(examples, [test], [Phase.generate, Phase.shrink])
            _require(name, test, rough if small is None else small)
        raise PropertyError(next(iter(kept)), rough, "it failed once, and not when tried again.")

    def hold_on(self, examples: Iterable[Any], properties: Mapping[str, Property]) -> list[str]:
        """Does the same as `hold` on fixed examples."""
        __tracebackhide__ = True
        kept = [name for name in properties if name not in self.skip]
        for name, example in product(kept, examples):
            _require(name, properties[name], example)
        return kept

    def _find(
        self, examples: SearchStrategy[Any], tests: list[Property], phases: list[Phase]
    ) -> Any:
        chosen = settings(
            max_examples=self.max_examples,
            phases=phases,
            database=None,
            deadline=None,
            derandomize=False,
            suppress_health_check=list(HealthCheck),
            verbosity=Verbosity.quiet,
        )
        try:
            return find(
                examples,
                lambda example: any(_attempt(test, example)[0] for test in tests),
                settings=chosen,
                random=Random(self.seed),
            )
        except NoSuchExample:
            return None


def _require(name: str, test: Property, example: Any) -> None:
    __tracebackhide__ = True
    complaint, error = _attempt(test, example)
    if complaint:
        raise PropertyError(name, example, complaint) from error


def _attempt(test: Property, example: Any) -> tuple[str | None, Exception | None]:
    try:
        return test(example), None
    except Exception as error:
        return f"it raised {cause(error)}", error
