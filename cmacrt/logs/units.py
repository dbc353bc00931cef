"""A log's units and kind of torque: applied where the user or the format states them, and otherwise checked."""

from dataclasses import replace

import numpy as np

from cmacrt.errors import InputError
from cmacrt.logs.log import Log, Torque, compute_rate
from cmacrt.logs.options import NANOSECONDS_PER_UNIT, ReadOptions
from cmacrt.logs.rows import Rows
from cmacrt.logs.signal_check import add_note, report_inconsistency

_MIN_RATE_HZ, _MAX_RATE_HZ = 8.0, 8000.0  # A factor of 1000 apart, so that exactly one time unit fits.
_MAX_RADIANS = 2 * np.pi + 0.5  # One turn each way is the widest range of a joint with limits.
_MAX_SPEED = 15.0  # rad/s, as the 95th percentile
_PROBE_ROW_COUNT = 50_000


def check_time_unit(rows: Rows) -> None:
    """Refuse a time column whose sample rate is implausible if it is in seconds."""
    assert rows.time is not None
    if _MIN_RATE_HZ <= (rate := compute_rate(rows.time)) <= 10 * _MAX_RATE_HZ:
        return
    units = [unit for unit, size in NANOSECONDS_PER_UNIT.items() if _MIN_RATE_HZ <= rate * 1e9 / size < _MAX_RATE_HZ]
    advice = f"--time-unit {units[0]} (or s, if that is right)" if units else "--time-unit s if that is right"
    raise InputError(
        f"its rows seem to be {1 / rate:.3g} s apart, and logs run from 10 Hz to 5 kHz. "
        f"Give {advice}, or its rate with --rate HZ"
    )


def apply_angle_unit(log: Log, degrees: bool | None) -> Log:
    """Convert degrees in place. If `degrees` is None, check that the angles are plausible as radians."""
    if degrees is None:
        return _check_radians(log)
    for name, values in log.signals.items():
        if degrees and name != "tau":
            np.radians(values, out=values)
    return log


def _check_radians(log: Log) -> Log:
    rows = np.arange(0, len(log) - 1, max(1, len(log) // _PROBE_ROW_COUNT))
    extents = np.quantile(np.abs(log.q[rows + 1]), 0.99, axis=0)
    is_large = extents > _MAX_RADIANS
    if not is_large.any():
        return log
    largest = f"{log.joints[extents.argmax()]} reaches {extents.max():.4g}"
    speeds = np.abs(log.q[rows + 1] - log.q[rows]) / np.diff(log.elapsed)[rows, None]
    if is_large.mean() >= 0.5 or (is_large & (np.quantile(speeds, 0.95, axis=0) > _MAX_SPEED)).any():
        message = f"its angles look like degrees ({largest}). Give --degrees, or --radians if they are not"
        return report_inconsistency(log, message, has_override=True)
    return add_note(log, f"{largest}, which is read as radians. If the angles are degrees, give --degrees.")


def apply_torque_options(log: Log, options: ReadOptions) -> Log:
    """Scale the torque in place, and set its kind."""
    if log.tau is None:
        return log if options.torque == Torque.UNKNOWN else replace(log, torque=options.torque)
    kind, stated_kind = log.torque, options.torque
    for flag, factors in ("--torque-constants", options.torque_constants), ("--torque-scale", options.torque_scale):
        if len(factors) not in (0, 1, len(log.joints)):
            raise InputError(f"{flag} has {len(factors)} values. Give one, or one for each of {', '.join(log.joints)}")
        if factors:
            np.multiply(log.tau, factors, out=log.tau)
    if options.torque_constants:
        if kind not in (Torque.CURRENT, Torque.UNKNOWN):
            raise InputError("it holds torque already, so leave out --torque-constants. --torque-scale scales a torque")
        if Torque.CURRENT in (kind, stated_kind):  # The motors carry the arm's weight, whatever commands them.
            kind = Torque.WITH_GRAVITY
            stated_kind = Torque.UNKNOWN if stated_kind == Torque.CURRENT else stated_kind
    if Torque.UNKNOWN not in (kind, stated_kind) and stated_kind != kind:
        advice = "Give --torque-constants to convert it to torque" if kind == Torque.CURRENT else "Leave that out"
        raise InputError(f"its kind of torque is {kind}, but --torque says {stated_kind}. {advice}")
    scales = np.broadcast_to(options.torque_scale or 1.0, len(log.joints)).tolist()
    torque_scale = dict(zip(log.joints, scales, strict=True)) if options.torque_scale else {}
    return replace(log, torque=stated_kind if kind == Torque.UNKNOWN else kind, torque_scale=torque_scale)
