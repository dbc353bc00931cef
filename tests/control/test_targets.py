"""Targets and gains through the Controller. The generator itself is tested in tests/trajectory."""

import numpy as np
import pytest

from cmacrt import Controller, Fault, InputError
from cmacrt.config import load_config
from tests.control.pendulums import make_small_controller

START, TARGET, ZEROS = np.array([0.5, -0.8]), np.array([1.5, 0.2]), np.zeros(2)


def track_perfectly(controller, tick_count, q=None):
    """Feed the last reference back as the reading. Returns the references: (ticks, 3, joints)."""
    references = []
    for tick in range(tick_count):
        controller.step(*(q, ZEROS) if q is not None and tick == 0 else controller.reference[:2])
        references.append(controller.reference)
    return np.array(references)


def start_moving():
    controller = make_small_controller()
    controller.set_target(TARGET)
    assert track_perfectly(controller, 100, START)[-1, 1].min() > 1
    return controller


def test_the_reference_starts_at_the_arm_and_ends_at_the_target():
    controller = make_small_controller()
    controller.set_target(TARGET.tolist())
    references = track_perfectly(controller, 500, START.tolist())
    np.testing.assert_allclose(references[[0, -1], 0], [START, TARGET], atol=1e-9)


@pytest.mark.parametrize("convert", [list, np.float32, lambda vector: np.repeat(vector, 2)[::2]])
def test_a_reference_in_another_form_is_not_mistaken_for_none(convert):
    controller = make_small_controller()
    controller.step(ZEROS, ZEROS, convert([0.25, 0.125]), convert(ZEROS), convert(ZEROS))
    assert controller.reference[0].tolist() == [0.25, 0.125]


@pytest.mark.parametrize(("reference", "message"), [([START], "qd_ref is missing"), ([[], [], []], "q_ref has shape")])
def test_a_partial_or_empty_reference_is_refused(reference, message):
    with pytest.raises(InputError, match=message):
        make_small_controller().step(START, ZEROS, *reference)


def test_switching_from_the_callers_reference_brakes_without_a_jump():
    controller, velocity = make_small_controller(), np.array([1.0, -0.5])
    controller.set_target(TARGET)  # A tick with the caller's reference discards it.
    controller.step(START, velocity, START, velocity, ZEROS)
    references = track_perfectly(controller, 200)
    np.testing.assert_allclose(references[0, :2], [START + 0.002 * velocity, velocity], atol=1e-3)
    assert not references[-1, 1:].any() and np.abs(references[-1, 0] - START).max() < 0.1


def test_reset_forgets_the_motion_and_a_target_sent_during_a_fault():
    controller = start_moving()
    with pytest.raises(Fault):
        controller.step(START, ZEROS, dt=-1)
    controller.set_target(TARGET)
    controller.reset()
    assert (track_perfectly(controller, 100, ZEROS)[:, 0] == 0).all()
    controller.reset()
    controller.set_target(TARGET)
    np.testing.assert_allclose(track_perfectly(controller, 600, ZEROS)[-1, 0], TARGET)


def test_a_saved_motion_resumes_only_where_the_arm_was():
    controller = start_moving()
    resumed, elsewhere = (Controller.load(controller.to_bytes()) for _ in range(2))
    np.testing.assert_array_equal(track_perfectly(resumed, 300), track_perfectly(controller, 300))
    assert (track_perfectly(elsewhere, 100, START)[:, 0] == START).all()


def test_run_time_gains_are_saved_but_yield_to_another_config():
    controller = make_small_controller()
    controller.set_gains(kp=[10, 5])
    track_perfectly(controller, 200, START)
    assert (
        Controller.load(controller.to_bytes()).kp
        == Controller.load(controller.to_bytes(), controller.config).kp
        == [10, 5]
    )
    other = Controller.load(controller.to_bytes(), load_config("two_link.yaml", {"controller.kd": 2}))
    assert (other.kp, other.kd) == ([40, 15], [2, 2])


def test_assigning_to_a_gain_names_set_gains():
    controller = make_small_controller()
    with pytest.raises(AttributeError, match="set_gains"):
        controller.kp = [1, 1]
    for gains in controller.kp, controller.config.controller.kp:
        with pytest.raises(TypeError, match="set_gains"):
            gains[0] = 1
