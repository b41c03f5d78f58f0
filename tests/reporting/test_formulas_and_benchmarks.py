"""benchmark.json, and the conformance table."""

import json
import math

import pytest
from handmade import by_rate, reaches, timing
from pytest_benchmark.storage.file import FileStorage

from harness.errors import InputError
from harness.reporting.summary import conforms, render_short
from harness.reporting.writing import (
    render_again,
    require_writable,
    save_results,
    write_run,
    write_summary,
)
from harness.results.records import Conformance, read_results

UNTIMED = by_rate({0.1: [reaches(2)] * 3, 0.01: [reaches(None)] * 3})
TIMED = UNTIMED.replace(timings=[timing("net/adam/bs=16", 1, 9, 2)])


def test_benchmarks_are_the_saved_timings_and_go_with_them(tmp_path):
    file = tmp_path / "made" / "benchmark.json"
    save_results(TIMED, file.parent)
    write_run(TIMED, file.parent)
    written = file.read_bytes()
    good, bad = FileStorage(tmp_path, logger=None).load_benchmarks(file)
    assert (good["name"], good["median"], good["rounds"]) == ("net/adam/lr=0.1/bs=16", 0.002, 3)
    assert good["extra_info"]["seconds_to_target"] == 0.04
    assert (good["extra_info"]["converged"], bad["extra_info"]["steps_to_target"]) == (3, None)
    assert json.loads(written)["machine_info"] == TIMED.environment
    render_again([file.parent])
    assert file.read_bytes() == written
    write_run(UNTIMED, file.parent)
    assert not file.exists()


def test_another_benchmark_json_is_never_replaced(tmp_path):
    save_results(TIMED, tmp_path / "made")
    (tmp_path / "made" / "benchmark.json").write_text('{"benchmarks": []}')
    with pytest.raises(InputError, match=r"benchmark\.json: is not the harness's"):
        require_writable(tmp_path, ["made"])
    with pytest.raises(InputError, match=r"benchmark\.json: is not the harness's"):
        render_again([tmp_path])


def measured(error):
    return UNTIMED.replace(conformance=[Conformance(formula="Adam", error=error, tolerance=1e-4)])


def test_the_table_stands_once_in_the_summary_and_survives_rendering_again(tmp_path):
    results = measured(2e-7)
    for name in ("made", "other"):
        save_results(results.replace(name=name), tmp_path / name)
    write_summary(tmp_path, {}, {})
    (tmp_path / "README.md").unlink()
    render_again([tmp_path / "made", tmp_path])
    for name in ("README.md", "summary.md"):
        assert (tmp_path / name).read_text().count("| Adam | 2e-07 | 1e-04 | agrees |") == 1


@pytest.mark.parametrize("error", [0.01, math.nan])
def test_a_departure_is_in_the_heading(tmp_path, error):
    save_results(measured(error), tmp_path)
    results = read_results(tmp_path)
    assert not conforms([results])
    heading, rest = render_short({"made": results}, {}).split("\n", 1)
    assert "❌" in heading
    assert "departs from the formulas of Adam" in rest
