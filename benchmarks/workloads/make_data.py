"""Seeded data for the workloads here: five classes that can be learnt, though not perfectly."""

from pathlib import Path

import numpy as np

CLASSES = 5


def make_data(folder: Path) -> None:
    random = np.random.default_rng(0)

    x = random.normal(size=(100_000, 50)).astype("float32")
    scores = np.tanh(x @ random.normal(size=(50, 16)) / 4) @ random.normal(size=(16, CLASSES))
    np.savez(folder / "table.npz", x=x, y=scores.argmax(axis=1))

    y = random.integers(CLASSES, size=10_000)
    phases = random.uniform(0, 2 * np.pi, (len(y), 1, 1))
    waves = np.sin(phases + (0.3 + 0.1 * y[:, None, None]) * np.arange(30)[:, None])
    x = waves * random.normal(size=8) + random.normal(0, 2, (len(y), 30, 8))
    np.savez(folder / "sequences.npz", x=x.astype("float32"), y=y)

    x = random.integers(2000, size=(len(y), 40))
    telling = random.random(x.shape) < 0.1
    x = np.where(telling, 20 * y[:, None] + x % 20, x)
    np.savez(folder / "tokens.npz", x=x.astype("int32"), y=y)

    patterns = np.kron(random.normal(size=(CLASSES, 8, 8, 3)), np.ones((4, 4, 1)))
    x = 128 + 3 * patterns[y] + random.normal(0, 50, (len(y), 32, 32, 3))
    np.savez(folder / "images.npz", x=x.clip(0, 255).astype("uint8"), y=y)
