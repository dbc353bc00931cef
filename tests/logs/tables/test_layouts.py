"""Tables and arrays in other layouts, and the options that describe them."""

import csv
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import scipy.io

from cmacrt.errors import InputError
from cmacrt.logs.log import Log, Torque
from cmacrt.logs.read import read_log
from cmacrt.logs.write import write_log, write_table

EPOCH = 1_700_000_000_123_456_789


def make_lines(header, *columns, separator=","):
    rows = [header, *np.column_stack(columns).tolist()]
    return [separator.join(map(str, row)) for row in rows if row]


def number_headings(*patterns, joints=3):
    return [pattern.format(joint) for pattern in patterns for joint in range(joints)]


@pytest.mark.parametrize("name", ["log.csv", "log.parquet"])
def test_what_is_written_is_read_back_to_the_nanosecond(arm, tmp_path, name):
    stamps = EPOCH + 10_000_001 * np.arange(200)
    write_log(tmp_path / name, Log(arm.joints, stamps / 1e9, arm.q, tau=arm.tau, stamps=stamps))
    log = read_log(tmp_path / name)
    assert log.stamps.tolist() == stamps.tolist()
    assert (log.q == arm.q).all() and (log.tau == arm.tau).all()
    assert (log.joints, log.qd, log.torque) == (arm.joints, None, Torque.UNKNOWN)


@pytest.mark.parametrize("separator", ",;\t")
def test_joint_names_stay_text_in_a_spreadsheet(arm, tmp_path, separator):
    joints = ["=1+1", "a,=2", "b;=3\t=4"]
    write_table(tmp_path / "out.csv", joints, arm.time, {"tau": arm.tau})
    with (tmp_path / "out.csv").open() as file:
        header = next(csv.reader(file, delimiter=separator))
    assert not any(cell.startswith("=") for cell in header)
    assert separator != "," or header[:3] == ["time", "tau_=1+1", "tau_a,=2"]


def test_parquet_may_keep_time_as_dates(arm, tmp_path):
    frame = pl.DataFrame(arm.table, schema=arm.lines[0].split(","), orient="row")
    dates = pl.Series("time", EPOCH + 10**7 * np.arange(200)).cast(pl.Datetime("ns"))
    for name, write in (("log.parquet", pl.DataFrame.write_parquet), ("log.csv", pl.DataFrame.write_csv)):
        write(frame.with_columns(dates), tmp_path / name)
        arm.assert_matches(log := read_log(tmp_path / name))
        assert log.stamps[0] == EPOCH


def test_libfranka(arm, write_text):
    header = [
        "time",
        *number_headings("state.q[{}]", "state.q_d[{}]", "state.dq[{}]", "state.tau_J[{}]", "cmd.tau_J_d[{}]"),
    ]
    path = write_text(make_lines(header, 5000 + 10 * np.arange(200), arm.q, arm.q + 1, arm.qd, arm.tau, arm.tau / 2))
    arm.assert_matches(log := read_log(path))
    assert (log.torque, log.joints) == (Torque.WITH_GRAVITY, ("joint1", "joint2", "joint3"))
    commanded = read_log(path, torque="without-gravity", joints="a,b,c")
    assert (commanded.tau == arm.tau / 2).all()
    assert (commanded.torque, commanded.joints) == (Torque.WITHOUT_GRAVITY, ("a", "b", "c"))
    assert read_log(path, columns="tau=cmd.tau_J_d").torque == Torque.UNKNOWN
    with pytest.raises(InputError, match="torque already"):
        read_log(path, torque_constants=2)


def test_ur_current_is_torque_only_with_constants(arm, write_text):
    header = ["timestamp", *number_headings("target_q_{}", "actual_q_{}", "actual_qd_{}", "actual_current_{}")]
    path = write_text(make_lines(header, arm.time + 4000, arm.q + 1, arm.q, arm.qd, arm.tau / [2, 4, 8], separator=" "))
    assert read_log(path).torque == Torque.CURRENT
    arm.assert_matches(log := read_log(path, torque_constants="2,4,8"))
    assert log.torque == Torque.WITH_GRAVITY
    with pytest.raises(InputError, match="--torque-constants"):
        read_log(path, torque="with-gravity")
    with pytest.raises(InputError, match="has 2 values"):
        read_log(path, torque_constants=[2, 4])


def make_plotjuggler_csv(arm, topics):
    fields = {"effort": arm.tau, "position": arm.q, "velocity": arm.qd}
    rows = []
    for row in range(200):
        for topic in topics:
            cells = {f"{topic}/{joint}/{field}": values[row, index] for field, values in fields.items()
                     for index, joint in enumerate(arm.joints)}  # fmt: skip
            stamp = f"{1_700_000_000 + row // 100}.{row % 100:02}0000001"
            rows.append({"__time": 1.8e9 + row * 0.013, f"{topic}/header/stamp": stamp, **cells})
        rows.append({"__time": 1.8e9 + row * 0.013, "/odom/pose/position/x": 1.0})
    return pl.DataFrame(rows).write_csv()


def test_plotjuggler(arm, write_text):
    arm.assert_matches(log := read_log(write_text(make_plotjuggler_csv(arm, ["/joint_states"]))))
    assert (log.joints, log.stamps[1]) == (arm.joints, 1_700_000_000_010_000_001)
    path = write_text(make_plotjuggler_csv(arm, ["/left/joint_states", "/right/joint_states"]))
    with pytest.raises(InputError, match="--topic from /left/joint_states, /right/joint_states"):
        read_log(path)
    arm.assert_matches(read_log(path, topic="right/joint_states"))


@pytest.mark.parametrize("separator", ", ")
def test_headerless_matrix(arm, write_text, separator):
    path = write_text(make_lines([], arm.table, separator=separator))
    arm.assert_matches(read_log(path, columns="time=0,q=1:4,qd=4:7,tau=-3:"))
    arm.assert_matches(read_log(path, columns={"q": slice(1, 4), "qd": range(4, 7), "tau": "7:10"}, rate=100))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ("time=0,q=1:4,tau=7:11", "goes past its 10 columns"),
        ("time=10,q=1:4", "goes past its 10 columns"),
        ("time=0,q=1:4,tau=7:9", "q has 3 columns, but tau has 2"),
        ("time=0,q=0:3", "column 0 would be read as two signals"),
        ("time=0,q=1-3", "matches nothing"),
        ("time=0,angle=1:4", "cannot use angle"),
    ],
)
def test_columns_that_cannot_be_meant(arm, write_text, columns, message):
    with pytest.raises(InputError, match=message):
        read_log(write_text(make_lines([], arm.table)), columns=columns)


def test_columns_by_pattern_match_joints_by_name(arm, write_text):
    header = ["clock", "pos_a", "pos_b", "pos_c", "v_a", "v_b", "v_c", "c_nm", "b_nm", "a_nm"]
    path = write_text(make_lines(header, arm.time, arm.q, arm.qd, arm.tau[:, ::-1]))
    arm.assert_matches(read_log(path, columns="time=clock,q=pos_*,qd=v_*,tau=*_nm"))


def test_arrays(arm, tmp_path):
    np.savez(tmp_path / "a.npz", times=arm.time, pos=arm.q, vel=arm.qd, torques=arm.tau, extra=np.array([{}]))
    with pytest.raises(InputError, match=r"pos\[0:3\].*--columns"):
        read_log(tmp_path / "a.npz")
    arm.assert_matches(read_log(tmp_path / "a.npz", columns="q=pos,qd=vel,tau=torques"))
    np.savez(tmp_path / "b.npz", time=arm.time, q=arm.q, qd=arm.qd, tau=arm.tau)
    arm.assert_matches(read_log(tmp_path / "b.npz"))
    np.save(tmp_path / "c.npy", arm.table)
    arm.assert_matches(read_log(tmp_path / "c.npy", columns="time=0,q=1:4,qd=4:7,tau=7:10"))
    scipy.io.savemat(tmp_path / "d.mat", {"run": {"t": arm.time, "all": arm.table.T}})
    arm.assert_matches(
        read_log(tmp_path / "d.mat", columns="time=run.t,q=run.all[1:4],qd=run.all[4:7],tau=run.all[7:]")
    )
    np.savez(tmp_path / "e.npz", time=arm.time, q=arm.q, tau=arm.tau[1:])
    with pytest.raises(InputError, match="differ in length"):
        read_log(tmp_path / "e.npz")


def test_truncated_binary_files_are_refused(arm, tmp_path):
    np.savez(tmp_path / "a.npz", q=arm.q)
    scipy.io.savemat(tmp_path / "a.mat", {"q": arm.q})
    write_log(tmp_path / "a.parquet", Log(arm.joints, arm.time, arm.q))
    for path in list(tmp_path.iterdir()):
        path.write_bytes(path.read_bytes()[:1000])
        with pytest.raises(InputError, match="not a whole"):
            read_log(path)


def test_degrees_are_never_guessed(arm, write_text):
    header = arm.lines[0].split(",")
    columns = arm.time, np.degrees(arm.q), np.degrees(arm.qd), arm.tau
    path = write_text(make_lines(header, *columns))
    with pytest.raises(InputError, match="--degrees"):
        read_log(path)
    arm.assert_matches(read_log(path, degrees=True))
    assert read_log(path, degrees=False).q.max() > 57
    units = ["s", *["deg"] * 3, *["deg/s"] * 3, *["Nm"] * 3]
    labelled = write_text(make_lines([f"{name} [{unit}]" for name, unit in zip(header, units, strict=True)], *columns))
    arm.assert_matches(read_log(labelled))
    arm.assert_matches(read_log(labelled, degrees=True))


def test_one_joint_that_rotates_continuously_is_radians(arm, write_text):
    log = read_log(write_text(make_lines(["time", "q_a", "q_b", "q_c"], arm.time, arm.q[:, :2], 5 * arm.time)))
    assert log.q.max() == pytest.approx(9.95)
    assert "--degrees" in log.notes[0]


def test_time_in_another_unit_is_never_guessed(arm, write_text):
    path = write_text(make_lines(arm.lines[0].split(","), 1000 * arm.time, arm.table[:, 1:]))
    with pytest.raises(InputError, match="--time-unit ms"):
        read_log(path)
    arm.assert_matches(read_log(path, time_unit="ms"))


def test_a_velocity_that_is_always_zero_is_missing(arm, write_text):
    log = read_log(write_text(make_lines(arm.lines[0].split(","), arm.time, arm.q, arm.qd * [1, 0, 1], arm.tau)))
    assert np.isnan(log.qd).all(axis=0).tolist() == [False, True, False]


def test_joints_are_chosen_by_name(arm, write_text):
    log = read_log(write_text(arm.lines), joints=["WRIST_1", "base"])
    assert (log.tau == arm.tau[:, [2, 0]]).all()
    with pytest.raises(InputError, match="no joint named knee; its joints are base, elbow, wrist_1"):
        read_log(write_text(arm.lines), joints="base,knee,elbow")


def test_a_csv_loads_no_library_of_another_format(arm, write_text):
    code = "import sys, cmacrt.logs.read as r, cmacrt.logs.samples as s; s.split_samples([r.read_log(sys.argv[1])]); "
    code += "print({'scipy.io', 'scipy.signal', 'rosbags', 'mcap'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code, write_text(arm.lines)], text=True) == "set()\n"


def test_libfranka_0_9_repeats_headings_that_are_not_read(arm, write_text):
    state = number_headings("q[{}]", "q_d[{}]", "dq[{}]", "tau_J[{}]")
    header = ["duration", "success rate", *state, *number_headings("q_d[{}]", "tau_J_d[{}]")]
    columns = 10 * np.arange(200), np.ones(200), arm.q, arm.q, arm.qd, arm.tau, arm.q, arm.tau / 2
    path = write_text(make_lines(header, *columns))
    arm.assert_matches(log := read_log(path))
    assert log.torque == Torque.WITH_GRAVITY
    arm.assert_matches(read_log(path, columns="time=duration,q=q,qd=dq,tau=tau_J"))
    with pytest.raises(InputError, match=r"two columns named q_d\[0\]"):
        read_log(path, columns="q=q_d")


def test_ur_torque_is_preferred_to_its_current(arm, write_text):
    patterns = "actual_q_{}", "actual_qd_{}", "actual_current_{}", "actual_current_as_torque_{}"
    path = write_text(make_lines(["timestamp", *number_headings(*patterns)], arm.table[:, :7], arm.tau / 8, arm.tau))
    for options in ({}, {"torque_constants": 8}):
        arm.assert_matches(log := read_log(path, **options))
        assert log.torque == Torque.WITH_GRAVITY


@pytest.mark.parametrize("stamp_columns", [["stamp"], ["stamp/sec", "stamp/nanosec"]])
def test_plotjuggler_with_unset_stamps_and_torque_on_another_topic(arm, write_text, stamp_columns):
    rows = []
    for row, time in enumerate(arm.time + 100):
        state = {f"/joint_states/header/{name}": 0 for name in stamp_columns}
        for joint, q, qd in zip(arm.joints, arm.q[row], arm.qd[row], strict=True):
            state |= {f"/joint_states/{joint}/position": q, f"/joint_states/{joint}/velocity": qd}
        command = {f"/commands/data[{index}]": value for index, value in enumerate(arm.tau[row])}
        rows += [{"__time": time, **state}, {"__time": time + 1e-4, **command}]
    arm.assert_matches(read_log(write_text(pl.DataFrame(rows).write_csv()), columns="tau=/commands"))
