"""The serialized messages in a bag file: MCAP, SQLite (.db3) or ROS 1."""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol

from cmacrt.errors import InputError
from cmacrt.logs.formats import MCAP_MAGIC, ROS1_MAGIC, SQLITE_MAGIC, read_first_bytes
from cmacrt.progress import Progress

_BATCH_SIZE = 8192  # messages


@dataclass(frozen=True)
class Connection:
    topic: str
    message_type: str  # as ROS 2 spells it: package/msg/Name
    encoding: str  # "cdr" and "ros1" can be decoded
    definition: str = ""  # the text of the .msg file and its dependencies, if the bag holds it
    torque: str | None = None  # an MCAP channel's `torque` metadata


class MessageSink(Protocol):
    notes: list[str]

    def add_connection(self, connection: Connection) -> bool:
        """Return whether the messages of `connection` are needed."""

    def add_messages(self, connection: Connection, receive_stamps: list[int], payloads: list[bytes]) -> None:
        """`receive_stamps` are in ns."""


def read_messages(path: Path, sink: MessageSink, progress: Progress) -> str:
    """Pass the file's connections and messages to `sink`, and return the name of its format."""
    first_bytes = read_first_bytes(path)
    for magic, format_name, read in (
        (MCAP_MAGIC, "MCAP", _read_mcap),
        (SQLITE_MAGIC, "ROS 2 bag", _read_sqlite),
        (ROS1_MAGIC, "ROS 1 bag", _read_ros1),
    ):
        if first_bytes.startswith(magic):
            read(path, sink, progress)
            return format_name
    if first_bytes:
        raise InputError(f"{path.name} does not start as a bag file does, so it is damaged")
    sink.notes.append(f"{path.name} is empty.")  # The recorder was killed just after it split the bag.
    return "ROS 2 bag"


def _read_mcap(path: Path, sink: MessageSink, progress: Progress) -> None:
    from mcap.records import Channel, Metadata, Schema

    from cmacrt.logs.mcap_stream import MessageQueue, read_records
    from cmacrt.logs.recording import check_metadata

    schemas: dict[int, Schema] = {}
    connections: dict[int, Connection] = {}
    queues: dict[int, MessageQueue] = {}

    def flush_queues(min_count: int) -> None:
        for channel_id, (log_times, payloads) in queues.items():
            if len(payloads) >= min_count:
                sink.add_messages(connections[channel_id], log_times, payloads)
                queues[channel_id] = [], []

    for record in read_records(path, progress, sink.notes, queues):
        if record is None:
            flush_queues(_BATCH_SIZE)
        elif isinstance(record, Metadata):
            sink.notes += check_metadata(record)
        elif isinstance(record, Schema):
            schemas[record.id] = record
        elif isinstance(record, Channel) and record.schema_id in schemas and record.id not in connections:
            schema = schemas[record.schema_id]
            connections[record.id] = Connection(
                record.topic,
                schema.name if "/msg/" in schema.name else schema.name.replace("/", "/msg/"),
                record.message_encoding,
                schema.data.decode(errors="replace") if schema.encoding in ("ros1msg", "ros2msg") else "",
                record.metadata.get("torque"),
            )
            if sink.add_connection(connections[record.id]):
                queues[record.id] = [], []
    flush_queues(1)


@contextmanager
def _open_database(path: Path) -> Iterator[sqlite3.Connection]:
    """Open without writing. The last messages of a killed recorder are in its write-ahead log, which needs a copy."""
    write_ahead_log = path.with_name(f"{path.name}-wal")
    if write_ahead_log.is_file() and write_ahead_log.stat().st_size:
        with TemporaryDirectory(prefix="cmacrt-") as directory:
            for file in (path, write_ahead_log):
                shutil.copyfile(file, Path(directory, file.name))
            with closing(sqlite3.connect(Path(directory, path.name))) as database:
                yield database
    else:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True)) as database:
            yield database


def _read_sqlite(path: Path, sink: MessageSink, progress: Progress) -> None:
    try:
        with _open_database(path) as database:
            tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
            if not {"topics", "messages"} <= tables:
                raise InputError("it is an SQLite database, but not a ROS 2 bag")
            query = "SELECT topic_type, encoded_message_definition FROM message_definitions WHERE encoding = 'ros2msg'"
            definitions = dict(database.execute(query)) if "message_definitions" in tables else {}
            connections = {
                topic_id: Connection(
                    str(topic), str(message_type), str(encoding), str(definitions.get(message_type, ""))
                )
                for topic_id, topic, message_type, encoding in database.execute(
                    "SELECT id, name, type, serialization_format FROM topics ORDER BY type DESC"
                )
            }
            needed = [topic_id for topic_id, connection in connections.items() if sink.add_connection(connection)]
            last_id = database.execute("SELECT max(id) FROM messages").fetchone()[0]
            query = (
                "SELECT id, CAST(timestamp AS INTEGER), CAST(data AS BLOB) FROM messages "
                "WHERE topic_id = ? AND timestamp NOT NULL AND data NOT NULL ORDER BY id"
            )
            for index, topic_id in enumerate(needed):
                cursor = database.execute(query, (topic_id,))
                while batch := cursor.fetchmany(_BATCH_SIZE):
                    ids, stamps, payloads = map(list, zip(*batch, strict=True))
                    sink.add_messages(connections[topic_id], stamps, payloads)
                    progress((index + (ids[-1] or 0) / (last_id or 1)) / len(needed))
    except (sqlite3.Error, UnicodeDecodeError) as error:
        raise InputError(f"the bag is cut short or damaged ({error}); sqlite3's .recover may repair it") from error


def _read_ros1(path: Path, sink: MessageSink, progress: Progress) -> None:
    from rosbags.rosbag1 import Reader

    try:
        with Reader(path) as reader:
            # A topic has one connection for each publisher, and their messages must stay in order.
            by_topic = {
                entry.topic: Connection(entry.topic, entry.msgtype, "ros1", entry.msgdef.data)
                for entry in sorted(reader.connections, key=lambda entry: entry.msgtype, reverse=True)
            }
            needed = {topic for topic, connection in by_topic.items() if sink.add_connection(connection)}
            entries = [entry for entry in reader.connections if entry.topic in needed]
            total = sum(entry.msgcount for entry in entries)
            for index, batch in enumerate(
                batched(reader.messages(entries) if entries else (), _BATCH_SIZE, strict=False)
            ):
                for topic in needed:
                    if messages := [message[1:] for message in batch if message[0].topic == topic]:
                        stamps, payloads = map(list, zip(*messages, strict=True))
                        sink.add_messages(by_topic[topic], stamps, payloads)
                progress(min(1.0, (index + 1) * _BATCH_SIZE / max(1, total)))
    except MemoryError, InputError:
        raise
    except Exception as error:  # rosbags passes on the errors of each codec.
        raise InputError(f"the bag is cut short or damaged ({error}); rosbag reindex may repair it") from error
