"""The tick from a user's own compiled loop."""

import numba
import numpy as np
import pytest

from cmacrt.control import compiled
from cmacrt.control.codes import Code
from cmacrt.control.commands import GainFrame
from tests.control.pendulums import make_small_controller, run_closed_loop

HELD = np.array([0.5, -0.25])


@numba.njit
def run_loop(controller, arguments, commands):
    worst = compiled.reset(controller, HELD)
    for tick in range(len(arguments)):
        a, tau = arguments[tick], commands[tick]
        compiled.freeze(controller, tick > 500)
        if tick % 2:
            code = compiled.step(controller, a[0], a[1], a[2], a[3], a[4], tau, feedforward=HELD, dt=0.0021)
        else:
            code = compiled.step(controller, a[0], a[1], a[2], a[3], a[4], tau, None, HELD)
        worst = max(worst, code)
    return worst


def make_strided(array):
    return np.repeat(array, 2, axis=-1)[..., ::2]


def test_it_gives_pythons_commands_bit_for_bit():
    python, controller = make_small_controller(), make_small_controller()
    python.reset(HELD)

    def extras(tick):
        python.learning = tick <= 500
        return {"feedforward": HELD, "dt": 0.0021} if tick % 2 else {"applied": HELD}

    arguments, expected = run_closed_loop(python, 600, extras)
    commands = make_strided(np.zeros_like(expected))
    assert run_loop(controller, make_strided(arguments), commands) == Code.OK
    assert np.array_equal(commands, expected)
    assert controller.stats().ticks == 600 and not controller.learning and compiled.fault(controller) is None


@numba.njit
def follow_commands(controller, times, positions, quaternion, torques):
    q, qd, qdd, wrench = np.zeros(2), np.zeros(2), np.zeros(2), np.zeros(6)
    result = compiled.set_gains(controller, kd=HELD**2, cartesian_stiffness=np.ones(6), cartesian_frame=GainFrame.TOOL)
    for tick in range(len(torques)):
        if tick == 0:
            result |= compiled.set_target(controller, HELD)
        elif tick == 50:
            result |= compiled.set_trajectory(controller, times, positions[:, :2])
        elif tick == 100:
            result |= compiled.set_pose_target(controller, positions[0], quaternion)
        elif tick == 150:
            result |= compiled.set_pose_trajectory(controller, times, positions)
        elif tick == 200:
            result |= compiled.stop_reference(controller)
        result |= compiled.step_without_reference(controller, q, qd, torques[tick])
        result |= compiled.get_reference(controller, q, qd, qdd)
    result |= compiled.get_external_torque(controller, qdd) | compiled.get_external_wrench(controller, wrench)
    estimates = qdd, wrench, compiled.is_in_contact(controller), compiled.get_payload_mass(controller)
    return result, compiled.set_target(controller, 100 * HELD), compiled.set_payload(controller, -1.0), estimates


def test_the_setters_give_pythons_commands_bit_for_bit():
    python, controller = make_small_controller(), make_small_controller()
    times, positions, quaternion = np.array([0.3, 0.6]), np.array([[0.2, 0.1, 0.3], [0.1, 0.0, 0.4]]), np.eye(4)[3]
    senders = {
        0: lambda: python.set_target(HELD),
        50: lambda: python.set_trajectory(times, positions[:, :2]),
        100: lambda: python.set_pose_target(positions[0], quaternion),
        150: lambda: python.set_pose_trajectory(times, positions),
        200: python.stop_reference,
    }
    python.set_gains(kd=HELD**2, cartesian_stiffness=1, cartesian_frame="tool")
    expected, torques = np.empty((2, 300, 2))
    for tick, out in enumerate(expected):
        senders.get(tick, lambda: None)()
        python.step(*python.reference[:2], out=out)
    result, bad_target, bad_payload, estimates = follow_commands(controller, times, positions, quaternion, torques)
    assert (result, bad_target) == (0, compiled.Rejection.BAD_POSITION) and bad_payload
    np.testing.assert_array_equal(torques, expected)
    frame = python.state.frame
    np.testing.assert_equal(
        estimates, (frame.external_torque, frame.external_wrench, frame.in_contact, frame.payload_mass)
    )


def test_a_fault_is_a_status_there_and_an_exception_afterwards():
    controller, arguments, commands = (
        make_small_controller(),
        make_strided(np.zeros((3, 5, 2))),
        make_strided(np.full((3, 2), np.nan)),
    )
    arguments[1, 2, 1] = np.nan
    assert run_loop(controller, arguments, commands) == Code.BAD_REFERENCE
    assert np.isfinite(commands).all() and compiled.fault(controller).joint == "joint2"


def test_a_wrong_length_changes_nothing():
    controller, two, three = make_small_controller(), np.ones(2), np.ones(3)
    assert compiled.step(controller, three, two, two, two, two, two, two) == Code.WRONG_LENGTH
    assert compiled.step(controller, two, two, two, two, two, two, three) == Code.WRONG_LENGTH
    assert compiled.reset(controller, three) == Code.WRONG_LENGTH
    assert (two == 1).all() and not controller.state.frame.has_feedforward and controller.stats().ticks == 0


def test_other_types_are_refused_when_the_loop_compiles():
    with pytest.raises((TypeError, numba.TypingError), match="float64"):
        compiled.step(make_small_controller(), *np.zeros((6, 2), np.float32))
