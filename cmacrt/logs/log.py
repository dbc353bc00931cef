"""`Log`: the joint signals of one run, whatever format they were read from."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cmacrt.errors import InputError

Array = NDArray[np.float64]
Stamps = NDArray[np.int64]
SIGNALS = ("q", "qd", "qdd", "tau")
_MIN_GAP_S = 0.01
_GAP_STEP_RATIO = 3.5  # up to two dropped samples, with jitter, are not a gap


class Torque(StrEnum):
    """What a log's effort is. It comes from the format or from the user, and is never guessed."""

    WITH_GRAVITY = "with-gravity"
    WITHOUT_GRAVITY = "without-gravity"
    CURRENT = "current"
    UNKNOWN = "unknown"


# The last column of a CSV recording. Its heading gives the kind of torque, and its cells the format version.
RECORDING_HEADINGS = {Torque.WITH_GRAVITY: "cmacrt_with_gravity", Torque.WITHOUT_GRAVITY: "cmacrt_without_gravity"}
RECORDING_VERSION = 2


def check_recording_version(version: str | None) -> None:
    if version not in [str(number) for number in range(1, RECORDING_VERSION + 1)]:
        raise InputError(
            f"it comes from a newer cmacrt: its format version is {version}, and this one reads up to "
            f"{RECORDING_VERSION}; upgrade cmacrt"
        )


@dataclass(frozen=True, eq=False)
class Log:
    """An arm's signals, in strictly increasing time. Each is (rows, joints), in rad or m, s, and N m or N.

    A signal that the file lacks is None, and one that only some joints lack is NaN throughout their columns.
    Every other value is finite. `log[a:b]` selects rows.
    """

    joints: tuple[str, ...]
    time: Array  # (rows,) s, on the file's own clock
    q: Array
    qd: Array | None = None
    qdd: Array | None = None
    tau: Array | None = None
    torque: Torque = Torque.UNKNOWN
    stamps: Stamps | None = None  # `time` in exact nanoseconds, where the file has them
    source: str = "the log"
    format: str = "arrays"
    left_out: dict[str, int] = field(default_factory=dict)  # the number of dropped rows, by reason
    notes: tuple[str, ...] = ()  # messages for the user about how the file was read
    recording_version: int | None = None  # of a CSV recording
    nominal_rate: float | None = None  # Hz, where `time` was computed from a rate
    torque_scale: dict[str, float] = field(default_factory=dict)  # by joint: the --torque-scale already applied
    torque_advice: str = ""  # how to select another torque signal in this format
    enforce_checks: bool = True  # False if a failed consistency check is a note, not an error

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: slice | NDArray[Any]) -> Log:
        stamps = None if self.stamps is None else self.stamps[rows]
        signals: dict[str, Any] = {name: values[rows] for name, values in self.signals.items()}
        nominal_rate = self.nominal_rate if isinstance(rows, slice) and rows.step in (None, 1) else None
        return replace(self, time=self.time[rows], stamps=stamps, nominal_rate=nominal_rate, **signals)

    @property
    def signals(self) -> dict[str, Array]:
        """Those of q, qd, qdd and tau that the log has."""
        return {name: values for name in SIGNALS if (values := getattr(self, name)) is not None}

    @property
    def elapsed(self) -> Array:
        """Seconds since the first row. Use it for differences: a float64 Unix time resolves only 0.2 µs."""
        return self.time - self.time[0] if self.stamps is None else (self.stamps - self.stamps[0]) / 1e9

    @property
    def rate(self) -> float:
        """The sample rate in Hz, excluding gaps."""
        return self.nominal_rate or compute_rate(self.elapsed)

    def select(self, joints: Sequence[str]) -> Log:
        """A Log of `joints`, in that order."""
        if tuple(joints) == self.joints:
            return self
        columns = find_joints(joints, self.joints, self.source)
        signals: dict[str, Any] = {name: values.take(columns, axis=1) for name, values in self.signals.items()}
        return replace(self, joints=tuple(joints), **signals)


def compute_max_time_step(steps: Array) -> float:
    """The longest of the time `steps` (s) that is not a gap."""
    return max(_GAP_STEP_RATIO * float(np.quantile(steps, 0.9, method="lower")), _MIN_GAP_S) if len(steps) else 0.0


def compute_rate(time: Array) -> float:
    """The mean sample rate of `time` (s) in Hz, excluding gaps."""
    steps = np.diff(time)
    return float(1 / steps[steps <= compute_max_time_step(steps)].mean()) if len(steps) else float("nan")


def find_joint(name: str, joints: Sequence[str]) -> int | None:
    """The index of `name` in `joints`. Case matters only where it distinguishes two joints."""
    if name in joints:
        return joints.index(name)
    matches = [index for index, joint in enumerate(joints) if joint.casefold() == name.casefold()]
    return matches[0] if len(matches) == 1 else None


def find_joints(names: Sequence[str], joints: Sequence[str], source: str) -> list[int]:
    """The index of each of `names` in `joints`, which are those of the file `source`."""
    found = {name: find_joint(name, joints) for name in names}
    if missing := [name for name, index in found.items() if index is None]:
        raise InputError(
            f"{source} has no joint named {', '.join(missing)}; its joints are {', '.join(joints)}. "
            "Joints are matched by name: choose them with --joints, or rename them there as LOG_NAME=NEW_NAME"
        )
    columns = [index for index in found.values() if index is not None]
    if len(set(columns)) < len(names):
        raise InputError(f"a joint is named twice in {', '.join(names)}")
    return columns
