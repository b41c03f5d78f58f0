"""Time and peak memory of `harness init` and `harness run` on generated data of any size.

    python benchmarks/large_data.py table 1000000
    python benchmarks/large_data.py images 10000
    python benchmarks/large_data.py pipeline 200000 --seeds 1

Further arguments go to `harness run`. Memory is the proportional set size (PSS) summed over the
process tree, which counts a page that several processes share once. It needs Linux.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv
from PIL import Image

SAMPLING_SECONDS = 0.2


def write_table(folder: Path, rows: int) -> list[str]:
    """50 columns: 45 of numbers (one with gaps), 4 of five categories each, and the target."""
    generator = np.random.default_rng(0)
    numbers = generator.normal(size=(45, rows)).round(4)
    signal = numbers[:10].sum(axis=0) + 2 * numbers[10] * numbers[11] + generator.normal(size=rows)
    columns = {f"x{index}": pa.array(values) for index, values in enumerate(numbers)}
    columns["x44"] = pa.array(numbers[44], mask=generator.random(rows) < 0.05)
    words = pa.array(["north", "south", "east", "west", "centre"])
    columns |= {f"c{index}": words.take(generator.integers(5, size=rows)) for index in range(4)}
    columns["bought"] = pa.array(["no", "yes"]).take((signal > 0).astype(int))
    pyarrow.csv.write_csv(pa.table(columns), folder / "table.csv")
    return ["table.csv", "--target", "bought"]


def write_images(folder: Path, count: int) -> list[str]:
    """Colour JPEGs of 128 by 128: noisy stripes, whose direction is one of four classes."""
    generator = np.random.default_rng(0)
    down, across = np.mgrid[:128, :128]
    for index in range(count):
        angle = np.pi * (index % 4) / 4
        position = down * np.sin(angle) + across * np.cos(angle)
        stripes = np.sin(position / generator.uniform(2, 6) + generator.uniform(0, 2 * np.pi))
        pixels = 100 + 50 * stripes[..., np.newaxis] + generator.integers(50, size=(128, 128, 3))
        path = folder / "images" / f"{45 * (index % 4)} degrees" / f"{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(path)
    return ["images"]


PROJECT = """
import keras
import numpy as np

def rows():
    generator = np.random.default_rng(0)
    x = generator.normal(size=({rows}, 50)).astype("float32")
    return x, x[:, :10].sum(axis=1)

def arrays():
    x, y = rows()
    return {{"numbers": x}}, y, np.ones(len(y))

def strings():
    x, y = rows()
    return [f"w{{int(9 * a)}} w{{int(9 * b)}} r{{n}}" for n, (a, b) in enumerate(x[:, :2])], y

def pipeline():
    import tensorflow as tf
    data = tf.data.Dataset.from_tensor_slices(rows())
    return data.skip({rows} // 5).shuffle(1000).batch(64), data.take({rows} // 5).batch(64)

def pydataset():
    class Batches(keras.utils.PyDataset):
        def __init__(self, x, y):
            super().__init__()
            self.x, self.y = x, y
        def __len__(self):
            return len(self.x) // 64
        def __getitem__(self, index):
            return self.x[64 * index : 64 * index + 64], self.y[64 * index : 64 * index + 64]
    (x, y), cut = rows(), {rows} // 5
    return Batches(x[cut:], y[cut:]), Batches(x[:cut], y[:cut])

def build(input_shape):
    if input_shape == (1,):
        inputs = keras.Input((1,), dtype="string")
        words = [f"w{{n}}" for n in range(40)]
        flow = keras.layers.TextVectorization(output_mode="count", vocabulary=words)(inputs)
    else:
        flow = keras.Input((50,), name="numbers")
        inputs = {{"numbers": flow}} if isinstance(input_shape, dict) else flow
    model = keras.Model(inputs, keras.layers.Dense(1)(keras.layers.Dense(32, "relu")(flow)))
    model.compile("adam", "mse")
    return model
"""
LOADERS = ("arrays", "strings", "pipeline", "pydataset")


def write_project(loader: str, folder: Path, rows: int) -> list[str]:
    """A small regression whose loader returns its rows in one of several forms."""
    (folder / "project.py").write_text(PROJECT.format(rows=rows))
    return ["--loader", f"project.py:{loader}", "--builder", "project.py:build", "--epochs", "3"]


def measure(folder: Path, *arguments: str) -> str:
    started, peak = time.perf_counter(), 0
    command = [sys.executable, "-m", "harness", *arguments]
    process = psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            tree = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_full_info().pss for member in tree))
        time.sleep(SAMPLING_SECONDS)
    if process.returncode:
        sys.exit(f"harness {arguments[0]} ended with status {process.returncode}.")
    return f"{arguments[0]}: {time.perf_counter() - started:.0f} s, {peak / 1e9:.2f} GB"


def main() -> None:
    writers = {"table": write_table, "images": write_images}
    writers |= {loader: partial(write_project, loader) for loader in LOADERS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("form", choices=writers)
    parser.add_argument("rows", type=int)
    chosen, for_run = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        print(measure(folder, "init", *writers[chosen.form](folder, chosen.rows)), flush=True)
        print(measure(folder, "run", "suite.toml", "--offline", *for_run))


if __name__ == "__main__":
    main()
