import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from cmacrt.config import load_config
from cmacrt.errors import InputError
from cmacrt.model.batch import BatchDynamics
from cmacrt.sim.models import compute_table_point, load_nominal_model
from cmacrt.sim.motions import make_held_out_motion, make_motion


def load_two_link(*overrides):
    return load_config("two_link.yaml", overrides)


def assert_smooth(motion):
    """Velocity and acceleration are the derivatives, across the seam between cycles too."""
    reference = motion.between(0, 2 * motion.cycle_ticks)
    differenced = np.gradient(reference[:, :2], 1 / motion.rate_hz, axis=0)
    for order, tolerance in enumerate([1e-3, 3e-2]):
        stated = reference[1:-1, order + 1]
        assert np.abs(differenced[1:-1, order] - stated).max() < tolerance * np.abs(stated).max()


@settings(derandomize=True, deadline=None, max_examples=30)
@given(
    st.sampled_from(["periodic", "wander", "waypoints"]), st.integers(0, 99), st.floats(0.1, 9), st.floats(-2.5, 2.5)
)
def test_a_default_motion_is_smooth_and_fits_any_arm(kind, seed, speed, home):
    changes = {"motion": {"kind": kind, "home": home}, "sim.seed": seed, "robot.max_velocity": speed}
    motion = make_motion(load_config("two_link.yaml", changes))
    assert_smooth(motion)
    reference = motion.between(0, 2 * motion.cycle_ticks)
    assert np.abs(reference[:, 0]).max() <= 2.6 and np.abs(reference[:, 1]).max() <= speed
    assert np.allclose(*np.split(reference, 2), atol=1e-6) == (kind != "wander")


def test_waypoints_are_visited_and_rested_at():
    motion = make_motion(load_two_link("motion.waypoints=[[0, 1], [1, 0.5]]", "motion.rest_s=0.2"))
    assert motion.cycle_ticks == 1200
    assert (motion.between(501, 600) == [[1, 0.5], [0, 0], [0, 0]]).all()


def test_chunks_and_ticks_give_the_whole_motion():
    motion = make_motion(load_two_link("motion.kind=wander", "motion.cycles=2"))
    whole = motion.between(0, motion.ticks)
    assert np.concatenate(list(motion.chunks(700))) == approx(whole)
    assert np.array(list(motion)) == approx(whole)


def test_a_new_motion_differs_and_keeps_to_the_region():
    config = load_two_link("motion.waypoints=[[0, 1], [1, 0.5]]")
    q = make_held_out_motion(config).between(0, 4000)[:, 0]
    assert (q.min(axis=0) >= [0, 0.5]).all() and (q.max(axis=0) <= 1).all()
    assert abs(np.corrcoef(q.T)[0, 1]) < 0.99


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("motion.reach=2.5", "joint2.*leaves its range"),
        ("motion={kind: wipe, home: [0.5, -0.8], wipe_length: 1}", "misses the path"),
        ("motion.period_s=0.5", "max_velocity.*motion.period_s"),
        ("motion.waypoints=[[0, 0], [90, 45]]", "outside its range"),
    ],
)
def test_a_motion_beyond_the_arm_is_refused(override, cause):
    with pytest.raises(InputError, match=cause):
        make_motion(load_two_link(override))


def compute_true_path(time):
    return np.stack([0.8 * np.sin(2 * time), 0.1 * time + 0.5 * np.cos(3 * time)], axis=1)


def write_log(path, time, q, header="time,q_joint1,q_joint2"):
    np.savetxt(path, np.column_stack([time, q]), delimiter=",", header=header, comments="")
    return f"motion.log={path}"


@pytest.mark.parametrize("rate", [30, 1000])
def test_a_log_of_noisy_positions_is_smoothed_and_resampled(tmp_path, rate):
    rng = np.random.default_rng(0)
    time = (np.arange(6 * rate) + rng.uniform(0, 0.2, 6 * rate)) / rate
    q = compute_true_path(time) + rng.normal(0, 2e-4, (len(time), 2))
    motion = make_motion(load_two_link(write_log(tmp_path / "a.csv", 100 + time, q[:, ::-1], "time,q_joint2,q_joint1")))
    assert_smooth(motion)
    reference, ticks = motion.between(250, 2700), time[0] + np.arange(250, 2700) / 500
    assert np.abs(reference[:, 0] - compute_true_path(ticks)).max() < 1e-3
    assert np.abs(reference[:, 2, 0] + 3.2 * np.sin(2 * ticks)).max() < 0.3


def test_gaps_are_bridged_and_a_continuous_joint_is_unwrapped(tmp_path):
    time = np.r_[0:2:0.02, 2.3:4:0.02, 600:602:0.02]
    q = compute_true_path(time % 595) + np.array([3, 0])
    q[:, 0] = (q[:, 0] + np.pi) % (2 * np.pi) - np.pi
    motion = make_motion(
        load_two_link(write_log(tmp_path / "a.csv", time, q), "robot.joint_types=[continuous, revolute]")
    )
    assert_smooth(motion)
    assert motion.cycle_ticks < 12 * 500
    assert np.ptp(motion.between(0, motion.cycle_ticks)[:, 0, 0]) < 2


def test_a_log_with_other_names_says_which_key_settles_it(tmp_path):
    time = np.arange(0, 2, 0.02)
    log = write_log(tmp_path / "a.csv", time, compute_true_path(time), "time,q_a,q_b")
    with pytest.raises(InputError, match=r"motion\.log_joints"):
        make_motion(load_two_link(log))
    assert make_motion(load_two_link(log, "motion.log_joints=[b, a]")).between(0, 1)[0, 0] == approx([0.5, 0], abs=5e-3)


@pytest.mark.parametrize("name", ["two_link.yaml", "arm.yaml", "fr3.yaml", "ur.yaml"])
def test_a_wipe_runs_straight_at_its_depth_under_the_table(name):
    config = load_config(name, ["motion.kind=wipe"])
    motion, model = make_motion(config), load_nominal_model(config)
    assert_smooth(motion)
    dynamics = BatchDynamics(model)
    path = dynamics.compute_tool_pose(motion.between(0, motion.cycle_ticks)[:, 0])[1] - compute_table_point(
        config, model
    )
    stroke = path[path[:, 2] < -0.0099]
    assert (path[:, 2].min(), path[:, 2].max()) == approx((-0.01, 0.05), abs=1e-4)
    assert np.linalg.norm(stroke[-1] - stroke[0]) == approx(0.15, abs=1e-3)
    assert np.linalg.svd(stroke - stroke.mean(axis=0), compute_uv=False)[1] < 1e-2
