"""Runs that are split over several files."""

import gzip

import numpy as np
import pytest

from cmacrt.errors import InputError
from cmacrt.logs.join import resample_signal
from cmacrt.logs.read import read_log, read_logs
from cmacrt.logs.smoothing import find_segments


@pytest.fixture
def write_columns(arm, write_text):
    """A function that writes the time and some columns of `arm`, by heading prefix or suffix."""

    def write_file(name, keys, rows=slice(None)):
        header, *table = (line.split(",") for line in arm.lines)
        columns = [0, *(index for index, text in enumerate(header) if text.startswith(keys) or text.endswith(keys))]
        return write_text([",".join(row[index] for index in columns) for row in [header, *table[rows]]], name)

    return write_file


def test_files_of_signals_are_joined_in_any_order(arm, write_columns):
    paths = [write_columns(f"{name}.csv", name) for name in ("tau_", "q_", "qd_")]
    (log,) = read_logs(paths)
    arm.assert_matches(log)
    assert log.source == " + ".join(map(str, [paths[1], paths[0], paths[2]]))


def test_files_of_joints_are_joined_if_the_joints_are_named(arm, write_columns):
    paths = [write_columns(f"{name}.csv", name) for name in arm.joints[::-1]]
    arm.assert_matches(read_log(paths, joints=arm.joints))
    assert len(read_logs(paths)) == 3


def test_consecutive_files_are_one_run_and_others_stay_apart(arm, write_columns):
    first, second, last = (
        write_columns(f"{a}.csv", ("q", "tau"), slice(a, b)) for a, b in ((0, 90), (90, 150), (160, 200))
    )
    logs = read_logs([second, last, first])
    arm.assert_matches(logs[0], slice(150))
    arm.assert_matches(logs[1], slice(160, 200))
    assert len(logs) == 2 and len(find_segments(read_log([first, first, last]).elapsed)) == 3


def test_runs_that_all_start_at_zero_are_paired_in_the_order_given(arm, tmp_path):
    paths = []
    for name, values in (("tau", arm.tau), ("q", arm.q)):
        for sign in (1, -1):
            paths.append(tmp_path / f"{name}{sign}.npz")
            np.savez(paths[-1], time=arm.time, **{name: sign * values})
    for sign, log in zip((1, -1), read_logs(paths), strict=True):
        assert np.array_equal(log.q, sign * arm.q) and np.allclose(log.tau, sign * arm.tau)


def test_a_torque_on_its_own_clock_is_interpolated_and_its_gaps_are_left_out(arm, write_columns, write_text):
    time = np.r_[np.arange(0.1003, 1, 0.004), np.arange(1.4993, 3, 0.004)]
    table = np.c_[time, 20 * np.sin(np.outer(time, [3, 2, 1]) + 1.5)]
    torque = write_text(["t,wrist_1_effort,elbow_effort,base_effort", *(",".join(map(str, row)) for row in table)])
    log = read_log([write_columns("q.csv", "q"), torque], columns="tau=*_effort")
    rows = np.r_[10:100, 150:200]
    np.testing.assert_allclose(log.tau[1:], arm.tau[rows][1:], atol=1e-3)
    assert np.array_equal(log.q, arm.q[rows]) and log.left_out == {"outside another file's time": 60}


def test_a_selector_can_name_its_file(arm, tmp_path):
    for name, values in (("pos", arm.q), ("vel", arm.qd), ("effort", arm.tau)):
        np.savetxt(tmp_path / f"{name}.txt", values)
        np.savetxt(tmp_path / f"{name}.csv", np.c_[arm.time, values], delimiter=",", header="time,a,b,c", comments="")
    texts, tables = sorted(tmp_path.glob("*.txt")), sorted(tmp_path.glob("*.csv"))
    arm.assert_matches(read_log(texts, columns="q=pos.txt,qd=v*.txt,tau=effort.txt", rate=100))
    arm.assert_matches(log := read_log(tables, columns="q=pos.csv,qd=vel.csv,tau=effort.csv:1:4"))
    assert log.joints == ("a", "b", "c")
    with pytest.raises(InputError, match="FILE:WHERE"):
        read_log(tables, columns="q=1:4,tau=1:4")
    np.savetxt(tmp_path / "effort.txt", arm.tau[1:])
    with pytest.raises(InputError, match="equally long"):
        read_log(texts, columns="q=pos.txt,qd=vel.txt,tau=effort.txt", rate=100)


def test_files_that_do_not_belong_together_are_refused(write_columns):
    positions, late_torque = write_columns("q.csv", "q", slice(50)), write_columns("tau.csv", "tau", slice(100, 200))
    with pytest.raises(InputError, match=r"tau\.csv has tau but no positions.*1\.000 to 1\.990 s"):
        read_logs([positions, late_torque])
    with pytest.raises(InputError, match=r"tau=\*_effort matches nothing"):
        read_logs([positions, positions], columns="tau=*_effort")


def test_a_file_with_another_time_unit_is_not_joined(arm, write_columns, tmp_path):
    np.savez(tmp_path / "tau.npz", time=1000 * arm.time, tau=arm.tau)
    with pytest.raises(InputError, match=r"tau\.npz: its rows seem to be 10 s apart"):
        read_log([write_columns("q.csv", "q"), tmp_path / "tau.npz"])


def test_a_compressed_table(arm, tmp_path):
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress("\n".join([*arm.lines, ""]).encode()))
    arm.assert_matches(read_log(tmp_path / "log.csv.gz"))


def test_resampling_agrees_with_numpy_inside_the_signals_time():
    rng = np.random.default_rng(0)
    time, values = np.cumsum(rng.uniform(0.005, 0.015, 300)), rng.normal(size=(300, 1))
    new_time, order = rng.uniform(time[0], time[-1], 500), rng.permutation(300)
    actual = resample_signal(time[order], values[order], np.r_[new_time, -1, 9, np.nan], is_command=False)[:, 0]
    np.testing.assert_allclose(actual, [*np.interp(new_time, time, values[:, 0]), np.nan, np.nan, np.nan])
