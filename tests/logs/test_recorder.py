import errno
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from mcap.reader import make_reader
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from cmacrt import InputError, Recorder, read_log
from cmacrt.logs import recording, recording_messages
from cmacrt.logs.recording import Recording
from tests.logs.recorded import PERIOD, make_small_controller, run_closed_loop

ROOT = Path(__file__).parents[2]
KILLED_LOOP_SCRIPT = """
import os, signal, sys
from cmacrt import Recorder
from tests.logs.recorded import run_closed_loop, make_small_controller
controller = make_small_controller()
recorder = Recorder(controller, sys.argv[1], simulated=True)
run_closed_loop(controller, 500)
os.kill(os.getpid(), signal.SIGKILL)
"""


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def read_tick_indices(path):
    file = Recording(path)
    return [tick for ticks in file.read_ticks() for tick in ticks["tick"].tolist()], file


def stack_signals(log):
    return np.stack([log.q, log.qd, log.tau], axis=1)


@pytest.mark.parametrize(
    ("suffix", "compensated", "kind"), [(".mcap", True, "without-gravity"), (".csv", False, "with-gravity")]
)
def test_a_recording_is_a_log_of_exactly_what_ran(tmp_path, suffix, compensated, kind):
    controller, path = make_small_controller(**{"robot.gravity_compensated": compensated}), tmp_path / f"run{suffix}"
    with Recorder(controller, path, simulated=True, buffer=128) as recorder:  # It must wait for room many times.
        expected = run_closed_loop(controller, 600)
    log = read_log(path)
    assert (recorder.ticks, recorder.dropped, log.torque, log.joints) == (600, 0, kind, ("joint1", "joint2"))
    np.testing.assert_array_equal(stack_signals(log), expected)
    np.testing.assert_allclose(log.time, PERIOD * np.arange(600), atol=1e-9)
    np.testing.assert_array_equal(
        expected, run_closed_loop(make_small_controller(**{"robot.gravity_compensated": compensated}), 600)
    )


def test_a_viewer_can_decode_it_from_its_index_and_schemas_alone(tmp_path):
    """As Foxglove and PlotJuggler do."""
    controller, began = make_small_controller(), time.time_ns()
    with Recorder(controller, tmp_path / "run.mcap"):
        controller.set_target([0.1, 0.2])
        controller.set_gains(kd=[3.0, 1.0])
        expected = run_closed_loop(controller, 50)
    store, messages = get_typestore(Stores.EMPTY), {}
    with (tmp_path / "run.mcap").open("rb") as file:
        reader = make_reader(file, validate_crcs=True)
        assert reader.get_header().profile == "ros2" and reader.get_summary().statistics.message_count == 101
        for schema in reader.get_summary().schemas.values():
            assert schema.encoding == "ros2msg"
            store.register(get_types_from_msg(schema.data.decode(), schema.name))
        for schema, channel, message in reader.iter_messages():
            assert channel.message_encoding == "cdr" and abs(message.log_time - began) < 600e9
            messages[channel.topic] = store.deserialize_cdr(message.data, schema.name)
    state, tick = messages["/joint_states"], messages["/cmacrt/tick"]
    assert (state.name, tick.tick, tick.dt) == (["joint1", "joint2"], 49, PERIOD)
    np.testing.assert_array_equal([state.position, state.velocity, state.effort], expected[-1])
    np.testing.assert_array_equal(tick.learned, controller.status.learned)
    command = messages["/cmacrt/command"]
    assert (command.tick, command.point_count, command.has_kp, command.has_kd) == (0, 1, 0, 1)
    assert (command.points[:3].tolist(), command.kd.tolist()) == ([0, 0.1, 0.2], [3, 1])


@pytest.mark.parametrize("suffix", [".mcap", ".csv"])
def test_stamps_follow_the_controllers_time_in_a_loop_that_is_not_paced(tmp_path, suffix):
    controller, path, start_ns = make_small_controller(), tmp_path / f"run{suffix}", time.time_ns()
    with Recorder(controller, path):
        run_closed_loop(controller, 2000)
    end_ns, log = time.time_ns(), read_log(path)
    np.testing.assert_allclose(log.time - log.time[0], PERIOD * np.arange(2000), atol=1e-6)
    ticks = next(Recording(path).read_ticks()) if suffix == ".mcap" else pl.read_csv(path)
    assert start_ns <= ticks["wall_clock_ns"][0] < ticks["wall_clock_ns"][-1] <= end_ns


def test_an_existing_recording_is_kept(tmp_path):
    controller, previous_paths = make_small_controller(), []
    for tick_count in 10, 20, 30:
        with Recorder(controller, tmp_path / "run.mcap") as recorder:
            run_closed_loop(controller, tick_count)
        previous_paths.append(recorder.previous_path and recorder.previous_path.name)
    assert previous_paths == [None, "run.1.mcap", "run.2.mcap"]
    tick_counts = {path.name: len(read_tick_indices(path)[0]) for path in tmp_path.iterdir()}
    assert tick_counts == {"run.1.mcap": 10, "run.2.mcap": 20, "run.mcap": 30}


@pytest.mark.parametrize("joints", [["a"], ["épaule", "肘", "wrist_3"], ["abc", "abcd"]])
def test_joint_names_of_any_length_pack_as_ros_does(joints):
    layout, values = recording_messages.make_state_layout(joints), np.arange(3.0 * len(joints)).reshape(3, 1, -1)
    ticks = {"tick": [0], "sec": 5, "nanosec": 7, **dict(zip(("q", "qd", "command"), values, strict=True))}
    store, kind = get_typestore(Stores.ROS2_HUMBLE), "sensor_msgs/msg/JointState"
    state = store.deserialize_cdr(bytes(packed := layout.pack(ticks)[0]), kind)
    assert state.name == joints and state.effort.tolist() == values[2, 0].tolist()
    assert bytes(store.serialize_cdr(state, kind)) == packed


def test_a_stalled_disk_never_holds_the_loop_and_the_drops_are_counted(tmp_path):
    controller, path = make_small_controller(), tmp_path / "run.mcap"
    with Recorder(controller, path, buffer=100) as recorder:
        recorder._process.send_signal(signal.SIGSTOP)
        os.waitpid(recorder._process.pid, os.WUNTRACED)
        run_closed_loop(controller, 250)
        recorder._process.send_signal(signal.SIGCONT)
        wait_until(lambda: recorder._ring.read_count[0] == 100)
        run_closed_loop(controller, 10, start=250)
    ticks, file = read_tick_indices(path)
    assert ticks == [*range(100), *range(250, 260)] and recorder.dropped == file.dropped_count == 150
    assert "The recorder dropped 150 ticks." in read_log(path, rate=500).notes


def test_a_killed_loop_leaves_a_whole_file(tmp_path):
    path = tmp_path / "run.mcap"
    assert subprocess.run([sys.executable, "-c", KILLED_LOOP_SCRIPT, path], cwd=ROOT).returncode == -signal.SIGKILL
    wait_until(lambda: path.read_bytes().endswith(b"\x89MCAP0\r\n"))
    ticks, file = read_tick_indices(path)
    assert ticks == list(range(500)) and file.is_complete


@pytest.mark.parametrize("suffix", [".mcap", ".csv"])
def test_ticks_reach_the_file_without_a_close_and_a_lost_writer_is_told(tmp_path, suffix):
    controller, path = make_small_controller(), tmp_path / f"run{suffix}"
    recorder = Recorder(controller, path, simulated=True)
    empty, expected = path.stat().st_size, run_closed_loop(controller, 200)
    wait_until(lambda: path.stat().st_size > empty + 10_000 and len(read_log(path)) == 200)
    recorder._process.kill()
    run_closed_loop(controller, 10, start=200)
    with pytest.raises(OSError, match="has ended"):
        recorder.close()
    np.testing.assert_array_equal(stack_signals(read_log(path)), expected)


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_full_disk_spares_the_loop_and_raises_at_close(tmp_path):
    import resource

    controller = make_small_controller()
    recorder = Recorder(controller, tmp_path / "run.csv")
    resource.prlimit(recorder._process.pid, resource.RLIMIT_FSIZE, (20_000, 20_000))
    assert np.isfinite(run_closed_loop(controller, 500)).all()
    with pytest.raises(OSError, match=r"run\.csv") as raised:
        recorder.close()
    assert raised.value.errno == errno.EFBIG


def test_bad_requests_are_refused_and_lose_nothing(tmp_path):
    controller, old = make_small_controller(), tmp_path / "old.csv"
    old.write_text("original")
    for path, options, cause in [
        (tmp_path / "run.bag", {}, "must end in"),
        (tmp_path / "nowhere/run.mcap", {}, "no directory"),
        (old, {"buffer": 0}, "buffer must"),
    ]:
        with pytest.raises(InputError, match=cause):
            Recorder(controller, path, **options)
    with Recorder(controller, tmp_path / "run.mcap"), pytest.raises(InputError, match="already"):
        Recorder(controller, old)
    assert old.read_text() == "original"


def test_a_newer_format_is_refused_as_a_log_and_as_a_recording(tmp_path, monkeypatch):
    header = recording.Header(["a"], "with-gravity", True, True, "9.0", "", {})
    with monkeypatch.context() as newer, (tmp_path / "new.mcap").open("wb") as file:
        newer.setattr(recording, "RECORDING_VERSION", 3)
        recording.McapWriter(file, header, b"state").finish(0, 0)
    for read in read_log, Recording:
        with pytest.raises(InputError, match="newer cmacrt"):
            read(tmp_path / "new.mcap")
    (tmp_path / "new.csv").write_text((ROOT / "tests/data/recording-v1.csv").read_text().replace(",1\n", ",3\n"))
    with pytest.raises(InputError, match="newer cmacrt"):
        read_log(tmp_path / "new.csv")


@pytest.mark.parametrize("suffix", [".mcap", ".csv"])
def test_version_1_opens_whole_for_good(suffix):
    log, phase = read_log(ROOT / f"tests/data/recording-v1{suffix}"), np.outer(np.arange(40) / 500, [2, 3])
    assert (log.joints, log.torque, log.left_out, log.notes) == (("joint1", "joint2"), "with-gravity", {}, ())
    np.testing.assert_allclose(log.time, np.arange(40) / 500, atol=1e-12)
    np.testing.assert_allclose([log.q, log.qd], [np.sin(phase), [2, 3] * np.cos(phase)], atol=1e-12)
    np.testing.assert_allclose(log.tau[0], [0.4, 0.15])  # kp times the error
    if suffix == ".mcap":
        ticks, file = read_tick_indices(ROOT / "tests/data/recording-v1.mcap")
        assert ticks == list(range(40)) and file.is_complete and not file.corruption
