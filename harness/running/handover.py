"""Passing a plan to workers through files, so that they all map one copy of the data."""

import tempfile
from pathlib import Path

import cloudpickle
import joblib

from harness.plan import Plan


def write_plan(plan: Plan, scratch: Path) -> Path:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    # cloudpickle can carry a function that was defined in a notebook.
    (folder / "suite").write_bytes(cloudpickle.dumps((plan.suite, plan.folder)))
    joblib.dump(plan.dataset, folder / "dataset")
    return folder


def read_plan(folder: Path) -> Plan:
    suite, suite_folder = cloudpickle.loads((folder / "suite").read_bytes())
    return Plan(suite, suite_folder, joblib.load(folder / "dataset", mmap_mode="r"))
