import numpy as np
import pytest

from harness.data.dataset import Scaling
from harness.data.targets import Classes, Quantities
from harness.suite.task import Task


@pytest.mark.parametrize(
    ("loss", "units", "one_hot"),
    [
        (None, 2, False),
        ("SparseCategoricalFocalCrossentropy", 2, False),
        ("categorical_crossentropy", 2, True),
        ("hinge", 1, False),
    ],
)
def test_labels_are_one_hot_where_the_loss_takes_them_so(loss, units, one_hot):
    target = Classes(np.array([0, 1, 1]), ("no", "yes"), "binary")
    assert target.takes_one_hot(Task(data="", loss=loss), units) == one_hot


def test_one_logit_is_decoded_into_the_users_labels():
    target = Classes(np.empty(0), ("3", "7"), "binary")
    columns = target.columns(target.decode(np.log([9, 1 / 3]), "logits", None), "logits")
    assert columns["prediction"].tolist() == [7, 3]
    assert columns["p(7)"] == pytest.approx([0.9, 0.25])


def test_quantities_are_decoded_into_their_units():
    target, scaling = Quantities(np.empty((0, 2))), Scaling(np.array([10, 20]), np.array(3))
    columns = target.columns(target.decode(np.array([[1, -2]]), "values", scaling), "values")
    assert columns == {"prediction_0": [13], "prediction_1": [14]}
