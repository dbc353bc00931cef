"""Writing and reading an .mcap recording.

It begins with a metadata record (`Header`) and an attachment, which is the saved controller that the ticks start from.
The messages follow (recording_messages.py), and a second metadata record marks a recording that was closed.
"""

import json
import os
from collections.abc import Iterator, Sequence
from compression import zstd
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from mcap.records import Attachment, Channel, Message, Metadata
from mcap.writer import MCAP0_MAGIC, Writer
from numpy.typing import NDArray

from cmacrt.errors import InputError
from cmacrt.files import PathLike
from cmacrt.logs.log import RECORDING_VERSION, check_recording_version
from cmacrt.logs.mcap_stream import read_records
from cmacrt.logs.recording_messages import (
    COMMAND_TOPIC,
    STATE_TOPIC,
    TICK_TOPIC,
    Command,
    MessageLayout,
    Ticks,
    make_command_layout,
    make_state_layout,
    make_tick_layout,
    migrate_version_1_ticks,
    pack_points,
    unpack_command,
)
from cmacrt.progress import Progress, ignore_progress

_HEADER_RECORD, _END_RECORD, _START_ATTACHMENT = "cmacrt", "cmacrt.end", "start.cmac.zst"
_MESSAGE_TYPES = {
    STATE_TOPIC: "sensor_msgs/msg/JointState",
    TICK_TOPIC: "cmacrt/msg/Tick",
    COMMAND_TOPIC: "cmacrt/msg/Command",
}
_BATCH_TICK_COUNT = 8192


class ForeignMcap(InputError):
    """The file may be a valid log, but it is not a recording."""


@dataclass(frozen=True)
class Header:
    joints: list[str]
    torque: str  # the kind of torque that the commands are
    simulated: bool
    fresh: bool  # The controller had accepted no reading since it was constructed or loaded.
    made_by: str  # cmacrt's version
    build: str  # a hash of the tick's source, its compiler and the processor
    config: dict[str, Any]
    has_ticked: bool = True  # since it was constructed or loaded


def _make_layouts(joints: Sequence[str], version: int) -> dict[str, MessageLayout]:
    return {
        STATE_TOPIC: make_state_layout(joints),
        TICK_TOPIC: make_tick_layout(len(joints), version),
        COMMAND_TOPIC: make_command_layout(len(joints)),
    }


class McapWriter:
    def __init__(self, file: BinaryIO, header: Header, start: bytes) -> None:
        self._writer = writer = Writer(file)
        self._layouts, self._has_feedforward = _make_layouts(header.joints, RECORDING_VERSION), False
        writer.start("ros2", f"cmacrt {header.made_by}")
        metadata = {name: json.dumps(value) for name, value in vars(header).items()}
        writer.add_metadata(_HEADER_RECORD, {"version": str(RECORDING_VERSION), **metadata})
        writer.add_attachment(0, 0, _START_ATTACHMENT, "application/zstd", zstd.compress(start, 1))
        self._channels = {}
        for topic, layout in self._layouts.items():
            schema = writer.register_schema(_MESSAGE_TYPES[topic], "ros2msg", layout.schema.encode())
            metadata = {"offered_qos_profiles": "", "torque": header.torque}
            self._channels[topic] = writer.register_channel(topic, "cdr", schema, metadata)

    def write(self, ticks: Ticks, commands: Ticks | None = None, points: Sequence[NDArray[np.float64]] = ()) -> None:
        """`commands` holds the fields of each Command among `ticks` except its points, which are in `points`."""
        ticks = ticks | dict(zip(("sec", "nanosec"), np.divmod(ticks["stamp"], 10**9), strict=True))
        self._has_feedforward |= bool(ticks["feedforward"].any())
        command_messages = {}
        if commands and points:
            parts = zip(commands["tick"].tolist(), self._layouts[COMMAND_TOPIC].pack(commands), points, strict=True)
            command_messages = {tick: bytes(message) + pack_points(values) for tick, message, values in parts}
        add_message, channels = self._writer.add_message, self._channels
        messages = (self._layouts[topic].pack(ticks) for topic in (STATE_TOPIC, TICK_TOPIC))
        for tick, stamp, state, rest in zip(ticks["tick"].tolist(), ticks["stamp"].tolist(), *messages, strict=True):
            if tick in command_messages:
                add_message(channels[COMMAND_TOPIC], stamp, command_messages[tick], stamp)
            add_message(channels[STATE_TOPIC], stamp, state, stamp)
            add_message(channels[TICK_TOPIC], stamp, rest, stamp)

    def flush(self) -> None:
        self._writer.flush()

    def finish(self, tick_count: int, dropped_count: int) -> None:
        metadata = {"ticks": tick_count, "dropped": dropped_count, "feedforward": self._has_feedforward}
        self._writer.add_metadata(_END_RECORD, {name: json.dumps(value) for name, value in metadata.items()})
        self._writer.finish()


def is_mcap(path: PathLike) -> bool:
    if not Path(path).is_file():
        return False
    with Path(path).open("rb") as file:
        return file.read(len(MCAP0_MAGIC)) == MCAP0_MAGIC


def check_metadata(record: Metadata) -> Iterator[str]:
    """Refuse a recording of a newer version, and yield the notes that matter when it is used as a log."""
    metadata = record.metadata
    if record.name == _HEADER_RECORD:
        check_recording_version(metadata.get("version"))
    if record.name == _END_RECORD and metadata.get("dropped", "0") != "0":
        yield f"The recorder dropped {metadata['dropped']} ticks."
    if record.name == _END_RECORD and metadata.get("feedforward") == "true":
        yield "Its commands include a feedforward torque. A controller that starts from them must be given none."


class Recording:
    """Reads a recording sequentially. `version`, `header` and `start` are set at once, and the rest by `read_ticks`.

    Attributes:
        start: the saved controller.
        tick_count: the ticks read so far.
        dropped_count: the ticks that are known to be missing.
        is_complete: False if the recorder was interrupted, or the file is truncated.
        corruption: what is wrong with a file that is not merely truncated.
    """

    def __init__(self, path: PathLike, progress: Progress = ignore_progress) -> None:
        self.path, self.tick_count, self.dropped_count, self.is_complete = Path(path), 0, 0, False
        self.corruption: str | None = None
        self._progress = progress
        try:
            self.path.stat()
            if not is_mcap(path):
                raise InputError("it is not an .mcap recording, and only those hold the controller that made them")
            self.version, self.header, self.start = self._read_header()
        except InputError as error:
            raise type(error)(f"cannot read {path}: {error}") from None
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None

    def _read_header(self) -> tuple[int, Header, bytes]:
        from pydantic import TypeAdapter  # imported here, since the writer process does not need it

        metadata = start = None
        notes: list[str] = []
        for record in read_records(self.path, ignore_progress, notes):
            if isinstance(record, Metadata) and record.name == _HEADER_RECORD:
                notes += check_metadata(record)
                metadata = record.metadata
            elif isinstance(record, Attachment) and record.name == _START_ATTACHMENT:
                start = record.data
            if metadata is not None and start is not None:
                break
        else:
            if notes:
                raise InputError("it is cut short or damaged, and holds no starting memory")
            raise ForeignMcap("cmacrt did not record it, so it holds no controller")
        try:
            values = {name: json.loads(text) for name, text in metadata.items()}
            return values["version"], TypeAdapter(Header).validate_python(values), zstd.decompress(start)
        except ValueError, RecursionError, zstd.ZstdError:
            raise InputError("its header or its starting memory is damaged") from None

    def read_ticks(self, commands: dict[int, Command] | None = None) -> Iterator[Ticks]:
        """Yield batches of ticks in order. Their commands are added to `commands` beforehand, by tick index."""
        layouts, notes = _make_layouts(self.header.joints, self.version), list[str]()
        buffers = {topic: bytearray() for topic in (STATE_TOPIC, TICK_TOPIC)}
        topics: dict[int, str] = {}
        batch_size = _BATCH_TICK_COUNT * len(layouts[TICK_TOPIC].template)
        for record in read_records(self.path, self._progress, notes):
            if type(record) is Message and (topic := topics.get(record.channel_id)):
                if not self._store_message(record.data, layouts[topic], buffers.get(topic), commands):
                    self.corruption = "a message has the wrong size"
                    break
                if len(buffers[TICK_TOPIC]) >= batch_size:
                    yield from self._unpack_ticks(layouts, buffers)
            elif isinstance(record, Channel) and record.topic in layouts:
                topics[record.id] = record.topic
            elif isinstance(record, Metadata) and record.name == _END_RECORD:
                self.is_complete, dropped = True, record.metadata.get("dropped", "")
                self.dropped_count = int(dropped[:18]) if dropped.isdecimal() else 0
        yield from self._unpack_ticks(layouts, buffers)
        with self.path.open("rb") as file:
            file.seek(-len(MCAP0_MAGIC), os.SEEK_END)
            if notes and file.read() == MCAP0_MAGIC:
                self.corruption = "a part of it fails its checksum, or cannot be read"
        self.is_complete &= not notes
        if self.is_complete and any(buffers.values()):
            self.corruption = self.corruption or "some of its messages are missing"

    @staticmethod
    def _store_message(
        data: bytes, layout: MessageLayout, buffer: bytearray | None, commands: dict[int, Command] | None
    ) -> bool:
        """Returns whether the message has a valid size. One without a `buffer` is a Command."""
        if buffer is not None:
            if is_valid := len(data) == len(layout.template):
                buffer += data
            return is_valid
        if commands is not None:
            try:
                command = unpack_command(layout, data)
            except ValueError:
                return False
            commands[int(command.pop("tick"))] = command
        return True

    def _unpack_ticks(self, layouts: dict[str, MessageLayout], buffers: dict[str, bytearray]) -> Iterator[Ticks]:
        """Remove the ticks of which both messages have been read from `buffers`."""
        if count := min(len(buffer) // len(layouts[topic].template) for topic, buffer in buffers.items()):
            ticks: Ticks = {}
            for topic, buffer in buffers.items():
                size = count * len(layouts[topic].template)
                ticks |= layouts[topic].unpack(buffer[:size])
                del buffer[:size]
            self.tick_count += count
            self.dropped_count = max(self.dropped_count, int(ticks["tick"][-1]) + 1 - self.tick_count)
            ticks["stamp"] = ticks["sec"].astype(np.int64) * 10**9 + ticks["nanosec"]
            yield migrate_version_1_ticks(ticks) if self.version == 1 else ticks
