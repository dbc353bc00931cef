"""The quantities of Lin and Vitter's bounds, estimated from samples in time order."""

import math
from dataclasses import dataclass

import numpy as np

from cmacrt.memory.offline.activation import Floats
from cmacrt.memory.offline.clustering import approximate_medians, compute_distortion
from cmacrt.memory.offline.lwr import LWR
from cmacrt.memory.offline.tuning import MAX_TUNING_ROWS, select_stratified_rows, split_time_blocks


@dataclass(frozen=True)
class CountEstimate:
    """`is_lower_bound` is set if there were too few samples to find every item."""

    value: int
    is_lower_bound: bool


def estimate_lipschitz_bound(z: Floats, y: Floats) -> float:
    """The 95th percentile of the spectral norm of dy/dz.

    Finite differences of nearby samples are dominated by noise, so the slopes come from locally weighted regression.
    """
    rows = select_stratified_rows(len(z), MAX_TUNING_ROWS)
    slopes = LWR(scaling="none").fit(z[rows], y[rows]).gradient(z[select_stratified_rows(len(z), 1000)])
    return float(np.quantile(np.linalg.norm(slopes, ord=2, axis=(1, 2)), 0.95))


def compute_covering_number(z: Floats, radius: float) -> float:
    """The number of cubes of circumradius `radius` that cover the samples' bounding box."""
    return math.prod((_compute_cell_indices(z, radius).max(axis=0) + 1).tolist())


def count_occupied_cells(z: Floats, radius: float) -> CountEstimate:
    """The number of occupied cubes: a lower bound if over 5% of the validation samples fall in new ones."""
    cells = np.ascontiguousarray(_compute_cell_indices(z, radius))
    distinct, cell = np.unique(cells.view(f"V{cells[0].nbytes}").ravel(), return_inverse=True)
    training, validation = split_time_blocks(len(z), len(z))
    return CountEstimate(len(distinct), bool(np.isin(cell[validation], cell[training]).mean() < 0.95))


def estimate_quantization_number(z: Floats, radius: float) -> CountEstimate:
    """The fewest medians, by doubling, whose mean distance from held-out samples is at most `radius`."""
    training, validation = split_time_blocks(len(z), MAX_TUNING_ROWS // 2)
    training_points, size = z[training], 1
    # If even the full training set misses `radius` on validation, the size that covers itself is a lower bound.
    is_undersampled = compute_distortion(z[validation], training_points) > radius
    targets = training_points if is_undersampled else z[validation]
    while (
        size < len(training_points)
        and compute_distortion(targets, training_points[approximate_medians(training_points, size, rounds=2)]) > radius
    ):
        size *= 2
    return CountEstimate(min(size, len(training_points)), is_undersampled)


def _compute_cell_indices(z: Floats, radius: float) -> Floats:
    varying = max(int(np.count_nonzero(np.ptp(z, axis=0))), 1)
    return np.floor((z - z.min(axis=0)) * math.sqrt(varying) / (2 * radius))
