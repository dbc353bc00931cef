"""Timing the work that cannot be shed."""

import itertools

import numpy as np
import pytest

from cmacrt import Controller, InputError
from cmacrt.config import load_config
from cmacrt.runtime import budget


@pytest.mark.parametrize("rigid_body", [True, False])
@pytest.mark.parametrize("arm", ["arm", "fr3", "ur", "two_link"])
def test_the_synthetic_inputs_keep_each_shipped_arm_learning(arm, rigid_body):
    controller, causes = Controller.from_config(load_config(arm, {"memory.rigid_body": rigid_body})), []
    budget.disable_contact_detection(controller.state)
    warmup_count = budget.count_warmup_ticks(controller.config)
    for tick, arguments in enumerate(budget.make_synthetic_inputs(controller.config, 3000)):
        controller.step(*arguments)
        causes.append(controller.status.paused)
        assert tick != warmup_count or controller.state.learner.experience > 0
    assert set(causes[warmup_count:]) == {None}


def test_measuring_leaves_the_controller_unchanged():
    controller = Controller.from_config("two_link.yaml")
    initial_bytes = controller.arena.copy()
    assert budget.measure_required_us(controller) > 0 and np.array_equal(controller.arena, initial_bytes)


def test_interruptions_cause_no_refusal_but_a_slow_kind_of_tick_does(monkeypatch):
    def fake_tick_times(is_slow):
        ticks, timings = itertools.count(), {}

        def step(arena, *_):
            if id(arena) not in timings:  # Making a view of the state is slow.
                timings[id(arena)] = arena, budget.State(arena).timing
            timings[id(arena)][1].worst_ns = 9_000_000 if is_slow(next(ticks)) else 5000

        monkeypatch.setattr(budget, "compile_step", lambda: step)

    monkeypatch.setattr(budget, "_RETRY_DELAY_S", 0)
    controller = Controller.from_config(load_config("two_link.yaml", {"controller.budget_us": 10}))
    fake_tick_times(lambda tick: tick % 7 == 0)
    assert budget.measure_required_us(controller) == 5
    fake_tick_times(lambda tick: tick < 600)  # throughout the first attempt
    budget.check_budget(controller)
    fake_tick_times(lambda tick: tick % (budget.FRAME_SAMPLES * controller.state.learner.stride) == 0)
    with pytest.raises(InputError, match=r"takes 9,000.0 µs.*budget_us is 10 µs: lower memory"):
        budget.check_budget(controller)
