"""The control law that bounds what a learner can reach."""

import numpy as np

from cmacrt.model.batch import BatchDynamics
from cmacrt.sim.arm import Arm
from cmacrt.sim.curves import Array
from cmacrt.sim.drives import FRICTION_VARIATION_FREQUENCY, Drives
from cmacrt.sim.loop import Law, make_pd_law


def _compute_drive_losses(drives: Drives, q: Array, qd: Array) -> Array:
    """Return the torque of ripple, cables and all friction that does not depend on the load."""
    ripple = (drives.ripple_amplitudes * np.sin(drives.ripple_frequencies * q + drives.ripple_phases)).sum(axis=0)
    bends = q + np.r_[0, q[:-1]] - drives.cable_offset
    cables = drives.cable_torque * bends / np.hypot(1, bends)
    variation = drives.friction_variation * np.sin(FRICTION_VARIATION_FREQUENCY * q + drives.friction_phase)
    stiction = drives.stiction * np.exp(-np.square(qd / drives.stribeck_velocity))
    viscous = drives.viscous_friction * np.abs(qd) ** drives.viscous_exponent
    return (
        ripple
        + cables
        + np.r_[cables[1:], 0]
        + np.sign(qd) * (drives.dry_friction * (1 + variation + stiction) + viscous)
    )


def make_true_model_law(arm: Arm) -> Law:
    """Return PD plus feedforward from the simulator's own parameters, with the payload that the arm has now.

    Its error is about the least that noise and stiction allow. It ignores the elasticity of joints.
    """
    sim, drives, compute_feedback = arm.config.sim, arm.plant.drives, make_pd_law(arm.config)
    dynamics = BatchDynamics(arm.true_model)
    lead_s = (sim.delay_ticks + 0.5) / arm.config.controller.rate_hz + sim.torque_lag_s

    def compute_torque(q: Array, qd: Array, q_ref: Array, qd_ref: Array, qdd_ref: Array) -> Array:
        position, velocity = q_ref + lead_s * qd_ref, qd_ref + lead_s * qdd_ref
        torque = dynamics.compute_inverse_dynamics(position, velocity, qdd_ref) + arm.plant.rotor_inertia * qdd_ref
        torque += _compute_drive_losses(drives, position, velocity)
        torque /= 1 - drives.load_friction * np.sign(velocity * torque)
        if arm.is_gravity_compensated:
            torque -= arm.nominal_dynamics.compute_gravity_torque(position)
        return torque + compute_feedback(q, qd, q_ref, qd_ref, qdd_ref)

    return compute_torque
