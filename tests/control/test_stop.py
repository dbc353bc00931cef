"""The command after a fault, in closed loop."""

from contextlib import suppress

import numpy as np
import pytest

from cmacrt import Fault
from tests.control.trials import BOTH_LEARNERS, open_trained

COMPENSATED_WITH_PAYLOAD = {"robot.gravity_compensated": True, "sim.payload_kg": 1.0}
ARMS = pytest.mark.parametrize(
    ("name", "overrides"),
    [("two_link", {}), ("two_link", COMPENSATED_WITH_PAYLOAD), ("cogging", {})],
    ids=["two_link", "compensated_with_payload", "four_joints"],
)


def run_with_fault(trial, seconds, corrupt):
    """From the fastest point of the cycle, pass step's arguments (5, joints) through `corrupt`, and apply `out`."""
    speeds = np.abs(trial.cycle[:, 1]).max(axis=1)
    trial.run(trial.period + speeds.argmax() / trial.rate)

    def step(*arguments):
        out = np.empty(len(trial.kp))
        with suppress(Fault):
            trial.controller.step(*corrupt(np.array(arguments)), out=out)
        return out

    trace = trial.run(seconds, step)
    assert trace.paused[-1] == "fault"
    return trace


def make_reference_nan(arguments):
    arguments[2] = np.nan
    return arguments


@BOTH_LEARNERS
@ARMS
def test_with_good_readings_the_arm_brakes_and_holds_its_position(name, overrides, rigid_body):
    with open_trained(name, rigid_body, **overrides) as trial:
        velocity = run_with_fault(trial, 2.5, make_reference_nan).velocity
        initial_speed, travel = np.abs(velocity[0]).max(), np.cumsum(velocity, axis=0) / trial.rate
        assert np.abs(velocity).max() < 1.05 * initial_speed
        assert np.abs(travel).max() < 0.15 * initial_speed  # s
        assert np.abs(velocity[round(1.5 * trial.rate) :]).max() < 0.02


def test_the_held_position_has_the_stiffness_of_the_gains():
    with open_trained("two_link") as trial:
        run_with_fault(trial, 1.5, make_reference_nan)
        held_position, out = trial.arm.state[0], np.empty(2)
        trial.arm.push(0.1 * trial.kp)
        for _ in range(round(2 * trial.rate)):
            with suppress(Fault):
                trial.controller.step(*trial.arm.read(), *trial.cycle[0], out=out)
            trial.arm.write(out)
        np.testing.assert_allclose(trial.arm.state[0] - held_position, 0.1, rtol=0.15)


@BOTH_LEARNERS
@ARMS
@pytest.mark.parametrize("failure", ["stale", "nan"])
def test_with_bad_readings_the_arm_does_not_speed_up(name, overrides, failure, rigid_body):
    """For 0.3 s, in which the robot's own stop should take over."""
    first_readings = []

    def corrupt_readings(arguments):
        first_readings.append(first_readings[0] if first_readings else arguments[:2].copy())
        arguments[:2] = first_readings[0] if failure == "stale" else np.nan
        return arguments

    with open_trained(name, rigid_body, **overrides) as trial:
        speeds = np.abs(run_with_fault(trial, 0.3, corrupt_readings).velocity).max(axis=1)
        assert speeds.max() < 1.2 * speeds[0]


def test_after_bad_readings_no_later_reading_changes_the_command():
    def make_commands(later_velocity):
        ticks = iter(range(1000))

        def corrupt_readings(arguments):
            arguments[1] = np.nan if next(ticks) < 10 else later_velocity
            return arguments

        with open_trained("two_link") as trial:
            return run_with_fault(trial, 0.2, corrupt_readings).command

    assert np.array_equal(make_commands(0.5), make_commands(-2.0))
