import os
from pathlib import Path

import numpy as np
import pytest
from support import tables

from harness.data.dataset import Dataset, Scaling, Split
from harness.data.targets import Classes, Quantities
from harness.suite.cells import Trial
from harness.suite.loading import suite_from_tables
from harness.training.backends import backend
from harness.training.engines.trainer import Trainer
from harness.training.plan import Draw, Job, Plan

# While tests are collected: it is too late once any of them has run an operation.
backend.configure(repeatable=True, own_code="HARNESS_TEST_ONE_THREAD" not in os.environ)


class Bench:
    """A worker's trainer, in this process, on 50 generated rows of which 37 train."""

    def __init__(self, shape=(6,), tokens=False, classes=3, weights=None, test=False, **parts):
        generator = np.random.default_rng(7)
        size = (50, *shape)
        x = generator.integers(0, 12, size) if tokens else generator.normal(size=size)
        score = x.reshape(50, -1)[:, :3] @ [1, -2, 0.5]
        if classes:
            y = np.argsort(np.argsort(score)) * classes // 50
            target = Classes(
                y, tuple("abcdef"[:classes]), "binary" if classes == 2 else "multiclass"
            )
        else:
            target = Quantities(300_000 + 40_000 * score)
        self.dataset = Dataset((x,), {"y": target}, "arrays")
        loaded = suite_from_tables("suite", tables(**parts), None)
        self.cells = loaded.cells
        self.trainer = Trainer(Plan(loaded.suite, Path.cwd(), self.dataset))
        self._weights, self._test = weights, test

    def draw(self, seed):
        rows = np.random.default_rng(seed).permutation(50)
        train, y = rows[:37], self.dataset.only_target.values
        scalings = {}
        if not self.dataset.only_target.classes:
            scalings = {"y": Scaling(y[train].mean(keepdims=True), y[train].std())}
        test = rows[37:] if self._test else None
        weights = {} if self._weights is None else {"y": self._weights}
        split = Split(seed, train, rows[37:], test, (Scaling(),), scalings, weights)
        criterion = self.trainer.plan.suite.criterion
        return Draw(split, criterion and criterion.bound)

    def blueprint(self):
        return self.trainer.blueprint(self.cells[0].model, self.draw(0).split)

    def train_one(self, engine, cell=0, seed=0):
        trial = Trial(self.cells[cell], seed)
        return self.trainer.train_one(Job([trial], {seed: self.draw(seed)}, engine, 0), trial)

    def train(self, engine, cell=0, seed=0):
        return self.train_one(engine, cell, seed)[0]

    def reused(self):
        """The last cell on seed 1, from a program that has trained the first on seed 0."""
        self.train("compiled", 0, seed=0)
        return self.train("compiled", -1, seed=1)


@pytest.fixture
def bench():
    return Bench
