"""LeRobot, HDF5 and MATLAB files."""

import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import scipy.io

from cmacrt.errors import InputError
from cmacrt.logs.log import Log, Torque
from cmacrt.logs.read import list_log_files, read_log
from cmacrt.logs.smoothing import find_segments
from cmacrt.logs.write import write_log

EPISODES = [slice(0, 120), slice(120, 122), slice(122, 200)]  # One has fewer rows than joints.


@pytest.fixture
def h5py():
    return pytest.importorskip("h5py")


def assert_episodes(log, arm, episodes=EPISODES):
    rows = np.r_[*episodes]
    assert [segment.stop - segment.start for segment in find_segments(log.elapsed)] == [
        e.stop - e.start for e in episodes
    ]
    assert log.rate == pytest.approx(100, rel=1e-5)
    for name, values in log.signals.items():
        np.testing.assert_allclose(values, getattr(arm, name)[rows], atol=1e-5)


def write_lerobot(root, version, features, names, dtype=pl.List(pl.Float32)):  # noqa: B008
    episodes = [
        pl.DataFrame(
            {name: pl.Series(values[rows].tolist(), dtype=dtype) for name, values in features.items()}
            | {"timestamp": np.arange(rows.stop - rows.start, dtype=np.float32) / 100, "episode_index": index}
        )
        for index, rows in enumerate(EPISODES)
    ]
    files = {f"episode_{index:06}": episode for index, episode in enumerate(episodes)}
    if version == 3:
        files = {"file-000": pl.concat(episodes[:2]), "file-001": episodes[2]}
    for directory in ("meta", "data/chunk-000"):
        (root / directory).mkdir(parents=True)
    for name, table in files.items():
        table.write_parquet(root / f"data/chunk-000/{name}.parquet")
    info = {"codebase_version": f"v{version}.0", "fps": 100, "features": {name: {"names": names} for name in features}}
    (root / "meta/info.json").write_text(json.dumps(info))


@pytest.mark.parametrize(
    ("version", "wrap_names", "dtype"),
    [
        (2, lambda names: {"motors": names}, pl.List(pl.Float32)),
        (2, lambda names: [names], pl.Array(pl.Float32, 4)),
        (3, lambda names: names, pl.Array(pl.Float64, 4)),
    ],
)
def test_lerobot_dataset(arm, tmp_path, version, wrap_names, dtype):
    signals = {
        "action": arm.q + 1,
        "observation.state": arm.q,
        "observation.velocity": arm.qd,
        "observation.effort": arm.tau,
    }
    features = {name: np.c_[values, np.ones(200)] for name, values in signals.items()}
    write_lerobot(tmp_path, version, features, wrap_names([*arm.joints, "gripper"]), dtype)
    assert_episodes(log := read_log(tmp_path), arm)
    assert (log.format, log.joints, list(log.signals)) == ("LeRobot", arm.joints, ["q", "qd", "tau"])
    assert_episodes(read_log(tmp_path / "meta/info.json", episodes="0,2:"), arm, EPISODES[::2])
    last_file = max(tmp_path.glob("data/*/*"))
    assert_episodes(log := read_log(last_file, columns="q=observation.state,tau=observation.effort"), arm, EPISODES[2:])
    assert log.joints == arm.joints and last_file in list_log_files(tmp_path)
    with pytest.raises(InputError, match="none of the episodes"):
        read_log(tmp_path, episodes=3)


def test_lerobot_state_that_holds_every_signal(arm, tmp_path):
    names = [f"{joint}.{suffix}" for joint in arm.joints for suffix in ("pos", "vel", "torque")]
    write_lerobot(tmp_path, 3, {"observation.state": np.dstack([arm.q, arm.qd, arm.tau]).reshape(200, -1)}, names)
    assert_episodes(log := read_log(tmp_path), arm)
    assert (log.joints, list(log.signals)) == (arm.joints, ["q", "qd", "tau"])


def test_lerobot_state_that_is_a_pose_is_refused(arm, tmp_path):
    write_lerobot(tmp_path, 3, {"observation.state": arm.q}, ["x", "y", "z"])
    with pytest.raises(InputError, match="Cartesian pose"):
        read_log(tmp_path)


def test_aloha_episodes(arm, h5py, tmp_path):
    for index, rows in zip((2, 9, 10), EPISODES, strict=True):
        with h5py.File(tmp_path / f"episode_{index}.hdf5", "w") as file:
            file.create_group("observations").update(qpos=arm.q[rows], qvel=arm.qd[rows], effort=arm.tau[rows])
            file.create_dataset("observations/images/cam_high", (rows.stop - rows.start, 480, 640, 3), np.uint8)
    assert_episodes(log := read_log(tmp_path, rate=100), arm)
    assert (log.format, list(log.signals)) == ("ALOHA", ["q", "qd", "tau"])
    assert_episodes(read_log(tmp_path, rate=100, episodes=[10]), arm, EPISODES[2:])
    with pytest.raises(InputError, match=r"no time.*--rate"):
        read_log(tmp_path / "episode_2.hdf5")


def test_robomimic_takes_its_rate_from_the_environment(arm, h5py, tmp_path):
    with h5py.File(path := tmp_path / "demo.hdf5", "w") as file:
        file.create_group("data").attrs["env_args"] = json.dumps({"env_kwargs": {"control_freq": 100}})
        file["mask/train"] = [b"demo_1"]
        for index, rows in zip((1, 2, 10), EPISODES, strict=True):
            demo = file.create_group(f"data/demo_{index}")
            demo.update({"obs/robot0_joint_pos": arm.q[rows], "obs/robot0_joint_vel": arm.qd[rows]})
            demo.update({"next_obs/robot0_joint_pos": arm.q[rows] + 1, "torques": arm.tau[rows]})
    assert_episodes(log := read_log(path, columns="tau=torques"), arm)
    assert (log.format, list(log.signals)) == ("robomimic", ["q", "qd", "tau"])


def test_droid(arm, h5py, tmp_path):
    seconds, nanoseconds = np.divmod(1_700_000_000_123_456_789 + 10**7 * np.arange(200), 10**9)
    with h5py.File(path := tmp_path / "trajectory.h5", "w") as file:
        file["action/robot_state/joint_positions"] = arm.q + 1
        file.create_group("observation/robot_state").update(
            joint_positions=arm.q,
            joint_velocities=arm.qd,
            motor_torques_measured=arm.tau,
            joint_torques_computed=arm.tau / 2,
        )
        file.create_group("observation/timestamp/robot_state").update(
            robot_timestamp_seconds=seconds, robot_timestamp_nanos=nanoseconds
        )
    arm.assert_matches(log := read_log(path))
    assert (log.format, log.torque) == ("DROID", Torque.WITH_GRAVITY)
    assert np.array_equal(read_log(path, torque="without-gravity").tau, arm.tau / 2)


def test_matlab_7_3(arm, h5py, tmp_path):
    """MATLAB stores arrays transposed, after a 512-byte header, with a struct as a group and text as uint16."""
    with h5py.File(path := tmp_path / "run.mat", "w", userblock_size=512) as file:
        for name, values in {"run/t": arm.time[:, None], "run/q": arm.q, "run/qd": arm.qd.T, "torque": arm.tau}.items():
            file.create_dataset(name, data=values.T).attrs["MATLAB_class"] = np.bytes_("double")
        file.create_dataset("time", data=np.full((4, 1), 65, np.uint16)).attrs["MATLAB_class"] = np.bytes_("char")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    arm.assert_matches(read_log(path, columns="tau=torque"))
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(InputError, match="not a whole HDF5 file"):
        read_log(path)


def test_a_mat_file_that_crashes_its_parser_is_an_error(arm, tmp_path):
    scipy.io.savemat(path := tmp_path / "run.mat", {"q": arm.q})
    content = bytearray(path.read_bytes())
    content[content.index(b"q\0\0\0", 128) + 4] = 8  # the type of the data element: a reserved value
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"not a whole \.mat file"):
        read_log(path)


@pytest.mark.parametrize(("megabytes", "expected"), [(1000, "200"), (400, "out of memory")])
def test_a_memory_limit_gives_the_log_or_a_message(arm, tmp_path, megabytes, expected):
    write_log(path := tmp_path / "run.csv", Log(arm.joints, arm.time, arm.q))
    code = f"""
import os, resource, cmacrt
os.environ["OPENBLAS_NUM_THREADS"] = "1"
resource.setrlimit(resource.RLIMIT_AS, ({megabytes} * 10**6,) * 2)
try:
    print(len(cmacrt.read_log({str(path)!r})))
except cmacrt.InputError as error:
    print(error)
"""
    assert expected in subprocess.check_output([sys.executable, "-c", code], text=True).replace(str(path), "")
