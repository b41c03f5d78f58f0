import keras
import numpy as np
import pytest

from harness.data.targets import Classes
from harness.training.metrics import adapters_for, as_class_numbers, as_one_hot
from harness.training.models.outputs import Output
from harness.training.names import keras_classes


@pytest.mark.parametrize(
    "name", [name for name in keras_classes("metric") if "Categorical" in name]
)
def test_each_of_keras_categorical_metrics_gets_labels_of_its_form(name):
    """A metric that a new Keras brings fails here until it is listed."""
    output, target = Output((3,), "probabilities", True), Classes(np.arange(3), ("a", "b", "c"))
    metric, sparse = getattr(keras.metrics, name)(), name.startswith("Sparse")
    assert adapters_for(metric, output, target, one_hot=not sparse) == []
    wanted = as_class_numbers if sparse else as_one_hot
    assert adapters_for(metric, output, target, one_hot=sparse) == [wanted]
