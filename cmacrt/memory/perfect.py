"""Rebuilding a learned memory into a table with exactly one row for each that it uses.

The keys fall into small buckets. Each bucket, the largest first, takes the first hash function (its *pilot*) that maps
all its keys to free rows, as in PTHash (Pibiri and Trani 2021). Cells that shared a row still do, so no prediction
changes.
"""

import numpy as np
from numpy.typing import NDArray

from cmacrt.compiler.jit import kernel
from cmacrt.errors import InputError
from cmacrt.memory.layered import Memory
from cmacrt.memory.table import COALESCED, Table, get_pilot_index, get_piloted_row


def count_perfect_rows(memory: Memory) -> int:
    """The rows of the smallest table that holds what `memory` has learned."""
    rows = int(np.count_nonzero(memory.table.keys))
    if rows == 0:
        raise InputError("this memory has learned nothing, so there is nothing to compact")
    return rows


def fill_perfect_table(source: Memory, target: Memory) -> None:
    """Copy `source` into a perfectly addressed memory of the same layers and seed, and `count_perfect_rows` rows."""
    old, new = source.table, target.table
    used = np.flatnonzero(old.keys)
    keys = old.keys[used]
    new.folded = old.folded
    if old.collisions and not old.pilots.size:
        # Only a shared row's first cell is on record, so such a row is found by its old number.
        first = old.rows - old.shared
        keys[used >= first] = used[used >= first] - first + 1
        new.folded = -old.shared if old.addressing == COALESCED else old.shared
    if np.any(np.diff(np.sort(keys)) == 0):
        raise InputError("this memory is corrupted: one cell has two rows")
    buckets = np.empty(len(keys), np.int64)
    _assign_buckets(new.arena, keys, buckets)
    order = np.lexsort((buckets, -np.bincount(buckets)[buckets]))
    rows = np.empty(len(keys), np.int64)
    new.keys.fill(0)
    if not _search_pilots(new.arena, keys[order], buckets[order], rows):
        raise InputError("no perfect hash function was found for this memory; learn it again with another seed")
    new.weights[rows] = old.weights[used[order]]
    new.used, new.activations, new.collisions = len(keys), 0, 0
    target.tiling.numbered = source.tiling.numbered


@kernel
def _assign_buckets(arena: NDArray[np.uint8], keys: NDArray[np.uint64], buckets: NDArray[np.int64]) -> None:
    table = Table(arena)
    for k in range(len(keys)):
        buckets[k] = get_pilot_index(table, keys[k])


@kernel(nogil=True)
def _search_pilots(
    arena: NDArray[np.uint8], keys: NDArray[np.uint64], buckets: NDArray[np.int64], rows: NDArray[np.int64]
) -> bool:
    table = Table(arena)
    start = 0
    while start < len(keys):
        stop = start + 1
        while stop < len(keys) and buckets[stop] == buckets[start]:
            stop += 1
        placed, pilot = start, 0
        while placed < stop:
            rows[placed] = get_piloted_row(table, keys[placed], pilot)
            if table.keys[rows[placed]] == 0:
                table.keys[rows[placed]] = keys[placed]
                placed += 1
                continue
            while placed > start:
                placed -= 1
                table.keys[rows[placed]] = 0
            pilot += 1
            if pilot == 2**32:
                return False
        table.pilots[buckets[start]] = pilot
        start = stop
    return True
