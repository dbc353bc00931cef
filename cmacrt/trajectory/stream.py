"""State estimation for a stream of position targets, so that the reference can predict it instead of lagging.

Each joint has a fading-memory (critically damped alpha-beta-gamma) filter. An innovation beyond the gate is a jump:
the filter restarts at the target, with the minmod of the last two slopes as its velocity. A step therefore is not
extrapolated, and a ramp is from its second sample on. The filters' time constant adapts to the stream: successive
innovations are correlated when the filters lag, and anticorrelated when they follow noise.
"""

import math

import numpy as np

from cmacrt.compiler.arena import Block, Fixed, Plan, Vector
from cmacrt.compiler.jit import kernel
from cmacrt.trajectory.limiter import Limits, MotionState, clamp, integrate_jerk

MAX_INTERVAL_S = 0.2  # Targets further apart are separate moves.
_MIN_TIME_CONSTANT_S, _INITIAL_TIME_CONSTANT_S, _MAX_TIME_CONSTANT_S = 0.02, 0.04, 0.06
_MIN_HORIZON_S, _HORIZON_TIME_CONSTANTS = 0.08, 1.5
_ADAPTATION_TIME_S = 0.5
_STATISTICS_RATE = 0.1  # per target, of the moving averages
_INITIAL_JITTER = 0.1  # of the first interval
_TIMEOUT_DEVIATIONS, _TIMEOUT_MARGIN_S = 4.0, 0.005  # as in TCP's retransmission timeout
_GATE_SIGMAS = 5.0
_MIN_GATE = 1e-3  # rad or m
_MAX_NOISE = 1e-2  # rad or m


class Stream(Block):
    delay: Fixed[float]  # s by which the goal follows the estimate
    target_count: int  # distinct targets since the stream began, up to 2
    is_repeating: int  # The last target received equals the one before it.
    is_oversampled: int  # The sender repeated the previous target too, so a repetition does not mean a stop.
    age: float  # s since the last distinct target
    mean_interval: float  # s
    interval_deviation: float  # s, mean absolute
    time_constant: float  # s, of the filters
    innovation_product: float  # over the joints: each innovation times its predecessor
    innovation_square: float  # over the joints: the mean of their squares
    target: Vector[np.float64]
    slope: Vector[np.float64]  # between the last two targets
    position: Vector[np.float64]
    velocity: Vector[np.float64]
    acceleration: Vector[np.float64]
    innovation: Vector[np.float64]
    innovation_variance: Vector[np.float64]


def plan_stream(joint_count: int, delay: float) -> Plan[Stream]:
    vectors = "target", "slope", "position", "velocity", "acceleration", "innovation", "innovation_variance"
    return Stream.plan(delay=delay, **dict.fromkeys(vectors, joint_count))


@kernel(inline=True)
def update_interval(stream: Stream) -> None:
    """Account for a distinct target. Call it before `update_estimate`."""
    if stream.target_count == 0 or stream.age > MAX_INTERVAL_S:
        stream.target_count, stream.time_constant = 1, _INITIAL_TIME_CONSTANT_S
    elif stream.target_count == 1:
        stream.target_count, stream.mean_interval, stream.interval_deviation = (
            2,
            stream.age,
            _INITIAL_JITTER * stream.age,
        )
    else:
        deviation = stream.age - stream.mean_interval
        stream.mean_interval += _STATISTICS_RATE * deviation
        stream.interval_deviation += _STATISTICS_RATE * (abs(deviation) - stream.interval_deviation)
    stream.is_oversampled, stream.is_repeating = stream.is_repeating, 0


@kernel(inline=True)
def has_stopped(stream: Stream) -> bool:
    """Whether the next target is overdue, or has come on time and is the same."""
    if stream.is_repeating and not stream.is_oversampled and stream.age > 0.7 * stream.mean_interval:
        return True
    return stream.age > stream.mean_interval + _TIMEOUT_DEVIATIONS * stream.interval_deviation + _TIMEOUT_MARGIN_S


@kernel(inline=True)
def get_horizon(stream: Stream) -> float:
    """The time in s in which the goal converges to the prediction."""
    return _MIN_HORIZON_S + _HORIZON_TIME_CONSTANTS * stream.time_constant + stream.mean_interval


@kernel(inline=True)
def _get_estimate(stream: Stream, joint: int) -> MotionState:
    return stream.position[joint], stream.velocity[joint], stream.acceleration[joint]


@kernel(inline=True)
def predict_state(stream: Stream, joint: int, time: float) -> MotionState:
    """The goal `time` s after the last target."""
    return integrate_jerk(_get_estimate(stream, joint), 0.0, time - stream.delay)


@kernel(inline=True)
def update_estimate(stream: Stream, joint: int, target: float, limits: Limits) -> bool:
    """Filter one joint's target. Returns whether it continues a smooth motion."""
    estimate, is_smooth, slope, interval = (target, 0.0, 0.0), False, 0.0, stream.age
    if stream.target_count == 1:
        stream.innovation[joint] = stream.innovation_variance[joint] = 0.0
    else:
        position, velocity, acceleration = integrate_jerk(_get_estimate(stream, joint), 0.0, interval)
        innovation, slope = target - position, (target - stream.target[joint]) / interval
        memory = max(interval, stream.time_constant)
        plausible = _MAX_NOISE + memory * (limits.acceleration * memory + 0.5 * abs(velocity))
        gate = _MIN_GATE + min(_GATE_SIGMAS * math.sqrt(stream.innovation_variance[joint]), plausible)
        square = min(abs(innovation), gate) ** 2 + 1e-30  # The addend prevents slow subnormal numbers.
        stream.innovation_variance[joint] += _STATISTICS_RATE * (square - stream.innovation_variance[joint])
        is_smooth, previous = abs(innovation) <= gate, stream.innovation[joint]
        stream.innovation[joint] = clamp(innovation, -gate, gate)
        stream.innovation_product += stream.innovation[joint] * previous
        stream.innovation_square += 0.5 * (square + previous * previous)
        if is_smooth:
            ratio = interval / stream.time_constant
            decay = 1 / (1 + ratio * (1 + 0.5 * ratio))  # about exp(-ratio), and the same on every machine
            rate = (1 - decay) / interval
            estimate = (
                position + (1 - decay**3) * innovation,
                velocity + 1.5 * (1 - decay * decay) * rate * innovation,
                acceleration + (1 - decay) * rate * rate * innovation,
            )
        elif slope * stream.slope[joint] > 0:
            speed = min(abs(slope), abs(stream.slope[joint]))
            estimate = target, math.copysign(speed, slope) if speed < limits.velocity else 0.0, 0.0
    stream.position[joint], stream.velocity[joint], stream.acceleration[joint] = estimate
    stream.target[joint], stream.slope[joint] = target, slope
    return is_smooth


@kernel(inline=True)
def adapt_time_constant(stream: Stream) -> None:
    """Call it after `update_estimate` for all joints."""
    if stream.innovation_square > 0:
        correlation = stream.innovation_product / stream.innovation_square
        time_constant = stream.time_constant * (1 - correlation * stream.age / _ADAPTATION_TIME_S)
        stream.time_constant = clamp(time_constant, _MIN_TIME_CONSTANT_S, _MAX_TIME_CONSTANT_S)
    stream.innovation_product = stream.innovation_square = 0.0
