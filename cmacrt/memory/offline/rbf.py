"""A radial basis function network: place the centres, then solve for the weights."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field
from scipy.linalg import cho_factor, cho_solve

from cmacrt.memory.offline.activation import Floats
from cmacrt.memory.offline.base import Memory, Positive, Seed
from cmacrt.memory.offline.clustering import approximate_medians
from cmacrt.memory.offline.neighbours import iterate_blocks
from cmacrt.memory.offline.ridge import fit_ridge_regression
from cmacrt.memory.offline.tuning import MAX_TUNING_ROWS, compute_rms, select_stratified_rows, split_time_blocks

_ROWS_PER_BLOCK = 1024


@dataclass(kw_only=True, eq=False)
class RBF(Memory):
    """A linear fit plus Gaussians of sigma `width` on up to `size` s-medians, by least squares with a `ridge`."""

    INCREMENTAL: ClassVar = False
    SHAPES: ClassVar = {**Memory.SHAPES, "keys": "rows inputs", "slopes": "inputs outputs", "offset": "outputs"}
    TUNED_SETTINGS: ClassVar = ("width", "ridge")

    size: Annotated[int, Field(ge=1, le=8192)] = 512
    width: Positive | None = None
    ridge: Positive | None = None
    seed: Seed = 0

    def _fit(self, z: Floats, y: Floats) -> None:
        rows = select_stratified_rows(len(z), MAX_TUNING_ROWS)
        coefficients = fit_ridge_regression(z[rows], y[rows])
        y = y - z @ coefficients[1:] - coefficients[0]
        width, ridge = (self.width, self.ridge) if self.width and self.ridge else self._tune_settings(z, y)
        keys = self._select_centres(z)
        values = _solve_ridge(*_make_normal_equations(z, y, keys, width), ridge)
        self.chosen = {"width": width, "ridge": ridge}
        self.arrays |= {"keys": keys, "values": values, "slopes": coefficients[1:], "offset": coefficients[0]}

    def _select_centres(self, z: Floats) -> Floats:
        return z[approximate_medians(z, min(self.size, max(len(z) // 2, 1)), self.seed, rounds=2)]

    def _tune_settings(self, z: Floats, y: Floats) -> tuple[float, float]:
        training, validation = split_time_blocks(len(z), MAX_TUNING_ROWS // 2)
        keys = self._select_centres(z[training])
        radius = float(np.sqrt(z.var(axis=0).sum())) or 1.0
        losses: dict[tuple[float, float], float] = {}
        for width in [self.width] if self.width else [radius * 2.0**power for power in range(1, -7, -1)]:
            equations, validation_basis = (
                _make_normal_equations(z[training], y[training], keys, width),
                _compute_gaussians(z[validation], keys, width),
            )
            ridges = [self.ridge] if self.ridge else [1e-2, 1e-4, 1e-5, 1e-6, 1e-8, 1e-10]
            width_losses = {
                (width, ridge): compute_rms(validation_basis @ _solve_ridge(*equations, ridge) - y[validation])
                for ridge in ridges
            }
            losses |= width_losses
            if len(losses) > 2 * len(width_losses) and min(width_losses.values()) > 1.2 * min(losses.values()):
                break
        # Among near ties, the largest ridge extrapolates best.
        near_best = [pair for pair, loss in losses.items() if loss <= 1.03 * min(losses.values())]
        return max(near_best, key=lambda pair: (pair[1], -losses[pair]))

    def _predict(self, z: Floats) -> Floats:
        arrays = self.arrays
        y, values = z @ arrays["slopes"] + arrays["offset"], arrays["values"]
        if np.isnan(values.sum()):
            values = np.nan_to_num(values)
        for block in iterate_blocks(len(z), _ROWS_PER_BLOCK):
            y[block] += _compute_gaussians(z[block], arrays["keys"], self.chosen["width"]) @ values
        return y


def _compute_gaussians(z: Floats, keys: Floats, width: float) -> Floats:
    """The encoder: every centre is active, so its weights are one dense (rows, centres) array."""
    exponent = z @ keys.T
    exponent -= np.vecdot(keys, keys) / 2
    exponent -= np.vecdot(z, z)[:, None] / 2
    exponent /= width**2
    return np.exp(exponent.clip(-100.0, 0.0, out=exponent), out=exponent)  # denormal products are very slow


def _make_normal_equations(z: Floats, y: Floats, keys: Floats, width: float) -> tuple[Floats, Floats]:
    gram, moments = np.zeros((len(keys), len(keys))), np.zeros((len(keys), y.shape[1]))
    for block in iterate_blocks(len(z), _ROWS_PER_BLOCK):
        basis = _compute_gaussians(z[block], keys, width)
        gram += basis.T @ basis
        moments += basis.T @ y[block]
    return gram / len(z), moments / len(z)


def _solve_ridge(gram: Floats, moments: Floats, ridge: float) -> Floats:
    damped = gram + np.diag(ridge + 1e-15 * len(gram) * gram.diagonal())  # the second term outweighs rounding
    return np.ascontiguousarray(cho_solve(cho_factor(damped, check_finite=False), moments, check_finite=False))
