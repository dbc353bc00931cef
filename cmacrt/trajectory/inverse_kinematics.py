"""Inverse kinematics by damped least squares (Levenberg-Marquardt), from the previous solution.

Each step is dq = Jᵀ (J Jᵀ + λ² I)⁻¹ e, with the joints that would cross a limit removed from J. The iteration ends when
a step no longer reduces the error by a useful fraction, so that the arm makes no large motion for a small gain near a
singularity, and a pose that is out of reach gives the nearest one.
"""

import math

import numpy as np

from cmacrt.compiler.arena import Block, Fixed, Matrix, Plan, Vector
from cmacrt.compiler.jit import kernel
from cmacrt.compiler.numerics import factor_cholesky, multiply_by_transpose, solve_lower, solve_upper
from cmacrt.model.dynamics import Dynamics, plan_dynamics, update_kinematics
from cmacrt.model.robot_model import FloatArray, RobotModel
from cmacrt.trajectory.cartesian import compute_pose_error
from cmacrt.trajectory.limiter import clamp

_ROTATION_WEIGHT = 0.2  # m per rad
_DAMPING = 0.025  # m per rad
_MAX_TASK_STEP = 0.1  # m
_TOLERANCE = 2e-6  # m
_MIN_PROGRESS = 0.02  # of the error, in one step
_MAX_ITERATION_COUNT = 48
_POSTURE_GAIN = 2.0  # fraction of the distance to `posture`, per m of tool motion
_LIMIT_MARGIN = 0.01  # of a joint's range


class InverseKinematics(Block):
    q: Vector[np.float64]  # the seed, and then the solution
    posture: Vector[np.float64]  # Redundant joints are drawn to it, so that they do not drift over many cycles.
    lower: Fixed[Vector[np.float64]]
    upper: Fixed[Vector[np.float64]]
    candidate: Fixed[Vector[np.float64]]
    error: Fixed[Vector[np.float64]]  # (6,)
    multipliers: Fixed[Vector[np.float64]]  # (6,)
    jacobian: Fixed[Matrix[np.float64]]  # (6, joints), weighted
    normal_matrix: Fixed[Matrix[np.float64]]  # (6, 6)
    dynamics: Fixed[Dynamics]


def plan_inverse_kinematics(model: RobotModel | None, lower: FloatArray, upper: FloatArray) -> Plan[InverseKinematics]:
    joint_count, margin = len(lower), _LIMIT_MARGIN * np.minimum(upper - lower, 1.0)
    return InverseKinematics.plan(
        q=joint_count,
        posture=joint_count,
        lower=lower + margin,
        upper=upper - margin,
        candidate=joint_count,
        error=6,
        multipliers=6,
        jacobian=(6, joint_count),
        normal_matrix=(6, 6),
        dynamics=plan_dynamics(model, joint_count),
    )


@kernel(inner=True)
def _evaluate_error(solver: InverseKinematics, q: FloatArray, pose: FloatArray, rotation_weight: float) -> float:
    """Update the kinematics and the weighted `error` at q. Returns the error's norm, in m."""
    update_kinematics(solver.dynamics, q)
    compute_pose_error(solver.dynamics, pose, solver.error)
    total = 0.0
    for axis in range(6):
        solver.error[axis] *= 1.0 if axis < 3 else rotation_weight
        total += solver.error[axis] ** 2
    return math.sqrt(total)


@kernel(inline=True)
def _compute_candidate(solver: InverseKinematics, error_norm: float, rotation_weight: float) -> None:
    jacobian, multipliers, task_step = solver.jacobian, solver.multipliers, min(error_norm, _MAX_TASK_STEP)
    for axis in range(6):
        for joint in range(len(solver.q)):
            jacobian[axis, joint] = solver.dynamics.tool_jacobian[axis, joint] * (1.0 if axis < 3 else rotation_weight)
    is_blocked = True
    while is_blocked:  # Each repetition has zeroed another column.
        multiply_by_transpose(jacobian, solver.normal_matrix)
        for axis in range(6):
            solver.normal_matrix[axis, axis] += _DAMPING**2 + 0.5 * task_step**2
            multipliers[axis] = solver.error[axis] * (task_step / error_norm)
        factor_cholesky(solver.normal_matrix)
        solve_lower(solver.normal_matrix, multipliers)
        solve_upper(solver.normal_matrix, multipliers)
        is_blocked = False
        for joint in range(len(solver.q)):
            step, position = 0.0, solver.q[joint]
            for axis in range(6):
                step += jacobian[axis, joint] * multipliers[axis]
            lower, upper = min(position, solver.lower[joint]), max(position, solver.upper[joint])
            solver.candidate[joint] = clamp(position + step, lower, upper)
            if (step < 0 and position == lower) or (step > 0 and position == upper):
                is_blocked = True
                for axis in range(6):
                    jacobian[axis, joint] = 0.0


@kernel(inner=True)
def solve_pose(solver: InverseKinematics, pose: FloatArray, has_orientation: bool) -> int:
    """Move `solver.q` to the joint positions for `pose` (position, quaternion). Returns the iteration count."""
    q, rotation_weight = solver.q, _ROTATION_WEIGHT * has_orientation
    error_norm = _evaluate_error(solver, q, pose, rotation_weight)
    if solver.dynamics.joint_count > (6 if has_orientation else 3) and _TOLERANCE < error_norm < _MAX_TASK_STEP:
        for joint in range(len(q)):  # The iteration restores the pose, and leaves the null-space part of this step.
            q[joint] += _POSTURE_GAIN * error_norm * (solver.posture[joint] - q[joint])
        error_norm = _evaluate_error(solver, q, pose, rotation_weight)
    iteration_count = 1
    while error_norm > _TOLERANCE and iteration_count < _MAX_ITERATION_COUNT:
        iteration_count += 1
        _compute_candidate(solver, error_norm, rotation_weight)
        next_norm = _evaluate_error(solver, solver.candidate, pose, rotation_weight)
        if not error_norm - next_norm > _MIN_PROGRESS * min(error_norm, _MAX_TASK_STEP):
            break
        error_norm = next_norm
        for joint in range(len(q)):
            q[joint] = solver.candidate[joint]
    return iteration_count
