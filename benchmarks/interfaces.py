"""The seconds of each way in, as whole processes on small.toml: medians of runs that take turns.

python benchmarks/interfaces.py [ROUNDS]
"""

import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from measure import measure

RUN = ["-m", "harness", "run", "small.toml", "--no-timing"]
WAYS = {
    "harness run --fresh": [*RUN, "--fresh"],
    "harness.run(fresh=True)": [
        "-c",
        "import harness; harness.run('small.toml', out='reports', timing=False, fresh=True)",
    ],
    "pytest --harness-fresh": ["-m", "pytest", "small.toml", "--harness-fresh", "--benchmark-skip"],
    "harness run, nothing to train": RUN,
    "harness compare": ["-m", "harness", "compare", "reports", "reports"],
    "harness list": ["-m", "harness", "list"],
    "harness --help": ["-m", "harness", "--help"],
}

with tempfile.TemporaryDirectory() as folder:
    shutil.copy(Path(__file__).with_name("small.toml"), folder)
    seconds = {name: [] for name in WAYS}
    for _ in range(int(sys.argv[1]) if sys.argv[1:] else 3):
        for name, arguments in WAYS.items():
            run = measure(*arguments, cwd=folder, HARNESS_STORE=Path(folder, "store"))
            seconds[name].append(run.seconds)
print("| | seconds |\n| --- | --- |")
for name, each in seconds.items():
    print(f"| `{name}` | {statistics.median(each):.2f} |")
