"""Topics other than one JointState, compression, and the CSV of `ros2 topic echo`."""

import shutil
import sqlite3
from compression import zstd
from dataclasses import fields, is_dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from cmacrt.errors import InputError
from cmacrt.logs.read import read_log
from cmacrt.logs.ros.serialization import group_messages, load_definitions
from cmacrt.logs.samples import make_training_samples

EPOCH = 1_700_000_000_123_456_789
POINT = "trajectory_msgs/JointTrajectoryPoint"
MULTI_DOF = "string[] multi_dof_joint_names\n" + "".join(
    f"trajectory_msgs/MultiDOFJointTrajectoryPoint multi_dof_{index}\n" for index in range(3)
)
# The points and trailing fields of JointTrajectoryControllerState in each release of control_msgs.
CONTROLLER_STATES = {
    "noetic": (("desired", "actual", "error"), ""),
    "galactic": (("desired", "actual", "error"), MULTI_DOF),
    "humble": (("reference", "feedback", "error", "output", "desired", "actual"), MULTI_DOF),
    "jazzy": (("reference", "feedback", "error", "output"), MULTI_DOF + "float64 speed_scaling_factor\n"),
}
EMPTY = np.empty(0)


class Messages:
    """Builds the messages of one ROS release."""

    def __init__(self, release="jazzy"):
        self.is_ros1 = release == "noetic"
        self.store = get_typestore(Stores.ROS1_NOETIC if self.is_ros1 else Stores.ROS2_HUMBLE)
        self.points, self.trailer = CONTROLLER_STATES[release]
        start = "std_msgs/Header header\nstring[] joint_names\n"
        for name, text in {
            "InterfaceValue": "string[] interface_names\nfloat64[] values",
            "DynamicJointState": start + "InterfaceValue[] interface_values",
            "JointTrajectoryControllerState": start + "".join(f"{POINT} {p}\n" for p in self.points) + self.trailer,
            "VendorState": "std_msgs/Header header\nuint8 mode\nfloat32[3] angles\nfloat64[3] tau_J",
        }.items():
            self.store.register(get_types_from_msg(text, f"control_msgs/msg/{name}"))

    def make_message(self, name, *values):
        return self.store.types[name.replace("/", "/msg/")](*values)

    def make_header(self, stamp):
        time = self.make_message("builtin_interfaces/Time", *divmod(stamp, 10**9))
        return self.make_message("std_msgs/Header", *[0] * self.is_ros1, time, "")

    def make_joint_state(self, stamp, names, *arrays):
        return self.make_message("sensor_msgs/JointState", self.make_header(stamp), list(names), *arrays)

    def make_array(self, values):
        layout = self.make_message("std_msgs/MultiArrayLayout", [], 0)
        return self.make_message("std_msgs/Float64MultiArray", layout, np.array(values))

    def make_controller_state(self, stamp, names, q, qd, tau):
        zero = self.make_message("builtin_interfaces/Duration", 0, 0)
        arrays = {"feedback": (q, qd, EMPTY, EMPTY), "actual": (q, qd, EMPTY, EMPTY), "output": (*[EMPTY] * 3, tau)}
        points = [self.make_message(POINT, *arrays.get(name, (q + 1, qd, qd, EMPTY)), zero) for name in self.points]
        multi_dof = self.make_message("trajectory_msgs/MultiDOFJointTrajectoryPoint", [], [], [], zero)
        trailer = [[], *[multi_dof] * 3, 1.0][: self.trailer.count("\n")]
        header = self.make_header(stamp)
        return self.make_message("control_msgs/JointTrajectoryControllerState", header, list(names), *points, *trailer)

    def make_dynamic_state(self, stamp, names, q, qd, tau):
        """The interfaces are in another order for each joint, and a sensor is listed too."""
        values = [self.make_message("control_msgs/InterfaceValue", ["force.x"], np.ones(1))]
        for joint in range(len(names)):
            items = [
                ("position", q[joint]),
                ("velocity", qd[joint]),
                ("effort", tau[joint]),
                ("current", tau[joint] / 2),
            ]
            interfaces, numbers = zip(*items[joint:], *items[:joint], strict=True)
            values.append(self.make_message("control_msgs/InterfaceValue", list(interfaces), np.array(numbers)))
        return self.make_message("control_msgs/DynamicJointState", self.make_header(stamp), ["fts", *names], values)

    def write_bag(self, directory, entries, storage="db3", compression=None):
        """`entries` are (topic, time of receipt, message)."""
        path = directory / ("run.bag" if self.is_ros1 else "run")
        plugin = rosbag2.StoragePlugin.MCAP if storage == "mcap" else rosbag2.StoragePlugin.SQLITE3
        writer = rosbag1.Writer(path) if self.is_ros1 else rosbag2.Writer(path, version=9, storage_plugin=plugin)
        if compression:
            writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
        serialize, connections = self.store.serialize_ros1 if self.is_ros1 else self.store.serialize_cdr, {}
        with writer:
            for topic, stamp, message in sorted(entries, key=lambda entry: entry[1]):
                if topic not in connections:
                    connections[topic] = writer.add_connection(topic, message.__msgtype__, typestore=self.store)
                writer.write(connections[topic], stamp, serialize(message, message.__msgtype__))
        return path


@pytest.fixture(scope="module")
def ros():
    return Messages()


def make_entries(arm, topic, make_message, rows=range(200), clock_offset=0):
    stamps = {row: EPOCH + row * 10**7 for row in rows}
    return [
        (topic, stamp + clock_offset, make_message(stamp, arm.joints, arm.q[row], arm.qd[row], arm.tau[row]))
        for row, stamp in stamps.items()
    ]


def make_entries_without_effort(arm, ros, clock_offset=0):
    def make_message(stamp, names, q, qd, tau):
        return ros.make_joint_state(stamp, names, q, qd, EMPTY)

    return make_entries(arm, "/joint_states", make_message, clock_offset=clock_offset)


def execute_sql(path, statement):
    database = sqlite3.connect(next(path.glob("*.db3")), autocommit=True)
    database.execute(statement)
    return database


@pytest.mark.parametrize("release", CONTROLLER_STATES)
def test_controller_state_of_each_release_with_and_without_its_definition(arm, tmp_path, release):
    ros = Messages(release)
    path = ros.write_bag(tmp_path, make_entries(arm, "/arm/controller_state", ros.make_controller_state))
    logs = [read_log(path)]
    if not ros.is_ros1:
        execute_sql(path, "DROP TABLE message_definitions").close()
        logs.append(read_log(path))
    for log in logs:
        assert np.array_equal(log.q, arm.q) and np.array_equal(log.qd, arm.qd) and log.qdd is None
        assert np.array_equal(log.tau, arm.tau) if "output" in ros.points else log.tau is None


@pytest.mark.parametrize("storage", ["db3", "mcap"])
def test_dynamic_joint_state(arm, ros, tmp_path, storage):
    path = ros.write_bag(tmp_path, make_entries(arm, "/dynamic_joint_states", ros.make_dynamic_state), storage)
    arm.assert_matches(log := read_log(path))
    assert log.joints == arm.joints and "no position: fts" in log.notes[0]
    assert np.array_equal(read_log(path, columns="tau=current").tau, arm.tau / 2)
    with pytest.raises(InputError, match=r"tau=torque matches no.*current"):
        read_log(path, columns="tau=torque")


def test_joint_states_are_the_default_and_a_controllers_command_can_be_their_torque(arm, ros, tmp_path):
    entries = make_entries_without_effort(arm, ros, clock_offset=1000)
    entries += make_entries(arm, "/dynamic_joint_states", ros.make_dynamic_state)
    entries += make_entries(arm, "/arm/controller_state", ros.make_controller_state)
    path = ros.write_bag(tmp_path, entries, "mcap")
    log = read_log(path)
    assert log.format == "MCAP, /joint_states" and "--columns tau=/arm/controller_state" in log.notes[0]
    with pytest.raises(InputError, match=r"no effort.*tau=/TOPIC.*/arm/controller_state"):
        make_training_samples([log])
    arm.assert_matches(read_log(path, columns="tau=/arm/controller_state"))
    arm.assert_matches(read_log(path, columns="tau=/dynamic_joint_states.effort"))
    arm.assert_matches(read_log(path, topic="/arm/controller_state"))


@pytest.mark.parametrize("latency", [-200_000, 0, 200_000])
def test_a_command_array_is_matched_by_time_of_receipt(arm, ros, tmp_path, latency):
    offset = 3600 * 10**9  # as between a simulator's stamps and the recorder's clock
    commands = [
        ("/commands", EPOCH + offset + row * 10**7 + latency, ros.make_array([*arm.tau[row], 99])) for row in range(200)
    ]
    path = ros.write_bag(tmp_path, make_entries_without_effort(arm, ros, offset) + commands)
    arm.assert_matches(log := read_log(path, columns="tau=/commands[0:3]"))
    assert "order is taken to be base, elbow, wrist_1" in log.notes[0]
    with pytest.raises(InputError, match="4 unnamed values for the 3 joints"):
        read_log(path, columns="tau=/commands")
    with pytest.raises(InputError, match=r"matches no topic.*/commands \(Float64MultiArray\)"):
        read_log(path, columns="tau=/command")


def test_a_slow_command_is_held_and_rows_before_it_are_left_out(arm, ros, tmp_path):
    commands = [("/commands", EPOCH + row * 10**7, ros.make_array(arm.tau[row])) for row in range(8, 200, 4)]
    log = read_log(ros.write_bag(tmp_path, make_entries_without_effort(arm, ros) + commands), columns="tau=commands")
    assert np.array_equal(log.tau, arm.tau[np.arange(8, 197) // 4 * 4])
    assert log.left_out == {"missing a value": 11}


def test_a_torque_topic_with_names_is_matched_by_name_and_interpolated(arm, ros, tmp_path):
    entries = make_entries_without_effort(arm, ros)
    for stamp in range(EPOCH - 10**6, EPOCH + 2 * 10**9, 3 * 10**6):
        tau = 20 * np.sin((stamp - EPOCH) / 1e9 * np.array([3.0, 2.0, 1.0]) + 1.5)
        entries.append(("/torques", stamp + 10**8, ros.make_joint_state(stamp, arm.joints[::-1], EMPTY, EMPTY, tau)))
    arm.assert_matches(read_log(ros.write_bag(tmp_path, entries), columns="tau=/torques"), tolerance=1e-3)


def test_any_array_of_a_message_with_a_definition(arm, ros, tmp_path):
    def make_message(stamp, names, q, qd, tau):
        return ros.make_message("control_msgs/VendorState", ros.make_header(stamp), 1, q.astype(np.float32), tau)

    path = ros.write_bag(tmp_path, make_entries(arm, "/state", make_message))
    with pytest.raises(InputError, match=r"no JointState.*--columns q=/TOPIC.FIELD.*/state"):
        read_log(path)
    log = read_log(path, columns="q=/state.angles,tau=/state/tau_J", joints="a,b,c")
    assert log.joints == ("a", "b", "c") and np.array_equal(log.tau, arm.tau) and np.allclose(log.q, arm.q)


@pytest.mark.parametrize("storage", ["db3", "mcap"])
@pytest.mark.parametrize("compression", ["FILE", "MESSAGE"])
def test_a_compressed_bag_needs_no_metadata(arm, ros, tmp_path, storage, compression):
    path = ros.write_bag(tmp_path, make_entries(arm, "/joint_states", ros.make_joint_state), storage, compression)
    (path / "metadata.yaml").unlink()
    for source in (path, *path.iterdir()):
        arm.assert_matches(read_log(source))


def test_a_split_bag_whose_recorder_was_killed_while_compressing(arm, ros, tmp_path):
    (bag := tmp_path / "bag").mkdir()
    for number, rows in ((2, range(120)), (10, range(120, 200))):
        part = ros.write_bag(tmp_path, make_entries(arm, "/joint_states", ros.make_joint_state, rows))
        content = next(part.glob("*.db3")).read_bytes()
        shutil.rmtree(part)
        (bag / f"bag_{number}.db3.zstd").write_bytes(zstd.compress(content)[: None if number == 2 else 500])
    (bag / "bag_10.db3").write_bytes(content)
    arm.assert_matches(read_log(bag))
    arm.assert_matches(read_log([bag / "bag_10.db3", bag / "bag_2.db3.zstd"]))
    with pytest.raises(InputError, match=r"bag_10\.db3\.zstd.*cut short"):
        read_log(bag / "bag_10.db3.zstd")


def test_messages_in_the_write_ahead_log_are_read(arm, ros, tmp_path):
    path = ros.write_bag(tmp_path, make_entries(arm, "/joint_states", ros.make_joint_state))
    database = execute_sql(path, "CREATE TEMP TABLE last AS SELECT * FROM messages WHERE id > 150")
    database.executescript("DELETE FROM messages WHERE id > 150; PRAGMA journal_mode=WAL")
    database.execute("INSERT INTO messages SELECT * FROM last")
    shutil.copytree(path, tmp_path / "killed")
    database.close()
    arm.assert_matches(read_log(tmp_path / "killed"))


def test_options_that_a_bag_cannot_use_are_reported(arm, ros, tmp_path):
    path = ros.write_bag(tmp_path, make_entries(arm, "/joint_states", ros.make_joint_state, range(0, 200, 20), 5))
    assert read_log(path).rate == pytest.approx(5)  # Stamps have a unit, so a slow bag needs no --time-unit.
    assert read_log(path, time_unit="ms").notes[0].startswith("--time-unit has no effect")
    assert read_log(path, columns="time=received").stamps[0] == EPOCH + 5
    for columns in ("time=0", "q=1:4"):
        with pytest.raises(InputError, match=f"{columns} matches no"):
            read_log(path, columns=columns)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.lists(st.text("abc", min_size=1, max_size=9), max_size=4), min_size=1, max_size=8), st.booleans())
def test_bulk_decoding_agrees_with_the_serializer(ros, name_lists, little_endian):
    rng, message_type = np.random.default_rng(0), "sensor_msgs/msg/JointState"
    messages = [
        ros.make_joint_state(0, names, *(rng.random(len(names) * rng.integers(2)) for _ in range(3)))
        for names in name_lists * 2
    ]
    payloads = [bytes(ros.store.serialize_cdr(item, message_type, little_endian=little_endian)) for item in messages]
    groups = list(group_messages(payloads, message_type, load_definitions(message_type, "", "cdr"), "cdr"))
    assert sorted(np.concatenate([group.indices for group in groups])) == list(range(len(messages)))
    for group in groups:
        assert all(list(group.fields.joint_names) == messages[index].name for index in group.indices)
        for name in ("position", "velocity", "effort"):
            expected = [getattr(messages[index], name) for index in group.indices]
            assert np.array_equal(group.read_values(group.fields.numbers[name]), expected)


def format_ros2_csv(value):
    """As `ros2 topic echo --csv` prints: no separator is written while a message's text is still empty."""
    if not is_dataclass(value) and not isinstance(value, list | np.ndarray):
        return str(value)
    is_message = is_dataclass(value)
    items = (
        [getattr(value, field.name) for field in fields(value) if field.name != "__msgtype__"] if is_message else value
    )
    return ",".join(map(format_ros2_csv, items)).lstrip(",")


@pytest.mark.parametrize("make_message", ["make_joint_state", "make_controller_state", "make_dynamic_state"])
def test_ros2_topic_echo(arm, ros, write_text, make_message):
    lines = [format_ros2_csv(message) for *_, message in make_entries(arm, "", getattr(ros, make_message))]
    lines = [
        "WARNING: topic [/joint_states] does not appear to be published yet",
        lines[0].replace(",0.", ",?", 1),
        *lines[:9],
        "A message was lost!!!",
        *lines[9:],
    ]
    arm.assert_matches(log := read_log(write_text(lines)))
    assert (log.joints, log.stamps[0], sum(log.left_out.values())) == (arm.joints, EPOCH, 3)


def test_ros2_topic_echo_with_an_empty_array_and_a_gripper(arm, ros, write_text):
    lines = []
    for row in range(200):
        stamp, order = EPOCH + row * 10**7, np.roll([0, 1, 2], row)
        lines.append(format_ros2_csv(ros.make_joint_state(stamp, ["finger"], np.zeros(1), EMPTY, EMPTY)))
        names = np.array(arm.joints)[order].tolist()
        lines.append(format_ros2_csv(ros.make_joint_state(stamp, names, arm.q[row, order], EMPTY, arm.tau[row, order])))
    log = read_log(write_text(lines))
    assert np.array_equal(log.q, arm.q) and np.array_equal(log.tau, arm.tau) and log.qd is None
