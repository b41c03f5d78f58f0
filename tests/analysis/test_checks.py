import re
import tomllib
from pathlib import Path

import pytest
from handmade import DIVERGES, FAILS, TARGET, by_rate, losses, made, reaches
from support import tables

from harness.analysis.checks import judge_checks, passed
from harness.errors import InputError
from harness.suite.checks import TIMED_MEASURES
from harness.suite.loading import DEFAULT_SUITES, load_suite, suite_from_tables

MIXED = [reaches(1), reaches(2), [0.95, 0.5], reaches(None), DIVERGES]


def verdict(curves, check, **settings):
    return judge_checks(by_rate(curves, check=[{"name": "c"} | check], **settings))[0]


@pytest.mark.parametrize(
    ("key", "holds", "fails"),
    [
        ("min_converged", 0.6, 0.61),
        ("max_converged", 0.6, 0.59),
        ("min_held", 0.4, 0.41),
        ("min_diverged", 0.2, 0.21),
        ("max_diverged", 0.2, 0.0),
    ],
)
def test_a_share_of_seeds_is_bounded(key, holds, fails):
    assert verdict({0.1: MIXED}, {key: holds}).holds is True
    assert verdict({0.1: MIXED}, {key: fails}).holds is False


def test_every_cell_must_comply_unless_a_share_of_cells_is_given():
    curves = {0.1: [reaches(1)], 0.2: [reaches(None)], 0.3: [reaches(1)]}
    found = verdict(curves, {"min_converged": 1.0})
    assert found.holds is False
    assert "2 of 3 cells" in found.evidence and "lr=0.2" in found.evidence
    assert verdict(curves, {"min_converged": 1.0, "share_of_cells": 0.66}).holds is True
    assert verdict(curves, {"min_converged": 1.0, "share_of_cells": 0.67}).holds is False


@pytest.mark.parametrize(
    ("check", "holds"),
    [
        ({"metric": "val_accuracy", "at_least": 0.9}, False),
        ({"metric": "val_accuracy", "at_least": 0.9, "share_of_seeds": 0.4}, True),
        ({"metric": "val_accuracy", "at_least": 0.9, "epoch": 2, "share_of_seeds": 0.41}, False),
        ({"metric": "val_accuracy", "at_most": 0.5, "epoch": 1, "share_of_seeds": 0.4}, True),
        ({"metric": "val_loss", "at_most": 1, "share_of_seeds": 1}, False),
        ({"metric": "epochs_to_target", "at_most": 2}, True),
        ({"metric": "steps_to_target", "at_most": 19}, False),
        ({"metric": "seconds_to_target", "at_most": 0.041}, True),
        ({"metric": "step_time_ms", "at_most": 1.9}, False),
        ({"metric": "epoch_time_ms", "at_least": 20, "at_most": 20}, True),
        ({"metric": "parameters", "at_most": 87}, False),
        ({"metric": "parameters", "at_most": 88}, True),
    ],
)
def test_a_measure_is_bounded(check, holds):
    assert verdict({0.1: MIXED}, check, step_ms=lambda cell: 2.0).holds is holds


@pytest.mark.parametrize(
    ("curve", "trends"),
    [
        ([0.1, 0.2, 0.9], {"rises", "never_falls"}),
        ([0.1, 0.1, 0.9], {"never_falls"}),
        ([0.9, 0.2, 0.1], {"falls", "never_rises"}),
        ([0.1, 0.9, 0.2], set()),
        (DIVERGES, set()),
    ],
)
def test_a_trend_holds_from_each_epoch_to_the_next(curve, trends):
    assert trends == {
        trend
        for trend in ("falls", "rises", "never_falls", "never_rises")
        if verdict({0.1: [curve]}, {"metric": "val_accuracy", "trend": trend}).holds
    }


def compare(ours, theirs, metric="steps_to_target", side="lower_than", **more):
    check = {"where": {"learning_rate": 0.1}, "metric": metric, side: {"learning_rate": 0.2}}
    return verdict({0.1: ours, 0.2: theirs}, check | more).holds


def test_a_comparison_must_beat_chance_seed_by_seed():
    quick, slow = [reaches(2)] * 5, [reaches(3)] * 4 + [reaches(None)]
    assert compare(quick, slow) is True
    assert compare(slow, quick) is False
    assert compare(slow, quick, side="higher_than") is True
    assert compare(quick, [*slow[1:], reaches(1)]) is False
    assert compare([reaches(None)] * 5, [reaches(None)] * 5) is False
    assert compare(quick[:4], slow[:4]) is None


def test_a_diverged_trial_has_an_infinite_loss_and_wins_on_no_other_metric():
    assert compare(losses(9, 9, 9, 9, 9), [DIVERGES] * 5, "val_loss") is True
    assert compare([DIVERGES] * 5, [[0.2]] * 5, "val_accuracy", "higher_than") is False


def test_a_ratio_of_metrics_is_compared():
    ours, theirs = ([{"val_accuracy": [a], "val_loss": [b]}] * 5 for a, b in [(0.1, 1), (0.9, 2)])
    assert compare(ours, theirs, "val_loss") is True
    assert compare(ours, theirs, "val_loss", divided_by="val_accuracy") is False


def test_a_cell_is_compared_with_those_that_differ_only_in_the_axes_named():
    epochs = {("adam", 0.1): 1, ("sgd", 0.1): 2, ("adam", 0.01): 5, ("sgd", 0.01): 6}
    check = {"where": {"optimizer": "adam"}, "lower_than": {"optimizer": "sgd"}}
    results = made(
        lambda cell, seed: reaches(epochs[cell.optimizer.label, cell.learning_rate]),
        {"optimizer": ["adam", "sgd"], "learning_rate": [0.1, 0.01]},
        check=[{"name": "c", "metric": "epochs_to_target"} | check],
    )
    assert judge_checks(results)[0].holds is True


def test_a_check_that_cannot_be_judged_neither_holds_nor_fails_the_run():
    checks = [
        {"name": "timed", "metric": "step_time_ms", "at_most": 1},
        {"name": "filtered", "min_converged": 1.0},
    ]
    whole = by_rate({0.1: [reaches(1)], 0.2: [reaches(None)]}, check=checks)
    good, bad = (whole.replace(trials=[trial]) for trial in whole.trials)
    timed, filtered = judge_checks(good)
    assert (timed.holds, filtered.holds, passed(good)) == (None, None, True)
    assert "not timed" in timed.evidence and "lr=0.2/bs=16 was not run" in filtered.evidence
    # One cell is enough to refute it.
    assert (judge_checks(bad)[1].holds, passed(bad)) == (False, False)


def test_an_error_fails_the_run_and_an_optional_check_does_not():
    optional = [{"name": "c", "min_converged": 1.0, "required": False}]
    assert passed(by_rate({0.1: [DIVERGES, reaches(None)]}, check=optional))
    assert not passed(by_rate({0.1: [FAILS]}))


def one(**check):
    return {"check": [{"name": "c"} | check]}


STOPS = {"criterion": TARGET | {"stop": True}}
RIVAL = {"where": {"learning_rate": 0.1}, "lower_than": {"learning_rate": 0.2}}
REFUSED = {
    "check[0]: state one thing": one(),
    "state one thing: a share": one(min_converged=0.5, metric="loss", at_most=1),
    "name what is measured": one(at_most=1),
    "epoch does not go with a share of seeds": one(min_converged=0.5, epoch=1),
    "trend does not go with test_loss": one(metric="test_loss", trend="falls"),
    "nothing is at least 2.0 and at most 1.0": one(metric="loss", at_least=2, at_most=1),
    "check[0].epoch: its cells train for 2": one(metric="loss", at_most=1, epoch=3),
    "check[0]: is about convergence": one(metric="steps_to_target", at_most=1),
    "lower_than: no cell has batch_size = 1": one(metric="loss", lower_than={"batch_size": 1}),
    "no other cell differs from net/adam/lr=0.2": one(
        metric="loss", lower_than=RIVAL["lower_than"]
    ),
    "Compare a cost, or name an epoch": one(metric="loss", **RIVAL) | STOPS,
    "rank: test data must not choose": {"rank": {"by": "test_loss", "better": "lower"}},
    'add better = "lower" or "higher"': {"rank": {"by": "val_loss"}},
    "fewer steps are always better": {"rank": {"by": "steps", "better": "higher"}},
    "rank.by: counts seconds to a target": {"rank": {"by": "seconds"}},
    "Rank by a cost, or remove stop": {"rank": {"by": "val_loss", "better": "lower"}} | STOPS,
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_no_run_could_judge_is_refused_on_loading(message):
    suite = tables(matrix={"learning_rate": [0.1, 0.2]}, **REFUSED[message])
    with pytest.raises(InputError, match=re.escape(message)):
        suite_from_tables("suite", suite, None)


@pytest.mark.parametrize("name", DEFAULT_SUITES)
def test_every_built_in_suite_checks_its_claims_among_the_four_optimizers(name):
    loaded = load_suite(name)
    assert any(check.name.startswith("Claim: ") for check in loaded.suite.check)
    on_grid = {cell.optimizer.label for cell in loaded.cells if not cell.included}
    assert on_grid >= {"sgd", "rmsprop", "adam", "adagrad"}
    assert not any(c.required and c.metric in TIMED_MEASURES for c in loaded.suite.check)


def test_the_examples_in_the_docs_are_valid():
    page = (Path(__file__).parents[2] / "docs" / "checks.md").read_text(encoding="utf-8")
    examples = tomllib.loads("\n".join(re.findall("```toml\n(.*?)```", page, re.DOTALL)))
    suite = tables(matrix={"optimizer": ["sgd", "adam"]}, **examples)
    assert len(suite_from_tables("docs", suite, None).suite.check) == page.count("\n[[check]]")
