"""The learner's input vector x = [q, qd, qdd, sign(qd)], each block (joints,), scaled to about 1 in ordinary motion."""

import numpy as np
from numpy.typing import NDArray

from cmacrt.compiler.jit import kernel
from cmacrt.config import Config
from cmacrt.config.memory import SIGNALS

Array = NDArray[np.float64]
POSITION, VELOCITY, ACCELERATION, SIGN = range(len(SIGNALS))
LARGEST_INPUT = 100.0  # Scaled velocities and accelerations are clamped to this.
_SAMPLE_RATE_HZ = 250
SIGN_WIDTH = 0.0005  # the scaled velocity below which the sign falls linearly to 0
_FRICTION_EFFORT_RATIO = 0.03  # typical Coulomb friction of a geared joint, over its torque limit
_FRICTION_DEFLECTION = 0.025  # rad: gains are seldom so soft that friction deflects a joint further


def compute_input_scales(config: Config) -> Array:
    """Return the factors (4, joints) from SI signals to inputs. A prismatic joint's travel is mapped to an angle."""
    robot = config.robot
    travel = np.subtract(robot.max_position, robot.min_position)
    angle = np.where(np.equal(robot.joint_types, "prismatic"), np.maximum(2.0, 2.0 / travel), 1.0)
    # A limit far above any real motion, as URDFs often give, must not shrink the inputs to nothing.
    speed = np.minimum(robot.max_velocity, 3.0 / angle)
    acceleration = speed if robot.max_acceleration is None else np.maximum(robot.max_acceleration, 1e-6)
    return np.array([angle, 3.0 / speed, 1.0 / acceleration, np.ones_like(angle)])


def get_sample_stride(config: Config) -> int:
    """Return the number of ticks from one filtered sample to the next."""
    return max(1, round(config.controller.rate_hz / _SAMPLE_RATE_HZ))


def get_sample_period(config: Config) -> float:
    return get_sample_stride(config) / config.controller.rate_hz


def compute_torque_scales(config: Config) -> Array:
    """Return the torque (joints,) that deflects each joint by one unit of its position input."""
    stiffness = config.controller.kp / compute_input_scales(config)[POSITION]
    return np.maximum(stiffness, 0.01 * np.array(config.robot.max_effort))


def compute_friction_prior(config: Config) -> Array:
    """Return the order of magnitude (joints,) of Coulomb friction in N m or N, before any is measured.

    The gains bound it, because URDFs often give an effort limit far above the real one.
    """
    from_effort = _FRICTION_EFFORT_RATIO * np.array(config.robot.max_effort)
    from_gains = _FRICTION_DEFLECTION * compute_torque_scales(config)
    return np.where(
        np.equal(config.controller.kp, 0), from_effort, np.clip(from_gains, 0.05 * from_effort, from_effort)
    )


@kernel(inline=True)
def compute_smooth_sign(velocity: float) -> float:
    """Return the sign of a scaled velocity, linear within ±`SIGN_WIDTH`."""
    return min(max(velocity * (1 / SIGN_WIDTH), -1.0), 1.0)


@kernel(inline=True)
def set_joint_inputs(x: Array, scales: Array, joint: int, q: float, qd: float, qdd: float) -> None:
    joint_count = scales.shape[1]
    velocity = min(max(qd * scales[VELOCITY, joint], -LARGEST_INPUT), LARGEST_INPUT)
    x[joint] = q * scales[POSITION, joint]
    x[VELOCITY * joint_count + joint] = velocity
    acceleration = qdd * scales[ACCELERATION, joint]
    x[ACCELERATION * joint_count + joint] = min(max(acceleration, -LARGEST_INPUT), LARGEST_INPUT)
    x[SIGN * joint_count + joint] = compute_smooth_sign(velocity)
