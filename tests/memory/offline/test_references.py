"""Where scikit-learn or scipy has the same method, the answers agree."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import KernelDensity, KNeighborsRegressor, RadiusNeighborsRegressor
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

from cmacrt.memory.offline import KNN, LWA, Histogram, Mixture, Parzen, Tree
from cmacrt.memory.offline.neighbours import Neighbours


def draw_samples(inputs, rows=2000):
    random = np.random.default_rng(inputs)
    x = random.normal(size=(rows + 100, inputs)).astype(np.float32).astype(float)
    y = np.column_stack([np.sin(x).sum(axis=1), x[:, 0] ** 2]) + random.normal(0, 0.1, (len(x), 2))
    return x[:rows], y[:rows], x[rows:]


@pytest.mark.parametrize("inputs", [2, 21])  # by tree, and by scan
@pytest.mark.parametrize("k", [1, 5, 60])
def test_knn(inputs, k):
    x, y, queries = draw_samples(inputs)
    scale = StandardScaler().fit(x).transform
    expected = KNeighborsRegressor(k).fit(scale(x), y).predict(scale(queries))
    np.testing.assert_allclose(KNN(k=k, scaling="standard").fit(x, y).predict(queries), expected)


@pytest.mark.parametrize("side", [0.2, 3.0])
def test_box_average(side):
    x, y, _ = draw_samples(2)
    expected = RadiusNeighborsRegressor(side / 2, metric="chebyshev").fit(x, y).predict(x[:100])
    np.testing.assert_allclose(LWA(kernel="box", bandwidth=side, scaling="none").fit(x, y).predict(x[:100]), expected)


@pytest.mark.parametrize(("inputs", "sigma"), [(2, 0.01), (2, 0.5), (21, 1.0)])
def test_gaussian_average_and_density(inputs, sigma):
    x, y, queries = draw_samples(inputs)
    squared = cdist(queries, x, "sqeuclidean")
    weights = np.exp((squared.min(axis=1, keepdims=True) - squared) / (2 * sigma**2))
    expected = weights @ y / weights.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(LWA(bandwidth=sigma, scaling="none").fit(x, y).predict(queries), expected)
    np.testing.assert_allclose(
        LWA(bandwidth=sigma, scaling="none", tolerance=1e-6).fit(x, y).predict(queries), expected, atol=1e-3
    )
    expected = KernelDensity(bandwidth=sigma, leaf_size=len(x)).fit(x).score_samples(x[:50] + sigma)
    np.testing.assert_allclose(Parzen(bandwidth=sigma, scaling="none").fit(x).log_density(x[:50] + sigma), expected)


def test_histogram():
    x = draw_samples(2)[0]
    expected, edges = np.histogramdd(x, bins=7, density=True)
    centres = np.stack(np.meshgrid(*((edge[1:] + edge[:-1]) / 2 for edge in edges), indexing="ij"), axis=-1)
    np.testing.assert_allclose(Histogram(bins=7).fit(x).density(centres.reshape(-1, 2)), expected.ravel())


def test_mixture():
    x = draw_samples(3)[0] @ np.triu(np.ones((3, 3)))
    x[::3] += 12
    expected = GaussianMixture(2, random_state=0).fit(x).score_samples(x)
    mixture = Mixture(scaling="none").fit(x)
    assert mixture.chosen == {"components": 2}
    np.testing.assert_allclose(mixture.log_density(x), expected, atol=0.02)


@pytest.mark.parametrize(("depth", "leaf", "merge"), [(4, 1, 0.0), (64, 10, 0.0), (64, 5, 0.003)])
def test_tree(depth, leaf, merge):
    x, y, _ = draw_samples(4)
    expected = DecisionTreeRegressor(max_depth=depth, min_samples_leaf=leaf, ccp_alpha=merge).fit(x, y).predict(x)
    np.testing.assert_allclose(Tree(depth=depth, leaf=leaf, merge=merge).fit(x, y).predict(x), expected)


def test_a_tolerance_bounds_the_neighbour_distance():
    x, _, queries = draw_samples(4, rows=5000)
    found, true = Neighbours(x, tolerance=2.0).find_nearest(queries, 3)[0], np.sort(cdist(queries, x))[:, :3]
    assert (found <= 3 * true).all() and (found > true + 1e-9).any()
