"""The rigid-body layer in closed loop: gravity, poor URDFs, the delay, and a saved model."""

from pathlib import Path

import numpy as np
import pytest

from cmacrt import Controller
from cmacrt.sim.loop import make_computed_torque_law
from tests.control.trials import BOTH_LEARNERS, open_trained, open_untrained


def compute_peak_sag(trial):
    """Return the deflection that the links' weight causes at the start under the gains alone, rad."""
    return np.abs(trial.arm.nominal_dynamics.compute_gravity_torque(trial.cycle[0, 0]) / trial.kp).max()


def list_model_warnings(controller):
    return [warning for warning in controller.stats().warnings if "robot." in warning]


def test_the_first_cycle_is_far_closer_than_computed_torque():
    with open_untrained("two_link") as trial:
        first_error = trial.run().rms_error
        assert first_error < 0.15 * trial.run(step=make_computed_torque_law(trial.config)).rms_error


@pytest.mark.parametrize("name", ["pendulum", "planar"])
@pytest.mark.parametrize("is_compensated", [False, True])
@pytest.mark.parametrize("statement", ["right", "absent", "wrong"])
def test_gravity_is_counted_once(name, is_compensated, statement):
    overrides = {"sim.gravity_compensated": is_compensated, "sim.payload_kg": 0}
    if statement != "absent":
        overrides["robot.gravity_compensated"] = is_compensated == (statement == "right")
    with open_untrained(name, **overrides) as trial:
        is_trusted_rightly = statement == "right" or (statement == "absent" and is_compensated)
        assert np.abs(trial.run().error).max() < (0.15 if is_trusted_rightly else 0.6) * compute_peak_sag(trial)
        assert trial.run().rms_error < 2e-3
        warnings = list_model_warnings(trial.controller)
        is_ambiguous = name == "pendulum" and not is_compensated  # On one joint, a tool explains the same torque.
        assert len(warnings) == (statement == "wrong") or (is_ambiguous and not warnings)
        assert all(warning.startswith("robot.gravity_compensated is") for warning in warnings)


@pytest.mark.parametrize("overrides", [{}, {"robot.gravity_compensated": False}], ids=["unstated", "stated"])
def test_a_feedforward_with_the_urdfs_model_is_not_added_again(overrides):
    with open_untrained("planar", **overrides | {"sim.payload_kg": 0}) as trial:

        def step(q, qd, *reference):
            feedforward = trial.arm.nominal_dynamics.compute_inverse_dynamics(*reference)
            return trial.controller.step(q, qd, *reference, feedforward=feedforward)

        trace = trial.run(step=step)
        np.testing.assert_allclose(trace.statuses[0].learned, 0, atol=1e-6)
        assert np.abs(trace.error).max() < 0.2 * compute_peak_sag(trial)
        assert trial.run(step=step).rms_error < 2e-3 and not list_model_warnings(trial.controller)


@pytest.mark.parametrize("name", ["heavy_urdf", "light_urdf", "placeholder_urdf", "incomplete_urdf", "ceiling"])
def test_a_poor_urdf_ends_no_worse_than_none(name):
    with open_trained(name) as with_urdf, open_trained(name, rigid_body=False) as without_urdf:
        with_error, without_error = (
            [trial.run() for _ in range(6)][-1].rms_error for trial in (with_urdf, without_urdf)
        )
        assert with_error < 1.1 * without_error


@pytest.mark.parametrize("name", ["heavy_urdf", "light_urdf", "placeholder_urdf", "ceiling"])
def test_a_urdf_that_contradicts_the_arm_is_reported(name):
    with open_trained(name) as trial:
        assert any("robot.urdf" in warning for warning in list_model_warnings(trial.controller))


@pytest.mark.parametrize("name", ["two_link", "pendulum", "planar", "cogging", "panda"])
def test_a_good_urdf_is_not_reported(name):
    with open_trained(name) as trial:
        assert list_model_warnings(trial.controller) == []


@BOTH_LEARNERS
@pytest.mark.parametrize(("name", "delay_ticks"), [("two_link", 0), ("two_link", 5), ("cogging", 3)])
def test_the_delay_is_estimated_within_one_tick(name, delay_ticks, rigid_body):
    with open_trained(name, rigid_body, **{"sim.delay_ticks": delay_ticks}) as trial:
        assert trial.controller.stats().delay_s * trial.rate == pytest.approx(delay_ticks + 0.5, abs=1)


def test_a_saved_controller_continues_after_its_urdf_is_deleted(tmp_path):
    with open_untrained("planar") as trial:
        trial.run(1)
        trial.controller.save(tmp_path / "arm.cmac")
        arguments = *trial.arm.read(), *trial.cycle[trial.tick]
    assert not Path(trial.config.robot.urdf).exists()
    loaded = Controller.load(tmp_path / "arm.cmac")
    assert np.array_equal(loaded.step(*arguments), trial.controller.step(*arguments))
    assert loaded.stats().rigid_body and loaded.status.external_wrench is not None
    loaded.set_payload(0.5)
    assert Controller.load(loaded.to_bytes()).stats().rigid_body
