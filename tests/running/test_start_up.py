import pytest
from support import dense, tables

from harness.options import Options
from harness.running.launch import launch, library_for
from harness.suite.loading import suite_from_tables
from harness.training.start_up import KerasLibrary


def test_a_loader_or_a_builder_counts_as_the_users_code(tmp_path):
    def code_of(**parts):
        return library_for(suite_from_tables("suite", tables(**parts), None))

    (tmp_path / "load.py").write_text("def load():\n    return [[0], [1]], [0, 1]\n")
    assert code_of() == KerasLibrary(own_code=False)
    assert code_of(task={"data": f"{tmp_path}/load.py:load"}) == KerasLibrary()
    assert code_of(models={"m": {"builder": lambda shape, outputs: None}}) == KerasLibrary()


@pytest.mark.parametrize(
    ("neighbour", "needed"),
    [
        ("import os, numpy\nfrom tensorflow.keras import layers", set()),
        ("def draw():\n    import matplotlib.pyplot", {"matplotlib"}),
        ("import keras\nkeras.visualization.plot_image_gallery", {"matplotlib"}),
        ("from keras.wrappers import SKLearnClassifier", {"pandas", "scipy", "sklearn"}),
        ("import keras_hub", None),
        ("import importlib", None),
        ("not Python at all", None),
    ],
)
def test_keras_loads_the_optional_libraries_that_the_users_files_may_need(
    tmp_path, neighbour, needed
):
    def unused():
        suite = tables(task={"data": f"{tmp_path}/load.py:load"})
        return library_for(suite_from_tables("suite", suite, None)).unused

    (tmp_path / "load.py").write_text("def load(): ...")
    all_of_them = unused()
    (tmp_path / "parts").mkdir()
    (tmp_path / "load.py").write_text("from parts import first\ndef load(): ...")
    (tmp_path / "parts" / "first.py").write_text("from . import second")
    (tmp_path / "parts" / "second.py").write_text(neighbour)
    assert {"jax", "matplotlib", "sklearn"} < all_of_them
    assert unused() == (set() if needed is None else all_of_them - needed)


def test_workers_that_expect_no_code_give_the_same_numbers(run):
    convolution = {"type": "Conv2D", "filters": 4, "kernel_size": 3, "activation": "relu"}
    layers = [convolution, {"type": "MaxPooling2D"}, {"type": "Flatten"}, dense(10, "softmax")]
    suite = tables({"data": "digits"}, layers=layers)
    options = Options(timing=False, offline=True, quiet=True, jobs=1)
    [results] = launch([suite_from_tables("suite", suite, None)], options).results
    assert results.trials[0].mode == "graph"
    assert results.trials[0].history == run(suite).trials[0].history
