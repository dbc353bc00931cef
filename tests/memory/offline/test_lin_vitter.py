"""The theorems and claims of Lin and Vitter (1994)."""

import math
from itertools import combinations, product

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from cmacrt import InputError
from cmacrt.memory.offline import KNN, Cover, Medians, Tree, geometry
from cmacrt.memory.offline.bounds import compute_sample_bounds
from cmacrt.memory.offline.clustering import approximate_medians, solve_medians_by_lp, solve_medians_exactly


def compute_distortion(x, medians):
    return cdist(x, medians).min(axis=1).mean()


def compute_mean_error(memory, x, y):
    return np.abs(memory.predict(x) - y).mean()


@pytest.mark.parametrize(("algorithm", "fineness"), [("LE", 4), ("LH1", 4), ("LH2", 8)])
def test_covering_misses_its_bound_no_more_often_than_delta(algorithm, fineness):
    epsilon, delta, slope, trials = 0.2, 0.1, 6.0, 20

    def draw_samples(random, rows):  # three triangle waves of height 1, on a skewed density with a hole in it
        x = random.random(rows) ** 2
        x = np.where(x < 0.4, x, 0.7 + (x - 0.4) / 2)
        return x, np.abs(x * slope % 2 - 1)

    radius = epsilon / (4 * slope)
    many = draw_samples(np.random.default_rng(99), 100_000)[0]
    cells, fine = (len(np.unique(many // (2 * r))) for r in (radius, radius / 2))
    covering = math.ceil(1 / (2 * radius))
    bound = compute_sample_bounds(
        epsilon, delta, inputs=1, covering=covering, occupied=cells, occupied_fine=fine, quantization=1
    )
    misses = 0
    for seed in range(trials):
        random = np.random.default_rng(seed)
        memory = Cover(
            method=algorithm.lower(), radius=epsilon / (fineness * slope), rows=math.ceil(bound[algorithm].rows),
            delta=delta, scaling="none", seed=100 * seed,
        ).fit(*draw_samples(random, math.ceil(bound[algorithm].samples)))  # fmt: skip
        misses += compute_mean_error(memory, *draw_samples(random, 2000)) >= epsilon
    assert misses <= delta * trials


def test_table_1_has_the_papers_constants():
    bounds = compute_sample_bounds(0.1, 0.05, inputs=3, covering=1000, occupied=100, occupied_fine=200, quantization=10)
    sizes = [(round(bounds[name].rows), round(bounds[name].samples)) for name in ("LE", "LH1", "LH2")]
    assert sizes == [(1000, 198_070), (400_000, 16_588), (16_000, 143_795)]
    assert [name for name, bound in bounds.items() if bound.order_only] == ["coalesced", "LC1", "LC2"]


def test_a_cell_holds_the_mean_of_its_samples_in_a_table_of_the_papers_size():
    x, y = np.array([0.0, 0.1, 0.5, 0.55, 0.9]), np.array([1.0, 3.0, 10.0, 20.0, 6.0])
    for method, rows in {"le": 3, "lh1": 2 * 3**2 / 0.05, "lh2": 8 * 3 / 0.1, "coalesced": 1024}.items():
        memory = Cover(method=method, radius=0.2, scaling="none").fit(x, y)
        assert memory.tables[0].stats().rows == rows
        assert memory.learn(0.9, 8.0).predict([0.05, 0.52, 0.9]) == pytest.approx([2, 15, 7], abs=1e-5)


def test_the_exact_solver_finds_the_best_medians_and_the_fast_one_comes_close():
    for seed in range(4):
        x = np.random.default_rng(seed).normal(size=(14, 2))
        minimum = min(compute_distortion(x, x[list(rows)]) for rows in combinations(range(14), 3))
        assert compute_distortion(x, x[solve_medians_exactly(x, 3)]) == pytest.approx(minimum)
        assert compute_distortion(x, x[approximate_medians(x, 3)]) < 1.5 * minimum


@pytest.mark.parametrize("slack", [1 / 8, 1.0])
def test_lc2_meets_both_bounds_of_corollary_3(slack):
    for seed, size in product(range(3), (2, 5)):
        x = np.random.default_rng(seed).random((50, 6))
        rows, fractional = solve_medians_by_lp(x, size, slack)
        assert fractional <= compute_distortion(x, x[solve_medians_exactly(x, size)]) + 1e-7
        assert len(rows) < (1 + 1 / slack) * size * (math.log(len(x)) + 1)
        assert compute_distortion(x, x[rows]) <= (1 + slack) * fractional + 1e-7


def test_the_discrete_median_is_within_twice_the_continuous_one():
    def compute_continuous_cost(points):
        return minimize(lambda queries: cdist(points, [queries]).sum(), points.mean(axis=0), method="Nelder-Mead").fun

    for x in (np.random.default_rng(0).normal(size=(5, 2)), np.eye(5)):
        parts = (np.array([True, *rest]) for rest in product([True, False], repeat=4) if not all(rest))
        minimum = min(compute_continuous_cost(x[part]) + compute_continuous_cost(x[~part]) for part in parts) / len(x)
        assert minimum - 1e-3 <= compute_distortion(x, x[solve_medians_exactly(x, 2)]) <= 2 * minimum


def test_on_skewed_data_clustering_needs_far_less_memory_than_covering():
    random = np.random.default_rng(0)
    x = random.random((6, 3))[random.integers(6, size=8000)] + random.normal(0, 0.01, (8000, 3))
    x[::20] = random.random((400, 3))
    y = np.sin(4 * x).sum(axis=1)
    clustered = Medians(size=64, order=1, scaling="none").fit(x[:6000], y[:6000])
    covered = Cover(method="le", radius=0.04, scaling="none").fit(x[:6000], y[:6000])
    assert compute_mean_error(clustered, x[6000:], y[6000:]) < compute_mean_error(covered, x[6000:], y[6000:])
    assert 20 * clustered.nbytes < covered.nbytes


def test_higher_orders_and_trees_degrade_gracefully():
    x = np.random.default_rng(0).random((4000, 2))
    y = np.sin(5 * x).sum(axis=1)

    def compute_error_increase(memory):
        memory.fit(x[:3000], y[:3000])
        return compute_mean_error(memory.damaged(0.2), x[3000:], y[3000:]) - compute_mean_error(
            memory, x[3000:], y[3000:]
        )

    first_order = compute_error_increase(Medians(size=400, order=1))
    assert first_order > 0.1
    for memory in (Medians(size=400, order=4), KNN(k=4), Tree()):
        assert compute_error_increase(memory) < first_order / 5


def test_a_tree_answers_from_any_depth_and_spends_its_nodes_where_the_function_is_rough():
    random = np.random.default_rng(0)
    x = random.uniform(-1, 1, 3000)
    y = np.where(x > 0, np.sin(20 * x), 0) + random.normal(0, 0.05, 3000)
    tree = Tree().fit(x, y)
    errors = [np.mean((tree.predict(x, depth) - y) ** 2) for depth in range(12)]
    assert errors[0] == pytest.approx(y.var()) and (np.diff(errors) <= 0).all() and errors[-1] < errors[0] / 10
    assert 20 * len(np.unique(tree.predict(x[x < 0]))) < len(np.unique(tree.predict(x[x > 0])))


@pytest.mark.parametrize(
    ("memory", "limit"),
    [
        (Medians(method="exact"), "at most 200 rows"),
        (Medians(method="lp"), "at most 500 rows"),
        (Cover(method="lh1", radius=0.01), "limit is 1 GiB"),
        (Cover(method="le", radius=0.001, scaling="standard"), "limit is 1 GiB"),
    ],
)
def test_too_large_a_problem_is_refused_with_the_limit(memory, limit):
    x = np.random.default_rng(0).random((20_000, 3))
    with pytest.raises(InputError, match=limit):
        memory.fit(x, x[:, 0])


def test_the_estimates_match_a_known_geometry():
    random = np.random.default_rng(0)
    along = random.random(4000)
    line, square = np.column_stack([along, along]), random.random((4000, 2))
    noisy = 3 * square[:, :1] + 4 * square[:, 1:] + random.normal(0, 0.2, (4000, 1))
    assert geometry.estimate_lipschitz_bound(square, noisy) == pytest.approx(5, rel=0.2)
    radius = 0.1 / math.sqrt(2)
    assert geometry.compute_covering_number(line, radius) == 100
    assert geometry.count_occupied_cells(line, radius) == geometry.CountEstimate(10, is_lower_bound=False)
    assert geometry.estimate_quantization_number(line, radius).value == 8  # √2 / 4s is 0.088 for s = 4
    assert (
        geometry.count_occupied_cells(square, 1e-3).is_lower_bound
        and geometry.estimate_quantization_number(square, 1e-3).is_lower_bound
    )
