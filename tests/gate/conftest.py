import os
import subprocess

import pytest


class Repository:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(exist_ok=True)
        self.git("init", "--quiet")

    def git(self, *arguments):
        author = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        return subprocess.run(
            ["git", *author, "-c", "protocol.file.allow=always", *arguments],
            cwd=self.folder,
            env=os.environ | {"GIT_CONFIG_GLOBAL": os.devnull},
            check=True,
            capture_output=True,
            text=True,
        ).stdout.strip()

    def write(self, files):
        for name, content in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(content)

    def commit(self, files):
        self.write(files)
        self.git("add", "--all")
        self.git("commit", "--quiet", "--message", "A change")

    def snapshot(self):
        """Every file, those of .git included."""
        return {path: path.read_bytes() for path in self.folder.rglob("*") if path.is_file()}

    def beside(self, name):
        return Repository(self.folder.with_name(name))


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "project")
