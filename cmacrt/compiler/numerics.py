"""Scalar, vector and small-matrix kernels."""

import math

import numpy as np
from numpy.typing import NDArray

from cmacrt.compiler.jit import kernel

Array = NDArray[np.float64]
TINY = 1e-30  # keeps a decaying average clear of subnormal numbers, which are slow
_MIN_PIVOT = 1e-12  # keeps the Cholesky factor of a singular matrix finite


@kernel(inline=True)
def clamp_symmetric(value: float, bound: float) -> float:
    """Clamp to ±`bound`. NaN gives 0."""
    return value if abs(value) <= bound else bound if value > 0 else -bound if value < 0 else 0.0


@kernel(inline=True)
def apply_dead_zone(value: float, width: float) -> float:
    return value - clamp_symmetric(value, width)


@kernel(inline=True)
def update_average(average: float, value: float, gain: float) -> float:
    """Return the next value of an exponential moving average. `gain` is the time step over the time constant."""
    return average + min(gain, 1.0) * (value + TINY - average)


@kernel(inline=True)
def fill_vector(vector: Array, value: float) -> None:
    for index in range(len(vector)):
        vector[index] = value


@kernel(inline=True)
def copy_vector(source: Array, destination: Array) -> None:
    for index in range(len(source)):
        destination[index] = source[index]


@kernel(inline=True)
def is_finite(vector: Array) -> bool:
    finite = True
    for index in range(len(vector)):
        finite &= math.isfinite(vector[index])
    return finite


@kernel(inner=True)
def factor_cholesky(matrix: Array) -> None:
    """Replace the lower triangle of a positive definite matrix by its Cholesky factor L, with 1 / L on the diagonal."""
    for row in range(len(matrix)):
        for column in range(row + 1):
            total = matrix[row, column]
            for k in range(column):
                total -= matrix[row, k] * matrix[column, k]
            matrix[row, column] = (
                total * matrix[column, column] if column < row else 1 / math.sqrt(max(total, _MIN_PIVOT))
            )


@kernel(inner=True)
def solve_lower(factor: Array, vector: Array) -> None:
    """vector ← L⁻¹ vector."""
    for row in range(len(factor)):
        total = vector[row]
        for column in range(row):
            total -= factor[row, column] * vector[column]
        vector[row] = total * factor[row, row]


@kernel(inline=True)
def solve_upper(factor: Array, vector: Array) -> None:
    """vector ← L⁻ᵀ vector."""
    for row in range(len(factor) - 1, -1, -1):
        total = vector[row]
        for column in range(row + 1, len(factor)):
            total -= factor[column, row] * vector[column]
        vector[row] = total * factor[row, row]


@kernel(inner=True)
def solve_positive_definite(matrix: Array, vector: Array) -> None:
    """vector ← matrix⁻¹ vector, by Cholesky factorization. It reads and overwrites the lower triangle."""
    factor_cholesky(matrix)
    solve_lower(matrix, vector)
    solve_upper(matrix, vector)


@kernel(inner=True)
def multiply_by_transpose(rows: Array, out: Array) -> None:
    """out ← rows rowsᵀ."""
    for row in range(len(rows)):
        for column in range(row + 1):
            total = 0.0
            for k in range(rows.shape[1]):
                total += rows[row, k] * rows[column, k]
            out[row, column] = out[column, row] = total
