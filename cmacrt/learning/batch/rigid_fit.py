"""The batch fit of the rigid-body layer: Bayesian least squares, with the URDF as the prior.

Each joint's rows are weighted by the variance and the correlation of its held-out residuals. Where the evidence
contradicts the prior, its covariance is widened, separately for the links, the tool, gravity and each joint term.
"""

from typing import NamedTuple

import numpy as np

from cmacrt.config import Config
from cmacrt.learning.batch.correlation import FOLD_COUNT, Indices, assign_time_folds, estimate_variance_inflation
from cmacrt.learning.batch.least_squares import (
    MAX_VALIDATION_ROWS,
    Residuals,
    invert_root,
    solve_posterior,
    split_chunks,
    update_prior_variances,
)
from cmacrt.learning.inputs import Array
from cmacrt.learning.rigid_body import JointTerm, compute_regressors, count_parameters, get_joint_term_slice
from cmacrt.learning.rigid_prior import GRAVITY, TOOL, Prior
from cmacrt.memory.offline.tuning import select_stratified_rows
from cmacrt.model.robot_model import RobotModel

_COMMON_MASS_DEVIATION = 0.05
_MAX_LINK_VARIANCE, _MAX_COMMON_MASS_SCORE = 4.0, 6.0  # Beyond either, a log is reported to contradict the prior.
_MAX_REGRESSOR_SIZE = 2**23  # float32 entries: 9,500 rows of 7 joints
_MAX_LEAST_SQUARES_ROWS = 5000
_MAX_ROUNDS = 30
_CONVERGED_CHANGE = 0.05  # of the logarithm of each variance, in one round
_MIN_TOOL_VARIANCE = 1e-4  # of the prior's
_RESOLUTION = 1e-6  # of the float32 regressors, relative to the torque


class RigidSolution(NamedTuple):
    prior: Prior  # as the evidence widened it
    posterior: Prior
    contradicts_links: bool  # The evidence overruled the prior of the links.
    residuals: Residuals


def predict_rigid_body(config: Config, model: RobotModel, parameters: Array, states: Array) -> Array:
    """Return the torque (..., rows, joints) for `parameters` (..., parameters)."""
    chunks = (compute_regressors(config, model, states[rows]) for rows in split_chunks(np.arange(len(states))))
    return np.concatenate([np.tensordot(parameters, regressors, (-1, -1)) for regressors in chunks], axis=-2)


def compute_covariance_root(covariance: Array) -> Array:
    """Return R with R Rᵀ = covariance, which is block diagonal wherever `covariance` is."""
    deviations = np.sqrt(np.maximum(covariance.diagonal(), 1e-100))
    eigenvalues, vectors = np.linalg.eigh(covariance / np.outer(deviations, deviations))
    return deviations[:, None] * (vectors * np.sqrt(np.maximum(eigenvalues, 1e-14))) @ vectors.T


def fit_rigid_body(config: Config, model: RobotModel, prior: Prior, states: Array, torque: Array) -> RigidSolution:
    """Return the posterior of the parameters for `torque` (rows, joints)."""
    # The last unknown scales all links together. Without it, a wrong gravity would be the likelier explanation.
    groups = _assign_groups(model)
    common_scale = _COMMON_MASS_DEVIATION * prior.mean * (groups == 0)
    root, groups = (
        np.column_stack([compute_covariance_root(prior.covariance), common_scale]),
        np.append(groups, groups.max() + 1),
    )
    size = len(groups)
    rows = select_stratified_rows(len(states), _MAX_REGRESSOR_SIZE // (size * model.joint_count))
    regressors, folds = compute_regressors(config, model, states[rows]), assign_time_folds(len(states))[rows]

    def compute_residuals(parameters_by_fold: Array) -> Array:
        blocks = np.split(regressors, np.searchsorted(folds, np.arange(1, FOLD_COUNT)))
        pairs = zip(
            blocks, np.broadcast_to(parameters_by_fold, (FOLD_COUNT, len(root))).astype(np.float32), strict=True
        )
        return torque[rows] - np.concatenate([block @ parameters for block, parameters in pairs])

    # The unknowns are z, where the parameters are mean + root @ z. The normal equations are [AᵀA, Aᵀy].
    residuals, by_fold = compute_residuals(prior.mean), np.zeros((FOLD_COUNT, model.joint_count, size, size + 1))
    for fold, joint in np.ndindex(by_fold.shape[:2]):
        columns = np.column_stack([regressors[folds == fold, joint] @ root, residuals[folds == fold, joint]])
        by_fold[fold, joint] = (columns.T @ columns)[:size]

    # The prior is not narrowed, since that would claim to know parameters on which the log is silent. The exception
    # is the tool's, which is wide only in case there is one.
    min_variances = np.ones(size)
    min_variances[TOOL] = _MIN_TOOL_VARIANCE
    variances, min_noise = np.ones(size), _RESOLUTION**2 * (np.mean(torque**2) or 1.0)
    previous = np.full(size + model.joint_count, np.inf)
    for _ in range(_MAX_ROUNDS):
        noise = (np.mean(residuals**2, axis=0) + min_noise) * estimate_variance_inflation(states[rows], residuals)
        equations = np.tensordot(1 / noise, by_fold, (0, 1))
        total = equations.sum(axis=0)
        variances = np.maximum(update_prior_variances(total[:, :-1], total[:, -1], variances, groups), min_variances)
        solution, information_root = solve_posterior(total[:, :-1], total[:, -1], variances)
        # In-sample residuals would let the noise collapse on a log with fewer rows than parameters.
        held_out = np.array([solve_posterior(rest[:, :-1], rest[:, -1], variances)[0] for rest in total - equations])
        residuals = compute_residuals(prior.mean + held_out @ root.T)
        logarithms = np.log(np.append(variances, noise))
        if np.abs(logarithms - previous).max() < _CONVERGED_CHANGE:
            break
        previous = logarithms

    mean, factor = prior.mean + root @ solution, (invert_root(information_root) * np.sqrt(variances)) @ root.T
    validation_rows = select_stratified_rows(len(states), MAX_VALIDATION_ROWS)
    predictions = predict_rigid_body(config, model, prior.mean + held_out @ root.T, states[validation_rows])
    values = torque - predict_rigid_body(config, model, mean, states)
    return RigidSolution(
        Prior(prior.mean, (root * variances) @ root.T),
        Prior(mean, factor.T @ factor),
        bool(variances[groups == 0].max() > _MAX_LINK_VARIANCE or abs(solution[-1]) > _MAX_COMMON_MASS_SCORE),
        Residuals(values, validation_rows, torque[validation_rows] - predictions),
    )


def solve_least_squares(config: Config, model: RobotModel, prior: Prior, states: Array, torque: Array) -> Array:
    """Return the textbook identification: ordinary least squares on the base parameters, friction and offsets.

    The prior only fixes the combinations that have no effect on these rows.
    """
    rows, scales = select_stratified_rows(len(states), _MAX_LEAST_SQUARES_ROWS), np.sqrt(prior.covariance.diagonal())
    for term in JointTerm.LOAD_FRICTION, JointTerm.SPRING:
        scales[get_joint_term_slice(model, term)] = 0
    regressors = compute_regressors(config, model, states[rows]).reshape(-1, len(scales))
    design, errors = regressors * scales, torque[rows].ravel() - regressors @ prior.mean
    return prior.mean + scales * np.linalg.lstsq(design.T @ design, design.T @ errors, rcond=_RESOLUTION**2)[0]


def _assign_groups(model: RobotModel) -> Indices:
    """Return each parameter's group. The links are group 0."""
    groups = np.zeros(count_parameters(model), np.int64)
    for group, parameters in enumerate([TOOL, GRAVITY, *(get_joint_term_slice(model, term) for term in JointTerm)], 1):
        groups[parameters] = group
    return groups
