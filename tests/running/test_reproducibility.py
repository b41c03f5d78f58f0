from support import dense, tables

import harness


def test_a_trial_is_the_same_alone_in_a_matrix_and_with_any_number_of_workers(run):
    convolution = {"type": "Conv2D", "filters": 4, "kernel_size": 3, "kernel_regularizer": "l2"}
    rest = [{"type": "Flatten"}, {"type": "Dropout", "rate": 0.3}, dense(10, "softmax")]
    suite = tables(
        {"data": "digits"},
        {"optimizer": ["adagrad", "adam"], "learning_rate": [0.01, 0.1], "batch_size": [50, 128]},
        models={"cnn": {"layers": [convolution, *rest]}, "mlp": {"layers": rest}},
    )
    one_worker = run(suite, seeds=3).trials
    two_workers = harness.run(suite, seeds=3, jobs=2, timing=False, quiet=True).raw.trials
    assert one_worker == two_workers
    assert len({tuple(trial.history["loss"]) for trial in one_worker}) == 48

    last = {"optimizer": "adam", "learning_rate": 0.1, "batch_size": 128}
    for model in suite["models"]:
        [alone] = run(suite | {"matrix": suite["matrix"] | last | {"model": model}}).trials
        [among] = [t for t in one_worker if (t.cell, t.seed) == (alone.cell, 0)]
        assert alone.history == among.history
