"""A Kalman filter for the rigid-body parameters, which takes one joint's torque at a time.

The covariance is U D Uᵀ with U upper triangular. The tool's parameters come first, so the uncertainty of a new payload
changes only the leading block.
"""

import numpy as np

from cmacrt.compiler import vectors as v
from cmacrt.compiler.arena import Block, Fixed, Matrix, Plan, Vector, round_up
from cmacrt.compiler.jit import kernel
from cmacrt.learning.inputs import Array
from cmacrt.learning.payload_models import copy_weights
from cmacrt.learning.rigid_prior import Prior
from cmacrt.memory.features import GROUP
from cmacrt.memory.least_squares import (
    Floats,
    Update,
    begin_update,
    correct_weights,
    factor_information,
    update_columns,
)
from cmacrt.model.dynamics import BODY_ROW
from cmacrt.model.robot_model import PARAMETER_COUNT


class RigidFit(Block):
    parameter_count: Fixed[int]  # without padding
    is_wide: int  # The covariance has been reset to the wide prior.
    error: Fixed[Vector[np.float64]]  # (1,) scratch
    prior_variances: Fixed[Matrix[np.float64]]  # (2, size): marginal, of the prior and of the wide prior
    wide_diagonal: Fixed[Vector[np.float64]]
    prior_mean: Vector[np.float32]
    estimate: Matrix[np.float32]  # (1, size): the parameters while a sample is in progress
    torque: Vector[np.float64]  # (joints,) of the sample in progress
    noise_variances: Vector[np.float64]  # (joints,) of that sample
    regressor: Matrix[np.float32]  # (size, width) of that sample, or of the variance in progress
    update: Fixed[Update]
    diagonal: Vector[np.float64]
    triangle: Vector[np.float32]
    wide_triangle: Fixed[Vector[np.float32]]


def pad_parameters(values: Array) -> Array:
    return np.pad(values, (0, round_up(len(values), GROUP) - len(values)))


def factor_covariance(covariance: Array) -> tuple[Floats, Array]:
    """Return the triangle and the diagonal, padded with parameters of variance 1 whose regressors are 0."""
    count, scales = len(covariance), np.sqrt(covariance.diagonal())
    information, outer = np.eye(round_up(count, GROUP)), np.outer(scales, scales)
    information[:count, :count] = np.linalg.inv(covariance / outer + 1e-10 * np.eye(count)) / outer
    return factor_information(information)


def plan_rigid_fit(priors: tuple[Prior, Prior] | None, joint_count: int, width: int) -> Plan[RigidFit]:
    """`priors` are the prior and the wide prior, or None for a model-free learner."""
    prior, wide = priors or (Prior(np.zeros(1), np.eye(1)),) * 2
    triangle, diagonal = factor_covariance(prior.covariance)
    wide_triangle, wide_diagonal = factor_covariance(wide.covariance)
    size = len(diagonal)
    return RigidFit.plan(
        parameter_count=len(prior.mean),
        error=1,
        prior_variances=np.array([pad_parameters(each.covariance.diagonal()) for each in (prior, wide)]),
        wide_diagonal=wide_diagonal,
        prior_mean=pad_parameters(prior.mean),
        estimate=(1, size),
        torque=joint_count,
        noise_variances=np.ones(joint_count),
        regressor=(size, width),
        update=Update.plan(terms=size, gain=size),
        diagonal=diagonal,
        triangle=triangle,
        wide_triangle=wide_triangle,
    )


@kernel(inline=True)
def _begin_row(fit: RigidFit, joint: int) -> None:
    terms, regressor = fit.update.terms, fit.regressor
    for parameter in range(len(terms)):
        terms[parameter] = regressor[parameter, joint]
    begin_update(fit.update, terms)


@kernel(inner=True)
def _finish_row(fit: RigidFit, weights: Floats, measurement: float, noise_variance: float) -> None:
    """The measurement update for `update.terms` · theta = `measurement`."""
    update, prediction = fit.update, v.splat(np.float32(0), GROUP)
    for offset in range(0, len(update.terms), GROUP):
        prediction = v.fma(v.load(update.terms, offset, GROUP), v.load(weights, offset, GROUP), prediction)
    fit.error[0], update.spread = measurement - v.total(prediction), noise_variance
    update_columns(update, fit.triangle, fit.diagonal, 0, len(fit.diagonal), True)
    correct_weights(update, weights, fit.error)


@kernel(inline=True)
def update_joint(fit: RigidFit, weights: Floats, joint: int) -> None:
    _begin_row(fit, joint)
    _finish_row(fit, weights, fit.torque[joint], fit.noise_variances[joint])


@kernel(inline=True)
def compute_joint_variance(fit: RigidFit, joint: int) -> float:
    """Return the variance of one joint's predicted torque at the held regressor."""
    _begin_row(fit, joint)
    fit.update.spread = 0.0
    update_columns(fit.update, fit.triangle, fit.diagonal, 0, len(fit.diagonal), False)
    return fit.update.spread


@kernel(inner=True)
def apply_forgetting(fit: RigidFit, weights: Floats, step_index: int, fraction: float) -> None:
    """Discard a `fraction` of the information, and restore the prior's for one link or joint parameter in turn."""
    for parameter in range(len(fit.diagonal)):
        fit.diagonal[parameter] = min(
            fit.diagonal[parameter] * (1 + fraction), max(fit.diagonal[parameter], fit.wide_diagonal[parameter])
        )
        fit.update.terms[parameter] = 0
    count = fit.parameter_count - BODY_ROW
    parameter = BODY_ROW + step_index % count
    fit.update.terms[parameter] = 1
    begin_update(fit.update, fit.update.terms)
    variance = fit.prior_variances[int(fit.is_wide != 0), parameter] / (fraction * count)
    _finish_row(fit, weights, np.float64(fit.prior_mean[parameter]), variance)


@kernel(inner=True)
def widen_covariance(fit: RigidFit, weights: Floats) -> None:
    """Restart from the wide prior, centered on the present estimate."""
    fit.is_wide = 1
    copy_weights(fit.wide_triangle, fit.triangle)
    for parameter in range(len(fit.diagonal)):
        fit.diagonal[parameter], fit.prior_mean[parameter] = fit.wide_diagonal[parameter], weights[0, parameter]


@kernel(inner=True)
def widen_tool(fit: RigidFit, mass: float, mass_deviation: float, offset_deviation: float) -> None:
    """Make the tool's parameters at least as uncertain as those of a payload that is known to these deviations."""
    moment = abs(mass) * offset_deviation
    for parameter in range(PARAMETER_COUNT):
        deviation = mass_deviation if parameter == 0 else moment if parameter < 4 else 2 * moment * offset_deviation
        fit.diagonal[parameter] = max(fit.diagonal[parameter], deviation**2)
        for row in range(parameter):
            fit.triangle[parameter * GROUP + row] = 0  # Each of the first GROUP columns is one vector long.
