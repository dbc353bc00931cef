"""Validation of a tick's inputs: bad readings are bridged, and what cannot be bridged is a fault.

Tolerances are in units of `mrad`: 1 mrad on a revolute joint, and the same share of its travel on a prismatic one.
"""

import math
from enum import IntEnum

import numpy as np

from cmacrt.compiler.arena import ANY_VALUE, Block, Fixed, Plan, Vector
from cmacrt.compiler.jit import kernel
from cmacrt.compiler.numerics import Array, update_average
from cmacrt.config import Config
from cmacrt.control.codes import Code
from cmacrt.control.frame import Frame
from cmacrt.learning.inputs import POSITION, compute_input_scales

BRIDGED_TICKS = 5
IMPOSSIBLE_RATIO = 5.0  # of max_velocity, or of max_effort
_BAD_TICK_DECAY = 0.25  # per good tick
_TRACKING_TICKS = 20  # of changing readings, before a jump counts as a glitch and not as a new start
_SCATTER_FACTOR = 6.0
_MAX_STALL_S = 0.1  # A loop that gives no dt may have stalled this long.
_MAX_HOLD_S = 0.2  # A reference may be held this long between steps.
_MAX_ACCELERATION = 1e5  # mrad/s²
_STALE_TIME_S, _STALE_TICKS = 0.03, 10
_STALE_DISTANCE = 10.0  # mrad that a velocity claims, and its position does not show
_VELOCITY_OFFSET = 100.0  # mrad/s: a quantized velocity may read one count at rest
_LIMIT_MARGIN, _MAX_OVERRUN = 5.0, 100.0  # mrad
_MIN_DT_S = 1e-9
_MAX_TURN = 1e6  # rad, of a continuous joint


class Argument(IntEnum):
    """The input that caused a fault. The values are stored in files."""

    Q = 0
    QD = 1
    Q_REF = 2
    QD_REF = 3
    QDD_REF = 4
    FEEDFORWARD = 5
    APPLIED = 6


class Validator(Block):
    """Vectors are (joints,)."""

    period: Fixed[float]
    stale_ticks: Fixed[int]
    is_loaded: Fixed[int]  # No reading has come since construction, so a jump is a new start.
    is_started: int
    is_accepted: int  # This tick's reading was good.
    has_failed_readings: int  # Readings have been bad or stale for too long; no later one is used.
    has_reference_jump: int  # in position, since the last good reading
    has_velocity_jump: int  # of the reference, since the last good reading
    tracking_ticks: int
    bad_ticks: float
    gap: float  # s since the last good reading
    elapsed: float  # s from the good reading before this one; 0 if there is none, or this is none
    hold_time: float  # s since the reference's position last changed
    fault_joint: int
    fault_argument: int
    fault_value: float
    lower: Fixed[Vector[np.float64]]
    upper: Fixed[Vector[np.float64]]
    wraps: Fixed[Vector[np.uint8]]
    max_velocity: Fixed[Vector[np.float64]]
    max_effort: Fixed[Vector[np.float64]]
    max_error: Fixed[Vector[np.float64]]
    mrad: Fixed[Vector[np.float64]]
    overrun: Vector[np.float64]  # how far past a limit the reference may be, because the arm started there
    q: Vector[np.float64]  # of the last good reading
    qd: Vector[np.float64]
    q_ref: Vector[np.float64]  # of the previous tick
    qd_ref: Vector[np.float64]
    reference_velocity: Vector[np.float64]  # q_ref, differenced
    repeat_counts: Vector[np.float64]
    stale_distances: Vector[np.float64]  # mrad
    position_scatter: Vector[np.float64]  # the mean distance of a position from where its velocity put it
    velocity_scatter: Vector[np.float64]  # the mean change of the velocity from one reading to the next
    displacement: Vector[np.float64]  # since the good reading before, the short way round
    error: Vector[np.float64]  # of position. It and the next keep their values through a bad or repeated reading.
    velocity_error: Vector[np.float64]

    def limits(self) -> dict[str, tuple[float, float]]:
        return {"fault_value": ANY_VALUE, "fault_argument": (0, max(Argument))}


def plan_validator(config: Config) -> Plan[Validator]:
    robot, rate = config.robot, config.controller.rate_hz
    wraps = np.equal(robot.joint_types, "continuous")
    lower, upper = np.where(wraps, [[-_MAX_TURN], [_MAX_TURN]], [robot.min_position, robot.max_position])
    names = ("overrun", "q", "qd", "q_ref", "qd_ref", "reference_velocity", "repeat_counts", "stale_distances")
    names += ("position_scatter", "velocity_scatter", "displacement", "error", "velocity_error")  # type: ignore[assignment]
    return Validator.plan(
        period=1 / rate,
        stale_ticks=max(_STALE_TICKS, round(_STALE_TIME_S * rate)),
        is_loaded=1,
        lower=lower,
        upper=upper,
        wraps=wraps,
        max_velocity=np.array(robot.max_velocity),
        max_effort=np.array(robot.max_effort),
        max_error=np.array(config.controller.max_error),
        mrad=1e-3 / compute_input_scales(config)[POSITION],
        **dict.fromkeys(names, len(robot.joints)),
    )


@kernel(inner=True)
def restart_validator(validator: Validator) -> None:
    validator.is_started = validator.has_failed_readings = validator.tracking_ticks = 0
    validator.bad_ticks = validator.gap = 0.0
    for joint in range(len(validator.error)):
        validator.error[joint] = validator.velocity_error[joint] = 0.0
        validator.position_scatter[joint] = validator.velocity_scatter[joint] = 0.0


@kernel(inline=True)
def _subtract_positions(validator: Validator, joint: int, end: float, start: float) -> float:
    distance = end - start
    return distance - math.tau * np.floor(distance / math.tau + 0.5) if validator.wraps[joint] else distance


@kernel(inner=True)
def raise_fault(validator: Validator, frame: Frame, code: Code, argument: Argument, joint: int, value: float) -> bool:
    """Latch a fault, unless there is one already. Returns False."""
    if not frame.code:
        frame.code, validator.fault_argument = code.value, argument.value
        validator.fault_joint, validator.fault_value = joint, value
    validator.has_failed_readings |= code == Code.BAD_READING or code == Code.STALE_READING
    return False


@kernel(inline=True)
def _is_possible_velocity(validator: Validator, joint: int, velocity: float) -> bool:
    return abs(velocity) <= IMPOSSIBLE_RATIO * validator.max_velocity[joint]


@kernel(inline=True)
def is_possible_effort(validator: Validator, joint: int, torque: float) -> bool:
    return abs(torque) <= IMPOSSIBLE_RATIO * validator.max_effort[joint]


@kernel(inline=True)
def is_at_limit(validator: Validator, joint: int) -> bool:
    return _get_overrun(validator, joint, validator.q[joint]) > -_LIMIT_MARGIN * validator.mrad[joint]


@kernel(inline=True)
def _get_overrun(validator: Validator, joint: int, position: float) -> float:
    return max(validator.lower[joint] - position, position - validator.upper[joint])


@kernel(inline=True)
def _get_tolerance(validator: Validator, joint: int, seconds: float) -> float:
    """How far a position may be from where its velocity puts it, however unevenly the ticks came."""
    return 10 * validator.mrad[joint] + 2 * validator.max_velocity[joint] * seconds


@kernel(inline=True)
def get_time_step(validator: Validator, frame: Frame) -> float:
    return frame.dt if _MIN_DT_S < frame.dt < 1e9 else validator.period  # libfranka reports 0 on its first tick.


@kernel(inline=True)
def _check_reference_values(validator: Validator, frame: Frame) -> bool:
    if not 0 <= frame.dt < math.inf:
        return raise_fault(validator, frame, Code.BAD_DT, Argument.Q, -1, frame.dt)
    for joint in range(len(frame.q)):
        mrad, q_ref = validator.mrad[joint], frame.q_ref[joint]
        if not validator.is_started:
            overrun = _get_overrun(validator, joint, frame.q[joint]) + _LIMIT_MARGIN * mrad
            # A limit that was rounded to float32 is within the limits too.
            validator.overrun[joint] = overrun if 0.01 * mrad < overrun < _MAX_OVERRUN * mrad else 0.01 * mrad
        if not (math.isfinite(q_ref) and _get_overrun(validator, joint, q_ref) <= validator.overrun[joint]):
            return raise_fault(validator, frame, Code.BAD_REFERENCE, Argument.Q_REF, joint, q_ref)
        if not _is_possible_velocity(validator, joint, frame.qd_ref[joint]):
            return raise_fault(validator, frame, Code.BAD_REFERENCE, Argument.QD_REF, joint, frame.qd_ref[joint])
        if not math.isfinite(frame.qdd_ref[joint]):
            return raise_fault(validator, frame, Code.BAD_REFERENCE, Argument.QDD_REF, joint, frame.qdd_ref[joint])
        if not math.isfinite(frame.feedforward[joint]):
            value = frame.feedforward[joint]
            return raise_fault(validator, frame, Code.BAD_FEEDFORWARD, Argument.FEEDFORWARD, joint, value)
    return True


@kernel(inner=True)
def validate_reference(validator: Validator, frame: Frame) -> bool:
    """Check dt, the reference and the feedforward, and compare the reference with the previous tick's.

    Returns whether the reference has jumped in this tick. A fault is left in `frame.code`.
    """
    if not _check_reference_values(validator, frame):
        return False
    seconds, has_jumped, has_changed = get_time_step(validator, frame), False, False
    held_seconds = seconds + (validator.hold_time if validator.hold_time <= _MAX_HOLD_S else 0.0)
    rate = 1 / seconds if validator.is_started else 0.0
    for joint in range(len(frame.q)):
        distance = _subtract_positions(validator, joint, frame.q_ref[joint], validator.q_ref[joint])
        has_changed |= distance != 0
        has_jumped |= abs(distance - validator.qd_ref[joint] * seconds) > _get_tolerance(validator, joint, held_seconds)
        change = abs(frame.qd_ref[joint] - validator.qd_ref[joint])
        validator.has_velocity_jump |= change > _MAX_ACCELERATION * validator.mrad[joint] * seconds
        validator.reference_velocity[joint] = distance * rate if validator.is_started else frame.qd_ref[joint]
        validator.q_ref[joint], validator.qd_ref[joint] = frame.q_ref[joint], frame.qd_ref[joint]
    validator.hold_time = 0.0 if has_changed else validator.hold_time + seconds
    validator.has_reference_jump |= has_jumped
    return has_jumped and validator.is_started != 0


@kernel(inner=True)
def _bridge_reading(validator: Validator, frame: Frame, argument: Argument, joint: int, value: float) -> bool:
    validator.bad_ticks += 1
    if not validator.bad_ticks <= BRIDGED_TICKS:
        raise_fault(validator, frame, Code.BAD_READING, argument, joint, value)
    return False


@kernel(inline=True)
def _check_reading_values(validator: Validator, frame: Frame) -> bool:
    for joint in range(len(frame.q)):
        q, max_overrun = frame.q[joint], validator.max_error[joint] + 1000 * validator.mrad[joint]
        if not (math.isfinite(q) and _get_overrun(validator, joint, q) <= max_overrun):
            return _bridge_reading(validator, frame, Argument.Q, joint, q)
        if not _is_possible_velocity(validator, joint, frame.qd[joint]):
            return _bridge_reading(validator, frame, Argument.QD, joint, frame.qd[joint])
        if frame.has_applied and not is_possible_effort(validator, joint, frame.applied[joint]):
            return _bridge_reading(validator, frame, Argument.APPLIED, joint, frame.applied[joint])
    return True


@kernel(inline=True)
def _update_scatter(validator: Validator, scatter: Array, joint: int, deviation: float, tolerance: float) -> bool:
    """Returns whether `deviation` is within the tolerance, which the usual scatter widens."""
    tolerance += _SCATTER_FACTOR * scatter[joint]
    if validator.is_started and (deviation <= tolerance or validator.tracking_ticks < _TRACKING_TICKS):
        scatter[joint] = update_average(scatter[joint], min(deviation, tolerance), 1 / _TRACKING_TICKS)
    return deviation <= tolerance


@kernel(inline=True)
def _find_jump(validator: Validator, frame: Frame) -> tuple[Argument, int, bool]:
    """Return the argument and joint that jumped since the last good reading, and whether a stall or an impact
    explains it. The joint is -1 if none did."""
    argument, jumped_joint, is_explained = Argument.Q, -1, True
    for joint in range(len(frame.q)):
        before, now, max_velocity = validator.qd[joint], frame.qd[joint], validator.max_velocity[joint]
        distance = validator.displacement[joint] = _subtract_positions(
            validator, joint, frame.q[joint], validator.q[joint]
        )
        # Readings that were repeated for some ticks catch up all at once.
        seconds = validator.gap + validator.repeat_counts[joint] * validator.period * (
            validator.stale_distances[joint] > 0
        )
        tolerance = _get_tolerance(validator, joint, seconds)
        if not _update_scatter(
            validator, validator.position_scatter, joint, abs(distance - before * seconds), tolerance
        ):
            argument, jumped_joint = Argument.Q, joint
            least, most = min(0.0, before, now) * _MAX_STALL_S, max(0.0, before, now) * _MAX_STALL_S
            is_explained &= least - tolerance <= distance <= most + tolerance
            continue
        # A differenced velocity jumps with a coarse encoder or a jittery clock, but then the position agrees.
        tolerance = 0.25 * max_velocity + _MAX_ACCELERATION * validator.mrad[joint] * seconds
        is_smooth = _update_scatter(validator, validator.velocity_scatter, joint, abs(now - before), tolerance)
        if not is_smooth and abs(now * seconds - distance) > 0.5 * abs(distance):
            argument, jumped_joint = Argument.QD, joint
            is_explained &= abs(now) <= max_velocity
    return argument, jumped_joint, is_explained


@kernel(inline=True)
def _accept_reading(validator: Validator, frame: Frame, q_ref: Array, qd_ref: Array, continues: bool) -> bool:
    has_changed = False
    for joint in range(len(frame.q)):
        q, qd, mrad = frame.q[joint], frame.qd[joint], validator.mrad[joint]
        is_suspect = False
        if continues and q == validator.q[joint] and qd == validator.qd[joint]:
            is_suspect = abs(qd) > _VELOCITY_OFFSET * mrad
            speed = abs(qd) if is_suspect else min(abs(qd), abs(qd_ref[joint]))
            validator.repeat_counts[joint] += 1
            validator.stale_distances[joint] += speed * validator.gap / mrad
            # A coarse encoder repeats too, but not over the distance that this velocity claims.
            is_long = validator.repeat_counts[joint] >= validator.stale_ticks
            if is_long and validator.stale_distances[joint] > _STALE_DISTANCE and speed > 0:
                return raise_fault(validator, frame, Code.STALE_READING, Argument.QD, joint, qd)
        else:
            validator.repeat_counts[joint] = validator.stale_distances[joint] = 0.0
            has_changed = True
        if not is_suspect:  # Against a frozen reading the error would grow, and the feedback would drive the arm on.
            validator.error[joint] = _subtract_positions(validator, joint, q_ref[joint], q)
            validator.velocity_error[joint] = qd_ref[joint] - qd
    for joint in range(len(frame.q)):
        validator.q[joint], validator.qd[joint] = frame.q[joint], frame.qd[joint]
    validator.tracking_ticks = validator.tracking_ticks + has_changed if continues else 0
    validator.elapsed = validator.gap if continues else 0.0
    validator.is_started, validator.is_loaded, validator.gap = 1, 0, 0.0
    validator.has_reference_jump = validator.has_velocity_jump = 0
    validator.bad_ticks = max(0.0, validator.bad_ticks - _BAD_TICK_DECAY)
    return True


@kernel(inner=True)
def validate_reading(validator: Validator, frame: Frame, q_ref: Array, qd_ref: Array) -> None:
    """Set `is_accepted` and, for a good reading, the errors from this finite reference."""
    was_bridged = validator.gap > 0
    validator.gap += get_time_step(validator, frame)
    validator.elapsed, validator.is_accepted = 0.0, 0
    if validator.has_failed_readings or not _check_reading_values(validator, frame):
        return
    argument, joint, is_explained = _find_jump(validator, frame)
    if joint >= 0 and validator.is_loaded:
        restart_validator(validator)
    if joint >= 0 and validator.is_started:
        # If the reference jumps too, the caller has begun a new motion.
        is_believed = validator.has_reference_jump or validator.has_velocity_jump or (was_bridged and is_explained)
        is_far = abs(_subtract_positions(validator, joint, q_ref[joint], frame.q[joint])) > validator.max_error[joint]
        if is_far or (validator.tracking_ticks >= _TRACKING_TICKS and not is_believed):
            _bridge_reading(
                validator, frame, argument, joint, frame.q[joint] if argument == Argument.Q else frame.qd[joint]
            )
            return
    validator.is_accepted = _accept_reading(validator, frame, q_ref, qd_ref, validator.is_started != 0 and joint < 0)


@kernel(inline=True)
def check_following_error(validator: Validator, frame: Frame, stiffness_ratios: Array) -> None:
    """The allowed error grows as a joint is made softer than the config's."""
    for joint in range(len(frame.q)):
        if abs(validator.error[joint]) * stiffness_ratios[joint] > validator.max_error[joint]:
            raise_fault(validator, frame, Code.FOLLOWING_ERROR, Argument.Q, joint, validator.error[joint])
