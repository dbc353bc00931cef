"""Putting rows in strictly increasing time: late rows, repeated, rounded and stray stamps, and clock restarts."""

import numpy as np
from numpy.typing import NDArray

from cmacrt.errors import InputError
from cmacrt.logs.rows import Rows

_CLOCK_JUMP_STEPS = 50  # A stamp this many median steps behind is not a late message.
_MAX_STAMP_RESOLUTION_S = 0.101  # Coarser stamps could hide a gap among the rows that share one.
_STRAY_DURATION_RATIO = 1000  # A first or last stamp this many log durations away is stray.

Indices = NDArray[np.intp]


def sort_by_time(rows: Rows) -> None:
    if not (np.diff(rows.clock) > 0).all():
        _sort_and_deduplicate(rows)
    assert rows.time is not None
    if len(rows) > 3:  # such as a first message that was stamped 0
        margin = _STRAY_DURATION_RATIO * (rows.time[-2] - rows.time[1])
        rows.drop_rows({"stray stamp": (rows.time < rows.time[1] - margin) | (rows.time > rows.time[-2] + margin)})


def _sort_and_deduplicate(rows: Rows) -> None:
    steps = np.diff(rows.clock).astype(float)
    if not steps.any():
        raise InputError("its time never changes. Give another with --columns time=WHERE, or its rate with --rate HZ")
    min_jump = _CLOCK_JUMP_STEPS * np.median(np.abs(steps[steps != 0]))
    # A stamp is stray if it is far from both neighbours while they are close to each other.
    is_spike = (np.minimum(abs(steps[:-1]), abs(steps[1:])) > min_jump) & (abs(steps[:-1] + steps[1:]) < min_jump)
    is_spike = np.pad(is_spike, 1)
    is_outside = (rows.clock < rows.clock[~is_spike].min()) | (rows.clock > rows.clock[~is_spike].max())
    rows.drop_rows({"stray stamp": is_spike & is_outside})

    clock, values = rows.clock, rows.primary_values
    order = np.argsort(clock, kind="stable")
    repeats = np.flatnonzero(np.diff(clock[order]) == 0) + 1
    unique_order = np.delete(order, repeats)
    originals = unique_order[np.searchsorted(clock[unique_order], clock[order[repeats]])]
    is_copy = (values[order[repeats]] == values[originals]).all(axis=1)
    distinct_order, shared_count = np.delete(order, repeats[is_copy]), int((~is_copy).sum())
    _refuse_clock_restart(rows, distinct_order, min_jump)
    if shared_count > 0.2 * len(unique_order) and _has_rounded_stamps(rows, distinct_order, unique_order):
        return _spread_rounded_stamps(rows, order)
    if shared_count > len(unique_order):
        raise InputError(
            f"its {len(clock):,} rows have only {len(unique_order):,} different times: the stamps are too coarse. "
            "Give its rate with --rate HZ"
        )
    rows.left_out["repeated row"] += int(is_copy.sum())
    rows.left_out["repeated stamp"] += shared_count
    rows.keep_rows(unique_order)


def _has_rounded_stamps(rows: Rows, order: Indices, unique_order: Indices) -> bool:
    """Whether rows that share a stamp are consecutive samples: the arm moves as far among them as between stamps."""
    assert rows.time is not None
    shares_stamp = np.diff(rows.clock[order]) == 0
    row_steps, stamp_steps = (
        sum(np.abs(np.diff(column[indices])) for column in rows.primary_values.T) for indices in (order, unique_order)
    )
    is_steady = np.mean(row_steps, where=shares_stamp) > 0.5 * np.mean(row_steps, where=~shares_stamp)
    is_smooth = np.mean(row_steps) < 1.2 * np.mean(stamp_steps)  # Two sources with the same stamps would alternate.
    return bool(is_steady and is_smooth and np.median(np.diff(rows.time[unique_order])) < _MAX_STAMP_RESOLUTION_S)


def _spread_rounded_stamps(rows: Rows, order: Indices) -> None:
    """Space the rows that share a stamp evenly over its interval."""
    rows.keep_rows(order)
    is_copy = np.diff(rows.clock) == 0
    for values in rows.signals.values():
        is_copy &= np.isclose(values[1:], values[:-1], rtol=0, atol=0, equal_nan=True).all(axis=1)
    rows.drop_rows({"repeated row": np.pad(is_copy, (1, 0))})
    stamps, starts, counts = np.unique(rows.clock, return_index=True, return_counts=True)
    steps = np.diff(stamps, append=np.inf)
    intervals, slot_counts = np.minimum(steps, np.median(steps[:-1])), counts.copy()
    slot_counts[[0, -1]] = np.maximum(counts[[0, -1]], np.median(counts))  # The log starts and ends mid-interval.
    starts[0] -= slot_counts[0] - counts[0]
    offsets = (np.arange(len(rows)) - starts.repeat(counts)) * (intervals / slot_counts).repeat(counts)
    seconds_per_unit = 1.0 if rows.stamps is None else 1e-9
    rows.time = rows.time + offsets * seconds_per_unit
    rows.stamps = None if rows.stamps is None else rows.stamps + offsets.round().astype(np.int64)
    rows.notes.append(
        f"Its stamps are rounded to {np.median(intervals) * seconds_per_unit * 1e3:.3g} ms, so rows that share one "
        "are spread evenly over it. If its rate is constant, --rate HZ is more exact."
    )


def _refuse_clock_restart(rows: Rows, order: Indices, min_jump: float) -> None:
    """Sorting corrects late rows. It would interleave two runs, which shows as a much longer path."""
    restarts, values = np.flatnonzero(np.diff(rows.clock) < -min_jump), rows.primary_values
    if len(restarts) and np.abs(np.diff(values[order], axis=0)).sum() > 2 * np.abs(np.diff(values, axis=0)).sum():
        raise InputError(
            f"its clock starts again at row {restarts[0] + 2:,}, so it holds more than one run. "
            "Give each run as a file of its own"
        )
