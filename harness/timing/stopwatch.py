"""When to read the clock during a fit: the first step, calibration, warm-up and samples."""

import math
import time
from collections.abc import Callable

from harness.results.records import ProcessTiming

SAMPLE_SECONDS = 0.008
"""Long enough that waiting for the device once a sample costs next to nothing."""
SAMPLES_A_TURN = 10
_SLOW_TURN_SECONDS = 0.2
_LEAST_WARMUP_SAMPLES = 2
_LEAST_WARMUP_SECONDS = 0.05
_MOST_WARMUP_SECONDS = 2.0
_STILL_WARMING = 0.9
"""A sample under this share of the quickest before it."""


class Stopwatch:
    """Times runs of consecutive calls of a model's step, over several turns."""

    def __init__(
        self,
        wait: Callable[[], None],
        steps_per_call: int = 1,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        self._wait = wait
        self._steps_per_call = steps_per_call
        self._clock = clock
        self._first: float | None = None
        self._warmup: list[float] = []
        self._warmup_seconds = 0.0
        self._warm: bool | None = None
        self._samples: list[float] = []
        self._calls_a_sample = 1
        self.begin_turn()

    def begin_turn(self, pause: Callable[[int], None] | None = None) -> None:
        """`pause` is called before each sample and after the last, with the number taken."""
        self.turn_is_over = False
        self._pause = pause
        self._pause_is_due = self._warm is not None
        self._turn: list[float] = []
        self._started: float | None = None
        self._calls = 0
        self._seconds = 0.0

    def before_call(self, first_of_epoch: bool, last_of_epoch: bool) -> None:
        """An epoch's first and last calls are left out: they start and end its data's iterator."""
        if self._started is None:
            if self._take_pause():
                return
            if self._first is None or not (first_of_epoch or last_of_epoch):
                self._started = self._now()
            return
        self._calls += 1
        if self._calls < self._calls_a_sample and not last_of_epoch:
            return
        now = self._now()
        self._seconds += now - self._started
        self._started = None if last_of_epoch else now
        if self._calls == self._calls_a_sample:
            self._note(self._seconds, self._seconds / self._calls)
            self._calls, self._seconds = 0, 0.0
            self._pause_is_due = self._warm is not None
            if self._take_pause():
                self._started = None

    def _take_pause(self) -> bool:
        """The call after a pause goes untimed: it finds its threads asleep and its caches cold."""
        if not (self._pause and self._pause_is_due):
            return False
        self._pause_is_due = False
        self._wait()
        self._pause(len(self._turn))
        return True

    def _now(self) -> float:
        self._wait()
        return self._clock()

    def _note(self, seconds: float, a_call: float) -> None:
        if self._first is None:
            self._first = seconds
        elif self._warm is None:
            self._warm_up(seconds, a_call)
        else:
            self._samples.append(a_call)
            self._turn.append(seconds)
            slow = len(self._turn) > 1 and sum(self._turn) >= _SLOW_TURN_SECONDS
            self.turn_is_over = slow or len(self._turn) == SAMPLES_A_TURN

    def _warm_up(self, seconds: float, a_call: float) -> None:
        improved = a_call < _STILL_WARMING * min(self._warmup, default=math.inf)
        long_enough = seconds >= SAMPLE_SECONDS * _STILL_WARMING
        self._warmup.append(a_call)
        self._warmup_seconds += seconds
        self._calls_a_sample = math.ceil(SAMPLE_SECONDS / min(self._warmup))
        if (
            len(self._warmup) < _LEAST_WARMUP_SAMPLES
            or self._warmup_seconds < _LEAST_WARMUP_SECONDS
        ):
            return
        if long_enough and not improved:
            self._warm = True
        elif self._warmup_seconds >= _MOST_WARMUP_SECONDS:
            self._warm = False

    def reading(self) -> ProcessTiming:
        if self._first is None or not self._samples:
            raise RuntimeError("model.fit ended before it had taken enough steps")
        return ProcessTiming(
            samples_ms=self._step_ms(self._samples),
            steps_per_sample=self._calls_a_sample * self._steps_per_call,
            warmup_ms=self._step_ms(self._warmup),
            warmed_up=bool(self._warm),
            first_step_ms=round(self._first * 1000, 1),
        )

    def _step_ms(self, calls: list[float]) -> list[float]:
        return [float(f"{seconds * 1000 / self._steps_per_call:.4g}") for seconds in calls]
