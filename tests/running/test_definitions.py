"""Keys, worked out without Keras."""

import importlib
import subprocess
import sys

import pytest
from support import tables

from harness import InputError
from harness.data.built_in import EMBEDDED
from harness.plan import Plan
from harness.running.definitions import Definitions
from harness.suite.loading import suite_from_tables

BUILDER = "import own_config\ndef build(input_shape, outputs): return own_config.UNITS"


@pytest.fixture
def define(tmp_path):
    """Each model's definition, for a suite in `tmp_path`."""

    def define(files=None, **parts):
        for name, text in (files or {}).items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        loaded = suite_from_tables("s", tables(**parts), None)
        found = Definitions(Plan(loaded.suite, tmp_path, EMBEDDED["wine"]()))
        return [found.of_program(cell) for cell in loaded.cells]

    yield define
    for name in ("own_config", "own_nets"):
        sys.modules.pop(name, None)


def test_a_function_from_python_is_keyed_by_the_modules_that_it_really_imports(
    define, tmp_path, monkeypatch
):
    files = {"own_config.py": "", "x/own_config.py": "UNITS = [4]", "x/own_nets.py": BUILDER}
    define(files)
    monkeypatch.syspath_prepend(tmp_path / "x")
    models = {"net": {"builder": importlib.import_module("own_nets").build}}
    [before] = define(models=models)
    assert before.doubt is None
    assert define({"x/own_config.py": "UNITS = [5]"}, models=models) != [before]


def test_a_value_that_workers_would_not_see_is_refused(define, tmp_path, monkeypatch):
    define({"own_config.py": "UNITS = 4", "own_nets.py": BUILDER})
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("own_config").UNITS = 100
    with pytest.raises(InputError, match=r"own_config\.UNITS is 100 here"):
        define(models={"net": {"builder": "own_nets.py:build"}})


def test_two_modules_of_one_name_are_refused(define):
    files = {f"{v}/{name}.py": BUILDER for v in "ab" for name in ("own_config", "own_nets")}
    with pytest.raises(InputError, match='both imported as "own_config"'):
        define(files, models={v: {"builder": f"{v}/own_nets.py:build"} for v in "ab"})


def test_an_import_s_effects_bear_on_the_other_models(define):
    models = tables()["models"] | {"own": {"builder": "m.py:build"}}
    plain, _ = define({"m.py": "def build(): return 1"}, models=models)
    assert define({"m.py": "def build(): return 2"}, models=models)[0] == plain
    effect = "import keras\nkeras.config.set_dtype_policy({})"
    changed, _ = define({"m.py": effect.format("'float64'")}, models=models)
    assert changed.key != plain.key and changed.doubt is None
    assert define({"m.py": effect.format("open('a')")}, models=models)[0].doubt


def test_a_saved_model_s_content_counts_and_a_callback_s_log_does_not(define, tmp_path):
    parts = {
        "models": {"net": {"file": "m.keras"}},
        "callback": [{"type": "c.py:Log", "file": str(tmp_path / "log")}],
    }
    before = define({"m.keras": "a", "c.py": "", "log": "1"}, **parts)
    assert define({"log": "12"}, **parts) == before
    assert define({"m.keras": "b"}, **parts) != before


def test_a_script_s_class_has_the_same_key_in_the_next_process(tmp_path):
    script = f"""
from pathlib import Path
from harness.plan import Plan
from harness.running.definitions import Definitions
from harness.suite.loading import suite_from_tables
class Own:
    def call(self): return 1
loaded = suite_from_tables("s", {tables()} | {{"models": {{"a": {{"builder": Own}}}}}}, None)
print(Definitions(Plan(loaded.suite, Path.cwd(), None)).of_program(loaded.cells[0]).key)
"""
    first, second = (subprocess.check_output([sys.executable, "-c", script]) for _ in range(2))
    assert first == second


def test_a_closure_s_values_count(define):
    def key(flag):
        return define(models={"net": {"builder": lambda input_shape, outputs: flag}})[0].key

    assert len({key(True), key(True), key(False), key(None), key(1)}) == 4
