"""Which fields of a ROS message hold which signal, whether the message is serialized or printed as text."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from cmacrt.logs.options import NO_COLUMNS, RANGE_PATTERN, apply_range

JOINT_STATE = "sensor_msgs/msg/JointState"
CONTROLLER_STATE = "control_msgs/msg/JointTrajectoryControllerState"
DYNAMIC_JOINT_STATE = "control_msgs/msg/DynamicJointState"
STAMP_FIELDS = ("header.stamp.sec", "header.stamp.nanosec")
# The first of these that is not empty. A controller's state has `actual` in place of `feedback` before ROS 2 Humble.
_DEFAULT_FIELDS = {
    "q": ("position", "feedback.positions", "actual.positions"),
    "qd": ("velocity", "feedback.velocities", "actual.velocities"),
    "qdd": ("acceleration", "feedback.accelerations", "actual.accelerations"),
    "tau": ("effort", "output.effort", "feedback.effort", "actual.effort"),
}
_FIELD_SELECTOR = re.compile(rf"(?P<field>.*?)(?:\[(?P<range>{RANGE_PATTERN})\])?", re.DOTALL)
_MAX_VALUES = 2000

Locations = Sequence[int | None]  # a byte offset or a cell index for each element; None where a joint lacks it


@dataclass
class MessageFields:
    """The fields of one message by dotted path, as in `feedback.positions` or `interface_values.0.values`."""

    numbers: dict[str, Locations] = field(default_factory=dict)
    strings: dict[str, list[str]] = field(default_factory=dict)

    @property
    def joint_names(self) -> tuple[str, ...] | None:
        names = self.strings.get("name", self.strings.get("joint_names"))
        return None if names is None else tuple(names)

    def group_interfaces(self) -> None:
        """Give a DynamicJointState one field for each interface, such as `position`, with a location for each joint."""
        joint_count = len(self.joint_names or ())
        by_interface: dict[str, list[int | None]] = {}
        for joint in range(joint_count):
            names = self.strings.pop(f"interface_values.{joint}.interface_names", [])
            for name, location in zip(names, self.numbers.pop(f"interface_values.{joint}.values", []), strict=False):
                by_interface.setdefault(name, [None] * joint_count)[joint] = location
        self.numbers |= by_interface


@dataclass(frozen=True)
class SignalLocations:
    joints: tuple[str, ...] | None  # None if the message does not name its joints
    locations: dict[str, Locations]  # by signal
    field_names: dict[str, str]  # by signal


def locate_signals(fields: MessageFields, selectors: Mapping[str, str], is_main_topic: bool) -> SignalLocations:
    """The signals of `selectors`, each a field, or empty for the default. Raises ValueError for an invalid message.

    On the main topic, a field has a value for each joint. On another, it may be any array, such as `data[0:7]`.
    """
    joints, locations, field_names = fields.joint_names, {}, {}
    if joints is not None and len(set(joints) - {""}) < len(joints):
        raise ValueError("a message that names a joint twice, or not at all")
    for signal, selector in selectors.items():
        match = _FIELD_SELECTOR.fullmatch(selector)
        assert match is not None
        candidates = [match["field"].replace("/", ".")] if match["field"] else [*_DEFAULT_FIELDS[signal], "data"]
        name = next((name for name in candidates if 0 < len(fields.numbers.get(name, ())) <= _MAX_VALUES), None)
        if name is None or selector == NO_COLUMNS:
            continue
        values = apply_range(fields.numbers[name], match["range"]) if match["range"] else fields.numbers[name]
        if match["range"] and not is_main_topic:
            joints = None
        if values and (joints is None or len(values) == len(joints)):
            locations[signal], field_names[signal] = values, name
    return SignalLocations(joints, locations, field_names)
