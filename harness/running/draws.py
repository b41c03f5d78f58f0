"""Each seed's split and target, drawn when they are needed."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

from harness.data.dataset import Dataset
from harness.data.least_squares import least_squares_error
from harness.data.splitting import make_split
from harness.plan import Draw, Stream
from harness.suite.schema import Suite

_KEPT_BYTES = 1 << 27
_LEAST_BYTES_A_DRAW = 4096


class Draws(Mapping[int, Draw]):
    """All seeds' splits of a large table would not fit in memory."""

    def __init__(
        self, suite: Suite, dataset: Dataset, seeds: Iterable[int], stream: Stream | None = None
    ) -> None:
        self._suite = suite
        self._dataset = dataset
        self._seeds = dict.fromkeys(seeds)
        self._rows = stream.rows if stream else None
        size = _LEAST_BYTES_A_DRAW + 4 * len(dataset) + 24 * dataset.inputs[0].shape[-1]
        self._kept = lru_cache(max(2, _KEPT_BYTES // size))(self._draw)
        self._targets: dict[int, float | None] = {}

    def __iter__(self) -> Iterator[int]:
        return iter(self._seeds)

    def __len__(self) -> int:
        return len(self._seeds)

    def __contains__(self, seed: object) -> bool:
        return seed in self._seeds

    def __getitem__(self, seed: int) -> Draw:
        return self._kept(seed)

    def target(self, seed: int) -> float | None:
        """Returns the criterion's bound, and draws the split only if the bound depends on it."""
        criterion = self._suite.criterion
        if criterion and criterion.relative_to:
            return self._targets[seed] if seed in self._targets else self[seed].target
        return criterion.bound if criterion else None

    def _draw(self, seed: int) -> Draw:
        task, criterion = self._suite.task, self._suite.criterion
        split = make_split(task, self._dataset, seed)
        if criterion and criterion.relative_to and seed not in self._targets:
            optimum = least_squares_error(task, self._dataset, split, criterion.metric)
            self._targets[seed] = float(f"{criterion.bound * optimum:.7g}")
        return Draw(split, self.target(seed), self._rows)
