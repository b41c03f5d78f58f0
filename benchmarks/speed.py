"""Time `harness run` beside the plain loop, each as a whole process, one after the other.

    python benchmarks/speed.py SUITE [--every N]

With --every, the plain loop trains every Nth trial, and the time of its loop is scaled up.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd


def timed(*arguments: object) -> tuple[float, str]:
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - start, done.stdout


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("suite", type=Path)
    parser.add_argument("--every", type=int, default=1)
    arguments = parser.parse_args()
    suite = arguments.suite
    with tempfile.TemporaryDirectory() as out:
        ours, _ = timed("-m", "harness", "run", suite, "--no-timing", "--offline", "--out", out)
        trials = pd.read_csv(Path(out, suite.stem, "trials.csv"))
    whole, printed = timed(
        Path(__file__).with_name("plain_loop.py"), suite, "--every", arguments.every
    )
    plain = json.loads(printed)
    accuracies = pd.Series(plain["accuracies"]).rename(int)
    theirs = whole + plain["loop_seconds"] * (plain["trials"] / len(accuracies) - 1)
    table = pd.DataFrame(
        {
            "trials trained": [len(accuracies), len(trials)],
            "seconds for all": [theirs, ours],
            "speed-up": [1, theirs / ours],
            "mean val_accuracy, same trials": [
                accuracies.mean(),
                trials["val_accuracy"][accuracies.index].mean(),
            ],
        },
        index=["plain loop", "harness"],
    )
    print(table.to_markdown(floatfmt=".4g"))


if __name__ == "__main__":
    main()
