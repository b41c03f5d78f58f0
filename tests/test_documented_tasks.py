"""The built-in suites reproduce what is known of their recipes."""

import tomllib

import pytest
from scipy.stats import fisher_exact

from harness.data.readers.built_in import DEBIAN_FOLDER
from harness.results.records import Status
from harness.suite.loading import built_in_suites


def recipe_of(name, **matrix):
    suite = tomllib.loads(built_in_suites()[name].read_text(encoding="utf-8"))
    suite["matrix"] |= suite["recipe"] | {"include": [], "exclude": []} | matrix
    return {key: suite[key] for key in ("task", "models", "matrix", "criterion")}


# Of 200 seeds in an independent measurement: at 100% in some epoch, in the first, in the tenth.
@pytest.mark.parametrize(
    ("name", "known"), [("wine", (134, 44, 66)), ("wine-tail", (192, 60, 140))]
)
def test_the_wine_recipe_reaches_100_percent_as_often_as_is_known(run, tmp_path, name, known):
    results = run(recipe_of(name, seeds=200), out=tmp_path)
    curves = [trial.history["val_accuracy"] for trial in results.trials]
    counts = [sum(pick(c) == 1 for c in curves) for pick in (max, lambda c: c[0], lambda c: c[9])]
    for count, expected in zip(counts, known, strict=True):
        assert fisher_exact([[count, 200 - count], [expected, 200 - expected]]).pvalue > 0.01
    report = (tmp_path / "suite" / "report.md").read_text(encoding="utf-8")
    assert ("one class" in report) == (name == "wine-tail")


@pytest.mark.parametrize(
    ("name", "expected"), [("price", Status.DIVERGED), ("price-scaled", Status.CONVERGED)]
)
def test_sgd_at_a_tenth_overshoots_on_the_raw_feature_only(run, name, expected):
    results = run(recipe_of(name, learning_rate=0.1, seeds=2))
    assert [trial.status for trial in results.trials] == [expected] * 2


@pytest.mark.skipif(not DEBIAN_FOLDER.is_dir(), reason="needs Debian's dataset-fashion-mnist")
def test_the_fashion_mnist_models_have_their_sizes_and_a_test_accuracy(run, tmp_path):
    suite = recipe_of("fashion-mnist", model=["mlp", "cnn"], seeds=1, epochs=1)
    results = run(suite, out=tmp_path)
    assert results.data.rows == {"train": 54_000, "validation": 6_000, "test": 10_000}
    assert [model.parameters for model in results.models.values()] == [50_890, 10_410]
    assert all(0.8 < trial.test["test_accuracy"] < 0.9 for trial in results.trials)
    assert results.trials[0].test["test_mae"] == pytest.approx(4.42, abs=0.01)
    report = (tmp_path / "suite" / "report.md").read_text(encoding="utf-8")
    assert "50,890" in report and "10,410" in report
