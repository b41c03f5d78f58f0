"""The description of the data that is saved with the results."""

from collections.abc import Sequence

import numpy as np

from harness.data.dataset import Dataset, Split
from harness.data.findings import find
from harness.data.preprocessing import scale_of
from harness.results import DataSummary
from harness.suite.schema import Suite


def summarise(suite: Suite, dataset: Dataset, splits: Sequence[Split]) -> DataSummary:
    first = splits[0]
    parts = {"train": first.train, "validation": first.validation, "test": first.test}
    rows = {name: part for name, part in parts.items() if part is not None}
    return DataSummary(
        kind=dataset.kind,
        form=dataset.form,
        input_shapes=[list(values.shape[1:]) for values in dataset.inputs],
        rows={name: len(part) for name, part in rows.items()},
        classes=list(dataset.classes),
        class_counts={
            name: np.bincount(dataset.target[part], minlength=len(dataset.classes)).tolist()
            for name, part in rows.items()
            if dataset.classes
        },
        fixed_validation=dataset.validation_rows is not None or suite.task.split == "tail",
        scale=scale_of(suite.task, dataset),
        target_scaled=first.target_scaling is not None,
        credit=dataset.credit,
        findings=find(suite, dataset, splits),
    )
