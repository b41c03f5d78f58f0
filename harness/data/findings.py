"""What a reader must know about the data before trusting a score."""

from collections.abc import Sequence

import numpy as np

from harness.data.dataset import Dataset, Split
from harness.data.least_squares import stable_rate_bound
from harness.results import Finding
from harness.suite.schema import Suite


def find(suite: Suite, dataset: Dataset, splits: Sequence[Split]) -> list[Finding]:
    findings = []
    if dataset.classes:
        present = np.unique(dataset.target[splits[0].validation])
        if len(present) == 1:
            name = dataset.classes[present[0]]
            text = (
                f'All {len(splits[0].validation)} validation rows are one class, "{name}": '
                f'always answering "{name}" scores 100%.'
            )
            findings.append(Finding(text=text, serious=True))
    if suite.criterion and suite.criterion.relative_to == "least_squares":
        bound = stable_rate_bound(dataset, splits[0])
        text = (
            "For a linear model on these features, gradient descent on MSE is stable below a "
            f"learning rate of 1/λmax(XᵀX/n) = {bound:.2g}."
        )
        findings.append(Finding(text=text))
    return findings
