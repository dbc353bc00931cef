"""The rigid-body models of the simulated arm: as its URDF describes it, and as it really is."""

from dataclasses import replace

import numpy as np

from cmacrt.config import Config
from cmacrt.config.shipped import find_urdf
from cmacrt.errors import InputError
from cmacrt.model.batch import BatchDynamics
from cmacrt.model.read import read_urdf
from cmacrt.model.reduction import attach_links, build_model
from cmacrt.model.robot_model import BASE_INDEX, RobotModel
from cmacrt.model.spatial import MassProperties, to_mass_properties, to_parameters
from cmacrt.model.urdf import Urdf
from cmacrt.sim.curves import Array, RandomStream, get_home_pose, make_rng

PAYLOAD_RADIUS = 0.06  # m: a payload is a solid ball


def read_arm_urdf(config: Config) -> Urdf:
    if config.sim.urdf:
        return read_urdf(find_urdf(config.sim.urdf))
    if config.robot.urdf is None:
        raise InputError("robot.urdf is missing: the simulator needs a model of the arm")
    return config.robot.read_urdf()


def load_nominal_model(config: Config, urdf: Urdf | None = None) -> RobotModel:
    """Return the arm's URDF as written, with the gravity and the tool point of the `sim` section."""
    robot, sim, urdf = config.robot, config.sim, urdf or read_arm_urdf(config)
    model = build_model(urdf, robot.joints, gravity=sim.gravity or robot.gravity)
    last_link = [joint.child for joint in urdf.joints.values() if joint.name in robot.joints][-1]
    tool_link = sim.tool_link or robot.tool_frame or last_link
    return move_tool(model, urdf, "sim.tool_link", tool_link, np.array(sim.tool_offset))


def move_tool(model: RobotModel, urdf: Urdf, key: str, link: str, offset: Array) -> RobotModel:
    """Return `model` with its tool at `offset` (3,) in the frame of `link`. `key` names the config key in errors."""
    attachments = attach_links(urdf, model.joint_names)[1]
    moving_links = [name for name, attachment in attachments.items() if attachment.body != BASE_INDEX]
    if link not in moving_links:
        raise InputError(f"{key} is {link!r}: it must be one of {', '.join(moving_links)}")
    body, transform = attachments[link]
    position = transform[:3, :3] @ offset + transform[:3, 3]
    return replace(model, tool_frame=link, tool_body=body, tool_rotation=transform[:3, :3], tool_position=position)


def make_true_model(config: Config, nominal: RobotModel) -> RobotModel:
    """Return `nominal` with the link errors and the friction of the `sim` section, and no payload."""
    _check_masses(config, nominal)
    sim, parameters = config.sim, []
    rng = make_rng(sim.seed, RandomStream.LINK_ERRORS)
    for mass, center, inertia in map(to_mass_properties, nominal.inertial_parameters):
        scale, shift = 1 + sim.link_mass_error * rng.uniform(-1, 1), sim.link_center_error * rng.uniform(-1, 1, 3)
        parameters.append(to_parameters(MassProperties(scale * mass, center + shift, scale * inertia)))
    return replace(
        nominal,
        inertial_parameters=np.array(parameters),
        friction=np.abs(sim.dry_friction or nominal.friction),
        damping=np.abs(sim.viscous_friction or nominal.damping),
    )


def add_payload(model: RobotModel, mass: float) -> RobotModel:
    """Return `model` with a ball of `mass` (kg) at its tool."""
    parameters = model.inertial_parameters.copy()
    inertia = 0.4 * mass * PAYLOAD_RADIUS**2 * np.eye(3)
    parameters[model.tool_body] += to_parameters(MassProperties(mass, model.tool_position, inertia))
    return replace(model, inertial_parameters=parameters)


def compute_up_direction(model: RobotModel) -> Array:
    """Return the unit vector against gravity, or the base's z axis without gravity."""
    return -model.gravity / np.linalg.norm(model.gravity) if model.gravity.any() else np.array([0.0, 0.0, 1.0])


def compute_table_point(config: Config, model: RobotModel) -> Array:
    """Return the point of the table's surface under the tool's home position, m."""
    tool = BatchDynamics(model).compute_tool_pose(get_home_pose(config))[1]
    return tool - config.motion.wipe_clearance * compute_up_direction(model)


def _check_masses(config: Config, model: RobotModel) -> None:
    source = config.sim.urdf or config.robot.urdf
    for name, mass in zip(model.body_names, model.inertial_parameters[:, 0], strict=True):
        if mass < 0:
            raise InputError(f"{source}: link {name!r} has a negative mass")
    subtree_masses = model.inertial_parameters[:, 0].copy()
    for body in reversed(range(model.body_count)):
        if model.parents[body] != BASE_INDEX:
            subtree_masses[model.parents[body]] += subtree_masses[body]
    moved_masses = np.bincount(model.driver_indices, subtree_masses)
    if massless := [name for name, mass in zip(model.joint_names, moved_masses, strict=True) if mass <= 0]:
        raise InputError(
            f"{source} cannot be simulated: the links that {', '.join(massless)} move "
            "have no mass. Give them <inertial> elements"
        )
