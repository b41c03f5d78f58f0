"""The plugin as a project outside the checkout meets it."""

import json
import sys
from xml.etree import ElementTree

import pytest
from handmade import DIVERGES, FAILS, made, reaches, timing

from harness import pytest_items
from harness.errors import InputError
from harness.reporting.writing import save_results
from harness.running.runner import Run
from harness.suite.loading import load_suite

PLUGIN = ("-p", "no:cacheprovider")
SMALL = ("--harness-jobs=1", "--harness-processes=1", "--harness-offline")
SLOW, FAST = "net/adam/lr=1e-06/bs=16", "net/adam/lr=0.05/bs=16"
SUITE = """
[task]
data = "wine"
[models.net]
layers = [{ type = "Dense", units = 3, activation = "softmax" }]
[matrix]
optimizer = "adam"
learning_rate = [1e-6, 0.05]
batch_size = 16
seeds = 2
epochs = 4
[criterion]
metric = "val_accuracy"
at_least = 0.9
[[check]]
name = "gets there"
where = { learning_rate = 0.05 }
min_converged = 0.5
[[check]]
name = "wishful"
where = { learning_rate = 1e-6 }
min_converged = 1
required = false
[[check]]
name = "too few seeds"
where = { learning_rate = 0.05 }
metric = "val_loss"
lower_than = { learning_rate = 1e-6 }
"""
IMPOSSIBLE = """
[[check]]
name = "impossible"
metric = "val_loss"
at_most = -1
"""


def curve(cell, seed):
    return reaches(2 if cell.id == FAST else None, 4)


@pytest.fixture
def project(pytester, monkeypatch):
    # pytest-benchmark would take the inner run for one of the outer run's workers.
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
    pytester.makefile(".toml", suite=SUITE)
    return pytester


@pytest.fixture
def launches(monkeypatch):
    """Results are made by hand in place of training. Lists each launch's cells and options."""

    class Launches(list):
        curve = staticmethod(curve)
        step_ms = (1.0, 2.0, 9.0)

    def launch(suites, options):
        [loaded] = suites
        seen.append(([cell.id for cell in loaded.cells], options))
        timings = [timing("net/adam/bs=16", *seen.step_ms)] if options.timing else []
        matrix = {"learning_rate": [cell.learning_rate for cell in loaded.cells], "seeds": 2}
        extra = {"suite": loaded.suite, "timings": timings}
        return Run([made(seen.curve, matrix | {"epochs": 4}, extra=extra)], {})

    seen = Launches()
    monkeypatch.setattr(pytest_items, "launch", launch)
    # Asking for the processor's details takes a second.
    monkeypatch.setattr("pytest_benchmark.plugin.get_cpu_info", dict)
    return seen


def test_a_real_run_passes_and_pytest_benchmark_reads_its_file(project):
    arguments = "suite.toml", "--benchmark-json=out.json", "--junitxml=out.xml"
    result = project.runpytest_subprocess(*PLUGIN, *arguments, *SMALL)
    result.assert_outcomes(passed=4, xfailed=1, skipped=1)
    slow, fast = json.loads((project.path / "out.json").read_text())["benchmarks"]
    assert (slow["name"], fast["fullname"]) == (SLOW, f"suite.toml::{FAST}")
    assert (slow["extra_info"]["converged"], slow["extra_info"]["steps_to_target"]) == (0, None)
    assert fast["extra_info"]["converged"] >= 1
    assert fast["extra_info"]["val_accuracy"] > slow["extra_info"]["val_accuracy"]
    cases = ElementTree.parse(project.path / "out.xml").iter("testcase")
    names = ["trials", "gets there", "wishful", "too few seeds", SLOW, FAST]
    assert [case.get("name") for case in cases] == names
    compared = project.run(sys.executable, "-m", "pytest_benchmark", "compare", "out.json")
    assert compared.ret == 0
    assert FAST in compared.stdout.str()


def test_xdist_workers_train_once_and_an_impossible_check_fails_with_its_figures(project):
    project.makefile(".toml", suite=SUITE + IMPOSSIBLE)
    loaded = load_suite("suite.toml")
    matrix = {"learning_rate": [1e-6, 0.05], "seeds": 2, "epochs": 4}
    save_results(made(curve, matrix, extra={"suite": loaded.suite}), project.path)
    project.makeconftest("""
        from pathlib import Path
        from types import SimpleNamespace

        def pytest_collection_finish():
            from harness import pytest_items
            from harness.results import records

            def launch(suites, options):
                with open("launches", "a") as file:
                    file.write("timed" if options.timing else "x")
                return SimpleNamespace(results=[records.read_results(Path())])

            pytest_items.launch = launch
    """)
    result = project.runpytest(*PLUGIN, "suite.toml", "-n2")
    result.assert_outcomes(passed=2, failed=1, xfailed=1, skipped=3)
    result.stdout.fnmatch_lines(
        [
            "does not hold: * median val_loss of 0.5. It is at most -1 in 0 of 2 seeds*",
            f"  {FAST}: seeds 2, diverged 0, converged 2, *val_accuracy 0.9500",
        ]
    )
    assert (project.path / "launches").read_text() == "x"


@pytest.mark.parametrize(
    ("arguments", "outcomes", "cells", "timed"),
    [
        ([], {"passed": 4, "xfailed": 1, "skipped": 1}, [SLOW, FAST], {SLOW, FAST}),
        (["-k", "gets"], {"passed": 1}, [FAST], set()),
        (["-k", "lr:0.05/"], {"passed": 1}, [FAST], {FAST}),
        (["--benchmark-only"], {"passed": 2, "skipped": 4}, [SLOW, FAST], {SLOW, FAST}),
        (["--benchmark-skip"], {"passed": 2, "xfailed": 1, "skipped": 3}, [SLOW, FAST], set()),
        (["--benchmark-disable"], {"passed": 2, "xfailed": 1, "skipped": 3}, [SLOW, FAST], set()),
        (["-p", "no:benchmark"], {"passed": 2, "xfailed": 1, "skipped": 1}, [SLOW, FAST], set()),
    ],
)
def test_one_launch_does_what_the_selection_needs(
    project, launches, arguments, outcomes, cells, timed
):
    project.runpytest(*PLUGIN, "suite.toml", *arguments).assert_outcomes(**outcomes)
    [(trained, options)] = launches
    assert (trained, options.timed_cells, options.timing) == (cells, timed, bool(timed))


def test_saved_rounds_are_the_measured_steps_and_a_slower_run_fails_the_comparison(
    project, launches
):
    project.runpytest(*PLUGIN, "suite.toml", "--benchmark-save=base", "--benchmark-save-data")
    [saved] = project.path.glob(".benchmarks/*/0001_base.json")
    stats = json.loads(saved.read_text())["benchmarks"][0]["stats"]
    assert (stats["data"], stats["median"]) == ([0.001, 0.002, 0.009], 0.002)
    compare = *PLUGIN, "suite.toml", "--benchmark-compare", "--benchmark-compare-fail=median:20%"
    assert project.runpytest(*compare).ret == 0
    launches.step_ms = (3.0, 3.0, 3.0)
    slower = project.runpytest(*compare)
    assert slower.ret != 0
    assert "Performance has regressed" in slower.stderr.str()


def test_an_error_in_a_trial_fails_every_item_about_its_cell(project, launches):
    launches.curve = lambda cell, seed: FAILS if (cell.id, seed) == (SLOW, 1) else reaches(1, 4)
    result = project.runpytest(*PLUGIN, "suite.toml")
    result.assert_outcomes(passed=2, failed=4)
    result.stdout.fnmatch_lines([f"{SLOW}: 1 of 2 trials ended in an error: out of memory"])


def test_where_every_trial_diverges_the_trials_fail_and_a_check_that_expects_it_passes(
    project, launches
):
    expected = '[[check]]\nname = "blows up"\nwhere = { learning_rate = 0.05 }\nmin_diverged = 1'
    project.makefile(".toml", suite=SUITE + expected)
    launches.curve = lambda cell, seed: DIVERGES
    result = project.runpytest(*PLUGIN, "suite.toml::trials")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["no trial trained to the end."])
    project.runpytest(*PLUGIN, "suite.toml", "-k", "blows").assert_outcomes(passed=1)


def test_a_choice_reaches_the_run_and_a_misspelt_one_is_refused(project, launches):
    project.runpytest(*PLUGIN, "suite.toml::trials", "--harness-engine=fit")
    [(_, options)] = launches
    assert (options.engine, options.backend, options.processes) == ("fit", "tensorflow", 3)
    result = project.runpytest(*PLUGIN, "suite.toml", "--harness-backend=jaks")
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines(['--harness-backend: no backend "jaks"*'])


@pytest.mark.parametrize("module", ["harness/__init__", "tests/harness"])
def test_a_project_keeps_its_own_harness_module_and_is_told_if_a_suite_needs_the_name(
    project, module
):
    test = "from harness import RIG\ndef test_rig(): assert RIG == 7"
    project.makepyfile(**{module: "RIG = 7", "tests/test_rig": test})
    project.runpytest_subprocess(*PLUGIN).assert_outcomes(passed=1)
    clash = project.runpytest_subprocess(*PLUGIN, "suite.toml", "tests", "--collect-only")
    assert clash.ret != 0
    assert ".py has the name of training-harness's package" in f"{clash.stdout}{clash.stderr}"


def test_bad_input_is_a_short_error(project, launches, monkeypatch):
    project.makefile(".toml", bad=SUITE.replace("epochs = 4", "epoch = 4"))
    result = project.runpytest(*PLUGIN, "bad.toml")
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines(["*ERROR collecting*", "bad.toml: matrix*"], consecutive=True)

    def refuse(*arguments):
        launches.append(arguments)
        raise InputError('no optimizer "adma".')

    monkeypatch.setattr(pytest_items, "launch", refuse)
    result = project.runpytest(*PLUGIN, "suite.toml")
    result.assert_outcomes(failed=6)
    result.stdout.fnmatch_lines(["*_ trials _*", 'no optimizer "adma".'], consecutive=True)
    assert len(launches) == 1


def test_a_folder_is_collected_beside_testpaths_and_collecting_trains_nothing(project, launches):
    project.makeini("[pytest]\ntestpaths = tests\nharness_suites = suites")
    project.makepyfile(**{"tests/test_own": "def test_own(): pass"})
    project.makefile(".toml", **{"suites/mine": SUITE + IMPOSSIBLE * 2})
    result = project.runpytest(*PLUGIN, "--collect-only", "-q")
    ids = [line for line in result.outlines if "::" in line]
    assert len(set(ids)) == 9
    assert {"tests/test_own.py::test_own", f"suites/mine.toml::{FAST}"} < set(ids)
    assert launches == []


def test_unused_it_collects_nothing_and_imports_nothing_heavy(project):
    project.makepyfile("""
        import sys

        def test_light():
            assert "pytest_training_harness" in sys.modules
            assert not {"numpy", "pydantic", "keras", "harness"} & set(sys.modules)
    """)
    project.runpytest_subprocess(*PLUGIN).assert_outcomes(passed=1)
    project.makefile(".toml", other="[task]\nname = 'build'")
    assert project.runpytest(*PLUGIN, "other.toml").ret == pytest.ExitCode.USAGE_ERROR
