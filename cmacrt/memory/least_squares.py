"""Recursive least squares whose update can be spread over several ticks.

The covariance is kept as U D Uᵀ (Bierman's form), which stays positive in float32 and takes one pass over a triangle.
All outputs share it. Noise has variance 1. `triangle` holds the columns of U, each padded to whole vectors.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cmacrt.compiler import vectors as v
from cmacrt.compiler.arena import Block, Vector
from cmacrt.compiler.jit import kernel
from cmacrt.compiler.system import allocate_on_stack
from cmacrt.memory.features import GROUP

Floats = NDArray[np.float32]
_COLUMNS = 4  # processed together
_PANEL = 32  # columns that stay in the L1 cache from their projection to their update
_LANES = 8  # With GROUP lanes, the update of _COLUMNS columns would spill AVX2 registers.


class Update(Block):
    """The partial result of one sample's covariance update."""

    spread: float  # when complete: the innovation variance, at least 1
    terms: Vector[np.float32]
    gain: Vector[np.float32]  # when complete: covariance @ terms


def _list_column_starts(size: int) -> NDArray[np.int64]:
    return np.cumsum([0, *(np.arange(size) // GROUP + 1) * GROUP])


def get_triangle_length(size: int) -> int:
    return int(_list_column_starts(size)[-1])


def partition_columns(size: int, parts: int) -> NDArray[np.int64]:
    """parts + 1 columns, between which lie about equal shares of the work."""
    return np.round(size / _COLUMNS * np.sqrt(np.linspace(0, 1, parts + 1))).astype(np.int64) * _COLUMNS


def _get_storage_mask(size: int) -> NDArray[np.bool_]:
    """[column, row]: the elements of U that a triangle holds."""
    return np.arange(size) < np.diff(_list_column_starts(size))[:, None]


def factor_information(information: NDArray[np.float64]) -> tuple[Floats, NDArray[np.float64]]:
    """The triangle and diagonal for a covariance, from its inverse."""
    root = np.linalg.inv(np.linalg.cholesky(information))
    scales = root.diagonal()
    return np.tril(root / scales[:, None])[_get_storage_mask(len(scales))].astype(np.float32), scales**2


def compute_information(triangle: Floats, diagonal: NDArray[np.float64]) -> NDArray[np.float64]:
    """The inverse of a covariance, from its triangle and a diagonal above 0."""
    columns = np.zeros((len(diagonal), len(diagonal)))
    columns[_get_storage_mask(len(diagonal))] = triangle
    root = np.linalg.inv(np.tril(columns, -1) + np.eye(len(diagonal)))
    return root / diagonal @ root.T


@kernel(inline=True)
def _get_column_start(column: int) -> int:
    groups = column // GROUP
    return (groups + 1) * GROUP * (groups * (GROUP // 2) + column % GROUP)


@kernel(inline=True)
def begin_update(update: Update, terms: Floats) -> None:
    update.spread = 1.0
    for offset in range(0, len(update.terms), GROUP):
        v.store(update.terms, offset, v.load(terms, offset, GROUP))
        v.store(update.gain, offset, v.splat(np.float32(0), GROUP))


@kernel(inline=True)
def reset_columns(
    triangle: Floats, diagonal: NDArray[np.float64], variances: NDArray[np.float64], scale: float, first: int, stop: int
) -> None:
    """Set some columns back to the prior, `scale` times `variances`."""
    for offset in range(_get_column_start(first), _get_column_start(stop), GROUP):
        v.store(triangle, offset, v.splat(np.float32(0), GROUP))
    for column in range(first, stop):
        triangle[_get_column_start(column) + column] = 1
        diagonal[column] = scale * variances[column]


@kernel(inline=True)
def _locate_columns(column: int) -> tuple[int, int, int, int]:
    """The offsets of _COLUMNS columns in a triangle."""
    start, length = _get_column_start(column), (column // GROUP + 1) * GROUP
    return start, start + length, start + 2 * length, start + 3 * length


@kernel(inline=True)
def _project_terms(triangle: Floats, terms: Floats, column: int) -> Any:
    """Elements column:column + _COLUMNS of Uᵀ terms, as a float64 vector."""
    p0, p1, p2, p3 = _locate_columns(column)
    a = b = c = d = v.splat(np.float32(0), GROUP)
    for offset in range(0, column + 1, GROUP):
        values = v.load(terms, offset, GROUP)
        a = v.fma(v.load(triangle, p0 + offset, GROUP), values, a)
        b = v.fma(v.load(triangle, p1 + offset, GROUP), values, b)
        c = v.fma(v.load(triangle, p2 + offset, GROUP), values, c)
        d = v.fma(v.load(triangle, p3 + offset, GROUP), values, d)
    return v.convert(v.pack(v.total(a), v.total(b), v.total(c), v.total(d)), np.float64)


@kernel(inline=True)
def _update_triangle(triangle: Floats, gain: Floats, column: int, weights: Floats, factors: Floats) -> None:
    """For each of _COLUMNS columns u in turn: u, gain ← u + factor gain, gain + weight u."""
    p0, p1, p2, p3 = _locate_columns(column)
    weight, factor = v.load(weights, 0, _COLUMNS), v.load(factors, 0, _COLUMNS)
    ahead = _get_column_start(column + _PANEL)
    for offset in range(0, column + 1, _LANES):
        a, b = v.load(triangle, p0 + offset, _LANES), v.load(triangle, p1 + offset, _LANES)
        c, d = v.load(triangle, p2 + offset, _LANES), v.load(triangle, p3 + offset, _LANES)
        v.prefetch(triangle, ahead + _COLUMNS * offset)  # the next panel
        v.prefetch(triangle, ahead + _COLUMNS * offset + GROUP)
        gain0 = v.load(gain, offset, _LANES)
        gain1 = v.fma(a, weight[0], gain0)
        v.store(triangle, p0 + offset, v.fma(gain0, factor[0], a))
        gain2 = v.fma(b, weight[1], gain1)
        v.store(triangle, p1 + offset, v.fma(gain1, factor[1], b))
        gain3 = v.fma(c, weight[2], gain2)
        v.store(triangle, p2 + offset, v.fma(gain2, factor[2], c))
        v.store(gain, offset, v.fma(d, weight[3], gain3))
        v.store(triangle, p3 + offset, v.fma(gain3, factor[3], d))


@kernel(inner=True)
def update_columns(
    update: Update, triangle: Floats, diagonal: NDArray[np.float64], first: int, stop: int, learning: bool
) -> None:
    """Apply the sample to columns first:stop (Bierman 1977). Without `learning`, only accumulate `update.spread`."""
    projections, spreads = allocate_on_stack(np.float64, _PANEL), allocate_on_stack(np.float64, _PANEL)
    weights, factors = allocate_on_stack(np.float32, _PANEL), allocate_on_stack(np.float32, _PANEL)
    spread = update.spread
    # In separate loops the sums and divisions of a panel's blocks overlap, instead of each stalling the next pass.
    for start in range(first, stop, _PANEL):
        count = min(_PANEL, stop - start)
        for index in range(0, count, _COLUMNS):
            v.store(projections, index, _project_terms(triangle, update.terms, start + index))
        for index in range(0, count, _COLUMNS):
            projection, variance = v.load(projections, index, _COLUMNS), v.load(diagonal, start + index, _COLUMNS)
            increment = variance * projection * projection
            sum2 = increment[0] + increment[1]
            v.store(spreads, index, spread + v.pack(0.0, increment[0], sum2, sum2 + increment[2]))
            spread += sum2 + increment[2] + increment[3]
        if not learning:
            continue
        for index in range(0, count, _COLUMNS):
            projection, variance = v.load(projections, index, _COLUMNS), v.load(diagonal, start + index, _COLUMNS)
            before, weight = v.load(spreads, index, _COLUMNS), variance * projection
            v.store(diagonal, start + index, variance * (before / (before + weight * projection)))
            v.store(weights, index, v.convert(weight, np.float32))
            v.store(factors, index, v.convert(-projection / before, np.float32))
        for index in range(0, count, _COLUMNS):
            _update_triangle(triangle, update.gain, start + index, weights[index:], factors[index:])
    update.spread = spread


@kernel(inline=True)
def correct_weights(update: Update, weights: Floats, errors: NDArray[np.float64]) -> None:
    """Correct weights[output, term] for the sample's prediction errors."""
    outputs, size = weights.shape
    for output in range(outputs):
        step = np.float32(errors[output] / update.spread)
        for offset in range(0, size, GROUP):
            index = output * size + offset
            v.store(weights, index, v.fma(v.load(update.gain, offset, GROUP), step, v.load(weights, index, GROUP)))
