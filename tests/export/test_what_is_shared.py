"""An export is made to be given away. These use real workers, since imports are observed."""

import importlib
import json
import runpy
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
from support import tables

import harness
from harness.api import Result

FILES = {
    "settings.py": 'PASSWORD = "hunter2"\n',
    "sizes.py": "WIDTH = 4\n",
    "rates.py": "FACTOR = 0.5\n",
    "loader.py": """
import numpy as np
import rates, settings, sizes

def load():
    x = np.random.default_rng(0).normal(size=(60, 3))
    return x, np.where(x[:, 0] > 0, "high", "low")
""",
    "parts/noisy.py": """
import ctypes
import keras

print("from Python")
ctypes.CDLL(None).write(1, b"from C\\n", 7)

class Twice(keras.layers.Layer):
    def call(self, x):
        return 2 * x
""",
    "my-net.py": """
import keras
from parts.noisy import Twice

def build(shape, outputs, cache):
    import sizes
    hidden = keras.layers.Dense(sizes.WIDTH)
    return keras.Sequential([keras.Input(shape), hidden, Twice(), keras.layers.Dense(outputs)])

def slower(epoch, rate):
    import rates
    return rate * rates.FACTOR
""",
    "suite.toml": """
task.data = "loader.py:load"
models.net = { builder = "my-net.py:build", arguments = { cache = "ELSEWHERE/cache" } }
matrix = { optimizer = "sgd", learning_rate = 0.1, batch_size = 16, epochs = 2, seeds = 1 }
callback = [
  { type = "LearningRateScheduler", schedule = "my-net.py:slower" },
  { type = "CSVLogger", filename = "ELSEWHERE/logs/{trial}.csv" },
]
""",
}


@pytest.fixture(scope="module")
def exported(run, tmp_path_factory):
    top = tmp_path_factory.mktemp("private")
    project = top / "project"
    (project / "parts").mkdir(parents=True)
    for name, text in FILES.items():
        (project / name).write_text(text.replace("ELSEWHERE", str(top)))
    manifest = Result(run(project / "suite.toml"), project).export(top / "model")
    shutil.rmtree(project)
    return top / "model", manifest


def test_an_export_holds_and_lists_only_the_code_that_the_model_or_script_imports(exported):
    out, manifest = exported
    copied = sorted(path.relative_to(out).as_posix() for path in out.glob("code/**/*.py"))
    needed = ["own_0/my-net.py", "parts/noisy.py", "rates.py", "sizes.py"]
    assert copied == [f"code/{name}" for name in needed]
    assert str(manifest).split()[-4:] == copied
    assert "may lack" not in str(manifest)


def test_an_export_holds_no_rows_and_its_script_says_how_to_get_them(exported):
    out, _ = exported
    assert not list(out.rglob("*.npz"))
    with pytest.raises(SystemExit, match="--with-data"):
        runpy.run_path(str(out / "retrain" / "train.py"))


def test_an_export_names_no_path_outside_the_project(exported):
    out, _ = exported
    script = (out / "retrain" / "train.py").read_text()
    assert out.parent.name not in script + (out / "export.json").read_text()
    assert "cache='<outside>/cache'" in script and "filename='retrained.csv'" in script


def test_predict_prints_csv_alone_and_calls_scores_scores(exported, command, tmp_path):
    out = shutil.copytree(exported[0], tmp_path / "model")
    saved = json.loads((out / "export.json").read_text())
    next(iter(saved["targets"].values()))["meaning"] = "scores"
    (out / "export.json").write_text(json.dumps(saved))
    np.save(tmp_path / "x.npy", np.ones((2, 3)))
    done = command("predict", out, "x.npy")
    assert done.stdout.splitlines()[0] == "prediction,score(high),score(low)", done.stderr
    assert len(done.stdout.splitlines()) == 3
    assert "from Python" in done.stderr and "from C" in done.stderr


def test_a_header_is_no_formula_in_predictions(monkeypatch, tmp_path):
    from harness.export import predicting

    frame = pd.DataFrame({"=A1": ["@b", "-1"], "prediction": [-2.0, 9.0]})
    monkeypatch.setattr(predicting, "predict", lambda *_: frame)
    predicting.write_predictions(tmp_path, tmp_path, tmp_path / "p.csv")
    assert (tmp_path / "p.csv").read_text() == "'=A1,prediction\n'@b,-2\n-1,9\n"


CAPPED = """
import json, pathlib, keras
CONFIG = json.loads(pathlib.Path(__file__).with_name("capped.json").read_text())

class Capped(keras.layers.Layer):
    def call(self, x):
        return x * CONFIG["cap"]

def build(input_shape, outputs):
    return keras.Sequential([keras.Input(input_shape), keras.layers.Dense(outputs), Capped()])
"""


@pytest.mark.slow
def test_an_export_names_the_files_that_it_lacks_and_refuses_settings_that_it_would_lose(
    tmp_path, monkeypatch
):
    (tmp_path / "capped.py").write_text(CAPPED)
    (tmp_path / "capped.json").write_text('{"cap": 2}')
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("capped")
    monkeypatch.setitem(sys.modules, "capped", sys.modules.pop("capped"))
    result = harness.run(tables(models={"m": module.build}), timing=False, quiet=True)
    manifest = result.export(tmp_path / "model")
    assert manifest.code == ["code/capped.py"]
    assert "copy it to code/capped.json" in str(manifest)
    module.CONFIG["cap"] = 9
    with pytest.raises(harness.InputError, match="gives other answers than it was trained to"):
        result.export(tmp_path / "other")
    assert not (tmp_path / "other").exists()
