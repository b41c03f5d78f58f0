"""Telling images that were flattened into rows of numbers from other whole numbers."""

import numpy as np

from harness.data.dataset import Array

_FEWEST_PIXELS = 48
_SAMPLE_VALUES = 1_000_000


def are_pixels(values: Array) -> bool:
    """Returns whether rows hold many whole numbers that use the range from 0 to 255.

    Ratings and percentages end far below white, and counts pass mid-grey in few columns.
    """
    if values[0].size < _FEWEST_PIXELS:
        return False
    sample = values[:: max(1, values.size // _SAMPLE_VALUES)]
    if not (0 <= sample.min() < 16 and 240 <= sample.max() <= 255) or np.any(sample % 1):
        return False
    bright = np.mean(sample.max(axis=0) >= 128) >= 1 / 3
    return bool(bright and values.min() >= 0 and values.max() <= 255)
