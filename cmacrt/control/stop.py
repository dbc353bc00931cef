"""The command after a fault.

With good readings, the config's gains hold a position just ahead of the arm, and the model bears its static load.

With bad ones nothing is fed back. The model bears the static load at the position to which the arm should coast, and
an open-loop pulse removes half of the momentum that it had at the last good reading. That cannot speed it up unless
the model's inertia is four times too large.
"""

import numpy as np

from cmacrt.compiler.arena import Block, Fixed, Plan, Vector
from cmacrt.compiler.jit import kernel
from cmacrt.compiler.numerics import Array, clamp_symmetric, update_average
from cmacrt.config import Config
from cmacrt.control.frame import Frame
from cmacrt.control.limits import Limiter
from cmacrt.control.validator import Validator, get_time_step
from cmacrt.learning.inputs import set_joint_inputs
from cmacrt.learning.learner import Learner
from cmacrt.learning.torque_model import evaluate_model, predict_torque

_BRAKING_TIME_S = 0.15
_BRAKED_MOMENTUM = 0.5
_HOLD_LEAD_S = 0.03  # The hold position is this far along the arm's velocity, so that it does not swing back.
_FEEDFORWARD_TIME_S = 1.0


class Stop(Block):
    """Vectors are (joints,)."""

    is_active: int
    is_open_loop: int
    has_commanded: int  # A tick has commanded the model's torque since the restart.
    elapsed: float  # s since the readings failed
    kp: Fixed[Vector[np.float64]]
    kd: Fixed[Vector[np.float64]]
    zeros: Fixed[Vector[np.float64]]
    position: Vector[np.float64]  # to hold; in open loop, that of the last good reading
    velocity: Vector[np.float64]  # in open loop, that of the last good reading
    feedforward: Vector[np.float64]  # the static part of the caller's torque


def plan_stop(config: Config) -> Plan[Stop]:
    vectors = dict.fromkeys(("zeros", "position", "velocity", "feedforward"), len(config.robot.joints))
    return Stop.plan(kp=np.array(config.controller.kp), kd=np.array(config.controller.kd), **vectors)


@kernel(inline=True)
def restart_stop(stop: Stop, limiter: Limiter) -> None:
    """Until the first good tick, the torque that was passed to reset is all that is known to bear the arm."""
    stop.is_active = stop.is_open_loop = stop.has_commanded = 0
    for joint in range(len(stop.feedforward)):
        stop.feedforward[joint] = clamp_symmetric(limiter.held[joint], limiter.max_effort[joint])


@kernel(inline=True)
def track_feedforward(stop: Stop, limiter: Limiter, frame: Frame, period: float) -> None:
    """On a gravity-compensated robot a feedforward is mostly inertia and friction, which an average removes."""
    gain = period / _FEEDFORWARD_TIME_S if limiter.is_gravity_compensated and stop.has_commanded else 1.0
    for joint in range(len(stop.feedforward)):
        feedforward = clamp_symmetric(frame.feedforward[joint], limiter.max_effort[joint])
        stop.feedforward[joint] = (
            update_average(stop.feedforward[joint], feedforward, gain) if frame.has_feedforward else 0.0
        )
    stop.has_commanded = 1


@kernel(inline=True)
def _begin_hold(stop: Stop, validator: Validator) -> None:
    stop.is_active = 1
    for joint in range(len(stop.position)):
        position = validator.q[joint]
        lead = _HOLD_LEAD_S * clamp_symmetric(validator.qd[joint], validator.max_velocity[joint])
        stop.position[joint] = min(
            max(position + lead, min(position, validator.lower[joint])), max(position, validator.upper[joint])
        )
        validator.error[joint], validator.velocity_error[joint] = stop.position[joint] - position, -validator.qd[joint]


@kernel(inline=True)
def _begin_open_loop(stop: Stop, validator: Validator, reference_velocity: Array) -> None:
    stop.is_active, stop.is_open_loop, stop.elapsed = 1, 1, 0.0
    for joint in range(len(stop.position)):
        # The velocity may be what has failed, so only as much of it counts as the reference confirms.
        measured, expected = validator.qd[joint], reference_velocity[joint]
        velocity = clamp_symmetric(measured, abs(expected)) if measured * expected > 0 else 0.0
        age = min(validator.gap + validator.repeat_counts[joint] * validator.period, _BRAKING_TIME_S)
        stop.position[joint], stop.velocity[joint] = validator.q[joint] + age * velocity, velocity


@kernel(inner=True)
def compute_stop_torque(
    stop: Stop, validator: Validator, learner: Learner, frame: Frame, reference_velocity: Array
) -> None:
    """Set `frame.feedback` and `frame.learned`. `reference_velocity` is that of the last tick before the fault."""
    model, joint_count = learner.model, len(stop.position)
    if validator.has_failed_readings and not stop.is_open_loop:
        _begin_open_loop(stop, validator, stop.zeros if stop.is_active else reference_velocity)
    if validator.is_started and not stop.is_active:
        _begin_hold(stop, validator)
    remaining = max(0.0, 1 - stop.elapsed / _BRAKING_TIME_S)
    for joint in range(joint_count):
        q, qdd, feedback = validator.q[joint], 0.0, 0.0
        if stop.is_open_loop:
            q = stop.position[joint] + stop.velocity[joint] * _BRAKING_TIME_S * (1 - remaining**2) / 2
            qdd = -_BRAKED_MOMENTUM * stop.velocity[joint] / _BRAKING_TIME_S if remaining else 0.0
        elif validator.is_started:
            error = clamp_symmetric(validator.error[joint], validator.max_error[joint])
            feedback = stop.kp[joint] * error + stop.kd[joint] * validator.velocity_error[joint]
        frame.feedback[joint], frame.learned[joint] = feedback, 0.0
        set_joint_inputs(model.x, model.scales, joint, q, 0.0, qdd)
    stop.elapsed = min(stop.elapsed + get_time_step(validator, frame), _BRAKING_TIME_S)
    if stop.has_commanded:
        evaluate_model(model, False)
        predict_torque(model, learner.payloads.in_use, frame.learned)
