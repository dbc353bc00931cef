"""The encoder: from an input to one key and one coefficient for each lane.

The lanes of all layers are concatenated, in *groups* of 16, one vector each. A group's first *term* handles the first
input of each of its lanes, the second term the second, and so on, so that small layers share the same instructions.

A key is two independent hashes of the lane's cell, each b + sum(a * cell) mod 2**32, with a random b and random odd
factors a for every lane and input. The upper one is then scrambled one to one, and selects the row.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cmacrt.compiler import vectors as v
from cmacrt.compiler.arena import Block, Cube, Fixed, Matrix, Plan, Vector, round_up
from cmacrt.compiler.jit import kernel
from cmacrt.memory.layers import Axis, Layer, count_lanes, generate_random_words

GROUP = 16
_DOUBLES = 8
_BELOW_ONE = 1 - 2.0**-24
_MAX_CELL_INDEX = 2.0**30
_MAX_MULTIPLIER = 1e12  # Its square still fits a float32.

_ORIGIN, _PER_UNIT, _WRAPS, _LOWEST, _HIGHEST, _CLIPPED_LOWEST, _CLIPPED_HIGHEST = range(7)  # rows of Tiling.axes
# Columns of Tiling.groups. After its general terms, a group's lanes all read the same input and have box fields.
_TERMS, _GENERAL_TERMS, _ANY_WRAPS, _MULTIPLIERS = range(4)
_UPPER, _LOWER, _NUMBERED = range(3)  # the two hashes, and the cell's own number for direct addressing


class Tiling(Block):
    inputs: Fixed[int]
    clips: Fixed[int]  # A value outside its range counts as the edge.
    has_wraps: Fixed[int]
    has_multipliers: Fixed[int]
    numbered: int  # Keys hold the cell's number, not a hash. Stored, because a compacted memory keeps its old keys.
    axes: Fixed[Matrix[np.float64]]
    # Scratch: the inputs as fractions of their ranges, the inputs as they are, a 1, and copies of `sources`.
    values: Fixed[Vector[np.float32]]
    sources: Fixed[Vector[np.uint32]]  # Values that a term needs side by side, but that lie over 16 apart.
    groups: Fixed[Matrix[np.int32]]
    windows: Fixed[Vector[np.uint32]]  # [term]: the first of the 16 values that it permutes
    permutations: Fixed[Matrix[np.uint32]]  # [term, lane]
    grids: Fixed[Cube[np.float32]]  # [term, tiles and offset, lane]
    periods: Fixed[Matrix[np.float32]]  # [term, lane], in cells
    factors: Fixed[Cube[np.uint32]]  # [hash, term, lane]
    bases: Fixed[Matrix[np.uint32]]  # [hash, lane]
    multiplier_permutations: Fixed[Vector[np.uint32]]
    heights: Fixed[Vector[np.float32]]  # [lane]: the field at the tile's middle
    slopes: Fixed[Vector[np.float32]]  # [lane]: the fraction of that lost at the tile's edge
    normalized_layers: Fixed[Matrix[np.uint32]]  # [layer, start lane, stop lane and multiplier]
    scales: Fixed[Vector[np.float32]]  # scratch, for each of those


@kernel(inline=True)
def _scale_inputs(tiling: Tiling, x: NDArray[np.float64]) -> None:
    axes, values = tiling.axes, tiling.values
    size = axes.shape[1]
    lowest = _CLIPPED_LOWEST if tiling.numbered else _LOWEST
    for offset in range(0, size, _DOUBLES):
        raw = v.load_first(x, offset, _DOUBLES, tiling.inputs - offset)
        fraction = (raw - v.load(axes, _ORIGIN * size + offset, raw)) * v.load(axes, _PER_UNIT * size + offset, raw)
        if tiling.has_wraps:
            fraction = v.select(v.load(axes, _WRAPS * size + offset, raw) > 0, fraction - v.floor(fraction), fraction)
        fraction = v.maximum(fraction, v.load(axes, lowest * size + offset, raw))
        fraction = v.minimum(fraction, v.load(axes, (lowest + 1) * size + offset, raw))
        v.store(values, offset, v.convert(fraction, np.float32))
        if tiling.has_multipliers:
            raw = v.minimum(v.maximum(raw, -_MAX_MULTIPLIER), _MAX_MULTIPLIER)
            v.store(values, size + offset, v.convert(raw, np.float32))
    copies = values[2 * size + 1 :]
    for k in range(len(tiling.sources)):
        copies[k] = values[tiling.sources[k]]


@kernel(inline=True)
def _mix_hashes(hashes: Any) -> Any:
    """One to one. Without it, cells a fixed distance apart would land a fixed distance apart."""
    hashes = (hashes ^ (hashes >> 16)) * 0x85EBCA6B
    return (hashes ^ (hashes >> 13)) * 0xC2B2AE35


@kernel(inline=True)
def _scale_term(tiling: Tiling, term: int, value: Any) -> Any:
    """From a fraction of the input's range to a position in tile widths."""
    return v.fma(
        value, v.load(tiling.grids, 2 * term * GROUP, GROUP), v.load(tiling.grids, (2 * term + 1) * GROUP, GROUP)
    )


@kernel(inline=True)
def _scale_uniform_term(tiling: Tiling, term: int) -> Any:
    return _scale_term(tiling, term, v.splat(tiling.values[tiling.windows[np.uint64(term)]], GROUP))


@kernel(inline=True)
def _find_cell(tiling: Tiling, term: int, position: Any, wraps: int) -> Any:
    cell = v.floor(position)
    if wraps:
        period = v.load(tiling.periods, term * GROUP, GROUP)
        cell = v.select(cell >= period, cell - period, cell)
    return cell


@kernel(inline=True)
def _hash_term(tiling: Tiling, term: int, cell: Any, first: int, upper: Any, lower: Any) -> Any:
    """Add the term's cell index, `cell` truncated, to the hashes `first` and _LOWER."""
    index, factors = v.convert(cell, np.uint32), tiling.factors
    upper += index * v.load(factors, (first * factors.shape[1] + term) * GROUP, GROUP)
    lower += index * v.load(factors, (_LOWER * factors.shape[1] + term) * GROUP, GROUP)
    return upper, lower


@kernel(inline=True)
def encode_input(tiling: Tiling, x: NDArray[np.float64], keys: NDArray[np.uint64], coefs: NDArray[np.float32]) -> None:
    """Fill `keys` and `coefs`, whose length is the lanes rounded up to 16. Any x is safe, even NaN."""
    _scale_inputs(tiling, x)
    values, bases = tiling.values, tiling.bases
    numbered = tiling.numbered
    first = _NUMBERED if numbered else _UPPER
    stop = 0
    for group in range(len(tiling.groups)):
        lane, wraps = group * GROUP, tiling.groups[group, _ANY_WRAPS]
        upper = v.load(bases, first * bases.shape[1] + lane, GROUP)
        lower = v.load(bases, _LOWER * bases.shape[1] + lane, GROUP)
        coef, slope = v.load(tiling.heights, lane, GROUP), v.load(tiling.slopes, lane, GROUP)
        start, stop = stop, stop + tiling.groups[group, _TERMS]
        first_uniform = start + tiling.groups[group, _GENERAL_TERMS]
        for term in range(start, first_uniform):
            value = v.load(values, tiling.windows[np.uint64(term)], GROUP)
            position = _scale_term(tiling, term, v.permute(value, v.load(tiling.permutations, term * GROUP, GROUP)))
            coef *= v.fma(-slope, v.absolute(v.fma(position - v.floor(position), 2, -1)), 1)
            upper, lower = _hash_term(tiling, term, _find_cell(tiling, term, position, wraps), first, upper, lower)
        if tiling.clips and not wraps:  # No position is negative, so truncation finds its cell.
            for term in range(first_uniform, stop):
                upper, lower = _hash_term(tiling, term, _scale_uniform_term(tiling, term), first, upper, lower)
        else:
            for term in range(first_uniform, stop):
                cell = _find_cell(tiling, term, _scale_uniform_term(tiling, term), wraps)
                upper, lower = _hash_term(tiling, term, cell, first, upper, lower)
        if not numbered:
            upper = _mix_hashes(upper)
        v.store(keys, lane, (v.convert(upper, np.uint64) << 32) | v.convert(lower, np.uint64))
        multipliers = tiling.groups[group, _MULTIPLIERS]
        if multipliers >= 0:
            coef *= v.permute(v.load(values, multipliers, GROUP), v.load(tiling.multiplier_permutations, lane, GROUP))
        v.store(coefs, lane, coef)
    _normalize_fields(tiling, coefs)


@kernel(inline=True)
def _normalize_fields(tiling: Tiling, coefs: NDArray[np.float32]) -> None:
    """Make each listed layer's fields sum to its multiplier. All sums come first: a load after these stores stalls."""
    normalized_layers, scales = tiling.normalized_layers, tiling.scales
    for layer in range(len(normalized_layers)):
        fields = v.splat(np.float32(0), 8)
        for offset in range(normalized_layers[layer, 0], normalized_layers[layer, 1], 8):
            fields += v.load_first(coefs, offset, 8, np.int64(normalized_layers[layer, 1]) - offset)
        scales[layer] = tiling.values[normalized_layers[layer, 2]] / v.total(fields)
    for layer in range(len(normalized_layers)):
        for lane in range(normalized_layers[layer, 0], normalized_layers[layer, 1]):
            coefs[np.uint64(lane)] *= scales[layer]


class _Lanes:
    """Every layer's tilings, concatenated, as arrays of [lane] and [lane, term]."""

    def __init__(self, axes: Sequence[Axis], layers: Sequence[Layer]) -> None:
        count = round_up(count_lanes(layers), GROUP)
        shape = count, max(1, *(len(layer.inputs) for layer in layers))
        raw = round_up(len(axes), _DOUBLES)
        self.one = 2 * raw  # the index of the constant 1 in Tiling.values
        # A term that a lane does not use sits in the middle of cell 0, where it changes neither key nor field.
        self.inputs = np.full(shape, -1)
        self.tiles, self.offsets = np.zeros(shape, np.float32), np.full(shape, 0.5, np.float32)
        self.heights, self.slopes, self.multipliers = np.zeros(count), np.zeros(count), np.full(count, self.one)
        self.normalized_layers = []
        start = 0
        for layer in layers:
            lanes, terms = slice(start, start + layer.tilings), slice(len(layer.inputs))
            self.inputs[lanes, terms] = layer.inputs
            self.tiles[lanes, terms] = layer.count_tiles(axes)
            self.offsets[lanes, terms] = layer.compute_offsets()
            multiplier = self.one if layer.multiplier is None else raw + layer.multiplier
            if layer.field == "linear" and not layer.on_corners:
                self.heights[lanes], self.slopes[lanes] = 1, 0.999  # Never quite 0, so their sum can divide.
                self.normalized_layers.append((lanes.start, lanes.stop, multiplier))
            else:
                self.heights[lanes] = 2 ** len(layer.inputs) / layer.tilings if layer.on_corners else 1
                self.slopes[lanes], self.multipliers[lanes] = layer.on_corners, multiplier
            start += layer.tilings
        self.wraps = np.array([axis.wrap for axis in axes] + [False])[self.inputs]
        last = np.floor((self.tiles.astype(float) * _BELOW_ONE + self.offsets).astype(np.float32))
        self.cells = np.where(self.wraps, self.tiles, last + 1).astype(np.int64)
        self.used: Any = (self.inputs >= 0).reshape(-1, GROUP, shape[1]).any(axis=1)  # [group, term]

    def arrange_by_term(self, table: NDArray[Any]) -> NDArray[Any]:
        """From [lane, term] to [the terms of all groups, lane within the group]."""
        return table.reshape(len(self.used), GROUP, -1).transpose(0, 2, 1)[self.used]

    def find_groups_with(self, flags: NDArray[Any]) -> Any:
        return flags.reshape(len(self.used), -1).any(axis=1)


def count_cells(axes: Sequence[Axis], layers: Sequence[Layer]) -> int:
    """The rows that it takes to give every cell within the ranges its own."""
    return sum(math.prod(cells) for cells in _Lanes(axes, layers).cells[: count_lanes(layers)].tolist())


def plan_tiling(axes: Sequence[Axis], layers: Sequence[Layer], seed: int, clip: bool, numbered: bool) -> Plan[Tiling]:
    """With `clip` or `numbered`, a value outside its range counts as the edge."""
    lanes = _Lanes(axes, layers)
    sources: list[int] = []
    windows, permutations = _assign_windows(lanes.arrange_by_term(lanes.inputs), sources, lanes.one + 1)
    multiplier_windows, multiplier_permutations = _assign_windows(
        lanes.multipliers.reshape(-1, GROUP), sources, lanes.one + 1
    )
    is_general = np.zeros_like(lanes.used)
    is_sloped = lanes.arrange_by_term((lanes.slopes[:, None] > 0) & (lanes.inputs >= 0))
    is_general[lanes.used] = permutations.any(axis=1) | is_sloped.any(axis=1)
    general_counts = np.max(is_general * np.arange(1, is_general.shape[1] + 1), axis=1)
    multiplied = np.where(lanes.find_groups_with(lanes.multipliers != lanes.one), multiplier_windows, -1)
    values = np.zeros(lanes.one + 1 + len(sources) + GROUP)
    values[lanes.one] = 1

    count, depth = lanes.inputs.shape
    words = generate_random_words(seed, count * (depth + 1)).reshape(-1, count).T
    strides = np.cumprod(np.column_stack([np.ones(count, np.int64), lanes.cells]), axis=1)
    numbers = np.column_stack([np.cumsum(strides[:, -1]) - strides[:, -1], strides[:, :-1]])
    hashes = np.array(
        [part.astype(np.uint32) for part in (words >> 32, words, numbers)]
    )  # [hash, lane, base and terms]
    hashes[:_NUMBERED, :, 1:] |= 1
    return Tiling.plan(
        inputs=len(axes),
        clips=clip,
        has_wraps=any(axis.wrap for axis in axes),
        has_multipliers=any(layer.multiplier is not None for layer in layers),
        numbered=numbered,
        axes=_make_axes_table(axes, clip, max_fraction=_MAX_CELL_INDEX / max(1.0, float(lanes.tiles.max()))),
        values=values,
        sources=np.array(sources),
        groups=np.column_stack(
            [lanes.used.sum(axis=1), general_counts, lanes.find_groups_with(lanes.wraps), multiplied]
        ),
        windows=windows,
        permutations=permutations,
        grids=np.stack([lanes.arrange_by_term(lanes.tiles), lanes.arrange_by_term(lanes.offsets)], axis=1),
        periods=lanes.arrange_by_term(np.where(lanes.wraps, lanes.tiles, np.inf)),
        factors=np.array([lanes.arrange_by_term(part[:, 1:]) for part in hashes]),
        bases=hashes[:, :, 0],
        multiplier_permutations=multiplier_permutations.ravel(),
        heights=lanes.heights,
        slopes=lanes.slopes,
        normalized_layers=np.reshape(lanes.normalized_layers, (-1, 3)),
        scales=len(lanes.normalized_layers),
    )


def _assign_windows(indices: NDArray[Any], sources: list[int], first_copy: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """For each row of `indices` (-1 for any), a window of 16 values and its permutation. Appends to `sources`."""
    indices = np.where(indices < 0, indices.max(axis=1, keepdims=True), indices)
    windows = indices.min(axis=1)
    permutations = indices - windows[:, None]
    for row in np.flatnonzero(permutations.max(axis=1) >= GROUP):
        distinct, permutations[row] = np.unique(indices[row], return_inverse=True)
        windows[row] = first_copy + len(sources)
        sources += distinct.tolist()
    return windows, permutations


def _make_axes_table(axes: Sequence[Axis], clip: bool, max_fraction: float) -> NDArray[np.float64]:
    table = np.zeros((_CLIPPED_HIGHEST + 1, round_up(len(axes), _DOUBLES)))
    for column, axis in zip(table.T, axes, strict=False):
        clipped = (0, 1 if axis.wrap else _BELOW_ONE)
        limits = clipped if clip or axis.wrap else (-max_fraction, max_fraction)
        column[:] = axis.low, 1 / (axis.high - axis.low), axis.wrap, *limits, *clipped
    return table
