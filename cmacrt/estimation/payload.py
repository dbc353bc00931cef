"""Whether a change of mass at the tool explains a contact's residual.

Over a window of samples, weighted least squares fits r = Y Δ, where Δ is a mass and its three first moments in the
tool frame. The window restarts whenever that leaves too much of r, or more than a constant force does. The alternative
hypothesis is a constant torque on each joint, and the two are compared by the Bayesian information criterion.
"""

import math

import numpy as np
from numpy.typing import NDArray

from cmacrt.compiler.arena import Block, Fixed, Matrix, Plan, Vector
from cmacrt.compiler.jit import kernel
from cmacrt.compiler.numerics import TINY, fill_vector, solve_positive_definite
from cmacrt.estimation.contact import ContactDetector

Floats = NDArray[np.float32]
MIN_EVIDENCE = 10.0  # twice the logarithm of the Bayes factor
_MAX_UNEXPLAINED = 0.01  # of the residual's power, beyond the noise
_MAX_FORCE_ADVANTAGE = 0.001  # of the residual's power
_LATE_WINDOW_RATIO = 3  # A residual that has varied must stay constant for longer, or a ramp would pass.
_RIDGE = 1e-6  # for a force that the joints cannot feel


class NormalEquations(Block):
    information: Matrix[np.float64]  # Σ Yᵀ W Y, lower triangle
    projection: Vector[np.float64]  # Σ Yᵀ W r
    solution: Fixed[Vector[np.float64]]
    factor: Fixed[Matrix[np.float64]]  # scratch


class PayloadEstimator(Block):
    sample_count: int
    window_count: int  # windows since the contact began
    window_samples: Fixed[int]  # the length of the shortest window, and about that of one independent sample
    max_offset: Fixed[float]  # m: the prior's standard deviation of the center of mass
    power: float  # Σ rᵀ W r
    evidence: float
    weight_sums: Vector[np.float64]  # (joints,): Σ W
    residual_sums: Vector[np.float64]  # (joints,): Σ W r
    payload: NormalEquations  # for Δ
    force: NormalEquations  # for a constant force at the tool


def _plan_equations(size: int) -> Plan[NormalEquations]:
    return NormalEquations.plan(information=(size, size), projection=size, solution=size, factor=(size, size))


def plan_payload_estimator(joint_count: int, window_samples: int, max_offset: float) -> Plan[PayloadEstimator]:
    return PayloadEstimator.plan(
        window_samples=window_samples,
        max_offset=max_offset,
        weight_sums=joint_count,
        residual_sums=joint_count,
        payload=_plan_equations(4),
        force=_plan_equations(3),
    )


@kernel(inner=True)
def _clear_equations(fit: NormalEquations) -> None:
    fill_vector(fit.projection, 0.0)
    for row in range(len(fit.projection)):
        fill_vector(fit.information[row], 0.0)


@kernel(inner=True)
def restart_window(estimator: PayloadEstimator, window_count: int) -> None:
    estimator.sample_count, estimator.window_count, estimator.power = 0, window_count, 0.0
    _clear_equations(estimator.payload)
    _clear_equations(estimator.force)
    fill_vector(estimator.weight_sums, 0.0)
    fill_vector(estimator.residual_sums, 0.0)


@kernel(inner=True)
def _accumulate_sample(fit: NormalEquations, regressor: Floats, joint: int, weight: float, residual: float) -> None:
    for row in range(len(fit.projection)):
        fit.projection[row] += weight * regressor[row, joint] * residual
        for column in range(row + 1):
            fit.information[row, column] += weight * regressor[row, joint] * regressor[column, joint]


@kernel(inner=True)
def _solve_equations(fit: NormalEquations, precision: float) -> float:
    """Set `solution`, and return the weighted power that it explains. All but its first entry have this prior."""
    size, explained = len(fit.projection), 0.0
    for row in range(size):
        fit.solution[row] = fit.projection[row]
        for column in range(row + 1):
            fit.factor[row, column] = fit.information[row, column]
        fit.factor[row, row] += (precision if row else 0.0) + _RIDGE * fit.information[row, row]
    solve_positive_definite(fit.factor, fit.solution)
    for row in range(size):
        explained += fit.solution[row] * fit.projection[row]
    return explained


@kernel(inner=True)
def update_payload(estimator: PayloadEstimator, detector: ContactDetector, regressor: Floats, jacobian: Floats) -> bool:
    """Add a sample. Returns whether `payload.solution` explains the window.

    `regressor` starts with the tool's rows, and `jacobian` with those of the tool's linear velocity.
    """
    estimator.sample_count += 1
    count, joint_count, payload = estimator.sample_count, len(detector.residual), estimator.payload
    for joint in range(joint_count):
        variance = detector.variance[joint] + detector.noise_variance[joint] + detector.dead_zone[joint] ** 2 / 3
        weight, residual = 1 / variance, detector.residual[joint]
        estimator.power += weight * residual**2
        estimator.weight_sums[joint] += weight
        estimator.residual_sums[joint] += weight * residual
        _accumulate_sample(payload, regressor, joint, weight, residual)
        _accumulate_sample(estimator.force, jacobian, joint, weight, residual)
    if count < estimator.window_samples:
        return False
    power, mass = estimator.power / count, payload.projection[0] / (payload.information[0, 0] + TINY)
    unexplained = power - _solve_equations(payload, count / ((estimator.max_offset * mass) ** 2 + TINY)) / count
    # A moment can mimic much of a horizontal force, so a payload must fit about as well as a force does.
    force_unexplained = power - _solve_equations(estimator.force, 0.0) / count
    allowed = min(_MAX_UNEXPLAINED * power, force_unexplained + _MAX_FORCE_ADVANTAGE * power)
    if not unexplained < min(joint_count + 2 + allowed, 0.2 * power):
        restart_window(estimator, estimator.window_count + 1)
        return False
    if estimator.window_count > 0 and count < _LATE_WINDOW_RATIO * estimator.window_samples:
        return False
    alternative = power
    for joint in range(joint_count):
        alternative -= estimator.residual_sums[joint] ** 2 / estimator.weight_sums[joint] / count
    saved_parameters = max(0, joint_count - 3)  # The moment along gravity has no effect at one pose.
    # Beyond the noise, the alternative must fit worse by more than the model's own error could account for.
    advantage = max(0.0, alternative - unexplained - 1) * count / estimator.window_samples
    estimator.evidence = advantage + saved_parameters * math.log(power)
    return True
