"""Encoders over stored keys, shared by the memories and the densities. Each yields blocks of activations."""

from collections.abc import Iterator

import numpy as np

from cmacrt.memory.offline.activation import Activation, Floats
from cmacrt.memory.offline.neighbours import Neighbours, iterate_blocks

Encoded = Iterator[tuple[slice, Activation]]


def encode_voronoi(neighbours: Neighbours, z: Floats, order: int) -> Encoded:
    """The `order` nearest keys, with equal weights."""
    for block in iterate_blocks(len(z), max(2**20 // order, 1)):
        yield block, Activation.from_dense(neighbours.find_nearest(z[block], order)[1])


def encode_box(neighbours: Neighbours, z: Floats, side: float) -> Encoded:
    """The keys in a cube around the query, with equal weights."""
    for block, active in neighbours.find_within(z, np.full(len(z), side / 2), box=True):
        yield block, active._replace(weights=np.ones(len(active.addresses)))


def encode_gaussian(neighbours: Neighbours, z: Floats, nearest: Floats, sigma: float, tolerance: float) -> Encoded:
    """Gaussian weights, relative to the weight at the distance `nearest`, so that a distant query does not underflow.

    Keys whose relative weight is below `tolerance`, or too small to change a sum, are left out.
    """
    squared_cutoff = -2 * sigma**2 * np.log(np.clip(tolerance, 1e-17, 1.0))
    for block, active in neighbours.find_within(z, np.sqrt(nearest**2 + squared_cutoff) * (1 + 1e-9)):
        excess = active.weights - np.repeat(nearest[block] ** 2, np.diff(active.starts))
        yield block, active._replace(weights=np.exp(np.maximum(excess, 0.0) * (-0.5 / sigma**2)))


def list_candidate_widths(distances: Floats, steps: int = 10) -> list[float]:
    """Candidate kernel widths, given the distances (probes, k) of left-out rows to their neighbours."""
    max_distance = float(np.median(distances[:, -1])) or 1.0
    min_distance = max(float(np.median(distances[:, 0])), max_distance / 300)
    return np.geomspace(min_distance / 6, max_distance / 2, steps).tolist()
