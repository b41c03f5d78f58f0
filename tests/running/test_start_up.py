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


def test_workers_that_expect_no_code_give_the_same_numbers(run):
    convolution = {"type": "Conv2D", "filters": 4, "kernel_size": 3, "activation": "relu"}
    layers = [convolution, {"type": "MaxPooling2D"}, {"type": "Flatten"}, dense(10, "softmax")]
    suite = tables({"data": "digits"}, layers=layers)
    options = Options(timing=False, offline=True, quiet=True, jobs=1)
    [results] = launch([suite_from_tables("suite", suite, None)], options).results
    assert results.trials[0].mode == "graph"
    assert results.trials[0].history == run(suite).trials[0].history
