"""Feedback: joint and Cartesian impedance with gains that ramp, and a barrier at the joint limits.

    feedback = kp e + kd ė + Jᵀ (K Δx + D J ė) + barrier

Δx is the displacement from the tool's pose to its pose at the reference. The barrier restores the config's kp and kd
near a joint limit, where the present gains are lower.
"""

import math

import numpy as np

from cmacrt.compiler.arena import Block, Fixed, Matrix, Plan, Vector
from cmacrt.compiler.jit import kernel
from cmacrt.compiler.numerics import copy_vector, factor_cholesky, multiply_by_transpose, solve_lower
from cmacrt.config import Config
from cmacrt.config.fields import MAX_MAGNITUDE
from cmacrt.control.commands import Commands, GainFrame, has_pending_gains
from cmacrt.model.dynamics import Dynamics, compute_mass_matrix, plan_dynamics, update_kinematics
from cmacrt.model.robot_model import FloatArray, RobotModel
from cmacrt.trajectory.cartesian import compute_pose_error, get_tool_quaternion
from cmacrt.trajectory.generator import get_position_limits
from cmacrt.trajectory.motion import POSE_SIZE

RAMP_DURATION_S = 0.3
_RAMP_TIME_CONSTANT_S = RAMP_DURATION_S / 10  # of two first-order filters in series
_BARRIER_WIDTH, _MAX_BARRIER_FRACTION = 0.2, 0.1  # rad or m, and of the joint's range
_BARRIER_EFFORT_FRACTION = 0.25  # of max_effort at the limit, on a joint whose kp is 0 in the config
_BARRIER_DAMPING_ONSET = 0.2  # of the width: the depth at which the damping is complete
_DAMPING_INTERVAL_S = 0.016  # between updates of the default Cartesian damping
_ASSUMED_DELAY_S, _ASSUMED_DELAY_TICKS = 0.003, 1.5
_MAX_DAMPING_PHASE = 0.8  # rad: damping / inertia × delay. The loop is unstable from π / 2.
_MIN_MOBILITY_FRACTION = 1e-3  # It bounds the inertia along an axis in which the tool can hardly move.


class Gains(Block):
    default_damping_weight: float  # 0 to 1: the share of the default, against `cartesian_damping`
    tool_frame_weight: float  # 0: the Cartesian gains are in base axes. 1: in tool axes.
    kp: Vector[np.float64]
    kd: Vector[np.float64]
    cartesian_stiffness: Vector[np.float64]  # (6,)
    cartesian_damping: Vector[np.float64]  # (6,)

    def limits(self) -> dict[str, tuple[float, float]]:
        gains = dict.fromkeys(("kp", "kd", "cartesian_stiffness", "cartesian_damping"), (0.0, MAX_MAGNITUDE))
        return gains | {"default_damping_weight": (0, 1), "tool_frame_weight": (0, 1)}


class Impedance(Block):
    max_damping_rate: Fixed[float]  # 1/s: damping / inertia
    ramp_remaining: float  # s
    damping_age: float  # s since `default_damping` was computed
    has_cartesian_gains: int
    gains: Gains  # in effect now
    stiffness_ratio: Vector[np.float64]  # 0 to 1: the diagonal of the joint-space stiffness over `nominal_kp`
    is_floating: Vector[np.uint8]  # The joint has no stiffness, and none is being ramped up.
    nominal_kp: Fixed[Vector[np.float64]]  # the config's, or one from max_effort where that is 0
    nominal_kd: Fixed[Vector[np.float64]]
    barrier_lower: Fixed[Vector[np.float64]]
    barrier_upper: Fixed[Vector[np.float64]]
    barrier_width: Fixed[Vector[np.float64]]
    intermediate_gains: Gains  # the state of the ramp's first filter
    target_gains: Gains
    default_damping: Matrix[np.float64]  # (2, 6): in base axes and in tool axes
    tuned_inertia: Fixed[Vector[np.float64]]  # the inertia at which the config's gains are critically damped

    # Workspace.
    reference: Fixed[Vector[np.float64]]
    reference_pose: Fixed[Vector[np.float64]]
    pose_error: Fixed[Vector[np.float64]]
    jacobian: Fixed[Matrix[np.float64]]  # (6, joints)
    mass_matrix: Fixed[Matrix[np.float64]]
    mobility: Fixed[Matrix[np.float64]]  # (6, 6): J M⁻¹ Jᵀ
    dynamics: Fixed[Dynamics]


def plan_impedance(config: Config, model: RobotModel | None) -> Plan[Impedance]:
    controller, joint_count = config.controller, len(config.robot.joints)
    kp, kd, (lower, upper) = np.array(controller.kp), np.array(controller.kd), get_position_limits(config)
    stiffness, damping = (
        np.array(x or [0.0] * 6) for x in (controller.cartesian_stiffness, controller.cartesian_damping)
    )
    gains = Gains.plan(
        default_damping_weight=controller.cartesian_damping is None,
        tool_frame_weight=controller.cartesian_frame == "tool",
        kp=kp,
        kd=kd,
        cartesian_stiffness=stiffness,
        cartesian_damping=damping,
    )
    width = np.minimum(_BARRIER_WIDTH, _MAX_BARRIER_FRACTION * (upper - lower))
    nominal_kp = np.where(kp > 0, kp, _BARRIER_EFFORT_FRACTION * np.array(config.robot.max_effort) / width)
    max_damping_rate = _MAX_DAMPING_PHASE / (_ASSUMED_DELAY_S + _ASSUMED_DELAY_TICKS / controller.rate_hz)
    has_cartesian_gains = stiffness.any() or damping.any()
    # The bound keeps the default damping from exceeding the config's kd, which is known to be stable.
    with np.errstate(over="ignore"):  # It also replaces the infinity from a tiny kp.
        tuned_inertia = np.minimum(kd**2 / (4 * nominal_kp), kd / max_damping_rate)
    return Impedance.plan(
        max_damping_rate=max_damping_rate,
        damping_age=_DAMPING_INTERVAL_S,
        has_cartesian_gains=has_cartesian_gains,
        gains=gains,
        stiffness_ratio=kp / nominal_kp,
        is_floating=(kp == 0) & (not stiffness.any()),
        nominal_kp=nominal_kp,
        nominal_kd=kd,
        barrier_lower=lower + width,
        barrier_upper=upper - width,
        barrier_width=width,
        intermediate_gains=gains,
        target_gains=gains,
        default_damping=(2, 6),
        tuned_inertia=tuned_inertia,
        reference=joint_count,
        reference_pose=POSE_SIZE,
        pose_error=6,
        jacobian=(6, joint_count),
        mass_matrix=(joint_count, joint_count),
        mobility=(6, 6),
        dynamics=plan_dynamics(model, joint_count),
    )


@kernel(inner=True)
def _blend_vector(source: FloatArray, destination: FloatArray, fraction: float) -> None:
    for index in range(len(source)):
        destination[index] = source[index] + (1 - fraction) * (destination[index] - source[index])


@kernel(inner=True)
def _blend_gains(source: Gains, destination: Gains, fraction: float) -> None:
    """Move `destination` towards `source`. A `fraction` of 1 copies it exactly."""
    _blend_vector(source.kp, destination.kp, fraction)
    _blend_vector(source.kd, destination.kd, fraction)
    _blend_vector(source.cartesian_stiffness, destination.cartesian_stiffness, fraction)
    _blend_vector(source.cartesian_damping, destination.cartesian_damping, fraction)
    weight = source.default_damping_weight
    destination.default_damping_weight = weight + (1 - fraction) * (destination.default_damping_weight - weight)
    weight = source.tool_frame_weight
    destination.tool_frame_weight = weight + (1 - fraction) * (destination.tool_frame_weight - weight)


@kernel(inline=True)
def _receive_gains(target: Gains, commands: Commands) -> bool:
    """Returns whether any gain has changed."""
    change = 0.0
    for has_gain, source, destination in (
        (commands.has_kp, commands.kp, target.kp),
        (commands.has_kd, commands.kd, target.kd),
        (commands.has_cartesian_stiffness, commands.cartesian_stiffness, target.cartesian_stiffness),
        (commands.has_cartesian_damping, commands.cartesian_damping, target.cartesian_damping),
    ):
        for index in range(len(source) if has_gain else 0):
            change += abs(source[index] - destination[index])
            destination[index] = source[index]
    weights = target.default_damping_weight, target.tool_frame_weight
    if commands.has_cartesian_stiffness or commands.has_cartesian_damping:
        target.default_damping_weight = not commands.has_cartesian_damping
    if commands.cartesian_frame:
        target.tool_frame_weight = commands.cartesian_frame == GainFrame.TOOL
    return change > 0 or weights != (target.default_damping_weight, target.tool_frame_weight)


@kernel(inner=True)
def _ramp_gains(impedance: Impedance, commands: Commands, dt: float) -> None:
    gains, target = impedance.gains, impedance.target_gains
    if has_pending_gains(commands) and _receive_gains(target, commands):
        impedance.ramp_remaining = RAMP_DURATION_S
    impedance.ramp_remaining = max(0.0, impedance.ramp_remaining - dt)
    fraction = dt / (_RAMP_TIME_CONSTANT_S + dt) if impedance.ramp_remaining else 1.0
    _blend_gains(target, impedance.intermediate_gains, fraction)
    _blend_gains(impedance.intermediate_gains, gains, fraction)
    stiffness = damping = 0.0
    for axis in range(6):
        stiffness, damping = stiffness + gains.cartesian_stiffness[axis], damping + gains.cartesian_damping[axis]
    impedance.has_cartesian_gains = stiffness + damping * (1 - gains.default_damping_weight) > 0
    for joint in range(len(gains.kp)):
        impedance.is_floating[joint] = gains.kp[joint] + stiffness == 0
        impedance.stiffness_ratio[joint] = min(1.0, gains.kp[joint] / impedance.nominal_kp[joint])


@kernel(inline=True)
def update_gains(impedance: Impedance, commands: Commands, dt: float) -> None:
    """Take over pending gains, and advance the ramp by `dt` s."""
    impedance.damping_age = min(impedance.damping_age + dt, _DAMPING_INTERVAL_S)
    if impedance.ramp_remaining or has_pending_gains(commands):
        _ramp_gains(impedance, commands, dt)


@kernel(inline=True)
def _update_default_damping(impedance: Impedance, damping: FloatArray) -> None:
    """Critical damping for each axis, D = 2 sqrt(K / (J M⁻¹ Jᵀ)), scaled down if a delay would make it unstable.

    M lacks rotor inertia and the tool, so each diagonal element is raised to at least `tuned_inertia`.
    It overwrites `jacobian`.
    """
    mass_matrix, mobility = impedance.mass_matrix, impedance.mobility
    compute_mass_matrix(impedance.dynamics, mass_matrix)
    for joint in range(len(mass_matrix)):
        mass_matrix[joint, joint] = max(mass_matrix[joint, joint], impedance.tuned_inertia[joint]) * (1 + 1e-4) + 1e-9
    factor_cholesky(mass_matrix)
    for axis in range(6):
        solve_lower(mass_matrix, impedance.jacobian[axis])
    multiply_by_transpose(impedance.jacobian, mobility)
    for axis in range(6):
        first = axis - axis % 3
        total = mobility[first, first] + mobility[first + 1, first + 1] + mobility[first + 2, first + 2]
        inverse_inertia = max(mobility[axis, axis], _MIN_MOBILITY_FRACTION * total, 1e-9)
        critical = 2 * math.sqrt(impedance.gains.cartesian_stiffness[axis] / inverse_inertia)
        damping[axis] = min(critical, impedance.max_damping_rate / inverse_inertia)
    square = 0.0  # The Frobenius norm of D^½ J M⁻¹ Jᵀ D^½ bounds the fastest damping rate.
    for row in range(6):
        for column in range(6):
            square += damping[row] * damping[column] * mobility[row, column] ** 2
    for axis in range(6):
        damping[axis] *= min(1.0, impedance.max_damping_rate / math.sqrt(square))


@kernel(inline=True)
def _load_task(impedance: Impedance, in_tool_axes: bool) -> None:
    """Fill `jacobian` and `pose_error`, in base axes or in tool axes."""
    dynamics, jacobian, error = impedance.dynamics, impedance.jacobian, impedance.pose_error
    compute_pose_error(dynamics, impedance.reference_pose, error)
    tool, r = dynamics.body_count + 1, dynamics.tool_rotation
    source = dynamics.jacobians[tool] if in_tool_axes else dynamics.tool_jacobian
    for axis in range(6):
        for joint in range(jacobian.shape[1]):
            jacobian[axis, joint] = source[axis, joint]
    for first in range(0, 6 * in_tool_axes, 3):
        x, y, z = error[first], error[first + 1], error[first + 2]
        for axis in range(3):
            error[first + axis] = r[0, axis] * x + r[1, axis] * y + r[2, axis] * z


@kernel
def _add_cartesian_feedback(
    impedance: Impedance,
    q: FloatArray,
    error: FloatArray,
    velocity_error: FloatArray,
    spring: FloatArray,
    feedback: FloatArray,
) -> None:
    gains, dynamics, pose, jacobian = impedance.gains, impedance.dynamics, impedance.reference_pose, impedance.jacobian
    for joint in range(len(q)):
        impedance.reference[joint] = q[joint] + error[joint]
        impedance.stiffness_ratio[joint] = gains.kp[joint]
    update_kinematics(dynamics, impedance.reference)
    copy_vector(dynamics.tool_position, pose)
    pose[3], pose[4], pose[5], pose[6] = get_tool_quaternion(dynamics)
    update_kinematics(dynamics, q)
    is_damping_due = impedance.damping_age >= _DAMPING_INTERVAL_S and gains.default_damping_weight > 0
    for frame in range(2):
        weight = gains.tool_frame_weight if frame else 1 - gains.tool_frame_weight
        if weight == 0:
            continue
        if is_damping_due:
            _load_task(impedance, frame == 1)
            _update_default_damping(impedance, impedance.default_damping[frame])
            impedance.damping_age = 0.0
        _load_task(impedance, frame == 1)
        for axis in range(6):
            velocity, stiffness = 0.0, weight * gains.cartesian_stiffness[axis]
            for joint in range(len(q)):
                velocity += jacobian[axis, joint] * velocity_error[joint]
            default = gains.default_damping_weight * impedance.default_damping[frame, axis]
            damping = default + (1 - gains.default_damping_weight) * gains.cartesian_damping[axis]
            spring_force = stiffness * impedance.pose_error[axis]
            force = spring_force + weight * damping * velocity
            for joint in range(len(q)):
                spring[joint] += jacobian[axis, joint] * spring_force
                feedback[joint] += jacobian[axis, joint] * force
                impedance.stiffness_ratio[joint] += stiffness * jacobian[axis, joint] ** 2
    for joint in range(len(q)):
        impedance.stiffness_ratio[joint] = min(1.0, impedance.stiffness_ratio[joint] / impedance.nominal_kp[joint])


@kernel(inline=True)
def _compute_barrier_torque(impedance: Impedance, joint: int, q: float, error: float, velocity_error: float) -> float:
    """The barrier begins `barrier_width` from a limit, or at the reference if that is nearer to the limit."""
    lower, upper = impedance.barrier_lower[joint], impedance.barrier_upper[joint]
    if not impedance.is_floating[joint]:
        lower, upper = min(lower, q + error), max(upper, q + error)
    depth = min(max(q, lower), upper) - q
    onset = min(1.0, abs(depth) / (_BARRIER_DAMPING_ONSET * impedance.barrier_width[joint]))
    damping = onset * max(0.0, impedance.nominal_kd[joint] - impedance.gains.kd[joint])
    return (impedance.nominal_kp[joint] - impedance.gains.kp[joint]) * depth + damping * velocity_error


@kernel(inline=True)
def compute_feedback(
    impedance: Impedance,
    q: FloatArray,
    error: FloatArray,
    velocity_error: FloatArray,
    spring: FloatArray,
    feedback: FloatArray,
) -> None:
    """Write the torque of the stiffness to `spring`, and the whole feedback to `feedback`.

    `q` is the last valid position, and the errors are reference minus reading. All are finite and (joints,).
    """
    gains = impedance.gains
    for joint in range(len(q)):
        spring[joint] = gains.kp[joint] * error[joint]
        feedback[joint] = spring[joint] + gains.kd[joint] * velocity_error[joint]
        if gains.kp[joint] < impedance.nominal_kp[joint]:
            feedback[joint] += _compute_barrier_torque(impedance, joint, q[joint], error[joint], velocity_error[joint])
    if impedance.has_cartesian_gains:
        _add_cartesian_feedback(impedance, q, error, velocity_error, spring, feedback)
