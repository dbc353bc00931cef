"""Fit both layers of a learner to a log, and leave it ready to continue online."""

from typing import NamedTuple

import numpy as np

from cmacrt.config import Config
from cmacrt.learning.batch.fourier_fit import fit_fourier_weights
from cmacrt.learning.batch.inputs import compute_inputs
from cmacrt.learning.batch.least_squares import Residuals
from cmacrt.learning.batch.rigid_fit import fit_rigid_body
from cmacrt.learning.batch.rows import predict_rows
from cmacrt.learning.batch.tile_fit import fit_tiles, recall_tiles
from cmacrt.learning.inputs import Array
from cmacrt.learning.learner import Learner
from cmacrt.learning.posterior import FilterSnapshot, read_fourier_moments, write_fourier_fit, write_posterior
from cmacrt.learning.rigid_body import JointTerm, get_joint_term_slice
from cmacrt.learning.rigid_prior import TOOL
from cmacrt.model.robot_model import RobotModel
from cmacrt.progress import Progress

_LINEAR_PROGRESS = 0.4  # the linear layer's fraction of the time
# Friction and offsets change with temperature, and a link-side torque sensor does not measure the motor's at all.
_RETAINED_JOINT_VARIANCE = 0.1  # of the prior's
_DIAGONAL_LOADING = 1e-6  # It bounds the condition number for the online filter's float32 factor.
_TOOL_DEVIATION = 0.5  # of what the tool has beyond the URDF


class FitSummary(NamedTuple):
    pass_count: int
    contradicts_links: bool = False  # The evidence overruled the prior of the links.


def fit_learner(
    learner: Learner, basis: Config, model: RobotModel | None, states: Array, torque: Array, progress: Progress
) -> FitSummary:
    """Learn `torque` (rows, joints), and keep what has been learned. `basis` and `model` are the learner's own."""
    inputs, contradicts_links = compute_inputs(learner.model.scales, states), False
    if model and learner.model.is_rigid:
        residuals, contradicts_links = _fit_rigid_layer(learner, basis, model, states, torque)
    else:
        residuals = _fit_fourier_layer(learner, states, inputs, torque, lambda done: progress(_LINEAR_PROGRESS * done))
    pass_count = fit_tiles(
        learner.model.memory, inputs, residuals, lambda done: progress(_LINEAR_PROGRESS + (1 - _LINEAR_PROGRESS) * done)
    )
    learner.linear_variance = np.mean(residuals.values**2, axis=0)
    learner.torque_variance = np.mean(torque**2, axis=0)
    learner.model.tile_bounds = 2 * learner.max_friction + learner.max_tile_excess  # the most that it allows online
    return FitSummary(pass_count, contradicts_links)


def _fit_rigid_layer(
    learner: Learner, basis: Config, model: RobotModel, states: Array, torque: Array
) -> tuple[Residuals, bool]:
    """As online, this layer fits the whole torque, so that it cannot trade errors with the tiles."""
    prior = FilterSnapshot(learner).compute_posterior()
    if learner.experience:  # This log may have another payload.
        prior.covariance[TOOL, TOOL] += np.diag(learner.rigid_fit.prior_variances[0, TOOL])
    solution = fit_rigid_body(basis, model, prior, states, torque)
    posterior, variances = solution.posterior, _DIAGONAL_LOADING * solution.posterior.covariance.diagonal()
    for term in JointTerm.VISCOUS_FRICTION, JointTerm.COULOMB_FRICTION, JointTerm.OFFSET:
        indices = get_joint_term_slice(model, term)
        variances[indices] += _RETAINED_JOINT_VARIANCE * learner.rigid_fit.prior_variances[0, indices]
    covariance, tool = posterior.covariance + np.diag(variances), posterior.mean[TOOL]
    # The log's payload may be gone when the controller starts. A lighter tool would otherwise count as a contact.
    covariance[TOOL, TOOL] += _TOOL_DEVIATION**2 * np.outer(tool, tool)
    write_posterior(learner, posterior.mean, covariance)
    learner.has_zero_prior = 0
    return solution.residuals, solution.contradicts_links


def _fit_fourier_layer(learner: Learner, states: Array, inputs: Array, torque: Array, progress: Progress) -> Residuals:
    """This layer fits what the whole model leaves, so the tiles keep their present torque."""
    model, errors = learner.model, torque - predict_rows(learner, states)
    change, moments, residuals = fit_fourier_weights(
        model.feature_map, inputs, errors, read_fourier_moments(learner), progress
    )
    write_fourier_fit(learner, learner.payloads.in_use + change, moments)
    tile_torque = recall_tiles(model.memory, inputs).clip(-model.tile_bounds, model.tile_bounds)
    rows = residuals.validation_rows
    return Residuals(residuals.values + tile_torque, rows, residuals.by_fold + tile_torque[rows])
