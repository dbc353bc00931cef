"""The wrench solver, against numpy's least squares."""

import numpy as np
import pytest

from cmacrt.compiler.jit import kernel
from cmacrt.estimation.wrench import WrenchSolver, plan_wrench_solver, solve_wrench

PRIOR_DEVIATIONS = np.repeat([50.0, 2.0], 3)  # N, then N m


@kernel
def run_solver(arena, jacobian, torque, variances, wrench):
    solve_wrench(WrenchSolver(arena), jacobian, torque, variances, wrench)


@pytest.mark.parametrize("joint_count", [1, 3, 6, 7, 12])
@pytest.mark.parametrize("is_singular", [False, True])
def test_the_wrench_is_the_regularized_weighted_least_squares_solution(joint_count, is_singular):
    rng, wrench = np.random.default_rng(joint_count), np.empty(6)
    jacobian = rng.normal(size=(6, joint_count)).astype(np.float32)
    if is_singular:
        jacobian[0], jacobian[4] = 0, jacobian[5]
    torque, deviations = rng.normal(0, 10, joint_count), rng.uniform(0.01, 1, joint_count)
    run_solver(plan_wrench_solver(*PRIOR_DEVIATIONS[::3]).build().arena, jacobian, torque, deviations**2, wrench)
    matrix = np.vstack([jacobian.T / deviations[:, None], np.diag(1 / PRIOR_DEVIATIONS)])
    expected = np.linalg.lstsq(matrix, np.r_[torque / deviations, np.zeros(6)])[0]
    np.testing.assert_allclose(wrench, expected, rtol=1e-6, atol=1e-6)
