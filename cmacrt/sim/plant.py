"""Build the integrator's parameters from a config."""

import math

import numpy as np

from cmacrt.compiler.arena import Plan
from cmacrt.config import Config
from cmacrt.model.robot_model import RobotModel
from cmacrt.model.urdf import Urdf
from cmacrt.sim.contact import Surface
from cmacrt.sim.curves import Array, RandomStream, get_position_limits, make_rng
from cmacrt.sim.drives import Drives
from cmacrt.sim.integrator import Plant

_GEAR_RIPPLE_PERIODS = 2  # per motor revolution
_COPIED_DRIVE_KEYS = (
    "friction_variation",
    "load_friction",
    "stiction",
    "stribeck_velocity",
    "viscous_exponent",
    "cable_torque",
)


def _plan_drives(config: Config, model: RobotModel, dt: float) -> Plan[Drives]:
    robot, sim, joint_count = config.robot, config.sim, model.joint_count
    rng = make_rng(sim.seed, RandomStream.DRIVE_PHASES)
    friction_phase, *ripple_phases = rng.uniform(0, 2 * np.pi, (4, joint_count))
    amplitudes, gear_ratio = np.array([sim.ripple, sim.gear_ripple, sim.cogging]), np.array(sim.gear_ratio)
    frequencies = np.array([sim.ripple_frequency, _GEAR_RIPPLE_PERIODS * gear_ratio, sim.cogging_periods * gear_ratio])
    is_used = amplitudes.any(axis=1)
    middle = np.add(robot.min_position, robot.max_position) / 2
    return Drives.plan(
        max_effort=np.array(robot.max_effort),
        max_effort_change=np.array(robot.max_effort_rate or [np.inf] * joint_count) / config.controller.rate_hz,
        lag_gain=-math.expm1(-dt / sim.torque_lag_s) if sim.torque_lag_s else 1.0,
        dry_friction=model.friction,
        viscous_friction=model.damping,
        friction_phase=friction_phase,
        ripple_amplitudes=amplitudes[is_used],
        ripple_frequencies=frequencies[is_used],
        ripple_phases=np.array(ripple_phases)[is_used],
        cable_offset=middle + np.r_[0, middle[:-1]] + rng.uniform(-1, 1, joint_count),
        queue=(sim.delay_ticks + 1, joint_count),
        **{key: np.array(getattr(sim, key)) for key in _COPIED_DRIVE_KEYS},
        **dict.fromkeys(("command", "applied", "torque", "compensation"), joint_count),
    )


def _get_stops(config: Config, urdf: Urdf) -> tuple[Array, Array]:
    """Return the URDF's position limits, or the config's where those are wider."""
    low, high = get_position_limits(config)
    joints = [urdf.joints[name] for name in config.robot.joints]
    urdf_low, urdf_high = np.array([urdf.read_hard_range(joint) for joint in joints]).T
    has_stops = np.isfinite(urdf_low)
    return np.where(has_stops, np.fmin(low, urdf_low), low), np.where(has_stops, np.fmax(high, urdf_high), high)


def build_plant(config: Config, urdf: Urdf, model: RobotModel, body_indices: list[int], dt: float) -> Plant:
    """`body_indices` lists the model's bodies in pybullet's order, and `dt` is the step, s."""
    sim, joint_count, body_count = config.sim, model.joint_count, model.body_count
    motor_offset = joint_count if sim.joint_stiffness else 0
    coordinate_count = joint_count + motor_offset
    low, high = _get_stops(config, urdf)
    vectors = ("origin", "normal", "point", "velocity", "penetration", "shear", "force")
    return Plant.plan(
        drives=_plan_drives(config, model, dt),
        surface=Surface.plan(jacobian=(3, joint_count), **dict.fromkeys(vectors, 3)),
        dt=dt,
        joint_count=joint_count,
        motor_offset=motor_offset,
        rotor_inertia=np.array(sim.rotor_inertia),
        joint_stiffness=np.array(sim.joint_stiffness or []),
        joint_damping_ratio=np.array(sim.joint_damping_ratio),
        min_position=np.r_[low, np.full(motor_offset, -np.inf)],
        max_position=np.r_[high, np.full(motor_offset, np.inf)],
        driver_indices=model.driver_indices[body_indices],
        multipliers=model.multipliers[body_indices],
        offsets=model.offsets[body_indices],
        body_state=(2, body_count),
        body_dynamics=(body_count + 1, body_count),
        state=(2, coordinate_count),
        pushed_torque=joint_count,
        external_torque=joint_count,
        contact_force=3,
        inverse_mass=(coordinate_count, coordinate_count),
        mobility=(3, 3),
        **dict.fromkeys(("step_torque", "net_torque", "friction_limit", "constraint_torque"), coordinate_count),
    ).build()
