"""Logs as supervised samples, (q, qd, qdd) -> tau, split into a training set and a test set."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cmacrt.errors import InputError
from cmacrt.logs.log import Array, Log, Stamps, Torque
from cmacrt.logs.smoothing import CUTOFF_HZ, Smoother, find_segments

_MIN_ROW_COUNT = 10
_NOISE_PROBE_ROW_COUNT = 20_000
_MAX_JERK_POWER_RATIO = 0.8
_MIN_TRAVEL = 2e-3  # rad or m: a joint that stays within this shows only its encoder's noise
_ROW_FIELDS = ("time", "stamps", "q", "qd", "qdd", "tau", "raw_tau", "reliable", "segment_index")


@dataclass(frozen=True, eq=False)
class Samples:
    """A sample for each row of some logs, in their order. Signals are (rows, joints); `samples[rows]` selects rows.

    Arrays may be views of a log's own, so do not write to them.
    """

    joints: tuple[str, ...]
    time: Array  # (rows,) s, on each file's own clock
    stamps: Stamps | None  # the same in exact nanoseconds, if every log has them
    q: Array
    qd: Array
    qdd: Array
    tau: Array  # to learn from: filtered as the derived signals are, if there are any
    raw_tau: Array  # to score against: as logged, and NaN where a test log has none
    reliable: NDArray[np.bool_]  # (rows,) False beside an end or a gap, where derived signals are extrapolated
    segment_index: NDArray[np.int32]  # (rows,) increases by one at each gap and each new log
    wraps: NDArray[np.bool_]  # (joints,) True where the logged angle jumps by a full turn
    rate: float  # Hz, of the first log
    torque: Torque
    derived: tuple[str, ...]  # those of "qd" and "qdd" that were not supplied
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: slice | NDArray[Any]) -> Samples:
        return replace(self, **{name: part[rows] for name in _ROW_FIELDS if (part := getattr(self, name)) is not None})

    @property
    def x(self) -> Array:
        """q, qd and qdd side by side: a new (rows, 3 × joints) array."""
        return np.hstack([self.q, self.qd, self.qdd])


def make_samples(log: Log, cutoff: float = CUTOFF_HZ) -> Samples:
    """A sample for each row. A missing qd or qdd is derived, never across a gap, with a low-pass at `cutoff` Hz.

    Then tau and a supplied qd pass the same filter. A log that supplies both derivatives is used as it is.
    """
    time = log.elapsed
    segments = find_segments(time)
    absent = np.broadcast_to(np.nan, log.q.shape)
    qd, qdd, raw_tau = (absent if signal is None else signal for signal in (log.qd, log.qdd, log.tau))
    lacks_qd, lacks_qdd = np.isnan(qd[0]), np.isnan(qdd[0])
    derived = tuple(name for name, lacks in (("qd", lacks_qd), ("qdd", lacks_qdd)) if lacks.any())
    tau, reliable = raw_tau, np.ones(len(log), bool)

    if derived:
        use_positions = lacks_qd | (lacks_qdd & _find_noisy_velocities(log, segments, cutoff))
        qd, qdd, tau = qd.copy(), qdd.copy(), raw_tau.copy()
        for rows in segments:
            smooth = Smoother(time[rows], cutoff)
            reliable[rows] = np.minimum(time[rows] - time[rows][0], time[rows][-1] - time[rows]) >= smooth.margin
            for joint in range(len(log.joints)):
                tau[rows, joint] = smooth(raw_tau[rows, joint])
                source, order = (np.unwrap(log.q[rows, joint]), 1) if use_positions[joint] else (qd[rows, joint], 0)
                if lacks_qdd[joint]:
                    qdd[rows, joint] = smooth(source, order + 1)
                if lacks_qd[joint] or lacks_qdd[joint]:
                    qd[rows, joint] = smooth(source, order)

    segment_lengths = [rows.stop - rows.start for rows in segments]
    segment_index = np.repeat(np.arange(len(segments), dtype=np.int32), segment_lengths)
    is_contiguous = np.diff(segment_index) == 0
    wraps = np.array([(is_contiguous & (np.abs(np.abs(np.diff(q)) - 2 * np.pi) < 1)).any() for q in log.q.T])
    return Samples(
        log.joints, log.time, log.stamps, log.q, qd, qdd, tau, raw_tau, reliable, segment_index, wraps,
        log.rate, log.torque, derived,
    )  # fmt: skip


def _find_noisy_velocities(log: Log, segments: Sequence[slice], cutoff: float) -> NDArray[np.bool_]:
    """The joints whose acceleration is clearly less noisy if derived from q than from qd.

    The two estimates share the motion, so the one with the larger jerk has more noise in the filter's band.
    """
    rows = max(segments, key=lambda rows: rows.stop - rows.start)
    middle = (rows.start + rows.stop) // 2
    probe = log[max(rows.start, middle - _NOISE_PROBE_ROW_COUNT // 2) : rows.stop][:_NOISE_PROBE_ROW_COUNT]
    # In a slow log, the second difference attenuates the motion itself, which would pass for less noise.
    if probe.qd is None or len(probe) < _MIN_ROW_COUNT or probe.rate < 4 * cutoff:
        return np.zeros(len(log.joints), bool)
    smooth = Smoother(probe.elapsed, cutoff)
    edge = len(probe) // 10
    from_q, from_qd = (
        np.square(np.diff(acceleration[edge:-edge], axis=0)).mean(axis=0)
        for acceleration in (smooth(np.unwrap(probe.q, axis=0), 2), smooth(probe.qd, 1))
    )
    return from_q < _MAX_JERK_POWER_RATIO * from_qd


def make_training_samples(
    logs: Sequence[Log], joints: Sequence[str] | None = None, cutoff: float = CUTOFF_HZ
) -> Samples:
    """Every row of `logs`, with joints matched by name. Refuses logs with nothing to learn.

    `joints` defaults to those of the first log that have an effort.
    """
    if not logs:
        raise InputError("no log to learn from")
    names = tuple(joints or _list_joints_with_effort(logs[0]))
    selected = [log.select(names) for log in logs]
    for log in selected:
        _require_effort(log)
    samples = _concatenate_samples([make_samples(log, cutoff) for log in selected])
    if samples.reliable.sum() < _MIN_ROW_COUNT:
        raise InputError(
            f"{logs[0].source} is too short to learn from: {samples.reliable.sum()} usable rows, "
            f"and at least {_MIN_ROW_COUNT} are needed"
        )
    _require_motion(selected)
    dropped = [] if joints else [name for name in logs[0].joints if name not in names]
    notes = (f"Joints left out, as they have no effort: {', '.join(dropped)}.",) if dropped else ()
    return replace(samples, torque=_find_common_torque(logs), notes=notes)


def split_samples(
    logs: Sequence[Log], test: Log | None = None, joints: Sequence[str] | None = None, cutoff: float = CUTOFF_HZ
) -> tuple[Samples, Samples]:
    """(train, test): `logs` and `test`, or without `test`, the first four fifths of each log and the last fifth.

    Rows are split before they are filtered, so no test row reaches a training sample.
    """
    if test is None:
        split_indices = [max(1, len(log) * 4 // 5) for log in logs]
        tests = [log[index:] for log, index in zip(logs, split_indices, strict=True) if index < len(log)]
        logs = [log[:index] for log, index in zip(logs, split_indices, strict=True)]
    else:
        tests = [test]
        _find_common_torque([*logs, test])
    train = make_training_samples(logs, joints, cutoff)
    tests = [log.select(train.joints) for log in tests]
    if test is not None and any(np.array_equal(tests[0].q, log.select(train.joints).q) for log in logs):
        note = f"{test.source} is also learned from, so its error says nothing of new data."
        train = replace(train, notes=(*train.notes, note))
    return train, _concatenate_samples([make_samples(log, cutoff) for log in tests])


def _list_joints_with_effort(log: Log) -> list[str]:
    if log.tau is None or np.isnan(log.tau[0]).all():
        raise InputError(
            f"{log.source} has no effort, so there is nothing to learn. {log.torque_advice}".removesuffix(". ")
        )
    return [name for name, effort in zip(log.joints, log.tau[0], strict=True) if not np.isnan(effort)]


def _require_effort(log: Log) -> None:
    with_effort = _list_joints_with_effort(log)
    if without_effort := [name for name in log.joints if name not in with_effort]:
        raise InputError(
            f"{log.source} has no effort for {', '.join(without_effort)}: choose other joints with --joints"
        )
    if not log.signals["tau"].any():
        raise InputError(
            f"the effort in {log.source} is always 0, so there is nothing to learn. {log.torque_advice}".removesuffix(
                ". "
            )
        )


def _require_motion(logs: Sequence[Log]) -> None:
    travel = np.ptp([extreme(log.q, axis=0) for log in logs for extreme in (np.min, np.max)], axis=0).max()
    if travel < _MIN_TRAVEL:
        raise InputError(
            f"the arm in {', '.join(log.source for log in logs)} never moves in the rows to learn from (no joint "
            f"travels more than {travel * 1e3:.2g} mrad), so there is nothing to learn. "
            "Record it in motion, or choose other joints with --joints"
        )


def _find_common_torque(logs: Sequence[Log]) -> Torque:
    """Unknown if any log's is. Two kinds that are known to differ cannot be mixed."""
    sources = {log.torque: log.source for log in logs}
    known = [f"{source} is {kind}" for kind, source in sources.items() if kind != Torque.UNKNOWN]
    if len(known) > 1:
        raise InputError(f"these logs hold different kinds of torque: {', and '.join(known)}. See --torque")
    return Torque.UNKNOWN if Torque.UNKNOWN in sources else logs[0].torque


def _concatenate_samples(parts: Sequence[Samples]) -> Samples:
    if len(parts) == 1:
        return parts[0]
    offsets = np.cumsum([0, *(part.segment_index[-1] + 1 for part in parts[:-1])], dtype=np.int32)
    parts = [
        replace(part, segment_index=part.segment_index + offset) for part, offset in zip(parts, offsets, strict=True)
    ]
    joined: dict[str, Any] = {}
    for name in _ROW_FIELDS:
        arrays = [getattr(part, name) for part in parts]
        joined[name] = None if any(array is None for array in arrays) else np.concatenate(arrays)
    derived = tuple(sorted({name for part in parts for name in part.derived}))
    return replace(parts[0], wraps=np.any([part.wraps for part in parts], axis=0), derived=derived, **joined)
