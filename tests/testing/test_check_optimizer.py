from functools import partial

import pytest
from keras import ops, optimizers

from harness import InputError
from harness.testing import PropertyError, check_optimizer, formulas

quickly = partial(check_optimizer, max_examples=4)
SLOW = ["downhill", "order of variables", "config"]


@pytest.mark.parametrize(
    "optimizer",
    [
        "sgd",
        optimizers.SGD(0.1, momentum=0.5),
        optimizers.SGD(0.1, momentum=0.5, nesterov=True),
        optimizers.RMSprop,
        optimizers.RMSprop(0.1, rho=0.8, momentum=0.5, centered=True),
        lambda: optimizers.Adam(0.1, beta_1=0.5),
        optimizers.Adam(0.1, beta_2=0.5, amsgrad=True),
        optimizers.Adagrad(0.1),
    ],
)
def test_built_in_optimizers_follow_their_rules(optimizer):
    assert quickly(optimizer, skip=SLOW) == ["finite", "reference"]


def test_weight_decay_is_not_held_to_adams_rule_and_the_instance_is_left_alone():
    optimizer = optimizers.AdamW(0.1, weight_decay=0.1)
    assert quickly(optimizer) == ["finite", *SLOW]
    assert not optimizer.built


class Uncorrected(optimizers.Adam):
    def update_step(self, gradient, variable, learning_rate):
        step = ops.cast(self.iterations + 1, "float32")
        correction = ops.sqrt(1 - self.beta_2**step) / (1 - self.beta_1**step)
        super().update_step(gradient, variable, learning_rate / correction)


class Plain(optimizers.Optimizer):
    def __init__(self, learning_rate=0.1, rule=lambda gradient: gradient, **rest):
        super().__init__(learning_rate, **rest)
        self.rule = rule

    def update_step(self, gradient, variable, learning_rate):
        self.assign_sub(variable, learning_rate * self.rule(gradient))


class SharedMomentum(Plain):
    velocity = 0.0

    def update_step(self, gradient, variable, learning_rate):
        self.velocity = self.velocity / 2 + gradient
        super().update_step(self.velocity, variable, learning_rate)


@pytest.mark.parametrize(
    ("optimizer", "reference", "broken"),
    [
        (Uncorrected(0.01), None, "reference"),
        (Plain, partial(formulas.sgd, learning_rate=0.2), "reference"),
        (partial(Plain, rule=lambda g: g / ops.abs(g)), None, "finite"),
        (partial(Plain, rule=lambda g: -g), None, "downhill"),
        (SharedMomentum, None, "order of variables"),
        (partial(Plain, rule=lambda g: 2 * g), None, "config"),
    ],
)
def test_a_planted_fault_is_named_with_one_step(optimizer, reference, broken):
    with pytest.raises(PropertyError, match=f'"{broken}"') as caught:
        quickly(optimizer, reference=reference)
    assert len(caught.value.example.gradients) == 1


@pytest.mark.parametrize("optimizer", ["adma", 3, lambda: "adam"])
def test_what_is_no_optimizer_is_refused(optimizer):
    with pytest.raises(InputError, match="optimizer: "):
        check_optimizer(optimizer)


def test_a_rule_that_mixes_a_tensors_elements_is_caught():
    class Mixing(optimizers.SGD):
        def update_step(self, gradient, variable, learning_rate):
            total = ops.ones_like(gradient) * ops.sum(gradient)
            super().update_step(total, variable, learning_rate)

    with pytest.raises(PropertyError, match="reference"):
        check_optimizer(Mixing, max_examples=6)


def test_an_instance_whose_copy_would_be_another_optimizer_is_refused():
    class Signed(optimizers.SGD):
        def __init__(self, sign=1, **settings):
            super().__init__(**settings)
            self.sign = sign

    with pytest.raises(InputError, match="loses sign = -1"):
        check_optimizer(Signed(sign=-1))


def test_a_schedule_is_not_given_to_a_reference_as_its_rate():
    scheduled = optimizers.SGD(optimizers.schedules.ExponentialDecay(0.1, 1, 0.5))
    with pytest.raises(InputError, match="the optimizer has a schedule"):
        check_optimizer(scheduled, reference=formulas.sgd)
