"""Keeps a rough velocity or acceleration reference out of the torque, and passes a smooth one unchanged.

Each is clamped, and then low-pass filtered with the gain (allowed change / mean absolute change per tick)², if below 1.
"""

import numpy as np

from cmacrt.compiler.arena import Block, Fixed, Matrix, Plan, Vector
from cmacrt.compiler.jit import kernel
from cmacrt.compiler.numerics import Array, clamp_symmetric, update_average
from cmacrt.config import Config
from cmacrt.learning.inputs import POSITION, compute_input_scales

_ROUGHNESS_TIME_S = 0.02
_SHORTEST_RAMP_S = 0.05  # in which a smooth reference may reach the speed limit
_SHORTEST_JERK_RAMP_S = 0.2  # in which, on average, it may reach the resulting acceleration


class ReferenceFilter(Block):
    """Matrices are (2, joints): velocity, then acceleration."""

    roughness_gain: Fixed[float]
    min_gain: Fixed[float]
    bounds: Fixed[Matrix[np.float64]]
    allowed_changes: Fixed[Matrix[np.float64]]  # per tick
    max_velocity: Fixed[Vector[np.float64]]
    inputs: Matrix[np.float64]
    roughness: Matrix[np.float64]
    qd: Vector[np.float64]
    qdd: Vector[np.float64]
    delayed_qdd: Vector[np.float64]  # qdd less this is the change of qdd over the lead time


def plan_reference_filter(config: Config) -> Plan[ReferenceFilter]:
    robot, period = config.robot, 1 / config.controller.rate_hz
    # A speed limit far above any real motion must not admit any acceleration.
    speed = np.minimum(robot.max_velocity, 10 / compute_input_scales(config)[POSITION])
    acceleration = np.maximum(speed / _SHORTEST_RAMP_S, robot.max_acceleration or 0)
    bounds = np.array([5 * np.array(robot.max_velocity), acceleration])
    return ReferenceFilter.plan(
        roughness_gain=period / _ROUGHNESS_TIME_S,
        min_gain=min(1.0, period / _SHORTEST_RAMP_S),
        bounds=bounds,
        max_velocity=np.array(robot.max_velocity),
        allowed_changes=period * np.array([acceleration, acceleration / _SHORTEST_JERK_RAMP_S]),
        inputs=bounds.shape,
        roughness=bounds.shape,
        qd=len(speed),
        qdd=len(speed),
        delayed_qdd=len(speed),
    )


@kernel(inline=True)
def _filter_signal(
    state: ReferenceFilter, row: int, values: Array, outputs: Array, periods: float, restarts: bool
) -> None:
    for joint in range(len(values)):
        value, allowed = clamp_symmetric(values[joint], state.bounds[row, joint]), state.allowed_changes[row, joint]
        change = abs(value - state.inputs[row, joint]) / periods
        roughness = update_average(state.roughness[row, joint], change, state.roughness_gain) if not restarts else 0.0
        state.inputs[row, joint], state.roughness[row, joint] = value, roughness
        if roughness > allowed:
            value = outputs[joint] + max((allowed / roughness) ** 2, state.min_gain) * (value - outputs[joint])
        outputs[joint] = value


@kernel(inner=True)
def filter_reference(
    state: ReferenceFilter, qd_ref: Array, qdd_ref: Array, periods: float, lead: float, is_new_motion: bool
) -> None:
    """Set the outputs. `periods` is the time since the previous tick and `lead` the lead time, in periods."""
    restarts = is_new_motion
    for joint in range(len(qd_ref)):
        restarts &= abs(qd_ref[joint]) <= state.max_velocity[joint]  # or else it is a differenced step
    _filter_signal(state, 0, qd_ref, state.qd, periods, restarts)
    _filter_signal(state, 1, qdd_ref, state.qdd, periods, restarts)
    gain = 1.0 if restarts else periods / (periods + lead)
    for joint in range(len(qd_ref)):
        state.delayed_qdd[joint] = update_average(state.delayed_qdd[joint], state.qdd[joint], gain)
