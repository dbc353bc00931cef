"""ROS 1 and ROS 2 bags, with no ROS installed: choosing the topics, and joining their signals."""

from collections import Counter
from collections.abc import Sequence
from compression import zstd
from pathlib import Path

import numpy as np

from cmacrt.errors import InputError
from cmacrt.logs.clean import has_constant_time
from cmacrt.logs.formats import ZSTD_MAGIC, decompress_file
from cmacrt.logs.join import add_signals
from cmacrt.logs.log import SIGNALS, Torque
from cmacrt.logs.options import NO_COLUMNS, ReadOptions, is_same_topic, parse_torque
from cmacrt.logs.ros.messages import CONTROLLER_STATE, DYNAMIC_JOINT_STATE, JOINT_STATE, STAMP_FIELDS
from cmacrt.logs.ros.serialization import Definitions, group_messages, load_definitions
from cmacrt.logs.ros.storage import Connection, read_messages
from cmacrt.logs.ros.topics import TopicSamples
from cmacrt.logs.rows import Rows

_JOINT_TYPES = (JOINT_STATE, CONTROLLER_STATE, DYNAMIC_JOINT_STATE)
_MAX_LISTED_TOPICS = 20
_MAX_STAMP = 2**63 - 1


def read_bag(files: Sequence[Path], options: ReadOptions) -> Rows:
    """The rows of a bag that is split into `files`, each of which may be compressed."""
    reader, format_name = _BagReader(options), ""
    for index, file in enumerate(files):

        def report_progress(fraction: float, index: int = index) -> None:
            options.progress((index + fraction) / len(files))

        with decompress_file(file, options.notes) as path:
            format_name = read_messages(path, reader, report_progress)
    return reader.make_rows(format_name)


def _strip_topic(selector: str, topic: str) -> str | None:
    """What follows `topic` in a selector such as /topic, /topic.field or /topic[0:7]. None if it names another."""
    selector, topic = selector.lstrip("/"), topic.strip("/")
    rest = selector.removeprefix(topic)
    return rest.lstrip("./") if selector.startswith(topic) and rest[:1] in ("", ".", "/", "[") else None


def _decompress_message(payload: bytes) -> bytes:
    try:
        return zstd.decompress(payload) if payload.startswith(ZSTD_MAGIC) else payload
    except zstd.ZstdError:
        return b""


class _BagReader:
    """A `MessageSink` that decodes the topics which may hold the log. Which do is known only at the bag's end."""

    def __init__(self, options: ReadOptions) -> None:
        self.notes, self._options = options.notes, options
        self._connections: dict[str, Connection] = {}
        self._definitions: dict[Connection, Definitions] = {}
        self._message_counts: Counter[str] = Counter()
        self._main: dict[str, TopicSamples] = {}  # by topic: the candidates for the topic of the positions
        self._secondary: dict[tuple[str, str], TopicSamples] = {}  # by topic and signal

    def add_connection(self, connection: Connection) -> bool:
        topic, options = connection.topic, self._options
        self._connections[topic] = connection
        if connection.encoding not in ("cdr", "ros1"):
            return False
        selectors = {signal: options.columns.get(signal, "") for signal in SIGNALS}
        own_selectors = {signal: _strip_topic(selector, topic) for signal, selector in selectors.items()}
        if options.topic or selectors["q"].startswith("/"):
            is_candidate = own_selectors["q"] is not None or is_same_topic(options.topic or "", topic)
        else:
            has_joint_state = any(self._connections[other].message_type == JOINT_STATE for other in self._main)
            is_candidate = connection.message_type in (_JOINT_TYPES[:1] if has_joint_state else _JOINT_TYPES)
        if is_candidate and topic not in self._main:
            own = {signal: selector for signal, selector in own_selectors.items() if selector is not None}
            self._main[topic] = TopicSamples(selectors | own, is_main_topic=True)
        for signal, selector in own_selectors.items():
            if selector is not None and signal != "q":
                self._secondary.setdefault((topic, signal), TopicSamples({signal: selector}, is_main_topic=False))
        return bool(self._list_collectors(topic))

    def _list_collectors(self, topic: str) -> list[TopicSamples]:
        secondary = [samples for (other, _), samples in self._secondary.items() if other == topic]
        return secondary + ([self._main[topic]] if topic in self._main else [])

    def add_messages(self, connection: Connection, receive_stamps: list[int], payloads: list[bytes]) -> None:
        topic, message_type, encoding = connection.topic, connection.message_type, connection.encoding
        if connection not in self._definitions:
            self._definitions[connection] = load_definitions(message_type, connection.definition, encoding)
        if message_type not in self._definitions[connection]:
            raise InputError(f"the bag holds no definition of {message_type}, the type of {topic}")
        if encoding == "cdr" and payloads[0].startswith(ZSTD_MAGIC):  # rosbag2's --compression-mode message
            payloads = list(map(_decompress_message, payloads))
        received = np.fromiter((stamp & _MAX_STAMP for stamp in receive_stamps), np.int64)  # MCAP's are unsigned.
        for group in group_messages(payloads, message_type, self._definitions[connection], encoding):
            locations = [location for name in STAMP_FIELDS for location in group.fields.numbers.get(name, ())]
            stamps = np.zeros(len(group.indices), np.int64)
            if len(locations) == len(STAMP_FIELDS):
                seconds, nanoseconds = group.read_values(locations).astype(np.int64).T
                stamps = seconds * 10**9 + nanoseconds
            indices = self._message_counts[topic] + group.indices
            for samples in self._list_collectors(topic):
                samples.add_messages(group.fields, group.read_values, indices, stamps, received[group.indices])
        self._message_counts[topic] += len(payloads)

    def make_rows(self, format_name: str) -> Rows:
        options, topic = self._options, self._select_main_topic()
        main = self._main[topic]
        # Of /arm and /arm/commands, the selector /arm/commands means the longer.
        sources = {signal: other for other, signal in sorted(self._secondary, key=lambda key: len(key[0]))}
        sources = {signal: other for signal, other in sources.items() if other != topic}
        main.selectors = {signal: selector for signal, selector in main.selectors.items() if signal not in sources}
        for signal, selector in main.selectors.items():
            if selector.startswith("/"):
                options.report_unmatched(signal, f"{signal}={selector} matches no topic: {self._describe_topics()}")
                main.selectors = {**main.selectors, signal: NO_COLUMNS}
        rows = main.make_main_rows(f"{format_name}, {topic}", options)
        is_default_torque = main.field_names.get("tau") == "effort"
        rows.torque = parse_torque(self._connections[topic].torque) if is_default_torque else Torque.UNKNOWN
        for signal, other_topic in sources.items():
            self._join_topic(rows, other_topic, signal)
        rows.torque_advice = (
            f"If it is on another topic or in another field, give --columns tau=/TOPIC or tau=FIELD: "
            f"{self._describe_topics()}, and the fields of {topic} are {main.describe_fields()}"
        )
        for other in self._connections.values():
            if other.message_type == CONTROLLER_STATE and other.topic != topic and "tau" not in options.columns:
                rows.notes.append(f"--columns tau={other.topic} reads the controller's effort command, if it has one.")
        return rows

    def _select_main_topic(self) -> str:
        options = self._options
        topics = [topic for topic in self._main if self._message_counts[topic]]
        if options.topic or options.columns.get("q", "").startswith("/"):
            if not topics:
                name = options.topic or options.columns["q"]
                raise InputError(f"it has no joint topic named {name} with messages: {self._describe_topics()}")
            options.applied.add("topic")
            return max(topics, key=len)
        if not topics:
            raise InputError(
                "it has no JointState, JointTrajectoryControllerState or DynamicJointState messages. "
                f"--columns q=/TOPIC.FIELD reads any array of numbers: {self._describe_topics()}"
            )
        topics = [topic for topic in topics if "q" in self._main[topic].field_names] or topics
        topics = [topic for topic in topics if all(other != topic for other, _ in self._secondary)] or topics
        best_type = min((self._connections[topic].message_type for topic in topics), key=_JOINT_TYPES.index)
        return options.select_topic([topic for topic in topics if self._connections[topic].message_type == best_type])

    def _join_topic(self, rows: Rows, topic: str, signal: str) -> None:
        samples = self._secondary[topic, signal]
        if signal not in samples.field_names:
            raise InputError(
                f"{signal}={self._options.columns[signal]} matches no values. "
                f"Name a field as {topic}.FIELD: its fields are {samples.describe_fields()}"
            )
        other = samples.make_secondary_rows(rows.joints)
        other.torque = parse_torque(self._connections[topic].torque)
        uses_receive_time = has_constant_time(other) or has_constant_time(rows) or "time" in self._options.applied
        add_signals(rows, other, topic, use_receive_time=uses_receive_time)
        rows.notes.append(
            f"{signal} is {topic}.{samples.field_names[signal]}, resampled at the times of the positions."
        )
        self._options.applied.add(signal)

    def _describe_topics(self) -> str:
        topics = [f"{topic} ({entry.message_type.rpartition('/')[2]})" for topic, entry in self._connections.items()]
        topics.sort(key=lambda text: not any(word in text for word in ("Joint", "MultiArray")))
        listed = ", ".join(topics[:_MAX_LISTED_TOPICS]) + ", ..." * (len(topics) > _MAX_LISTED_TOPICS)
        return f"its topics are {listed}" if topics else "it has no topics"
