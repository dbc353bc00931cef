"""The compiled loop of `CMAC`, over samples that are concatenated in flat arrays."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cmacrt.compiler import vectors as v
from cmacrt.compiler.arena import Block, Fixed, Matrix, Plan, Vector, round_up
from cmacrt.compiler.jit import kernel
from cmacrt.compiler.objects import box_integer, get_constant, make_builtin, new_doubles, view_doubles
from cmacrt.memory.layered import Memory, recall_rows, update_rows
from cmacrt.memory.table import claim_rows, find_rows, prefetch_rows
from cmacrt.memory.tiling import encode_input

MAX_TARGET = 1e30  # leaves float32 weights room to overshoot
Doubles = NDArray[np.float64]
_MAX_INPUT = float(np.finfo(np.float64).max)
_LOOKAHEAD = 2  # samples that a batch is encoded in advance, so that their rows are prefetched meanwhile
_PREFETCH_DISTANCE = 8  # samples, in the arguments
_KEY_SLOTS = 4  # a power of two above _LOOKAHEAD
_CACHED_TABLE_BYTES = 2**19  # A smaller table stays in the L2 cache.


class Operation(IntEnum):
    LEARN = 0
    PREDICT = 1
    ADDRESS = 2


class CmacState(Block):
    learning_rate: Fixed[float]
    prefetches: Fixed[int]
    # Scratch.
    keys: Fixed[Matrix[np.uint64]]
    coefs: Fixed[Vector[np.float32]]  # all 1, for any sample
    rows: Fixed[Vector[np.uint32]]
    sums: Fixed[Vector[np.float32]]
    memory: Memory


def plan_cmac_state(memory: Plan[Memory], learning_rate: float) -> Plan[CmacState]:
    padded = memory.values["padded"]
    return CmacState.plan(
        learning_rate=learning_rate,
        prefetches=memory.values["table"].nbytes > _CACHED_TABLE_BYTES,
        keys=(_KEY_SLOTS, padded),
        coefs=padded,
        rows=padded,
        sums=round_up(memory.values["width"], 8),
        memory=memory,
    )


def bind_operation(state: CmacState, operation: Operation) -> Callable[..., Any]:
    """A function of contiguous 1-D float64 arrays. It does not keep `state` alive. Only LEARN reads `y`.

    `function(x, y)` returns one sample's prediction. `function(x, y, out)` fills `out` with a batch's predictions, or
    with its rows as int64, and returns 1. For an argument of another type or length, or with a value that is out of
    range, either returns 0 and changes nothing.
    """
    return make_builtin(_process_arguments, state.arena.ctypes.data, operation)


@kernel(inline=True)
def _is_within(values: Doubles, bound: float) -> bool:
    tail = len(values) & -8
    is_within = v.absolute(v.load_first(values, tail, 8, len(values) - tail)) <= bound
    for offset in range(0, tail, 8):
        is_within &= v.absolute(v.load(values, offset, 8)) <= bound
    return v.bits(is_within) == 0xFF


@kernel(builtin=True)
def _process_arguments(context: Any, arguments: Any, argument_count: int) -> Any:
    state, operation = CmacState(get_constant(context, 0)), get_constant(context, 1)
    memory, is_batch = state.memory, argument_count == 3
    x, y = view_doubles(arguments[0], context), view_doubles(arguments[1], context)
    sample_count = len(x) // memory.tiling.inputs if is_batch else 1
    if len(x) != sample_count * memory.tiling.inputs or not _is_within(x, _MAX_INPUT):
        return box_integer(0)
    if operation == Operation.LEARN and (len(y) != sample_count * memory.outputs or not _is_within(y, MAX_TARGET)):
        return box_integer(0)
    output = arguments[2] if is_batch else new_doubles(memory.outputs, context)
    out = view_doubles(output, context)
    if len(out) != sample_count * (memory.lanes if operation == Operation.ADDRESS else memory.outputs):
        return box_integer(0)
    _process_samples(state, operation, sample_count, x, y, out)
    return box_integer(1) if is_batch else output


@kernel(inline=True)
def _process_samples(state: CmacState, operation: int, sample_count: int, x: Doubles, y: Doubles, out: Doubles) -> None:
    memory, coefs, rows, sums = state.memory, state.coefs, state.rows, state.sums
    input_count, output_count, lane_count = memory.tiling.inputs, memory.outputs, memory.lanes
    lookahead = _LOOKAHEAD if sample_count > 1 else 0
    for encoded in range(sample_count + lookahead):
        if encoded < sample_count:
            keys = state.keys[encoded & (_KEY_SLOTS - 1)]
            encode_input(memory.tiling, x[encoded * input_count :], keys, coefs)
            upcoming = encoded + _PREFETCH_DISTANCE
            for offset in range(0, input_count, 8):
                v.prefetch(x, upcoming * input_count + offset)
            v.prefetch(y, upcoming * output_count)
            v.prefetch(out, upcoming * output_count)
            if state.prefetches:
                prefetch_rows(memory.table, keys, rows)
        sample = encoded - lookahead
        if sample < 0:
            continue
        keys = state.keys[sample & (_KEY_SLOTS - 1)]
        if operation == Operation.LEARN:
            claim_rows(memory.table, keys, rows)
        else:
            find_rows(memory.table, keys, rows)
        if operation == Operation.ADDRESS:
            addresses = out.view(np.int64)
            for lane in range(lane_count):
                addresses[sample * lane_count + lane] = rows[lane] if rows[lane] < memory.table.rows else -1
            continue
        recall_rows(memory, rows, coefs, sums)
        start = sample * output_count
        if start + len(sums) <= len(out):  # The next samples overwrite the excess.
            for offset in range(0, output_count, 8):
                v.store(out, start + offset, v.convert(v.load(sums, offset, 8), np.float64))
        else:
            for output in range(output_count):
                out[start + output] = sums[output]
        if operation == Operation.LEARN:
            for offset in range(0, output_count, 8):  # In vectors: a vector load after scalar stores would stall.
                target = v.load_first(y, start + offset, 8, output_count - offset)
                error = target - v.convert(v.load(sums, offset, 8), np.float64)
                v.store(sums, offset, v.convert(error, np.float32))
            update_rows(memory, rows, coefs, sums, state.learning_rate)
