"""Precomputed trajectories that start and end at rest: a slow approach, and ramps into and out of a moving curve."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cmacrt.config.robot import RobotConfig

type Array = NDArray[np.float64]
type Curve = Callable[[Array], Array]  # times (n,) in s -> position, velocity and acceleration (n, 3, joints)

_APPROACH_SPEED_RATIO = 0.15  # of robot.max_velocity
_MAX_APPROACH_SPEED = 0.4  # rad/s or m/s
_MIN_APPROACH_S = 0.5
_HOLD_S = 0.25  # before the approach, while the controller takes the arm's weight
_RAMP_S = 1.0


@dataclass(frozen=True)
class Trajectory:
    """A curve from time 0 to `duration_s`. It is callable, so it can be the `motion` of `cmacrt.run`."""

    curve: Curve
    duration_s: float

    @property
    def start(self) -> Array:
        """The position at time 0, (joints,)."""
        return self.curve(np.zeros(1))[0, 0]

    def __call__(self, time_s: float) -> Array | None:
        """The rows q_ref, qd_ref and qdd_ref at `time_s`, (3, joints); None after the end."""
        return self.curve(np.array([time_s]))[0] if time_s <= self.duration_s else None


def concatenate_trajectories(first: Trajectory, second: Trajectory) -> Trajectory:
    def evaluate(times: Array) -> Array:
        in_first = times < first.duration_s
        if in_first.all():
            return first.curve(times)
        reference = second.curve(np.maximum(times - first.duration_s, 0))
        if in_first.any():
            reference[in_first] = first.curve(times[in_first])
        return reference

    return Trajectory(evaluate, first.duration_s + second.duration_s)


def plan_approach(robot: RobotConfig, start: Array, goal: Array) -> Trajectory:
    """Hold `start` briefly, then move slowly to `goal` on a straight line in joint space.

    The profile is cycloidal, s(u) = u - sin(2πu) / 2π. A continuous joint takes the shorter direction, so its
    reference may start whole turns away from `start`.
    """
    distance = goal - start
    distance = np.where(np.equal(robot.joint_types, "continuous"), (distance + np.pi) % (2 * np.pi) - np.pi, distance)
    peak_speed = np.minimum(_APPROACH_SPEED_RATIO * np.array(robot.max_velocity), _MAX_APPROACH_SPEED)
    move_s = max(_MIN_APPROACH_S, float(np.max(2 * np.abs(distance) / peak_speed)))

    def evaluate(times: Array) -> Array:
        phase = np.clip((times - _HOLD_S) / move_s, 0, 1)
        sine, cosine = np.sin(2 * np.pi * phase), np.cos(2 * np.pi * phase)
        profile = [phase - sine / (2 * np.pi), (1 - cosine) / move_s, 2 * np.pi * sine / move_s**2]
        reference = np.stack(profile, axis=1)[:, :, None] * distance
        reference[:, 0] += goal - distance
        return reference

    return Trajectory(evaluate, _HOLD_S + move_s)


def plan_ramp(curve: Curve, time_s: float, *, accelerating: bool) -> Trajectory:
    """Join `curve` at `time_s` from rest, or leave it there and come to rest.

    Only the timing changes, with the time scale (1 ∓ cos πu) / 2, so the arm stays on the curve's path and below its
    speed. `curve` must be defined for half a second before or after `time_s`.
    """
    sign, origin = (-1, time_s - _RAMP_S / 2) if accelerating else (1, time_s)

    def evaluate(times: Array) -> Array:
        angle = np.pi * np.clip(times / _RAMP_S, 0, 1)
        scale, scale_rate = (1 + sign * np.cos(angle)) / 2, -sign * np.pi / (2 * _RAMP_S) * np.sin(angle)
        q, qd, qdd = curve(origin + _RAMP_S / (2 * np.pi) * (angle + sign * np.sin(angle))).swapaxes(0, 1)
        scale, scale_rate = scale[:, None], scale_rate[:, None]
        return np.stack([q, scale * qd, scale**2 * qdd + scale_rate * qd], axis=1)

    return Trajectory(evaluate, _RAMP_S)
