import gc
import os
import subprocess
import sys

import pytest
from hypothesis import settings

from harness.options import Options
from harness.running.runner import Runner
from harness.suite.loading import load_suite, suite_from_tables
from harness.training.start_up import KerasLibrary
from harness.workers.devices import Runtime
from harness.workers.local import Pool

settings.register_profile("seeded", derandomize=True, max_examples=50, deadline=None)
settings.load_profile("seeded")

# Tests that train in this process get what a worker gets. No test may download.
RUNTIME = Runtime(os.environ.get("HARNESS_TEST_BACKEND", "tensorflow"))
os.environ.update(RUNTIME.environment(0, training=True))
os.environ["HARNESS_FASHION_MNIST_URL"] = "refused://tests"
os.environ.pop("GITHUB_STEP_SUMMARY", None)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test that starts workers or a command is slow, whatever it does with them."""
    for item in items:
        if {"pool", "command", "pytester"} & set(item.fixturenames):
            item.add_marker("slow")


def pytest_collection_finish():
    """Or the collector would walk TensorFlow's million objects again and again."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def store(tmp_path_factory, monkeypatch):
    """No test reuses another's trials."""
    folder = tmp_path_factory.mktemp("store")
    monkeypatch.setenv("HARNESS_STORE", str(folder))
    return folder


@pytest.fixture(scope="session")
def pool():
    """One worker for all tests, which spares each the import of TensorFlow."""
    with Pool(1, KerasLibrary(), runtime=RUNTIME) as pool:
        yield pool


@pytest.fixture(scope="session")
def run(pool):
    """Run a suite (a path, a built-in name or a dictionary) and return its Results."""

    def run(suite, seeds=None, **options):
        if isinstance(suite, dict):
            loaded = suite_from_tables("suite", suite, seeds)
        else:
            loaded = load_suite(suite, seeds)
        options = Options(**{"timing": False, "offline": True, "quiet": True} | options)
        with Runner(pool, options, lambda line: None) as runner:
            return runner.run([loaded]).results[0]

    return run


@pytest.fixture
def command(tmp_path):
    """Run `harness ARGUMENTS` as a user would, in the test's own folder."""

    def command(*arguments, **environment):
        return subprocess.run(
            [sys.executable, "-m", "harness", *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | environment,
            capture_output=True,
            text=True,
            timeout=300,
        )

    return command
