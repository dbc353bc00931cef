"""From the rigid-body layer's posterior to the physical parameters of a robot model."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cmacrt.config import Config
from cmacrt.errors import InputError
from cmacrt.learning.batch.consistency import project_parameters
from cmacrt.learning.batch.rigid_fit import compute_covariance_root
from cmacrt.learning.inputs import ACCELERATION, VELOCITY, Array, compute_input_scales
from cmacrt.learning.rigid_body import JointTerm, compute_regressors, get_joint_term_slice
from cmacrt.learning.rigid_prior import GRAVITY, TOOL, Prior
from cmacrt.model.dynamics import BODY_ROW
from cmacrt.model.robot_model import PARAMETER_COUNT, RobotModel
from cmacrt.model.spatial import make_transform, to_mass_properties, transform_parameters

_MAX_TILT = 0.15  # the fraction of gravity that may act across the stated direction
_METRIC_ROWS = 200
_TORQUE_TOLERANCE = 1e-3  # of the RMS torque
_SIGNIFICANCE = 5.0  # standard deviations
_POSITIVE_TERMS = JointTerm.ROTOR_INERTIA, JointTerm.VISCOUS_FRICTION, JointTerm.COULOMB_FRICTION
_LINK_UNITS = {"mass": "kg"} | dict.fromkeys(["cx", "cy", "cz"], "m")
_LINK_UNITS |= dict.fromkeys(["ixx", "ixy", "iyy", "ixz", "iyz", "izz"], "kg m²")
_JOINT_UNITS = {  # of a revolute joint, and of a prismatic one
    JointTerm.ROTOR_INERTIA: ("kg m²", "kg"),
    JointTerm.VISCOUS_FRICTION: ("N m s/rad", "N s/m"),
    JointTerm.COULOMB_FRICTION: ("N m", "N"),
    JointTerm.LOAD_FRICTION: ("", ""),
    JointTerm.OFFSET: ("N m", "N"),
    JointTerm.SPRING: ("N m/rad", "N/m"),
}


@dataclass(frozen=True)
class Estimate:
    """A link's center of mass is in its frame, and its inertia is about that center."""

    owner: str  # a link or a joint
    parameter: str
    unit: str
    nominal: float | None  # the URDF's value; None if the format has no such parameter
    value: float
    deviation: float  # the posterior's standard deviation
    prior_deviation: float


class IdentifiedModel(NamedTuple):
    model: RobotModel
    parameters: Array  # in the rigid-body layer's layout, with the tool's added to its body
    estimates: list[Estimate]
    inconsistency: float  # the Mahalanobis distance from the posterior mean to `parameters`


def compute_torque_metric(config: Config, model: RobotModel, parameters: Array) -> Array:
    """Return an information matrix that keeps the torque of `parameters`, on random states within the limits."""
    robot, scales = config.robot, compute_input_scales(config)
    low = np.concatenate([robot.min_position, -1 / scales[VELOCITY], -1 / scales[ACCELERATION]])
    high = np.concatenate([robot.max_position, 1 / scales[VELOCITY], 1 / scales[ACCELERATION]])
    regressors = compute_regressors(
        config, model, np.random.default_rng(0).uniform(low, high, (_METRIC_ROWS, len(low)))
    )
    design = regressors.reshape(-1, len(parameters)).astype(float)
    return design.T @ design / (_TORQUE_TOLERANCE**2 * np.sum((design @ parameters) ** 2) + 1e-30)


def identify_model(
    model: RobotModel, prior: Prior, posterior: Prior, is_compensated: bool | None, metric: Array | None = None
) -> IdentifiedModel:
    """Return the most probable physically consistent model. With `is_compensated` None, the posterior decides it.

    `metric` is further information against a move from the posterior mean. It does not narrow the deviations.
    """
    posterior, gravity = _condition_on_gravity(model, posterior, is_compensated)
    mapping = _make_physical_mapping(model, len(posterior.mean))
    physical = Prior(mapping @ posterior.mean, mapping @ posterior.covariance @ mapping.T)
    positive = [index for term in _POSITIVE_TERMS for index in _list_term_indices(model, term)]
    body_size = model.body_count * PARAMETER_COUNT
    root = compute_covariance_root(physical.covariance)
    information = np.eye(len(root)) + (0 if metric is None else root.T @ metric[BODY_ROW:, BODY_ROW:] @ root)
    target = Prior(physical.mean, root @ np.linalg.solve(information, root.T))
    values = project_parameters(target, range(0, body_size, PARAMETER_COUNT), positive)
    parameters = np.concatenate([np.zeros(PARAMETER_COUNT), gravity, values])
    identified = replace(
        model,
        inertial_parameters=values[:body_size].reshape(-1, PARAMETER_COUNT),
        friction=values[_list_term_indices(model, JointTerm.COULOMB_FRICTION)],
        damping=values[_list_term_indices(model, JointTerm.VISCOUS_FRICTION)],
    )
    covariances = physical.covariance, mapping @ prior.covariance @ mapping.T
    distance = np.linalg.norm(np.linalg.solve(root, values - physical.mean))
    estimates = _list_link_estimates(model, values, covariances) + _list_joint_estimates(model, values, covariances)
    return IdentifiedModel(identified, parameters, estimates, float(distance))


def _list_term_indices(model: RobotModel, term: JointTerm) -> list[int]:
    """Return indices into the physical parameters."""
    indices = get_joint_term_slice(model, term)
    return list(range(indices.start - BODY_ROW, indices.stop - BODY_ROW))


def _condition_on_gravity(model: RobotModel, posterior: Prior, is_compensated: bool | None) -> tuple[Prior, Array]:
    """A URDF cannot hold a correction of gravity. Return the posterior given that there is none, and that value."""
    mean, covariance = posterior.mean, posterior.covariance
    candidates = {False: np.zeros(3), True: -model.gravity}
    if is_compensated is None:
        is_compensated = bool(np.linalg.norm(mean[GRAVITY] + model.gravity) < np.linalg.norm(mean[GRAVITY]))
    error, magnitude = mean[GRAVITY] - candidates[is_compensated], np.linalg.norm(model.gravity)
    weighted_error = np.linalg.solve(covariance[GRAVITY, GRAVITY], error)
    is_tilted = np.linalg.norm(np.cross(error, model.gravity)) > _MAX_TILT * magnitude**2
    is_inverted = (model.gravity + error) @ model.gravity < 0
    if (is_tilted or is_inverted) and error @ weighted_error > _SIGNIFICANCE**2:
        raise InputError(
            f"the torque implies a gravity of {(model.gravity + error).round(1).tolist()} m/s² in the base frame, "
            f"not {model.gravity.tolist()}: check the joints' signs and zeros, or give a --config with robot.gravity"
        )
    explained = covariance[:, GRAVITY] @ np.linalg.solve(covariance[GRAVITY, GRAVITY], covariance[GRAVITY])
    return Prior(mean - covariance[:, GRAVITY] @ weighted_error, covariance - explained), candidates[is_compensated]


def _make_physical_mapping(model: RobotModel, size: int) -> Array:
    """Return the matrix that keeps the bodies' and the joints' parameters, and adds the tool's to its body's."""
    mapping, pose = np.eye(size)[BODY_ROW:], make_transform(model.tool_rotation, model.tool_position)
    rows = slice(model.tool_body * PARAMETER_COUNT, (model.tool_body + 1) * PARAMETER_COUNT)
    mapping[rows, TOOL] = np.transpose([transform_parameters(pose, unit) for unit in np.eye(PARAMETER_COUNT)])
    return mapping


def _to_urdf_values(parameters: Array) -> Array:
    mass, center, inertia = to_mass_properties(parameters)
    return np.array([mass, *center, *inertia[np.tril_indices(3)]])


def _list_link_estimates(model: RobotModel, values: Array, covariances: tuple[Array, Array]) -> list[Estimate]:
    """The deviations are propagated to first order."""
    estimates = []
    for body, name in enumerate(model.body_names):
        block = slice(body * PARAMETER_COUNT, (body + 1) * PARAMETER_COUNT)
        step, identified = 1e-6 * values[block][0], _to_urdf_values(values[block])
        shifted = [_to_urdf_values(values[block] + step * unit) for unit in np.eye(PARAMETER_COUNT)]
        jacobian = (np.array(shifted) - identified).T / step
        deviations = (np.sqrt(np.diag(jacobian @ covariance[block, block] @ jacobian.T)) for covariance in covariances)
        table = np.column_stack([_to_urdf_values(model.inertial_parameters[body]), identified, *deviations])
        estimates += [
            Estimate(name, *label, *row) for label, row in zip(_LINK_UNITS.items(), table.tolist(), strict=True)
        ]
    return estimates


def _list_joint_estimates(model: RobotModel, values: Array, covariances: tuple[Array, Array]) -> list[Estimate]:
    nominal = {JointTerm.VISCOUS_FRICTION: model.damping, JointTerm.COULOMB_FRICTION: model.friction}
    deviations, prior_deviations = (np.sqrt(covariance.diagonal()) for covariance in covariances)
    estimates = []
    for joint, name in enumerate(model.joint_names):
        is_prismatic = int(model.is_prismatic[model.body_joint_names.index(name)])
        for term, units in _JOINT_UNITS.items():
            index = _list_term_indices(model, term)[joint]
            given = float(nominal[term][joint]) if term in nominal else None
            figures = (float(each[index]) for each in (values, deviations, prior_deviations))
            estimates.append(Estimate(name, term.name.lower(), units[is_prismatic], given, *figures))
    return estimates
