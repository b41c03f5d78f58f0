"""A report says what its figures are, and advises only what can help."""

import pytest
from handmade import DIVERGES, FAILS, by_rate, losses, made

from harness.analysis.checks import passed
from harness.analysis.frames import trials_frame
from harness.gate.comment import render_comparison
from harness.gate.verdict import compare
from harness.reporting.report import Figures, render_report
from harness.reporting.sentences import verdict_lines
from harness.reporting.summary import render_index, render_short
from harness.results.records import Results

RATES = {"learning_rate": [0.001, 0.1]}


def said(results):
    return "\n".join(verdict_lines(results))


def report(results):
    return render_report(results, Figures([], [], []))[0]


def pages(results):
    return said(results), report(results), render_short({"s": results}, {})


def scored(loss, matrix, **tables):
    return made(lambda c, seed: losses(loss(c) + seed / 99)[0], matrix, criterion=None, **tables)


def built(**arguments):
    return {"net": {"builder": "own.py:build", "arguments": arguments}}


def test_a_dead_axis_is_named_first_and_neither_recommended_nor_extended():
    results = scored(lambda cell: cell.batch_size, RATES | {"batch_size": [8, 16]})
    assert verdict_lines(results)[1].startswith("  Warning: learning_rate has no effect: ")
    for page in *pages(results), render_index({"s": results}, {})[0]:
        assert "learning_rate has no effect" in page and "net/adam/lr=any/bs=8" in page
        assert "0.00032" not in page and "rates that work" not in page
    assert "clearly ahead" in said(results) and "batch_size 8 is the smallest" in said(results)


def test_an_axis_that_is_dead_for_one_optimizer_lives_for_the_other():
    results = scored(
        lambda cell: 2 - cell.learning_rate if cell.optimizer.label == "sgd" else 1,
        RATES | {"optimizer": ["sgd", "adam"]},
    )
    assert "learning_rate has no effect for optimizer adam:" in said(results)
    assert "| `adam` | the rate has no effect | `net/adam/lr=any/bs=16` | 1 | |" in report(results)
    assert "0.32, 1.0" in report(results) and "Try next" not in said(results)


def test_where_every_cell_is_the_same_none_is_recommended():
    words = said(scored(lambda cell: 1, RATES, models=built(unused=[2, 4])))
    assert "unused has no effect" in words
    assert "All cells are alike: net(unused=any)/adam/lr=any/bs=16" in words
    assert not any(word in words for word in ("Recommended", "Try next", "optimistic"))


def test_batches_that_hold_every_row_are_one_value():
    words = said(scored(lambda cell: 1 + (cell.batch_size < 160), {"batch_size": [8, 200, 400]}))
    assert "batch_size 200 and 400 have the same effect" in words
    assert "Recommended: net/adam/lr=0.01/bs={200,400}" in words


@pytest.mark.parametrize(
    "curves",
    [
        {0.1: [DIVERGES] * 2, 0.2: [DIVERGES] * 2},
        {0.1: losses(1, 2), 0.2: losses(1, 3)},
        {0.1: [[0.1, 0.5]], 0.2: [[0.2, 0.5]]},
    ],
    ids=["diverged", "one seed differs", "one epoch differs"],
)
def test_an_axis_is_not_dead_without_proof(curves):
    assert "effect" not in said(by_rate(curves))


@pytest.mark.parametrize(
    ("values", "best", "advice"),
    [
        ([0.1, 0.9], 0.9, None),
        ([0.5, 1], 1, None),
        ([0.25, 0.4], 0.4, "add 0.64, if"),
        ([1.2, 2.0], 1.2, None),
        ([0.101, 0.102], 0.102, None),
        ([2, 4], 2, "add 1, if"),
        ([8, 16], 16, "add 32 and 64, if the builder allows"),
    ],
)
def test_advice_stays_in_an_arguments_evident_range(values, best, advice):
    words = said(scored(lambda c: 1 + (c.axes["a"] != best), {}, models=built(a=values)))
    assert advice in words if advice else "Try next" not in words


def test_errors_get_no_advice_on_rates_and_scaled_inputs_none_on_scaling():
    assert "Try next" not in said(by_rate({0.1: [*losses(1), FAILS]}))
    assert "Try next: lower learning rates." in said(by_rate({0.1: [*losses(1), DIVERGES]}))


def restoring(loss, **fields):
    history = {"val_accuracy": [0.5] * 4, "val_loss": [0.9, 0.2, 0.4, 0.7]}
    return history | {"restored": {"val_loss": loss, "val_accuracy": 0.5}, **fields}


def test_restored_weights_come_with_their_epochs_also_in_results_that_hold_none():
    curves = {0.1: [restoring(0.2), restoring(0.41, restored_epoch=3), *losses(0.1)]}
    results = by_rate(curves, callback=[{"type": "EarlyStopping"}])
    for page in pages(results):
        assert "in 2 of 3 trials" in page and "restored, from epochs 2 and 3." in page
    assert trials_frame(results)["restored_epoch"].fillna(0).tolist() == [2, 3, 0]


def test_averaged_weights_are_from_no_epoch():
    for page in pages(by_rate({0.1: [restoring(0.2)]})):
        assert "use_ema averaged" in page and "restored" not in page


def test_a_run_in_which_nothing_trained_fails_unless_its_checks_expect_that():
    def diverged(**check):
        return by_rate(
            {1.0: [DIVERGES], 2.0: [DIVERGES]}, check=[{"name": "c", "min_diverged": 1.0} | check]
        )

    assert passed(diverged())
    assert not passed(diverged(required=False))
    partly = diverged(where={"learning_rate": 2.0})
    assert said(partly).startswith("made: FAIL. No trial trained to the end; 1 of 1 required")
    assert "❌" in report(partly).splitlines()[0]
    assert "1 of 1 suite failed" in render_index({"s": partly}, {})[0]
    assert compare({"s": partly}, {"s": partly}).exit_status == 3
    assert passed(partly.replace(trials=partly.trials[1:]))


def test_the_gate_says_first_that_a_changed_compile_was_not_tested():
    def compiling(loss) -> dict[str, Results]:
        results = by_rate({0.1: losses(1, 2)})
        used = {"compiled_with": {"optimizer": "Adam", "loss": loss}}
        return {"s": results.replace(models={"net": results.models["net"].model_copy(update=used)})}

    page = render_comparison(compare(compiling("mse"), compiling("huber")), "a", "b")
    assert "pass, with 1 warning" in page.splitlines()[0]
    assert page.index("loss was mse and is huber") < page.index("Identical")
    assert not compare(compiling("mse"), compiling("mse")).warnings
