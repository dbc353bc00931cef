"""The most probable parameters that a physical robot can have (Wensing, Kim and Slotine, 2018).

They minimize the Mahalanobis distance from the posterior mean, subject to linear matrix inequalities: each body's
pseudo-inertia is positive definite, and friction and rotor inertia are positive. So a correction moves along the
directions that the data leave open, where clipping each body on its own would change the predicted torque.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cmacrt.learning.batch.correlation import Indices
from cmacrt.learning.batch.rigid_fit import compute_covariance_root
from cmacrt.learning.inputs import Array
from cmacrt.learning.rigid_prior import Prior
from cmacrt.model.robot_model import PARAMETER_COUNT
from cmacrt.model.spatial import from_pseudo_inertia, to_pseudo_inertia

_PSEUDO_INERTIA_BASIS = np.array([to_pseudo_inertia(unit) for unit in np.eye(PARAMETER_COUNT)])
_FINAL_BARRIER_WEIGHT = 1e-3  # It leaves a margin, since simulators refuse a body that is exactly on the boundary.
_MAX_NEWTON_STEPS = 200
_NEWTON_TOLERANCE = 1e-3


class _Constraint(NamedTuple):
    """The sum of parameters[indices[k]] * basis[k] is positive definite."""

    indices: Indices
    basis: Array


def project_parameters(posterior: Prior, body_starts: Sequence[int], positive_indices: Sequence[int]) -> Array:
    """Return consistent parameters, by a logarithmic barrier method.

    The 10 parameters from each of `body_starts` are a body's, and those at `positive_indices` must be positive.
    """
    mean, root = posterior.mean, compute_covariance_root(posterior.covariance)
    constraints = [_Constraint(start + np.arange(PARAMETER_COUNT), _PSEUDO_INERTIA_BASIS) for start in body_starts]
    constraints += [_Constraint(np.array([index]), np.ones((1, 1, 1))) for index in positive_indices]
    parameters, magnitudes = mean.copy(), np.abs(mean) + np.sqrt(posterior.covariance.diagonal())
    for indices, basis in constraints:  # A positive diagonal matrix is a feasible start.
        diagonal = np.diag(np.tensordot(magnitudes[indices], np.abs(basis), 1).diagonal())
        parameters[indices] = from_pseudo_inertia(diagonal) if len(indices) > 1 else diagonal[0]
    offset = np.linalg.solve(root, parameters - mean)
    weight = max(1.0, float(offset @ offset))
    while weight > _FINAL_BARRIER_WEIGHT:
        weight = max(weight / 5, _FINAL_BARRIER_WEIGHT)
        for _ in range(_MAX_NEWTON_STEPS):
            step, decrement = _compute_newton_step(parameters, offset, root, constraints, weight)
            step /= 1 + decrement  # The objective is self-concordant, so this step stays feasible.
            offset, parameters = offset + step, parameters + root @ step
            if decrement < _NEWTON_TOLERANCE:
                break
    return parameters


def _compute_newton_step(
    parameters: Array, offset: Array, root: Array, constraints: Sequence[_Constraint], weight: float
) -> tuple[Array, float]:
    """Return the step and the Newton decrement for |offset|² / (2 weight) - Σ log det, in whitened coordinates."""
    gradient, hessian = np.zeros(len(offset)), np.zeros((len(offset), len(offset)))
    for indices, basis in constraints:
        products = np.linalg.solve(np.tensordot(parameters[indices], basis, 1), basis)
        gradient[indices] = -np.einsum("kii->k", products)
        hessian[np.ix_(indices, indices)] = np.einsum("aij,bji->ab", products, products)
    gradient = root.T @ gradient + offset / weight
    step = -np.linalg.solve(root.T @ hessian @ root + np.eye(len(offset)) / weight, gradient)
    return step, float(np.sqrt(np.abs(gradient @ step)))
