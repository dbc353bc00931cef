"""Decoding CDR and ROS 1 messages in bulk.

One message is parsed to find the byte offset of each field. Every other message with the same lengths and strings has
the same offsets, so its values are copied as columns of one array. That is many times faster than parsing each one.
"""

import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, TypesysError, get_types_from_msg, get_typestore

from cmacrt.logs.log import Array
from cmacrt.logs.ros.messages import CONTROLLER_STATE, DYNAMIC_JOINT_STATE, Locations, MessageFields

_CDR_HEADER_SIZE = 4
_CDR_BYTE_ORDERS = {b"\0\0": ">", b"\0\1": "<"}
_TYPE_ALIASES = {"bool": "uint8", "byte": "int8", "char": "uint8", "octet": "uint8"}
# A ROS 2 Humble .db3 holds no definitions. Every version of the controller's state starts with the first three of these
# points, if under other names, and a parse ends at the first field that a message lacks.
_POINTS = ("reference", "feedback", "error", "output", "desired", "actual")
_CONTROL_DEFINITIONS = {
    CONTROLLER_STATE: "".join(f"trajectory_msgs/JointTrajectoryPoint {name}\n" for name in _POINTS),
    DYNAMIC_JOINT_STATE: "InterfaceValue[] interface_values\n",
}

Definitions = Mapping[str, Any]  # rosbags' (constants, fields) by message type


def load_definitions(message_type: str, definition: str, encoding: str) -> Definitions:
    """The standard types, with those of the bag's .msg `definition` if it has one."""
    definitions = _load_standard_definitions(encoding)
    try:
        return {**definitions, **get_types_from_msg(definition, message_type)} if definition.strip() else definitions
    except TypesysError, RecursionError:
        return definitions


@cache
def _load_standard_definitions(encoding: str) -> Definitions:
    definitions = dict(get_typestore(Stores.ROS1_NOETIC if encoding == "ros1" else Stores.ROS2_HUMBLE).fielddefs)
    definitions |= get_types_from_msg("string[] interface_names\nfloat64[] values", "control_msgs/msg/InterfaceValue")
    for message_type, fields in _CONTROL_DEFINITIONS.items():
        definitions |= get_types_from_msg(f"std_msgs/Header header\nstring[] joint_names\n{fields}", message_type)
    return definitions


class _MessageParser:
    """Finds the fields of one message.

    Attributes:
        fields: the byte offset of each number, and the strings.
        dtypes: by the offset of a numeric field's first element.
        structure_offsets: the bytes that determine the offsets and the joint names.
    """

    def __init__(self, payload: bytes, definitions: Definitions, encoding: str) -> None:
        self._payload, self._definitions, self._is_cdr = payload, definitions, encoding == "cdr"
        self._byte_order = _CDR_BYTE_ORDERS.get(payload[:2], "") if self._is_cdr else "<"
        self._offset = _CDR_HEADER_SIZE if self._is_cdr else 0
        self.fields = MessageFields()
        self.dtypes: dict[int, np.dtype] = {}
        self.structure_offsets = list(range(min(2, self._offset, len(payload))))

    def parse_message(self, message_type: str) -> None:
        """Parse up to the first top-level field that does not fit the payload, or whose type is unknown."""
        for name, field_type in self._definitions[message_type][1] if self._byte_order else ():
            fields = MessageFields()
            try:
                self._parse_field(name, field_type, fields)
            except EOFError, KeyError, TypeError, RecursionError:
                break
            self.fields.numbers |= fields.numbers
            self.fields.strings |= fields.strings
        self.fields.group_interfaces()

    def _consume_bytes(self, size: int, alignment: int = 1) -> int:
        """Advance by `size` bytes, and return the offset at which they start."""
        if self._is_cdr and size:
            self._offset += -(self._offset - _CDR_HEADER_SIZE) % alignment
        start, self._offset = self._offset, self._offset + size
        if self._offset > len(self._payload):
            raise EOFError
        return start

    def _read_length(self) -> int:
        start = self._consume_bytes(4, 4)
        self.structure_offsets += range(start, start + 4)
        return struct.unpack_from(self._byte_order + "I", self._payload, start)[0]

    def _parse_field(self, path: str, field_type: Any, fields: MessageFields) -> None:
        node_type, details = field_type
        is_array, count = node_type in (Nodetype.ARRAY, Nodetype.SEQUENCE), 1
        if is_array:
            count = details[1] if node_type == Nodetype.ARRAY else self._read_length()
            node_type, details = details[0]
            if count > len(self._payload):
                raise EOFError
        if node_type == Nodetype.NAME:
            for index in range(count):
                for name, member_type in self._definitions[details][1]:
                    self._parse_field(f"{path}.{index}.{name}" if is_array else f"{path}.{name}", member_type, fields)
        elif details[0] == "string":
            fields.strings[path] = [self._read_string(is_structure=is_array) for _ in range(count)]
        else:
            dtype = np.dtype(_TYPE_ALIASES.get(details[0], details[0])).newbyteorder(self._byte_order)  # type: ignore[arg-type]
            start = self._consume_bytes(count * dtype.itemsize, dtype.itemsize)
            fields.numbers[path] = range(start, self._offset, dtype.itemsize)
            if count:
                self.dtypes[start] = dtype

    def _read_string(self, is_structure: bool) -> str:
        start = self._consume_bytes(self._read_length())
        if is_structure:
            self.structure_offsets += range(start, self._offset)
        return self._payload[start : self._offset].removesuffix(b"\0").decode(errors="replace")


@dataclass(frozen=True)
class MessageGroup:
    """Messages that share their field offsets."""

    indices: NDArray[np.intp]  # among the payloads
    fields: MessageFields
    _bytes: NDArray[np.uint8]  # (messages, payload size)
    _dtypes: dict[int, np.dtype]

    def read_values(self, locations: Locations) -> Array:
        """(messages, locations), with NaN where a location is None."""
        values = np.full((len(self.indices), len(locations)), np.nan)
        for column, offset in enumerate(locations):
            if offset is not None:
                dtype = self._dtypes[max(start for start in self._dtypes if start <= offset)]
                values[:, column] = self._bytes[:, offset : offset + dtype.itemsize].view(dtype)[:, 0]
        return values


def group_messages(
    payloads: Sequence[bytes], message_type: str, definitions: Definitions, encoding: str
) -> Iterator[MessageGroup]:
    sizes = np.fromiter(map(len, payloads), np.intp, len(payloads))
    for size in np.unique(sizes):
        indices = np.flatnonzero(sizes == size)
        same_size = payloads if len(indices) == len(payloads) else [payloads[index] for index in indices.tolist()]
        remaining = np.frombuffer(b"".join(same_size), np.uint8).reshape(len(indices), size)
        while len(indices):
            parser = _MessageParser(payloads[indices[0]], definitions, encoding)
            parser.parse_message(message_type)
            structure = (
                remaining.take(parser.structure_offsets, axis=1) if parser.structure_offsets else remaining[:, :0]
            )
            is_match = (structure == structure[0]).all(axis=1)
            matching = remaining if is_match.all() else remaining[is_match]
            yield MessageGroup(indices[is_match], parser.fields, matching, parser.dtypes)
            indices, remaining = indices[~is_match], remaining[~is_match]
