"""The gate's verdict on a base and a head."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from itertools import compress

from harness.analysis.intervals import ALPHA
from harness.gate.differences import significant
from harness.gate.measures import Measure
from harness.gate.pairing import pair_up
from harness.results.records import Results

LEVEL = ALPHA / 2
"""Quality and time each get half of the chance of a false alarm."""


class Outcome(Enum):
    """The worst outcome comes first. Each value is a title in the comment."""

    REGRESSION = "Regressions"
    INCONCLUSIVE = "Inconclusive"
    IMPROVEMENT = "Improvements"
    NO_CHANGE = "No clear change"
    IDENTICAL = "Identical"


@dataclass(frozen=True)
class Change:
    suite: str
    measure: Measure
    outcome: Outcome
    needed: int | None = None
    """This many seeds or processes a side would settle an inconclusive change."""


@dataclass(frozen=True)
class Comparison:
    changes: list[Change]
    doubts: list[str]
    warnings: list[str]
    notes: list[str]

    def having(self, outcome: Outcome) -> list[Change]:
        return [change for change in self.changes if change.outcome is outcome]

    def needed(self, time: bool) -> int | None:
        """Returns the processes, or the seeds, that would settle every inconclusive change."""
        counts = (c.needed for c in self.changes if c.needed and c.measure.is_time == time)
        return max(counts, default=None)

    @property
    def is_decided(self) -> bool:
        """Is false where there is no regression, and more processes could turn up a slowdown."""
        unclear = (c.measure for c in self.having(Outcome.NO_CHANGE) if c.measure.is_time)
        over = any(each.difference.effect > each.scaled(each.threshold) for each in unclear)
        unsettled = any(c.measure.is_time for c in self.having(Outcome.INCONCLUSIVE))
        return self.exit_status == 1 or not (over or unsettled)

    @property
    def exit_status(self) -> int:
        if self.having(Outcome.REGRESSION):
            return 1
        return 3 if self.doubts or self.having(Outcome.INCONCLUSIVE) else 0


def compare(
    base: Mapping[str, Results], head: Mapping[str, Results], doubts: Sequence[str] = ()
) -> Comparison:
    """Compares the suites of the same name, with one correction over all their cells."""
    found = Comparison([], list(doubts), [], [])
    measures: list[tuple[str, Measure]] = []
    for name in base:
        if name not in head:
            found.doubts.append(f"The head has no results for the suite {name}.")
            continue
        pairing = pair_up(base[name], head[name])
        measures += ((name, measure) for measure in pairing.measures)
        prefix = f"{name}: " if len(base) > 1 else ""
        found.doubts.extend(prefix + line for line in pairing.doubts)
        found.warnings.extend(prefix + line for line in pairing.warnings)
        found.notes.extend(prefix + line for line in pairing.notes)
    found.notes.extend(f"The suite {name} is new." for name in head if name not in base)
    for is_time in (False, True):
        found.changes.extend(_judge([pair for pair in measures if pair[1].is_time == is_time]))
    unclear = (c.measure for c in found.having(Outcome.INCONCLUSIVE) if not c.needed)
    found.doubts.extend(
        f"{name} changed, and nothing says which way is better. Set better in [compare]."
        for name in dict.fromkeys(measure.name for measure in unclear)
    )
    if not measures and not found.doubts:
        found.doubts.append("The two sides have nothing that can be compared.")
    return found


def _judge(family: list[tuple[str, Measure]]) -> list[Change]:
    # A measure that is equal in every seed cannot raise a false alarm, so it takes no share of
    # the level. One changed cell among many is then tested as sharply as if it stood alone.
    tested = {
        index: measure.difference
        for index, (_, measure) in enumerate(family)
        if not measure.identical and measure.difference.varies
    }

    def found(sign: int) -> set[int]:
        return set(compress(tested, significant([d.chance(sign) for d in tested.values()], LEVEL)))

    worse, better = found(1), found(-1)
    level = LEVEL / max(len(tested), 1)
    return [
        _change(suite, measure, index in worse, index in better, level)
        for index, (suite, measure) in enumerate(family)
    ]


def _change(suite: str, measure: Measure, worse: bool, better: bool, level: float) -> Change:
    difference = measure.difference
    if measure.identical:
        return Change(suite, measure, Outcome.IDENTICAL)
    if (worse or better) and abs(difference.effect) > measure.scaled(measure.threshold):
        if not measure.directed:
            return Change(suite, measure, Outcome.INCONCLUSIVE)
        return Change(suite, measure, Outcome.REGRESSION if worse else Outcome.IMPROVEMENT)
    # A share that no seed changed is not in the family, so the others' level is not its own.
    if difference.rules_out(measure.large, level if difference.varies else LEVEL):
        return Change(suite, measure, Outcome.NO_CHANGE)
    needed = difference.size_needed(measure.large, level)
    return Change(suite, measure, Outcome.INCONCLUSIVE, needed)
