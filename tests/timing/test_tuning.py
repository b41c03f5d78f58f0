import ast

from handmade import timing

from harness.timing.tuning import Settings, candidates, search
from harness.workers.devices import Runtime

PLAIN = Settings()
ONEDNN = Settings((("TF_ENABLE_ONEDNN_OPTS", 1),))
XLA = Settings(changes=(("jit_compile", True),))
BOTH = Settings(ONEDNN.variables, XLA.changes)


def tried(runtime, step_ms=1, steps_per_epoch=1000, **settings):
    settings = {"XLA": "off", "steps_per_execution": "1", "dtype policy": "float32"} | settings
    found = candidates(timing("net", step_ms, settings=settings), runtime, steps_per_epoch, True)
    assert found[0] == PLAIN
    assert len(set(found)) == len(found)
    return dict(found[-1].variables + found[-1].changes)


def test_each_setting_is_tried_the_other_way_from_how_it_is_in_force():
    assert tried(Runtime(), oneDNN="on") == {
        "TF_ENABLE_ONEDNN_OPTS": 0,
        "TF_NUM_INTRAOP_THREADS": 1,
        "TF_NUM_INTEROP_THREADS": 1,
        "jit_compile": True,
        "steps_per_execution": 32,
    }
    assert tried(Runtime("jax"), XLA="on") == {"PJRT_NPROC": 1, "steps_per_execution": 32}
    assert tried(Runtime(gpus=("0",)), XLA="on") == {
        "jit_compile": False,
        "steps_per_execution": 32,
        "dtype_policy": "mixed_float16",
    }


def test_a_call_is_never_longer_than_an_epoch_or_than_helps():
    assert tried(Runtime(), steps_per_epoch=9)["steps_per_execution"] == 9
    assert "steps_per_execution" not in tried(Runtime(), step_ms=80)


def searched(screening, confirmation):
    rounds = iter([screening, confirmation])

    def measure(wanted, processes):
        times = next(rounds)
        noise = [1, 1.01, 1.03][:processes]
        return {
            step: {
                each: timing(step, *(times[each] * factor for factor in noise))
                for each in group
                if each in times
            }
            for step, group in wanted.items()
        }

    [tuning] = search({"net": [PLAIN, ONEDNN, XLA, BOTH]}, measure, processes=3)
    return tuning


def test_the_gain_is_measured_anew_and_a_setting_that_adds_little_is_left_out():
    tuning = searched({PLAIN: 9, ONEDNN: 2, XLA: 20, BOTH: 1.95}, {PLAIN: 8, ONEDNN: 4})
    assert tuning.lines == ONEDNN.lines
    assert (tuning.before.median_ms, tuning.after.median_ms, tuning.tried) == (8.08, 4.04, 3)


def test_a_winner_that_was_lucky_or_then_fails_is_not_recommended():
    assert searched({PLAIN: 9, XLA: 2}, {PLAIN: 8, XLA: 7.95}).lines == []
    assert searched({PLAIN: 9, XLA: 2}, {PLAIN: 8}).lines == []
    assert searched({}, {}).lines == []


def test_the_lines_to_paste_are_python_with_every_setting():
    changes = ("jit_compile", True), ("steps_per_execution", 8), ("dtype_policy", "mixed_float16")
    lines = Settings(ONEDNN.variables, changes).lines
    assert ast.unparse(ast.parse("\n".join(lines))).splitlines() == [
        "import os",
        "os.environ['TF_ENABLE_ONEDNN_OPTS'] = '1'",
        "keras.config.set_dtype_policy('mixed_float16')",
        "model.compile(optimizer, loss, metrics=metrics, jit_compile=True, steps_per_execution=8)",
    ]
