"""The ROS 2 messages of an .mcap recording, in CDR.

Each tick is a JointState with the readings and the command, and a Tick with the rest. Both have a fixed size, so many
are packed and unpacked at once, as numpy arrays. A tick that received commands is preceded by a Command.
"""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

STATE_TOPIC, TICK_TOPIC, COMMAND_TOPIC = "/joint_states", "/cmacrt/tick", "/cmacrt/command"
INPUT_FLAGS = ("has_reference", "has_feedforward", "has_applied", "has_dt", "has_held", "reset_requested")
_VERSION_1_FLAGS = ("has_feedforward", "has_applied", "has_dt", "reset_requested", "has_held")  # bits of `given`
_STATE_VECTORS = ("q", "qd", "command")
_TICK_VECTORS = ("q_ref", "qd_ref", "qdd_ref", "feedforward", "applied", "held", "feedback", "learned", "clipped")
_CDR_HEADER = b"\0\1\0\0"  # little-endian; alignment counts from its end
_JOINT_STATE_SCHEMA = f"""std_msgs/Header header
string[] name
float64[] position
float64[] velocity
float64[] effort
{"=" * 80}
MSG: std_msgs/Header
builtin_interfaces/Time stamp
string frame_id
{"=" * 80}
MSG: builtin_interfaces/Time
int32 sec
uint32 nanosec
"""

# Consecutive ticks, by field: "stamp" in ns and each scalar (ticks,), and each vector (ticks, length).
Ticks = dict[str, NDArray[Any]]
# The commands of one tick, by field. "points" is flat: for each point its time, then its positions or its pose.
Command = dict[str, Any]


class MessageLayout:
    """A message of fixed size: its constant bytes, the offsets of its fields, and its schema."""

    def __init__(self) -> None:
        self.template, self.schema = bytearray(_CDR_HEADER), ""
        self._fields: dict[str, tuple[np.dtype, int]] = {}

    def add_fields(self, type_name: str, names: Sequence[str], *shape: int) -> None:
        dtype = np.dtype((np.dtype(type_name).newbyteorder("<"), shape))
        for name in names:
            self._align(dtype.base.itemsize)
            self._fields[name] = dtype, len(self.template)
            self.template += bytes(dtype.itemsize)
            self.schema += f"{type_name}{list(shape) or ''} {name}\n"

    def add_length(self, length: int, text: bytes = b"") -> None:
        self._align(4)
        self.template += struct.pack("<I", length) + text

    def _align(self, size: int) -> None:
        self.template += bytes(-(len(self.template) - len(_CDR_HEADER)) % size)

    def unpack(self, data: bytes | bytearray) -> Ticks:
        """Views of the fields of the messages that are concatenated in `data`."""
        size = len(self.template)
        return {
            name: np.ndarray((len(data) // size, *dtype.shape), dtype.base, data, offset, (size, *[8] * dtype.ndim))
            for name, (dtype, offset) in self._fields.items()
        }

    def pack(self, ticks: Ticks) -> list[bytearray]:
        data, size = self.template * len(ticks["tick"]), len(self.template)
        for name, values in self.unpack(data).items():
            values[...] = ticks[name]
        return [data[offset : offset + size] for offset in range(0, len(data), size)]


def make_state_layout(joints: Sequence[str]) -> MessageLayout:
    layout = MessageLayout()
    layout.add_fields("int32", ["sec"])
    layout.add_fields("uint32", ["nanosec"])
    layout.add_length(1, b"\0")  # frame_id
    layout.add_length(len(joints))
    for name in joints:
        layout.add_length(len(name.encode()) + 1, name.encode() + b"\0")
    for name in _STATE_VECTORS:
        layout.add_length(len(joints))
        layout.add_fields("float64", [name], len(joints))
    layout.schema = _JOINT_STATE_SCHEMA
    return layout


def make_tick_layout(joint_count: int, version: int) -> MessageLayout:
    layout = MessageLayout()
    if version == 1:
        layout.add_fields("int64", ["tick", "given", "learning", "replay_count", "code", "pause"])
        layout.add_fields("float64", ["dt", "familiarity"])
        layout.add_fields("float64", _TICK_VECTORS, joint_count)
        return layout
    layout.add_fields("int64", ["tick", "wall_clock_ns"])
    layout.add_fields("int32", ["replay_count"])
    layout.add_fields("uint8", [*INPUT_FLAGS, "learning", "saving", "code", "pause", "in_contact"])
    layout.add_fields("float64", ["dt", "familiarity", "payload_mass"])
    layout.add_fields("float64", [*_TICK_VECTORS, "external_torque"], joint_count)
    layout.add_fields("float64", ["external_wrench"], 6)
    return layout


def migrate_version_1_ticks(ticks: Ticks) -> Ticks:
    """Version 1 has a bit mask for the flags, always a caller's reference, and no estimates of contact."""
    mask = ticks.pop("given")
    flags = {name: mask >> bit & 1 for bit, name in enumerate(_VERSION_1_FLAGS)}
    return ticks | flags | {"has_reference": np.ones_like(mask), "saving": np.zeros_like(mask)}


def make_command_layout(joint_count: int) -> MessageLayout:
    """The part of a Command before its last field, `points`, whose length varies."""
    layout = MessageLayout()
    layout.add_fields("int64", ["tick"])
    layout.add_fields("int32", ["point_count"])
    layout.add_fields("uint8", ["kind", "has_orientation", "has_kp", "has_kd", "has_cartesian_stiffness"])
    layout.add_fields("uint8", ["has_cartesian_damping", "cartesian_frame", "payload_pending", "has_payload_center"])
    layout.add_fields("float64", ["payload_mass"])
    layout.add_fields("float64", ["payload_center"], 3)
    layout.add_fields("float64", ["kp", "kd"], joint_count)
    layout.add_fields("float64", ["cartesian_stiffness", "cartesian_damping"], 6)
    layout.schema += "float64[] points\n"
    return layout


def pack_points(points: NDArray[np.float64]) -> bytes:
    """A CDR sequence that follows a float64. Only a non-empty one is padded after its length."""
    return struct.pack("<I4x" if points.size else "<I", points.size) + points.tobytes()


def unpack_command(layout: MessageLayout, data: bytes) -> Command:
    """Raises ValueError if `data` has the wrong size."""
    size = len(layout.template)
    points = np.frombuffer(data[size + 8 :], "<f8")
    if data[size:] != pack_points(points):
        raise ValueError("the length of `points` does not match the message")
    return {name: values[0] for name, values in layout.unpack(data[:size]).items()} | {"points": points}
