"""Time-optimal tracking of a moving goal by one joint, within limits on position, velocity, acceleration and jerk.

Everything is built on `ramp_velocity`, the fastest change of velocity. A ramp to velocity 0 is the braking trajectory,
which ends at the stop position. A joint has linear dynamics and convex limits, so a convex combination of two states
that it can reach within a tick can be reached too. Interpolating between braking and accelerating therefore puts the
stop position on the goal, and the joint arrives in finite time, without chatter.
"""

import math
from typing import NamedTuple

from cmacrt.compiler.jit import kernel

MotionState = tuple[float, float, float]  # position, velocity, acceleration

MAX_GOAL_FRACTION = 0.9  # of max_jerk, for a goal that is followed exactly
_FEEDFORWARD_FRACTION = 0.6  # of max_acceleration and max_jerk, for a goal that is fed forward during a correction
_LOCK_TOLERANCE = 0.02  # of the change that max_jerk causes in one tick
_POSITION_TOLERANCE = 1e-9  # rad or m
_ROUNDING = 1 + 1e-12
_UNBOUNDED_S = 1e12


class Limits(NamedTuple):
    velocity: float
    acceleration: float
    jerk: float


@kernel(inline=True)
def clamp(value: float, lower: float, upper: float) -> float:
    return min(max(value, lower), upper)


@kernel(inline=True)
def integrate_jerk(state: MotionState, jerk: float, duration: float) -> MotionState:
    position, velocity, acceleration = state
    change = jerk * duration
    return (
        position + duration * (velocity + duration * (0.5 * acceleration + (1 / 6) * change)),
        velocity + duration * (acceleration + 0.5 * change),
        acceleration + change,
    )


@kernel(inline=True)
def _compute_coasting_velocity(state: MotionState, max_jerk: float) -> float:
    """The velocity once the acceleration has been ramped to 0."""
    return state[1] + 0.5 * state[2] * abs(state[2]) / max_jerk


@kernel(inner=True)
def ramp_velocity(state: MotionState, velocity: float, limits: Limits, duration: float) -> MotionState:
    """The state after `duration` on the fastest way to `velocity`, whose acceleration is a trapezoid."""
    sign = 1.0 if velocity >= _compute_coasting_velocity(state, limits.jerk) else -1.0
    initial, change, inverse_jerk = sign * state[2], sign * (velocity - state[1]), 1 / limits.jerk
    peak = min(math.sqrt(max(0.0, limits.jerk * change + 0.5 * initial * initial)), limits.acceleration)
    rise_time, fall_time, plateau_time = abs(peak - initial) * inverse_jerk, peak * inverse_jerk, 0.0
    if peak == limits.acceleration:
        plateau_time = max(0.0, (change - 0.5 * ((initial + peak) * rise_time + peak * fall_time)) / peak)
    state = integrate_jerk(state, sign * math.copysign(limits.jerk, peak - initial), min(rise_time, duration))
    state = integrate_jerk(state, 0.0, clamp(duration - rise_time, 0.0, plateau_time))
    remaining = duration - rise_time - plateau_time
    state = integrate_jerk(state, -sign * limits.jerk, clamp(remaining, 0.0, fall_time))
    return state if remaining < fall_time else (state[0] + velocity * (remaining - fall_time), velocity, 0.0)


@kernel(inline=True)
def compute_stop_position(state: MotionState, limits: Limits) -> float:
    return ramp_velocity(state, 0.0, limits, _UNBOUNDED_S)[0]


@kernel(inline=True)
def _interpolate_state(first: MotionState, second: MotionState, fraction: float) -> MotionState:
    return (
        first[0] + fraction * (second[0] - first[0]),
        first[1] + fraction * (second[1] - first[1]),
        first[2] + fraction * (second[2] - first[2]),
    )


@kernel(inline=True)
def _reduce_error(error: MotionState, goal_velocity: float, limits: Limits, dt: float) -> MotionState:
    """One tick of the time-optimal motion of `error` (state minus goal) to 0."""
    stop = compute_stop_position(error, limits)
    accelerating = ramp_velocity(error, math.copysign(limits.velocity, -stop) - goal_velocity, limits, dt)
    next_stop = compute_stop_position(accelerating, limits)
    if stop * next_stop > 0:
        return accelerating
    fraction = stop / (stop - next_stop) if stop else 0.0
    return _interpolate_state(ramp_velocity(error, 0.0, limits, dt), accelerating, fraction)


@kernel(inline=True)
def has_limit_margin(goal: MotionState, next_goal: MotionState, limits: Limits, dt: float) -> bool:
    """Whether the goal leaves enough of the limits to correct an error on top of its own motion."""
    acceleration, jerk = max(abs(goal[2]), abs(next_goal[2])), abs(next_goal[2] - goal[2]) / dt
    return acceleration <= _FEEDFORWARD_FRACTION * limits.acceleration and jerk <= _FEEDFORWARD_FRACTION * limits.jerk


@kernel(inline=True)
def is_reachable(state: MotionState, next_state: MotionState, limits: Limits, dt: float) -> bool:
    """Whether a constant jerk within the limit leads to `next_state`."""
    jerk = (next_state[2] - state[2]) / dt
    reached, tolerance = integrate_jerk(state, jerk, dt), _LOCK_TOLERANCE * limits.jerk * dt * dt
    velocity_error, position_error = abs(reached[1] - next_state[1]), abs(reached[0] - next_state[0])
    return abs(jerk) <= MAX_GOAL_FRACTION * limits.jerk and max(velocity_error, 2 * position_error / dt) <= tolerance


@kernel(inline=True)
def approach_goal(state: MotionState, goal: MotionState, goal_jerk: float, limits: Limits, dt: float) -> MotionState:
    """The state after `dt` on the fastest way to a goal that moves at constant jerk, with a margin to the limits."""
    if abs(goal[1]) > limits.velocity:
        goal, goal_jerk = (goal[0], math.copysign(limits.velocity, goal[1]), 0.0), 0.0
    origin = integrate_jerk(goal, goal_jerk, dt)
    reserve = Limits(
        limits.velocity, limits.acceleration - max(abs(goal[2]), abs(origin[2])), limits.jerk - abs(goal_jerk)
    )
    error = _reduce_error((state[0] - goal[0], state[1] - goal[1], state[2] - goal[2]), goal[1], reserve, dt)
    return origin[0] + error[0], origin[1] + error[1], origin[2] + error[2]


@kernel(inline=True)
def limit_derivatives(state: MotionState, result: MotionState, limits: Limits, dt: float) -> MotionState:
    """`result`, unless it exceeds the limits on velocity or acceleration or could not avoid exceeding them later."""
    coasting_velocity = _compute_coasting_velocity(result, limits.jerk)
    if abs(result[2]) > _ROUNDING * limits.acceleration:
        return ramp_velocity(state, math.copysign(limits.velocity, result[2]), limits, dt)
    if not max(abs(coasting_velocity), abs(result[1])) <= _ROUNDING * limits.velocity:
        velocity = result[1] if abs(result[1]) > abs(coasting_velocity) else coasting_velocity
        return ramp_velocity(state, math.copysign(limits.velocity, velocity), limits, dt)
    return result


@kernel(inline=True)
def bound_stop_time(speed: float, limits: Limits) -> float:
    """An upper bound on the duration of braking from `speed`, at any acceleration within `limits`."""
    return speed / limits.acceleration + 3.5 * limits.acceleration / limits.jerk


@kernel(inner=True)
def limit_stop_position(
    state: MotionState, next_state: MotionState, lower: float, upper: float, limits: Limits, dt: float
) -> MotionState:
    """Brake as much as keeps the stop position from leaving [lower, upper], or from moving further outside it."""
    stop, next_stop = compute_stop_position(state, limits), compute_stop_position(next_state, limits)
    allowed = clamp(next_stop, min(lower, stop), max(upper, stop))
    if abs(allowed - next_stop) <= 0.1 * _POSITION_TOLERANCE:
        return next_state
    return _interpolate_state(ramp_velocity(state, 0.0, limits, dt), next_state, (allowed - stop) / (next_stop - stop))


@kernel(inline=True)
def _can_stay_within(state: MotionState, lower: float, upper: float, limits: Limits) -> bool:
    position, velocity, acceleration = state
    stop = turning_point = compute_stop_position(state, limits)
    if velocity * _compute_coasting_velocity(state, limits.jerk) < 0:  # The braking trajectory reverses.
        root = math.sqrt(max(0.0, acceleration * acceleration - 2 * limits.jerk * abs(velocity)))
        duration = (abs(acceleration) - root) / limits.jerk
        turning_point = integrate_jerk(state, math.copysign(limits.jerk, velocity), duration)[0]
    lowest, highest = min(position, stop, turning_point), max(position, stop, turning_point)
    return lowest >= lower - _POSITION_TOLERANCE and highest <= upper + _POSITION_TOLERANCE


@kernel(inline=True)
def limit_position(
    state: MotionState, next_state: MotionState, lower: float, upper: float, limits: Limits, dt: float
) -> MotionState:
    """`next_state`, braked if necessary so that its whole braking trajectory lies within [lower, upper]."""
    speed = abs(next_state[1]) + 0.5 * next_state[2] * next_state[2] / limits.jerk
    if min(next_state[0] - lower, upper - next_state[0]) > speed * bound_stop_time(speed, limits):
        return next_state
    next_state = limit_stop_position(state, next_state, lower, upper, limits, dt)
    if not _can_stay_within(next_state, lower, upper, limits):
        next_state = ramp_velocity(state, 0.0, limits, dt)
    position = clamp(next_state[0], lower, upper)
    if abs(position - next_state[0]) > 2 * _POSITION_TOLERANCE:  # The reference started too fast to stop in time.
        return position, 0.0, 0.0
    return position, next_state[1], next_state[2]
