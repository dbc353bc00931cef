"""Correlation between the rows of a log: their effective number, and cross-validation folds that respect it."""

import numpy as np
from numpy.typing import NDArray

from cmacrt.learning.inputs import Array
from cmacrt.memory.layers import generate_random_words
from cmacrt.memory.offline.clustering import approximate_medians
from cmacrt.memory.offline.neighbours import Neighbours
from cmacrt.memory.offline.tuning import select_stratified_rows

Indices = NDArray[np.int64]

FOLD_COUNT = 5
_REGION_COUNT = 3 * FOLD_COUNT
_CLUSTERING_ROWS = 2000
_VISIT_CORRELATION_TIMES = 10  # A cell that is occupied again after this long counts as revisited.


def assign_time_folds(row_count: int) -> Indices:
    """Return each row's fold: consecutive blocks of time. These measure the error on more of the same motion."""
    return np.arange(row_count) * FOLD_COUNT // row_count


def assign_region_folds(states: Array) -> Indices:
    """Return each row's fold: clusters in (q, qd), with all their visits. These measure the error on a new motion."""
    points = _standardize_motion(states)
    points -= points.mean(axis=0)
    candidates = points[select_stratified_rows(len(points), _CLUSTERING_ROWS)]
    centers = candidates[approximate_medians(candidates, _REGION_COUNT)]
    return Neighbours(centers).find_nearest(points, 1)[1][:, 0] % FOLD_COUNT


def estimate_variance_inflation(states: Array, residuals: Array) -> Array:
    """Return the number of rows (joints,) that are as informative as one row with an independent error.

    It is the integrated autocorrelation time of `residuals` (rows, joints), times the number of visits over which the
    same residual recurs at the same state: many cycles of one motion count as one.
    """
    cells, inflation = _assign_cells(states), np.ones(residuals.shape[1])
    for joint, residual in enumerate((residuals - residuals.mean(axis=0)).T):
        if residual.any():
            time = _estimate_correlation_time(residual)
            inflation[joint] = time * _estimate_recurrence(residual, cells, round(_VISIT_CORRELATION_TIMES * time))
    return inflation


def _standardize_motion(states: Array) -> Array:
    """Return q and qd, in standard deviations."""
    motion = states[:, : states.shape[1] * 2 // 3]
    return motion / (motion.std(axis=0) + 1e-3)


def _estimate_correlation_time(residual: Array) -> float:
    """Return the autocorrelation, summed on both sides up to its first zero, in rows."""
    products = np.fft.irfft(np.abs(np.fft.rfft(residual, 2 * len(residual))) ** 2)[: len(residual)]
    return max(1.0, 2 * products[: np.argmax(products <= 0)].sum() / (products[0] or 1.0) - 1)


def _assign_cells(states: Array) -> Indices:
    """Return the index of each row's cell, in a grid over q and qd that is one standard deviation wide."""
    cells = np.floor(_standardize_motion(states)).astype(np.int64)
    return np.unique(cells @ generate_random_words(0, cells.shape[1]).view(np.int64), return_inverse=True)[1]


def _estimate_recurrence(residual: Array, cells: Indices, visit_rows: int) -> float:
    """Return the energy of the residual's sums by cell over that of its sums by visit: 1 if visits are independent."""
    visits = np.unique(cells * len(residual) + np.arange(len(residual)) // visit_rows, return_inverse=True)[1]
    by_cell, by_visit = (np.sum(np.bincount(group, residual) ** 2) for group in (cells, visits))
    return max(1.0, by_cell / (by_visit or 1.0))
