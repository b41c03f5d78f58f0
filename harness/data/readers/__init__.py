"""From a suite's `[task]` to a Dataset, with one reader for each form of data."""
