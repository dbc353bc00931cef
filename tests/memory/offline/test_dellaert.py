"""The claims of Dellaert's lecture (1997)."""

from dataclasses import replace

import numpy as np
import pytest

from cmacrt.memory.offline import KNN, LWA, LWR, Density, Histogram, Mixture, NearestDensity, Parzen, least_risk

DENSITIES = [Histogram(), Parzen(), Parzen(kernel="box"), NearestDensity(), Mixture()]


def sample_two_classes(rows, seed=0):
    random = np.random.default_rng(seed)
    labels = random.random(rows) < 0.3
    return random.normal(size=(rows, 2)) * [1, 30] + np.outer(labels, [4, 0]), labels


@pytest.mark.parametrize(
    ("average", "density"),
    [
        (LWA(bandwidth=0.4), Parzen(bandwidth=0.4)),
        (LWA(kernel="box", bandwidth=2.0), Parzen(kernel="box", bandwidth=2.0)),
        (KNN(k=9), NearestDensity(k=9)),
    ],
)
def test_locally_weighted_averaging_is_parzen_classification(average, density):
    x, labels = sample_two_classes(300)
    queries = sample_two_classes(50, seed=1)[0]
    averaged = replace(average, scaling="standard").fit(x, labels).predict(queries)
    np.testing.assert_allclose(averaged, density.fit(x, labels).posterior(queries)[:, 1], atol=1e-12)


def test_the_posterior_is_bayes_law_on_the_class_densities():
    x, labels = sample_two_classes(300)
    parzen = Parzen(bandwidth=5.0, scaling="none")
    joint = [replace(parzen).fit(x[labels == c]).density(x[:20]) * np.mean(labels == c) for c in (False, True)]
    np.testing.assert_allclose(parzen.fit(x, labels).posterior(x[:20]).T, joint / np.sum(joint, axis=0))


@pytest.mark.parametrize("density", DENSITIES, ids=repr)
def test_densities_integrate_to_one(density):
    x = sample_two_classes(1000)[0]
    nearest = isinstance(density, NearestDensity)  # over the samples' range only: its tails are heavy
    margin = np.array([4, 100]) * (not nearest)
    axes = np.linspace(x.min(axis=0) - margin, x.max(axis=0) + margin, 150).T
    grid = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
    total = density.fit(x).density(grid).sum() * np.prod(axes[:, 1] - axes[:, 0])
    assert total == pytest.approx(1, abs=0.15 if nearest else 0.02)


@pytest.mark.parametrize("density", DENSITIES, ids=repr)
def test_densities_classify_and_are_saved(density, tmp_path):
    x, labels = sample_two_classes(600)
    density.fit(x, np.where(labels, "tool", "bare")).save(tmp_path / "density")
    loaded = Density.load(tmp_path / "density")
    assert loaded.decide([[0, 0], [4.5, 0]]).tolist() == ["bare", "tool"]
    assert None in loaded.decide(np.linspace([1, 0], [3.5, 0]), doubt=0.05)
    np.testing.assert_array_equal(loaded.posterior(x), density.posterior(x))


def test_where_there_is_no_density_the_answer_is_dont_know():
    x, labels = sample_two_classes(300)
    assert Histogram().fit(x, labels).decide([50, 0], doubt=0.45) is None


def test_the_decision_follows_the_costs():
    posterior = [[0.95, 0.05], [0.7, 0.3], [0.1, 0.9]]
    assert least_risk(posterior, [[0, 1], [1, 0], [0.2, 0.2]]).tolist() == [0, 2, 1]
    assert least_risk(posterior, [[0, 100], [1, 0], [0.9, 0.9]]).tolist() == [2, 1, 1]


@pytest.mark.parametrize("degree", [1, 2])
def test_lwr_and_its_gradient_are_exact_on_a_polynomial_of_its_degree(degree):
    random = np.random.default_rng(0)
    x, queries = random.normal(size=(300, 3)) * [1, 100, 0.01], random.normal(size=(20, 3)) * [3, 300, 0.03]
    slopes, curve = random.normal(size=(3, 2)), np.array([0.5, -2.0]) * (degree - 1)
    memory = LWR(degree=degree).fit(x, 7 + x @ slopes + x[:, :1] * x[:, 1:2] * curve)
    np.testing.assert_allclose(
        memory.predict(queries), 7 + queries @ slopes + queries[:, :1] * queries[:, 1:2] * curve, atol=1e-7
    )
    expected = slopes.T + curve[:, None] * (queries[:, [1, 0, 2]] * [1, 1, 0])[:, None]
    np.testing.assert_allclose(memory.gradient(queries), expected, atol=1e-6)


def test_lwr_follows_the_slope_of_a_curve():
    x, queries = np.random.default_rng(0).uniform(-3, 3, 1000), np.linspace(-2.5, 2.5, 30)
    np.testing.assert_allclose(LWR().fit(x, np.sin(x)).gradient(queries)[:, 0], np.cos(queries), atol=0.03)


@pytest.mark.parametrize("bandwidth", [None, 0.25])
@pytest.mark.parametrize("confidence", [0.8, 0.95])
def test_lwr_intervals_cover_as_stated(bandwidth, confidence):
    random = np.random.default_rng(0)
    x, queries = random.uniform(-1, 1, (200, 2)), random.uniform(-1, 1, (30, 2))
    noise = random.normal(0, 0.3, (230, 200))  # 200 independent trials, as outputs
    memory = LWR(bandwidth=bandwidth).fit(x, (x @ [2, -1])[:, None] + noise[:200])
    truth = (queries @ [2, -1])[:, None]
    for observation, value in ((False, truth), (True, truth + noise[200:])):
        low, high = memory.interval(queries, confidence, observation)
        assert np.mean((low < value) & (value < high)) == pytest.approx(confidence, abs=0.03)
