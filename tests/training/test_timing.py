from types import SimpleNamespace

from harness.training.timing import StepClock


def test_tracing_warm_up_and_pauses_between_epochs_stay_out_of_the_samples():
    now = [0.0]
    clock = StepClock(lambda: now[0])
    model = SimpleNamespace(stop_training=False)
    clock.set_model(model)
    slow_start = [2.0, 0.04, 0.04, 0.04, 0.04]
    while not model.stop_training:
        clock.on_epoch_begin(0)
        for batch in range(8):
            clock.on_train_batch_begin(batch)
            now[0] += slow_start.pop(0) if slow_start else 0.008
        now[0] += 5
    timing = clock.timing("net", steps_per_call=4)
    assert (timing.first_step_ms, timing.warmup_steps) == (2000, 20)
    assert timing.samples_ms == [2.0] * 10
