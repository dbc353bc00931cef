"""Announced and unannounced payloads, with the rigid-body layer."""

import numpy as np
import pytest

from cmacrt import InputError
from tests.control.trials import compute_rms, open_trained, open_untrained

ARMS = pytest.mark.parametrize("name", ["two_link", "cogging"])


def carry_extra(trial, kg):
    trial.arm.carry(trial.config.sim.payload_kg + kg)


def compute_sag(trial, kg):
    """Return the RMS deflection over the cycle that `kg` would cause under the gains alone, rad."""
    jacobians = trial.arm.nominal_dynamics.compute_tool_jacobian(trial.cycle[:, 0])
    return compute_rms(9.81 * kg * jacobians[:, 2] / trial.kp)


@ARMS
@pytest.mark.parametrize("learning", [True, False])
def test_an_announced_payload_takes_effect_within_60_ms_and_0_releases_it(name, learning):
    with open_trained(name) as trial:
        controller, kg = trial.controller, trial.config.sim.payload_kg
        controller.learning = learning
        trial.run(0.5)
        for extra_kg in kg, 0:
            carry_extra(trial, extra_kg)
            controller.set_payload(extra_kg, trial.config.sim.tool_offset)
            trial.run(0.06)
            assert controller.status.payload_mass == pytest.approx(extra_kg, rel=0.05)
            assert trial.run(1.5).rms_error < 0.15 * compute_sag(trial, kg)
            assert not controller.status.in_contact


@ARMS
@pytest.mark.parametrize("has_center", [True, False])
def test_an_inexact_announcement_is_refined(name, has_center):
    with open_trained(name) as trial:
        kg = trial.config.sim.payload_kg
        carry_extra(trial, kg)
        trial.controller.set_payload(*(1.25 * kg, trial.config.sim.tool_offset) if has_center else (kg,))
        trial.run()
        assert trial.run().rms_error < 3 * trial.trained_error
        assert trial.controller.status.payload_mass == pytest.approx(kg, rel=0.15)


def test_announcing_the_same_payload_in_every_tick_does_not_stop_learning():
    with open_trained("two_link") as trial:
        carry_extra(trial, 0.3)

        def step(*arguments):
            trial.controller.set_payload(0.3, trial.config.sim.tool_offset)
            return trial.controller.step(*arguments)

        trace = trial.run(step=step)
        assert trace.paused.count(None) > 0.8 * len(trace.paused)


@ARMS
def test_each_of_six_unannounced_payloads_is_estimated_in_its_first_cycle(name):
    with open_trained(name) as trial:
        trial.run(0.5)
        for extra_kg in np.multiply([1, 0.4, 1.8, 0, 0.7, 1.3], trial.config.sim.payload_kg):
            carry_extra(trial, extra_kg)
            trial.run(1.5)
            assert trial.run(1.5).rms_error < 0.05 * compute_sag(trial, trial.config.sim.payload_kg)
            assert trial.controller.status.payload_mass == pytest.approx(
                extra_kg, abs=0.2 * trial.config.sim.payload_kg
            )


def test_a_frozen_controller_reports_an_unannounced_payload_as_an_external_torque():
    with open_trained("two_link") as trial:
        trial.controller.learning = False
        carry_extra(trial, 0.5)
        trial.run(1)
        status = trial.run(1).statuses[-1]
        weight_torque = -0.5 * 9.81 * trial.arm.nominal_dynamics.compute_tool_jacobian(trial.arm.state[0])[2]
        assert status.payload_mass == 0
        np.testing.assert_allclose(status.external_torque, weight_torque, rtol=0.3)


@pytest.mark.parametrize("arguments", [(-1,), (np.nan,), (1e9,), (1, [0, 0]), (1, [0, 0, np.inf])])
def test_an_invalid_payload_is_refused(arguments):
    with open_untrained("two_link") as trial, pytest.raises(InputError, match="mass"):
        trial.controller.set_payload(*arguments)


def test_set_payload_needs_the_rigid_body_layer():
    with open_untrained("two_link", rigid_body=False) as trial, pytest.raises(InputError, match=r"robot\.urdf"):
        trial.controller.set_payload(1)
