"""The batch fit of the tiles: shuffled passes of the controller's update, as many as help on held-out rows."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cmacrt.compiler.arena import copy_block
from cmacrt.compiler.jit import kernel
from cmacrt.learning.batch.correlation import Indices, assign_time_folds
from cmacrt.learning.batch.least_squares import Residuals
from cmacrt.learning.inputs import Array
from cmacrt.memory.layered import Memory, recall_rows, update_rows
from cmacrt.memory.table import claim_rows, find_rows
from cmacrt.memory.tiling import encode_input
from cmacrt.progress import Progress, ignore_progress


class _Schedule(NamedTuple):
    pass_count: int
    initial_rate: float  # It decays linearly to 0, so that the last rows do not dominate.


_SCHEDULES = [_Schedule(*each) for each in [(1, 0.02), (1, 0.06), (1, 0.2), (3, 0.2), (8, 0.25)]]
_SCATTER_STRIDE = 10
_MAX_UPDATE_COUNT = 2_000_000  # rows times passes: a long log visits each tile often enough in fewer passes

Buffers = tuple[NDArray[Any], NDArray[Any], NDArray[Any], NDArray[Any]]  # keys, coefficients, rows and outputs


def _allocate_buffers(memory: Memory) -> Buffers:
    keys, coefs, rows = (np.zeros(memory.padded, dtype) for dtype in (np.uint64, np.float32, np.uint32))
    return keys, coefs, rows, np.zeros(memory.width, np.float32)


@kernel
def _recall_all(memory: Memory, buffers: Buffers, inputs: Array, out: Array) -> None:
    keys, coefs, rows, outputs = buffers
    for row in range(len(inputs)):
        encode_input(memory.tiling, inputs[row], keys, coefs)
        find_rows(memory.table, keys, rows)
        recall_rows(memory, rows, coefs, outputs)
        for joint in range(out.shape[1]):
            out[row, joint] = outputs[joint]


@kernel
def _train_pass(memory: Memory, buffers: Buffers, inputs: Array, targets: Array, order: Indices, rates: Array) -> None:
    keys, coefs, rows, errors = buffers
    for index in range(len(order)):
        encode_input(memory.tiling, inputs[order[index]], keys, coefs)
        claim_rows(memory.table, keys, rows)
        recall_rows(memory, rows, coefs, errors)
        for joint in range(targets.shape[1]):
            errors[joint] = targets[order[index], joint] - errors[joint]
        update_rows(memory, rows, coefs, errors, rates[index])


def recall_tiles(memory: Memory, inputs: Array) -> Array:
    """Return the tiles' unbounded torque (rows, joints) for the learner's `inputs` (rows, 4 × joints)."""
    out = np.empty((len(inputs), memory.outputs))
    _recall_all(memory, _allocate_buffers(memory), inputs, out)
    return out


def fit_tiles(memory: Memory, inputs: Array, residuals: Residuals, progress: Progress = ignore_progress) -> int:
    """Train the tiles towards `residuals`, and return the number of passes."""
    pass_count, rate = _choose_schedule(memory, inputs, residuals)
    pass_count = min(pass_count, 1 + _MAX_UPDATE_COUNT // (len(inputs) + 1))
    _train_tiles(memory, inputs, residuals.values, _Schedule(pass_count, rate), progress)
    return pass_count


def _train_tiles(
    memory: Memory, inputs: Array, targets: Array, schedule: _Schedule, progress: Progress = ignore_progress
) -> None:
    rng, buffers, targets = np.random.default_rng(0), _allocate_buffers(memory), np.ascontiguousarray(targets)
    for index in range(schedule.pass_count):
        rates = schedule.initial_rate * (1 - np.linspace(index, index + 1, len(inputs)) / schedule.pass_count)
        _train_pass(memory, buffers, inputs, targets, rng.permutation(len(inputs)), rates)
        progress((index + 1) / schedule.pass_count)


def _choose_schedule(memory: Memory, inputs: Array, residuals: Residuals) -> _Schedule:
    """Return the one with the least cross-validation error. Joints count alike, whatever their torque.

    So do two kinds of held-out rows. Blocks of time stand for further motion, and scattered rows for the logged motion
    itself, which the blocks do not represent if the log has only one or two cycles.
    """
    folds, inputs = assign_time_folds(len(inputs))[residuals.validation_rows], inputs[residuals.validation_rows]
    squares, trial = np.full((len(_SCHEDULES), 2, memory.outputs), 1e-300), copy_block(Memory, memory.arena)
    for fold, targets in enumerate(residuals.by_fold):
        in_block = folds == fold
        is_scattered = ~in_block & (np.arange(len(inputs)) % _SCATTER_STRIDE == fold)
        is_training = ~in_block & ~is_scattered
        for index, schedule in enumerate(_SCHEDULES):
            trial.arena[:] = memory.arena
            _train_tiles(trial, inputs[is_training], targets[is_training], schedule)
            for kind, rows in enumerate([in_block, is_scattered]):
                squares[index, kind] += np.sum((recall_tiles(trial, inputs[rows]) - targets[rows]) ** 2, axis=0)
    return _SCHEDULES[np.log(squares).sum(axis=(1, 2)).argmin()]
