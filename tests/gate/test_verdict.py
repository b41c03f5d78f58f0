import math

import numpy as np
import pytest
from handmade import DIVERGES, FAILS, TARGET, by_rate, losses, made, reaches, timing
from scipy import stats

from harness.gate.differences import paired_successes, paired_values, process_times, significant
from harness.gate.verdict import Outcome, compare

STEP = "net/adam/bs=16"
JITTER = [1.0, 1.02, 0.99, 1.01, 0.98, 1.0, 1.03, 0.97, 1.01, 0.99]


def gate(base, head):
    return compare({"made": base}, {"made": head})


def names(comparison, outcome=Outcome.REGRESSION):
    return {change.measure.name for change in comparison.having(outcome)}


def converging(count, seeds=30, rate=0.01, epoch=2, **rest):
    return by_rate({rate: [reaches(epoch if s < count else None) for s in range(seeds)]}, **rest)


def ending(values, metric="val_accuracy", **rest):
    curves = [{"val_accuracy": [0.95], "val_loss": [0.1], metric: [value]} for value in values]
    return by_rate({0.01: curves}, **rest)


def timed(medians, **environment):
    extra = {"timings": [timing(STEP, *medians)], "environment": {"processor": "A"} | environment}
    return converging(5, 5, extra=extra)


def slower(factor):
    return [factor * each for each in reversed(JITTER)]


def test_the_tests_agree_with_their_definitions():
    counted = paired_successes([True] * 9 + [False] * 3, [False] * 7 + [True] * 3 + [False] * 2)
    assert counted.chance() == pytest.approx(9 / 256)
    base, head = [1, 2, 9, 4, 3], [2, 2.5, 9.1, 7, 3.2]
    expected = stats.ttest_rel(head, base, alternative="greater").pvalue
    assert paired_values(base, head).chance() == pytest.approx(expected)
    base, head = [*JITTER[:9], 3], [1.1 * each**2 for each in JITTER]
    expected = stats.ttest_ind(
        np.log(head), np.log(base), equal_var=False, trim=0.1, alternative="greater"
    ).pvalue
    assert process_times(base, head).chance() == pytest.approx(expected)
    assert significant([0.03, 0.012, 0.04, 0.015], 0.05) == [False, True, False, True]


def test_identical_results_pass_however_few_the_seeds_and_processes():
    results = by_rate({0.01: [reaches(2)], 0.1: [DIVERGES]}, step_ms=lambda cell: 1.5)
    found = gate(results, results)
    assert found.exit_status == 0
    assert {change.outcome for change in found.changes} == {Outcome.IDENTICAL}


def test_a_fall_in_convergence_fails_and_a_rise_passes():
    assert "converged" in names(gate(converging(27), converging(12)))
    risen = gate(converging(12), converging(27))
    assert "converged" in names(risen, Outcome.IMPROVEMENT)
    assert risen.exit_status == 0


def test_a_fall_that_chance_explains_passes():
    assert gate(converging(27), converging(25)).exit_status == 0


def test_converging_later_is_a_regression():
    assert names(gate(converging(30), converging(30, epoch=3))) == {"steps to target"}


def test_touching_the_target_without_holding_it_is_a_regression():
    base, head = (by_rate({0.01: [[0.9, last]] * 10}) for last in (0.901, 0.899))
    assert names(gate(base, head)) == {"held the target"}


@pytest.mark.parametrize("seeds", [1, 3])
def test_too_few_seeds_are_inconclusive_and_the_number_named_would_do(seeds):
    found = gate(converging(seeds, seeds), converging(0, seeds))
    assert found.exit_status == 3
    enough = found.needed(time=False)
    assert gate(converging(enough, enough), converging(0, enough)).exit_status == 1


def test_five_seeds_that_all_converge_cannot_vouch_for_changed_code():
    def status(seeds):
        return gate(ending([0.95] * seeds), ending([0.951] * seeds)).exit_status

    assert (status(5), status(10)) == (3, 0)


def test_pairing_by_seed_finds_a_shift_that_the_seeds_spread_would_hide():
    base = [0.92 + 0.007 * seed for seed in range(10)]
    head = [value - 0.015 * jitter for value, jitter in zip(base, JITTER, strict=True)]
    assert names(gate(ending(base), ending(head))) == {"val_accuracy"}


@pytest.mark.parametrize("table", [{"score": 0.02}, {"metrics": {"val_accuracy": 0.02}}])
def test_only_the_bases_threshold_can_excuse_a_significant_change(table):
    base, head = [0.95] * 10, [0.95 - 0.015 * each for each in JITTER]
    assert gate(ending(base, compare=table), ending(head, compare=table)).exit_status == 0
    found = gate(ending(base), ending(head, compare=table))
    assert found.exit_status == 1
    assert "[compare] was loosened" in found.warnings[0]


@pytest.mark.parametrize("size", [1e-3, 1e6, -5])
def test_a_loss_is_compared_in_proportion_whatever_its_unit(size):
    def status(rise):
        values = [size + abs(size) * rise * each for each in JITTER]
        sides = (by_rate({0.01: losses(*v)}, criterion=None) for v in ([size] * 10, values))
        return gate(*sides).exit_status

    assert (status(0.3), status(0.03), status(-0.3)) == (1, 0, 0)


def test_the_direction_of_a_metric_of_ones_own_is_never_guessed():
    def gated(**rest):
        return gate(*(ending(v, "val_profit", **rest) for v in (slower(2), JITTER)))

    assert gated().exit_status == 3
    assert "Set better in [compare]" in gated().doubts[0]
    assert gated(compare={"better": {"val_profit": "higher"}}).exit_status == 1
    assert gated(compare={"better": {"val_profit": "lower"}}).exit_status == 0


def test_seeds_that_diverge_count_though_they_have_no_final_metrics():
    base, head = (by_rate({0.01: c}, criterion=None) for c in ([[0.9]] * 10, [DIVERGES] * 10))
    assert names(gate(base, head)) == {"trained to the end"}


def test_a_metric_that_turns_nan_is_no_pass():
    found = gate(ending(JITTER, "val_auc"), ending([math.nan] * 10, "val_auc"))
    assert found.exit_status == 3
    assert "val_auc is no longer a finite number" in found.doubts[0]


def test_one_new_error_is_no_pass():
    found = gate(converging(30), by_rate({0.01: [reaches(2)] * 29 + [FAILS]}))
    assert found.exit_status == 3
    assert "out of memory" in found.doubts[0]


def test_a_looser_criterion_hides_nothing():
    head = converging(12, criterion=TARGET | {"at_least": 0.4})
    assert all(trial.epochs_to_target for trial in head.trials)
    found = gate(converging(27), head)
    assert "converged" in names(found)
    assert "at_least from 0.9 to 0.4" in found.warnings[0]


def test_a_stricter_criterion_is_no_regression():
    found = gate(converging(27), converging(27, criterion=TARGET | {"at_least": 0.99}))
    assert (found.exit_status, found.warnings) == (0, [])


def test_trials_that_stopped_at_a_looser_target_cannot_be_judged():
    base = by_rate({0.01: [[0.5, 0.95]] * 10}, criterion=TARGET | {"stop": True})
    head = by_rate({0.01: [[0.5]] * 10}, criterion=TARGET | {"stop": True, "at_least": 0.5})
    found = gate(base, head)
    assert found.exit_status == 3
    assert "stop at their own target" in found.doubts[0]


CHECK = {"name": "most", "min_converged": 0.8}


@pytest.mark.parametrize(
    ("checks", "warning"),
    [
        ([CHECK | {"min_converged": 0.5}], "loosened: min_converged from 0.8 to 0.5"),
        ([CHECK | {"required": False}], "loosened: required from true to false"),
        ([CHECK | {"where": {"learning_rate": 0.1}}], "loosened: it is about other cells"),
        ([], "removed"),
        ([CHECK | {"min_converged": 0.9}], None),
        ([CHECK | {"name": "renamed"}], None),
    ],
)
def test_a_loosened_check_is_flagged(checks, warning):
    curves = {rate: [reaches(2)] * 5 for rate in (0.01, 0.1)}
    found = gate(by_rate(curves, check=[CHECK]), by_rate(curves, check=checks))
    assert found.warnings == ([f'The check "most" was {warning}.'] if warning else [])


def test_a_changed_learning_rate_cannot_slip_by_as_one_cell_removed_and_one_added():
    found = gate(converging(27), converging(12, rate=0.5))
    subjects = {change.measure.subject for change in found.having(Outcome.REGRESSION)}
    assert subjects == {"best: net/adam/lr=0.01/bs=16 → net/adam/lr=0.5/bs=16"}


def test_adding_a_quicker_cell_with_a_lower_final_score_is_no_regression():
    kept = {0.01: [[0.5, 0.99]] * 10}
    assert gate(by_rate(kept), by_rate(kept | {0.1: [[0.92, 0.92]] * 10})).exit_status == 0


def test_what_the_head_did_not_run_is_no_pass():
    both = by_rate({0.01: [reaches(2)], 0.1: [reaches(3)]}, step_ms=lambda cell: 1)
    for head in (both.replace(trials=both.trials[:1]), both.replace(trials=[])):
        assert gate(both, head).exit_status == 3
    assert gate(both, both.replace(timings=[])).exit_status == 3
    assert compare({"a": both, "b": both}, {"a": both}).exit_status == 3


def test_a_slowdown_counts_only_above_the_threshold():
    assert names(gate(timed(JITTER), timed(slower(1.25)))) == {"step time"}
    assert gate(timed(JITTER), timed(slower(1.07))).exit_status == 0


def test_one_disturbed_process_neither_alarms_nor_hides_a_slowdown():
    assert gate(timed(JITTER), timed([*JITTER[1:], 5])).exit_status == 0
    assert gate(timed([*JITTER[1:], 5]), timed(slower(1.25))).exit_status == 1


def test_many_samples_of_one_process_are_one_measurement():
    def side(ms):
        [step] = timed([ms]).timings
        process = step.processes[0].model_copy(update={"samples_ms": slower(ms) * 100})
        return timed([ms]).replace(timings=[step.model_copy(update={"processes": [process]})])

    found = gate(side(1), side(2))
    assert (found.exit_status, found.needed(time=True)) == (3, 10)


def test_noisy_times_are_inconclusive_and_ask_for_more_processes():
    noisy = [math.exp(25 * (each - 1)) for each in JITTER]
    found = gate(timed(noisy), timed(noisy[::-1]))
    assert found.exit_status == 3
    repeats = math.ceil(found.needed(time=True) / len(noisy))
    assert gate(timed(noisy * repeats), timed(noisy[::-1] * repeats)).exit_status == 0


@pytest.mark.parametrize("key", ["processor", "cores", "device"])
def test_times_from_other_hardware_are_not_comparable_but_quality_is(key):
    head = timed(slower(3), **{key: "other"})
    found = gate(timed(JITTER), head)
    assert found.exit_status == 0
    assert "not comparable" in found.warnings[0]
    worse = head.replace(trials=converging(5, 5, epoch=9).trials)
    assert names(gate(timed(JITTER), worse)) == {"steps to target"}
    assert gate(timed(JITTER).replace(trials=[]), head.replace(trials=[])).exit_status == 3


def test_a_changed_batch_size_is_timed_by_the_epoch():
    def side(batch_size, factor):
        steps = [timing(f"net/adam/bs={batch_size}", *slower(factor))]
        matrix = {"batch_size": batch_size, "seeds": 10}
        return made(lambda cell, seed: reaches(2), matrix, extra={"timings": steps})

    assert gate(side(16, 1), side(32, 1.5)).exit_status == 0
    assert names(gate(side(16, 1), side(32, 3))) == {"epoch time"}
