"""Passing a plan to workers through files, so that they all map one copy of the data."""

import pickle
import tempfile
from pathlib import Path

import cloudpickle
import joblib

from harness.errors import InputError
from harness.plan import Plan


def write_plan(plan: Plan, scratch: Path) -> Path:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    # cloudpickle can carry a function that was defined in a notebook.
    suite = plan.suite.model_copy(update={"task": plan.suite.task.without_data()})
    try:
        (folder / "suite").write_bytes(cloudpickle.dumps((suite, plan.folder, plan.stream)))
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(
            f"a function in the suite holds something that cannot reach a worker ({error}). "
            "Make that inside the function."
        ) from error
    joblib.dump(plan.dataset, folder / "dataset")
    return folder


def read_plan(folder: Path) -> Plan:
    suite, suite_folder, stream = cloudpickle.loads((folder / "suite").read_bytes())
    return Plan(suite, suite_folder, joblib.load(folder / "dataset", mmap_mode="r"), stream)
