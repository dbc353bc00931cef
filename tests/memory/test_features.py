"""The Fourier features and their recursive fits, against numpy."""

import numpy as np
import pytest

from cmacrt.compiler.jit import kernel
from cmacrt.learning import fourier_fit
from cmacrt.learning.fourier import FIRST_SIGN
from cmacrt.memory import least_squares as ls
from cmacrt.memory.features import FourierFeature, evaluate_features, multiply_weights, plan_feature_map


@kernel
def evaluate_and_multiply(features, x, terms, weights, out):
    evaluate_features(features, x, terms)
    multiply_weights(weights, terms, out)


@kernel
def apply_sample(update, triangle, diagonal, parts, terms, weights, errors, learning):
    ls.begin_update(update, terms)
    for part in range(len(parts) - 1):
        ls.update_columns(update, triangle, diagonal, parts[part], parts[part + 1], learning)
    if learning:
        ls.correct_weights(update, weights, errors)


@kernel
def update_with_friction(fit, slot, terms, weights, is_first):
    ls.begin_update(fit.update, terms)
    for part in range(len(fit.parts) - 1):
        if is_first:
            fourier_fit.reset_covariance_part(fit, slot, part, 1.0)
        fourier_fit.update_covariance_part(fit, slot, part, 1.0)
    fourier_fit.finish_update(fit, slot, weights, 1.0)


@kernel
def probe_variances(fit, slot, terms, variances):
    ls.begin_update(fit.update, terms)
    fourier_fit.add_variance_parts(fit, slot, 0, len(fit.parts) - 1)
    fourier_fit.get_relative_variances(fit, slot, variances)


def solve_ridge(x, y, variances):
    """The weights, and their covariance, for noise of variance 1."""
    covariance = np.linalg.inv(x.T @ x + np.diag(1 / variances))
    return covariance @ x.T @ y, covariance


@pytest.mark.parametrize(("count", "outputs"), [(1, 1), (16, 4), (37, 7)])
def test_terms_are_sinusoids_times_inputs(count, outputs):
    rng = np.random.default_rng(count)
    terms = [
        FourierFeature(tuple(rng.integers(-2, 3, 3)), rng.random(), tuple(rng.integers(0, 6, rng.integers(3))), 1.0)
        for _ in range(count)
    ]
    features = plan_feature_map(terms, 3, 6).build()
    weights = rng.normal(size=(outputs, features.size)).astype("f4")
    values, out = np.empty(features.size, "f4"), np.empty(outputs)
    for x in rng.uniform(-1, 1, (50, 6)) * [3, 3, 1e5, 1, 1, 1]:  # A continuous joint may have turned many times.
        evaluate_and_multiply(features, x, values, weights, out)
        sizes = np.array([x[list(term.factors)].prod() for term in terms])
        sinusoids = [np.sin(term.harmonics @ x[:3] + 2 * np.pi * term.phase) for term in terms]
        np.testing.assert_allclose(values[:count] / sizes, sinusoids, atol=3e-6)
        assert not values[count:].any()
        np.testing.assert_allclose(out, weights.astype(float) @ values, atol=1e-5 * np.abs(values).max())


@pytest.mark.parametrize(("size", "parts"), [(16, 1), (16, 16), (48, 4), (80, 3)])
def test_recursive_least_squares_is_ridge_regression_in_any_number_of_parts(size, parts):
    rng = np.random.default_rng(size)
    x, variances = rng.normal(size=(200, size)).astype("f4"), 10 ** rng.uniform(-2, 2, size)
    y = x @ rng.normal(size=(size, 3)) + rng.normal(size=(200, 3))
    update, weights = ls.Update.plan(terms=size, gain=size).build(), np.zeros((3, size), "f4")
    fixed = update, *ls.factor_information(np.diag(1 / variances)), ls.partition_columns(size, parts)
    for terms, target in zip(x, y, strict=True):
        apply_sample(*fixed, terms, weights, target - weights @ terms, True)
    expected, covariance = solve_ridge(x.astype(float), y, variances)
    np.testing.assert_allclose(weights, expected.T, atol=2e-4)
    information = ls.compute_information(*fixed[1:3])
    np.testing.assert_allclose(np.linalg.inv(information), covariance, atol=1e-6)

    probe = rng.normal(size=size).astype("f4")
    apply_sample(*fixed, probe, weights, y[0], False)
    assert update.spread == pytest.approx(1 + probe @ covariance @ probe, rel=1e-4)
    assert np.array_equal(ls.compute_information(*fixed[1:3]), information)


def test_the_covariance_stays_positive_through_nearly_equal_samples():
    rng, size = np.random.default_rng(0), 32
    update, weights = ls.Update.plan(terms=size, gain=size).build(), np.zeros((1, size), "f4")
    fixed = update, *ls.factor_information(np.eye(size) / 1e4), ls.partition_columns(size, 2)
    x = np.sin(np.outer(np.sin(np.arange(5000) / 300), rng.uniform(0, 2, size)) + rng.uniform(0, 6, size)).astype("f4")
    y = x @ rng.normal(size=(size, 1))
    for terms, target in zip(x, y, strict=True):
        apply_sample(*fixed, terms, weights, target - weights @ terms, True)
    assert (fixed[2] > 0).all()
    np.testing.assert_allclose(x @ weights.T, y, atol=1e-3)


@pytest.mark.parametrize("part_count", [1, 4])
def test_each_joint_is_fitted_with_its_own_friction_alone(part_count):
    rng, size, slot = np.random.default_rng(part_count), 32, 1
    variances, signs = 10 ** rng.uniform(-2, 0, size), [FIRST_SIGN, FIRST_SIGN + 1]
    fit = fourier_fit.plan_fourier_fit(variances, 2, 2, part_count, 0.004).build()
    x = rng.normal(size=(150, size)).astype("f4")
    x[:, signs] = np.sign(x[:, [5]] + 0.5 * x[:, signs])  # The joints mostly turn together, and with another term.
    y, weights = x @ rng.normal(size=(size, 2)), np.zeros((2, size), "f4")
    for k, (terms, target) in enumerate(zip(x, y, strict=True)):
        fit.errors = target - weights @ terms
        update_with_friction(fit, slot, terms, weights, k == 0)
    variances[signs], probe, expected_variances = fourier_fit._FRICTION, rng.normal(size=size).astype("f4"), []
    for joint, other in enumerate(signs[::-1]):
        own = np.arange(size) != other
        expected, covariance = solve_ridge(x[:, own].astype(float), y[:, joint], fit.prior_scale * variances[own])
        np.testing.assert_allclose(weights[joint, own], expected, atol=2e-4)
        assert weights[joint, other] == 0
        expected_variances.append(probe[own] @ covariance @ probe[own] / fit.prior_scale)
    actual = np.empty(2)
    probe_variances(fit, slot, probe, actual)
    np.testing.assert_allclose(actual, expected_variances, rtol=1e-3)
