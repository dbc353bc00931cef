"""Input validation: which inputs are bridged, which raise a Fault, and which are accepted."""

import numpy as np
import pytest

from cmacrt import Fault
from tests.control.synthetic import (
    KD,
    KP,
    LIMITS,
    MAX_EFFORT,
    NAMES,
    Q_REF,
    QD,
    QD_REF,
    QDD_REF,
    ZERO,
    Q,
    make_controller,
    make_running_controller,
    make_ticks,
    run_ticks,
)

RATES = pytest.mark.parametrize("rate", [250, 1000, 4000])
IMPOSSIBLE = [(row, value) for row in (Q, QD) for value in (np.nan, np.inf, -np.inf, 1e6, -1e300)]


@RATES
def test_a_bad_reading_is_bridged_and_its_value_reaches_nothing(rate):
    results = []
    for row, offset in [*IMPOSSIBLE, (Q, -0.2), (QD, 9.0)]:
        controller, arguments = make_running_controller(rate)
        arguments[5:8, row, 0] += offset
        commands = run_ticks(controller, arguments[:8])
        assert controller.status.paused == "bad reading"
        results.append(np.vstack([commands, run_ticks(controller, arguments[8 : rate // 4])]))
        assert controller.status.paused is None
    assert all(np.array_equal(result, results[0]) for result in results)
    controller, arguments = make_running_controller(rate)
    np.testing.assert_allclose(results[0], run_ticks(controller, arguments[: rate // 4]), atol=0.1)


@pytest.mark.parametrize(("row", "offset"), [*IMPOSSIBLE, (Q, -0.2), (QD, 4.0)])
def test_bad_readings_that_persist_are_a_fault_that_names_the_joint(row, offset):
    controller, arguments = make_running_controller()
    arguments[:, row, 1] += offset
    run_ticks(controller, arguments[:5])
    with pytest.raises(Fault, match=f"^slide: .* {['q', 'qd'][row]} = ") as raised:
        controller.step(*arguments[5])
    assert raised.value.joint == "slide"


def test_frequent_bad_readings_are_a_fault_and_rare_ones_are_not():
    controller, arguments = make_running_controller()
    arguments[::10, Q, 2] = np.nan
    run_ticks(controller, arguments[:400])
    arguments[::2, Q, 2] = np.nan
    with pytest.raises(Fault, match="wrist"):
        run_ticks(controller, arguments[400:430])


def test_a_first_reading_that_is_bad_commands_nothing():
    np.testing.assert_allclose(make_controller().step(ZERO * np.nan, ZERO, ZERO + 0.1, ZERO, ZERO), 0, atol=1e-20)


@RATES
@pytest.mark.parametrize("joints", [[0, 1, 2], [2]])
def test_stale_readings_are_a_fault(rate, joints):
    controller, arguments = make_running_controller(rate)
    arguments[:, :2, joints] = arguments[0, :2][:, joints]
    run_ticks(controller, arguments[:10])
    with pytest.raises(Fault, match=f"{NAMES[joints[0]]}: its reading has not changed"):
        run_ticks(controller, arguments[10 : rate // 15])


@pytest.mark.parametrize(("speed", "reference_speed"), [(0.15, 0.0), (0.01, 0.01)])
def test_slow_stale_readings_are_eventually_a_fault(speed, reference_speed):
    with pytest.raises(Fault, match="base: its reading has not changed"):
        run_ticks(make_controller(), [(ZERO, [speed, 0, 0], ZERO, [reference_speed, 0, 0], ZERO)] * 1100)


@pytest.mark.parametrize(
    ("row", "joint", "value", "message"),
    [
        (Q_REF, 0, np.nan, "q_ref = nan, but must be finite"),
        (Q_REF, 2, np.inf, "q_ref = inf"),
        (Q_REF, 0, 45.0, "q_ref = 45, but must be within its limits, -2.9 to 2.9 rad"),
        (Q_REF, 1, -0.401, "-0.4 to 0.4 m"),
        (QD_REF, 0, 57.0, "qd_ref = 57, but must be no more than 5 times its max_velocity of 3 rad/s"),
        (QDD_REF, 1, np.nan, "qdd_ref = nan"),
        (Q_REF, 0, -0.3, "controller.max_error is 0.5"),
    ],
)
@pytest.mark.parametrize("learning", [True, False])
def test_a_bad_reference_or_following_error_raises_at_once_and_stays_until_reset(row, joint, value, message, learning):
    controller, arguments = make_running_controller()
    controller.learning = learning
    arguments[0, row, joint] = value
    for tick in arguments[:3]:
        with pytest.raises(Fault, match=f"^{NAMES[joint]}: .*{message}"):
            controller.step(*tick)
        assert controller.status.paused == controller.stats().paused == "fault"
    controller.reset()
    assert controller.status.paused == ("settling" if learning else "frozen")
    assert np.isfinite(run_ticks(controller, arguments[3:30])).all()


def test_one_corrupt_position_beyond_max_error_is_bridged():
    controller, arguments = make_running_controller()
    arguments[0, Q, 2] += 1.0
    assert abs(controller.step(*arguments[0])[2]) < 0.1 * MAX_EFFORT[2] and controller.status.paused == "bad reading"
    run_ticks(controller, arguments[1:200])


def test_max_error_is_set_for_each_joint():
    controller = make_controller(controller={"max_error": [0.8, 0.01, 0.5]})
    controller.step(ZERO, ZERO, [0.79, 0.009, 0], ZERO, ZERO)
    with pytest.raises(Fault, match=r"slide: it is 0.011 m from"):
        controller.step(ZERO, ZERO, [0.79, 0.011, 0], ZERO, ZERO)


@pytest.mark.parametrize("option", [{"dt": -0.001}, {"dt": np.nan}, {"dt": np.inf}, {"feedforward": [0, np.nan, 0]}])
def test_a_bad_dt_or_feedforward_is_a_fault(option):
    with pytest.raises(Fault, match=next(iter(option))):
        make_controller().step(ZERO, ZERO, ZERO, ZERO, ZERO, **option)


@pytest.mark.parametrize("compensated", [False, True])
def test_after_a_fault_out_damps_the_arm_and_keeps_the_static_feedforward(compensated):
    controller, out, weight = make_controller(gravity_compensated=compensated), np.empty(3), np.array([5, 20, 1])
    controller.step(ZERO, ZERO, ZERO, ZERO, ZERO, feedforward=weight)
    with pytest.raises(Fault):
        controller.step(ZERO, ZERO + 0.1, ZERO + 90, ZERO, ZERO, feedforward=ZERO * np.nan, out=out)
    np.testing.assert_allclose(out - weight, -0.1 * KD, rtol=0.7)  # The hold position is slightly ahead of the arm.
    status = controller.status
    np.testing.assert_allclose(status.feedback + status.feedforward + status.learned - status.clipped, out)


@pytest.mark.parametrize("invalid", [np.zeros(2), np.zeros(4), np.zeros((3, 1)), [], 0.0, None, "abc", [0, [0], 0]])
def test_a_wrong_length_is_a_value_error_and_changes_nothing(invalid):
    (controller, arguments), (unaffected, _) = make_running_controller(), make_running_controller()
    names = "q", "qd", "q_ref", "qd_ref", "qdd_ref"
    valid = dict(zip(names, arguments[0], strict=True)) | {"feedforward": ZERO + 1, "applied": ZERO + 1, "dt": 0.5}
    for name in names if invalid is None else (*names, "feedforward", "applied"):
        with pytest.raises(ValueError, match=f"^{name} "):
            controller.step(**valid | {name: invalid})
    assert not controller.status.feedforward.any()
    assert np.array_equal(run_ticks(controller, arguments[:50]), run_ticks(unaffected, arguments[:50]))


# Valid inputs of real robots and callers.


@pytest.mark.parametrize("offset", [0.0, 1e-300, -0.011, 0.022, 0.09])
def test_a_robot_at_rest_may_repeat_its_reading_with_an_offset_in_its_velocity(offset):
    controller, qd = make_controller(250), np.array([offset, 0.1 * offset, offset])
    run_ticks(controller, [(ZERO, qd, ZERO, ZERO, ZERO)] * 2000)
    assert controller.status.paused == "standing still"


def measure_unpaused_fraction(controller, arguments, **options):
    """Readings with no dynamics may be classified as a contact, which is not counted as a pause here."""
    paused = [(controller.step(*tick, **options), controller.status.paused)[1] for tick in arguments]
    return np.mean([cause in (None, "contact", "blocked") for cause in paused])


@RATES
@pytest.mark.parametrize("bits", [10, 12])
def test_coarse_readings_are_no_fault(rate, bits):
    arguments, steps = make_ticks(2, rate), np.array([[2 * np.pi / 2**bits], [0.024]]) * [1, 0.2, 1]
    arguments[:, :2] = np.rint(arguments[:, :2] / steps) * steps
    assert measure_unpaused_fraction(make_controller(rate), arguments) > 0.7


@pytest.mark.parametrize(("rate", "hold_ticks"), [(250, 4), (1000, 8), (1000, 20), (4000, 32)])
def test_readings_may_come_less_often_than_ticks(rate, hold_ticks):
    arguments = make_ticks(1.5, rate)
    arguments[:, :2] = np.repeat(arguments[::hold_ticks, :2], hold_ticks, axis=0)[: len(arguments)]
    assert measure_unpaused_fraction(make_controller(rate), arguments) > 0.8


def test_velocity_may_be_filtered_and_late():
    arguments = make_ticks(2)
    for tick_index in range(1, len(arguments)):
        arguments[tick_index, QD] += 0.98 * (arguments[tick_index - 1, QD] - arguments[tick_index, QD])
    assert measure_unpaused_fraction(make_controller(), arguments) > 0.9


@pytest.mark.parametrize("passes_dt", [True, False])
@pytest.mark.parametrize("reference_pauses", [True, False])
def test_dropped_ticks_are_no_fault(passes_dt, reference_pauses):
    controller, arguments, tick_index, reference_lag = make_controller(), make_ticks(3), 0, 0
    for dropped in [0, 1, 0, 3, 15, 30, 60, 0, 90] * 2:
        for gap in [dropped + 1] + [1] * 40:
            tick_index, reference_lag = tick_index + gap, reference_lag + (gap - 1 if reference_pauses else 0)
            reference_lag -= reference_lag > 0 and gap == 1
            tau = controller.step(
                *arguments[tick_index, :2],
                *arguments[tick_index - reference_lag, 2:],
                dt=gap / 1000 if passes_dt else None,
            )
        error = arguments[tick_index - reference_lag, Q_REF] - arguments[tick_index, Q]
        velocity_error = arguments[tick_index - reference_lag, QD_REF] - arguments[tick_index, QD]
        np.testing.assert_allclose(tau - controller.status.learned, KP * error + KD * velocity_error, atol=1e-9)


def test_an_impact_is_accepted_at_its_second_reading():
    controller, arguments = make_running_controller()
    arguments[:, QD, 0] -= 2.0
    run_ticks(controller, arguments[:2])
    assert controller.status.feedback[0] == pytest.approx(2.0 * KD[0] + 0.002 * KP[0])


@pytest.mark.parametrize("wrapped", [[Q], [Q_REF], [Q, Q_REF]])
def test_a_continuous_joint_may_wrap_or_count_its_turns(wrapped):
    arguments = make_ticks(2.5)
    arguments[:, :, 2] = np.outer(np.arange(2500) * 0.004, [1, 0, 1, 0, 0]) + np.array([1.99, 4, 2, 4, 0])
    unwrapped = run_ticks(make_controller(), arguments)
    arguments[:, wrapped, 2] = (arguments[:, wrapped, 2] + np.pi) % (2 * np.pi) - np.pi
    np.testing.assert_allclose(run_ticks(make_controller(), arguments), unwrapped, atol=0.02)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_a_reference_may_be_at_its_limit_and_the_arm_past_it(dtype):
    controller = make_controller()
    for limit in LIMITS.astype(dtype), -LIMITS.astype(dtype):
        run_ticks(controller, [(1.01 * limit, ZERO, limit, ZERO, ZERO)] * 300)
        assert controller.status.paused == "at a joint limit"


@pytest.mark.parametrize("noise", [0.001, 0.003, 0.005, 0.007, 0.02, 0.08])
@pytest.mark.parametrize("random_reference", [False, True])
def test_random_arrays_within_range_are_no_fault(noise, random_reference):
    rng = np.random.default_rng(1)
    arguments = np.zeros((6000, 5, 3))
    arguments[:, :2] = noise * rng.standard_normal((6000, 2, 3)) * [1, 0.2, 1]
    if random_reference:
        arguments[:, 2:] = 0.9 * rng.uniform(-LIMITS, LIMITS, (6000, 3, 3))
        arguments[:, :2] += arguments[:, 2:4]
    assert (np.abs(run_ticks(make_controller(), arguments)) <= MAX_EFFORT).all()
