"""The user's options for reading a log: parsed, validated, and tracked so that none is ignored silently."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cmacrt.errors import InputError
from cmacrt.logs.log import SIGNALS, Torque, find_joint, find_joints
from cmacrt.progress import Progress

NANOSECONDS_PER_UNIT = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
NO_COLUMNS = "none"  # the selector that ignores a signal
ALL_COLUMNS = ""  # the selector that remains of a bare file name: every column but the time
COLUMNS_HELP = (
    "--columns takes SIGNAL=WHERE for time, q, qd, qdd and tau: a range from 0 with its end excluded, as in "
    "time=0,q=1:8,tau=8:15, an array, as in q=positions or q=data[0:7], or names, as in q=angle_*"
)
RANGE_PATTERN = r"-?\d+|-?\d*:-?\d*(?::[1-9]\d*)?"
_NON_ARM_JOINT = re.compile(r"gripper|finger|knuckle|wheel|caster", re.IGNORECASE)

Columns = str | Mapping[str, str | int | slice | range]
Factors = str | float | Sequence[float]
Episodes = str | int | Sequence[int]


@dataclass(frozen=True)
class ReadOptions:
    """The keywords of `read_log` in canonical form, and what the reader of one file reports about them."""

    rate: float | None
    degrees: bool | None
    torque: Torque
    torque_constants: tuple[float, ...]
    torque_scale: tuple[float, ...]
    topic: str | None
    joints: tuple[str, ...]
    new_joint_names: dict[str, str]
    columns: dict[str, str]  # a selector for each signal
    time_unit: str | None
    episodes: tuple[range, ...]
    check: bool
    progress: Progress
    is_partial: bool = False  # Other files may hold the signals and joints that this one lacks.
    notes: list[str] = field(default_factory=list)
    applied: set[str] = field(default_factory=set)  # the options, and the signals of `columns`, that took effect
    unmatched: dict[str, str] = field(default_factory=dict)  # by signal of `columns`: why it matched nothing

    def __post_init__(self) -> None:
        if self.rate is not None and not 1e-3 <= self.rate <= 1e7:
            raise InputError(f"--rate is {self.rate}, and must be a positive sample rate in Hz, such as 1000")
        if self.time_unit not in (None, *NANOSECONDS_PER_UNIT):
            raise InputError(f"--time-unit is {self.time_unit!r}, and must be one of {', '.join(NANOSECONDS_PER_UNIT)}")

    def bind_file(self, path: Path, paths: Sequence[Path], progress: Progress) -> ReadOptions:
        """The options for `path`, one of `paths`. A selector `FILE` or `FILE:WHERE` applies to that file alone."""
        columns, own_file_signals = {}, set()
        for signal, selector in self.columns.items():
            file_pattern, _, rest = selector.partition(":")
            if not any(_match_file(other, file_pattern) for other in paths):
                columns[signal] = selector
            elif _match_file(path, file_pattern):
                columns[signal] = rest
                own_file_signals.add(signal)
            elif signal != "time":
                columns[signal] = NO_COLUMNS
        if any(columns[signal] == ALL_COLUMNS for signal in own_file_signals):
            columns = dict.fromkeys(SIGNALS, NO_COLUMNS) | columns
        return replace(
            self, columns=columns, progress=progress, is_partial=len(paths) > 1, notes=[], applied=set(), unmatched={}
        )

    def report_unmatched(self, signal: str, message: str) -> None:
        """Raise `message`, or defer it if another file may match the selector of `signal`."""
        if not self.is_partial:
            raise InputError(message)
        self.unmatched[signal] = message

    def select_joints(self, available: Sequence[str]) -> dict[str, int]:
        """The joints to read, with their indices in `available`: those requested, or all but grippers and wheels."""
        if self.joints:
            present = [name for name in self.joints if find_joint(name, available) is not None]
            names = present if self.is_partial and present else self.joints
            return dict(zip(names, find_joints(names, available, "it"), strict=True))
        arm_joints = [name for name in available if not _NON_ARM_JOINT.search(name)] or available
        if other_joints := [name for name in available if name not in arm_joints]:
            self.notes.append(f"Left out as grippers or wheels: {', '.join(other_joints)}. --joints selects others.")
        return {name: available.index(name) for name in arm_joints}

    def name_joints(self, count: int, default_names: Sequence[str] = ()) -> list[str]:
        """Names for `count` joints that the file only numbers."""
        names = list(default_names) if len(default_names) == count else [f"joint{index + 1}" for index in range(count)]
        if len(self.joints) == count and not {name.lower() for name in self.joints} <= set(names):
            self.notes.append("The file only numbers its joints, so they take the given names in order.")
            return list(self.joints)
        return names

    def select_topic(self, topics: Sequence[str]) -> str:
        """The requested one of the joint `topics`, or else the only one."""
        matches = [topic for topic in topics if self.topic is None or is_same_topic(self.topic, topic)]
        if len(matches) != 1:
            problem = f"no joint topic named {self.topic}" if self.topic else "more than one joint topic"
            raise InputError(f"it has {problem}. Choose with --topic from {', '.join(sorted(topics))}")
        self.applied.add("topic")
        return matches[0]

    def select_episodes(self, episode_indices: NDArray[Any]) -> NDArray[np.bool_]:
        """A mask of the `episode_indices` that --episodes selects."""
        self.applied.add("episodes")
        masks = [(episode_indices >= span.start) & (episode_indices < span.stop) for span in self.episodes]
        return np.any(masks, axis=0)


def is_same_topic(first: str, second: str) -> bool:
    return first.strip("/") == second.strip("/")


def _match_file(path: Path, pattern: str) -> bool:
    """A pattern must end in the file's suffix, so that `q=*` remains a pattern for headings."""
    is_literal = Path(pattern) in (path, Path(path.name))
    return bool(path.suffix) and (is_literal or (pattern.endswith(path.suffix) and fnmatchcase(path.name, pattern)))


def apply_range[T](items: Sequence[T], text: str) -> list[T] | None:
    """The `items` that an index or a slice in `text` selects. None if it reaches past their end.

    >>> apply_range("abcd", "1:3"), apply_range("abcd", "-1"), apply_range("abcd", "2:5")
    (['b', 'c'], ['d'], None)
    """
    bounds = [int(bound) if bound else None for bound in text.split(":")]
    if len(bounds) == 1:
        return [items[int(text)]] if -len(items) <= int(text) < len(items) else None
    return None if any(abs(bound or 0) > len(items) for bound in bounds[:2]) else list(items[slice(*bounds)])


def parse_torque(torque: str | None) -> Torque:
    try:
        return Torque((torque or "unknown").lower().replace("_", "-").replace(" ", "-"))
    except ValueError:
        raise InputError(f"--torque is {torque!r}, and must be one of {', '.join(Torque)}") from None


def _split_list(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def parse_joints(joints: str | Sequence[str] | None) -> tuple[tuple[str, ...], dict[str, str]]:
    """The log's names of the joints to read, and the new names of some.

    >>> parse_joints("fer_joint1=joint1, joint2")
    (('fer_joint1', 'joint2'), {'fer_joint1': 'joint1'})
    """
    if not isinstance(joints, str):  # A sequence holds literal names, such as a config's.
        return () if joints is None else tuple(joints), {}
    pairs = [[name.strip() for name in joint.split("=", 1)] for joint in _split_list(joints)]
    if not all(all(pair) for pair in pairs) or len({pair[-1] for pair in pairs}) < len({pair[0] for pair in pairs}):
        raise InputError(f"--joints is {joints}: rename a joint as LOG_NAME=NEW_NAME, and give each a name of its own")
    if len({pair[0] for pair in pairs}) < len(pairs):
        raise InputError(f"--joints is {joints}: a joint is named twice")
    return tuple(pair[0] for pair in pairs), {pair[0]: pair[1] for pair in pairs if len(pair) == 2}


def parse_factors(factors: Factors | None, flag: str) -> tuple[float, ...]:
    """The nonzero numbers of the option `flag`."""
    if factors is None:
        return ()
    try:
        values = tuple(map(float, _split_list(factors) if isinstance(factors, str) else np.atleast_1d(factors)))
    except ValueError:
        values = (math.nan,)
    if not all(0 < abs(value) < 1e9 for value in values):
        raise InputError(f"{flag} is {factors}, and must be one nonzero number, or one for each joint")
    return values


def parse_episodes(episodes: Episodes | None) -> tuple[range, ...]:
    """
    >>> parse_episodes("3, 10:12")
    (range(3, 4), range(10, 12))
    """
    if episodes is None:
        return ()
    spans = []
    for item in _split_list(episodes) if isinstance(episodes, str) else map(str, np.atleast_1d(episodes)):
        if not re.fullmatch(r"\d{1,9}|\d{0,9}:\d{0,9}", item):
            raise InputError(f"--episodes is {episodes}, and must be numbers or ranges, such as 0:10,12")
        start, colon, stop = item.partition(":")
        spans.append(range(int(start or 0), int(stop or 2**62) if colon else int(start) + 1))
    return tuple(spans)


def parse_columns(columns: Columns | None) -> dict[str, str]:
    """
    >>> parse_columns("time=0, q=1:8"), parse_columns({"tau": slice(8, 15)})
    ({'time': '0', 'q': '1:8'}, {'tau': '8:15'})
    """
    if isinstance(columns, str):
        pairs = [part.partition("=")[::2] for part in re.split(r"[,\s]+(?=\w+\s*=)", columns.strip(", "))]
    else:
        pairs = [(signal, _format_selector(selector)) for signal, selector in (columns or {}).items()]
    parsed: dict[str, str] = {}
    for signal, selector in ((signal.strip().lower(), selector.strip()) for signal, selector in pairs):
        is_required = signal in ("time", "q")
        if signal not in ("time", *SIGNALS) or signal in parsed or selector in ("", NO_COLUMNS * is_required):
            raise InputError(f"cannot use {signal}={selector}. {COLUMNS_HELP}")
        parsed[signal] = selector
    return parsed


def _format_selector(selector: str | int | slice | range) -> str:
    if not isinstance(selector, slice | range):
        return str(selector)
    bounds = (selector.start, selector.stop, selector.step)
    return ":".join("" if bound is None else str(bound) for bound in bounds).removesuffix(":")
