"""Whether the work that cannot be shed fits the budget on this machine."""

import math
import time

import numpy as np

from cmacrt.compiler.arena import copy_block
from cmacrt.config import Config
from cmacrt.control.controller import Controller
from cmacrt.control.entry import compile_step
from cmacrt.control.frame import request_reset
from cmacrt.control.tick import State
from cmacrt.errors import InputError
from cmacrt.estimation.contact import COMMIT_DELAY_S
from cmacrt.learning.inputs import POSITION, Array, compute_input_scales
from cmacrt.learning.learner import FRAME_SAMPLES

_ATTEMPT_COUNT = 4
_RETRY_DELAY_S = 0.1  # for whatever disturbed an attempt to pass
_FRAME_COUNT = 25  # learner frames that are timed in each attempt
_SETTLING_S = 0.25  # of motion, before the filters have settled


def make_synthetic_inputs(config: Config, tick_count: int) -> Array:
    """Arguments for `step` with no arm, (ticks, 5, joints): sines, tracked with a little noise.

    They obey no dynamics, so a controller keeps learning them only after `disable_contact_detection`.
    """
    robot, rng = config.robot, np.random.default_rng(0)
    low, high, joint_count = np.array(robot.min_position), np.array(robot.max_position), len(robot.joints)
    amplitude = np.minimum(0.3 * (high - low), 1 / compute_input_scales(config)[POSITION])
    omega = np.minimum(0.5 * np.array(robot.max_velocity) / amplitude, 3.0) * rng.uniform(0.5, 1, joint_count)
    phase = omega * np.arange(tick_count)[:, None] / config.controller.rate_hz + rng.uniform(0, 6, joint_count)
    q, qd = (low + high) / 2 + amplitude * np.sin(phase), amplitude * omega * np.cos(phase)
    noise = 1e-5 * amplitude * rng.standard_normal((2, tick_count, joint_count))
    return np.stack([q + noise[0], qd + 10 * noise[1], q, qd, -amplitude * omega**2 * np.sin(phase)], axis=1)


def disable_contact_detection(state: State) -> None:
    """Only for timing a state that is then discarded. The detector still runs, but never reports a contact."""
    state.adaptation.detector.gate = state.adaptation.startup_time = math.inf
    state.adaptation.max_external_torque[:] = math.inf


def count_warmup_ticks(config: Config) -> int:
    """The ticks after a reset until the learner does all of its work."""
    return max(80, round((_SETTLING_S + COMMIT_DELAY_S) * config.controller.rate_hz))


def measure_required_us(controller: Controller) -> float:
    """The time of the slowest kind of tick, without experience replay. It is measured on a copy."""
    state, step, config = copy_block(State, controller.arena), compile_step(), controller.config
    frame, timing, tau = state.frame, state.timing, np.empty(len(config.robot.joints))
    frame.saving = state.recorder = 0
    disable_contact_detection(state)
    request_reset(frame, np.empty(0))
    warmup_count, frame_length = count_warmup_ticks(config), FRAME_SAMPLES * state.learner.stride
    durations_ns = []
    for arguments in make_synthetic_inputs(config, warmup_count + _FRAME_COUNT * frame_length):
        frame.has_replay_count, frame.replay_count, timing.worst_ns = 1, 0, 0
        step(state.arena, *arguments, tau)
        durations_ns.append(timing.worst_ns)
    # A tick's work depends on its index in the learner's frame. The median at each index ignores interruptions.
    return 1e-3 * float(np.median(np.reshape(durations_ns[warmup_count:], (-1, frame_length)), axis=0).max())


def describe_budget_overrun(config: Config, required_us: float) -> str | None:
    """The problem and its remedy if `required_us` exceeds the budget or the period, and otherwise None."""
    allowed_us = min(config.controller.budget_us or math.inf, 1e6 / config.controller.rate_hz)
    if required_us <= allowed_us:
        return None
    if allowed_us == config.controller.budget_us:
        limit, remedy = "controller.budget_us", "raise controller.budget_us"
    else:
        limit, remedy = "the period", "lower controller.rate_hz"
    keys = "memory.tilings" if config.memory.rigid_body else "memory.terms or memory.tilings"
    return (
        f"the required work of a tick takes {required_us:,.1f} µs on this machine, and {limit} is {allowed_us:g} µs: "
        f"lower {keys} (in a new memory), or {remedy}"
    )


def check_budget(controller: Controller) -> None:
    """Raise InputError for a controller that would overrun its budget however much work it shed."""
    required_us = math.inf
    for _ in range(_ATTEMPT_COUNT):
        required_us = min(required_us, measure_required_us(controller))
        if not (cause := describe_budget_overrun(controller.config, required_us)):
            return
        time.sleep(_RETRY_DELAY_S)
    raise InputError(f"the loop was not started: {cause}")
