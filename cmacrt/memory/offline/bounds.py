"""Table 1 of Lin and Vitter: the memory and the samples that suffice for an error of ε M_Y with probability 1 - δ."""

import math
from dataclasses import dataclass

from cmacrt.errors import InputError


@dataclass(frozen=True)
class Bound:
    """`order_only` names the figures for which the paper gives only an order; their constant is taken as 1."""

    algorithm: str
    method: str
    rows: float
    samples: float
    order_only: tuple[str, ...] = ()


def count_lh1_rows(occupied: float, delta: float) -> float:
    return 2 / delta * occupied * occupied


def count_lh2_rows(occupied: float, epsilon: float) -> float:
    return 8 / epsilon * occupied


def count_hash_attempts(delta: float) -> int:
    """How many hash functions LH2 tries."""
    return math.ceil(math.log(2 / delta, 4 / 3))


def compute_sample_bounds(
    epsilon: float,
    delta: float,
    *,
    inputs: int,
    covering: float,
    occupied: float,
    occupied_fine: float,
    quantization: float,
) -> dict[str, Bound]:
    """The bounds by algorithm, with the constants of the paper's algorithms where it states them.

    Args:
        inputs: k, the dimension of the input space.
        covering: N, the cells of radius ε M_Y / 4K that cover it.
        occupied: pN, those of them that samples can fall in.
        occupied_fine: the same at the radius ε M_Y / 8K. LH2 names both radii; its N has this one.
        quantization: s, the fewest medians whose mean distance from a sample is at most ε M_Y / 4K.
    """
    if not (0 < epsilon < 1 and 0 < delta < 1):
        raise InputError(f"epsilon and delta must be between 0 and 1, not {epsilon:g} and {delta:g}")
    log, s = math.log, quantization
    hashed = 2 * occupied / epsilon * log(2 * occupied / delta)
    hashed_fine = 8 * occupied_fine / epsilon * log(2 * occupied_fine / delta)
    dimension_term, confidence_term = inputs * s / epsilon, log(1 / delta) / epsilon
    clustering_term = dimension_term * max(log(s), 1.0)
    lc2_rows = s * max(log(dimension_term) + log(max(log(1 / delta), 1.0)), 1.0)
    bounds = [
        Bound("LE", "ε-covering", covering, 2 * covering / epsilon * log(covering / delta)),
        Bound("LH1", "perfect hashing", count_lh1_rows(occupied, delta), hashed),
        Bound("LH2", "universal hashing", count_lh2_rows(occupied_fine, epsilon), hashed_fine),
        Bound("coalesced", "coalesced hashing", occupied, hashed, ("rows", "samples")),
        Bound(
            "LC1", "optimal clustering", s, clustering_term * max(log(1 / epsilon), 1.0) + confidence_term, ("samples",)
        ),
        Bound(
            "LC2",
            "approximate clustering",
            lc2_rows,
            clustering_term * log(dimension_term) ** 2 + confidence_term,
            ("rows", "samples"),
        ),
    ]
    return {bound.algorithm: bound for bound in bounds}
