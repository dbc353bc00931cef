import numpy as np
import pytest
from ruckig import InputParameter, Ruckig, Trajectory
from scipy import sparse

from cmacrt.errors import InputError
from tests.trajectory.harness import Harness, assert_within_limits, make_config

FREQUENCIES = np.array([1.3, 2.1, 3.2])


def compute_path(time):
    """A smooth path that starts at rest."""
    return 0.15 * (1 - np.cos(np.multiply.outer(time, FREQUENCIES))) ** 2


def compute_rms(values):
    return np.sqrt(np.mean(np.square(values)))


def run_stream(harness, targets, interval):
    traces = []
    for target in targets:
        harness.set_target(target)
        traces.append(harness.run(interval))
    return np.concatenate(traces)


def send_random_command(harness, rng, scale):
    """Returns the position at which the command ends."""
    point_count = rng.choice([1, 1, 2, 8, 50])
    positions = np.clip(harness.frame.q + np.cumsum(rng.normal(0, scale, (point_count, 3)), axis=0), -2.05, 2.05)
    if rng.random() < 0.6:
        harness.set_target(positions[-1])
    else:
        intervals = rng.choice([1e-4, 0.01, 0.1]) * rng.uniform(0.2, 1, point_count)
        harness.set_trajectory(rng.uniform(-0.05, 0.2) + np.cumsum(intervals), positions)
    return np.clip(positions[-1], -2, 2)


@pytest.mark.parametrize("seed", range(40))
def test_random_commands_respect_all_limits_and_end_at_rest(seed):
    rng = np.random.default_rng(seed)
    limits = {"max_acceleration": rng.uniform(2, 30, 3).tolist(), "max_jerk": (10 ** rng.uniform(1.3, 3.7, 3)).tolist()}
    harness = Harness(make_config(rate_hz=int(rng.choice([100, 500, 1000, 4000])), **limits), rng.uniform(-2, 2, 3))
    traces = []
    for _ in range(12):
        scale, interval = rng.choice([1e-4, 0.003, 0.05, 2.0]), rng.choice([0.01, 0.05, 0.3])
        for _ in range(10):
            final_position = send_random_command(harness, rng, scale)
            traces.append(harness.run(interval))
    traces.append(harness.run(12))
    assert_within_limits(np.concatenate(traces), harness.config)
    np.testing.assert_allclose(traces[-1][-1], [final_position, np.zeros(3), np.zeros(3)], atol=1e-8)


@pytest.mark.parametrize("seed", range(12))
def test_a_move_takes_as_long_as_ruckigs_and_does_not_overshoot(seed):
    rng = np.random.default_rng(seed)
    limits = {"max_acceleration": rng.uniform(2, 15), "max_jerk": rng.uniform(20, 500)}
    start = rng.uniform(-0.5, 0.5, 3)
    target = start + rng.choice([0.05, 0.3, 1.5]) * rng.uniform(-1, 1, 3)
    harness = Harness(make_config(**limits), start)
    harness.set_target(target)
    trace = harness.run(4)

    problem, optimum = InputParameter(3), Trajectory(3)
    problem.current_position, problem.target_position = start, target
    for key in "max_velocity", "max_acceleration", "max_jerk":
        setattr(problem, key, getattr(harness.config.reference, key))
    Ruckig(3).calculate(problem, optimum)
    duration = 1e-3 * (np.flatnonzero(np.abs(trace[:, 0] - target).max(axis=1) > 1e-8)[-1] + 1)
    assert duration == pytest.approx(optimum.duration, abs=0.005)
    progress = (trace[:, 0] - start) / (target - start)
    assert progress.max() <= 1 + 1e-6
    assert np.ptp(progress, axis=1).max() < 1e-4  # a straight line in joint space


@pytest.mark.parametrize(("rate_hz", "max_error"), [(10, 0.03), (20, 0.006), (100, 0.003), (1000, 0.002)])
def test_a_noisy_stream_is_followed_without_lag(rate_hz, max_error):
    harness, rng = Harness(make_config()), np.random.default_rng(0)
    targets = 0.5 * compute_path(np.arange(6 * rate_hz) / rate_hz) + rng.normal(0, 3e-4, (6 * rate_hz, 3))
    trace = run_stream(harness, targets, 1 / rate_hz)
    path = 0.5 * compute_path(np.arange(6000) / 1000)
    assert compute_rms(trace[1000:, 0] - path[1000:]) < max_error
    delays = np.arange(-30, 31)
    errors = [compute_rms(np.roll(trace[:, 0], -delay, axis=0)[1000:5900] - path[1000:5900]) for delay in delays]
    assert abs(delays[np.argmin(errors)]) <= 15 or rate_hz == 10  # There the prediction saturates max_jerk.
    np.testing.assert_allclose(harness.run(1.5)[-1, 0], targets[-1], atol=1e-9)


def test_repeating_each_target_at_every_tick_changes_nothing():
    targets = compute_path(np.arange(1, 40) / 20)
    once = run_stream(Harness(make_config()), targets, 0.05)
    repeated = run_stream(Harness(make_config()), np.repeat(targets, 50, axis=0), 0.001)
    np.testing.assert_allclose(repeated[300:, 0], once[300:, 0], atol=1e-3)


@pytest.mark.parametrize("distance", [0.01, 0.2, 1.5])
@pytest.mark.parametrize("noise", [0, 3e-4])
@pytest.mark.parametrize("rate_hz", [20, 100])
def test_a_step_in_a_stream_does_not_overshoot(distance, noise, rate_hz):
    targets = np.random.default_rng(0).normal(0, noise, (3 * rate_hz, 3))
    targets[rate_hz:] += distance
    trace = run_stream(Harness(make_config()), targets, 1 / rate_hz)
    assert trace[:, 0].max() <= distance + 1e-9 + 8 * noise
    np.testing.assert_allclose(trace[-1, 0], distance, atol=1e-9 + 5 * noise)


@pytest.mark.parametrize("is_silent", [False, True])
@pytest.mark.parametrize("delay", [0.0, 0.03, 0.13])
@pytest.mark.parametrize("rate_hz", [20, 100])
def test_an_abrupt_stop_overshoots_by_one_interval_and_the_braking_distance(rate_hz, delay, is_silent):
    harness, speed = Harness(make_config(max_acceleration=8, max_jerk=160, stream_delay_s=delay), -1.0), 0.5
    targets = np.outer(speed * np.arange(3 * rate_hz) / rate_hz - 1, np.ones(3))
    moving = run_stream(harness, targets, 1 / rate_hz)
    stopping = harness.run(1) if is_silent else run_stream(harness, [targets[-1]] * rate_hz, 1 / rate_hz)
    assert moving[2000, 0, 0] == pytest.approx(speed * (2 - delay) - 1, abs=1e-4)
    expected = speed * (1 / rate_hz + 0.005 * is_silent + speed / (2 * 8) + 8 / (2 * 160) - delay)
    assert stopping[:, 0].max() - targets.max() == pytest.approx(max(expected, 0), abs=1e-3)


def test_a_lost_target_costs_less_than_the_distance_of_two_intervals():
    harness, path = Harness(make_config(), -1.0), np.outer(0.3 * np.arange(4000) / 1000 - 1, np.ones(3))
    traces = run_stream(harness, path[:2000:50], 0.05), harness.run(0.05), run_stream(harness, path[2050::50], 0.05)
    assert np.abs(np.concatenate(traces)[1000:, 0] - path[1000:]).max() < 2 * 0.05 * 0.3


@pytest.mark.parametrize("interval", [0.004, 0.008, 0.1])
def test_a_chunk_longer_than_the_horizon_gives_the_global_smoothing_spline(interval):
    """The reference is the minimizer of the same cost, with the jerk by finite differences."""
    harness, times = Harness(make_config(max_jerk=3000)), interval * np.arange(1, 401)
    positions = 0.5 * compute_path(times) + np.random.default_rng(0).normal(0, 3e-4, (400, 3))
    harness.set_trajectory(times, positions)
    trace, step = harness.run(times[-1])[:, 0], 0.002
    count, knots = round(times[-1] / step), np.round(times / step).astype(int) - 1
    jerk = sparse.diags_array([1.0, -3.0, 3.0, -1.0], offsets=[0, -1, -2, -3], shape=(count, count)) / step**3
    selection, weight = sparse.eye_array(count, format="csr")[knots], interval / 0.03**6
    hessian = step * jerk.T @ jerk + weight * selection.T @ selection
    expected = sparse.linalg.spsolve(hessian.tocsc(), weight * selection.T @ positions)
    np.testing.assert_allclose(trace[2::2][:-200], expected[:-201], atol=5e-5)


@pytest.mark.parametrize(("interval", "point_count"), [(0.1, 8), (0.02, 50), (0.001, 1000)])
def test_overlapping_chunks_reproduce_a_smooth_path(interval, point_count):
    harness, times, traces = Harness(make_config(max_jerk=300)), interval * np.arange(1, point_count + 1), []
    for start in np.arange(0, 4, 0.4):
        harness.set_trajectory(times, compute_path(start + times))
        traces.append(harness.run(0.4))
    trace = np.concatenate(traces)
    assert_within_limits(trace, harness.config)
    assert np.abs(trace[:, 0] - compute_path(np.arange(4000) / 1000)).max() < 2e-4


def test_one_waypoint_gives_the_minimum_jerk_move():
    harness, phase = Harness(make_config()), np.minimum(np.arange(2500) / 2000, 1)
    harness.set_trajectory([2.0], [[1.0, 0.0, 0.0]])
    np.testing.assert_allclose(harness.run(2.5)[:, 0, 0], phase**3 * (10 - 15 * phase + 6 * phase**2), atol=1e-8)


def test_a_repeated_waypoint_is_held():
    harness = Harness(make_config())
    harness.set_trajectory([1, 2, 3], np.outer([0.5, 0.5, 0.0], np.ones(3)))
    trace = harness.run(3.5)
    np.testing.assert_allclose(trace[1000:2000, 0], 0.5, atol=1e-8)
    assert trace[:, 0].max() <= 0.5 + 1e-8


@pytest.mark.parametrize("speed", [0.8, 5.0])
def test_a_chunk_that_ends_in_motion_stops_at_its_last_point(speed):
    harness, times = Harness(make_config()), np.arange(1, 7) / 20
    harness.set_trajectory(times, np.outer(speed * times, [1, -1, 0.5]))
    trace = harness.run(3)
    assert trace[:, 0, 0].max() <= speed * times[-1] + 1e-6
    assert trace[-1, 0, 0] == pytest.approx(speed * times[-1], abs=1e-9)


@pytest.mark.parametrize("delay", [0.0, 0.2])
def test_a_later_chunk_keeps_the_points_that_it_does_not_overlap(delay):
    harness, times = Harness(make_config(max_jerk=300)), np.arange(1, 16) / 10
    harness.set_trajectory(times, compute_path(times))
    first = harness.run(delay)
    harness.set_trajectory(1 - delay + times, compute_path(1 + times))
    trace = np.concatenate([first, harness.run(2 - delay)])
    assert np.abs(trace[:, 0] - compute_path(np.arange(2000) / 1000)).max() < 5e-4


def test_the_reference_waits_for_a_blocked_arm():
    harness = Harness(make_config())
    harness.set_target([1.9, -1.9, 0.1])
    blocked = harness.run(3, is_blocked=True)
    assert np.abs(blocked[:, 0]).max() < 1.1 * harness.config.reference.max_lead[0]
    assert np.abs(blocked[-1, 1]).max() < 1e-6
    released = harness.run(3)
    assert_within_limits(np.concatenate([blocked, released]), harness.config)
    np.testing.assert_allclose(released[-1, 0], [1.9, -1.9, 0.1], atol=1e-9)


def test_an_arm_that_is_pushed_away_does_not_drag_the_reference():
    harness = Harness(make_config())
    harness.run(0.01)
    harness.frame.q = 0.45
    assert not harness.run(1, is_blocked=True).any()


def test_a_continuous_joint_takes_the_short_way():
    config = make_config()
    config["robot"]["joint_types"] = "continuous"
    angles = 3.0 + np.arange(40)[:, None] * [0.02, 0.0, -0.02]
    harness = Harness(config, 3.0)
    run_stream(harness, (angles + np.pi) % (2 * np.pi) - np.pi, 0.05)
    np.testing.assert_allclose(harness.run(1)[-1, 0], angles[-1], atol=1e-9)


def test_stop_reference_brakes_to_rest():
    harness = Harness(make_config())
    harness.set_target([1.9, 1.9, 1.9])
    moving = harness.run(0.5)
    harness.stop_reference()
    braking = harness.run(0.3)
    assert_within_limits(np.concatenate([moving, braking]), harness.config)
    assert moving[-1, 1].min() > 1 and not braking[-1, 1:].any()


def test_a_target_waits_for_the_first_valid_reading():
    harness = Harness(make_config(), np.nan)
    harness.set_target([0.5, 0.5, 0.5])
    assert np.isfinite(harness.run(0.003, is_blocked=True)).all()
    harness.frame.q = 0.4
    trace = harness.run(1)
    np.testing.assert_allclose(trace[[0, -1], 0, 0], [0.4, 0.5])


@pytest.mark.parametrize(
    ("setter", "arguments", "message"),
    [
        ("set_target", [[0, np.nan, 0]], "joint1, which is not finite"),
        ("set_target", [np.array([0, 0, 2.5])], "2.5 for joint2, far outside its limits, -2 to 2"),
        ("set_target", [np.zeros(2)], r"q has shape \(2,\)"),
        ("set_target", ["home"], "q must be 3 numbers"),
        ("set_target", [None], "q has shape"),
        ("set_trajectory", [[0.2, 0.1], np.zeros((2, 3))], r"times\[1\] is 0.1"),
        ("set_trajectory", [[1.8e9], np.zeros((1, 3))], "seconds from now"),
        ("set_trajectory", [[np.nan], np.zeros((1, 3))], r"times\[0\] is nan"),
        ("set_trajectory", [[0.1, 0.2], [[0, 0, 0], [np.inf, 0, 0]]], r"positions\[1\] has inf for joint0"),
        ("set_trajectory", [[0.1, 0.2], np.zeros((3, 2))], r"must have shape \(2, 3\)"),
        ("set_trajectory", [[], []], "1 to 1,000"),
        ("set_trajectory", [np.arange(1001), np.zeros((1001, 3))], "1 to 1,000"),
        ("set_pose_target", [[0, 0, 0.5], [0, 0, 0, 1]], "robot.urdf"),
        ("set_payload", [1.0], "rigid-body layer"),
    ],
)
def test_a_rejected_call_changes_nothing(setter, arguments, message):
    harness = Harness(make_config())
    harness.set_target([0.1, 0.2, 0.3])
    with pytest.raises(InputError, match=message):
        getattr(harness, setter)(*arguments)
    np.testing.assert_allclose(harness.run(1)[-1, 0], [0.1, 0.2, 0.3])
