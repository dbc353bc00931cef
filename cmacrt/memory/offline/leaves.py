"""Range searches over the leaves of a KD-tree. Scipy's own return Python lists, which cost more than the search."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from cmacrt.compiler.jit import kernel
from cmacrt.memory.offline.activation import Activation, Floats, Ints

_HIT_BUFFER_SIZE = 2**15


class Leaves(NamedTuple):
    """The keys in the tree's order: leaf i has those from `starts[i]` to `starts[i + 1]`, within a box."""

    addresses: Ints
    columns: Floats  # (inputs, keys)
    starts: Ints
    low: Floats  # (inputs, leaves)
    high: Floats

    @classmethod
    def from_tree(cls, keys: Floats) -> Leaves:
        tree = cKDTree(keys, leafsize=max(64, int(len(keys) ** 0.5 / 2)))
        pending, starts = [tree.tree], []
        while pending:
            node = pending.pop()
            if node.lesser is None:
                starts.append(node.start_idx)
            else:
                pending += [node.greater, node.lesser]
        return cls._from_partition(keys, tree.indices.astype(np.int64), starts)

    @classmethod
    def from_single_leaf(cls, keys: Floats) -> Leaves:
        """A single leaf: no tree to build, and every search is a scan."""
        return cls._from_partition(keys, np.arange(len(keys)), [0])

    @classmethod
    def _from_partition(cls, keys: Floats, order: Ints, starts: list[int]) -> Leaves:
        columns = np.ascontiguousarray(keys[order].T)
        low, high = (extreme.reduceat(columns, starts, axis=1) for extreme in (np.minimum, np.maximum))
        return cls(order, columns, np.array([*starts, len(keys)]), low, high)

    def find_within(self, z: Floats, radii: Floats, box: bool, tolerance: float) -> Activation:
        """The keys near the first few queries, as many as fill a buffer, weighted by their squared distances."""
        return Activation(*_find_within(*self, z, radii, box, tolerance))


@kernel(inline=True)
def _accumulate_distance(total: float, difference: float, box: bool) -> float:
    return max(total, difference * difference) if box else total + difference * difference


@kernel(allocates=True)
def _find_within(
    addresses: Ints,
    columns: Floats,
    leaves: Ints,
    low: Floats,
    high: Floats,
    z: Floats,
    radii: Floats,
    box: bool,
    tolerance: float,
) -> tuple[Ints, Ints, Floats]:
    capacity = _HIT_BUFFER_SIZE + len(addresses)
    starts, hits, squared = np.empty(len(z) + 1, np.int64), np.empty(capacity, np.int64), np.empty(capacity)
    leaf_distances, scratch = np.empty(low.shape[1]), np.empty(len(addresses))
    starts[0] = count = query = 0
    while query < len(z) and count < _HIT_BUFFER_SIZE:
        limit = radii[query] ** 2
        leaf_distances[:] = 0.0
        for i in range(len(columns)):
            coordinate, lows, highs = z[query, i], low[i], high[i]
            for leaf in range(len(leaf_distances)):
                leaf_distances[leaf] = _accumulate_distance(
                    leaf_distances[leaf], max(max(lows[leaf] - coordinate, coordinate - highs[leaf]), 0.0), box
                )
        for leaf in range(len(leaf_distances)):
            if leaf_distances[leaf] * (1 + tolerance) ** 2 > limit:
                continue
            first, stop = leaves[leaf], leaves[leaf + 1]
            distances, hit_count = scratch[: stop - first], 0
            distances[:] = 0.0
            for i in range(len(columns)):
                coordinate, column, hit_count = z[query, i], columns[i, first:stop], 0
                for key in range(len(distances)):
                    distances[key] = _accumulate_distance(distances[key], column[key] - coordinate, box)
                    hit_count += distances[key] <= limit
                if hit_count == 0:
                    break
            for key in range(len(distances) if hit_count else 0):
                hits[count], squared[count] = addresses[first + key], distances[key]
                count += distances[key] <= limit
        query += 1
        starts[query] = count
    return starts[: query + 1], hits[:count], squared[:count]
