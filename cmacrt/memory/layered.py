"""A sum of layers in one table: the memory behind both `CMAC` and the controller.

x -> `encode_input` -> keys and coefficients -> `claim_rows` or `find_rows` -> rows -> `recall_rows` and `update_rows`.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cmacrt.compiler import vectors as v
from cmacrt.compiler.arena import Block, Fixed, Matrix, Plan, round_up
from cmacrt.compiler.jit import kernel
from cmacrt.errors import InputError
from cmacrt.memory.layers import Axis, Layer, check_layers, count_lanes
from cmacrt.memory.table import MAX_ROWS, Table, plan_table
from cmacrt.memory.tiling import GROUP, Tiling, count_cells, plan_tiling

CHUNK = 8  # floats of a row that are handled at once
_MIN_ENERGY = 0.01  # relative to nominal: where all multipliers are near 0, a full step would need huge weights


class Memory(Block):
    lanes: Fixed[int]
    padded: Fixed[int]  # the length of keys, coefs and rows
    outputs: Fixed[int]
    width: Fixed[int]  # floats in a row
    plain: Fixed[int]  # Every coefficient is 1 and every gain the same, as in the textbook CMAC.
    gains: Fixed[Matrix[np.float32]]  # [lane, output]: its part of a step, 0 for an output that it does not learn
    # Their square roots. Unless plain, a lane both reads and moves its row by that factor. Were it to read the row in
    # full, lanes of unlike gains or outputs that share rows would drive each other's weights up without bound.
    roots: Fixed[Matrix[np.float32]]
    recalled_rows: Fixed[Matrix[np.float32]]  # [lane, output], if plain: the weights that `recall_rows` last read
    tiling: Tiling
    table: Table


def plan_memory(
    axes: Sequence[Axis],
    layers: Sequence[Layer],
    outputs: int,
    rows: int,
    addressing: str = "coalesced",
    seed: int = 0,
    clip: bool = False,
) -> Plan[Memory]:
    """Direct addressing takes only as many of `rows` as it has cells, and always clips its inputs."""
    check_layers(axes, layers, outputs)
    if addressing == "direct":
        rows = _count_direct_rows(count_cells(axes, layers), rows)
    lanes, first = count_lanes(layers), layers[0]
    padded, width = round_up(lanes, GROUP), outputs if outputs <= 2 else round_up(outputs, CHUNK)
    gains = _compute_gains(layers, outputs, np.zeros((padded, width), np.float32))
    is_plain = len(layers) == 1 and first == Layer(first.inputs, first.widths, first.tilings)
    return Memory.plan(
        lanes=lanes,
        padded=padded,
        outputs=outputs,
        width=width,
        plain=is_plain,
        gains=gains,
        roots=np.sqrt(gains),
        recalled_rows=(padded if is_plain else 0, width),
        table=plan_table(addressing, rows, lanes, width),
        tiling=plan_tiling(axes, layers, seed, clip, numbered=addressing == "direct"),
    )


def _count_direct_rows(cells: int, rows: int) -> int:
    if cells <= rows:
        return cells
    size = f"{cells:,}" if cells < 10**15 else f"about 10^{math.log10(cells):.0f}"
    remedy = f"set rows to {cells}" if cells <= MAX_ROWS else "use fewer tiles"
    raise InputError(
        f"direct addressing needs {size} rows, one for every cell, and rows is {rows:,}: "
        f"{remedy}, or choose coalesced addressing"
    )


def _compute_gains(layers: Sequence[Layer], outputs: int, gains: NDArray[np.float32]) -> NDArray[np.float32]:
    shares = np.zeros((len(layers), outputs))
    for row, layer in zip(shares, layers, strict=True):
        row[slice(None) if layer.outputs is None else list(layer.outputs)] = layer.share
    totals = shares.sum(axis=0)
    shares /= np.where(totals > 0, totals, 1) * np.array([[layer.energy] for layer in layers])
    gains[: count_lanes(layers), :outputs] = np.repeat(shares, [layer.tilings for layer in layers], axis=0)
    return gains


@kernel(inline=True)
def _add_plain_row(memory: Memory, rows: Any, lane: int, offset: int, total: Any) -> Any:
    weights = memory.table.weights
    width = weights.shape[1]  # Unlike `memory.width`, LLVM need not reload it after a store.
    row = v.load(weights, rows[lane] * width + offset, total)
    v.store(memory.recalled_rows, lane * width + offset, row)
    return total + row


@kernel(inline=True)
def _add_scaled_row(memory: Memory, rows: Any, coefs: Any, lane: int, offset: int, total: Any) -> Any:
    factor = v.load(memory.roots, lane * memory.width + offset, total) * coefs[lane]
    return v.fma(v.load(memory.table.weights, rows[lane] * memory.width + offset, total), factor, total)


@kernel(inline=True)
def _recall_chunk(memory: Memory, rows: Any, coefs: Any, offset: int, zero: Any) -> Any:
    a = b = c = d = zero  # Four accumulators hide the latency of an addition.
    if memory.plain:
        for lane in range(0, memory.lanes, 4):
            a = _add_plain_row(memory, rows, lane, offset, a)
            b = _add_plain_row(memory, rows, lane + 1, offset, b)
            c = _add_plain_row(memory, rows, lane + 2, offset, c)
            d = _add_plain_row(memory, rows, lane + 3, offset, d)
    else:
        for lane in range(0, memory.lanes, 4):
            a = _add_scaled_row(memory, rows, coefs, lane, offset, a)
            b = _add_scaled_row(memory, rows, coefs, lane + 1, offset, b)
            c = _add_scaled_row(memory, rows, coefs, lane + 2, offset, c)
            d = _add_scaled_row(memory, rows, coefs, lane + 3, offset, d)
    return (a + b) + (c + d)


@kernel(inline=True)
def recall_rows(memory: Memory, rows: NDArray[np.uint32], coefs: NDArray[np.float32], out: NDArray[np.float32]) -> None:
    """out[:width] = the sum of each row times its coefficient, and unless plain, its root."""
    if memory.width < CHUNK:
        for offset in range(memory.width):
            v.store(out, offset, _recall_chunk(memory, rows, coefs, offset, v.splat(np.float32(0), 1)))
    else:
        for offset in range(0, memory.width, CHUNK):
            v.store(out, offset, _recall_chunk(memory, rows, coefs, offset, v.splat(np.float32(0), CHUNK)))


@kernel(inline=True)
def _update_chunk(memory: Memory, rows: Any, coefs: Any, offset: int, change: Any) -> None:
    table, gains, roots = memory.table, memory.gains, memory.roots
    weights, width, lanes = table.weights, memory.width, memory.lanes
    zero = v.splat(np.float32(0), change)
    if memory.plain:
        # Each row restarts from its recalled value, so one that two lanes share moves once and the step stays exact.
        change *= v.load(gains, offset, zero)
        for first in range(0, lanes, 4):
            for lane in first, first + 1, first + 2, first + 3:
                recalled = v.load(memory.recalled_rows, lane * width + offset, zero)
                v.store(weights, rows[lane] * width + offset, recalled + change)
    else:
        a = b = c = d = zero
        for lane in range(0, lanes, 4):
            squares = v.load(coefs, lane, 4) * v.load(coefs, lane, 4)
            a = v.fma(v.load(gains, lane * width + offset, zero), squares[0], a)
            b = v.fma(v.load(gains, (lane + 1) * width + offset, zero), squares[1], b)
            c = v.fma(v.load(gains, (lane + 2) * width + offset, zero), squares[2], c)
            d = v.fma(v.load(gains, (lane + 3) * width + offset, zero), squares[3], d)
        # In a crowded table a lane's row also moves by the steps of the lanes that collide with it.
        collision_factor = 1 + (lanes - 1) / table.shared if table.collisions else 1.0
        change /= v.maximum((a + b) + (c + d), _MIN_ENERGY) * collision_factor
        for first in range(0, lanes, 4):
            for lane in first, first + 1, first + 2, first + 3:
                index = rows[lane] * width + offset
                step = v.load(roots, lane * width + offset, zero) * change
                v.store(weights, index, v.fma(step, coefs[lane], v.load(weights, index, zero)))
    v.store(weights, table.rows * width + offset, zero)


@kernel(inline=True)
def update_rows(
    memory: Memory, rows: NDArray[np.uint32], coefs: NDArray[np.float32], error: NDArray[np.float32], rate: float
) -> None:
    """Normalised least mean squares: the result of the preceding `recall_rows` moves by `rate` times error[:width]."""
    if memory.width < CHUNK:
        for offset in range(memory.width):
            _update_chunk(memory, rows, coefs, offset, v.load(error, offset, 1) * rate)
    else:
        for offset in range(0, memory.width, CHUNK):
            _update_chunk(memory, rows, coefs, offset, v.load(error, offset, CHUNK) * rate)


@kernel(inline=True)
def decay_rows(memory: Memory, rows: NDArray[np.uint32], share: float) -> None:
    """Multiply the weights in `rows` by 1 - `share`."""
    weights, factor = memory.table.weights, np.float32(1 - share)
    for lane in range(memory.lanes):
        for output in range(memory.outputs):
            weights[rows[lane], output] *= factor
