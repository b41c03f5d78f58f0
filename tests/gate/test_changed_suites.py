"""Changes to a suite neither hide a regression nor invent one."""

from handmade import FAILS, TARGET, by_rate, made, reaches, timing

from harness.gate.verdict import compare


def status(base, head):
    return compare({"s": base}, {"s": head}).exit_status


def test_noise_that_swaps_cells_ranked_by_seconds_is_no_regression():
    def curve(cell, seed):
        epochs = 2 if cell.batch_size == 8 else 4
        return reaches(epochs, epochs)

    matrix, stop = {"batch_size": [8, 32], "seeds": 30}, TARGET | {"stop": True}
    results = made(curve, matrix, criterion=stop, rank={"by": "seconds"})

    def timed(slow_ms):
        steps = {"net/adam/bs=8": 1, "net/adam/bs=32": slow_ms}
        wobble = [1 + step / 300 for step in range(-5, 5)]
        return results.replace(
            timings=[timing(s, *(ms * w for w in wobble)) for s, ms in steps.items()]
        )

    assert status(timed(1.94), timed(2.06)) == 0


def test_adding_a_cell_that_holds_the_target_more_often_is_no_regression():
    old = [reaches(3)] * 15 + [[0.5, 0.95] + [0.5] * 8] * 15
    new = [reaches(3)] * 18 + [reaches(None)] * 12
    assert status(by_rate({0.1: old}), by_rate({0.1: old, 0.01: new})) == 0


def test_more_epochs_do_not_hide_slower_convergence():
    base = made(lambda _, seed: reaches(8 if seed < 27 else None), {"seeds": 30})
    head = made(lambda _, seed: reaches(8 if seed < 12 else 11, 13), {"seeds": 30, "epochs": 13})
    assert status(base, head) == 1


def test_two_runs_that_both_failed_throughout_do_not_pass():
    failed = made(lambda *_: FAILS)
    assert status(failed, failed) == 3


def test_a_named_test_metric_has_its_direction():
    def scoring(score):
        def curve(cell, seed):
            return {"val_accuracy": reaches(3), "test_accuracy": score + seed / 1000}

        return made(curve, {"seeds": 10}, compare={"metrics": {"test_accuracy": 0.02}})

    assert status(scoring(0.9), scoring(0.5)) == 1


def test_a_project_that_doubles_its_own_batch_size_is_judged_by_its_epoch():
    results = made(lambda cell, seed: reaches(3), {"batch_size": "own"})

    def timed(rows, ms):
        times = [ms * (1 + step / 300) for step in range(-5, 5)]
        return results.replace(timings=[timing("net/adam/bs=own", *times, batch_rows=rows)])

    assert status(timed(16, 1.0), timed(32, 1.6)) == 0
    assert status(timed(16, 1.0), timed(32, 3.0)) == 1
