"""The drives: command limits, delay and lag, friction, and the torques that depend on position."""

import math

import numpy as np

from cmacrt.compiler.arena import Block, Matrix, Vector
from cmacrt.compiler.jit import kernel

FRICTION_VARIATION_FREQUENCY = 4.0  # rad for each rad or m


class Drives(Block):
    """Vectors are (joints,), in SI units. Most are the `sim` keys of the same name."""

    max_effort: Vector[np.float64]
    max_effort_change: Vector[np.float64]  # per tick
    lag_gain: float  # of the torque's first-order lag, per step
    dry_friction: Vector[np.float64]
    friction_variation: Vector[np.float64]
    friction_phase: Vector[np.float64]
    load_friction: Vector[np.float64]
    stiction: Vector[np.float64]
    stribeck_velocity: Vector[np.float64]
    viscous_friction: Vector[np.float64]
    viscous_exponent: Vector[np.float64]
    ripple_amplitudes: Matrix[np.float64]  # (harmonics, joints)
    ripple_frequencies: Matrix[np.float64]
    ripple_phases: Matrix[np.float64]
    cable_torque: Vector[np.float64]
    cable_offset: Vector[np.float64]  # the sum of the two joints' positions at which the cable is slack

    command: Vector[np.float64]
    applied: Vector[np.float64]  # the last command, after the limits
    has_applied: int
    queue: Matrix[np.float64]  # ring buffer of commands, (delay_ticks + 1, joints)
    tick: int  # since the last reset
    torque: Vector[np.float64]  # the delayed command, after the lag
    compensation: Vector[np.float64]  # the gravity torque that the robot adds


@kernel(inline=True)
def _clamp_value(value: float, low: float, high: float) -> float:
    """NaN passes through."""
    return low if value < low else high if value > high else value


@kernel(inline=True)
def accept_command(drives: Drives) -> None:
    """Limit `command` and append it to the queue."""
    for joint in range(len(drives.command)):
        command = _clamp_value(drives.command[joint], -drives.max_effort[joint], drives.max_effort[joint])
        if drives.has_applied:
            previous, change = drives.applied[joint], drives.max_effort_change[joint]
            command = _clamp_value(command, previous - change, previous + change)
        drives.applied[joint] = drives.queue[drives.tick % len(drives.queue), joint] = command
        if drives.tick == 0:
            drives.torque[joint] = command
    drives.has_applied = 1
    drives.tick += 1


@kernel(inline=True)
def update_motor_torque(drives: Drives, joint: int) -> float:
    """Advance the lag by one step, and return the motor's torque."""
    delayed = drives.queue[drives.tick % len(drives.queue), joint]
    drives.torque[joint] += drives.lag_gain * (delayed - drives.torque[joint])
    return drives.torque[joint] + drives.compensation[joint]


@kernel(inline=True)
def compute_ripple(drives: Drives, joint: int, position: float) -> float:
    """Return Σ amplitude · sin(frequency · position + phase), which opposes the motor."""
    torque = 0.0
    for harmonic in range(len(drives.ripple_amplitudes)):
        angle = drives.ripple_frequencies[harmonic, joint] * position + drives.ripple_phases[harmonic, joint]
        torque += drives.ripple_amplitudes[harmonic, joint] * math.sin(angle)
    return torque


@kernel(inline=True)
def compute_friction_limit(drives: Drives, joint: int, position: float, speed: float, motor_torque: float) -> float:
    """Return the magnitude of all friction but the linear term `viscous_friction · speed`. It may be negative.

    dry · (1 + variation · sin(4 q + phase) + stiction · exp(-(v / v_s)²)) + load · |torque| + viscous · (v^p - v),
    with the Gaussian Stribeck curve of Armstrong-Hélouvry, Dupont and Canudas de Wit (1994).
    """
    angle = FRICTION_VARIATION_FREQUENCY * position + drives.friction_phase[joint]
    scale = 1 + drives.friction_variation[joint] * math.sin(angle)
    scale += drives.stiction[joint] * math.exp(-min((speed / drives.stribeck_velocity[joint]) ** 2, 50.0))
    nonlinear_viscous = drives.viscous_friction[joint] * (speed ** drives.viscous_exponent[joint] - speed)
    return drives.dry_friction[joint] * scale + drives.load_friction[joint] * abs(motor_torque) + nonlinear_viscous


@kernel(inline=True)
def subtract_cable_torques(drives: Drives, q: np.ndarray, torques: np.ndarray) -> None:
    """Each cable has the potential energy `cable_torque · √(1 + x²)`, where x = q[j - 1] + q[j] - offset."""
    for joint in range(len(drives.cable_torque)):
        bend = q[joint] + (q[joint - 1] if joint else 0.0) - drives.cable_offset[joint]
        torque = drives.cable_torque[joint] * bend / math.sqrt(1 + bend * bend)
        torques[joint] -= torque
        if joint:
            torques[joint - 1] -= torque
