"""The Gaussian prior of the rigid-body parameters, from the URDF and the config."""

from dataclasses import dataclass

import numpy as np

from cmacrt.config import Config
from cmacrt.learning.inputs import POSITION, Array, compute_friction_prior, compute_input_scales
from cmacrt.learning.rigid_body import JointTerm, count_parameters, get_joint_term_slice
from cmacrt.model.dynamics import BODY_ROW, GRAVITY_ROW, TOOL_ROW
from cmacrt.model.robot_model import PARAMETER_COUNT, STANDARD_GRAVITY, RobotModel

TOOL = slice(TOOL_ROW, TOOL_ROW + PARAMETER_COUNT)
GRAVITY = slice(GRAVITY_ROW, BODY_ROW)
_INERTIAL_NAMES = ("mass", "mcx", "mcy", "mcz", "ixx", "ixy", "iyy", "ixz", "iyz", "izz")
_DIAGONAL = [4, 6, 9]  # Ixx, Iyy and Izz among a body's parameters

# Standard deviations. Lengths are relative to the arm's reach.
_MASS = 0.15  # of the link's mass
_CENTER_OF_MASS = 0.02
_INERTIA = 0.3  # of the link's largest moment
_TOOL_MASS = 0.3  # of the arm's mass
_TOOL_OFFSET = 0.05
_WRIST_LEVER = 0.1
_BASE_TILT = 0.01  # rad
_WIDE = 6.0  # the factor on the standard deviations once the URDF is contradicted


@dataclass(frozen=True)
class Prior:
    mean: Array  # (parameters,)
    covariance: Array  # (parameters, parameters)


def list_parameter_names(model: RobotModel) -> list[str]:
    names = [f"tool.{name}" for name in _INERTIAL_NAMES] + [f"gravity.{axis}" for axis in "xyz"]
    names += [f"{body}.{name}" for body in model.body_names for name in _INERTIAL_NAMES]
    return names + [f"{joint}.{term.name.lower()}" for term in JointTerm for joint in model.joint_names]


def estimate_reach(model: RobotModel) -> float:
    """Return about the distance in m from the first joint to the farthest mass."""
    mass, moments = model.inertial_parameters[:, 0], model.inertial_parameters[:, 1:4]
    overhang = np.linalg.norm(moments[-1]) / mass[-1] if mass[-1] > 0 else 0.0
    links = np.linalg.norm(model.placement_positions[1:], axis=1).sum()
    return float(np.clip(links + max(np.linalg.norm(model.tool_position), 2 * overhang), 0.05, 10))


def compute_tool_deviations(mass: float, offset: float) -> Array:
    """Return standard deviations (10,) of a body of about `mass` kg, within about `offset` m of the tool's origin."""
    return mass * offset ** np.repeat([0, 1, 2], [1, 3, 6])


def _compute_link_prior(parameters: Array, typical_mass: float, reach: float) -> tuple[Array, Array]:
    """Return one link's mean (10,) and a square root (10, k) of its covariance."""
    mean, mass = parameters.copy(), parameters[0]
    deviations = np.zeros(PARAMETER_COUNT)
    if mass < 1e-3 * typical_mass:  # The URDF has no inertial for this link.
        deviations = compute_tool_deviations(0.3 * typical_mass, 0.15 * reach)
    elif parameters[_DIAGONAL].max() > mass * reach**2 / 2:  # a placeholder, larger than any link of this mass has
        center = parameters[1:4] / mass
        inertia = mass * ((center @ center + (0.05 * reach) ** 2) * np.eye(3) - np.outer(center, center))
        mean[4:], deviations[4:] = inertia[np.tril_indices(3)], mass * (0.15 * reach) ** 2
    deviations[0] += 0.01 * _MASS * mass
    deviations[1:4] += _CENTER_OF_MASS * reach * mass
    deviations[4:] += _INERTIA * mean[_DIAGONAL].max() + mass * (2 * _CENTER_OF_MASS * reach) ** 2
    return mean, np.column_stack([_MASS * mean, np.diag(deviations)])


def make_prior(config: Config, model: RobotModel, gravity_compensated: bool | None, wide: bool = False) -> Prior:
    """Return the prior for a torque that omits the URDF's gravity if `gravity_compensated`.

    With None the mean omits gravity, and the covariance allows for all of it. `wide` gives a covariance that allows
    for any mounting, for masses that are wrong severalfold, and for a feedforward torque that holds the whole model.
    """
    size, reach, masses = count_parameters(model), estimate_reach(model), model.inertial_parameters[:, 0]
    mean, covariance, deviations = np.zeros(size), np.zeros((size, size)), np.zeros(size)
    levers = np.where(np.equal(config.robot.joint_types, "prismatic"), 1.0, _WRIST_LEVER * reach)
    capacity = np.min(config.robot.max_effort / levers) / np.linalg.norm(STANDARD_GRAVITY)  # kg, of the weakest joint
    deviations[TOOL] = compute_tool_deviations(min(_TOOL_MASS * masses.sum(), capacity), _TOOL_OFFSET * reach)
    deviations[GRAVITY] = np.linalg.norm(STANDARD_GRAVITY) * (1.0 if wide else _BASE_TILT)
    for body, parameters in enumerate(model.inertial_parameters):
        rows = slice(BODY_ROW + PARAMETER_COUNT * body, BODY_ROW + PARAMETER_COUNT * (body + 1))
        mean[rows], root = _compute_link_prior(parameters, masses.mean(), reach)
        covariance[rows, rows] = root @ root.T * (_WIDE**2 if wide else 1.0)
    if wide:
        covariance += np.outer(mean, mean)
    if gravity_compensated is not False:
        mean[GRAVITY] = -model.gravity
    if gravity_compensated is None:
        covariance[GRAVITY, GRAVITY] += np.outer(model.gravity, model.gravity)

    friction, angle = compute_friction_prior(config), compute_input_scales(config)[POSITION]
    # A URDF's friction is seldom measured, and overcompensated friction drives the joint: it only widens the prior.
    for term, deviation in (
        (JointTerm.ROTOR_INERTIA, 0.3 * friction * angle),
        (JointTerm.VISCOUS_FRICTION, np.hypot(friction * angle, model.damping)),
        (JointTerm.COULOMB_FRICTION, np.hypot(friction, model.friction)),
        (JointTerm.LOAD_FRICTION, 0.03),
        (JointTerm.OFFSET, 0.2 * friction),
        (JointTerm.SPRING, 0.2 * friction * angle),
    ):
        deviations[get_joint_term_slice(model, term)] = deviation * (_WIDE if wide else 1.0)
    return Prior(mean, covariance + np.diag(deviations**2))
