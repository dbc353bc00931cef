from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from cmacrt import Controller, InputError, read_log, replay
from cmacrt.config import load_config
from cmacrt.logs.log import Torque
from cmacrt.logs.write import write_log
from cmacrt.workflows.compact import compact_file
from cmacrt.workflows.simulate import run_simulation
from tests.workflows.arm_logs import make_arm_log

LOG, TEST = make_arm_log(), make_arm_log(seed=1, seconds=4)
NAMED = replace(LOG, joints=("joint1", "joint2"))


def test_the_last_fifth_is_scored_near_its_noise_and_far_better_than_by_a_line():
    result = replay(LOG)
    np.testing.assert_array_equal(result.test.time, LOG.time[800:])
    squares = np.mean((result.predicted - LOG.tau[800:]) ** 2, axis=0)
    np.testing.assert_allclose(result.error.joint_rms, np.sqrt(squares))
    np.testing.assert_allclose(result.error.joint_nmse, squares / LOG.tau[800:].var(axis=0))
    assert result.train_rows == 800 and 0.045 < result.error.rms < 0.1 < result.linear.rms / 5


def test_the_linear_fit_is_a_fair_baseline():
    """Nearly exact on a linear arm, and bounded away from a path whose inputs are nearly collinear."""
    assert replay(replace(LOG, tau=3 * LOG.q - LOG.qd[:, ::-1] + 1)).linear.rms < 0.01
    other = make_arm_log(motion=1.1)
    perturbed = replace(LOG, qdd=LOG.qdd + np.random.default_rng(0).normal(0, 1e-6, LOG.q.shape))
    assert replay(perturbed, test=replace(other, qdd=1.5 * other.qdd)).linear.rms < 3


def test_nothing_of_the_test_rows_is_learned_or_tuned_on():
    positions_only = replace(LOG, qd=None, qdd=None)
    corrupted = replace(positions_only, tau=np.where(LOG.time[:, None] < 16, LOG.tau, 1000.0))
    np.testing.assert_array_equal(replay(positions_only).predicted, replay(corrupted).predicted)
    far = replace(TEST, q=np.vstack([TEST.q[:100], 3 * TEST.q[100:]]), tau=None)
    without_torque = replay(LOG, test=far)
    np.testing.assert_array_equal(without_torque.predicted[:100], replay(LOG, test=TEST).predicted[:100])
    assert np.isnan(without_torque.error.rms)


def test_positions_alone_are_enough():
    result = replay(replace(LOG, qd=None, qdd=None))
    assert result.derived == ("qd", "qdd") and result.error.rms < 0.15


def test_a_motion_beyond_the_log_is_called_new_and_is_extrapolated():
    wider, same = replay(LOG, test=make_arm_log(motion=1.5)), replay(LOG, test=TEST)
    assert same.novel_share < 0.05 and wider.novel_share > 0.8
    beyond = np.zeros((2, 6))
    beyond[:, 0] = 1.2, 1.5  # The log's shoulder stays within 1 rad.
    assert np.ptp(same.learner.predict(beyond)[:, 0]) > 0.1


def test_predictions_have_a_row_for_each_test_row_with_joints_matched_by_name(tmp_path):
    write_log(tmp_path / "test.csv", replace(TEST, time=TEST.time + 7).select(["elbow", "shoulder"]))
    replay(LOG, test=tmp_path / "test.csv", predictions=tmp_path / "out.csv")
    table = pl.read_csv(tmp_path / "out.csv")
    assert table.columns == ["time", "tau_shoulder", "tau_elbow"]
    np.testing.assert_allclose(table["time"], TEST.time + 7)
    np.testing.assert_allclose(table.to_numpy()[:, 1:], TEST.tau, atol=0.5)


def test_online_shows_one_pass_getting_better_and_changes_no_other_figure():
    result = replay(LOG, online=True)
    assert result.online_by_tenth[-1] < result.online_by_tenth[0] / 3 and result.after_online.rms < result.linear.rms
    assert result.error.rms == replay(LOG).error.rms


def test_a_saved_memory_is_scored_as_loaded_and_continues_learning(tmp_path):
    first = replay(replace(LOG, torque=Torque.WITH_GRAVITY), test=TEST, save=(path := tmp_path / "arm.cmac"))
    other = make_arm_log(motion=2.5)
    assert replay(other, test=TEST, load=path).loaded.rms == pytest.approx(first.error.rms)
    again = replay(other, load=path)
    assert again.error.rms < again.loaded.rms / 2
    with pytest.raises(InputError, match="cannot be mixed"):
        replay(replace(other, torque=Torque.CURRENT), load=path)


def test_a_compacted_memory_is_scored_and_learns_nothing(tmp_path):
    first = replay(LOG, test=LOG, save=tmp_path / "arm.cmac")
    again = replay(make_arm_log(payload=1), test=LOG, load=compact_file(tmp_path / "arm.cmac").out)
    assert again.train_rows == 0 and again.error.rms == pytest.approx(first.error.rms, rel=0.01)


def test_another_memory_by_name():
    assert replay(LOG, memory="knn").error.rms < 0.2
    with pytest.raises(InputError, match="did you mean knn"):
        replay(LOG, memory="kn")
    with pytest.raises(InputError, match="--online works with"):
        replay(LOG, memory="knn", online=True)


@pytest.mark.parametrize(
    ("torque", "compensated", "cause"),
    [
        ("with-gravity", True, "holds gravity, which this robot would add again"),
        ("without-gravity", False, "leaves out gravity"),
        ("current", False, "motor current, which is not torque"),
        ("unknown", False, "kind of its torque is unknown.*--torque with-gravity"),
    ],
)
def test_the_wrong_kind_of_torque_is_scored_but_starts_no_controller(tmp_path, torque, compensated, cause):
    robot = {"joints": list(NAMED.joints), "min_position": -3, "max_position": 3, "max_velocity": 5, "max_effort": 50}
    controller = {"rate_hz": 500, "kp": 100, "kd": 10}
    config = load_config({"robot": robot | {"gravity_compensated": compensated}, "controller": controller})
    result = replay(replace(NAMED, torque=Torque(torque)), config, save=tmp_path / "arm.cmac")
    assert result.error.rms < 0.2
    with pytest.raises(InputError, match=cause) as refusal:
        Controller.load(tmp_path / "arm.cmac", config)
    assert result.cannot_start == str(refusal.value)


@pytest.mark.parametrize("with_config", [False, True])
def test_a_recording_starts_a_controller_warm(tmp_path, with_config):
    config = load_config("two_link.yaml", {"motion.cycles": 3})
    cold = run_simulation(config, record=tmp_path / "run.mcap", baseline=False).learning.errors.by_cycle_mrad[0]
    result = replay(tmp_path / "run.mcap", config if with_config else None, save=tmp_path / "arm.cmac")
    warm = run_simulation(load_config(config, {"motion.cycles": 1}), load=tmp_path / "arm.cmac", baseline=False)
    assert result.cannot_start is None and warm.learning.error_mrad < cold / 3


@pytest.mark.parametrize("output", ["save", "predictions"])
def test_an_output_never_overwrites_an_input(tmp_path, output):
    write_log(path := tmp_path / "run.csv", LOG)
    for logs in {"logs": path}, {"logs": read_log(path)}, {"logs": LOG, "test": path}:
        with pytest.raises(InputError, match="also reads"):
            replay(**logs, **{output: path})
    assert len(read_log(path)) == len(LOG)
