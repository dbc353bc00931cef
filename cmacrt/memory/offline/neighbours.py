"""The encoder of every local method: which stored keys lie near a query."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.spatial import cKDTree

from cmacrt.compiler.jit import kernel
from cmacrt.memory.offline.activation import Activation, Floats, Ints
from cmacrt.memory.offline.leaves import Leaves

_PAIRS_PER_BLOCK = 2**18  # query-key pairs in one block: it stays in the cache
_PROBE_COUNT = 8
_MAX_TREE_VISIT_FRACTION = 0.04  # of the keys: a KD-tree that visits more is slower than a scan


def iterate_blocks(count: int, size: int) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, count, size))


class Neighbours:
    """Searches `keys` (rows, inputs) by KD-tree, or by a scan where a tree cannot prune (many independent inputs).

    With a `tolerance` t, the k-th neighbour found is at most 1 + t times as far as the true one.
    """

    def __init__(self, keys: Floats, tolerance: float = 0.0) -> None:
        self.keys, self.tolerance = keys, tolerance
        self._query_count = 0

    def find_nearest(self, z: Floats, k: int) -> tuple[Floats, Ints]:
        """Distances and addresses, each (queries, k), nearest first."""
        k = min(k, len(self.keys))
        if len(self.keys) < 50 * k or self._should_defer_tree(z):
            return self._scan(z, k)
        if len(z) > 4 * _PROBE_COUNT and self._is_scan_faster(z[:: len(z) // _PROBE_COUNT], k):
            return self._scan(z, k)
        distances, addresses = self._tree.query(z, k, eps=self.tolerance)
        return distances.reshape(-1, k), addresses.reshape(-1, k)

    def find_nearest_excluding(self, rows: Ints, k: int, gap: int) -> tuple[Floats, Ints]:
        """The neighbours of the keys `rows`, leaving out each one itself and `gap` rows on either side of it."""
        return self._scan(self.keys[rows], min(k, len(self.keys) - 2 * gap - 1), rows, gap)

    def find_within(self, z: Floats, radii: Floats, box: bool = False) -> Iterator[tuple[slice, Activation]]:
        """Block by block, the keys within each query's radius (on every input, if `box`).

        The weights are the squared distances. With a tolerance t, keys beyond radius / (1 + t) may be missed.
        """
        leaves = Leaves.from_single_leaf(self.keys) if self._should_defer_tree(z) else self._leaves
        offset = 0
        while offset < len(z):
            active = leaves.find_within(z[offset:], radii[offset:], box, self.tolerance)
            yield slice(offset, offset := offset + len(active.starts) - 1), active

    def _should_defer_tree(self, z: Floats) -> bool:
        # Building one costs some dozens of scans, which a caller that learns between queries would never recover.
        self._query_count += len(z)
        return self._query_count <= 4 * _PROBE_COUNT

    def _is_scan_faster(self, probes: Floats, k: int) -> bool:
        """Whether so many keys are nearly as close as the k-th that a tree cannot prune."""
        squared = np.vecdot(probes, probes)[:, None] - 2 * probes @ self._augmented_keys[:-1] + self._augmented_keys[-1]
        threshold = np.partition(squared, k - 1)[:, k - 1, None] * (1 + 1 / (1 + self.tolerance) ** 2) ** 2
        return np.count_nonzero(squared <= threshold) > _MAX_TREE_VISIT_FRACTION * squared.size

    def _scan(self, z: Floats, k: int, own_rows: Ints | None = None, gap: int = 0) -> tuple[Floats, Ints]:
        addresses = np.empty((len(z), k), np.int64)
        augmented = np.ones((len(z), z.shape[1] + 1))
        augmented[:, :-1] = -2 * z
        for block in iterate_blocks(len(z), max(_PAIRS_PER_BLOCK // len(self.keys), 16)):
            scores = augmented[block] @ self._augmented_keys  # squared distances, minus the query's squared norm
            if own_rows is not None:
                for score, row in zip(scores, own_rows[block], strict=True):
                    score[max(row - gap, 0) : row + gap + 1] = np.inf
            addresses[block] = _select_smallest(scores, k) if k <= 32 else scores.argpartition(k - 1)[:, :k]
        squared = _compute_squared_distances(
            self.keys, np.ascontiguousarray(z), addresses
        )  # the scores have cancellation error
        order = squared.argsort() + np.arange(0, addresses.size, k)[:, None]
        return np.sqrt(squared.take(order)), addresses.take(order)

    @cached_property
    def _tree(self) -> cKDTree:
        return cKDTree(self.keys, leafsize=24, balanced_tree=False)  # KDTree's own wrapper doubles a single query

    @cached_property
    def _augmented_keys(self) -> Floats:
        return np.ascontiguousarray(np.vstack([self.keys.T, np.einsum("ij,ij->i", self.keys, self.keys)]))

    @cached_property
    def _leaves(self) -> Leaves:
        return Leaves.from_tree(self.keys)


@kernel(allocates=True)
def _select_smallest(scores: Floats, k: int) -> Ints:
    indices = np.zeros((len(scores), k), np.int64)
    best = np.empty(k)
    for query in range(len(scores)):
        best[:] = np.inf
        # Strided order: in time order, an approaching trajectory would cause an insertion at every row.
        runs = (scores.shape[1] + 31) // 32
        for phase in range(8):
            for start in range(32 * phase, 32 * runs, 256):
                run, worst, hits = scores[query, start : start + 32], best[k - 1], 0
                for i in range(len(run)):  # this loop vectorises, and most runs end with it
                    hits += run[i] < worst
                for i in range(len(run) if hits else 0):
                    if run[i] < best[k - 1]:
                        rank = k - 1
                        while rank and best[rank - 1] > run[i]:
                            best[rank], indices[query, rank] = best[rank - 1], indices[query, rank - 1]
                            rank -= 1
                        best[rank], indices[query, rank] = run[i], start + i
    return indices


@kernel(allocates=True)
def _compute_squared_distances(keys: Floats, z: Floats, addresses: Ints) -> Floats:
    squared = np.empty(addresses.shape)
    for query in range(len(z)):
        for hit in range(addresses.shape[1]):
            key, total = keys[addresses[query, hit]], 0.0
            for i in range(len(key)):
                total += (key[i] - z[query, i]) ** 2
            squared[query, hit] = total
    return squared
