"""Each suite in examples/ gives the numbers of the plain script beside it."""

import runpy
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

EXAMPLES = sorted(path.parent for path in (Path(__file__).parents[1] / "examples").glob("*/*.toml"))


def in_the_order_of_seed_0(fit):
    """Makes `fit` shuffle arrays as docs/engines.md says. Nothing else of a script is changed."""

    def fit_in_order(model, x, y=None, *, sample_weight=None, batch_size=32, shuffle=True, **rest):
        data = keras.utils.pack_x_y_sample_weight(x, y, sample_weight)
        first = keras.tree.flatten(data)[0]
        # A builder's own `fit`, of a teacher, runs in the harness as it is.
        is_main = sys._getframe(1).f_code.co_name == "main"
        if not (shuffle and is_main and hasattr(first, "shape")):
            given = {"sample_weight": sample_weight, "batch_size": batch_size, "shuffle": shuffle}
            return fit(model, x, y, **given, **rest)
        import tensorflow as tf

        def batches():
            for epoch in range(rest["epochs"]):
                order = np.random.default_rng([0, epoch]).permutation(len(first))
                for start in range(0, len(first), batch_size):
                    rows = order[start : start + batch_size]
                    yield keras.tree.map_structure(lambda a, r=rows: tf.gather(a, r), data)

        data = keras.tree.lists_to_tuples(data)
        spec = keras.tree.map_structure(
            lambda a: tf.TensorSpec((None, *a.shape[1:]), a.dtype), next(batches())
        )
        stream = tf.data.Dataset.from_generator(batches, output_signature=spec)
        steps = -(-len(first) // batch_size)
        sizes = {"steps_per_epoch": steps, "validation_batch_size": batch_size}
        return fit(model, stream, shuffle=False, **sizes, **rest)

    return fit_in_order


@pytest.mark.parametrize("folder", EXAMPLES, ids=lambda folder: folder.name)
def test_a_suite_gives_the_numbers_of_its_plain_script(folder, run, monkeypatch):
    monkeypatch.setattr(keras.Model, "fit", in_the_order_of_seed_0(keras.Model.fit))
    expected = {}
    for history in keras.tree.flatten(runpy.run_path(str(folder / "project.py"))["main"]()):
        for name, values in history.history.items():
            expected.setdefault(name, []).extend(values)
    results = run(folder / "suite.toml", seeds=1)
    [trial] = results.trials
    assert results.data.kind == "custom"
    assert trial.error is None
    assert trial.engine == "compiled", results.notes
    assert {name for name in trial.history if not name.startswith("train_")} == set(expected)
    for name, values in expected.items():
        assert trial.history[name] == pytest.approx(values, rel=2e-4, abs=1e-6), name
