"""Row validation: afterwards every row is finite, time increases strictly, and each dropped row is counted."""

import numpy as np
from numpy.typing import NDArray

from cmacrt.errors import InputError
from cmacrt.logs.log import Array
from cmacrt.logs.rows import Rows
from cmacrt.logs.time_order import sort_by_time

MAX_VALUE = 1e9  # No joint signal comes near this, in any unit.
_MIN_FILLED_FRACTION = 0.01  # A column with fewer values is absent: a corrupt row may have filled a cell.
_MAX_REPEATED_FRACTION = 0.1  # More repeats than this come from a sensor that is polled too often.
_MAX_DUPLICATED_FRACTION = 0.002  # Lines are duplicated by accident, and so rarely.


def clean_rows(rows: Rows, rate: float | None) -> None:
    """Drop and count invalid rows, and refuse a file that has many. `rate` (Hz) replaces the file's time."""
    if rate is not None and rows.time is not None:
        rows.notes.append(f"Rows are taken to be evenly spaced at {rate:g} Hz, whatever the file's own time says.")
    if rate := rate or (rows.nominal_rate if rows.time is None else None):
        _assign_time_from_rate(rows, rate)
    else:
        rows.nominal_rate = None
        _replace_constant_stamps(rows)
    _drop_invalid_rows(rows)
    if rows.time is None:
        raise InputError("it has no time. Give its rate with --rate HZ, or the column with --columns time=WHERE")
    sort_by_time(rows)


def has_constant_time(rows: Rows) -> bool:
    """Whether the publisher left its header stamps unset."""
    time = np.empty(0) if rows.time is None else rows.time[np.isfinite(rows.time)]
    return len(time) > 1 and time.min() == time.max()


def _replace_constant_stamps(rows: Rows) -> None:
    if rows.receive_time is not None and has_constant_time(rows):
        rows.notes.append("The header stamps never change, so the times of receipt are used.")
        assert rows.time is not None
        rows.time, rows.stamps = np.where(np.isfinite(rows.time), rows.receive_time, np.nan), rows.receive_stamps
    rows.receive_time = rows.receive_stamps = None


def _assign_time_from_rate(rows: Rows, rate: float) -> None:
    """Give each row its tick. A stale or lost sample keeps its tick; a duplicated or stray line has none."""
    is_repeat = np.arange(len(rows)) > 0
    for values in rows.signals.values():
        is_repeat[1:] &= (values[1:] == values[:-1]).all(axis=1)
    if rows.time is not None:
        is_repeat[1:] &= np.diff(rows.time) == 0
    is_repeat &= ~np.roll(is_repeat, 1) & ~np.roll(is_repeat, -1)  # An arm at rest repeats row after row.
    is_repeat &= is_repeat.mean() <= _MAX_REPEATED_FRACTION if len(rows) else False
    is_invalid = ~np.any([np.isfinite(values).any(axis=1) for values in rows.signals.values()], axis=0)
    is_unreadable = is_invalid & np.isinf(rows.primary_values).any(axis=1)

    has_tick = np.ones(len(rows), bool)
    for mask in (is_unreadable, is_invalid & ~is_unreadable):
        has_tick[mask] = _is_time_elapsed(rows.primary_values, mask, is_repeat | is_invalid)
    if is_repeat.sum() <= max(2, _MAX_DUPLICATED_FRACTION * len(rows)):
        has_tick[is_repeat] = _is_time_elapsed(rows.primary_values, is_repeat, is_repeat | is_invalid)
    rows.time = np.where(has_tick, (np.cumsum(has_tick) - 1) / rate, np.nan)
    rows.stamps = rows.receive_time = rows.receive_stamps = None
    rows.nominal_rate, rows.has_time_unit = float(rate), True
    rows.drop_rows({"repeated row": is_repeat})


def _is_time_elapsed(values: Array, mask: NDArray[np.bool_], is_skipped: NDArray[np.bool_]) -> bool:
    """Whether the rows in `mask` took time: across k of them, `values` then move k + 1 steps, and otherwise one."""
    if not mask.any():
        return False
    valid = np.flatnonzero(~is_skipped)
    skipped_counts = np.diff(valid) - 1
    steps = np.nansum(np.abs(np.diff(values[valid].clip(-MAX_VALUE, MAX_VALUE), axis=0)), axis=1)
    across = np.flatnonzero(mask[valid[:-1] + 1])
    adjacent = np.flatnonzero(skipped_counts == 0)
    if not len(across) or not len(adjacent):
        return False
    expected_steps = np.interp(across, adjacent, steps[adjacent])
    return bool(steps[across].sum() > (expected_steps * (1 + skipped_counts[across] / 2)).sum())


def _drop_invalid_rows(rows: Rows) -> None:
    row_count, primary = len(rows), rows.primary_signal
    is_unreadable, is_incomplete, is_empty = (np.full(row_count, value) for value in (False, False, True))
    for name, values in list(rows.signals.items()):
        if row_count and values.min() > -MAX_VALUE and values.max() < MAX_VALUE:
            is_empty[:] = False
            continue
        is_missing = np.isnan(values)
        is_unreadable |= ((values > MAX_VALUE) | (values < -MAX_VALUE)).any(axis=1)
        is_empty &= is_missing.all(axis=1)
        is_absent = np.isfinite(values).sum(axis=0) <= _MIN_FILLED_FRACTION * np.isfinite(rows.primary_values).sum(0)
        absent_joints = ", ".join(np.array(rows.joints)[is_absent])
        if name == primary:
            if is_absent.any() and not is_absent.all() and not rows.first_unreadable:
                raise InputError(f"it has no {name} for {absent_joints}. Choose other joints with --joints")
        elif is_absent.all():
            del rows.signals[name]
            continue
        elif is_absent.any():
            values[:, is_absent] = np.nan
            rows.notes.append(f"There is no {name} for {absent_joints}.")
        is_incomplete |= (is_missing if name == primary else is_missing[:, ~is_absent]).any(axis=1)

    lacks_time = np.zeros(row_count, bool) if rows.time is None else ~np.isfinite(rows.time)
    if (lacks_time | is_empty | is_unreadable).all() and not (is_empty | is_unreadable).all():
        raise InputError("its time column holds no numbers. Give --columns time=WHERE, or its rate with --rate HZ")
    rows.drop_rows(
        {
            "blank": is_empty & (lacks_time | (rows.time is None)),
            "unreadable": is_unreadable,
            "for other topics or joints": is_empty & (rows.nominal_rate is None),
            "missing a value": is_incomplete | lacks_time,
        }
    )

    kept_count, unreadable_count = len(rows), rows.left_out["unreadable"]
    if unreadable_count > max(0.1 * kept_count, min(20, kept_count)):
        raise InputError(
            f"{unreadable_count:,} of its {unreadable_count + kept_count:,} rows are unreadable, such as "
            f"{rows.first_unreadable or f'a value over {MAX_VALUE:g}'}"
        )
    if not kept_count:
        raise InputError(
            "no row has every signal of every joint. Choose fewer joints with --joints"
            if is_incomplete.any() and not is_empty.all()
            else "it has no rows"
        )
