"""What one trial's pipelines gave, kept on disk for the trials that would get the same."""

import pickle
import tempfile
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from harness.training.backends.adapter import Batches

MOST_BYTES = 4 << 30


class Tape:
    """Records the first trial's passes in their order. Once it is finished, it plays them."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lasts as long as the tape)
        self.is_finished = False

    def rewind(self) -> None:
        self._file.seek(0)

    def through(self, slabs: Iterator[Batches]) -> Iterator[Batches]:
        """Yields the next pass. The slabs are asked for only while the tape records."""
        if self.is_finished:
            yield from iter(lambda: pickle.load(self._file), None)
            return
        for slab in slabs:
            self._write(slab._replace(values=[np.asarray(each) for each in slab.values]))
            yield slab
        self._write(None)

    def finish(self) -> None:
        self.is_finished = not self._file.closed

    def _write(self, slab: Batches | None) -> None:
        if self._file.closed:
            return
        try:
            pickle.dump(slab, self._file, protocol=5)
            self._file.flush()
            fits = self._file.tell() <= MOST_BYTES
        except OSError:
            fits = False
        if not fits:
            # Each trial then runs its own pipelines, which gives the same numbers.
            with suppress(OSError):
                self._file.close()
