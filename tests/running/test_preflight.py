"""Bad input that only Keras can recognise is still refused before any trial."""

import re

import pytest
from support import dense, tables

from harness import InputError

CANCER, PRICE = {"data": "breast-cancer"}, {"data": "price"}
REFUSED = {
    'matrix.optimizer[1]: no optimizer "adma". Did you mean "adam"?': tables(
        matrix={"optimizer": ["sgd", "adma"]}
    ),
    'matrix.optimizer[0]: no argument "momentun". Did you mean "momentum"?': tables(
        matrix={"optimizer": {"type": "SGD", "momentun": 0.9}}
    ),
    "matrix.optimizer[0]: ValueError: `momentum` must be": tables(
        matrix={"optimizer": {"type": "SGD", "momentum": 7.0}}
    ),
    "Move it to matrix.learning_rate": tables(
        matrix={"optimizer": {"type": "SGD", "learning_rate": 0.1}}
    ),
    'models.net.layers[0]: no layer "Dence". Did you mean "Dense"?': tables(
        layers=[{"type": "Dence", "units": 3}]
    ),
    'models.net.layers[0]: no argument "unit". Did you mean "units"?': tables(
        layers=[{"type": "Dense", "unit": 3}]
    ),
    'layers[0]: kernel_regularizer: no regularizer "L22"': tables(
        layers=[dense(3, kernel_regularizer={"type": "L22"})]
    ),
    "models.net.layers[1]: ValueError": tables(
        layers=[dense(4), {"type": "Conv2D", "filters": 2, "kernel_size": 3}]
    ),
    "models.net: softmax on one unit always gives 1. Use sigmoid.": tables(
        CANCER, layers=[dense(1, "softmax")]
    ),
    "models.net: has 3 outputs for 10 classes. Give its last layer units = 10.": tables(
        {"data": "digits"}, layers=[{"type": "Flatten"}, dense(3, "softmax")]
    ),
    "Put Flatten or a global pooling": tables({"data": "digits"}, layers=[dense(10, "softmax")]),
    "gives 2 values a row": tables(PRICE, layers=[dense(2)]),
    "cannot reach a standardised target": tables(PRICE, layers=[dense(1, "relu")]),
    "has no weights to train": tables(layers=[{"type": "ReLU"}]),
    'task.loss: no loss "categorical_crosentropy". Did you mean "categorical_crossentropy"?': (
        tables({"loss": "categorical_crosentropy"})
    ),
    "needs one output a class. Use binary_crossentropy.": tables(
        CANCER | {"loss": "categorical_crossentropy"}, layers=[dense(1, "sigmoid")]
    ),
    "Remove from_logits": tables(
        {"loss": {"type": "SparseCategoricalCrossentropy", "from_logits": True}}
    ),
    'task.metrics[1]: no metric "acuracy". Did you mean "accuracy"?': tables(
        {"metrics": ["mae", "acuracy"]}
    ),
    "accuracy needs classes": tables(PRICE | {"metrics": "accuracy"}, layers=[dense(1)]),
    "f1_score gives several numbers": tables({"metrics": "f1_score"}),
    'criterion.metric: no metric "val_acc". Did you mean "val_accuracy"?': tables(
        criterion={"metric": "val_acc", "at_least": 0.9}
    ),
    "matrix.optimizer[0]: Keras would ignore this: Argument `decay`": tables(
        matrix={"optimizer": {"type": "RMSprop", "decay": 1e-6}}
    ),
    'callback[0]: no argument "patiance". Did you mean "patience"?': tables(
        callback=[{"type": "ReduceLROnPlateau", "patiance": 2}]
    ),
    'cannot tell whether a higher val_misses is better. Give it mode = "max"': tables(
        CANCER | {"metrics": {"type": lambda true, given: true - given, "name": "misses"}},
        layers=[dense(1)],
        callback=[{"type": "EarlyStopping", "monitor": "val_misses"}],
    ),
    "binary_crossentropy needs probabilities": tables(
        PRICE | {"loss": "binary_crossentropy"}, layers=[dense(1)]
    ),
    'callback[0]: no callback "EarlyStop". Did you mean "EarlyStopping"?': tables(
        callback=["EarlyStop"]
    ),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refused_with_the_place_and_the_remedy(run, tmp_path, message):
    with pytest.raises(InputError, match=re.escape(message)) as refusal:
        run(REFUSED[message], out=tmp_path)
    assert "\n" not in str(refusal.value)
    assert not list(tmp_path.iterdir())
