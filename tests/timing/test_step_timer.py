import importlib
import os
import sys

import pytest
from support import tables

from harness.options import Options
from harness.running.preparation import prepare
from harness.running.store import open_store
from harness.suite.loading import suite_from_tables
from harness.timing.step_timer import StepTimer
from harness.training.start_up import KerasLibrary
from harness.workers import local
from harness.workers.local import TimingProcesses


@pytest.fixture(scope="module")
def fresh(pool):
    with TimingProcesses(
        pool.runtime, KerasLibrary(own_code=False), {"TF_ENABLE_ONEDNN_OPTS": "0"}
    ) as fresh:
        yield fresh


def prepared_for(pool, suite):
    with open_store(None) as store:
        return prepare(suite_from_tables("suite", suite, None), pool, Options(engine="fit"), store)


def test_each_process_times_each_distinct_step_and_records_the_settings_in_force(pool, fresh):
    suite = tables(matrix={"learning_rate": [0.1, 0.01], "batch_size": [16, 500]})
    suite["models"]["net"]["steps_per_execution"] = 2
    prepared = prepared_for(pool, suite)
    timer = StepTimer(prepared.timed, prepared.loaded.cells, fresh)
    timer.measure_once()
    timer.measure_once()
    small, large = timer.timings()
    assert (small.step_id, small.batch_rows) == ("net/adam/bs=16", 16)
    assert (large.step_id, large.batch_rows) == ("net/adam/bs=500", prepared.data.rows["train"])
    assert len(small.process_medians_ms) == len(large.process_medians_ms) == 2
    assert small.settings["steps_per_execution"] == "2"
    if pool.runtime.backend == "tensorflow":
        assert (small.settings["oneDNN"], small.settings["XLA"]) == ("off", "off")


def test_a_step_that_raises_or_crashes_loses_no_other(pool, fresh, capfd):
    def build(input_shape, outputs, fault):
        import keras

        class Faulty(keras.Sequential):
            def fit(self, *arguments, **keywords):
                if fault == "crash":
                    os._exit(9)
                if fault == "raise":
                    raise MemoryError("too large")
                return super().fit(*arguments, **keywords)

        return Faulty([keras.Input(input_shape), keras.layers.Dense(outputs, "softmax")])

    model = {"builder": build, "arguments": {"fault": ["crash", "raise", "none"]}}
    prepared = prepared_for(pool, tables(models={"net": model}))
    crashes, raises, works = prepared.loaded.cells
    timer = StepTimer(prepared.timed, prepared.loaded.cells, fresh)
    timer.measure_once()
    assert [timing.step_id for timing in timer.timings()] == [works.step_id]
    assert timer.errors == {
        crashes.step_id: "its process exited with status 9",
        raises.step_id: "MemoryError: too large",
    }
    assert "Traceback" not in capfd.readouterr().err


def test_no_process_sees_what_an_earlier_one_did(fresh):
    def mark():
        before, os.environ["MARKED"] = "MARKED" in os.environ, "1"
        return before

    assert [fresh.call(mark), fresh.call(mark)] == [False, False]


def test_a_process_does_not_pay_for_the_libraries_that_read_data(fresh):
    def heavy_imports():
        importlib.import_module("harness.timing.step_timer")
        return {"sklearn", "pandas"} & sys.modules.keys()

    assert fresh.call(heavy_imports) == set()


def test_where_forking_is_unsafe_a_process_starts_from_nothing(pool, monkeypatch):
    monkeypatch.setattr(local, "can_fork", lambda runtime: False)
    with TimingProcesses(pool.runtime, KerasLibrary(own_code=False)) as fresh:
        assert fresh.call(os.getppid) == os.getpid()
