"""The mailbox for commands between ticks: motions, gains and the payload.

A setter validates all of its arguments before it writes, so a rejected call changes nothing. The next tick reads the
mailbox, records it and clears it. Python, numba and C all call these kernels.
"""

import math
from enum import IntEnum

import numpy as np

from cmacrt.compiler.arena import Block, Fixed, Plan, Vector
from cmacrt.compiler.jit import kernel
from cmacrt.compiler.numerics import copy_vector
from cmacrt.config import Config
from cmacrt.config.fields import MAX_MAGNITUDE
from cmacrt.control.codes import Code
from cmacrt.control.frame import Frame, request_reset
from cmacrt.model.robot_model import FloatArray
from cmacrt.trajectory.generator import get_position_limits
from cmacrt.trajectory.motion import MIN_INTERVAL_S, Motion, MotionKind, compute_overlap_start, plan_motion

MAX_TIME_S = 3600.0
MAX_TOOL_DISTANCE = 100.0  # m, from the base
MAX_PAYLOAD_DISTANCE = 2.0  # m, from the tool frame
_MAX_QUATERNION_NORM = 2.0
_CLAMPED_FRACTION, _MAX_CLAMPED = 0.1, 0.3  # of a joint's range, and in rad or m: how far outside a target may be
_PAYLOAD_TORQUE_PER_KG = 1.0  # N m: the weight at a lever of 0.1 m


class Rejection(IntEnum):
    """The result of a setter. The values are part of the C interface, and disjoint from those of faults."""

    NONE = 0
    WRONG_LENGTH = Code.WRONG_LENGTH
    BAD_POSITION = 32
    BAD_TIME = 33
    TOO_MANY_POINTS = 34
    BAD_POSE = 35
    BAD_GAIN = 36
    BAD_PAYLOAD = 37
    NEEDS_MODEL = 38


class GainFrame(IntEnum):
    UNCHANGED = 0
    BASE = 1
    TOOL = 2


class Commands(Block):
    """The motion comes last, so everything that is pending lies before the end of its last point."""

    accepts_poses: Fixed[int]
    accepts_payload: Fixed[int]
    max_payload_mass: Fixed[float]  # kg
    rejected_index: Fixed[int]  # of the point that the last rejection refers to
    rejected_joint: Fixed[int]

    has_kp: int
    has_kd: int
    has_cartesian_stiffness: int
    has_cartesian_damping: int
    cartesian_frame: int  # a GainFrame
    payload_pending: int
    has_payload_center: int
    payload_mass: float  # kg

    min_target: Fixed[Vector[np.float64]]
    max_target: Fixed[Vector[np.float64]]
    kp: Vector[np.float64]
    kd: Vector[np.float64]
    cartesian_stiffness: Vector[np.float64]  # (6,)
    cartesian_damping: Vector[np.float64]  # (6,)
    payload_center: Vector[np.float64]  # (3,) in the tool frame, m; zeros without has_payload_center
    motion: Fixed[Motion]  # A controller that is loaded does not begin a motion that was pending.

    def limits(self) -> dict[str, tuple[float, float]]:
        return {"cartesian_frame": (0, max(GainFrame))} | dict.fromkeys(
            ("kp", "kd", "cartesian_stiffness", "cartesian_damping", "payload_mass"), (0, MAX_MAGNITUDE)
        )


def plan_commands(config: Config, accepts_poses: bool, accepts_payload: bool) -> Plan[Commands]:
    """Poses and Cartesian gains need a robot model, and the payload needs the rigid-body layer."""
    joint_count, (lower, upper) = len(config.robot.joints), get_position_limits(config)
    margin = np.minimum(_CLAMPED_FRACTION * (upper - lower), _MAX_CLAMPED)
    return Commands.plan(
        accepts_poses=accepts_poses,
        accepts_payload=accepts_payload,
        max_payload_mass=max(config.robot.max_effort) / _PAYLOAD_TORQUE_PER_KG,
        min_target=lower - margin,
        max_target=upper + margin,
        kp=joint_count,
        kd=joint_count,
        cartesian_stiffness=6,
        cartesian_damping=6,
        payload_center=3,
        motion=plan_motion(joint_count, accepts_poses),
    )


@kernel(inline=True)
def has_pending_gains(commands: Commands) -> bool:
    cartesian = commands.has_cartesian_stiffness | commands.has_cartesian_damping | commands.cartesian_frame
    return commands.has_kp | commands.has_kd | cartesian != 0


@kernel(inline=True)
def has_pending_commands(commands: Commands) -> bool:
    return commands.motion.kind | commands.payload_pending != 0 or has_pending_gains(commands)


@kernel
def clear_commands(commands: Commands) -> None:
    commands.has_kp = commands.has_kd = commands.has_cartesian_stiffness = commands.has_cartesian_damping = 0
    commands.cartesian_frame = commands.payload_pending = commands.motion.kind = commands.motion.point_count = 0


@kernel
def reset_controller(frame: Frame, commands: Commands, held: FloatArray) -> int:
    """`request_reset`, which also discards a motion that was sent while a fault was latched."""
    had_fault = frame.code != Code.OK
    code = request_reset(frame, held)
    if had_fault and code == Code.OK:
        commands.motion.kind = commands.motion.point_count = 0
    return code


@kernel(inline=True)
def _check_position(commands: Commands, index: int, position: FloatArray) -> Rejection:
    if len(position) != len(commands.kp):
        return Rejection.WRONG_LENGTH
    for joint in range(len(position)):
        if not commands.min_target[joint] <= position[joint] <= commands.max_target[joint]:
            commands.rejected_index, commands.rejected_joint = index, joint
            return Rejection.BAD_POSITION
    return Rejection.NONE


@kernel(inline=True)
def _compute_norm(vector: FloatArray) -> float:
    total = 0.0
    for index in range(len(vector)):
        total += vector[index] * vector[index]
    return math.sqrt(total)


@kernel(inline=True)
def _check_pose(commands: Commands, index: int, position: FloatArray, quaternion: FloatArray) -> Rejection:
    if not commands.accepts_poses:
        return Rejection.NEEDS_MODEL
    if len(position) != 3 or (len(quaternion) != 0 and len(quaternion) != 4):
        return Rejection.WRONG_LENGTH
    is_rotation = len(quaternion) == 0 or 1 / _MAX_QUATERNION_NORM <= _compute_norm(quaternion) <= _MAX_QUATERNION_NORM
    if is_rotation and _compute_norm(position) <= MAX_TOOL_DISTANCE:
        return Rejection.NONE
    commands.rejected_index = index
    return Rejection.BAD_POSE


@kernel(inline=True)
def _write_pose(point: FloatArray, position: FloatArray, quaternion: FloatArray) -> None:
    copy_vector(position, point[1:])
    point[4], point[5], point[6], point[7] = 0.0, 0.0, 0.0, 1.0
    copy_vector(quaternion, point[4:])


@kernel(inline=True)
def _write_times(commands: Commands, kind: int, has_orientation: bool, times: FloatArray) -> Rejection:
    """The last check of a chunk. Its points follow those of a pending chunk that they do not overlap."""
    motion = commands.motion
    for index in range(len(times)):
        if not (abs(times[index]) <= MAX_TIME_S and (index == 0 or times[index] - times[index - 1] >= MIN_INTERVAL_S)):
            commands.rejected_index = index
            return Rejection.BAD_TIME
    first, overlap_start = 0, compute_overlap_start(times)
    if motion.kind == kind and motion.has_orientation == has_orientation:
        while first < motion.point_count and motion.points[first, 0] <= overlap_start:
            first += 1
    if first + len(times) > len(motion.points):
        return Rejection.TOO_MANY_POINTS
    motion.kind, motion.has_orientation, motion.point_count = kind, has_orientation, first + len(times)
    copy_vector(times, motion.points[first:, 0])
    return Rejection.NONE


@kernel
def set_target(commands: Commands, q: FloatArray) -> int:
    rejection, motion = _check_position(commands, 0, q), commands.motion
    if rejection == Rejection.NONE:
        motion.kind, motion.has_orientation, motion.point_count = MotionKind.TARGET.value, 0, 1
        motion.points[0, 0] = 0.0
        copy_vector(q, motion.points[0, 1:])
    return rejection.value


@kernel
def set_trajectory(commands: Commands, times: FloatArray, positions: FloatArray) -> int:
    """`times` is (points,) and `positions` (points, joints)."""
    if len(times) == 0 or len(positions) != len(times):
        return Rejection.WRONG_LENGTH.value
    for index in range(len(times)):
        rejection = _check_position(commands, index, positions[index])
        if rejection != Rejection.NONE:
            return rejection.value
    rejection, motion = _write_times(commands, MotionKind.TRAJECTORY.value, False, times), commands.motion
    for index in range(len(times) if rejection == Rejection.NONE else 0):
        copy_vector(positions[index], motion.points[motion.point_count - len(times) + index, 1:])
    return rejection.value


@kernel
def set_pose_target(commands: Commands, position: FloatArray, quaternion: FloatArray) -> int:
    """`quaternion` is x, y, z, w, or empty to leave the orientation free."""
    rejection, motion = _check_pose(commands, 0, position, quaternion), commands.motion
    if rejection == Rejection.NONE:
        motion.kind, motion.has_orientation, motion.point_count = MotionKind.POSE_TARGET.value, len(quaternion) > 0, 1
        motion.points[0, 0] = 0.0
        _write_pose(motion.points[0], position, quaternion)
    return rejection.value


@kernel
def set_pose_trajectory(commands: Commands, times: FloatArray, positions: FloatArray, quaternions: FloatArray) -> int:
    """`positions` is (points, 3). `quaternions` is (points, 4), or (points, 0) to leave the orientation free."""
    if len(times) == 0 or len(positions) != len(times) or len(quaternions) != len(times):
        return Rejection.WRONG_LENGTH.value
    for index in range(len(times)):
        rejection = _check_pose(commands, index, positions[index], quaternions[index])
        if rejection != Rejection.NONE:
            return rejection.value
    rejection = _write_times(commands, MotionKind.POSE_TRAJECTORY.value, quaternions.shape[1] > 0, times)
    first = commands.motion.point_count - len(times)
    for index in range(len(times) if rejection == Rejection.NONE else 0):
        _write_pose(commands.motion.points[first + index], positions[index], quaternions[index])
    return rejection.value


@kernel
def stop_reference(commands: Commands) -> int:
    commands.motion.kind, commands.motion.point_count = MotionKind.STOP.value, 0
    return Rejection.NONE.value


@kernel(inner=True)
def _check_gains(gains: FloatArray, length: int, max_gain: float) -> int:
    if len(gains) != 0 and len(gains) != length:
        return Rejection.WRONG_LENGTH.value
    for index in range(len(gains)):
        if not 0 <= gains[index] <= MAX_MAGNITUDE:
            return Rejection.BAD_GAIN.value
        if gains[index] > max_gain:
            return Rejection.NEEDS_MODEL.value
    return Rejection.NONE.value


@kernel
def set_gains(
    commands: Commands, kp: FloatArray, kd: FloatArray, stiffness: FloatArray, damping: FloatArray, frame: int
) -> int:
    """An empty array leaves that gain as it is. A Cartesian `stiffness` without `damping` selects the default damping.

    `frame` is a GainFrame.
    """
    joint_count, max_cartesian = len(commands.kp), MAX_MAGNITUDE * commands.accepts_poses
    rejection = (
        _check_gains(kp, joint_count, MAX_MAGNITUDE)
        or _check_gains(kd, joint_count, MAX_MAGNITUDE)
        or _check_gains(stiffness, 6, max_cartesian)
        or _check_gains(damping, 6, max_cartesian)
    )
    if rejection or not GainFrame.UNCHANGED <= frame <= GainFrame.TOOL:
        return rejection or Rejection.BAD_GAIN.value
    copy_vector(kp, commands.kp)
    copy_vector(kd, commands.kd)
    copy_vector(stiffness, commands.cartesian_stiffness)
    copy_vector(damping, commands.cartesian_damping)
    commands.has_kp |= len(kp) > 0
    commands.has_kd |= len(kd) > 0
    commands.has_cartesian_stiffness |= len(stiffness) > 0
    if len(stiffness) or len(damping):
        commands.has_cartesian_damping = len(damping) > 0
    commands.cartesian_frame = frame or commands.cartesian_frame
    return Rejection.NONE.value


@kernel
def set_payload(commands: Commands, mass: float, center: FloatArray) -> int:
    """`center` is the center of mass in the tool frame, or empty if it is unknown."""
    if not commands.accepts_payload:
        return Rejection.NEEDS_MODEL.value
    if len(center) != 0 and len(center) != 3:
        return Rejection.WRONG_LENGTH.value
    if not (0 <= mass <= commands.max_payload_mass and _compute_norm(center) <= MAX_PAYLOAD_DISTANCE):
        return Rejection.BAD_PAYLOAD.value
    commands.payload_pending, commands.payload_mass, commands.has_payload_center = 1, mass, len(center) > 0
    for axis in range(3):
        commands.payload_center[axis] = center[axis] if len(center) else 0.0
    return Rejection.NONE.value
