import numpy as np
import pytest
from support import dense, tables

from harness import InputError

generator = np.random.default_rng(3)
X = generator.normal(size=(120, 4)).astype("float32")
Y = (X[:, 0] > 0).astype("int64") + (X[:, 1] > 0.5) + 1


def suite(loader, **parts):
    task = {"data": loader, "kind": "multiclass"}
    return tables(task, {"epochs": 4, "learning_rate": 0.1}, [dense(3)], **parts)


def loader_of(change_train=lambda data: data, change_validation=lambda data: data):
    x, y = X, Y

    def load():
        import tensorflow as tf

        rows = tf.data.Dataset.from_tensor_slices((x, y))
        return change_train(rows.take(90)), change_validation(rows.skip(90))

    return load


def test_a_batched_tf_data_set_gives_the_arrays_numbers_on_the_compiled_engine(run):
    arrays = {"x": X[:90], "y": Y[:90], "x_val": X[90:], "y_val": Y[90:]}
    [expected] = run(suite(arrays)).trials
    assert run(suite(lambda: arrays)).trials == [expected]
    batched = loader_of(lambda d: d.batch(7), lambda d: d.batch(10, drop_remainder=True))
    assert run(suite(batched)).trials == [expected]
    assert expected.engine == "compiled"


def augmenter():
    def augment(data):
        import tensorflow as tf

        noisy = data.map(lambda x, y: (x + tf.random.normal([4], 0, 0.05), y))
        return noisy.shuffle(90).batch(8).prefetch(2)

    return augment


def test_an_augmented_set_streams_repeatably_with_its_own_labels(run):
    results = run(suite(loader_of(augmenter())))
    [trial] = results.trials
    assert (trial.engine, trial.steps_per_epoch) == ("compiled", 6)
    assert "90 training rows are streamed" in results.notes[0]
    assert results.data.classes == ["1", "2", "3"]
    assert trial.final["val_accuracy"] > 0.6
    assert run(suite(loader_of(augmenter()))).trials == [trial]


def test_a_set_too_large_to_hold_leaves_only_a_sample_that_has_every_class(monkeypatch):
    import tensorflow as tf

    from harness.training import loaders

    monkeypatch.setattr(loaders, "RESIDENT_BYTES", 4000)
    monkeypatch.setattr(loaders, "_SAMPLE_BYTES", 1)
    labels = np.repeat([0, 1], [900, 100])
    train = tf.data.Dataset.from_tensor_slices((np.ones((1000, 3), "float32"), labels))
    parts, stream = loaders.read_parts({"train": train, "validation": train.take(5)})
    assert stream.rows == 1000
    assert len(parts["train"][0]) == 128 + 104 and set(parts["train"][1]) == {0, 1}


@pytest.mark.parametrize(
    ("loader", "message"),
    [
        (loader_of(lambda data: data.repeat()), "never ends"),
        (loader_of(lambda data: data.map(lambda x, y: x)), "pairs of inputs and labels"),
        (loader_of(change_validation=augmenter()), "validation: the rows differ"),
        (lambda: None, "returned NoneType"),
        (lambda: 1 / 0, "ZeroDivisionError"),
        ("absent.py:load", "no file"),
    ],
)
def test_a_bad_loader_is_refused(run, loader, message):
    with pytest.raises(InputError, match=f"task.data: .*{message}"):
        run(suite(loader))
