"""Soft PD gains from an arm's inertia."""

import numpy as np

from cmacrt.config import Config
from cmacrt.model.batch import BatchDynamics
from cmacrt.sim.curves import Array
from cmacrt.sim.models import add_payload, load_nominal_model, make_true_model
from cmacrt.sim.motions import make_motion

_BANDWIDTH = 9.0  # rad/s
_DAMPING_RATIO = 0.7
_MAX_DEFLECTION = {"revolute": 0.2, "continuous": 0.2, "prismatic": 0.05}  # under the largest load, rad or m
_MIN_LOAD_FRACTION = 0.015  # of max_effort: a real joint has friction, even where its URDF has none
_MAX_PHASE_LAG = 0.6  # rad of delay at the fastest mode; at π/2 it oscillates
_SAMPLE_COUNT = 48


def compute_soft_gains(config: Config, delay_ticks: float, stiffness: float = 1.0) -> tuple[Array, Array]:
    """Return kp and kd that hold the arm along its motion, and are stable at any pose with `delay_ticks` of delay.

    `stiffness` is a factor on kp.
    """
    robot, sim, motion = config.robot, config.sim, make_motion(config)
    q, qd, qdd = motion.curve(np.linspace(0, motion.cycle_ticks / motion.rate_hz, _SAMPLE_COUNT)).swapaxes(0, 1)
    random_poses = np.random.default_rng(0).uniform(robot.min_position, robot.max_position, q.shape)
    nominal = load_nominal_model(config)
    model = add_payload(make_true_model(config, nominal), sim.payload_kg)
    dynamics = BatchDynamics(model)
    masses = dynamics.compute_mass_matrix(np.vstack([q, random_poses])) + np.diag(sim.rotor_inertia)
    masses += 1e-6 * masses.max() * np.eye(model.joint_count)  # float32 rounding must not make one indefinite
    torques = dynamics.compute_inverse_dynamics(q, qd, qdd) + sim.rotor_inertia * qdd + model.damping * qd
    if robot.gravity_compensated:
        torques -= BatchDynamics(nominal).compute_gravity_torque(q)
    load = np.abs(torques).max(axis=0) + model.friction + sim.ripple + sim.cable_torque
    load = np.maximum(load, _MIN_LOAD_FRACTION * np.array(robot.max_effort))
    inertia = masses[:_SAMPLE_COUNT].diagonal(axis1=1, axis2=2).mean(axis=0)
    kp = stiffness * np.maximum(inertia * _BANDWIDTH**2, load / [_MAX_DEFLECTION[kind] for kind in robot.joint_types])
    kd = 2 * _DAMPING_RATIO * np.sqrt(kp * inertia)
    lag_s, inverse_masses = (delay_ticks + 1) / motion.rate_hz + sim.torque_lag_s, np.linalg.inv(masses)
    for _ in range(500):  # Reduce the damping of the joints in the fastest mode, until the delay allows it.
        rates, modes = np.linalg.eigh(inverse_masses * np.sqrt(np.outer(kd, kd)))
        fastest = rates[:, -1].argmax()
        if rates[fastest, -1] * lag_s <= _MAX_PHASE_LAG:
            break
        kd *= 1 - 0.2 * modes[fastest, :, -1] ** 2
    return np.minimum(kp, (kd + model.damping) / (4 * lag_s)), kd
