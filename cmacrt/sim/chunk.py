"""Consecutive ticks of a run, simulated or on a robot, and the check that they are stable."""

from dataclasses import dataclass

import numpy as np

from cmacrt.config import Config
from cmacrt.sim.curves import Array

CHUNK_TICKS = 1000
_RUNAWAY_SPEED_FACTOR = 5  # on max_velocity
_OSCILLATION_REVERSALS = 12  # in a chunk, and per second


@dataclass(frozen=True)
class Chunk:
    """Consecutive ticks of one cycle, from tick `start`."""

    start: int
    reference: Array  # (ticks, 3, joints)
    state: Array  # position and velocity, (ticks, 2, joints): true in the simulator, measured on a robot
    command: Array  # the law's output, (ticks, joints)
    contact_force: Array | None = None  # the wall's true normal force, (ticks,) in N; None on a robot

    @property
    def stop(self) -> int:
        return self.start + len(self.state)

    @property
    def error(self) -> Array:
        return self.reference[:, 0] - self.state[:, 0]


def _count_reversals(signal: Array, threshold: float) -> int:
    """Count the transitions of `signal` from above `threshold` to below `-threshold`, or back."""
    return int(np.count_nonzero(np.diff(signal[np.abs(signal) >= threshold] > 0)))


def describe_divergence(config: Config, chunk: Chunk) -> str | None:
    """Return the cause if a joint oscillates or runs away in `chunk`."""
    robot = config.robot
    reversal_limit = _OSCILLATION_REVERSALS * max(1, len(chunk.state) / config.controller.rate_hz)
    velocity_error = chunk.reference[:, 1] - chunk.state[:, 1]
    for joint, name in enumerate(robot.joints):
        command_reversals = _count_reversals(chunk.command[:, joint], 0.9 * robot.max_effort[joint])
        velocity_reversals = _count_reversals(velocity_error[:, joint], 0.2 * robot.max_velocity[joint])
        if max(command_reversals, velocity_reversals) >= reversal_limit:
            return f"{name} oscillates. Lower controller.kd and controller.kp, or raise controller.rate_hz"
    if not np.isfinite(chunk.state).all():
        return "the arm's state is no longer finite. Check the gains and the URDF's inertias"
    speeds = np.abs(chunk.state[:, 1]).max(axis=0)
    joint = int(np.argmax(speeds / robot.max_velocity))
    speed, limit = speeds[joint], robot.max_velocity[joint]
    if speed > _RUNAWAY_SPEED_FACTOR * limit:
        return f"{robot.joints[joint]} ran away at {speed:.3g}, against a max_velocity of {limit:g}"
    return None
