"""Cells and sides are compared by a loss that means the same in each."""

import pytest
from handmade import by_rate, reaches

from harness.analysis.overview import Overview
from harness.gate.verdict import Outcome, compare
from harness.reporting.report import render_report
from harness.reporting.sentences import verdict_lines


def trials(val_loss, task_loss=None, accuracy=(0.5,), seeds=8):
    return [
        {
            "val_accuracy": list(accuracy),
            "val_loss": [val_loss + seed / 1000] * len(accuracy),
            "task_loss": task_loss and task_loss + seed / 1000,
        }
        for seed in range(seeds)
    ]


PENALISED = {0.1: trials(1.0, 1.0), 0.2: trials(1.7, 0.3)}


def test_a_penalty_does_not_cost_the_better_cell_its_place():
    results = by_rate(PENALISED, criterion=None)
    overview = Overview(results)
    assert (overview.best.cell.learning_rate, overview.tied) == (0.2, [True, False])
    report = render_report(results)[0]
    assert (
        "val_task_loss is the loss on the validation rows" in report
        and "differ in val_task_loss" in report
    )
    assert "Warning" not in "".join(verdict_lines(results))


def test_the_task_loss_breaks_a_tie_in_cost():
    curves = {0.1: trials(1.0, 1.0, reaches(2)), 0.2: trials(1.7, 0.3, reaches(2))}
    assert Overview(by_rate(curves)).best.cell.learning_rate == 0.2


@pytest.mark.parametrize(
    "tables",
    [
        {"criterion": None, "rank": {"by": "val_loss", "better": "lower"}},
        {"criterion": {"metric": "val_loss", "at_most": 1.2}},
    ],
)
def test_a_suite_that_names_val_loss_is_obeyed_and_warned_where_the_losses_differ(tables):
    results = by_rate(PENALISED, **tables)
    assert Overview(results).best.cell.learning_rate == 0.1
    assert "val_loss, which here includes penalties" in verdict_lines(results)[1]
    assert "Warning" not in "".join(verdict_lines(by_rate({0.1: trials(1.0, 1.0)}, **tables)))


@pytest.mark.parametrize(
    ("base", "head", "outcome"),
    [
        ((1.0, None), (3.0, 0.5), Outcome.IMPROVEMENT),
        ((1.0, None), (3.0, 2.0), Outcome.REGRESSION),
        ((3.0, 0.5), (1.0, None), Outcome.REGRESSION),
        ((2.0, 1.0), (5.0, 1.0), Outcome.NO_CHANGE),
        ((3.0, None), (3.0, 0.5), Outcome.IDENTICAL),
        ((1.0, None), (1.0, 1.0000001), Outcome.IDENTICAL),
    ],
    ids=["helps", "harms", "removed", "larger", "older base", "rounding"],
)
def test_the_gate_judges_a_penalty_by_what_it_does_to_the_task(base, head, outcome):
    sides = ({"s": by_rate({0.1: trials(*side)}, criterion=None)} for side in (base, head))
    changes = compare(*sides).changes
    assert [each.outcome for each in changes if "loss" in each.measure.name] == [outcome]
