import os
import subprocess
import sys
import tempfile

from harness.common.folders import scratch_folder

KILLED = """
import os
from harness.common.folders import scratch_folder
with scratch_folder() as folder:
    (folder / "rows").write_text("private")
    os.kill(os.getpid(), 9)
"""


def test_the_next_run_removes_what_a_killed_one_left_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (other := tmp_path / "harness-notes").mkdir()
    with scratch_folder() as live:
        environment = os.environ | {"TMPDIR": str(tmp_path)}
        subprocess.run([sys.executable, "-c", KILLED], env=environment, check=False)
        assert len(list(tmp_path.glob("*/rows"))) == 1
        with scratch_folder() as new:
            assert set(tmp_path.iterdir()) == {other, live, new}
    assert list(tmp_path.iterdir()) == [other]
