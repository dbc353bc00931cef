"""Logs whose torque Pinocchio computes, for an arm that differs from its URDF."""

import numpy as np
import pytest

from cmacrt import Log
from cmacrt.config.shipped import find_urdf
from cmacrt.logs.log import Torque

pin = pytest.importorskip("pinocchio")

URDF = find_urdf("six_joint.urdf")
NOISE = 0.05
FRICTION, DAMPING = np.array([2, 2, 1.5, 0.6, 0.5, 0.4]), np.array([1, 1.5, 1, 0.3, 0.3, 0.2])


def make_true_model(seed=0, payload_kg=1.0, mass_factor=1.0, gravity=(0, 0, -9.81)):
    model, rng = pin.buildModelFromUrdf(str(URDF)), np.random.default_rng(seed)
    model.gravity.linear = np.array(gravity, float)
    for joint in range(1, model.njoints):
        link, factor = model.inertias[joint], mass_factor * rng.normal(1, 0.1)
        model.inertias[joint] = pin.Inertia(
            factor * link.mass, link.lever + rng.normal(0, 0.01, 3), factor * link.inertia
        )
    model.inertias[-1] += pin.Inertia(payload_kg, np.array([0.02, 0.15, 0.0]), payload_kg * 1e-3 * np.eye(3))
    return model


def compute_inverse_dynamics(model, q, qd, qdd):
    data = model.createData()
    return np.array([pin.rnea(model, data, *state).copy() for state in zip(q, qd, qdd, strict=True)])


def make_rigid_log(model, seed=0, amplitude=0.4, ripple=0.0):
    """20 s at 50 Hz of three sines per joint. The torque includes gravity."""
    rng, time = np.random.default_rng(seed), np.arange(0, 20, 0.02)
    frequencies = rng.uniform(0.3, 2.5, (3, 1, model.nv))
    phases = time[:, None] * frequencies + rng.uniform(0, 2 * np.pi, frequencies.shape)
    q, qd = amplitude * np.sin(phases).sum(0), amplitude * (frequencies * np.cos(phases)).sum(0)
    qdd = -amplitude * (frequencies**2 * np.sin(phases)).sum(0)
    tau = compute_inverse_dynamics(model, q, qd, qdd) + FRICTION * np.sign(qd) + DAMPING * qd + ripple * np.sin(12 * q)
    return Log(tuple(model.names[1:]), time, q, qd, qdd, tau + rng.normal(0, NOISE, q.shape), Torque.WITH_GRAVITY)
