"""Suites made of random parts: `auto` gives `fit`'s numbers, and a warm store a fresh run's.

HARNESS_TEST_SUITES sets how many are tried.
"""

import json
import os
import random
import shutil
from pathlib import Path

import pytest
from support import tables

LAYERS = ["tracked", "drawn", "untracked", "rare", "global", "dropout", "noisy", "norm"]
OPTIMIZERS = [
    *("{}:warm", "{}:by_rate", "{}:averaged", "adam"),
    {"type": "SGD", "schedule": {"type": "ExponentialDecay", "decay_steps": 4, "decay_rate": 0.5}},
]
LOSSES = ["{}:pooled", "mse", "{}:tilted"]
DATA = [
    {"data": "price"},
    {"data": "{}:augmented", "kind": "custom"},
    {"data": "price"},
    {"data": "{}:augmented", "kind": "regression"},
]
CALLBACKS = [
    *([], [], []),
    [{"type": "LearningRateScheduler", "schedule": "{}:halve"}],
    [{"type": "EarlyStopping", "min_delta": 1e9, "restore_best_weights": True}],
]


def figures(results):
    return {
        (trial.cell, trial.seed, name, epoch): value
        for trial in results.trials
        for name, values in (trial.history | {"final": list(trial.final.values())}).items()
        for epoch, value in enumerate(values)
    }


@pytest.mark.parametrize("number", range(int(os.environ.get("HARNESS_TEST_SUITES", 4))))
def test_auto_is_fit_and_a_warm_store_is_a_fresh_run(run, store, tmp_path, number):
    draw = random.Random(number)
    code = shutil.copy(Path(__file__).with_name("generated_project.py"), tmp_path)
    settings = {name: draw.uniform(0.2, 0.6) for name in ("layer", "start", "optimizer", "loss")}
    settings["callback"] = 0.5
    # Each part comes in turn, so that a few suites cover many.
    parts = [LAYERS[2 * number % len(LAYERS)], LAYERS[(2 * number + 1) % len(LAYERS)]]
    optimizer = OPTIMIZERS[number % len(OPTIMIZERS)]
    callbacks = CALLBACKS[(number + number // 5) % len(CALLBACKS)]
    if callbacks and "schedule" in callbacks[0]:
        optimizer = draw.choice(["{}:by_rate", "adam"])
    loss = draw.choice(LOSSES)
    data = DATA[(number + number // 4) % len(DATA)]

    def ran(order, seeds=3, **options):
        (tmp_path / "settings.json").write_text(json.dumps(settings))
        suite = tables(
            data | {"loss": loss},
            {"optimizer": optimizer, "learning_rate": [0.01, 0.03][::order], "batch_size": 150},
            models={"m": {"builder": "{}:build", "arguments": {"part": parts[::order]}}},
            callback=callbacks,
        )
        results = run(json.loads(json.dumps(suite).replace("{}", str(code))), seeds, **options)
        assert not [trial.error for trial in results.trials if trial.is_broken]
        return figures(results)

    ran(1, seeds=2, store=store)
    edited = draw.choice(sorted(settings))
    settings[edited] *= 1.25
    warm = ran(-1, store=store)
    assert warm == ran(1)
    assert warm == pytest.approx(ran(1, engine="fit"), rel=1e-4)
