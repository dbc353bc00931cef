"""`Rows`: the mutable intermediate form between a format's reader and a `Log`."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cmacrt.logs.log import SIGNALS, Array, Stamps, Torque

_ROW_FIELDS = ("time", "stamps", "receive_time", "receive_stamps", "episode_indices")


@dataclass(eq=False)
class Rows:
    """Any of the signals, each (rows, joints). NaN is a missing value, and infinity an unreadable one."""

    format: str
    joints: tuple[str, ...]
    signals: dict[str, Array]
    time: Array | None = None  # s
    stamps: Stamps | None = None  # `time` in exact ns
    receive_time: Array | None = None  # s, on the recorder's clock, where `time` is a header stamp
    receive_stamps: Stamps | None = None  # `receive_time` in exact ns
    episode_indices: Array | None = None
    recording_version: int | None = None
    nominal_rate: float | None = None  # Hz
    torque: Torque = Torque.UNKNOWN
    torque_advice: str = ""
    has_joint_names: bool = True  # False where the file only numbers its joints
    has_angle_unit: bool = False
    has_time_unit: bool = False
    left_out: Counter[str] = field(default_factory=Counter)
    first_unreadable: str | None = None  # a description, for the error message
    sources: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    applied_options: set[str] = field(default_factory=set)

    def __len__(self) -> int:
        return len(self.primary_values)

    @property
    def primary_signal(self) -> str:
        """The signal that every row must have: q, except in a file that holds only other signals of a run."""
        return next(name for name in SIGNALS if name in self.signals)

    @property
    def primary_values(self) -> Array:
        return self.signals[self.primary_signal]

    @property
    def clock(self) -> NDArray[Any]:
        """`stamps` if there are any, or else `time`."""
        clock = self.time if self.stamps is None else self.stamps
        assert clock is not None
        return clock

    @property
    def source(self) -> str:
        if len(self.sources) > 3:
            return f"{self.sources[0]} + {len(self.sources) - 1} more files"
        return " + ".join(self.sources)

    def copy_rows(self, indices: NDArray[Any]) -> Rows:
        """The rows at `indices`, with no count of dropped rows."""
        subset = replace(self, signals=dict(self.signals), left_out=Counter())
        subset.keep_rows(indices)
        return subset

    def keep_rows(self, indices: NDArray[Any]) -> None:
        for name in self.signals:  # one at a time, so that a long log is never in memory twice
            self.signals[name] = self.signals[name][indices]
        for name in _ROW_FIELDS:
            if (values := getattr(self, name)) is not None:
                setattr(self, name, values[indices])

    def drop_rows(self, masks_by_reason: dict[str, NDArray[np.bool_]]) -> None:
        """Drop the masked rows, and count each under the first reason that applies to it."""
        dropped = np.zeros(len(self), bool)
        for reason, mask in masks_by_reason.items():
            self.left_out[reason] += int((mask & ~dropped).sum())
            dropped |= mask
        if dropped.any():
            self.keep_rows(~dropped)

    def merge_reports(self, other: Rows) -> None:
        """Add what `other` has to report about its reading."""
        self.left_out += other.left_out
        self.sources = list(dict.fromkeys(self.sources + other.sources))
        self.notes = list(dict.fromkeys(self.notes + other.notes))
        self.applied_options = self.applied_options | other.applied_options
