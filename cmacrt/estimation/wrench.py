"""The wrench at the tool that best explains an external joint torque."""

import numpy as np
from numpy.typing import NDArray

from cmacrt.compiler.arena import Block, Fixed, Matrix, Plan, Vector
from cmacrt.compiler.jit import kernel
from cmacrt.compiler.numerics import Array, solve_positive_definite

_SIZE = 6


class WrenchSolver(Block):
    precisions: Fixed[Vector[np.float64]]  # (6,) of the prior, which decides at singularities and on short arms
    factor: Fixed[Matrix[np.float64]]  # scratch


def plan_wrench_solver(force: float, moment: float) -> Plan[WrenchSolver]:
    """`force` in N and `moment` in N m are the prior's standard deviations."""
    return WrenchSolver.plan(precisions=np.repeat([force, moment], 3) ** -2.0, factor=(_SIZE, _SIZE))


@kernel(inner=True)
def solve_wrench(
    solver: WrenchSolver, jacobian: NDArray[np.float32], torque: Array, variances: Array, wrench: Array
) -> None:
    """wrench = (J W Jᵀ + Λ)⁻¹ J W torque, for J (6, joints) and W = 1 / variances."""
    factor = solver.factor
    for row in range(_SIZE):
        wrench[row] = 0.0
        for column in range(_SIZE):
            factor[row, column] = solver.precisions[row] if row == column else 0.0
    for joint in range(len(torque)):
        weight = 1 / variances[joint]
        for row in range(_SIZE):
            weighted = weight * jacobian[row, joint]
            wrench[row] += weighted * torque[joint]
            for column in range(_SIZE):
                factor[row, column] += weighted * jacobian[column, joint]
    solve_positive_definite(factor, wrench)
