"""Filtered samples of the arm's state and of the torque that caused it.

Every channel passes through the same third-order Butterworth filter, so the channels stay aligned in time. The filter
starts from 0 and is divided by its own step response, so soon after a restart it holds an average of valid ticks only.
"""

import math

import numpy as np

from cmacrt.compiler import vectors as v
from cmacrt.compiler.arena import Block, Fixed, Matrix, Plan, Vector
from cmacrt.compiler.jit import kernel
from cmacrt.compiler.numerics import Array, clamp_symmetric, update_average

# Channels, in SI units. They index arrays in kernels, so they are plain integers.
POSITION, VELOCITY, ACCELERATION = 0, 1, 2
SIGN = 3  # of the velocity; the reference's where the measured one is within its noise
TORQUE = 4  # as applied, less the caller's feedforward, and delayed by the command delay
SIGN_UNCERTAINTY = 5  # 1 while the measured velocity is within its noise, else 0
REPORTED_VELOCITY = 6  # VELOCITY is this, fused with the positions
# The caller writes these into `inputs`.
POSITION_ERROR, SPRING, FEEDBACK, REFERENCE_VELOCITY, OBSERVER_LEAD, MODEL_TORQUE = range(7, 13)
_CONSTANT = 13

MAX_CUTOFF_HZ = 20.0
MAX_DELAY_TICKS = 254
_HISTORY_LENGTH = MAX_DELAY_TICKS + 2
_MAX_GAP_TICKS = 16
_LANES = 4  # The arena pads each array to a cache line, so the last vector may pass the array's end.
_MAX_CROSSOVER = 0.3  # rad per reading
_SIGN_CUTOFF_HZ = 30.0
_NOISE_TIME_CONSTANT_S = 0.5
_SIGN_DEVIATIONS = 4.0  # mean absolute deviations of the velocity's noise
_TYPICAL_ACCELERATION = 6000.0  # slow speeds per s, which reaches the speed limit in a second
_MAX_SETTLING_FACTOR = 4.0
_UNCERTAIN_SPEED = 18.0  # times the slow speed: below it a joint may be stuck, however low the noise


class Signals(Block):
    period: Fixed[float]  # s
    cutoff: Fixed[float]  # rad/s
    settling_time: Fixed[float]  # s
    is_started: int
    age: float  # s since the restart
    torque_count: int  # entries written to `torques` since the restart
    slow_speeds: Fixed[Vector[np.float64]]  # below these the sign falls linearly to 0
    position: Vector[np.float64]  # unwrapped
    velocity: Vector[np.float64]  # of the previous reading
    velocity_change: Vector[np.float64]  # from the reading before that
    position_innovation: Vector[np.float64]  # the position less the integral of the fused velocity
    correction: Vector[np.float64]  # the fused velocity less the reported one
    sensor_variances: Matrix[np.float64]  # (2, joints): of the noise in the differenced position and in the velocity
    velocity_errors: Matrix[np.float64]  # (2, joints): after one and after two first-order filters
    velocity_noise: Vector[np.float64]  # the mean absolute difference of those two
    inputs: Matrix[np.float64]  # (channels, joints)
    values: Matrix[np.float64]  # the filter's states: its output, and two derivatives in units of the cutoff
    slopes: Matrix[np.float64]
    curvatures: Matrix[np.float64]
    sample: Fixed[Matrix[np.float64]]  # (channels, joints), from `take_sample`
    torques: Matrix[np.float64]  # ring buffer (ticks, joints)


def plan_signals(rate_hz: float, slow_speeds: Array) -> Plan[Signals]:
    cutoff_hz, joint_count = min(MAX_CUTOFF_HZ, rate_hz / 20), len(slow_speeds)
    inputs = np.zeros((_CONSTANT + 1, joint_count))
    inputs[_CONSTANT] = 1
    return Signals.plan(
        period=1 / rate_hz,
        cutoff=math.tau * cutoff_hz,
        settling_time=0.25 / cutoff_hz,
        slow_speeds=slow_speeds,
        position=joint_count,
        **dict.fromkeys(("velocity", "velocity_change", "position_innovation", "correction"), joint_count),
        sensor_variances=(2, joint_count),
        velocity_errors=(2, joint_count),
        velocity_noise=joint_count,
        inputs=inputs,
        **dict.fromkeys(("values", "slopes", "curvatures", "sample"), inputs.shape),
        torques=(_HISTORY_LENGTH, joint_count),
    )


@kernel(inline=True)
def restart_signals(signals: Signals) -> None:
    signals.is_started, signals.age = 0, 0.0


@kernel(inline=True)
def is_settled(signals: Signals) -> bool:
    """A short average of a noisy velocity gives a huge acceleration, from which the inertia would be learned as 0."""
    if signals.age >= _MAX_SETTLING_FACTOR * signals.settling_time:
        return True
    is_quiet = signals.age >= signals.settling_time
    for joint in range(len(signals.slow_speeds)):
        change = _TYPICAL_ACCELERATION * signals.slow_speeds[joint] * signals.age
        is_quiet &= signals.sensor_variances[1, joint] < change**2
    return is_quiet


@kernel(inline=True)
def _start_filter(signals: Signals, q: Array) -> None:
    signals.is_started, signals.age, signals.torque_count = 1, 0.0, 0
    for joint in range(len(q)):
        signals.position[joint] = q[joint]
        signals.velocity_change[joint] = signals.position_innovation[joint] = signals.correction[joint] = 0.0
        signals.velocity_errors[0, joint] = signals.velocity_errors[1, joint] = 0.0
    zero = v.splat(0.0, _LANES)
    for offset in range(0, signals.inputs.size, _LANES):
        v.store(signals.values, offset, zero)
        v.store(signals.slopes, offset, zero)
        v.store(signals.curvatures, offset, zero)


@kernel(inline=True)
def _advance_filter(signals: Signals, seconds: float) -> None:
    step = signals.cutoff * seconds
    for offset in range(0, signals.inputs.size, _LANES):
        value, slope = v.load(signals.values, offset, _LANES), v.load(signals.slopes, offset, _LANES)
        curvature = v.load(signals.curvatures, offset, _LANES)
        error = v.load(signals.inputs, offset, _LANES) + 1e-12 - value  # The offset avoids subnormal states.
        curvature += step * (error - 2 * (slope + curvature))
        slope += step * curvature
        v.store(signals.curvatures, offset, curvature)
        v.store(signals.slopes, offset, slope)
        v.store(signals.values, offset, value + step * slope)


@kernel(inline=True)
def _delay_torque(signals: Signals, torque: Array, delay_ticks: float) -> None:
    """Append `torque` to the history, and set the TORQUE input to its value `delay_ticks` earlier."""
    torques, newest = signals.torques, signals.torque_count
    signals.torque_count = newest + 1
    delay = max(0, min(delay_ticks, newest))
    whole = int(delay)
    fraction = delay - whole
    slot, later, earlier = newest % _HISTORY_LENGTH, (newest - whole) % _HISTORY_LENGTH, newest - whole - 1
    earlier = max(earlier, 0) % _HISTORY_LENGTH
    for joint in range(len(torque)):
        torques[slot, joint] = torque[joint]
        value = torques[later, joint]
        signals.inputs[TORQUE, joint] = value + fraction * (torques[earlier, joint] - value)


@kernel(inline=True)
def _estimate_signs(signals: Signals, qd: Array, qd_ref: Array, seconds: float) -> None:
    """Only the velocity's error is filtered: the reference shows a reversal with no lag and no noise."""
    errors, gain = signals.velocity_errors, math.tau * _SIGN_CUTOFF_HZ * seconds
    noise_gain = seconds / min(_NOISE_TIME_CONSTANT_S, signals.age + 10 * seconds)
    for joint in range(len(qd)):
        error = errors[0, joint] = update_average(errors[0, joint], qd_ref[joint] - qd[joint], gain)
        errors[1, joint] = update_average(errors[1, joint], error, gain)
        noise = update_average(signals.velocity_noise[joint], abs(error - errors[1, joint]), noise_gain)
        signals.velocity_noise[joint] = noise
        velocity, slow_speed = qd_ref[joint] - error, signals.slow_speeds[joint]
        is_uncertain = abs(velocity) < max(_SIGN_DEVIATIONS * noise, _UNCERTAIN_SPEED * slow_speed)
        signals.inputs[SIGN, joint] = clamp_symmetric((qd_ref[joint] if is_uncertain else velocity) / slow_speed, 1.0)
        signals.inputs[SIGN_UNCERTAINTY, joint] = is_uncertain


@kernel(inline=True)
def _fuse_velocity(signals: Signals, joint: int, velocity: float, displacement: float, seconds: float) -> float:
    """Return the change of the fused velocity since the previous reading.

    A complementary filter takes the velocity's low frequencies from the positions. Its crossover, the ratio of the two
    sensors' noise, is where both are equally good.
    """
    variances, change = signals.sensor_variances, velocity - signals.velocity[joint]
    mismatch = displacement / seconds - (velocity - 0.5 * change)
    gain = seconds / min(_NOISE_TIME_CONSTANT_S, signals.age + 10 * seconds)
    variances[0, joint] = update_average(variances[0, joint], mismatch**2 / 2, gain)
    variances[1, joint] = update_average(variances[1, joint], (change - signals.velocity_change[joint]) ** 2 / 6, gain)
    crossover = min(math.sqrt(variances[1, joint] / variances[0, joint]), _MAX_CROSSOVER)  # rad per reading
    innovation = signals.position_innovation[joint] + mismatch * seconds
    previous, signals.velocity_change[joint] = signals.correction[joint], change
    signals.correction[joint] = crossover * innovation / seconds
    signals.position_innovation[joint] = (1 - crossover) * innovation
    return change + signals.correction[joint] - previous


@kernel(inner=True)
def update_signals(
    signals: Signals,
    q: Array,
    qd: Array,
    displacement: Array,
    qd_ref: Array,
    torque: Array,
    elapsed: float,
    delay_ticks: float,
) -> None:
    """Filter one reading.

    Args:
        displacement: the change of q since the previous reading, unwrapped.
        torque: what the robot has been commanded since then.
        elapsed: s since then; 0 if this reading does not continue it.
    """
    periods, inputs = elapsed / signals.period, signals.inputs
    if not (signals.is_started and 0 < periods <= _MAX_GAP_TICKS):
        _start_filter(signals, q)
    elif signals.age == 0 and 0 <= signals.torque_count < delay_ticks + 1:
        # The arm still moves under commands from before the restart, which are unknown.
        _delay_torque(signals, torque, delay_ticks)
        for joint in range(len(q)):
            signals.position[joint] += displacement[joint]
    else:
        step_count, rate = max(1, int(periods + 0.5)), 1 / elapsed
        _estimate_signs(signals, qd, qd_ref, elapsed)
        for joint in range(len(q)):
            inputs[ACCELERATION, joint] = rate * _fuse_velocity(signals, joint, qd[joint], displacement[joint], elapsed)
            inputs[REPORTED_VELOCITY, joint] = qd[joint]
        for step in range(step_count):
            fraction = (step + 0.5) / step_count  # The torque belongs to the middle of each period.
            _delay_torque(signals, torque, delay_ticks)
            for joint in range(len(q)):
                inputs[POSITION, joint] = signals.position[joint] + fraction * displacement[joint]
                inputs[VELOCITY, joint] = (
                    qd[joint] + signals.correction[joint] - (1 - fraction) * elapsed * inputs[ACCELERATION, joint]
                )
            _advance_filter(signals, elapsed / step_count)
        signals.age += elapsed
        for joint in range(len(q)):
            signals.position[joint] += displacement[joint]
    for joint in range(len(q)):
        signals.velocity[joint] = qd[joint]


@kernel(inline=True)
def take_sample(signals: Signals) -> None:
    """Set `sample` to the filter's output."""
    scale = 1 / signals.values[_CONSTANT, 0]
    for offset in range(0, signals.sample.size, _LANES):
        v.store(signals.sample, offset, v.load(signals.values, offset, _LANES) * scale)


@kernel(inline=True)
def get_derivative(signals: Signals, channel: int, joint: int) -> float:
    """Return the time derivative of a channel of `sample`."""
    slope = signals.slopes[channel, joint] - signals.sample[channel, joint] * signals.slopes[_CONSTANT, 0]
    return slope * signals.cutoff / signals.values[_CONSTANT, 0]
