"""The table layouts that are recognized by their headings."""

import re
from dataclasses import dataclass, replace

from cmacrt.logs.log import RECORDING_HEADINGS, SIGNALS, Torque
from cmacrt.logs.options import ReadOptions
from cmacrt.logs.tables.headings import Headings

_UR_JOINTS = tuple(
    f"{name}_joint" for name in ("shoulder_pan", "shoulder_lift", "elbow", "wrist_1", "wrist_2", "wrist_3")
)
_SIGNAL_ARRAY = re.compile(rf"(.+[./])?(?:{'|'.join(SIGNALS)})\[0\]")


@dataclass(frozen=True)
class TableFormat:
    name: str
    patterns: dict[str, str]  # by signal; * stands for a joint's name or number
    torque: Torque = Torque.UNKNOWN
    command_pattern: str | None = None  # the torque command, to which the robot adds gravity
    time_headings: tuple[str, ...] = ()  # tried before the generic ones
    time_unit: str | None = None
    nanosecond_headings: tuple[str, ...] = ()  # of a column that is added to one of `time_headings`
    has_header_stamps: bool = False  # `time_headings` are ROS header stamps, and a generic one is the time of receipt
    is_numbered: bool = False  # * stands for digits only
    joint_names: tuple[str, ...] = ()  # for numbered joints


def _make_patterns(template: str, *names: str) -> dict[str, str]:
    """The patterns of q, qd and tau."""
    return {signal: template.format(name) for signal, name in zip(("q", "qd", "tau"), names, strict=False)}


OWN_TABLE = TableFormat("table", {signal: f"{signal}_*" for signal in SIGNALS})
_UR_CURRENT = TableFormat(
    "UR RTDE",
    _make_patterns("actual_{}_*", "q", "qd", "current"),
    Torque.CURRENT,
    is_numbered=True,
    joint_names=_UR_JOINTS,
)
_UR_TORQUE = replace(
    _UR_CURRENT, patterns=_make_patterns("actual_{}_*", "q", "qd", "current_as_torque"), torque=Torque.WITH_GRAVITY
)
_LIBFRANKA = TableFormat(
    "libfranka",
    _make_patterns("state.{}[*]", "q", "dq", "tau_J"),
    Torque.WITH_GRAVITY,
    "cmd.tau_J_d[*]",
    ("time",),
    "ms",
)
_LIBFRANKA_0_9 = TableFormat(
    "libfranka", _make_patterns("{}[*]", "q", "dq", "tau_J"), Torque.WITH_GRAVITY, "tau_J_d[*]", ("duration",), "ms"
)
_DROID = TableFormat(
    "DROID",
    _make_patterns("observation/robot_state/{}[*]", "joint_positions", "joint_velocities", "motor_torques_measured"),
    Torque.WITH_GRAVITY,
    "observation/robot_state/joint_torques_computed[*]",
    ("observation/timestamp/robot_state/robot_timestamp_seconds",),
    "s",
    ("observation/timestamp/robot_state/robot_timestamp_nanos",),
)
# A LeRobot robot may put all its signals in the state vector, and distinguish them by a suffix on each name.
_LEROBOT_SUFFIXES = TableFormat(
    "LeRobot",
    _make_patterns("observation.state[*.{}]", "pos", "vel", "torque"),
    time_headings=("timestamp",),
    time_unit="s",
)
_LEROBOT = replace(_LEROBOT_SUFFIXES, patterns=_make_patterns("observation.{}[*]", "state", "velocity", "effort"))
_ALOHA = TableFormat("ALOHA", _make_patterns("observations/{}[*]", "qpos", "qvel", "effort"))
_ROBOMIMIC = TableFormat("robomimic", _make_patterns("obs/robot0_joint_{}[*]", "pos", "vel"))


def detect_format(headings: Headings, options: ReadOptions) -> TableFormat:
    """The format whose positions are among `headings`, and otherwise `OWN_TABLE`."""
    has_pattern = headings.has_pattern
    if has_pattern(_UR_CURRENT.patterns["q"]):
        expects_current = options.torque_constants or options.torque == Torque.CURRENT
        use_current = not has_pattern("actual_current_as_torque_0") or (
            expects_current and has_pattern("actual_current_0")
        )
        return _UR_CURRENT if use_current else _UR_TORQUE
    if has_pattern("duration") and has_pattern(_LIBFRANKA_0_9.patterns["tau"]):
        return _select_torque(_LIBFRANKA_0_9, headings, options)
    if has_pattern(_LEROBOT_SUFFIXES.patterns["q"]):
        patterns = {signal: pattern for signal, pattern in _LEROBOT_SUFFIXES.patterns.items() if has_pattern(pattern)}
        return replace(_LEROBOT, patterns=_LEROBOT.patterns | patterns)
    for table_format in (_LIBFRANKA, _DROID, _LEROBOT, _ALOHA, _ROBOMIMIC):
        if has_pattern(table_format.patterns["q"]):
            return _select_torque(table_format, headings, options)
    if plotjuggler := _detect_plotjuggler(headings, options):
        return plotjuggler
    for torque, heading in RECORDING_HEADINGS.items():
        if heading in headings.names:
            return replace(OWN_TABLE, name="cmacrt recording", torque=torque, time_unit="s")
    prefixes = {match[1] or "" for name in headings.names if (match := _SIGNAL_ARRAY.fullmatch(name))}
    if "" in prefixes or len(prefixes) == 1:
        return TableFormat("arrays", {signal: f"{min(prefixes)}{signal}[*]" for signal in SIGNALS})
    return OWN_TABLE


def _select_torque(table_format: TableFormat, headings: Headings, options: ReadOptions) -> TableFormat:
    """With --torque without-gravity, a format that logs both gives the command in place of the measured torque."""
    pattern = table_format.command_pattern
    if (
        options.torque != Torque.WITHOUT_GRAVITY
        or "tau" in options.columns
        or not pattern
        or not headings.has_pattern(pattern)
    ):
        return table_format
    options.notes.append(f"The torque is {pattern.removesuffix('[*]')}, the command, to which the robot adds gravity.")
    return replace(table_format, patterns=table_format.patterns | {"tau": pattern}, torque=options.torque)


def _detect_plotjuggler(headings: Headings, options: ReadOptions) -> TableFormat | None:
    # A pose has position/x and so on below it, so only a joint's heading ends in /position.
    paths = [name.rsplit("/", 2) for name in headings.names if name.lower().endswith("/position")]
    topics = list(dict.fromkeys(path[0] for path in paths if len(path) == 3))
    if not topics or "q" in options.columns:
        return None
    topic = options.select_topic(topics)
    stamp = f"{topic}/header/stamp"
    return TableFormat(
        f"PlotJuggler, {topic}",
        {
            signal: f"{topic}/{pattern}"
            for signal, pattern in _make_patterns("*/{}", "position", "velocity", "effort").items()
        },
        time_headings=(f"{stamp}/sec", f"{stamp}/secs", stamp),
        nanosecond_headings=(f"{stamp}/nanosec", f"{stamp}/nsec", f"{stamp}/nsecs"),
        has_header_stamps=True,
    )
