"""A model's globals reach no other's trials, and a caller's settings reach its own objects."""

import importlib
import os
import py_compile
import sys
from pathlib import Path

import keras
import pytest
from support import dense, tables

import harness

pytestmark = pytest.mark.slow

SETS_GLOBALS = """
import keras
keras.config.set_dtype_policy("mixed_float16")

def build(input_shape, outputs):
    keras.config.set_epsilon(0.1)
    return keras.Sequential([keras.Input(input_shape), keras.layers.Dense(outputs, "softmax")])
"""
NETS = """
import functools, threading
import keras
from own_sizes import SIZES, Depth

BASE: int = 1
SHARED = {"lock": threading.Lock(), "extra": 0}

@functools.cache
def settings():
    return {"cached": 0}

def build(input_shape, outputs, more=0):
    import own_late
    more += settings()["cached"]
    units = BASE + SIZES["width"] + Depth.units + SHARED["extra"] + own_late.UNITS[0] + more
    layers = [keras.layers.Dense(units), keras.layers.Dense(outputs)]
    return keras.Sequential([keras.Input(input_shape), *layers])
"""


def width_of(results):
    [model] = results.models.values()
    return model.layers[0].output_shape[0]


def width_from_python(builder):
    suite = tables(models={"m": {"builder": builder}})
    return width_of(harness.run(suite, timing=False, quiet=True).raw)


def test_one_model_s_globals_reach_neither_its_sibling_nor_the_next_suite(run, tmp_path):
    (tmp_path / "sets.py").write_text(SETS_GLOBALS)
    plain = tables({"loss": "kl_divergence"})
    [alone] = run(plain).trials
    both = plain | {"models": {"sets": {"builder": f"{tmp_path}/sets.py:build"}} | plain["models"]}
    assert run(both).trials[1].history == alone.history
    assert run(plain).trials[0].history == alone.history


def test_models_in_two_folders_each_import_their_own_module_of_one_name(run, tmp_path):
    for units in (2, 7):
        (folder := tmp_path / f"v{units}").mkdir()
        (folder / "sizes.py").write_text(f"UNITS = {units}")
        (folder / "nets.py").write_text(
            "from keras import Sequential, layers\nfrom sizes import UNITS\n"
            "def build(shape, outputs): return Sequential([layers.Dense(UNITS), layers.Dense(3)])"
        )
    models = {name: {"builder": f"{tmp_path}/{name}/nets.py:build"} for name in ("v2", "v7")}
    sizes = [model.parameters for model in run(tables(models=models)).models.values()]
    assert sizes == [14 * 2 + 3 * 3, 14 * 7 + 8 * 3]


def test_a_global_that_one_trial_changes_is_new_for_the_next(run, tmp_path):
    (tmp_path / "counts.py").write_text(
        "SEEN = []\ndef rate(epoch):\n    SEEN.append(epoch)\n    return 0.1 / len(SEEN)\n"
        "def same(epoch): return 0.1 / (epoch + 1)"
    )

    def curves(name):
        callback = {"type": "LearningRateScheduler", "schedule": f"{tmp_path}/counts.py:{name}"}
        return [trial.history for trial in run(tables(callback=[callback]), seeds=2).trials]

    assert curves("rate") == curves("same")


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Modules that this process has imported, as a script would have."""
    (tmp_path / "own_nets.py").write_text(NETS)
    (tmp_path / "own_sizes.py").write_text('SIZES = {"width": 1}\nclass Depth:\n    units = 1')
    (tmp_path / "own_late.py").write_text("UNITS = (1,)")
    monkeypatch.syspath_prepend(tmp_path)
    yield [importlib.import_module(name) for name in ("own_nets", "own_sizes", "own_late")]
    for name in ("own_nets", "own_sizes", "own_late"):
        del sys.modules[name]


@pytest.mark.parametrize("by_name", [False, True])
def test_workers_run_a_module_as_the_caller_has_changed_it(project, by_name):
    nets, sizes, late = project
    nets.BASE, sizes.SIZES["width"], sizes.Depth.units, late.UNITS = 2, 4, 8, (16,)
    nets.SHARED["extra"], nets.build.__defaults__ = 32, (64,)
    nets.settings()["cached"] = 128
    assert width_from_python(f"{nets.__file__}:build" if by_name else nets.build) == 254


def test_a_file_that_is_named_counts_as_it_is_now_and_an_object_as_it_was_imported(project):
    nets = project[0]
    py_compile.compile(nets.__file__)
    Path(nets.__file__).write_text(NETS.replace("int = 1", "int = 100"))
    os.utime(nets.__file__, (0, 0))
    assert list(map(width_from_python, (f"{nets.__file__}:build", nets.build))) == [103, 4]


def test_the_caller_s_keras_settings_hold_for_its_objects_alone(run):
    def build(input_shape, outputs):
        import keras

        hidden = keras.layers.Dense(9 if keras.config.epsilon() == 0.125 else 2)
        return keras.Sequential([keras.Input(input_shape), hidden, keras.layers.Dense(outputs)])

    plain = tables({"loss": "kl_divergence"}, layers=[dense(3, "softmax")])
    expected, before = run(plain).trials, keras.config.epsilon()
    keras.config.set_epsilon(0.125)
    try:
        assert width_of(run(tables(models={"m": {"builder": build}}), from_python=True)) == 9
        assert run(plain, from_python=True).trials == expected
    finally:
        keras.config.set_epsilon(before)
