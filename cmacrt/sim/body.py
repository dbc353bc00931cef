"""A RobotModel as a URDF for pybullet. Links and joints are numbered, so that none of the user's text reaches it."""

from xml.etree.ElementTree import Element, SubElement

import numpy as np
from numpy.typing import ArrayLike

from cmacrt.model.robot_model import BASE_INDEX, RobotModel
from cmacrt.model.spatial import make_rpy_rotation, to_mass_properties
from cmacrt.sim.curves import Array

_MIN_MASS = 1e-9  # kg, and kg m² for a moment of inertia: keeps the mass matrix invertible


def format_numbers(values: ArrayLike) -> str:
    return " ".join(f"{value:.17g}" for value in np.ravel(values))


def add_origin(element: Element, rotation: Array, position: ArrayLike) -> None:
    yaw = np.arctan2(rotation[1, 0], rotation[0, 0])
    remainder = make_rpy_rotation(0, 0, -yaw) @ rotation  # exact in gimbal lock too, where any yaw will do
    angles = np.arctan2(-remainder[1, 2], remainder[1, 1]), np.arctan2(-remainder[2, 0], remainder[0, 0]), yaw
    SubElement(element, "origin", xyz=format_numbers(position), rpy=format_numbers(angles))


def _add_link(robot: Element, body: int, parameters: Array) -> None:
    mass, center, inertia = to_mass_properties(parameters)
    moments, axes = np.linalg.eigh(inertia)
    axes[:, 0] *= np.sign(np.linalg.det(axes))
    # pybullet zeroes principal moments that violate the triangle inequality, so raise the two smaller ones.
    moments = moments.clip(_MIN_MASS)
    moments[:2] += max((1 + 1e-6) * moments[2] - moments[:2].sum(), 0) / 2
    inertial = SubElement(SubElement(robot, "link", name=str(body)), "inertial")
    add_origin(inertial, axes, center)
    SubElement(inertial, "mass", value=format_numbers(max(mass, _MIN_MASS)))
    diagonal = dict(zip(("ixx", "iyy", "izz"), map(format_numbers, moments), strict=True))
    SubElement(inertial, "inertia", diagonal, ixy="0", ixz="0", iyz="0")


def make_body_urdf(model: RobotModel) -> Element:
    """Return a <robot> whose links and joints are named by body index. Mimic joints are independent joints in it."""
    robot = Element("robot", name="arm")
    _add_link(robot, BASE_INDEX, np.zeros_like(model.inertial_parameters[0]))
    for body, parameters in enumerate(model.inertial_parameters):
        _add_link(robot, body, parameters)
        joint_type = "prismatic" if model.is_prismatic[body] else "continuous"
        joint = SubElement(robot, "joint", name=str(body), type=joint_type)
        SubElement(joint, "parent", link=str(model.parents[body]))
        SubElement(joint, "child", link=str(body))
        add_origin(joint, model.placement_rotations[body], model.placement_positions[body])
        SubElement(joint, "axis", xyz=format_numbers(model.axes[body]))
        SubElement(joint, "limit", lower="0", upper="-1", effort="0", velocity="0")  # required; means no limit
    return robot
