"""The CSV that `rostopic echo -p` and `ros2 topic echo --csv` print. Each line is a message, with its own joints."""

import re
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter

import numpy as np

from cmacrt.logs.log import SIGNALS
from cmacrt.logs.options import RANGE_PATTERN, ReadOptions
from cmacrt.logs.ros.messages import Locations, MessageFields
from cmacrt.logs.ros.topics import TopicSamples
from cmacrt.logs.rows import Rows
from cmacrt.logs.tables.text import TextTable, is_number

_JOINT_STATE_ARRAYS = ("position", "velocity", "effort")
_POINT_ARRAYS = ("positions", "velocities", "accelerations", "effort")
_POINTS = ("reference", "feedback", "error", "output", "desired", "actual")
_ROS2_NAMES_START = 3  # after sec, nanosec and frame_id
_INTEGER = re.compile(r"-?\d+")
_ROS1_ELEMENT = re.compile(r"field\.(.*\D)(\d+)")


def read_echo(table: TextTable, options: ReadOptions) -> Rows | None:
    """The rows of `table`, or None if neither command printed it or the user reads it as a plain table."""
    if re.fullmatch(rf"{RANGE_PATTERN}|.*\*.*", options.columns.get("q", "")):
        return None
    headings = [heading.lower() for heading in table.headings]
    if {"field.name0", "field.joint_names0"} & set(headings) and {"field.header.stamp", "%time"} & set(headings):
        stamp_columns = [headings.index(name) for name in ("field.header.stamp", "%time") if name in headings]
        header_fields = _parse_ros1_header(headings)

        def parse_stamps(cells: list[str]) -> tuple[int, int]:
            return int(cells[stamp_columns[0]]), int(cells[stamp_columns[-1]])

        return _read_lines(
            table, options, "rostopic", lambda cells: _locate_ros1(cells, headings, header_fields), parse_stamps
        )
    has_header = any(headings) and len(headings) == table.width and not _is_ros2_message(table.headings)
    if has_header or sum(map(_is_ros2_message, table.sample_rows)) <= len(table.sample_rows) / 2:
        return None
    table.header_line_count = 0
    return _read_lines(table, options, "ros2 topic echo", _locate_ros2, _parse_ros2_stamps)


@dataclass
class _LineGroup:
    """Lines whose text cells are equal, and whose numbers are therefore in the same columns."""

    fields: MessageFields
    columns: list[int]  # of the numbers
    get_text: Callable[[list[str]], object]
    text: object
    indices: array[int] = field(default_factory=lambda: array("q"))
    stamps: array[int] = field(default_factory=lambda: array("q"))  # header and receipt, alternately
    values: array[float] = field(default_factory=lambda: array("d"))

    def add_to(self, samples: TopicSamples) -> None:
        table = np.asarray(self.values).reshape(len(self.indices), len(self.columns))

        def read_values(locations: Locations) -> np.ndarray:
            values = table[:, [0 if column is None else self.columns.index(column) for column in locations]]
            values[:, [column is None for column in locations]] = np.nan
            return values

        samples.add_messages(
            self.fields, read_values, np.asarray(self.indices), *np.asarray(self.stamps).reshape(-1, 2).T
        )


def _read_lines(
    table: TextTable,
    options: ReadOptions,
    format_name: str,
    locate_fields: Callable[[list[str]], MessageFields],
    parse_stamps: Callable[[list[str]], tuple[int, int]],
) -> Rows:
    selectors = {signal: options.columns.get(signal, "").removeprefix("field.") for signal in SIGNALS}
    samples = TopicSamples(selectors, is_main_topic=True)
    groups: dict[tuple[int, object], _LineGroup] = {}
    latest_by_width: dict[int, _LineGroup] = {}
    lines = (line for block in table.read_blocks(options.progress) for line in block)
    for index, line in enumerate(lines):
        cells = (line.replace(",", ".") if table.decimal_comma else line).replace("\u2212", "-").split(table.separator)
        try:
            stamps = array("q", parse_stamps(cells))
            group = latest_by_width.get(len(cells))
            if group is None or group.get_text(cells) != group.text:
                group = _make_group(cells, locate_fields([cell.strip() for cell in cells]))
                group = latest_by_width[len(cells)] = groups.setdefault(
                    (len(cells), (group.text, *group.columns)), group
                )
            group.values.fromlist([float(cells[column]) for column in group.columns])
        except ValueError, IndexError, OverflowError:
            if any(map(str.strip, cells)):
                samples.reject_messages(1, f"the row that starts {line[:60]!r}")
            else:
                table.left_out["blank"] += 1
            continue
        group.indices.append(index)
        group.stamps += stamps
    for group in groups.values():
        if group.indices:
            group.add_to(samples)
    rows = samples.make_main_rows(format_name, options)
    rows.left_out += table.left_out
    rows.torque_advice = (
        f"If it is in another field, give --columns tau=FIELD: its fields are {samples.describe_fields()}"
    )
    return rows


def _make_group(cells: list[str], fields: MessageFields) -> _LineGroup:
    columns = sorted({column for locations in fields.numbers.values() for column in locations if column is not None})
    if not columns:
        raise ValueError("a line with no values")
    text_columns = [column for column, cell in enumerate(cells) if not is_number(cell) and column not in columns]
    get_text = itemgetter(*text_columns) if text_columns else lambda cells: None
    return _LineGroup(fields, columns, get_text, get_text(cells))


def _parse_ros1_header(headings: Sequence[str]) -> dict[str, list[int]]:
    """The columns of each array, from headings such as field.position0."""
    elements = [
        (match[1], int(match[2]), column)
        for column, heading in enumerate(headings)
        if (match := _ROS1_ELEMENT.fullmatch(heading))
    ]
    return {name: [column for *_, column in group] for name, group in groupby(sorted(elements), itemgetter(0))}


def _locate_ros1(cells: list[str], headings: Sequence[str], header_fields: dict[str, list[int]]) -> MessageFields:
    """The header describes only the first message. A JointState with other joints is parsed from its cells."""
    while cells and not cells[-1]:
        cells.pop()
    name_field = "name" if "name" in header_fields else "joint_names"
    name_columns = header_fields[name_field]
    numbers: dict[str, Locations] = {name: columns for name, columns in header_fields.items() if name != name_field}
    if (
        len(cells) == len(headings)
        and not is_number(cells[name_columns[-1]])
        and all(is_number(cells[columns[0] or 0]) for columns in numbers.values())
    ):
        return MessageFields(numbers, {"name": [cells[column] for column in name_columns]})
    start = name_columns[0]
    joint_count = next((index for index, cell in enumerate(cells[start:]) if is_number(cell)), 0)
    array_count, remainder = divmod(len(cells) - start - joint_count, max(joint_count, 1))
    if name_field != "name" or not joint_count or remainder or array_count > len(_JOINT_STATE_ARRAYS):
        raise ValueError("not a JointState")
    # Nothing says whether a second array is velocity or effort, unless the header too has just two.
    header_arrays = [name for name in _JOINT_STATE_ARRAYS if name in numbers]
    names = {len(header_arrays): header_arrays, 3: _JOINT_STATE_ARRAYS}.get(array_count, ["position"])
    starts = range(start + joint_count, len(cells), joint_count)
    numbers = {name: range(first, first + joint_count) for name, first in zip(names, starts, strict=False)}
    return MessageFields(numbers, {"name": cells[start : start + joint_count]})


def _is_ros2_message(cells: list[str]) -> bool:
    try:
        _parse_ros2_stamps(cells)
        return any(_locate_ros2(list(cells)).numbers.values())
    except ValueError, IndexError:
        return False


def _parse_ros2_stamps(cells: list[str]) -> tuple[int, int]:
    seconds, nanoseconds = int(cells[0]), int(cells[1])
    if not 0 <= nanoseconds < 10**9:
        raise ValueError("not a header stamp")
    return seconds * 10**9 + nanoseconds, seconds * 10**9 + nanoseconds


def _locate_ros2(cells: list[str]) -> MessageFields:
    """ROS 2 prints no header line. A field's elements are consecutive cells, and an empty array is one empty cell."""
    runs = [
        (is_text, [column for column, _ in run])
        for is_text, run in groupby(
            list(enumerate(cells))[_ROS2_NAMES_START:], lambda item: bool(item[1]) and not is_number(item[1])
        )
    ]
    if len(runs) < 2 or not runs[0][0]:
        raise ValueError("no joint names")
    names = [cells[column] for column in runs[0][1]]
    if len(runs) > 2 or "position" in names[1:]:
        return _locate_interfaces(cells, [columns for _, columns in runs])
    fields, column = MessageFields(strings={"name": names}), runs[1][1][0]
    if sum(map(bool, cells[column:])) > len(_JOINT_STATE_ARRAYS) * len(names):
        return _locate_points(cells, column, fields)
    if any(cells[_split_arrays(cells, column, len(names), _JOINT_STATE_ARRAYS, fields.numbers) :]):
        raise ValueError("not a JointState")
    return fields


def _split_arrays(
    cells: list[str], column: int, length: int, names: Sequence[str], numbers: dict[str, Locations]
) -> int:
    """Add the arrays `names`, which start at `column`, to `numbers`. Return the column after them."""
    for name in names:
        if column < len(cells) and cells[column]:
            if column + length > len(cells) or not all(cells[column : column + length]):
                raise ValueError(f"{name} is incomplete")
            numbers[name] = range(column, column + length)
            column += length
        else:
            column += 1
    return column


def _locate_points(cells: list[str], column: int, fields: MessageFields) -> MessageFields:
    """The points of a JointTrajectoryControllerState. Each ends in the two integers of its time_from_start.

    Empty arrays at the start of a point are not printed, so its arrays are counted from its end.
    """
    joint_count = len(fields.strings["name"])
    for point in _POINTS:
        end = next((end for end in range(column, len(cells)) if _INTEGER.fullmatch(cells[end])), None)
        if end is None:
            break
        empty_count = cells[column:end].count("")
        array_count, remainder = divmod(end - column - empty_count, joint_count)
        if remainder or array_count + empty_count > len(_POINT_ARRAYS):
            break
        names = [f"{point}.{name}" for name in _POINT_ARRAYS[len(_POINT_ARRAYS) - array_count - empty_count :]]
        _split_arrays(cells, column, joint_count, names, fields.numbers)
        column = end + 2
    return fields


def _locate_interfaces(cells: list[str], runs: list[list[int]]) -> MessageFields:
    """A DynamicJointState: the joint names, and then for each joint its interface names and as many values."""
    fields, joint_count = MessageFields(), len(runs) // 2
    fields.strings["name"] = [cells[column] for column in runs[0][:joint_count]]
    runs = [runs[0][joint_count:], *runs[1:]]
    for joint, (names, values) in enumerate(zip(runs[::2], runs[1::2], strict=True)):
        values = [column for column in values if cells[column]]
        if len(names) != len(values):
            raise ValueError("not a DynamicJointState")
        fields.strings[f"interface_values.{joint}.interface_names"] = [cells[column] for column in names]
        fields.numbers[f"interface_values.{joint}.values"] = values
    fields.group_interfaces()
    return fields
