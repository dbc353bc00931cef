"""Reference curves and random streams: what all kinds of motion, and the arm, share."""

from collections.abc import Callable
from enum import IntEnum

import numpy as np
from numpy.polynomial import Polynomial
from numpy.typing import NDArray

from cmacrt.config import Config

type Array = NDArray[np.float64]
type Curve = Callable[[Array], Array]  # times (n,) in s -> position, velocity and acceleration (n, 3, joints)

MINIMUM_JERK = Polynomial([0, 0, 0, 10, -15, 6])  # a unit move in unit time (Flash and Hogan, 1985)
MINIMUM_JERK_PEAK_SPEED = 15 / 8


class RandomStream(IntEnum):
    """Independent streams from one seed, so that switching one effect on changes no other."""

    MOTION = 0
    SENSOR_NOISE = 1
    HELD_OUT_MOTION = 2
    LINK_ERRORS = 3
    DRIVE_PHASES = 4


def round_to_ticks(duration_s: float, rate_hz: float) -> float:
    """The nearest duration that is a whole number of ticks, and at least one, s."""
    return max(round(duration_s * rate_hz), 1) / rate_hz


def make_rng(seed: int, stream: RandomStream) -> np.random.Generator:
    return np.random.default_rng([seed, stream])


def get_position_limits(config: Config) -> tuple[Array, Array]:
    """Return the lower and upper limits (joints,), which are infinite for a continuous joint."""
    robot = config.robot
    is_continuous = np.array(robot.joint_types) == "continuous"
    return np.where(is_continuous, -np.inf, robot.min_position), np.where(is_continuous, np.inf, robot.max_position)


def get_home_pose(config: Config) -> Array:
    if config.motion.home is not None:
        return np.array(config.motion.home)
    return np.add(config.robot.min_position, config.robot.max_position) / 2
