"""The excitation motion, and the transitions around it."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cmacrt import InputError, plan_excitation
from cmacrt.config import load_config
from cmacrt.sim.motions import make_motion
from cmacrt.trajectory.excitation import MotionBounds, make_excitation
from cmacrt.trajectory.transitions import concatenate_trajectories, plan_approach, plan_ramp


def sample_trajectory(trajectory, step_s=0.002):
    """Returns q, qd and qdd, after checking that each is the derivative of the one before."""
    times = np.linspace(0, trajectory.duration_s, round(trajectory.duration_s / step_s) + 1)
    signals = trajectory.curve(times).swapaxes(0, 1)
    for signal, derivative in pairwise(signals):
        error = np.diff(signal, axis=0) / times[1] - (derivative[1:] + derivative[:-1]) / 2
        assert np.abs(error).max() <= 0.01 * np.abs(derivative).max() + 1e-9
    return signals


@settings(max_examples=40, derandomize=True, deadline=None)
@given(seed=st.integers(0, 2**32), duration_s=st.floats(1, 30))
def test_any_excitation_keeps_its_bounds_and_starts_and_ends_at_rest(seed, duration_s):
    rng = np.random.default_rng(seed)
    bounds = MotionBounds(rng.normal(size=4), *10 ** rng.uniform(-2, 1, (3, 4)))
    bounds.reach[0] = 0
    q, qd, qdd = sample_trajectory(make_excitation(bounds, duration_s, seed))
    assert (np.abs(q - bounds.center) <= bounds.reach + 1e-9).all() and np.ptp(q[:, 1:], axis=0).all()
    assert (np.abs(qd) <= bounds.max_velocity + 1e-9).all() and (np.abs(qdd) <= bounds.max_acceleration + 1e-9).all()
    assert np.allclose([q[[0, -1]] - bounds.center, qd[[0, -1]], qdd[[0, -1]]], 0, atol=1e-9)


def test_each_joint_covers_its_range_in_both_directions_slowly_and_quickly():
    config = load_config("panda.yaml")
    home, reach = np.array(config.motion.home), np.array(config.motion.reach)
    q, qd, _ = sample_trajectory(plan_excitation(config, home))
    motion = make_motion(config)
    own_speed = np.abs(motion.between(0, motion.cycle_ticks)[:, 1]).max(axis=0)
    position, velocity = (q - home) / reach, qd / own_speed
    assert np.abs(position).max(axis=0).min() > 0.97 and np.abs([position, velocity]).max() <= 1.001
    for joint in range(len(home)):
        edges = np.linspace(-0.8, 0.8, 9), [-1, -0.4, -0.05, 0.05, 0.4, 1]
        assert np.histogram2d(position[:, joint], velocity[:, joint], edges)[0][:, [0, 1, 3, 4]].all()
    assert np.abs(np.corrcoef(qd.T) - np.eye(len(home))).max() < 0.5


def test_it_starts_where_the_arm_is_and_keeps_a_given_speed():
    config = load_config("two_link.yaml")
    q, qd, _ = sample_trajectory(plan_excitation(config, [-0.9, 0.3], duration_s=20, max_speed=0.45))
    assert np.allclose(q[0], [-0.9, 0.3]) and 0.4 < np.abs(qd).max() <= 0.45 and np.allclose(qd[[0, -1]], 0)


def test_a_stated_range_takes_precedence_over_the_waypoints_bounding_box():
    overrides = {"motion.waypoints": [[-0.5, -0.2], [0.5, 0.2]], "motion.home": 0}
    for reach, expected in (None, [0.5, 0.2]), (0.1, [0.1, 0.1]):
        q, _, _ = sample_trajectory(
            plan_excitation(load_config("two_link.yaml", overrides | {"motion.reach": reach}), 0)
        )
        assert np.allclose(np.abs(q).max(axis=0), expected, rtol=0.05)


@pytest.mark.parametrize("kind", ["periodic", "wander", "waypoints"])
def test_the_ramps_join_a_motion_smoothly_from_rest_and_to_rest(kind):
    config = load_config("two_link.yaml", {"motion.kind": kind})
    curve = make_motion(config).curve
    ramp_up, ramp_down = plan_ramp(curve, 0.0, accelerating=True), plan_ramp(curve, 2.0, accelerating=False)
    lead_in = concatenate_trajectories(plan_approach(config.robot, np.array([1.0, -1.0]), ramp_up.start), ramp_up)
    first, last = sample_trajectory(lead_in), sample_trajectory(ramp_down)
    assert np.allclose([first[:, -1], last[:, 0]], curve(np.array([0.0, 2.0])))
    assert np.allclose(first[:, 0], [[1, -1], [0, 0], [0, 0]]) and np.allclose(last[1:, -1], 0)
    assert np.abs(first[1, :-500]).max() <= 0.4 + 1e-9


def test_a_continuous_joint_approaches_in_the_shorter_direction():
    robot = load_config("two_link.yaml", {"robot.joint_types": "continuous"}).robot
    q, _, _ = sample_trajectory(plan_approach(robot, np.array([3.0, 20.0]), np.array([-3.0, 1.0])))
    assert np.ptp(q, axis=0).max() < 0.3 and np.allclose(np.exp(1j * q[0]), np.exp(1j * np.array([3, 20])))


@pytest.mark.parametrize(
    ("overrides", "options", "message"),
    [
        ({}, {"start": [0, 0, 0]}, "start must be .* 2 joints"),
        ({}, {"start": [0, np.nan]}, "start must be a finite"),
        ({}, {"duration_s": np.nan}, "duration is nan"),
        ({}, {"max_speed": 0}, "max_speed is 0"),
        ({"motion.reach": 0}, {}, "moves no joint"),
    ],
)
def test_invalid_arguments_are_named(overrides, options, message):
    with pytest.raises(InputError, match=message):
        plan_excitation(load_config("two_link.yaml", overrides), **{"start": [0, 0]} | options)
