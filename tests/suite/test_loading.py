import re

import pytest
from support import tables

from harness import InputError
from harness.suite.cells import select
from harness.suite.loading import DEFAULT_SUITES, load_suite, suite_from_tables

CRITERION = {"metric": "val_accuracy", "at_least": 0.9}


def check(**where):
    return {"criterion": CRITERION, "check": [{"name": "c", "where": where, "min_converged": 0.5}]}


REFUSED = {
    'matrix: no key "learning_rates". Did you mean "learning_rate"?': tables(
        matrix={"learning_rates": [0.1]}
    ),
    'no key "checks". Did you mean "check"?': tables(checks=[]),
    "matrix.learning_rate[1]: should be greater than 0, not -0.1": tables(
        matrix={"learning_rate": [0.1, -0.1]}
    ),
    "matrix.epochs: should be a valid integer, not True": tables(matrix={"epochs": True}),
    "matrix.batch_size: is empty": tables(matrix={"batch_size": []}),
    "optimizer sgd is listed twice": tables(matrix={"optimizer": ["sgd", "SGD"]}),
    'matrix: no model "nett"': tables(matrix={"model": "nett"}),
    "a schedule goes in the optimizer": tables(matrix={"learning_rate": {"type": "CosineDecay"}}),
    "1,000,000,000 trials are more than the limit": tables(matrix={"seeds": 10**9}),
    "leaves no cell": tables(matrix={"exclude": [{"optimizer": "adam"}]}),
    "models.net: give exactly one of": tables(models={"net": {}}),
    "models.net.layers[0].type: is missing": tables(layers=[{"units": 3}]),
    "criterion: give either at_least or at_most": tables(criterion={"metric": "val_loss"}),
    "check[0].where: no cell has learning_rate = 0.1. Choose from 0.01.": tables(
        **check(learning_rate=0.1)
    ),
    'check[0].where: no axis "optimiser". Did you mean "optimizer"?': tables(
        **check(optimiser="adam")
    ),
    "check[0].where: no cell has all of these values at once": tables(
        matrix={"include": [{"optimizer": "sgd", "batch_size": 4}]},
        **check(optimizer="adam", batch_size=4),
    ),
    "Add a [criterion]": tables(check=check()["check"]),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refused_with_the_place_and_the_remedy(message):
    with pytest.raises(InputError, match="^mine: .*" + re.escape(message)):
        suite_from_tables("mine", REFUSED[message], None)


def ids(**parts):
    return [cell.id for cell in suite_from_tables("suite", tables(**parts), None).cells]


def test_the_grid_less_exclude_plus_include():
    matrix = {
        "optimizer": ["Adam", {"type": "SGD", "momentum": 0.9}],
        "batch_size": [8, 16],
        "exclude": [{"optimizer": "adam", "batch_size": 8}],
        "include": [{"optimizer": "adam", "batch_size": 4, "epochs": 9}],
    }
    assert ids(matrix=matrix) == [
        "net/adam/lr=0.01/bs=16",
        "net/sgd(momentum=0.9)/lr=0.01/bs=8",
        "net/sgd(momentum=0.9)/lr=0.01/bs=16",
        "net/adam/lr=0.01/bs=4/epochs=9",
    ]


def test_a_builders_arguments_are_axes():
    models = {"m": {"builder": "m.py:build", "arguments": {"width": [8, 64], "norm": True}}}
    assert ids(models=models, matrix={"exclude": [{"width": 8}]}) == [
        "m(width=64,norm=true)/adam/lr=0.01/bs=16"
    ]


def test_log_spaced_rates_are_round_numbers():
    suite = tables(matrix={"learning_rate": {"min": 1e-4, "max": 1e-2, "count": 5}})
    rates = [cell.learning_rate for cell in suite_from_tables("suite", suite, None).cells]
    assert rates == [0.0001, 0.000316, 0.001, 0.00316, 0.01]


def test_a_file_saved_on_windows_reads_like_a_clean_one(tmp_path):
    clean = load_suite("wine")
    saved = (clean.folder / "wine.toml").read_text(encoding="utf-8").replace("\n", "\r\n")
    (tmp_path / "saved.toml").write_bytes(saved.encode("utf-8-sig"))
    assert load_suite(tmp_path / "saved.toml").suite == clean.suite


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"[task]\ndata = wine", "line 2"),
        ("[task]".encode("utf-16"), "not UTF-8"),
        (b"a = " + b"[" * 9000, "not valid TOML"),
        (b"#" * 2_000_000, "too large"),
    ],
    ids=["syntax", "encoding", "nesting", "size"],
)
def test_an_unreadable_file_names_the_cause(tmp_path, content, message):
    (tmp_path / "bad.toml").write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_suite(tmp_path / "bad.toml")


@pytest.mark.parametrize("name", DEFAULT_SUITES)
def test_a_built_in_suite_holds_its_recipe_and_a_matrix_around_it(name):
    loaded = load_suite(name)
    assert len(select(loaded.cells, loaded.suite.recipe)) == 1
    wanted = {"adam"} if name == "fashion-mnist" else {"sgd", "rmsprop", "adam", "adagrad"}
    assert wanted <= {cell.optimizer.label for cell in loaded.cells}
