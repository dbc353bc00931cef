"""The batch fit of the Fourier regressors, for an arm with no model.

One motion seldom separates the regressors, so the prior decides the error on another. For each joint, the evidence
first scales whole families of regressors (friction, springs, gravity, inertia), and then single ones. The noise level
comes from held-out regions of the state space: the in-sample residual of a repeated motion is far too small.
"""

from enum import IntEnum, auto
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cmacrt.compiler.jit import kernel
from cmacrt.learning.batch.correlation import (
    FOLD_COUNT,
    Indices,
    assign_region_folds,
    assign_time_folds,
    estimate_variance_inflation,
)
from cmacrt.learning.batch.least_squares import (
    MAX_VALIDATION_ROWS,
    Residuals,
    solve_posterior,
    split_chunks,
    split_equations,
    update_prior_variances,
)
from cmacrt.learning.inputs import ACCELERATION, SIGN, VELOCITY, Array
from cmacrt.memory.features import FeatureMap, evaluate_features
from cmacrt.memory.least_squares import Floats
from cmacrt.memory.offline.tuning import select_stratified_rows
from cmacrt.progress import Progress, ignore_progress

_DRIFT_STEP_COUNT = 63  # The torque's zero is a random walk with this many steps, evenly spaced over the log.
_DRIFT_VARIANCE = 0.1  # the initial variance of a step, relative to that of the residuals
_PILOT_RIDGE = 2e-3  # The pilot fit only measures the residuals. This is its noise variance over that of the torque.
_PILOT_DRIFT_STRIDE = 8
_NOISE_FACTOR = 4.0  # Held-out regions lie next to fitted ones, so they understate the error on a new motion.
_UNPHYSICAL_VARIANCE = 1e-3  # the factor for a regressor that has no effect on that joint of a rigid arm
_FAMILY_ROUNDS, _SINGLE_ROUNDS = 3, 3


class _Family(IntEnum):
    CONSTANT = 0
    COULOMB_FRICTION = auto()
    VISCOUS_FRICTION = auto()
    CONSTANT_INERTIA = auto()
    SINGLE_ANGLE = auto()  # springs, and gravity on one link
    GRAVITY = auto()  # This family and those after it couple several joints.
    VARYING_INERTIA = auto()
    VELOCITY_PRODUCTS = auto()


class FourierSolution(NamedTuple):
    weights: Floats  # (joints, regressors)
    moments: Array  # (regressors, regressors): the mean outer product of the regressors
    residuals: Residuals  # with the drift removed


@kernel
def _fill_features(feature_map: FeatureMap, inputs: Array, out: Floats) -> None:
    for row in range(len(inputs)):
        evaluate_features(feature_map, inputs[row], out[row])


def compute_features(feature_map: FeatureMap, inputs: Array) -> Floats:
    """Return the regressors (rows, regressors) for the learner's `inputs` (rows, 4 × joints)."""
    out = np.empty((len(inputs), feature_map.size), np.float32)
    _fill_features(feature_map, inputs, out)
    return out


def fit_fourier_weights(
    feature_map: FeatureMap, inputs: Array, errors: Array, known_moments: Array, progress: Progress = ignore_progress
) -> FourierSolution:
    """Fit a change of the weights to `errors` (rows, joints), the torque that the memory does not yet predict.

    `known_moments` are those of the samples that it has already learned, or 0. The change is kept small on those,
    which have as much weight in total as the new rows.
    """
    problem, size = _Problem(feature_map, inputs, errors), feature_map.size
    by_region, by_time = problem.accumulate_normal_equations(progress)
    total = by_time.sum(axis=0)
    total[:size, :size] += len(inputs) * known_moments
    gram, projections = split_equations(total)

    power = np.mean(errors**2) or 1.0
    residual_variances, noise = problem.estimate_noise(total, by_region, min_variance=1e-12 * power)
    # With no constant regressor, the drift would take the torque's mean from the tiles.
    drift = _DRIFT_VARIANCE * residual_variances * feature_map.variances.any()
    variances = [
        _choose_variances(feature_map, joint, gram, projections[:, joint] / np.sqrt(unit), power / unit, step / unit)
        for joint, (unit, step) in enumerate(zip(noise, drift, strict=True))
    ]

    def solve_joints(equations: Array) -> Array:
        matrix, vectors = split_equations(equations)
        return np.array([solve_posterior(matrix, *joint)[0] for joint in zip(vectors.T, variances, strict=True)])

    solution, rows = solve_joints(total), problem.validation_rows
    by_fold = problem.compute_residuals([solve_joints(total - fold) for fold in by_time], rows)
    residuals = Residuals(problem.compute_residuals([solution], np.arange(len(inputs)))[0], rows, by_fold)
    moments = gram[:size, :size] / (len(inputs) * (2 if known_moments.any() else 1))
    return FourierSolution(solution[:, :size].astype(np.float32), moments, residuals)


class _Problem:
    """The regression of `errors` on the features and the drift's steps. Normal equations are [AᵀA, Aᵀy]."""

    def __init__(self, feature_map: FeatureMap, inputs: Array, errors: Array) -> None:
        self.feature_map, self.inputs, self.errors = feature_map, inputs, errors
        self.states = inputs[:, : SIGN * errors.shape[1]]
        self.regions = assign_region_folds(self.states)
        self.validation_rows = select_stratified_rows(len(inputs), MAX_VALIDATION_ROWS)
        # All steps are 0 at the end of the log, so the fit keeps the sensor's latest zero.
        self.interval_steps = np.triu(np.ones((_DRIFT_STEP_COUNT + 1, _DRIFT_STEP_COUNT)))
        self.intervals = np.arange(len(inputs)) * len(self.interval_steps) // len(inputs)

    def accumulate_normal_equations(self, progress: Progress) -> tuple[Array, Array]:
        """Return those of each region fold, and those of each time fold."""
        size, times = self.feature_map.size + _DRIFT_STEP_COUNT, assign_time_folds(len(self.inputs))
        by_region, by_time = np.zeros((2, FOLD_COUNT, size, size + self.errors.shape[1]))
        for index, (region, time) in enumerate(np.ndindex(FOLD_COUNT, FOLD_COUNT)):
            for rows in split_chunks(np.flatnonzero((self.regions == region) & (times == time))):
                features = compute_features(self.feature_map, self.inputs[rows])
                columns = np.hstack([features, self.interval_steps[self.intervals[rows]], self.errors[rows]])
                equations = (columns.T @ columns)[:size]
                by_region[region] += equations
                by_time[time] += equations
            progress((index + 1) / FOLD_COUNT**2)
        return by_region, by_time

    def compute_residuals(self, solutions: list[Array], rows: Indices) -> Array:
        """Return (solutions, rows, joints). A solution is (joints, features + steps)."""
        weights, steps = np.split(np.array(solutions).mT, [self.feature_map.size], axis=1)
        chunks = [compute_features(self.feature_map, self.inputs[chunk]) @ weights for chunk in split_chunks(rows)]
        drift = (self.interval_steps @ steps)[:, self.intervals[rows]]
        return self.errors[rows] - np.concatenate(chunks, axis=1) - drift

    def estimate_noise(self, total: Array, by_region: Array, min_variance: float) -> tuple[Array, Array]:
        """Return a pilot fit's residual variances (joints,), and the noise variances with which rows are to count."""
        has_step = np.arange(1, _DRIFT_STEP_COUNT + 1) % _PILOT_DRIFT_STRIDE == 0
        variances, rows = np.append(self.feature_map.variances, has_step) / _PILOT_RIDGE, self.validation_rows
        pilots = [solve_posterior(*split_equations(total - fold), variances)[0] for fold in (0, *by_region)]
        in_sample = self.compute_residuals(pilots[:1], np.arange(len(self.inputs)))[0]
        held_out = self.compute_residuals(pilots[1:], rows)[self.regions[rows], np.arange(len(rows))]
        inflation = estimate_variance_inflation(self.states, in_sample)
        return in_sample.var(axis=0), _NOISE_FACTOR * (held_out.var(axis=0) + min_variance) * inflation


def _choose_variances(
    feature_map: FeatureMap, joint: int, gram: Array, projections: Array, power: float, drift_variance: float
) -> Array:
    """Return one joint's prior variances (features + steps,). All arguments are in units of its noise."""
    families, is_own = _classify_regressors(feature_map, joint)
    is_physical, nominal = is_own | (families == _Family.CONSTANT_INERTIA), power * feature_map.variances

    def append_steps(values: NDArray[Any], step_value: float) -> NDArray[Any]:
        return np.append(values, np.full(_DRIFT_STEP_COUNT, step_value))

    variances = append_steps(np.where(is_physical, 1, _UNPHYSICAL_VARIANCE) * nominal, drift_variance)
    # A large family can imitate any function along one path, so the evidence may only shrink it as a whole.
    max_variances = append_steps(np.where(families >= _Family.GRAVITY, nominal, np.inf), np.inf)
    family_groups = append_steps(2 * families + is_own, 2 * len(_Family))
    for _ in range(_FAMILY_ROUNDS):
        variances = np.minimum(update_prior_variances(gram, projections, variances, family_groups), max_variances)
    single_groups = np.minimum(np.arange(len(variances)), len(families))
    for _ in range(_SINGLE_ROUNDS):
        variances = update_prior_variances(gram, projections, variances, single_groups)
    return variances


def _classify_regressors(feature_map: FeatureMap, joint: int) -> tuple[Indices, NDArray[np.bool_]]:
    """Return each regressor's family, and whether it involves `joint` (true of all that any joint can feel).

    Gravity's torque is a potential's slope along the joint's own angle, and friction depends on its own velocity.
    """
    joint_count, unit_input = len(feature_map.harmonics), len(feature_map.inputs) - 1
    first, second = feature_map.pairs[feature_map.product_of].T.astype(np.int64)
    signal, angle_count = first // joint_count, np.count_nonzero(feature_map.harmonics, axis=0)
    conditions = {
        _Family.CONSTANT: (first == unit_input) & (angle_count == 0),
        _Family.SINGLE_ANGLE: (first == unit_input) & (angle_count == 1),
        _Family.GRAVITY: first == unit_input,
        _Family.VELOCITY_PRODUCTS: second != unit_input,
        _Family.VARYING_INERTIA: angle_count > 0,
        _Family.CONSTANT_INERTIA: signal == ACCELERATION,
        _Family.VISCOUS_FRICTION: signal == VELOCITY,
    }
    families = np.select(list(conditions.values()), list(conditions), _Family.COULOMB_FRICTION)
    is_own = np.select(
        [(first == unit_input) & (angle_count > 0), (first != unit_input) & (families < _Family.GRAVITY)],
        [feature_map.harmonics[joint] != 0, first % joint_count == joint],
        True,
    )
    return families, is_own
