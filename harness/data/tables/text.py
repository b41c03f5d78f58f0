"""Cutting a column of free text into words, and telling free text from categories."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from harness.data.dataset import Array, ColumnEncoding
from harness.data.tables.parsing import sample_of
from harness.data.words import PAIR_BASE, Corpus, SparseRows

DEFAULT_TERMS = 10_000
_CHARACTERS_AT_ONCE = 1_000_000
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
# Where spaces do not part a script's words, each character is one, and pairs find the longer ones.
_WORD = rf"[{_UNSPACED}]\pM*|[^\PL{_UNSPACED}](?:[^\PL{_UNSPACED}]|\pM)*|\pN+|[\pP\pS]"
_TYPED = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")
_LONG_NUMBER = re.compile(r"\d{5,}")


def mean_words(text: pd.Series) -> float:
    """Returns the words in a usual cell. Two characters of a script without spaces make one."""
    sample = pa.array(sample_of(text))
    spaced = pc.count_substring_regex(sample, rf"[^\s{_UNSPACED}]*[^\PL{_UNSPACED}]\S*")
    unspaced = pc.count_substring_regex(sample, f"[{_UNSPACED}]")
    return float(np.mean(np.asarray(spaced) + np.asarray(unspaced) / 2))


def lengths(text: pd.Series) -> Array:
    """Returns the logarithm of each cell's characters, which TF-IDF alone would lose."""
    return np.asarray(np.log1p([len(cell) for block in _blocks(text) for cell in _folded(block)]))


def training_corpus(text: pd.Series, training_rows: int, most: int) -> Corpus:
    """Returns the terms of a column whose first rows are those of the training table."""
    corpus = _corpus(text, least_rows_of_pair=2)
    usable = replace(corpus, width=most).fit(np.arange(training_rows))
    return replace(corpus, width=max(1, len(usable.terms)))


def weighted_like(text: pd.Series, column: ColumnEncoding) -> SparseRows:
    """Returns the TF-IDF features of new rows, by an exported column's vocabulary."""
    corpus = replace(_corpus(text, least_rows_of_pair=1), width=column.terms)
    return corpus.weighted(corpus.recognise(column.vocabulary, column.idf), np.arange(len(text)))


def _corpus(text: pd.Series, least_rows_of_pair: int) -> Corpus:
    numbers: dict[str, int] = {}
    blocks = [_counted(block, numbers) for block in _blocks(text)]
    sizes, codes, counts = map(np.concatenate, zip(*blocks, strict=True))
    del blocks
    terms, codes = pd.factorize(codes)
    kept = (codes < PAIR_BASE) | (np.bincount(terms) >= least_rows_of_pair)
    # Ties between terms go by the alphabet, which owes nothing to the validation rows.
    words = sorted(numbers)
    ranks = np.argsort([numbers[word] for word in words])
    first, second = np.divmod(codes[kept], PAIR_BASE)
    codes = np.append(0, ranks + 1)[first] * PAIR_BASE + ranks[second]
    order, positions = np.argsort(codes), np.zeros(len(kept), np.int32)
    positions[np.flatnonzero(kept)[order]] = np.arange(len(order))
    entries = kept[terms]
    starts = np.append(0, np.cumsum(entries))[np.append(0, np.cumsum(sizes))]
    spelt = np.frombuffer(" ".join(words).encode(), np.uint8)
    return Corpus(starts, positions[terms[entries]], counts[entries], codes[order], spelt, 0)


def _blocks(text: pd.Series) -> Iterator[pd.Series]:
    text = text.fillna("")
    blocks = np.cumsum(text.str.len().to_numpy() + 1) // _CHARACTERS_AT_ONCE
    return (block for _, block in text.groupby(blocks))


def _folded(text: pd.Series) -> list[str]:
    """Returns the cells with one spelling of each letter, quotation mark and dash."""
    plain = (unicodedata.normalize("NFKC", cell).casefold() for cell in text.tolist())
    return [cell if cell.isascii() else cell.translate(_TYPED) for cell in plain]


def _counted(text: pd.Series, numbers: dict[str, int]) -> tuple[Array, Array, Array]:
    """Returns how many terms each row has, their codes and counts. It numbers any new word."""
    parted = pc.replace_substring_regex(pa.array(_folded(text), pa.large_string()), _WORD, r" \0 ")
    cut = pc.utf8_split_whitespace(parted)
    found = pc.list_flatten(cut).dictionary_encode()
    own = [
        numbers.setdefault(_unnamed(word), len(numbers)) if word.isprintable() and word else -1
        for word in found.dictionary.to_pylist()
    ]
    words = np.array(own, np.int64)[np.asarray(found.indices)]
    words, rows = words[words >= 0], np.asarray(pc.list_parent_indices(cut))[words >= 0]
    paired = rows[1:] == rows[:-1]
    pairs = ((words[:-1] + 1) * PAIR_BASE + words[1:])[paired]
    terms, codes = pd.factorize(np.concatenate([words, pairs]))
    keys = np.concatenate([rows, rows[1:][paired]]) * len(codes) + terms
    keys, counts = np.unique(keys, return_counts=True)
    rows, terms = np.divmod(keys, max(1, len(codes)))
    counts = counts.clip(max=np.iinfo(np.uint16).max).astype(np.uint16)
    return np.bincount(rows, minlength=len(text)), codes[terms], counts


def _unnamed(word: str) -> str:
    """Keeps only the length of a long number, since a phone number or an id seldom repeats."""
    return "0" * len(word) if _LONG_NUMBER.fullmatch(word) else word
