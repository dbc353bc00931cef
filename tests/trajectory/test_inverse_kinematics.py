import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from cmacrt.compiler.arena import list_fields
from cmacrt.errors import InputError
from cmacrt.model.batch import BatchDynamics
from tests.trajectory.harness import Harness, assert_within_limits

HOMES = {"fr3.urdf": [0, -0.5, 0, -2.2, 0, 1.8, 0.6], "ur5e.urdf": [0, -1.2, 1.5, -1.8, -1.5, 0]}


def make_harness(urdf, q=None):
    config = {"robot": {"urdf": urdf}, "controller": {"rate_hz": 1000, "kp": 100, "kd": 10}}
    return Harness(config, HOMES[urdf] if q is None else q)


def compute_pose(harness, q):
    rotation, position = BatchDynamics(harness.model).compute_tool_pose(np.asarray(q, float))
    return position, Rotation.from_matrix(rotation)


@pytest.mark.parametrize("urdf", HOMES)
@pytest.mark.parametrize("seed", range(10))
def test_a_reachable_pose_is_reached(urdf, seed):
    harness, rng = make_harness(urdf), np.random.default_rng(seed)
    position, rotation = compute_pose(harness, harness.frame.q + rng.uniform(-0.6, 0.6, len(harness.frame.q)))
    harness.set_pose_target(position, rng.choice([-1, 1]) * rotation.as_quat())
    reached_position, reached_rotation = compute_pose(harness, harness.run(2)[-1, 0])
    np.testing.assert_allclose(reached_position, position, atol=1e-5)
    assert (reached_rotation * rotation.inv()).magnitude() < 5e-5


def test_without_a_quaternion_only_the_position_counts():
    harness = make_harness("ur5e.urdf")
    start, rotation = compute_pose(harness, harness.frame.q)
    position = Rotation.from_rotvec([0, 0, 0.8]).apply(start)
    harness.set_pose_target(position)
    reached_position, reached_rotation = compute_pose(harness, harness.run(2)[-1, 0])
    np.testing.assert_allclose(reached_position, position, atol=1e-5)
    assert (reached_rotation * rotation.inv()).magnitude() > 0.3


@pytest.mark.parametrize("urdf", HOMES)
@pytest.mark.parametrize(("interval", "point_count"), [(0.1, 10), (0.01, 100)])
def test_chunks_of_poses_trace_a_circle_without_drift(urdf, interval, point_count):
    harness = make_harness(urdf)
    start, rotation = compute_pose(harness, harness.frame.q)

    def compute_circle(time):
        angle = np.pi * (time - 1 + np.exp(-time))
        return start + 0.06 * np.column_stack([np.cos(angle) - 1, np.sin(angle), np.zeros(len(time))])

    times, traces = interval * np.arange(1, point_count + 1), []
    for now in np.arange(0, 40, 0.5):
        harness.set_pose_trajectory(times, compute_circle(now + times), np.tile(rotation.as_quat(), (point_count, 1)))
        traces.append(harness.run(0.5))
    trace = np.concatenate(traces)
    assert_within_limits(trace, harness.config)
    positions, _ = compute_pose(harness, trace[1000::50, 0])
    assert np.abs(positions - compute_circle(np.arange(1000, 40000, 50) / 1000)).max() < 1e-4
    assert np.abs(trace[-1, 0] - trace[-2001, 0]).max() < 1e-3


@pytest.mark.parametrize("urdf", HOMES)
def test_a_noisy_stream_out_of_reach_leaves_the_arm_calm_and_it_returns(urdf):
    harness, rng = make_harness(urdf), np.random.default_rng(0)
    start, rotation = compute_pose(harness, harness.frame.q)
    direction = np.array([*start[:2], 0]) / np.linalg.norm(start[:2])
    traces = []
    for distance in np.interp(np.arange(0, 20, 0.05), [0, 6, 12, 18], [0, 0.9, 0.9, 0]):
        harness.set_pose_target(start + distance * direction + rng.normal(0, 3e-4, 3), rotation.as_quat())
        traces.append(harness.run(0.05))
    trace = np.concatenate(traces)
    assert_within_limits(trace, harness.config)
    assert np.abs(trace[9000:12000, 1]).max() < 0.15
    assert (compute_pose(harness, trace[11000, 0])[0] - start) @ direction > 0.2
    np.testing.assert_allclose(compute_pose(harness, trace[-1, 0])[0], start, atol=3e-3)


def test_noise_at_a_wrist_singularity_moves_no_joint_far():
    harness, rng = make_harness("ur5e.urdf", [0, -1.2, 1.5, -1.8, 0, 0]), np.random.default_rng(0)
    start = harness.frame.q.copy()
    position, rotation = compute_pose(harness, start)
    for _ in range(200):
        noise = Rotation.from_rotvec(rng.normal(0, 1e-3, 3))
        harness.set_pose_target(position + rng.normal(0, 3e-4, 3), (noise * rotation).as_quat())
        assert np.abs(harness.run(0.05)[:, 0] - start).max() < 0.02


def test_the_other_joints_make_up_for_one_at_its_limit():
    harness = make_harness("fr3.urdf", [2.7, -0.5, 0, -2.2, 0, 1.8, 0.6])
    position, rotation = compute_pose(harness, harness.frame.q + np.eye(7)[0] * 0.6)
    harness.set_pose_target(position, rotation.as_quat())
    trace = harness.run(3)
    assert_within_limits(trace, harness.config)
    np.testing.assert_allclose(compute_pose(harness, trace[-1, 0])[0], position, atol=1e-5)


@pytest.mark.parametrize("seed", range(8))
def test_extreme_commands_and_invalid_readings_keep_the_reference_finite_and_within_its_limits(seed):
    harness, rng = make_harness("fr3.urdf"), np.random.default_rng(seed)
    limits, traces = (harness.config.robot.min_position, harness.config.robot.max_position), [harness.run(0.002)]
    for _ in range(200):
        point_count = rng.choice([1, 2, 5, 100, 1000], p=[0.3, 0.3, 0.3, 0.08, 0.02])
        intervals = 10 ** rng.uniform(-5.9, rng.choice([-4, -1, 0.5]), point_count)
        times = rng.choice([-5, 0, 0.1, 100]) + np.cumsum(intervals)
        match rng.integers(5):
            case 0:
                harness.set_trajectory(times, rng.uniform(*limits, (point_count, 7)))
            case 1:
                harness.set_pose_trajectory(times, rng.normal(0, rng.choice([0.3, 10]), (point_count, 3)))
            case 2:
                harness.set_pose_target(rng.normal(0, 0.5, 3), Rotation.random(rng=rng).as_quat())
            case 3:
                harness.set_target(np.where(rng.random(7) < 0.5, *limits))
        if is_blocked := rng.random() < 0.2:
            harness.frame.q[rng.integers(7)], harness.frame.qd[rng.integers(7)] = rng.choice([np.nan, 1e300, 0], 2)
        traces.append(harness.run(rng.choice([0.001, 0.01, 0.2]), is_blocked))
    assert_within_limits(np.concatenate(traces), harness.config)
    assert all(np.isfinite(field.view(harness.reference.arena)).all() for field in list_fields(harness.reference))


@pytest.mark.parametrize(
    ("position", "quaternion", "message"),
    [
        ([300, 0, 400], [0, 0, 0, 1], "within 100 m"),
        ([np.nan, 0, 0], None, "position"),
        ([0.3, 0, 0.4], [0, 0, 0, 0], "unit length"),
        ([0.3, 0, 0.4], [0, 0, np.inf, 1], "finite"),
        ([0.3, 0, 0.4], [0, 0, 1], "shape"),
    ],
)
def test_a_bad_pose_is_rejected(position, quaternion, message):
    harness = make_harness("fr3.urdf")
    with pytest.raises(InputError, match=message):
        harness.set_pose_target(position, quaternion)
    with pytest.raises(InputError, match=message):
        harness.set_pose_trajectory([1.0], [position], quaternion and [quaternion])
    np.testing.assert_array_equal(harness.run(0.1)[-1, 0], HOMES["fr3.urdf"])
