"""Recursive least squares for the Fourier features, with one covariance per payload model, a part in each tick.

All joints share one covariance, and so one set of features. Coulomb friction is the exception: a joint has only the
sign of its own velocity. Joints start and stop together, so the others' signs would be mistaken for it. It is fitted
to what the shared features leave of that sign (Frisch and Waugh), which gives the same weights as a fit per joint.
"""

import math

import numpy as np

from cmacrt.compiler import vectors as v
from cmacrt.compiler.arena import Block, Cube, Fixed, Matrix, Plan, Vector
from cmacrt.compiler.jit import kernel
from cmacrt.learning.fourier import FIRST_SIGN
from cmacrt.learning.inputs import Array
from cmacrt.memory.features import GROUP, multiply_weights
from cmacrt.memory.least_squares import (
    Floats,
    Update,
    correct_weights,
    get_triangle_length,
    partition_columns,
    reset_columns,
    update_columns,
)

# Variances, relative to that of the gravity torque.
_NOISE = 1.5e-4  # of the mean of one second's samples
_FRICTION = 1.0


class FourierFit(Block):
    prior_scale: Fixed[float]  # the factor from `variances` to units of one sample's noise
    parts: Fixed[Vector[np.int64]]  # the column boundaries of an update's parts
    variances: Fixed[Vector[np.float64]]  # of the shared features' weights
    sign_residuals: Fixed[Vector[np.float64]]  # scratch: what the shared features leave of each joint's sign
    errors: Vector[np.float64]  # of the sample in progress
    update: Update
    prior_mean: Matrix[np.float32]  # (joints, features): 0 unless it started warm
    friction_variances: Matrix[np.float64]  # (slots, joints)
    friction_projections: Cube[np.float32]  # (slots, joints, features): times the features, they give `sign_residuals`
    diagonals: Matrix[np.float64]  # (slots, features)
    triangles: Matrix[np.float32]


def plan_fourier_fit(
    variances: Array, joint_count: int, slot_count: int, part_count: int, sample_time: float
) -> Plan[FourierFit]:
    """`sample_time` is the s of motion that one sample counts for."""
    size, shared = len(variances), variances.copy()
    shared[FIRST_SIGN : FIRST_SIGN + joint_count] = 0
    return FourierFit.plan(
        prior_scale=sample_time / _NOISE,
        parts=partition_columns(size, part_count),
        variances=shared,
        sign_residuals=joint_count,
        errors=joint_count,
        update=Update.plan(terms=size, gain=size),
        prior_mean=(joint_count, size),
        friction_variances=(slot_count, joint_count),
        friction_projections=np.broadcast_to(np.eye(joint_count, size, FIRST_SIGN), (slot_count, joint_count, size)),
        diagonals=(slot_count, size),
        triangles=(slot_count, get_triangle_length(size)),
    )


@kernel(inner=True)
def reset_covariance_part(fit: FourierFit, slot: int, part: int, prior_fraction: float) -> None:
    """Set one part of the covariance to a fraction of the prior."""
    first, stop, projections = fit.parts[part], fit.parts[part + 1], fit.friction_projections[slot]
    scale = prior_fraction * fit.prior_scale
    reset_columns(fit.triangles[slot], fit.diagonals[slot], fit.variances, scale, first, stop)
    for joint in range(len(projections)):
        fit.friction_variances[slot, joint] = prior_fraction**2 * scale * _FRICTION  # A payload adds little friction.
        for feature in range(first, stop):
            projections[joint, feature] = feature == FIRST_SIGN + joint


@kernel(inner=True)
def begin_prior_sample(fit: FourierFit, weights: Floats, feature: int, prior_fraction: float) -> None:
    """Begin an update with a pseudo-measurement that restores a fraction of one weight's prior."""
    update, variance = fit.update, fit.prior_scale * fit.variances[feature]
    update.spread = 1.0
    for offset in range(0, len(update.terms), GROUP):
        v.store(update.terms, offset, v.splat(np.float32(0), GROUP))
        v.store(update.gain, offset, v.splat(np.float32(0), GROUP))
    update.terms[feature] = math.sqrt(prior_fraction / variance) if variance > 0 else 0.0
    for joint in range(len(weights)):
        fit.errors[joint] = update.terms[feature] * (fit.prior_mean[joint, feature] - weights[joint, feature])


@kernel(inner=True)
def update_covariance_part(fit: FourierFit, slot: int, part: int, growth: float) -> None:
    """Grow one part of the covariance by the factor `growth`, up to the prior, and update it for the sample."""
    first, stop, diagonal = fit.parts[part], fit.parts[part + 1], fit.diagonals[slot]
    scale, variances, own = fit.prior_scale, fit.variances[first:stop], diagonal[first:stop]
    for k in range(len(own)):
        own[k] = min(own[k] * growth, scale * variances[k])
    update_columns(fit.update, fit.triangles[slot], diagonal, first, stop, True)


@kernel(inline=True)
def add_variance_parts(fit: FourierFit, slot: int, first_part: int, stop_part: int) -> None:
    """Add these parts' share of the sample's predictive variance, and change nothing else."""
    first, stop = fit.parts[first_part], fit.parts[stop_part]
    update_columns(fit.update, fit.triangles[slot], fit.diagonals[slot], first, stop, False)


@kernel(inline=True)
def get_relative_variances(fit: FourierFit, slot: int, variances: Array) -> None:
    """After the last of those parts, set `variances` (joints,) to the prediction's, over the torque's mean square."""
    multiply_weights(fit.friction_projections[slot], fit.update.terms, fit.sign_residuals)
    for joint in range(len(variances)):
        friction = fit.friction_variances[slot, joint] * fit.sign_residuals[joint] ** 2
        variances[joint] = (fit.update.spread - 1 + friction) / fit.prior_scale if fit.prior_scale else 0.0


@kernel(inline=True)
def _add_friction(projections: Floats, weights: Floats, joint: int, friction: float) -> None:
    """Add Coulomb friction, and take from the shared features what they had explained of it."""
    size, step = weights.shape[1], np.float32(friction)
    for offset in range(joint * size, (joint + 1) * size, GROUP):
        v.store(weights, offset, v.fma(v.load(projections, offset, GROUP), step, v.load(weights, offset, GROUP)))


@kernel(inner=True)
def finish_update(fit: FourierFit, slot: int, weights: Floats, growth: float) -> None:
    """After the last part of an update, correct `weights` (joints, features) for `errors`."""
    projections, residuals = fit.friction_projections[slot], fit.sign_residuals
    innovation_variance = fit.update.spread
    multiply_weights(projections, fit.update.terms, residuals)
    for joint in range(len(residuals)):
        residuals[joint] = -residuals[joint]
    correct_weights(fit.update, weights, fit.errors)
    correct_weights(fit.update, projections, residuals)
    for joint in range(len(residuals)):
        variance = min(fit.friction_variances[slot, joint] * growth, fit.prior_scale * _FRICTION)
        total = innovation_variance + variance * residuals[joint] ** 2
        fit.friction_variances[slot, joint] = variance * innovation_variance / total
        _add_friction(projections, weights, joint, -variance * residuals[joint] * fit.errors[joint] / total)


@kernel(inner=True)
def remove_negative_friction(fit: FourierFit, slot: int, weights: Floats, joint: int) -> None:
    friction = np.float64(weights[joint, FIRST_SIGN + joint])
    if friction < 0:
        _add_friction(fit.friction_projections[slot], weights, joint, -friction)
