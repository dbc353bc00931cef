"""JointState messages, in bags and in the CSV of rostopic."""

import numpy as np
import pytest
from mcap.writer import CompressionType, Writer
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

from cmacrt.errors import InputError
from cmacrt.logs.log import Torque
from cmacrt.logs.read import read_log

TYPE = "sensor_msgs/msg/JointState"
EPOCH = 1_700_000_000_123_456_789
ROS1, ROS2 = get_typestore(Stores.ROS1_NOETIC), get_typestore(Stores.ROS2_HUMBLE)


def make_joint_states(arm, gripper="tool"):
    """(stamp, names, position, velocity, effort), with the joints in ever new orders and a gripper in between."""
    rng = np.random.default_rng(0)
    for row in range(200):
        order = rng.permutation(3) if row else np.arange(3)
        stamp = EPOCH + row * 10**7
        yield stamp, [arm.joints[index] for index in order], arm.q[row, order], arm.qd[row, order], arm.tau[row, order]
        if gripper:
            yield stamp + 5, [gripper], np.zeros(1), np.zeros(0), np.zeros(0)


def serialize_joint_state(store, stamp, *fields):
    time = store.types["builtin_interfaces/msg/Time"](*divmod(stamp, 10**9))
    header = store.types["std_msgs/msg/Header"](*[0] * (store is ROS1), time, "")
    return (store.serialize_ros1 if store is ROS1 else store.serialize_cdr)(store.types[TYPE](header, *fields), TYPE)


def write_bag(directory, kind, messages, topics=("/joint_states",)):
    if kind == "bag":
        path, store = directory / "run.bag", ROS1
        writer = rosbag1.Writer(path)
    else:
        path, store = directory / "run", ROS2
        plugin = rosbag2.StoragePlugin.MCAP if kind == "mcap" else rosbag2.StoragePlugin.SQLITE3
        writer = rosbag2.Writer(path, version=9, storage_plugin=plugin)
    with writer:
        connections = [writer.add_connection(topic, TYPE, typestore=store) for topic in topics]
        for number, message in enumerate(messages):
            for connection in connections:
                writer.write(connection, EPOCH + 10**9 + number * 10**7, serialize_joint_state(store, *message))
    return path


@pytest.mark.parametrize("kind", ["bag", "db3", "mcap"])
def test_joints_are_matched_by_name_and_timed_by_the_header(arm, tmp_path, kind):
    path = write_bag(tmp_path, kind, make_joint_states(arm))
    for source in [path, *path.glob(f"*.{kind}")]:
        arm.assert_matches(log := read_log(source))
        assert (log.joints, log.torque, log.stamps[1]) == (arm.joints, Torque.UNKNOWN, EPOCH + 10**7)
        assert log.left_out == {"for other joints": 200}
    if path.is_dir():
        (path / "metadata.yaml").unlink()
        arm.assert_matches(read_log(path))


@pytest.mark.parametrize("kind", ["bag", "db3", "mcap"])
def test_two_topics_need_a_choice(arm, tmp_path, kind):
    path = write_bag(tmp_path, kind, make_joint_states(arm), ["/left", "/right"])
    with pytest.raises(InputError, match="--topic from /left, /right"):
        read_log(path)
    with pytest.raises(InputError, match="no joint topic named /middle"):
        read_log(path, topic="/middle")
    arm.assert_matches(read_log(path, topic="/right"))


def test_two_arms_on_one_topic_need_a_choice(arm, tmp_path):
    messages = []
    for stamp, names, *fields in make_joint_states(arm, gripper=None):
        messages += [(stamp, [f"other_{name}" for name in names], *fields), (stamp, names, *fields)]
    path = write_bag(tmp_path, "db3", messages)
    with pytest.raises(InputError, match="--joints"):
        read_log(path)
    arm.assert_matches(read_log(path, joints=arm.joints))


def test_grippers_and_wheels_are_read_only_when_asked_for(arm, tmp_path):
    messages = [
        (stamp, ["left_wheel", *names], *(np.r_[100.0, field] for field in fields))
        for stamp, names, *fields in make_joint_states(arm, gripper=None)
    ]
    path = write_bag(tmp_path, "mcap", messages)
    arm.assert_matches(log := read_log(path))
    assert "left_wheel" in log.notes[0]
    assert read_log(path, joints="left_wheel", degrees=False).q[0, 0] == 100


def test_without_stamps_the_times_of_receipt_are_used(arm, tmp_path):
    log = read_log(write_bag(tmp_path, "bag", [(0, *rest) for _, *rest in make_joint_states(arm, gripper=None)]))
    arm.assert_matches(log)
    assert "receipt" in log.notes[0]


@pytest.mark.parametrize("kind", ["bag", "db3"])
def test_a_truncated_bag_is_refused(arm, tmp_path, kind):
    write_bag(tmp_path, kind, make_joint_states(arm))
    path = next(tmp_path.rglob(f"*.{kind}"))
    path.write_bytes(path.read_bytes()[:20_000])
    with pytest.raises(InputError, match="cut short"):
        read_log(path)


@pytest.mark.parametrize(
    "settings",
    [
        {"use_chunking": False},
        {"compression": CompressionType.NONE},
        {"compression": CompressionType.ZSTD, "chunk_size": 2000},
        {"compression": CompressionType.LZ4, "chunk_size": 2000},
    ],
)
def test_a_truncated_mcap_is_read_up_to_the_cut(arm, tmp_path, settings):
    path = tmp_path / "run.mcap"
    with path.open("wb") as file:
        writer = Writer(file, **settings)
        writer.start()
        schema = writer.register_schema(TYPE, "ros2msg", ROS2.generate_msgdef(TYPE, ros_version=2)[0].encode())
        channel = writer.register_channel("/joint_states", "cdr", schema, {"torque": "without-gravity"})
        for message in make_joint_states(arm, gripper=None):
            writer.add_message(channel, message[0], bytes(serialize_joint_state(ROS2, *message)), message[0])
        writer.finish()
    assert (read_log(path).notes, read_log(path).torque) == ((), Torque.WITHOUT_GRAVITY)
    content = path.read_bytes()
    for fraction in np.linspace(0.2, 0.999, 15):
        path.write_bytes(content[: int(fraction * len(content))])
        log = read_log(path)
        arm.assert_matches(log, slice(len(log)))
        assert len(log) > 200 * fraction - 25
        assert "cut short" in log.notes[0]


def test_rostopic(arm, write_text):
    header = ["%time", "field.header.seq", "field.header.stamp", "field.header.frame_id"]
    header += [f"field.{field}{index}" for field in ("name", "position", "velocity", "effort") for index in range(3)]
    lines = [",".join(header)]
    for stamp, names, *fields in make_joint_states(arm, gripper="finger"):
        lines.append(",".join(map(str, [EPOCH + len(lines), 0, stamp, "", *names, *np.concatenate(fields).tolist()])))
    text = "\n".join([*lines[:9], "garbage", *lines[9:], lines[1][:80]])
    for form in (text, text.replace(",", "\t").replace("\n", "\r\n")):
        arm.assert_matches(log := read_log(write_text(form)))
        assert log.stamps[0] == EPOCH
        assert log.left_out == {"for other joints": 200, "unreadable": 1, "cut last line": 1}
