"""Locally weighted regression, with gradients and confidence intervals."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtrit

from cmacrt.errors import InputError
from cmacrt.memory.offline import encoders
from cmacrt.memory.offline.activation import Floats, Ints
from cmacrt.memory.offline.base import Count, NonNegative, Positive
from cmacrt.memory.offline.local import Lazy
from cmacrt.memory.offline.neighbours import iterate_blocks
from cmacrt.memory.offline.ridge import fit_ridge_regression
from cmacrt.memory.offline.tuning import (
    MAX_TUNING_ROWS,
    compute_rms,
    find_leave_one_out_neighbours,
    select_stratified_rows,
)

_MAX_REGRESSOR_COUNT = 1000


class _LocalProblems(NamedTuple):
    """The weighted least-squares problems of some queries, in coordinates centred on each."""

    design: Floats  # (queries, k, terms)
    targets: Floats  # (queries, k, outputs)
    weights: Floats  # (queries, k)
    gram: Floats  # (queries, terms, terms)
    moments: Floats  # (queries, terms, outputs)

    def compute_normal_matrix(self, ridge: float) -> Floats:
        """The normal matrix. `ridge` is relative to the slopes' mean diagonal; the constant is not penalised."""
        slopes = np.arange(1, self.gram.shape[1])
        gram = self.gram.copy()
        gram[:, slopes, slopes] += max(ridge, 1e-12) * gram[:, slopes, slopes].mean(axis=1, keepdims=True) + 1e-200
        return gram

    def solve(self, ridge: float) -> Floats:
        return np.linalg.solve(self.compute_normal_matrix(ridge), self.moments).astype(np.float64, copy=False)


@dataclass(kw_only=True, eq=False)
class LWR(Lazy):
    """Fits a line or parabola (`degree` 1 or 2) to the `neighbours` nearest samples, weighted by a Gaussian.

    A trajectory is a thin curve, across which local slopes are unknown, so `ridge` shrinks them towards those of a
    global fit. That keeps it exact on a polynomial of its degree.

    >>> x = np.linspace(0, 1, 50)
    >>> LWR().fit(x, 3 * x + 1).gradient([[0.5]]).round(6)
    array([[3.]])
    """

    SHAPES: ClassVar = {**Lazy.SHAPES, "trend": "terms outputs"}
    TUNED_SETTINGS: ClassVar = ("bandwidth", "ridge")

    degree: Literal[1, 2] = 1
    bandwidth: Positive | None = None
    ridge: NonNegative | None = None
    neighbours: Count = 256

    def gradient(self, x: ArrayLike) -> Floats:
        """The local slope, d output / d input: (rows, outputs, inputs)."""
        z, global_fit = self._scale_queries(x), self.arrays["trend"]
        inputs = z.shape[1]
        slopes = np.empty((len(z), inputs, global_fit.shape[1]))
        for block, local in self._iterate_problems(z):
            # A central difference is exact on a parabola.
            forward, backward = (
                self._compute_regressors(z[block, None] + step * np.eye(inputs)) for step in (0.5, -0.5)
            )
            slopes[block] = (forward - backward) @ global_fit + local.solve(self.chosen["ridge"])[:, 1 : 1 + inputs]
        return self._match_target_shape(x, slopes.transpose(0, 2, 1) * self.arrays["factor"])

    def interval(self, x: ArrayLike, confidence: float = 0.95, observation: bool = False) -> tuple[Floats, Floats]:
        """Lower and upper bounds on the function's value at `x`, or with `observation` on a new noisy sample there.

        They assume independent noise, and a function of the fit's degree within the kernel.
        """
        if not 0 < confidence < 1:
            raise InputError(f"confidence must be between 0 and 1, not {confidence}")
        z = self._scale_queries(x)
        centre = self._compute_regressors(z) @ self.arrays["trend"]
        half_width = np.empty_like(centre)
        for block, local in self._iterate_problems(z):
            weights = local.weights
            weighted = local.design.transpose(0, 2, 1) * weights[:, None]
            influence = np.linalg.solve(
                local.compute_normal_matrix(self.chosen["ridge"]), weighted
            )  # (queries, terms, k)
            fit = influence @ local.targets
            residual_sum = np.einsum("qk,qko->qo", weights, np.square(local.targets - local.design @ fit))
            # With the hat matrix H, unit noise leaves a weighted residual sum of tr((I - H)' W (I - H)).
            fitted_freedom = 2 * np.einsum("qtk,qtk->q", weighted, influence)
            fitted_freedom -= np.einsum("qtk,qtk->q", local.gram @ influence, influence)
            residual_freedom = np.maximum(weights.sum(axis=1) - fitted_freedom, 1e-9)
            freedom = np.maximum(residual_freedom * weights.sum(axis=1) / np.square(weights).sum(axis=1), 0.5)
            leverage = np.square(influence[:, 0]).sum(axis=1) + observation
            width = stdtrit(freedom, (1 + confidence) / 2) * np.sqrt(leverage / residual_freedom)
            centre[block] += fit[:, 0]
            half_width[block] = np.where(
                residual_freedom[:, None] > 1e-6, width[:, None] * np.sqrt(residual_sum), np.inf
            )
        return self._match_target_shape(x, centre - half_width), self._match_target_shape(x, centre + half_width)

    def _restore(self, chosen: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> None:
        super()._restore(chosen, arrays)
        if len(arrays["trend"]) != self._count_regressors():
            raise ValueError("trend has the wrong shape")

    def _fit(self, z: Floats, y: Floats) -> None:
        if (terms := self._count_regressors()) > _MAX_REGRESSOR_COUNT:
            raise InputError(
                f"LWR of degree {self.degree} on {z.shape[1]} inputs has {terms} regressors; the limit is 1,000"
            )
        rows = select_stratified_rows(len(z), MAX_TUNING_ROWS)
        global_fit = self.arrays["trend"] = fit_ridge_regression(self._compute_regressors(z[rows])[:, 1:], y[rows])
        super()._fit(z, self._subtract_global_fit(z, y, global_fit))

    def _learn(self, z: Floats, y: Floats) -> None:
        super()._learn(z, self._subtract_global_fit(z, y, self.arrays["trend"]))

    def _subtract_global_fit(self, z: Floats, y: Floats, global_fit: Floats) -> Floats:
        return y - np.vstack(
            [self._compute_regressors(z[block]) @ global_fit for block in iterate_blocks(len(z), 4096)]
        )

    def _tune_settings(self, y: Floats) -> None:
        probes = 300 if self._count_regressors() < 64 else 60
        rows, distances, addresses = find_leave_one_out_neighbours(self._get_search_index(), self.neighbours, probes)
        candidates = encoders.list_candidate_widths(distances, 6)[1:]
        bandwidths = [self.bandwidth] if self.bandwidth else [*candidates, 4 * candidates[-1]]
        ridges = [1e-6, 1e-3, 1e-2, 1e-1, 1.0] if self.ridge is None else [self.ridge]
        losses = []
        for bandwidth in bandwidths:
            local = self._make_problems(self.arrays["keys"][rows], distances, addresses, bandwidth)
            losses += [compute_rms(local.solve(ridge)[:, 0] - y[rows]) for ridge in ridges]
        # Among near ties the least ridge, and then the widest kernel, has the least bias in its slopes.
        near_best = [
            pair for pair, loss in zip(product(bandwidths, ridges), losses, strict=True) if loss <= 1.01 * min(losses)
        ]
        self.chosen = dict(zip(self.TUNED_SETTINGS, min(near_best, key=lambda pair: (pair[1], -pair[0])), strict=True))

    def _predict(self, z: Floats) -> Floats:
        y = np.empty((len(z), self.arrays["trend"].shape[1]))
        for block, local in self._iterate_problems(z):
            y[block] = (
                self._compute_regressors(z[block]) @ self.arrays["trend"] + local.solve(self.chosen["ridge"])[:, 0]
            )
        return y

    def _iterate_problems(self, z: Floats) -> Iterator[tuple[slice, _LocalProblems]]:
        search = self._get_search_index(self.tolerance)
        k = min(self.neighbours, len(search.keys))
        for block in iterate_blocks(len(z), max(2**18 // (k * self._count_regressors()), 1)):
            yield block, self._make_problems(z[block], *search.find_nearest(z[block], k), self.chosen["bandwidth"])

    def _make_problems(self, z: Floats, distances: Floats, addresses: Ints, bandwidth: float) -> _LocalProblems:
        # Where samples are sparse, the kernel widens until it holds enough of them for a slope.
        min_radius = distances[:, min(z.shape[1] + 2, distances.shape[1] - 1), None]
        weights = np.exp((distances[:, :1] ** 2 - distances**2) / (2 * np.maximum(bandwidth, min_radius / 2) ** 2))
        targets = self.arrays["values"].take(addresses, axis=0)
        if (erased := np.isnan(targets[..., 0])).any():
            weights[erased], targets[erased] = 1e-100, 0.0
        design = self._compute_regressors(self.arrays["keys"].take(addresses, axis=0) - z[:, None])
        weighted = (design * weights[..., None]).transpose(0, 2, 1)
        return _LocalProblems(design, targets, weights, weighted @ design, weighted @ targets)

    def _count_regressors(self) -> int:
        inputs = len(self.arrays["centre"])
        return 1 + inputs + (inputs * (inputs + 1) // 2 if self.degree == 2 else 0)

    def _compute_regressors(self, z: Floats) -> Floats:
        parts = [np.ones((*z.shape[:-1], 1)), z]
        if self.degree == 2:
            parts += [z[..., i, None] * z[..., i:] for i in range(z.shape[-1])]
        return np.concatenate(parts, axis=-1)
