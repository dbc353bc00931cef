"""The command's limits and parts, and the optional arguments of `step`."""

from contextlib import suppress

import numpy as np
import pytest

from cmacrt import Controller, Fault
from tests.control.pendulums import (
    PERIOD,
    Pendulums,
    make_references,
    make_small_controller,
    recall_torques,
    run_closed_loop,
)
from tests.control.synthetic import (
    KD,
    KP,
    MAX_EFFORT,
    ZERO,
    make_controller,
    make_running_controller,
    make_ticks,
    run_ticks,
)
from tests.control.trials import BOTH_LEARNERS

EXTREME_VALUES = [np.nan, np.inf, -np.inf, 1e6, -1e300, 1.7e308, 5e-324, 0.0, 0.3, -4.0, 40.0]
DISPLACED = ZERO, ZERO, np.array([0.2, -0.1, 0.3]), ZERO, ZERO  # The feedback is 20, -40 and 6.


@pytest.mark.parametrize("seed", range(12))
def test_any_input_gives_a_finite_command_within_the_limits(seed):
    rng = np.random.default_rng(seed)
    joints, rate = rng.choice([1, 2, 7, 12]), rng.choice([250, 1000, 4000])
    effort = 10 ** rng.uniform(-1, 3, joints)
    max_step = effort * (0.01 if seed % 3 else np.inf)
    robot = {"joints": [f"j{k}" for k in range(joints)], "min_position": -2, "max_position": 2, "max_velocity": 3}
    robot |= {"joint_types": rng.choice(["revolute", "prismatic", "continuous"], joints).tolist()}
    robot |= {"max_effort": effort, "max_effort_rate": max_step * rate if seed % 3 else None}
    controller = Controller.from_config(
        {
            "robot": robot | {"gravity_compensated": bool(seed % 2)},
            "controller": {"rate_hz": rate, "kp": 5 * effort, "kd": 0.2 * effort, "budget_us": None},
            "memory": {"rows": 256, "samples": 64, "terms": 96},
        }
    )
    out, held, frequencies, learning_ticks = np.empty(joints), np.zeros(joints), rng.uniform(1, 2, joints), 0
    controller.reset(held)
    for tick in range(2500):
        q, qd = np.sin(frequencies * tick / rate), frequencies * np.cos(frequencies * tick / rate)
        rows, options = np.array([q - 0.01, qd, q, qd, -q * frequencies**2, 0 * q, held, 0 * q + 1 / rate]), {}
        if tick % 1000 > 700 and rng.random() < 0.4:  # It learns in the other ticks.
            rows[rng.integers(8), rng.integers(joints)] = rng.choice(EXTREME_VALUES)
            controller.learning = rng.random() < 0.9 or tick % 1000 > 970
            options = {"feedforward": rows[5], "applied": rows[6], "dt": rows[7, 0]}
            held = np.where(np.abs(rows[6]) <= 5 * effort, np.clip(rows[6], -effort, effort), held)
        with suppress(Fault):
            controller.step(*rows[:5], out=out, **options)
        status = controller.status
        assert (np.abs(out) <= effort).all() and (np.abs(out - held) <= max_step).all()
        assert status.paused == "fault" or (np.abs(status.learned) <= 0.8 * effort).all()
        held, learning_ticks = out.copy(), learning_ticks + (status.paused is None)
        if status.paused == "fault" and rng.random() < 0.5:
            controller.reset(held)
    assert learning_ticks > 200
    Controller.load(controller.to_bytes())  # which refuses weights that are not finite


def test_an_empty_memory_commands_its_feedback_within_max_effort():
    controller, q, qd = make_controller(), np.array([0.4, -0.1, 0.0]), np.array([2.0, 0.5, -1])
    expected = -KP * q - KD * qd
    np.testing.assert_allclose(controller.step(q, qd, ZERO, ZERO, ZERO), [-50, 20, 1])
    np.testing.assert_allclose(controller.status.feedback, expected)
    np.testing.assert_allclose(controller.status.clipped, [-10, 0, 0], atol=1e-12)
    assert controller.status.paused == "saturated"


@pytest.mark.parametrize("rate", [250, 4000])
@pytest.mark.parametrize(
    ("compensated", "held", "applied", "first"),
    [
        (False, None, None, [20, -40, 6]),
        (True, None, None, [1, -1, 1]),
        (False, [30, -40.5, 0], None, [29, -40, 1]),
        (True, [5, 5, 5], None, [6, 4, 6]),
        (False, None, [-3, -3, -3], [-2, -4, -2]),
        (True, [5, 5, 5], [-3, -3, -3], [-2, -4, -2]),
        (False, [80, 0, -80], None, [50, -1, -10]),  # max_effort comes first
    ],
)
def test_the_rate_limit_counts_from_what_the_robot_holds(rate, compensated, held, applied, first):
    controller = make_controller(rate, max_effort_rate=rate, gravity_compensated=compensated)
    for _ in range(2):
        controller.reset(held)
        np.testing.assert_allclose(controller.step(*DISPLACED, applied=applied), first)
        run_ticks(controller, [DISPLACED] * 60)


def test_a_late_tick_is_allowed_one_period_of_change():
    controller = make_controller(max_effort_rate=1000, gravity_compensated=True)
    commands = [controller.step(*DISPLACED, dt=dt)[0] for dt in (0.0, 0.001, 0.05, 1e-5, 10)]
    np.testing.assert_allclose(commands, [1, 2, 3, 4, 5])


@pytest.mark.parametrize("value", [np.nan, 1e6])
def test_an_impossible_applied_torque_is_a_bad_reading(value):
    controller = make_controller(max_effort_rate=1000, gravity_compensated=True)
    controller.step(*DISPLACED, applied=ZERO)
    np.testing.assert_allclose(run_ticks(controller, [DISPLACED] * 5, applied=ZERO + value)[:, 0], [2, 3, 4, 5, 6])
    with pytest.raises(Fault, match=r"base: .* applied = "):
        controller.step(*DISPLACED, applied=ZERO + value)


@pytest.mark.parametrize("tau", [[0, np.nan, 0], [0, 0]])
def test_reset_refuses_a_torque_that_is_invalid(tau):
    with pytest.raises(ValueError, match="tau"):
        make_controller().reset(tau)


@pytest.mark.parametrize("bound", [0.0, 0.5])
def test_the_learned_part_has_its_own_bound(bound):
    controller = make_small_controller(**{"controller.max_learned_effort": bound})
    run_closed_loop(controller, 1500)
    assert np.abs(recall_torques(controller)).max() == bound
    np.testing.assert_allclose(make_controller().config.controller.max_learned_effort, 0.8 * MAX_EFFORT)


def test_status_adds_up_to_the_command_and_familiarity_rises():
    controller, robot, familiarity = make_small_controller(**{"robot.max_effort_rate": 20}), Pendulums(), []
    for reference in make_references(5300):
        robot.write(controller.step(*robot.read(), *reference, feedforward=[0.3, 0.1]))
        status = controller.status
        total = status.feedback + status.feedforward + status.learned - status.clipped
        assert np.abs(total - robot.commands[-1]).max() < 1e-12
        familiarity.append(status.familiarity)
    assert familiarity[0] == 0 and familiarity[-1] > 0.9
    assert controller.stats().ticks == 5300 and controller.stats().rows_used > 0


RIGID_TOLERANCE = 0.2  # N m: two separate pendulums are not the arm of the URDF, so bounded tiles carry the difference


def compute_true_torque(reference):
    """Return the inverse dynamics of `Pendulums`. The first axis of `reference` is q, qd, qdd."""
    q, qd, qdd = reference
    return [0.2, 0.05] * qdd + np.cos(q) + 0.2 * qd


TRUE_TORQUES = compute_true_torque(make_references(1000)[::100].swapaxes(0, 1))


@BOTH_LEARNERS
def test_only_what_feedforward_leaves_is_learned(rigid_body):
    controller, motion = make_small_controller(**{"memory.rigid_body": rigid_body}), make_references(4000)
    run_closed_loop(controller, 4000, lambda tick: {"feedforward": 0.7 * compute_true_torque(motion[tick])})
    np.testing.assert_allclose(recall_torques(controller), 0.3 * TRUE_TORQUES, atol=0.03)


@BOTH_LEARNERS
def test_an_extreme_feedforward_is_not_learned_even_where_the_rate_limit_hides_it(rigid_body):
    controller = make_small_controller(**{"robot.max_effort_rate": 50, "memory.rigid_body": rigid_body})
    run_closed_loop(controller, 4000, lambda tick: {"feedforward": [1e30 * (tick % 500 == 100), 0]})
    # The samples before each spike are discarded in every cycle, so the model only interpolates there.
    np.testing.assert_allclose(recall_torques(controller), TRUE_TORQUES, atol=RIGID_TOLERANCE if rigid_body else 0.1)


@BOTH_LEARNERS
def test_learning_uses_the_torque_that_the_robot_applied(rigid_body):
    """This robot applies 0.4 N m less than its command, and reports that as `applied`."""
    controller, robot, applied = make_small_controller(**{"memory.rigid_body": rigid_body}), Pendulums(), None
    for reference in make_references(4000):
        applied = controller.step(*robot.read(), *reference, applied=applied) - [0.4, 0]
        robot.write(applied)
    np.testing.assert_allclose(recall_torques(controller), TRUE_TORQUES, atol=RIGID_TOLERANCE if rigid_body else 0.1)


@BOTH_LEARNERS
def test_learning_uses_the_torque_after_the_rate_limit(rigid_body):
    controller, robot, clipped = (
        make_small_controller(**{"robot.max_effort_rate": 40, "memory.rigid_body": rigid_body}),
        Pendulums(),
        0,
    )
    for tick, reference in enumerate(make_references(4000)):
        q, qd = robot.read()
        robot.write(controller.step(q, qd + 0.02 * (-1) ** tick, *reference))
        clipped += controller.status.clipped.any()
    assert clipped > 2000
    np.testing.assert_allclose(recall_torques(controller), TRUE_TORQUES, atol=RIGID_TOLERANCE if rigid_body else 0.05)


@BOTH_LEARNERS
def test_with_dt_a_loop_that_drops_ticks_learns_the_true_arm(rigid_body):
    controller, robot, dropped = (
        make_small_controller(**{"memory.rigid_body": rigid_body}),
        Pendulums(),
        np.random.default_rng(0).random(6000) < 0.4,
    )
    tau, periods = np.zeros(2), 0
    for reference, drop in zip(make_references(6000), dropped, strict=True):
        periods += 1
        if not drop:
            tau, periods = controller.step(*robot.read(), *reference, dt=periods * PERIOD), 0
        robot.write(tau)
    np.testing.assert_allclose(recall_torques(controller), TRUE_TORQUES, atol=RIGID_TOLERANCE if rigid_body else 0.05)


@BOTH_LEARNERS
def test_a_vanishing_dt_does_not_corrupt_the_filters(rigid_body):
    controller = make_small_controller(**{"memory.rigid_body": rigid_body})
    run_closed_loop(controller, 4000, lambda tick: {"dt": 5e-324 if tick == 100 else PERIOD})
    np.testing.assert_allclose(recall_torques(controller), TRUE_TORQUES, atol=RIGID_TOLERANCE if rigid_body else 0.05)


def get_torque_parts(status):
    return status.feedback, status.feedforward, status.learned, status.clipped


def test_results_and_arguments_are_never_changed_later():
    controller, arguments = make_running_controller()
    original = arguments.copy()
    first, status = controller.step(*arguments[0]), controller.status
    snapshot = np.array([first, *get_torque_parts(status)])
    run_ticks(controller, arguments[1:100], feedforward=ZERO + 1)
    assert np.array_equal([first, *get_torque_parts(status)], snapshot) and np.array_equal(arguments, original)


def test_out_may_be_strided_or_an_argument():
    expected = run_ticks(make_controller(), make_ticks(0.3))
    strided, shared = make_controller(), make_controller()
    for tick, command in zip(make_ticks(0.3), expected, strict=True):
        out, q = np.zeros(6)[::2], tick[0].copy()
        assert strided.step(*tick, out=out) is out and shared.step(q, *tick[1:], out=q) is q
        assert np.array_equal(out, command) and np.array_equal(q, command)


@pytest.mark.parametrize("out", [np.zeros(2), np.zeros(3, "f4"), [0.0] * 3, np.frombuffer(bytes(24))])
def test_an_out_that_cannot_take_the_command_is_refused(out):
    with pytest.raises(ValueError, match="out must be"):
        make_controller().step(*DISPLACED, out=out)


def test_two_controllers_do_not_affect_each_other():
    alone, other, arguments = run_closed_loop(make_small_controller(), 800)[1], make_controller(), make_ticks(0.8)
    together = run_closed_loop(
        make_small_controller(), 800, lambda tick: (other.step(*arguments[tick], feedforward=ZERO + 1), {})[1]
    )[1]
    assert np.array_equal(alone, together)
