"""Time the offline memories against scikit-learn's, where it has the same method. A ratio above 1 means ours is faster.

Run: python scripts/bench_learners.py [ROWS]. It exits with 1 if any ratio is below 1.
"""

import sys
import time
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import KernelDensity, KNeighborsRegressor, RadiusNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor
from threadpoolctl import threadpool_limits

from cmacrt.memory.offline import KNN, LWA, Mixture, Parzen, Tree

QUERIES = 1000


def time_call(call: Callable[[], object]) -> float:
    """The best of the calls that fit in a quarter of a second, after one to warm up."""
    call()
    times: list[float] = []
    while sum(times) < 0.25:
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return min(times)


def make_inputs(rows: int) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    phase = np.arange(rows)[:, None] / 300 * random.integers(1, 4, 21) + random.uniform(0, 6, 21)
    return {
        "3 random": random.normal(size=(rows, 3)),
        "8 random": random.normal(size=(rows, 8)),
        "21 random": random.normal(size=(rows, 21)),
        "21 on a path": 1.4 * np.sin(phase) + random.normal(0, 0.02, phase.shape),
    }


def main(rows: int) -> bool:
    warnings.simplefilter("ignore")  # scikit-learn warns of each empty box
    print(f"{'inputs':14}{'method':10}{'fit + batch':>12}{f'batch of {QUERIES}':>15}{'one query':>11}")
    min_ratio = np.inf
    for name, table in make_inputs(rows + QUERIES).items():
        x, queries = table[:rows], table[rows:]
        y, width = np.sin(x @ np.random.default_rng(1).normal(size=(x.shape[1], 7))), 0.1 * x.shape[1] ** 0.5
        pairs = {
            "knn": (KNN(k=5, scaling="none"), KNeighborsRegressor(5)),
            "box": (
                LWA(kernel="box", bandwidth=4 * width, scaling="none"),
                RadiusNeighborsRegressor(2 * width, metric="chebyshev"),
            ),
            "tree": (Tree(merge=0.0), DecisionTreeRegressor()),
            "parzen": (Parzen(bandwidth=width, scaling="none"), KernelDensity(bandwidth=width)),
            "mixture": (Mixture(components=8, scaling="none"), GaussianMixture(8, random_state=0)),
        }
        for method, (ours, theirs) in pairs.items():
            density = method in ("parzen", "mixture")
            times = []
            for model, method_name in ((ours, "log_density"), (theirs, "score_samples")):
                fit, query = (
                    partial(model.fit, x, None if density else y),
                    getattr(model, method_name if density else "predict"),
                )
                calls = (
                    (lambda fit=fit, query=query, queries=queries: (fit(), query(queries))),
                    partial(query, queries),
                    partial(query, queries[:1]),
                )
                times.append([time_call(call) for call in calls])
            ratios = np.divide(times[1], times[0])
            min_ratio = min(min_ratio, ratios.min())
            print(f"{name:14}{method:10}{ratios[0]:12.1f}{ratios[1]:15.1f}{ratios[2]:11.1f}", flush=True)
    return min_ratio >= 1


if __name__ == "__main__":
    threadpool_limits(1)  # scikit-learn's threads would make the ratios depend on the number of idle cores.
    sys.exit(not main(int(sys.argv[1]) if sys.argv[1:] else 10_000))
