"""Pose errors, for inverse kinematics and Cartesian impedance."""

import math

from cmacrt.compiler.jit import kernel
from cmacrt.model.dynamics import Dynamics
from cmacrt.model.robot_model import FloatArray

Quaternion = tuple[float, float, float, float]  # x, y, z, w


@kernel(inner=True)
def get_tool_quaternion(dynamics: Dynamics) -> Quaternion:
    """The tool's orientation, not normalized. The branch with the largest component is accurate (Shepperd, 1978)."""
    r = dynamics.tool_rotation
    x, y, z = r[0, 0], r[1, 1], r[2, 2]
    if x + y + z >= max(x, y, z):
        return r[2, 1] - r[1, 2], r[0, 2] - r[2, 0], r[1, 0] - r[0, 1], 1 + x + y + z
    if x >= max(y, z):
        return 1 + x - y - z, r[0, 1] + r[1, 0], r[0, 2] + r[2, 0], r[2, 1] - r[1, 2]
    if y >= z:
        return r[0, 1] + r[1, 0], 1 - x + y - z, r[1, 2] + r[2, 1], r[0, 2] - r[2, 0]
    return r[0, 2] + r[2, 0], r[1, 2] + r[2, 1], 1 - x - y + z, r[1, 0] - r[0, 1]


@kernel(inner=True)
def compute_pose_error(dynamics: Dynamics, pose: FloatArray, error: FloatArray) -> None:
    """Write the displacement from the tool to `pose` (position, quaternion) to `error` (6,), in base axes.

    Its rotation is 2 sin(angle / 2) times the axis: the rotation vector for small angles, and nonzero up to π.
    """
    for axis in range(3):
        error[axis] = pose[axis] - dynamics.tool_position[axis]
    x, y, z, w = get_tool_quaternion(dynamics)
    a, b, c, d = pose[3], pose[4], pose[5], pose[6]
    norm = math.sqrt((x * x + y * y + z * z + w * w) * (a * a + b * b + c * c + d * d))
    scale = math.copysign(2 / norm, d * w + a * x + b * y + c * z)
    error[3] = scale * (w * a - d * x - b * z + c * y)
    error[4] = scale * (w * b - d * y - c * x + a * z)
    error[5] = scale * (w * c - d * z - a * y + b * x)
