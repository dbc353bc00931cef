"""The table of weights, and the four addressing modes that map a key to a row. A cell's row never changes."""

from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from cmacrt.compiler import vectors as v
from cmacrt.compiler.arena import Block, Fixed, Matrix, Plan, Vector, round_up
from cmacrt.compiler.jit import kernel
from cmacrt.errors import InputError
from cmacrt.memory.tiling import GROUP

Addressing = Literal["direct", "universal", "coalesced", "perfect"]
ADDRESSINGS = get_args(Addressing)
DIRECT, UNIVERSAL, COALESCED, PERFECT = range(4)
MAX_ROWS = 2**30

_LANES = 8
_BUCKET_SIZE = 8  # keys: one cache line, compared at once
_MAX_PROBES = 4
_CELLAR_DIVISOR = 8  # rows / this is the cellar: the overflow area for cells whose buckets are full.
_KEYS_PER_PILOT = 3
_HALF_BITS = np.uint64(32)
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


class Table(Block):
    addressing: Fixed[int]
    rows: Fixed[int]
    lanes: Fixed[int]
    buckets: Fixed[int]  # Coalesced. The rows after the buckets are the cellar.
    shared: Fixed[int]  # the number of rows, at the end, on which cells may collide
    folded: int  # Perfect: `shared` of the table that it came from, if cells did share; negative for a cellar.
    used: int
    activations: int
    collisions: int
    # Coalesced: for each lane, the last key that `find_rows` found in a row of its own, and that row.
    cached_keys: Fixed[Vector[np.uint64]]
    cached_rows: Fixed[Vector[np.uint32]]
    pilots: Vector[np.uint32]  # Perfect: for each bucket of keys, the hash function that maps them to free rows.
    keys: Vector[np.uint64]  # [row]: the cell that claimed it first, or 0
    weights: Matrix[np.float32]  # [rows + 1, width]. The last row stays 0, and stands for every unknown cell.

    def limits(self) -> dict[str, tuple[float, float]]:
        return {"used": (0, self.rows), "activations": (0, np.inf), "collisions": (0, np.inf)}


def plan_table(addressing: str, rows: int, lanes: int, width: int) -> Plan[Table]:
    if addressing not in ADDRESSINGS:
        raise InputError(f"addressing must be one of {', '.join(ADDRESSINGS)}, not {addressing!r}")
    if not 1 <= rows <= MAX_ROWS:
        raise InputError(f"rows must be from 1 to {MAX_ROWS:,}, not {rows:,}")
    mode = ADDRESSINGS.index(addressing)
    buckets = (rows - 1 - rows // _CELLAR_DIVISOR) // _BUCKET_SIZE if mode == COALESCED else 0
    cache_length = round_up(lanes, GROUP) if mode == COALESCED else 0
    return Table.plan(
        addressing=mode,
        rows=rows,
        lanes=lanes,
        buckets=buckets,
        shared=rows - buckets * _BUCKET_SIZE,
        cached_keys=cache_length,
        cached_rows=cache_length,
        pilots=1 + rows // _KEYS_PER_PILOT if mode == PERFECT else 0,
        keys=rows,
        weights=(rows + 1, width),
    )


def get_collision_rate(table: Table) -> float:
    """The fraction of activations, in learning, that collided with another cell."""
    return table.collisions / table.activations if table.activations else 0.0


@kernel(inline=True)
def _reduce_to_range(key: np.uint64, count: int) -> Any:
    """An index below `count`, from the key's upper half (Lemire's multiply-shift reduction)."""
    return ((key >> _HALF_BITS) * np.uint64(np.uint32(count))) >> _HALF_BITS


@kernel(inline=True)
def _mix_bits(key: np.uint64) -> Any:
    key *= _GOLDEN_RATIO
    return (key ^ (key >> _HALF_BITS)) * _GOLDEN_RATIO


@kernel(inline=True)
def get_pilot_index(table: Table, key: np.uint64) -> Any:
    return _reduce_to_range(_mix_bits(key), len(table.pilots))


@kernel(inline=True)
def get_piloted_row(table: Table, key: np.uint64, pilot: int) -> Any:
    return _reduce_to_range(_mix_bits(key ^ ((np.uint64(pilot) + np.uint64(1)) * _GOLDEN_RATIO)), table.rows)


@kernel(inline=True)
def _find_perfect_row(table: Table, key: np.uint64) -> Any:
    row = get_piloted_row(table, key, table.pilots[get_pilot_index(table, key)])
    return row if table.keys[row] == key else np.uint64(table.rows)


@kernel(inline=True)
def _find_coalesced_row(table: Table, key: np.uint64, buckets: int) -> Any:
    """The key's own row, or else the first free one in its probe sequence, or else its row in the cellar."""
    probe = key
    for _ in range(_MAX_PROBES if buckets else 0):
        first = np.int64(_reduce_to_range(probe, buckets)) * _BUCKET_SIZE
        bucket = v.load(table.keys, first, _BUCKET_SIZE)
        # A bucket fills from its start and never empties, so a key precedes any free row.
        hits = v.bits((bucket == key) | (bucket == 0))
        if hits:
            return np.uint64(first + v.lowest_bit(hits))
        probe = _mix_bits(probe)
    # Mixed once more, or a run of full buckets would crowd one end of the cellar.
    return np.uint64(buckets * _BUCKET_SIZE) + _reduce_to_range(_mix_bits(key), table.shared)


@kernel(inline=True)
def _find_perfect_rows(table: Table, keys: NDArray[np.uint64], rows: NDArray[np.uint32]) -> int:
    known, zero_row = 0, np.uint64(table.rows)
    for lane in range(table.lanes):
        row = _find_perfect_row(table, keys[lane])
        if row == zero_row and table.folded:
            sharing_hash = _mix_bits(keys[lane]) if table.folded < 0 else keys[lane]
            row = _find_perfect_row(table, _reduce_to_range(sharing_hash, abs(table.folded)) + np.uint64(1))
        rows[lane] = row
        known += row != zero_row
    return known


@kernel(inline=True)
def _find_coalesced_rows(table: Table, keys: NDArray[np.uint64], rows: NDArray[np.uint32]) -> int:
    """Along a motion most lanes stay in their cell from one call to the next, so only the others are searched for."""
    known, owners, zero_row = table.lanes, table.keys, np.uint64(table.rows)
    for first in range(0, table.lanes, GROUP):
        v.store(rows, first, v.load(table.cached_rows, first, GROUP))
        changed = v.bits(v.load(keys, first, GROUP) != v.load(table.cached_keys, first, GROUP))
        changed &= (1 << min(GROUP, table.lanes - first)) - 1
        while changed:
            lane = np.uint64(first + v.lowest_bit(changed))
            changed &= changed - 1
            key = keys[lane]
            row = _find_coalesced_row(table, key, table.buckets)
            if owners[row] == key:
                table.cached_keys[lane], table.cached_rows[lane] = key, row
            else:
                known -= 1
            rows[lane] = row if owners[row] else zero_row
    for index in range(table.lanes):
        v.prefetch(table.weights, rows[index] * table.weights.shape[1])
    return known


@kernel(inline=True)
def _claim_coalesced_rows(table: Table, keys: NDArray[np.uint64], rows: NDArray[np.uint32]) -> int:
    known, owners, buckets = table.lanes, table.keys, table.buckets
    for lane in range(table.lanes):  # A mispredicted branch of the search would serialize these cache misses.
        v.prefetch(owners, np.int64(_reduce_to_range(keys[lane], buckets)) * _BUCKET_SIZE)
    for lane in range(table.lanes):
        key = keys[lane]
        first = np.int64(_reduce_to_range(key, buckets)) * _BUCKET_SIZE
        hits = v.bits(v.load(owners, first, _BUCKET_SIZE) == key) if buckets else 0
        if hits:
            row = np.uint64(first + v.lowest_bit(hits))
        else:
            row = _find_coalesced_row(table, key, buckets)
            known -= owners[row] != key
            _claim_row(table, row, key)
        rows[lane] = row
        v.prefetch(table.weights, np.int64(row) * table.weights.shape[1])
    return known


@kernel(inline=True)
def _claim_row(table: Table, row: Any, key: np.uint64) -> None:
    if table.keys[row] == 0:
        table.keys[row] = key
        table.used += 1


@kernel(inline=True)
def _hash_rows(table: Table, keys: NDArray[np.uint64], rows: NDArray[np.uint32]) -> None:
    """Direct and universal addressing. A direct key holds the row itself."""
    for first in range(0, table.lanes, _LANES):
        upper = v.load(keys, first, _LANES) >> _HALF_BITS
        if table.addressing == UNIVERSAL:
            upper = (upper * np.uint32(table.rows)) >> _HALF_BITS
        v.store(rows, first, v.minimum(v.convert(upper, np.uint32), table.rows - 1))


@kernel(inline=True)
def _locate_hashed_rows(table: Table, keys: NDArray[np.uint64], rows: NDArray[np.uint32], claims: bool) -> int:
    _hash_rows(table, keys, rows)
    owners, tail = table.keys, table.lanes & -4
    matches, is_free = v.splat(0, 4), v.splat(False, 4)
    for first in range(0, tail, 4):
        block = v.pack(owners[rows[first]], owners[rows[first + 1]], owners[rows[first + 2]], owners[rows[first + 3]])
        matches += v.select(block == v.load(keys, first, 4), v.splat(1, 4), 0)
        is_free |= block == 0
    known = v.total(matches)
    for lane in range(tail, table.lanes):
        known += owners[rows[lane]] == keys[lane]
    if claims:
        for lane in range(0 if v.bits(is_free) else tail, table.lanes):
            _claim_row(table, rows[lane], keys[lane])
    return known


@kernel(inline=True)
def _locate_rows(table: Table, keys: NDArray[np.uint64], rows: NDArray[np.uint32], claims: bool) -> int:
    lanes, used = table.lanes, table.used
    if table.addressing == PERFECT:
        known = _find_perfect_rows(table, keys, rows)
    elif table.addressing == COALESCED:
        known = _claim_coalesced_rows(table, keys, rows) if claims else _find_coalesced_rows(table, keys, rows)
    else:
        known = _locate_hashed_rows(table, keys, rows, claims)
    for lane in range(lanes, (lanes + 3) & -4):  # Sums run four lanes at a time.
        rows[lane] = table.rows
    if claims and table.addressing != PERFECT:
        table.activations += lanes
        table.collisions += lanes - known - (table.used - used)
    return known


@kernel(inline=True)
def prefetch_rows(table: Table, keys: NDArray[np.uint64], rows: NDArray[np.uint32]) -> None:
    """Prefetch the keys and weights of the rows that `keys` map to. `rows` is scratch."""
    owners, weights, buckets = table.keys, table.weights, table.buckets
    if table.addressing == COALESCED:
        for lane in range(table.lanes):
            row = np.int64(_reduce_to_range(keys[lane], buckets)) * _BUCKET_SIZE
            v.prefetch(owners, row)
            v.prefetch(weights, row * weights.shape[1])
    elif table.addressing == PERFECT:
        for lane in range(table.lanes):
            row = np.int64(get_piloted_row(table, keys[lane], table.pilots[get_pilot_index(table, keys[lane])]))
            v.prefetch(owners, row)
            v.prefetch(weights, row * weights.shape[1])
    else:
        _hash_rows(table, keys, rows)
        for first in range(0, table.lanes, 4):
            for lane in first, first + 1, first + 2, first + 3:
                v.prefetch(owners, rows[lane])
                v.prefetch(weights, rows[lane] * weights.shape[1])


@kernel(inner=True)
def claim_rows(table: Table, keys: NDArray[np.uint64], rows: NDArray[np.uint32]) -> int:
    """Fill `rows` for learning: new cells take free rows. Returns how many lanes already had a row of their own."""
    return _locate_rows(table, keys, rows, True)


@kernel(inner=True)
def find_rows(table: Table, keys: NDArray[np.uint64], rows: NDArray[np.uint32]) -> int:
    """Fill `rows` and change nothing. Returns how many lanes have a row of their own.

    An unknown cell gets a row of zeros, unless learning it would have to share a row: then it gets that one.
    """
    return _locate_rows(table, keys, rows, False)
