"""Forward kinematics, the inertial regressor and the mass matrix as kernels that allocate nothing.

Poses are float64. Jacobians and the regressor are float32 vectors with one lane per joint. The frames are the base,
then the model's bodies, then the tool, which is treated as a massless body on a fixed joint. The recursions are those
of Newton and Euler in body frames; the regressor is that of Atkeson, An and Hollerbach (1986).
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cmacrt.compiler import vectors as v
from cmacrt.compiler.arena import Block, Cube, Fixed, Matrix, Plan, Vector, round_up
from cmacrt.compiler.jit import kernel
from cmacrt.model.robot_model import PARAMETER_COUNT, FloatArray, RobotModel
from cmacrt.model.spatial import make_cross_matrix, make_transform, to_spatial_inertia

LANES = 8
TOOL_ROW = 0  # the first row of each part of the regressor
GRAVITY_ROW = 10
BODY_ROW = 13

_POSE_SIZE = 12  # the first three rows of a homogeneous matrix
_LAST_ROW = np.array([0.0, 0.0, 0.0, 1.0])
_MOTION_SIZE = 9 * LANES
_PI_REMAINDER = 1.2246467991473532e-16  # π less its float64 value
# Taylor coefficients of sin(x) / x and of cos(x) in x², highest first: the error is below 1e-13 for |x| <= π/2.
_SERIES = np.array([[(-1) ** k / math.factorial(2 * k + odd) for odd in (1, 0)] for k in range(9, -1, -1)])

Triple = tuple[Any, Any, Any]  # x, y and z, each a vector of LANES float32


class Dynamics(Block):
    """A RobotModel laid out for the kernels, and the results of `update_kinematics`."""

    body_count: Fixed[int]  # 0 without a model
    joint_count: Fixed[int]
    width: Fixed[int]  # joint_count, rounded up to LANES
    gravity: Fixed[Vector[np.float64]]  # (3,) in the base frame; `compute_regressor` reads it on each call
    tool_rotation: Fixed[Matrix[np.float64]]  # (3, 3) in the base frame
    tool_position: Fixed[Vector[np.float64]]  # (3,) in the base frame
    tool_jacobian: Fixed[Matrix[np.float32]]  # (6, width): linear, then angular; at the tool's origin, in base axes

    # Constants, indexed by frame.
    parents: Fixed[Vector[np.uint32]]
    driver_indices: Fixed[Vector[np.uint32]]
    is_prismatic: Fixed[Vector[np.uint8]]
    multipliers: Fixed[Vector[np.float64]]
    offsets: Fixed[Vector[np.float64]]
    pose_terms: Fixed[Cube[np.float64]]  # (frames, 3, 12): local pose = [0] + sine * [1] + cosine * [2]
    axes: Fixed[Matrix[np.float32]]  # (frames, 3)
    lane_multipliers: Fixed[Matrix[np.float32]]  # (frames, width): the multiplier in the driver's lane, else 0
    mass_moments: Fixed[Matrix[np.float32]]  # (frames, 4): first moment of mass, then mass
    spatial_inertias: Fixed[Cube[np.float64]]  # (frames, 6, 6)

    # Intermediate results, indexed by frame.
    joint_positions: Fixed[Vector[np.float64]]
    sines: Fixed[Vector[np.float64]]
    cosines: Fixed[Vector[np.float64]]
    poses: Fixed[Matrix[np.float64]]  # (frames, 12) in the base frame
    rounded_poses: Fixed[Matrix[np.float32]]
    local_poses: Fixed[Matrix[np.float32]]  # (frames, 12) in the parent's frame
    jacobians: Fixed[Cube[np.float32]]  # (frames, 6, width) in the frame's own axes
    motions: Fixed[Matrix[np.float32]]  # angular velocity, angular and linear acceleration, repeated in each lane


def count_regressor_rows(body_count: int) -> int:
    return BODY_ROW + PARAMETER_COUNT * body_count


def _compute_pose_terms(model: RobotModel, body: int) -> FloatArray:
    """Split Rodrigues' formula by sine and cosine. A prismatic joint has its position in place of the sine."""
    placement = make_transform(model.placement_rotations[body], model.placement_positions[body])
    generator = np.zeros((4, 4))
    if model.is_prismatic[body]:
        generator[:3, 3] = model.axes[body]
    else:
        generator[:3, :3] = make_cross_matrix(model.axes[body])
    square = generator @ generator
    return (placement @ np.array([np.eye(4) + square, generator, -square]))[:, :3].reshape(3, _POSE_SIZE)


def plan_dynamics(model: RobotModel | None, joint_count: int) -> Plan[Dynamics]:
    """Without a model, `body_count` is 0, the tool is at the base, and Jacobian and regressor are 0."""
    if model is not None and model.joint_count != joint_count:
        raise ValueError(f"joint_count is {joint_count}, but the model has {model.joint_count} joints")
    body_count, width = model.body_count if model else 0, round_up(joint_count, LANES)
    frame_count = body_count + 2
    parents, drivers, is_prismatic, multipliers, offsets = np.zeros((5, frame_count))
    axes, mass_moments = np.zeros((frame_count, 3)), np.zeros((frame_count, 4))
    spatial_inertias = np.zeros((frame_count, 6, 6))
    poses = np.tile(np.eye(3, 4).ravel(), (frame_count, 1))
    pose_terms = np.zeros((frame_count, 3, _POSE_SIZE))
    pose_terms[:, 0] = poses
    if model:
        bodies = slice(1, -1)
        parents[1:] = np.append(model.parents, model.tool_body) + 1
        drivers[bodies], is_prismatic[bodies], axes[bodies] = model.driver_indices, model.is_prismatic, model.axes
        multipliers[bodies], offsets[bodies] = model.multipliers, model.offsets
        pose_terms[bodies] = [_compute_pose_terms(model, body) for body in range(body_count)]
        pose_terms[-1, 0] = make_transform(model.tool_rotation, model.tool_position)[:3].ravel()
        mass_moments[bodies] = model.inertial_parameters[:, [1, 2, 3, 0]]
        spatial_inertias[bodies] = [to_spatial_inertia(parameters) for parameters in model.inertial_parameters]
    padded_count = frame_count + 3  # `_update_sines` reads four at a time
    return Dynamics.plan(
        body_count=body_count,
        joint_count=joint_count,
        width=width,
        gravity=model.gravity if model else 3,
        tool_rotation=np.eye(3),
        tool_position=3,
        tool_jacobian=(6, width),
        parents=parents,
        driver_indices=drivers,
        is_prismatic=is_prismatic,
        multipliers=multipliers,
        offsets=offsets,
        pose_terms=pose_terms,
        axes=axes,
        lane_multipliers=multipliers[:, None] * (drivers[:, None] == np.arange(width)),
        mass_moments=mass_moments,
        spatial_inertias=spatial_inertias,
        joint_positions=padded_count,
        sines=padded_count,
        cosines=padded_count,
        poses=poses,
        rounded_poses=poses,
        local_poses=poses,
        jacobians=(frame_count, 6, width),
        motions=(frame_count, _MOTION_SIZE),
    )


@kernel(inline=True)
def _load_triple(array: Any, offset: int, stride: int) -> Triple:
    return (
        v.load(array, offset, LANES),
        v.load(array, offset + stride, LANES),
        v.load(array, offset + 2 * stride, LANES),
    )


@kernel(inline=True)
def _store_triple(array: Any, offset: int, stride: int, a: Triple) -> None:
    v.store(array, offset, a[0])
    v.store(array, offset + stride, a[1])
    v.store(array, offset + 2 * stride, a[2])


@kernel(inline=True)
def _broadcast_triple(array: NDArray[np.float32], offset: int, stride: int) -> Triple:
    x, y, z = v.load(array, offset, 1), v.load(array, offset + stride, 1), v.load(array, offset + 2 * stride, 1)
    return v.splat(x[0], LANES), v.splat(y[0], LANES), v.splat(z[0], LANES)


@kernel(inline=True)
def _scale_triple(a: Triple, factor: Any) -> Triple:
    return a[0] * factor, a[1] * factor, a[2] * factor


@kernel(inline=True)
def _add_scaled(total: Triple, a: Triple, factor: Any) -> Triple:
    return v.fma(a[0], factor, total[0]), v.fma(a[1], factor, total[1]), v.fma(a[2], factor, total[2])


@kernel(inline=True)
def _cross_product(a: Triple, b: Triple) -> Triple:
    return v.fma(a[1], b[2], -a[2] * b[1]), v.fma(a[2], b[0], -a[0] * b[2]), v.fma(a[0], b[1], -a[1] * b[0])


@kernel(inline=True)
def _add_cross(total: Triple, a: Triple, b: Triple) -> Triple:
    """Return total + a × b."""
    x = v.fma(a[1], b[2], v.fma(-a[2], b[1], total[0]))
    y = v.fma(a[2], b[0], v.fma(-a[0], b[2], total[1]))
    return x, y, v.fma(a[0], b[1], v.fma(-a[1], b[0], total[2]))


@kernel(inline=True)
def _combine_basis(basis: tuple[Triple, Triple, Triple], a: Triple) -> Triple:
    return _add_scaled(_add_scaled(_scale_triple(basis[0], a[0]), basis[1], a[1]), basis[2], a[2])


@kernel(inline=True)
def _load_rows(poses: NDArray[np.float32], frame: int) -> tuple[Triple, Triple, Triple]:
    """With the rows of a frame's rotation, `_combine_basis` rotates a vector into that frame."""
    offset = frame * _POSE_SIZE
    return (
        _broadcast_triple(poses, offset, 1),
        _broadcast_triple(poses, offset + 4, 1),
        _broadcast_triple(poses, offset + 8, 1),
    )


@kernel(inline=True)
def _load_columns(poses: NDArray[np.float32], frame: int) -> tuple[Triple, Triple, Triple]:
    """With the columns of a frame's rotation, `_combine_basis` rotates a vector out of that frame."""
    offset = frame * _POSE_SIZE
    return (
        _broadcast_triple(poses, offset, 4),
        _broadcast_triple(poses, offset + 1, 4),
        _broadcast_triple(poses, offset + 2, 4),
    )


@kernel(inline=True)
def _update_sines(dynamics: Dynamics) -> None:
    """A polynomial instead of libm, so that the result is the same on every machine."""
    for offset in range(1, dynamics.body_count + 1, 4):
        angle = v.load(dynamics.joint_positions, offset, 4)
        half_turns = v.floor(v.fma(angle, 1 / np.pi, 0.5))
        angle = v.fma(half_turns, -_PI_REMAINDER, v.fma(half_turns, -np.pi, angle))
        sign = v.fma(v.fma(v.floor(half_turns * 0.5), -2, half_turns), -2, 1)
        square = angle * angle
        sine, cosine = v.splat(_SERIES[0, 0], 4), v.splat(_SERIES[0, 1], 4)
        for power in range(1, len(_SERIES)):
            sine, cosine = v.fma(sine, square, _SERIES[power, 0]), v.fma(cosine, square, _SERIES[power, 1])
        v.store(dynamics.sines, offset, sine * (angle * sign))
        v.store(dynamics.cosines, offset, cosine * sign)


@kernel(inline=True)
def _evaluate_pose_row(terms: FloatArray, offset: int, sine: float, cosine: float) -> Any:
    row = v.fma(v.load(terms, offset + _POSE_SIZE, 4), sine, v.load(terms, offset, 4))
    return v.fma(v.load(terms, offset + 2 * _POSE_SIZE, 4), cosine, row)


@kernel(inline=True)
def _update_pose(dynamics: Dynamics, frame: int, parent: int) -> None:
    poses, terms, index = dynamics.poses, dynamics.pose_terms, np.uint64(frame)
    sine = dynamics.joint_positions[index] if dynamics.is_prismatic[index] else dynamics.sines[index]
    offset, cosine = _POSE_SIZE * frame, dynamics.cosines[index]
    x = _evaluate_pose_row(terms, 3 * offset, sine, cosine)
    y = _evaluate_pose_row(terms, 3 * offset + 4, sine, cosine)
    z = _evaluate_pose_row(terms, 3 * offset + 8, sine, cosine)
    for row, local in ((0, x), (4, y), (8, z)):
        v.store(dynamics.local_poses, offset + row, v.convert(local, np.float32))
        above = v.load(poses, _POSE_SIZE * parent + row, 4)
        product = v.fma(z, above[2], v.fma(y, above[1], v.fma(x, above[0], v.load(_LAST_ROW, 0, 4) * above)))
        v.store(poses, offset + row, product)
        v.store(dynamics.rounded_poses, offset + row, v.convert(product, np.float32))


@kernel(inner=True)
def update_kinematics(dynamics: Dynamics, q: FloatArray) -> None:
    """Compute every frame's pose and Jacobian, and the tool's fields, at the joint positions q."""
    width, tool, jacobians = dynamics.width, dynamics.body_count + 1, dynamics.jacobians
    for frame in range(np.uint64(1), np.uint64(tool)):
        position = q[dynamics.driver_indices[frame]]
        dynamics.joint_positions[frame] = dynamics.multipliers[frame] * position + dynamics.offsets[frame]
    _update_sines(dynamics)
    for frame in range(1, tool + 1):
        _update_pose(dynamics, frame, np.int64(dynamics.parents[np.uint64(frame)]))
    for lane in range(0, width, LANES):
        for frame in range(1, tool + 1):
            source = 6 * width * np.int64(dynamics.parents[np.uint64(frame)]) + lane
            linear, angular = _load_triple(jacobians, source, width), _load_triple(jacobians, source + 3 * width, width)
            rows = _load_rows(dynamics.local_poses, frame)
            linear = _add_cross(linear, angular, _broadcast_triple(dynamics.local_poses, _POSE_SIZE * frame + 3, 4))
            linear, angular = _combine_basis(rows, linear), _combine_basis(rows, angular)
            axis = _broadcast_triple(dynamics.axes, 3 * frame, 1)
            multiplier = v.load(dynamics.lane_multipliers, width * frame + lane, LANES)
            if dynamics.is_prismatic[np.uint64(frame)]:
                linear = _add_scaled(linear, axis, multiplier)
            else:
                angular = _add_scaled(angular, axis, multiplier)
            _store_triple(jacobians, 6 * width * frame + lane, width, linear)
            _store_triple(jacobians, (6 * frame + 3) * width + lane, width, angular)
        columns = _load_columns(dynamics.rounded_poses, tool)
        _store_triple(dynamics.tool_jacobian, lane, width, _combine_basis(columns, linear))
        _store_triple(dynamics.tool_jacobian, 3 * width + lane, width, _combine_basis(columns, angular))
    for row in range(3):
        v.store(dynamics.tool_rotation, 3 * row, v.load(dynamics.poses, _POSE_SIZE * tool + 4 * row, 3))
        dynamics.tool_position[row] = dynamics.poses[tool, 4 * row + 3]


@kernel(inline=True)
def _update_motion(dynamics: Dynamics, frame: int, qd: FloatArray, qdd: FloatArray) -> None:
    """Propagate angular velocity, angular acceleration and the origin's acceleration from the parent."""
    motions, index = dynamics.motions, np.uint64(frame)
    source = _MOTION_SIZE * np.int64(dynamics.parents[index])
    omega, alpha = _load_triple(motions, source, LANES), _load_triple(motions, source + 3 * LANES, LANES)
    position = _broadcast_triple(dynamics.local_poses, _POSE_SIZE * frame + 3, 4)
    acceleration = _add_cross(_load_triple(motions, source + 6 * LANES, LANES), alpha, position)
    acceleration = _add_cross(acceleration, omega, _cross_product(omega, position))
    rows = _load_rows(dynamics.local_poses, frame)
    omega, alpha, acceleration = (
        _combine_basis(rows, omega),
        _combine_basis(rows, alpha),
        _combine_basis(rows, acceleration),
    )
    axis = _broadcast_triple(dynamics.axes, 3 * frame, 1)
    driver, multiplier = dynamics.driver_indices[index], dynamics.multipliers[index]
    joint_velocity = v.splat(np.float32(multiplier * qd[driver]), LANES)
    joint_acceleration = v.splat(np.float32(multiplier * qdd[driver]), LANES)
    axis_rate = _cross_product(omega, axis)
    if dynamics.is_prismatic[index]:
        acceleration = _add_scaled(_add_scaled(acceleration, axis, joint_acceleration), axis_rate, joint_velocity * 2)
    else:
        alpha = _add_scaled(_add_scaled(alpha, axis, joint_acceleration), axis_rate, joint_velocity)
        omega = _add_scaled(omega, axis, joint_velocity)
    _store_triple(motions, _MOTION_SIZE * frame, LANES, omega)
    _store_triple(motions, _MOTION_SIZE * frame + 3 * LANES, LANES, alpha)
    _store_triple(motions, _MOTION_SIZE * frame + 6 * LANES, LANES, acceleration)


@kernel(inline=True)
def _store_body_rows(
    out: NDArray[np.float32], offset: int, width: int, linear: Triple, angular: Triple, motions: Any, frame: int
) -> None:
    """Project the wrench f = m a + α × h + ω × (ω × h), n = I α + ω × I ω + h × a onto the joints."""
    source = _MOTION_SIZE * frame
    omega, alpha = _load_triple(motions, source, LANES), _load_triple(motions, source + 3 * LANES, LANES)
    a = _load_triple(motions, source + 6 * LANES, LANES)
    v.store(out, offset, v.fma(linear[2], a[2], v.fma(linear[1], a[1], linear[0] * a[0])))
    moment = _add_cross(_add_cross(_cross_product(a, angular), linear, alpha), _cross_product(linear, omega), omega)
    _store_triple(out, offset + width, width, moment)
    u = _cross_product(angular, omega)
    x = _add_scaled(_scale_triple(alpha, angular[0]), omega, u[0])
    y = _add_scaled(_scale_triple(alpha, angular[1]), omega, u[1])
    z = _add_scaled(_scale_triple(alpha, angular[2]), omega, u[2])
    _store_triple(out, offset + 4 * width, width, (x[0], x[1] + y[0], y[1]))
    _store_triple(out, offset + 7 * width, width, (x[2] + z[0], y[2] + z[1], z[2]))


@kernel(inner=True)
def compute_regressor(dynamics: Dynamics, qd: FloatArray, qdd: FloatArray, out: NDArray[np.float32]) -> None:
    """Write the joint torque per unit of each parameter, at the q of the last `update_kinematics`.

    `out` is C-contiguous, of shape (at least 13 + 10 * body_count, width). Its padding lanes are set to 0.
        TOOL_ROW: 10 rows for a rigid body fixed in the tool frame, gravity included.
        GRAVITY_ROW: 3 rows such that `gravity @ rows` is the nominal model's gravity torque.
        BODY_ROW: 10 rows for each body, gravity included.
    """
    width, tool, jacobians = dynamics.width, dynamics.body_count + 1, dynamics.jacobians
    for axis in range(3):  # Gravity acts as an upward acceleration of the base.
        v.store(dynamics.motions, (6 + axis) * LANES, v.splat(np.float32(-dynamics.gravity[axis]), LANES))
    for frame in range(1, tool + 1):
        _update_motion(dynamics, frame, qd, qdd)
    for lane in range(0, width, LANES):
        zero = v.splat(np.float32(0), LANES)
        gravity_rows = zero, zero, zero
        for frame in range(1, tool + 1):
            source = 6 * width * frame + lane
            linear, angular = _load_triple(jacobians, source, width), _load_triple(jacobians, source + 3 * width, width)
            row = TOOL_ROW if frame == tool else BODY_ROW + PARAMETER_COUNT * (frame - 1)
            _store_body_rows(out, row * width + lane, width, linear, angular, dynamics.motions, frame)
            mass = v.splat(dynamics.mass_moments[np.uint64(frame), 3], LANES)
            momentum = _add_cross(
                _scale_triple(linear, mass), angular, _broadcast_triple(dynamics.mass_moments, 4 * frame, 1)
            )
            columns = _load_columns(dynamics.rounded_poses, frame)
            gravity_rows = _add_scaled(gravity_rows, _combine_basis(columns, momentum), zero - 1)
        _store_triple(out, GRAVITY_ROW * width + lane, width, gravity_rows)


@kernel(inner=True)
def compute_mass_matrix(dynamics: Dynamics, out: FloatArray) -> None:
    """Write the nominal mass matrix, at the q of the last `update_kinematics`, to out[:joint_count, :joint_count]."""
    jacobians, inertias = dynamics.jacobians, dynamics.spatial_inertias
    for i in range(dynamics.joint_count):
        for j in range(i + 1):
            out[i, j] = 0.0
        for frame in range(1, dynamics.body_count + 1):
            for row in range(6):
                momentum = 0.0
                for column in range(6):
                    momentum += inertias[frame, row, column] * jacobians[frame, column, i]
                for j in range(i + 1):
                    out[i, j] += momentum * jacobians[frame, row, j]
        for j in range(i):
            out[j, i] = out[i, j]
