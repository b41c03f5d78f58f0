"""Free text as TF-IDF features: each row's terms, and the vocabulary of one seed.

Rows stay sparse until a batch asks for them. Workers import this, so it needs NumPy alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

PAIR_BASE = 1 << 31
"""A word's code is its place in the alphabet. A pair's is (first + 1) * PAIR_BASE + second."""


def entries_of(starts: Array, rows: Array) -> tuple[Array, Array]:
    """Returns the entries of these sparse rows, and for each the position of its row in `rows`."""
    sizes = starts[rows + 1] - starts[rows]
    owners = np.repeat(np.arange(len(rows)), sizes)
    return np.arange(len(owners)) + (starts[rows] - np.cumsum(sizes) + sizes)[owners], owners


@dataclass(frozen=True)
class SparseRows:
    """Holds the features that are not 0. Those of row i lie from starts[i] to starts[i + 1]."""

    starts: Array
    places: Array
    values: Array
    width: int

    def after(self, features: Array, rows: Array) -> Array:
        """Returns the other `features` of these rows, followed by their own."""
        entries, owners = entries_of(self.starts, rows)
        joined = np.zeros((len(rows), features.shape[1] + self.width), np.float32)
        joined[:, : features.shape[1]] = features
        joined[owners, features.shape[1] + self.places[entries]] = self.values[entries]
        return joined


@dataclass(frozen=True)
class Vocabulary:
    """Holds the terms of a corpus that are features, in rising order."""

    terms: Array
    places: Array
    idf: Array


@dataclass(frozen=True)
class Corpus:
    """Holds how often each row of one column has each term: a word, or two that are neighbours."""

    starts: Array
    terms: Array
    """For each entry, a position in `codes`."""
    counts: Array
    codes: Array
    """The terms in rising order, which is the alphabet's, with the pairs after the words."""
    words: Array
    """The words in alphabetical order, as the bytes of one text that spaces part."""
    width: int
    """How many features the column gives, for every seed."""

    def fit(self, train: Array) -> Vocabulary:
        """Chooses the terms that most training rows have. A pair needs two rows."""
        trains = np.zeros(len(self.starts) - 1, bool)
        trains[train] = True
        seen = self.terms[np.repeat(trains, np.diff(self.starts))]
        rows = np.bincount(seen, minlength=len(self.codes))
        usable = np.flatnonzero(rows > (self.codes >= PAIR_BASE))
        terms = np.sort(usable[np.argsort(-rows[usable], kind="stable")[: self.width]])
        idf = 1 + np.log((1 + len(train)) / (1 + rows[terms]))
        places = np.arange(len(terms), dtype=np.int32)
        return Vocabulary(terms.astype(np.int32), places, idf.astype(np.float32))

    def weighted(self, vocabulary: Vocabulary, rows: Array) -> SparseRows:
        """Returns (1 + log count) * idf for the terms of these rows, each row of length 1."""
        entries, owners = entries_of(self.starts, rows)
        terms = self.terms[entries]
        found = np.searchsorted(vocabulary.terms, terms)
        known = np.append(vocabulary.terms, -1)[found] == terms
        found, owners = found[known], owners[known]
        values = (1 + np.log(self.counts[entries[known]], dtype=float)) * vocabulary.idf[found]
        values /= np.sqrt(np.bincount(owners, values**2))[owners]
        starts = np.searchsorted(owners, np.arange(len(rows) + 1))
        return SparseRows(starts, vocabulary.places[found], values.astype(np.float32), self.width)

    def spelt(self, vocabulary: Vocabulary) -> list[str]:
        words = ["", *self._words()]
        pairs = zip(*np.divmod(self.codes[vocabulary.terms], PAIR_BASE), strict=True)
        return [f"{words[first]} {words[second + 1]}".lstrip(" ") for first, second in pairs]

    def recognise(self, spelt: Sequence[str], idf: Sequence[float]) -> Vocabulary:
        """Returns the terms that this corpus has of a vocabulary which was fitted on another."""
        ranks = {word: rank for rank, word in enumerate(self._words())}

        def code(term: str) -> int:
            found = [ranks.get(word, -1) for word in term.split(" ")]
            first, second = [-1, *found][-2:]
            return -1 if -1 in found else (first + 1) * PAIR_BASE + second

        codes = np.array(list(map(code, spelt)), np.int64)
        _, terms, places = np.intersect1d(self.codes, codes, return_indices=True)
        return Vocabulary(terms, places, np.array(idf, np.float32)[places])

    def _words(self) -> list[str]:
        return self.words.tobytes().decode().split(" ")
