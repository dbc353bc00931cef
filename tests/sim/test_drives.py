"""Friction, ripple, cables, lag and elasticity against their closed forms."""

import numpy as np
import pytest
from pytest import approx

from cmacrt.errors import InputError
from cmacrt.sim.arm import Arm
from tests.sim.rods import DT, GRAVITY_TORQUE, INERTIA, ROD, WEIGHTLESS, hold_torque


def measure_loss(config, positions, velocity=0.0, tau=0.0):
    """Return the torque that the drive of a single weightless joint takes at each position."""
    losses = []
    with Arm(config) as arm:
        for position in positions:
            arm.place([position], [velocity])
            losses.append(tau - (hold_torque(arm, [tau], 1)[1, 1, 0] - velocity) / DT * INERTIA)
    return np.array(losses)


@pytest.mark.parametrize(
    ("settings", "frequency"),
    [
        ({"ripple": 0.5, "ripple_frequency": 4}, 4),
        ({"gear_ripple": 0.5, "gear_ratio": 80}, 160),
        ({"cogging": 0.5, "gear_ratio": 6, "cogging_periods": 7}, 42),
        ({"dry_friction": 2.5, "friction_variation": 0.2}, 4),
    ],
)
def test_a_periodic_torque_has_its_amplitude_and_frequency(make_config, settings, frequency):
    positions = np.arange(-8, 8) * np.pi / 4 / frequency  # two periods
    spectrum = np.abs(np.fft.rfft(measure_loss(make_config(**settings, **WEIGHTLESS), positions, velocity=1.0))) / 8
    assert spectrum[1:] == approx([0, 0.5, 0, 0, 0, 0, 0, 0], abs=1e-3)


@pytest.mark.parametrize(
    ("settings", "velocity", "tau", "expected"),
    [
        ({"load_friction": 0.1}, -1, 20, -2),
        ({"dry_friction": 1, "stiction": 0.5}, 0, 1.49, 1.49),
        ({"dry_friction": 1, "stiction": 0.5}, 0, 3, 1.5),
        ({"dry_friction": 1, "stiction": 0.5, "stribeck_velocity": 0.1}, 0.1, 0, 1 + 0.5 / np.e),
        ({"viscous_friction": 0.1, "viscous_exponent": 0.5}, 0.25, 0, 0.05),
        ({"viscous_friction": 0.1, "viscous_exponent": 0.5}, -4, 0, -0.2),
    ],
)
def test_friction_depends_on_load_and_speed(make_config, settings, velocity, tau, expected):
    assert measure_loss(make_config(**settings, **WEIGHTLESS), [0], velocity, tau) == approx([expected], rel=2e-3)


def test_cables_are_bounded_and_conserve_energy(make_config):
    with Arm(make_config([ROD, ROD], cable_torque=[0, 2], **WEIGHTLESS)) as arm:
        states = hold_torque(arm, [0, 0], 8000)
    bends = states[:, 0].sum(axis=1)
    peaks = bends[1:-1][(bends[1:-1] > bends[:-2]) & (bends[1:-1] > bends[2:])]
    assert len(peaks) >= 3 and np.ptp(peaks) < 0.15 * np.ptp(bends)
    losses = measure_loss(make_config(cable_torque=2, **WEIGHTLESS), np.linspace(-2.5, 2.5, 9))
    assert (np.diff(losses) > 0).all() and -2 < losses[0] < -1.5 and 1.5 < losses[-1] < 2


def test_torque_lag_is_first_order(make_config):
    with Arm(make_config(torque_lag_s=0.03, **WEIGHTLESS)) as arm:
        arm.write([0.0])
        torques = np.diff(hold_torque(arm, [1.0], 60)[:, 1, 0]) / DT * INERTIA
    assert torques == approx(1 - np.exp(-np.arange(1, 61) / 30), rel=1e-3)


@pytest.mark.parametrize("stiffness", [300, 3e5])
def test_an_elastic_joint_rings_at_its_resonance(make_config, stiffness):
    config = make_config(joint_stiffness=stiffness, rotor_inertia=0.5, joint_damping_ratio=0, **WEIGHTLESS)
    with Arm(config) as arm:
        states = hold_torque(arm, [1.0], 1000)[1:, :, 0]
    ringing = states[:, 1] - np.arange(1, 1001) * DT / (INERTIA + 0.5)
    frequency = np.sqrt(stiffness * (1 / INERTIA + 1 / 0.5))
    assert np.abs(np.fft.rfft(ringing)).argmax() == approx(frequency / 2 / np.pi, rel=0.01, abs=0.6)
    assert np.abs(ringing).max() == approx(1 / (INERTIA + 0.5) / frequency, rel=0.05)


@pytest.mark.parametrize(("encoder", "deflection"), [("motor", GRAVITY_TORQUE / 500), ("link", 0)])
def test_an_elastic_joint_sags_behind_its_motor(make_config, encoder, deflection):
    with Arm(make_config(joint_stiffness=500, rotor_inertia=0.5, dry_friction=10, encoder=encoder)) as arm:
        assert np.abs(hold_torque(arm, [0.0], 200)).max() < 1e-4
        assert arm.state[0] - arm.read()[0] == approx([deflection], abs=1e-5)


def test_an_elastic_joint_needs_a_rotor(make_config):
    with pytest.raises(InputError, match=r"sim\.rotor_inertia"):
        make_config(joint_stiffness=500)
