"""Which column of a table holds which signal of which joint, from its headings and the user's --columns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from cmacrt.errors import InputError
from cmacrt.logs.log import SIGNALS, Torque, find_joint
from cmacrt.logs.options import ALL_COLUMNS, COLUMNS_HELP, NANOSECONDS_PER_UNIT, NO_COLUMNS, ReadOptions
from cmacrt.logs.tables.headings import Headings
from cmacrt.logs.tables.known_formats import OWN_TABLE, TableFormat, detect_format

EPISODE_HEADING = "episode_index"
_TIME_HEADINGS = ("time", "timestamp", "times", "timestamps", "stamp", "t", "__time")
_GROUP_PREFIX = re.compile(r"[^*\[]+[./]")
_LEROBOT_SUFFIX = ".pos"

ColumnsByJoint = dict[str, int]


@dataclass(frozen=True)
class TimeColumns:
    time: int | None
    unit: str | None  # None if neither the user nor the file states it
    nanoseconds: int | None = None  # added to `time`
    receive_time: int | None = None  # s, where `time` is a header stamp


@dataclass(frozen=True)
class Layout:
    """Where a table holds a log. Columns count from 0."""

    format: str
    joints: tuple[str, ...]
    has_joint_names: bool
    signals: dict[str, list[int | None]]  # a column for each joint, or None where it lacks the signal
    clock: TimeColumns
    episode: int | None
    torque: Torque
    torque_advice: str
    units: dict[int, str]  # as the headings state them

    @property
    def value_columns(self) -> list[int]:
        """Every column that is read as plain numbers: all but the time."""
        columns = [column for signal in self.signals.values() for column in signal]
        columns += [self.clock.nanoseconds, self.clock.receive_time, self.episode]
        return [column for column in columns if column is not None]

    @property
    def used_columns(self) -> list[int]:
        return self.value_columns + ([] if self.clock.time is None else [self.clock.time])


def detect_layout(names: Sequence[str], options: ReadOptions, *, parse_units: bool = True) -> Layout:
    """The layout of a table with the headings `names`, which are empty strings where it has no header."""
    headings = Headings(names, parse_units=parse_units)
    table_format = detect_format(headings, options)
    clock = _find_time_columns(headings, table_format, options)
    found = {signal: _find_signal(signal, headings, table_format, clock, options) for signal in SIGNALS}
    found = {signal: columns for signal, columns in found.items() if columns}
    if "q" not in found and not (found and options.is_partial):
        raise InputError(
            next(iter(options.unmatched.values()), None)
            or f"no joint positions were found: {headings.describe_columns()}. "
            f"Name them {'time, q_<joint>, tau_<joint>' if parse_units else 'time, q, tau'}, or select them. "
            f"{COLUMNS_HELP}"
        )

    primary = next(iter(found))
    keys = list(found[primary])
    has_joint_names = not all(key.isdigit() for key in keys)
    if not has_joint_names:
        keys.sort(key=int)
        found[primary] = {key: found[primary][key] for key in keys}
    by_index = {signal for signal in found if "*" not in options.columns.get(signal, "*")}
    signals = {
        signal: _align_columns(signal, columns, primary, keys, by_index=bool(by_index & {signal, primary}))
        for signal, columns in found.items()
    }
    is_own_numbering = table_format is OWN_TABLE and primary not in options.columns and set(options.joints) <= set(keys)
    if not has_joint_names and not is_own_numbering:
        keys = options.name_joints(len(keys), table_format.joint_names)
    selected = options.select_joints(keys)
    default_torque = _match_format("tau", headings, table_format, require_unique=False)
    is_default_torque = list(found.get("tau", default_torque).values()) == list(default_torque.values())
    layout = Layout(
        "columns as given" if primary in options.columns else table_format.name,
        tuple(selected),
        has_joint_names,
        {signal: [columns[index] for index in selected.values()] for signal, columns in signals.items()},
        clock,
        headings.find_first(EPISODE_HEADING),
        table_format.torque if is_default_torque else Torque.UNKNOWN,
        f"If it is in other columns, give --columns tau=WHERE: {headings.describe_columns()}",
        headings.units,
    )
    used = layout.used_columns
    if len(set(used)) < len(used):
        repeated = next(column for column in used if used.count(column) > 1)
        advice = "SIGNAL=FILE:WHERE limits a signal to one file" if options.is_partial else COLUMNS_HELP
        raise InputError(f"column {names[repeated] or repeated} would be read as two signals. {advice}")
    return layout


def _select_columns(signal: str, headings: Headings, options: ReadOptions) -> ColumnsByJoint:
    selector = options.columns[signal]
    if columns := headings.select_columns(signal, selector):
        options.applied.add(signal)
    else:
        options.report_unmatched(
            signal, f"{signal}={selector} matches nothing: {headings.describe_columns()}. {COLUMNS_HELP}"
        )
    return columns


def _match_format(
    signal: str, headings: Headings, table_format: TableFormat, *, require_unique: bool = True
) -> ColumnsByJoint:
    if signal not in table_format.patterns:
        return {}
    columns = headings.match_pattern(table_format.patterns[signal], require_unique=require_unique)
    return {key: column for key, column in columns.items() if key.isdigit() or not table_format.is_numbered}


def _find_signal(
    signal: str, headings: Headings, table_format: TableFormat, clock: TimeColumns, options: ReadOptions
) -> ColumnsByJoint:
    selector = options.columns.get(signal)
    if selector == NO_COLUMNS:
        return {}
    if selector == ALL_COLUMNS:
        options.applied.add(signal)
        columns = [column for column in range(len(headings.names)) if column != clock.time]
        names = [headings.names[column] for column in columns]
        is_named = all(names) and not any(name.endswith("]") for name in names) and len(set(names)) == len(names)
        return dict(zip(names if is_named else map(str, range(len(columns))), columns, strict=True))
    by_joint = _select_columns(signal, headings, options) if selector else _match_format(signal, headings, table_format)
    return {key.removesuffix(_LEROBOT_SUFFIX): column for key, column in by_joint.items()}


def _find_time_columns(headings: Headings, table_format: TableFormat, options: ReadOptions) -> TimeColumns:
    selected = list(_select_columns("time", headings, options).values()) if "time" in options.columns else []
    if len(selected) > 1:
        raise InputError(f"the time must be one column, not {len(selected)}. {COLUMNS_HELP}")
    format_time = headings.find_first(*table_format.time_headings)
    time = next(iter(selected), format_time)
    if time is None:  # In a file of groups or structs, the time may be beside the positions.
        group = _GROUP_PREFIX.match(options.columns.get("q", table_format.patterns["q"]))
        time = headings.find_first(*_TIME_HEADINGS, *(group[0] + name for name in _TIME_HEADINGS if group))
    if time is None:
        return TimeColumns(None, None)
    is_format_time = time == format_time
    heading_unit = headings.units.get(time, "").replace("µ", "u").replace("seconds", "s").replace("sec", "s")
    unit = heading_unit if heading_unit in NANOSECONDS_PER_UNIT else None
    if is_format_time or not table_format.time_headings:
        unit = unit or table_format.time_unit
    return TimeColumns(
        time,
        options.time_unit or unit,
        headings.find_first(*table_format.nanosecond_headings) if is_format_time else None,
        headings.find_first(*_TIME_HEADINGS) if is_format_time and table_format.has_header_stamps else None,
    )


def _align_columns(
    signal: str, columns: ColumnsByJoint, primary: str, keys: list[str], by_index: bool
) -> list[int | None]:
    """A column of `signal` for each of the joints `keys`, which are those of the signal `primary`."""
    names = list(columns)
    are_numbered = [all(key.isdigit() for key in group) for group in (keys, names)]
    indices = [find_joint(key, names) for key in keys]
    if not any(are_numbered) and None not in indices:
        by_index = False
    if by_index or (are_numbered == [False, True] and len(names) == len(keys) and names[0] == "0"):
        if len(columns) != len(keys):
            raise InputError(f"{primary} has {len(keys)} columns, but {signal} has {len(columns)}. {COLUMNS_HELP}")
        return list(columns.values())
    if all(are_numbered) and sorted(names) != sorted(keys) and len(names) == len(keys):
        indices = [None]  # numbered from 0 against numbered from 1
    if set(indices) == {None}:
        raise InputError(
            f"it has {primary} for {', '.join(keys)}, but {signal} for {', '.join(names)}. "
            "Joints are matched by name: rename the columns, or give --columns"
        )
    return [None if index is None else columns[names[index]] for index in indices]
