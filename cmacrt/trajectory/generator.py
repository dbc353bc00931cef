"""The reference generator: motion commands in, a reference within its limits out, at every tick.

A target stream (stream.py) or a chunk (spline.py) defines the goal, one segment at a time (goals.py). The reference
equals a feasible goal, and approaches any other in minimum time (tracking.py, limiter.py). This module holds the state.
"""

import math
from enum import IntEnum

import numpy as np

from cmacrt.compiler.arena import Block, Fixed, Matrix, Plan, Vector
from cmacrt.compiler.jit import kernel
from cmacrt.config import Config
from cmacrt.model.robot_model import FloatArray, RobotModel
from cmacrt.trajectory.inverse_kinematics import InverseKinematics, plan_inverse_kinematics
from cmacrt.trajectory.limiter import (
    Limits,
    MotionState,
    clamp,
    compute_stop_position,
)
from cmacrt.trajectory.motion import (
    MAX_POINT_COUNT,
    POSE_SIZE,
    Motion,
    MotionKind,
    plan_motion,
)
from cmacrt.trajectory.segment import (
    Segment,
    plan_segment,
    set_constant_acceleration,
)
from cmacrt.trajectory.spline import Spline, plan_spline
from cmacrt.trajectory.stream import (
    Stream,
    plan_stream,
)

MAX_CONTINUOUS_POSITION = 1e5  # rad
_MIN_MOVE_DURATION_S = 0.1
_MIN_MOVE_FRACTION = 1e-9  # of the limits; it keeps them positive


class Mode(IntEnum):
    HOLD = 0  # The goal is at rest.
    STREAM = 1
    TRAJECTORY = 2


class JointLimits(Block):
    velocity: Vector[np.float64]
    acceleration: Vector[np.float64]
    jerk: Vector[np.float64]


class Generator(Block):
    mode: int
    solved_count: int  # the points of `poses` that inverse kinematics has replaced by joint positions
    pose_age: float  # s since `poses` was received
    follows_poses: int  # The last motion command was a pose.
    position: Vector[np.float64]
    velocity: Vector[np.float64]
    acceleration: Vector[np.float64]
    lower: Fixed[Vector[np.float64]]
    upper: Fixed[Vector[np.float64]]
    is_continuous: Fixed[Vector[np.uint8]]
    max_lead: Fixed[Vector[np.float64]]
    joint_limits: Fixed[JointLimits]
    move_limits: JointLimits  # reduced so that all joints of a move from rest arrive together
    rough_time: Vector[np.float64]  # s until the goal's acceleration is fed forward again
    segment: Segment
    goals: Fixed[Matrix[np.float64]]  # (joints, 3): workspace for the goal at the previous tick
    target: Fixed[Vector[np.float64]]  # workspace for a normalized target or point
    stream: Stream
    last_pose: Vector[np.float64]
    solver: InverseKinematics
    poses: Motion
    spline: Spline

    def limits(self) -> dict[str, tuple[float, float]]:
        return {"mode": (0, max(Mode)), "solved_count": (0, len(self.poses.points))}


def get_position_limits(config: Config) -> FloatArray:
    """The lower and upper limits, (2, joints)."""
    robot, unbounded = config.robot, [[-MAX_CONTINUOUS_POSITION], [MAX_CONTINUOUS_POSITION]]
    return np.where(np.equal(robot.joint_types, "continuous"), unbounded, [robot.min_position, robot.max_position])


def plan_generator(config: Config, model: RobotModel | None) -> Plan[Generator]:
    reference, joint_count = config.reference, len(config.robot.joints)
    lower, upper = get_position_limits(config)
    limits = JointLimits.plan(
        velocity=np.array(reference.max_velocity),
        acceleration=np.array(reference.max_acceleration),
        jerk=np.array(reference.max_jerk),
    )
    return Generator.plan(
        position=joint_count,
        velocity=joint_count,
        acceleration=joint_count,
        lower=lower,
        upper=upper,
        is_continuous=np.equal(config.robot.joint_types, "continuous"),
        max_lead=np.array(reference.max_lead),
        joint_limits=limits,
        move_limits=limits,
        rough_time=joint_count,
        segment=plan_segment(joint_count),
        goals=(joint_count, 3),
        target=joint_count,
        stream=plan_stream(joint_count, reference.stream_delay_s),
        last_pose=POSE_SIZE + 1,
        solver=plan_inverse_kinematics(model, lower, upper),
        poses=plan_motion(joint_count, model is not None, MAX_POINT_COUNT if model else 0),
        spline=plan_spline(joint_count, reference.smoothing_s),
    )


@kernel(inline=True)
def get_limits(limits: JointLimits, joint: int) -> Limits:
    return Limits(limits.velocity[joint], limits.acceleration[joint], limits.jerk[joint])


@kernel(inline=True)
def get_state(generator: Generator, joint: int) -> MotionState:
    return generator.position[joint], generator.velocity[joint], generator.acceleration[joint]


@kernel(inner=True)
def set_move_limits(generator: Generator, from_rest: bool) -> None:
    """From rest, scale each joint's limits by its distance to the goal, which gives a straight line in joint space."""
    limits, move, goals = generator.joint_limits, generator.move_limits, generator.segment.coefficients
    velocity, acceleration, jerk = math.inf, math.inf, 32 / _MIN_MOVE_DURATION_S**3  # per unit of distance
    for joint in range(len(goals)):
        distance = abs(goals[joint, 0] - generator.position[joint])
        from_rest &= (
            generator.velocity[joint] == generator.acceleration[joint] == goals[joint, 1] == goals[joint, 3] == 0
        )
        velocity = min(velocity, limits.velocity[joint] / distance)
        acceleration = min(acceleration, limits.acceleration[joint] / distance)
        jerk = min(jerk, limits.jerk[joint] / distance)
    for joint in range(len(goals)):
        full, distance = get_limits(limits, joint), abs(goals[joint, 0] - generator.position[joint])
        if from_rest and jerk * distance > _MIN_MOVE_FRACTION * full.jerk:
            full = Limits(velocity * distance, acceleration * distance, jerk * distance)
        move.velocity[joint], move.acceleration[joint], move.jerk[joint] = full


@kernel(inner=True)
def stop_generator(generator: Generator) -> None:
    """Forget all motion commands, and brake to rest."""
    generator.mode, generator.poses.kind = Mode.HOLD.value, MotionKind.NONE.value
    generator.follows_poses = generator.stream.target_count = 0
    for joint in range(len(generator.position)):
        stop = compute_stop_position(get_state(generator, joint), get_limits(generator.joint_limits, joint))
        stop = clamp(stop, generator.lower[joint], generator.upper[joint])
        set_constant_acceleration(generator.segment, joint, (stop, 0.0, 0.0))
    set_move_limits(generator, False)


@kernel(inline=True)
def set_joint_state(generator: Generator, joint: int, state: MotionState) -> None:
    """Set one joint of the reference, clamped to its limits. Call `stop_generator` afterwards."""
    limits = get_limits(generator.joint_limits, joint)
    generator.position[joint] = clamp(state[0], generator.lower[joint], generator.upper[joint])
    generator.velocity[joint] = clamp(state[1], -limits.velocity, limits.velocity)
    generator.acceleration[joint] = clamp(state[2], -limits.acceleration, limits.acceleration)


@kernel(inline=True)
def follow_joint(generator: Generator, joint: int, q: float) -> None:
    """Put one joint's reference and goal at rest at the reading `q`."""
    set_joint_state(generator, joint, (q, 0.0, 0.0))
    set_constant_acceleration(generator.segment, joint, get_state(generator, joint))
    generator.stream.target_count *= generator.mode != Mode.HOLD  # The last target, if repeated, is a new move.
