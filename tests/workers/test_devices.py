import os

import pytest

from harness import InputError
from harness.training.start_up import KerasLibrary
from harness.workers.devices import Runtime, find_gpus
from harness.workers.local import start_pool


@pytest.fixture
def driver(tmp_path, monkeypatch):
    """A stand-in for nvidia-smi that lists two cards, which no backend can use."""
    program = tmp_path / "nvidia-smi"
    program.write_text("#!/bin/sh\necho '0, GPU-aaa, Card A'\necho '1, GPU-bbb, Card B, 80GB'\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    return program


@pytest.mark.parametrize(
    ("visible", "found"),
    [
        (None, {"GPU-aaa": "Card A", "GPU-bbb": "Card B, 80GB"}),
        ("1", {"1": "Card B, 80GB"}),
        ("GPU-aa,-1,1", {"GPU-aa": "Card A"}),
        ("", {}),
    ],
)
def test_only_visible_cards_count(driver, monkeypatch, visible, found):
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert find_gpus() == found


def test_each_worker_gets_one_card_and_takes_memory_as_needed():
    environment = Runtime("jax", ("0", "3")).environment(1, training=False)
    assert environment["CUDA_VISIBLE_DEVICES"] == "3"
    assert environment["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"


def test_asking_for_a_gpu_never_runs_on_the_cpu(driver):
    with pytest.raises(InputError, match=r"has a GPU \(Card A\), but tensorflow cannot use it"):
        start_pool("tensorflow", "gpu", 1, 1, KerasLibrary(own_code=False))
    driver.write_text("#!/bin/sh\nexit 9\n")
    with pytest.raises(InputError, match="no GPU was found"):
        start_pool("tensorflow", "gpu", 1, 1, KerasLibrary(own_code=False))


def test_an_unused_gpu_is_said_at_the_top_of_the_report(driver, command, tmp_path):
    cell = ["optimizer=sgd", "learning_rate=0.1", "batch_size=32"]
    options = [f"--where={term}" for term in cell]
    command("run", "wine", *options, "--seeds=1", "--no-timing", "--device=cpu")
    report = (tmp_path / "reports" / "wine" / "report.md").read_text(encoding="utf-8")
    assert "the machine has a GPU (Card A)" in report.split("\n## ")[0]
