"""From a suite's `[task]` to a Dataset. Tables have a package of their own, `data.tables`."""
