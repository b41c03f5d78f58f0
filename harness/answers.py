"""From a model's raw outputs to what they say."""

from typing import Literal

import numpy as np

from harness.data.dataset import Array, Scaling

Meaning = Literal["probabilities", "logits", "scores", "values"]
"""`scores` are classes' outputs under the user's own loss, which are read as they are."""


@np.errstate(all="ignore")
def answers_of(outputs: Array, meaning: Meaning, target_scaling: Scaling | None) -> Array:
    """For each row, one probability or score a class, or values in the target's units."""
    outputs = outputs.astype(np.float64).reshape(len(outputs), -1)
    one_unit = outputs.shape[1] == 1
    if meaning == "values":
        return target_scaling.undo(outputs) if target_scaling else outputs
    if meaning in ("probabilities", "scores"):
        return np.hstack([1 - outputs, outputs]) if one_unit else outputs
    logits = np.hstack([np.zeros_like(outputs), outputs]) if one_unit else outputs
    return np.asarray(np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)))
