"""A motion command: a target or a chunk, of joint positions or of tool poses."""

from enum import IntEnum

import numpy as np

from cmacrt.compiler.arena import Block, Matrix, Plan
from cmacrt.compiler.jit import kernel
from cmacrt.model.robot_model import FloatArray

MAX_POINT_COUNT = 1000
MIN_INTERVAL_S = 1e-6  # between the times of a chunk
POSE_SIZE = 7  # position, then the quaternion x, y, z, w
_DEFAULT_INTERVAL_S = 0.1  # of a chunk with one point


class MotionKind(IntEnum):
    """The values are stored in recordings."""

    NONE = 0
    STOP = 1
    TARGET = 2
    TRAJECTORY = 3
    POSE_TARGET = 4
    POSE_TRAJECTORY = 5


class Motion(Block):
    kind: int
    point_count: int
    has_orientation: int  # Poses without one constrain only the tool's position.
    points: Matrix[np.float64]  # each row: the time in s from now, then joint positions or a pose

    def limits(self) -> dict[str, tuple[float, float]]:
        return {"kind": (0, max(MotionKind)), "point_count": (0, len(self.points))}


def plan_motion(joint_count: int, accepts_poses: bool, capacity: int = MAX_POINT_COUNT) -> Plan[Motion]:
    return Motion.plan(points=(capacity, 1 + max(joint_count, POSE_SIZE * accepts_poses)))


@kernel(inline=True)
def compute_overlap_start(times: FloatArray) -> float:
    """A chunk replaces older points after this time: about one of its intervals before its first point."""
    return times[0] - 0.99 * (times[1] - times[0] if len(times) > 1 else _DEFAULT_INTERVAL_S)


@kernel(inner=True)
def copy_motion(source: Motion, destination: Motion) -> None:
    destination.kind, destination.point_count = source.kind, source.point_count
    destination.has_orientation = source.has_orientation
    for index in range(source.point_count):
        for column in range(source.points.shape[1]):
            destination.points[index, column] = source.points[index, column]


@kernel(inline=True)
def wrap_angle(angle: float) -> float:
    """The equivalent angle in [-π, π)."""
    return angle - 2 * np.pi * np.floor(angle * (0.5 / np.pi) + 0.5)
