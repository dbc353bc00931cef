"""The linear model's estimate and covariance, into and out of a learner. None of this is for a running loop."""

from dataclasses import dataclass

import numpy as np

from cmacrt.config import Config
from cmacrt.learning.fourier import FIRST_SIGN
from cmacrt.learning.inputs import Array
from cmacrt.learning.learner import Learner
from cmacrt.learning.rigid_fit import factor_covariance, pad_parameters
from cmacrt.learning.rigid_prior import Prior, list_parameter_names, make_prior
from cmacrt.memory.least_squares import Floats, compute_information, factor_information
from cmacrt.model.robot_model import RobotModel

# A fit counts as this much running, however long its log: certain enough that another payload is detected and not
# half learned into it, yet open to what the log got wrong.
_WARM_EXPERIENCE_S = 4.0
_WARM_PRIOR = 0.1  # of an empty Fourier model's variance
_MIN_INFORMATION = 1e-5  # of the prior's: less is rounding error


@dataclass(frozen=True)
class ParameterEstimate:
    name: str
    value: float
    deviation: float  # the posterior's standard deviation
    prior_deviation: float


class FilterSnapshot:
    """A copy of a rigid-body learner's Kalman filter. Taking it is fast, and its methods take milliseconds."""

    def __init__(self, learner: Learner) -> None:
        fit, count = learner.rigid_fit, learner.rigid_fit.parameter_count
        self._triangle, self._diagonal, self._is_wide = fit.triangle.copy(), fit.diagonal.copy(), bool(fit.is_wide)
        self._mean = learner.payloads.weights[0, 0, :count].astype(float)
        self._prior_mean = fit.prior_mean[:count].astype(float)

    def compute_posterior(self) -> Prior:
        count = len(self._mean)
        information = compute_information(self._triangle, np.maximum(self._diagonal, 1e-30))[:count, :count]
        scales = np.outer(*[information.diagonal() ** -0.5] * 2)
        return Prior(self._mean, np.linalg.inv(information * scales) * scales)

    def compute_prior(self, basis: Config, model: RobotModel) -> Prior:
        """Return the prior on which the posterior rests. `basis` is the config that the learner was made for."""
        prior = make_prior(basis, model, basis.robot.stated_compensation, wide=self._is_wide)
        return Prior(self._prior_mean, prior.covariance)


def list_parameter_estimates(learner: Learner, model: RobotModel, prior: Prior) -> list[ParameterEstimate]:
    posterior = FilterSnapshot(learner).compute_posterior()
    columns = posterior.mean, np.sqrt(posterior.covariance.diagonal()), np.sqrt(prior.covariance.diagonal())
    rows = zip(list_parameter_names(model), np.column_stack(columns).tolist(), strict=True)
    return [ParameterEstimate(name, *values) for name, values in rows]


def _start_warm(learner: Learner, weights: Array | Floats) -> None:
    payloads = learner.payloads
    payloads.weights[payloads.current] = payloads.in_use = np.asarray(weights, np.float32)
    payloads.needs_reset[payloads.current] = learner.is_updating = learner.is_computing_variance = learner.is_easing = 0
    learner.coverage.direction_times[:] += _WARM_EXPERIENCE_S / 2
    learner.experience = max(learner.experience, _WARM_EXPERIENCE_S)
    # It is no new controller, whose samples are committed at once.
    learner.update_count = max(learner.update_count, round(_WARM_EXPERIENCE_S / learner.frame_time))


def write_posterior(learner: Learner, mean: Array, covariance: Array) -> None:
    """Start a rigid-body learner from a fit: its mean (parameters,) and covariance."""
    fit = learner.rigid_fit
    fit.triangle, fit.diagonal = factor_covariance(covariance)
    fit.prior_mean[:] = pad_parameters(mean)
    _start_warm(learner, fit.prior_mean[None])


def _get_prior_variances(learner: Learner) -> Array:
    return np.maximum(_WARM_PRIOR * learner.fourier_fit.prior_scale * learner.model.feature_map.variances, 1e-20)


def write_fourier_fit(learner: Learner, weights: Floats, moments: Array) -> None:
    """Start a model-free learner from `weights` (joints, features), for the payload in use.

    `moments` (features, features) is the mean of the features' outer product over the samples that were fitted.
    """
    fit, slot, variances = learner.fourier_fit, learner.payloads.current, _get_prior_variances(learner)
    information = moments * (_WARM_EXPERIENCE_S / learner.frame_time) + np.diag(1 / variances)
    fit.triangles[slot], fit.diagonals[slot] = factor_information(information)
    fit.prior_mean = weights
    fit.friction_projections[slot] = np.eye(len(weights), len(moments), FIRST_SIGN)
    fit.friction_variances[slot] = variances[FIRST_SIGN]
    _start_warm(learner, weights)


def read_fourier_moments(learner: Learner) -> Array:
    """Return the `moments` that the covariance of the payload in use implies; all 0 if it has learned nothing."""
    fit, slot, variances = learner.fourier_fit, learner.payloads.current, _get_prior_variances(learner)
    scales, diagonal = np.sqrt(np.outer(variances, variances)), fit.diagonals[slot]
    if learner.payloads.needs_reset[slot]:
        return np.zeros_like(scales)
    information = compute_information(fit.triangles[slot], np.where(diagonal > 0, diagonal, variances))
    gains, directions = np.linalg.eigh(information * scales)
    gains -= max(gains[0], 0)  # the prior's part, which is the same in every direction
    sums = directions * np.where(gains > _MIN_INFORMATION, gains, 0) @ directions.T / scales
    sums *= np.outer(*[learner.model.feature_map.variances > 0] * 2)
    return sums / max(sums[0, 0], 1.0)  # The first feature is 1, so its sum counts the samples.
