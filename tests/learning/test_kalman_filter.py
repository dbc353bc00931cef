"""The Kalman filter of the rigid-body parameters, against batch least squares."""

import numpy as np
import pytest

from cmacrt.compiler.jit import kernel
from cmacrt.learning.rigid_fit import RigidFit, compute_joint_variance, pad_parameters, plan_rigid_fit, update_joint
from cmacrt.learning.rigid_prior import Prior

JOINT_COUNT, WIDTH = 3, 8


@kernel
def update_and_probe(arena, weights, variances):
    fit = RigidFit(arena)
    for joint in range(len(variances)):
        update_joint(fit, weights, joint)
    for joint in range(len(variances)):
        variances[joint] = compute_joint_variance(fit, joint)


@pytest.mark.parametrize(("parameter_count", "sample_count"), [(29, 3), (45, 200), (125, 1000)])
def test_the_estimate_and_its_variance_are_those_of_the_gaussian_posterior(parameter_count, sample_count):
    rng = np.random.default_rng(0)
    scales, root = 10 ** rng.uniform(-3, 1, parameter_count), rng.normal(size=(parameter_count, 2 * parameter_count))
    prior = Prior(scales * rng.normal(size=parameter_count), np.outer(scales, scales) * np.corrcoef(root))
    regressors = (rng.normal(size=(sample_count, JOINT_COUNT, parameter_count)) / scales).astype(np.float32)
    regressors[..., 1] = regressors[..., 0]  # not identifiable, like many of a real arm's parameters
    deviations = np.array([0.05, 0.3, 1.0])
    torques = regressors @ (prior.mean + scales * rng.normal(size=parameter_count))
    torques += deviations * rng.normal(size=torques.shape)

    fit, variances = plan_rigid_fit((prior, prior), JOINT_COUNT, WIDTH).build(), np.empty(JOINT_COUNT)
    weights = pad_parameters(prior.mean)[None].astype(np.float32)
    fit.noise_variances[:] = deviations**2
    for regressor, torque in zip(regressors, torques, strict=True):
        fit.regressor[:parameter_count, :JOINT_COUNT], fit.torque[:] = regressor.T, torque
        update_and_probe(fit.arena, weights, variances)

    matrix = (regressors / deviations[:, None]).reshape(-1, parameter_count)
    covariance = np.linalg.inv(np.linalg.inv(prior.covariance) + matrix.T @ matrix)
    mean = prior.mean + covariance @ matrix.T @ ((torques / deviations).ravel() - matrix @ prior.mean)
    assert (np.abs(weights[0, :parameter_count] - mean) < 0.05 * np.sqrt(covariance.diagonal())).all()
    np.testing.assert_allclose(variances, np.diag(regressors[-1] @ covariance @ regressors[-1].T), rtol=0.01)
