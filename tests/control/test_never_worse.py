"""Difficult arms, references and sensors: the controller is no worse than PD, still learns, and raises no fault."""

import numpy as np
import pytest

from tests.control.synthetic import QD, ZERO, Q, make_controller, make_running_controller, make_ticks, run_ticks
from tests.control.trials import BOTH_LEARNERS, compute_rms, open_trained, open_untrained

ENCODER_STEP = 2 * np.pi / 2**12  # rad
SMALL_MOTION = {"motion.reach": 0.15, "robot.gravity_compensated": True}


@BOTH_LEARNERS
@pytest.mark.parametrize("name", ["elastic", "elastic_link", "torque_lag"])
def test_elastic_joints_and_torque_lag_do_not_oscillate(name, rigid_body):
    with open_untrained(name, rigid_body) as trial:
        trial.run_pd()
        baseline = trial.run_pd()
        trial.run(3 * trial.period)
        trace = trial.run()
        assert compute_rms(trace.velocity_error) < compute_rms(baseline.velocity_error)
        assert trace.rms_error < 0.2 * baseline.rms_error and not trace.get_series("clipped").any()


@BOTH_LEARNERS
@pytest.mark.parametrize("name", ["two_link", "planar"])
def test_at_10_mrad_per_second_the_arm_does_not_lurch(name, rigid_body):
    with open_trained(name, rigid_body) as trial:
        rest, phases = trial.hold_at_start(), np.arange(0, 8, 1 / trial.rate)[:, None, None]
        trial.run(1, reference=rest)
        trace = trial.follow(rest + 0.01 * np.hstack([1 - np.cos(phases), np.sin(phases), np.cos(phases)]))
        assert np.abs(trace.velocity).max() < 0.05


def hold_samples(cycle, rate):
    """Return the reference as a 30 Hz sender gives it."""
    hold_ticks = round(rate / 30)
    return cycle[np.arange(len(cycle)) // hold_ticks * hold_ticks]


def add_acceleration_spike(cycle, rate):
    cycle[len(cycle) // 2, 2] = 1e6
    return cycle


def difference_steps(cycle, rate):
    cycle = hold_samples(cycle, rate)
    for order in 1, 2:
        cycle[:, order] = (cycle[:, order - 1] - np.roll(cycle[:, order - 1], 1, axis=0)) * rate
    return cycle


def add_sawtooth_acceleration(cycle, rate):
    cycle[:, 2] += 100 * (np.arange(len(cycle))[:, None] * 30 / rate % 1 - 0.5)
    return cycle


@BOTH_LEARNERS
@pytest.mark.parametrize("roughen", [add_acceleration_spike, difference_steps, add_sawtooth_acceleration])
def test_a_rough_reference_does_not_reach_the_torque(roughen, rigid_body):
    with open_trained("two_link", rigid_body, **SMALL_MOTION) as trial:
        smooth = trial.run()
        trace = trial.follow(np.tile(roughen(trial.cycle.copy(), trial.rate), (2, 1, 1)))
        excess = np.abs(trace.command).max(axis=0) - np.abs(smooth.command).max(axis=0)
        assert (excess < 0.25 * np.array(trial.config.robot.max_effort)).all()
        assert trace.rms_error < 0.5 * trial.run_pd().rms_error


def train_without_derivatives(trial):
    return trial.follow(trial.cycle * [[1], [0], [0]])


def train_on_held_reference(trial):
    return trial.follow(hold_samples(trial.cycle, trial.rate))


def train_on_held_positions(trial):
    return trial.follow(hold_samples(trial.cycle, trial.rate) * [[1], [0], [0]])


def train_on_coarse_encoder(trial):
    positions = [trial.arm.state[0] - trial.arm.state[1] / trial.rate]

    def step(q, qd, *reference):
        positions.append(np.rint(q / ENCODER_STEP) * ENCODER_STEP)
        return trial.controller.step(positions[-1], (positions[-1] - positions[-2]) * trial.rate, *reference)

    return trial.run(step=step)


def assert_learns(trial, train):
    """Compare the frozen error on the clean cycle with that of the gains alone."""
    for _ in range(4):
        paused = train(trial).paused
    assert paused.count(None) > 0.5 * len(paused)
    trial.controller.learning = False
    trial.run(1)
    frozen_error = trial.run(trial.period).rms_error
    assert frozen_error < 0.1 * trial.run_pd(trial.period).rms_error


@BOTH_LEARNERS
@pytest.mark.parametrize(
    "train", [train_without_derivatives, train_on_held_reference, train_on_held_positions, train_on_coarse_encoder]
)
def test_it_learns_from_degraded_inputs(train, rigid_body):
    with open_untrained("two_link", rigid_body, **{"robot.gravity_compensated": True}) as trial:
        assert_learns(trial, train)


@BOTH_LEARNERS
def test_it_learns_a_small_fast_motion(rigid_body):
    with open_untrained(
        "two_link", rigid_body, **SMALL_MOTION | {"motion.reach": 0.02, "motion.period_s": 0.5}
    ) as trial:
        assert_learns(trial, lambda trial: trial.run(3))


@BOTH_LEARNERS
def test_one_joint_learns_while_another_rests_on_its_stop(rigid_body):
    with open_untrained("two_link", rigid_body) as trial:
        trial.cycle[:, :, 1] = trial.config.robot.max_position[1], 0, 0
        trial.arm.place(*trial.cycle[0, :2])
        trial.arm.push([0, 2.0])
        trial.run(3 * trial.period)
        trace = trial.run()
        assert trace.paused.count(None) > 0.5 * len(trace.paused)
        assert compute_rms(trace.error[:, 0]) < 2e-3


@pytest.mark.parametrize("value", [0.0, 2.5, -1e9, np.nan])
def test_one_corrupt_frame_is_no_fault_and_causes_no_torque_step(value):
    (controller, arguments), (unaffected, clean) = make_running_controller(), make_running_controller()
    arguments[100, [Q, QD]] = value
    np.testing.assert_allclose(run_ticks(controller, arguments), run_ticks(unaffected, clean), atol=0.1)


@pytest.mark.parametrize("rate", [250, 1000, 4000])
def test_an_encoder_that_flickers_by_one_count_at_rest_is_no_fault(rate):
    positions = ENCODER_STEP * np.outer(np.random.default_rng(0).random(rate) < 0.05, [1, 0.1, 1])
    velocities, controller = np.diff(positions, axis=0, prepend=0) * rate, make_controller(rate)
    run_ticks(controller, [(q, qd, ZERO, ZERO, ZERO) for q, qd in zip(positions, velocities, strict=True)])
    assert "fault" not in controller.stats().paused_fractions


@pytest.mark.parametrize("jitter", [0.3, 0.9])
def test_timing_jitter_in_a_differenced_velocity_is_no_fault(jitter):
    """The sampling instants vary by ±`jitter` / 2 periods, and the difference is divided by the nominal period."""
    arguments, controller = make_ticks(3), make_controller()
    offsets = jitter * np.random.default_rng(0).uniform(-0.5e-3, 0.5e-3, (len(arguments), 1))
    arguments[:, Q] += offsets * arguments[:, QD]
    arguments[1:, QD] = np.diff(arguments[:, Q], axis=0) * 1000
    run_ticks(controller, arguments)
    assert controller.stats().paused_fractions.get("bad reading", 0) < 0.01


@BOTH_LEARNERS
def test_an_arm_may_start_at_rest_beyond_its_limit_and_leave_it(rigid_body):
    with open_untrained("two_link", rigid_body) as trial:
        arm, controller, lower = trial.arm, trial.controller, np.array(trial.config.robot.min_position)
        arm.set_stops(lower - 0.02, 9)
        arm.place(lower - 0.02)
        trial.run(1, reference=np.array([lower - 0.02, [0, 0], [0, 0]]))
        controller.set_target(lower + 0.5)
        trial.run(3, lambda q, qd, *_: controller.step(q, qd))
        np.testing.assert_allclose(arm.state[0], lower + 0.5, atol=0.02)
