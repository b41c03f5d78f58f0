"""From a suite's `[task]` to its data."""

from pathlib import Path

from harness.data.built_in import EMBEDDED
from harness.data.dataset import Dataset
from harness.data.fashion_mnist import load_fashion_mnist
from harness.errors import InputError, located, unknown
from harness.suite.task import Task


def load_dataset(task: Task, folder: Path, offline: bool) -> Dataset:
    with located("task.data"):
        if task.data == "fashion-mnist":
            dataset = load_fashion_mnist(offline)
        elif task.data in EMBEDDED:
            dataset = EMBEDDED[task.data]()
        else:
            raise InputError(unknown("data set", task.data, [*EMBEDDED, "fashion-mnist"]))
    if task.kind not in (None, dataset.kind):
        raise InputError(f'task.kind: "{task.data}" is a {dataset.kind} task. Remove kind.')
    return dataset
