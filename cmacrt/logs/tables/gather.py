"""From blocks of a table's columns to `Rows`: the part that text, Parquet and array files share."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import DTypeLike, NDArray

from cmacrt.errors import InputError
from cmacrt.logs.join import resample_signal
from cmacrt.logs.log import Array, Stamps, Torque
from cmacrt.logs.options import NANOSECONDS_PER_UNIT, ReadOptions
from cmacrt.logs.rows import Rows
from cmacrt.logs.tables.layouts import Layout, TimeColumns

_RADIANS_PER_UNIT = dict.fromkeys(("deg", "degree", "degrees", "°"), math.pi / 180) | {"rad": 1.0, "radians": 1.0}
_SI_FACTORS = _RADIANS_PER_UNIT | dict.fromkeys(("mrad", "mm", "ma", "mnm", "mn m"), 1e-3) | {"rpm": math.tau / 60}
_MAX_SECONDS = 9e9  # the range of int64 nanoseconds
_MAX_FLOAT_SECONDS = 1e6  # Beyond this, a float64 no longer resolves a nanosecond.


class _GrowingArray:
    """Grows in place, where concatenating the blocks would hold a long log twice."""

    def __init__(self, *row_shape: int, dtype: DTypeLike = float) -> None:
        self.values = np.empty((0, *row_shape), dtype)

    def append_rows(self, rows: NDArray[Any]) -> None:
        start = len(self.values)
        self.values.resize((start + len(rows), *self.values.shape[1:]), refcheck=False)
        self.values[start:] = rows


def gather_rows(layout: Layout, blocks: Iterable[pl.DataFrame], options: ReadOptions) -> Rows:
    """The rows of a table. A block's columns are named by their index, and an infinite value is an unreadable one."""
    clock, joint_count = layout.clock, len(layout.joints)
    signals = {signal: _GrowingArray(joint_count) for signal in layout.signals}
    time, stamps, receive_time, episodes = (
        _GrowingArray(),
        _GrowingArray(dtype=np.int64),
        _GrowingArray(),
        _GrowingArray(),
    )
    has_stamps = has_dates = False
    for block in blocks:
        if layout.episode is not None and options.episodes:
            block = block.filter(options.select_episodes(_get_floats(block, layout.episode)))
        if clock.time is not None:
            column = _parse_dates(block[str(clock.time)])
            block_time, block_stamps = _convert_time(column, block, clock)
            has_dates |= column.dtype.is_temporal()
            has_stamps |= block_stamps is not None
            time.append_rows(block_time)
            stamps.append_rows(_round_to_stamps(block_time) if block_stamps is None else block_stamps)
        for target, column_index in ((receive_time, clock.receive_time), (episodes, layout.episode)):
            if column_index is not None:
                target.append_rows(_get_floats(block, column_index))
        for signal, columns in layout.signals.items():
            signals[signal].append_rows(np.column_stack([_get_floats(block, column) for column in columns]))
    if "episodes" in options.applied and not len(episodes.values):
        raise InputError("it has none of the episodes that --episodes selects")
    if clock.time is not None and not has_dates and options.rate is None:
        options.applied.add("time_unit")
    rows = Rows(
        layout.format,
        layout.joints,
        {signal: array.values for signal, array in signals.items()},
        time=None if clock.time is None else time.values,
        stamps=stamps.values if has_stamps else None,
        receive_time=None if clock.receive_time is None else receive_time.values,
        episode_indices=None if layout.episode is None else episodes.values,
        torque=layout.torque,
        torque_advice=layout.torque_advice,
        has_joint_names=layout.has_joint_names,
        has_time_unit=has_dates or clock.unit is not None,
    )
    _apply_heading_units(rows, layout)
    _align_interleaved_signals(rows)
    return rows


def _get_floats(block: pl.DataFrame, column: int | None) -> Array:
    return np.full(len(block), np.nan) if column is None else block[str(column)].cast(pl.Float64).to_numpy()


def _round_to_stamps(time: Array) -> Stamps:
    return np.round(np.where(np.abs(time) < _MAX_SECONDS, time, 0) * 1e9).astype(np.int64)


def _parse_dates(column: pl.Series) -> pl.Series:
    if column.dtype == pl.String and column.str.contains(r"^\d{4}-\d\d-\d\d[T ]\d\d:").any():
        return column.str.to_datetime(time_unit="ns", time_zone="UTC", strict=False)
    return column


def _convert_time(column: pl.Series, block: pl.DataFrame, clock: TimeColumns) -> tuple[Array, Stamps | None]:
    """The times of a block in s, and in exact ns where a float would lose precision."""
    nanoseconds_per_unit = NANOSECONDS_PER_UNIT[clock.unit or "s"]
    if column.dtype.is_temporal():
        column = column.dt.total_nanoseconds() if column.dtype == pl.Duration else column.dt.epoch("ns")
        nanoseconds_per_unit = 1
    time = column.cast(pl.Float64, strict=False).to_numpy() / (10**9 / nanoseconds_per_unit)
    needs_stamps = (
        nanoseconds_per_unit == 1 or clock.nanoseconds is not None or (np.abs(time) > _MAX_FLOAT_SECONDS).any()
    )
    if not needs_stamps or column.dtype.is_float() or 2 * (np.abs(time) > _MAX_SECONDS).sum() > len(time):
        return (time if clock.nanoseconds is None else time + _get_floats(block, clock.nanoseconds) / 1e9), None
    exact = (column.cast(pl.Decimal(38, 9), strict=False).clip(-(10**19), 10**19) * nanoseconds_per_unit).round()
    stamps = exact.cast(pl.Int64, strict=False)
    if clock.nanoseconds is not None:
        stamps += block[str(clock.nanoseconds)].cast(pl.Int64, strict=False)
    return stamps.cast(pl.Float64).to_numpy() / 1e9, stamps.fill_null(0).to_numpy()


def _apply_heading_units(rows: Rows, layout: Layout) -> None:
    """Convert the columns whose heading states a unit, as in `q_elbow (deg)`."""
    converted_units = set()
    for signal, columns in layout.signals.items():
        for joint, column in enumerate(columns):
            unit = "" if column is None else layout.units.get(column, "")
            numerator = unit.partition("/")[0].strip()
            rows.has_angle_unit |= signal == "q" and numerator in _SI_FACTORS
            if _SI_FACTORS.get(numerator, 1.0) != 1.0:
                rows.signals[signal][:, joint] *= _SI_FACTORS[numerator]
                converted_units.add(unit)
            if signal == "tau" and numerator in ("a", "ma"):
                rows.torque = Torque.CURRENT
    if converted_units:
        rows.notes.append(f"Converted from {', '.join(sorted(converted_units))}, as the header says.")


def _align_interleaved_signals(rows: Rows) -> None:
    """Resample at the positions' rows a signal that has rows of its own, as another topic has in PlotJuggler."""
    time = rows.time if rows.receive_time is None else rows.receive_time
    if time is None or not np.isnan(rows.primary_values[:, 0]).any():
        return
    has_primary = np.isfinite(rows.primary_values).any(axis=1)
    for name, values in rows.signals.items():
        has_value = np.isfinite(values).any(axis=1)
        if (has_value & has_primary).sum() < min(has_value.sum(), has_primary.sum()) / 2:
            resampled = resample_signal(time, values, time[has_primary], is_command=name == "tau")
            values[:], values[has_primary] = np.nan, resampled
            rows.notes.append(f"{name} has rows of its own, and is resampled at the times of the positions.")
