"""Sharing out the keys of `[task]` among several targets."""

from collections.abc import Mapping
from itertools import compress

import numpy as np

from harness.data.labels import spelling_key
from harness.data.targets import Classes, Quantities, Target
from harness.errors import InputError
from harness.suite.task import Task


def tasks_of(task: Task, targets: Mapping[str, Target]) -> dict[str, Task]:
    """Returns the task as each target sees it.

    A key that is given once for several targets holds for those that it suits.
    """
    tasks = task.for_targets(list(targets))
    if task.loss_weights is not None and len(targets) == 1:
        raise InputError("task.loss_weights: is for several targets, and there is one. Remove it.")
    for key in ("positive", "class_weight", "scale_target"):
        suited = [name for name in targets if _suits(targets[name], key, getattr(tasks[name], key))]
        for name in targets.keys() - suited if suited else ():
            if getattr(tasks[name], key) is getattr(task, key):
                tasks[name] = tasks[name].model_copy(update={key: None})
    if isinstance(listed := task.metrics, list) and len(targets) > 1:
        fits = {
            name: [each.is_scored_by(spec) for spec in listed] for name, each in targets.items()
        }
        unused = ~np.any(list(fits.values()), axis=0)
        for name in targets:
            chosen = list(compress(listed, unused | fits[name]))
            tasks[name] = tasks[name].model_copy(update={"metrics": chosen or None})
    return tasks


def _suits(target: Target, key: str, value: object) -> bool:
    if key == "scale_target":
        return isinstance(target, Quantities)
    labels = value if isinstance(value, dict) else [value] if key == "positive" else []
    known = set(map(spelling_key, target.classes))
    fitting = isinstance(target, Classes) and (key != "positive" or len(target.classes) == 2)
    return fitting and all(spelling_key(str(label)) in known for label in labels)
