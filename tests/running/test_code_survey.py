import pytest

from harness.running.code_survey import Survey


@pytest.fixture
def survey(tmp_path):
    def survey(files, source="m.py"):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
            (tmp_path / name).write_text(text)
        found = Survey(tmp_path)
        found.add_reference(source)
        return found

    return survey


@pytest.mark.parametrize(
    ("code", "culprit"),
    [
        ("def build(): return open('a').read()", "open|read"),
        ("import os\ndef build(): return os.environ['A']", "environ|os"),
        ("from os import getenv as g\nN = g('A')\ndef build(): pass", "os.getenv"),
        ("import numpy as np\ndef build(): return np.loadtxt('a')", "loadtxt"),
        ("from numpy import load as l\ndef build(): return l('a')", "numpy.load"),
        ("def build(m): m.load_weights('a.h5')", "load_weights"),
        ("import keras\ndef build(): return keras.applications.VGG16()", "applications"),
        ("def build(): return f()\ndef f():\n import yaml\n return yaml.x()", "yaml"),
        ("import os\ndef build(): return globals()['f']()\ndef f(): os.x", "os"),
        ("from pandas import *\ndef build(): pass", "pandas.*"),
        ("from other import f as g\ndef build(): g()", "other.py uses time"),
    ],
)
def test_code_that_may_read_something_else_is_doubted(survey, code, culprit):
    doubt = survey({"m.py": code, "other.py": "import time\ndef f(): time.time()"}).doubt("build")
    assert any(doubt.endswith(each) for each in culprit.split("|"))


def test_what_the_builder_never_runs_casts_no_doubt(survey):
    code = """
import os, keras
from pathlib import Path
@keras.saving.register_keras_serializable()
class Own(keras.Model):
    def train_step(self, data): return super().train_step(data)
def build(): return Own()
def fetch(): return Path(os.environ['A']).read_text()
if __name__ == "__main__":
    print(fetch())
"""
    found = survey({"m.py": code})
    assert (found.doubt("build"), found.has_effects) == (None, False)
    assert found.doubt("fetch")


@pytest.mark.parametrize("source", ["pkg/m.py", "pkg.m"])
def test_every_local_module_is_found_however_it_is_imported(survey, tmp_path, source):
    files = {
        "pkg/__init__.py": "",
        "pkg/m.py": "import json, keras\nfrom . import a\ndef f():\n from .deep.b import x",
        "pkg/a.py": "import plain.c",
        "pkg/deep/__init__.py": "",
        "pkg/deep/b.py": "from ..d import y",
        "pkg/d.py": "import keras\nkeras.config.set_floatx('float64')",
        "plain/c.py": "",
    }
    found = survey(files | {"pkg/unused.py": ""}, source)
    assert set(found.sources) == {tmp_path / name for name in files}
    assert found.has_effects
