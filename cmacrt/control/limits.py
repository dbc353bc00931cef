"""The limits on the command, and the torque that the robot holds."""

import math

import numpy as np

from cmacrt.compiler.arena import Block, Fixed, Plan, Vector
from cmacrt.compiler.jit import kernel
from cmacrt.compiler.numerics import Array, clamp_symmetric
from cmacrt.config import Config
from cmacrt.control.frame import Frame
from cmacrt.control.validator import Validator, is_possible_effort


class Limiter(Block):
    """Vectors are (joints,), in N m or N."""

    is_gravity_compensated: Fixed[int]
    is_held_known: int
    max_effort: Fixed[Vector[np.float64]]
    max_steps: Fixed[Vector[np.float64]]  # per tick
    max_learned: Fixed[Vector[np.float64]]
    held: Vector[np.float64]  # the torque that the robot has now
    held_feedforward: Vector[np.float64]  # the caller's part of it


def plan_limiter(config: Config) -> Plan[Limiter]:
    robot, controller, joint_count = config.robot, config.controller, len(config.robot.joints)
    # Slightly lower, so that rounding cannot take a step over the robot's own limit.
    rates = np.multiply(robot.max_effort_rate or [math.inf] * joint_count, 1 - 1e-10)
    return Limiter.plan(
        is_gravity_compensated=robot.gravity_compensated,
        is_held_known=robot.gravity_compensated,
        max_effort=np.array(robot.max_effort),
        max_steps=rates / controller.rate_hz,
        max_learned=np.array(controller.max_learned_effort),
        held=joint_count,
        held_feedforward=joint_count,
    )


@kernel(inline=True)
def restart_limiter(limiter: Limiter, frame: Frame) -> None:
    limiter.is_held_known = frame.has_held or limiter.is_gravity_compensated
    for joint in range(len(limiter.held)):
        limiter.held[joint] = frame.held[joint] if frame.has_held else 0.0
        limiter.held_feedforward[joint] = 0.0


@kernel(inline=True)
def take_applied_torque(limiter: Limiter, validator: Validator, frame: Frame) -> None:
    if frame.has_applied:
        is_known = True
        for joint in range(len(limiter.held)):
            if is_possible_effort(validator, joint, frame.applied[joint]):
                limiter.held[joint] = clamp_symmetric(frame.applied[joint], limiter.max_effort[joint])
            else:
                is_known = False
        limiter.is_held_known |= is_known


@kernel(inner=True)
def limit_command(limiter: Limiter, frame: Frame, feedforward: Array) -> bool:
    """Set the command to feedback + feedforward + learned, within the limits. Returns whether it reaches max_effort."""
    is_saturated = False
    for joint in range(len(limiter.held)):
        learned = frame.learned[joint] = clamp_symmetric(frame.learned[joint], limiter.max_learned[joint])
        total = command = frame.feedback[joint] + (learned + feedforward[joint])
        held, max_step = limiter.held[joint], limiter.max_steps[joint]
        if limiter.is_held_known and not abs(total - held) <= max_step:
            command = held + clamp_symmetric(total - held, max_step)
        command = clamp_symmetric(command, limiter.max_effort[joint])
        frame.command[joint], frame.clipped[joint] = command, total - command
        limiter.held[joint], limiter.held_feedforward[joint] = command, feedforward[joint]
        is_saturated |= not abs(total) < limiter.max_effort[joint]
    limiter.is_held_known = 1
    return is_saturated
