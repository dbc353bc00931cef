"""Rigid transforms as 4 × 4 homogeneous matrices, and conversions between forms of a body's inertia."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cmacrt.model.robot_model import FloatArray

_INERTIA_ROWS, _INERTIA_COLUMNS = np.tril_indices(3)  # xx, xy, yy, xz, yz, zz


class MassProperties(NamedTuple):
    """Mass, centre of mass (3,), and rotational inertia (3, 3) about the centre of mass."""

    mass: float
    center: FloatArray
    inertia: FloatArray


def make_cross_matrix(vector: ArrayLike) -> FloatArray:
    """Return the matrix S for which S @ u is vector × u."""
    x, y, z = np.asarray(vector, float)
    return np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])


def make_transform(rotation: ArrayLike, position: ArrayLike) -> FloatArray:
    transform = np.eye(4)
    transform[:3, :3], transform[:3, 3] = rotation, position
    return transform


def make_axis_rotation(axis: ArrayLike, angle: float) -> FloatArray:
    """Rodrigues' formula, for a unit axis."""
    cross = make_cross_matrix(axis)
    return np.eye(3) + np.sin(angle) * cross + (1 - np.cos(angle)) * cross @ cross


def make_joint_transform(axis: FloatArray, position: float, is_prismatic: bool) -> FloatArray:
    """Translate along, or rotate about, a unit axis."""
    if is_prismatic:
        return make_transform(np.eye(3), position * axis)
    return make_transform(make_axis_rotation(axis, position), np.zeros(3))


def make_rpy_rotation(roll: float, pitch: float, yaw: float) -> FloatArray:
    """Rotate about the fixed x, y and z axes, in that order."""
    x, y, z = np.eye(3)
    return make_axis_rotation(z, yaw) @ make_axis_rotation(y, pitch) @ make_axis_rotation(x, roll)


def make_quaternion_rotation(xyzw: ArrayLike) -> FloatArray:
    """The quaternion is normalised. As in urdfdom, a zero quaternion is the identity."""
    quaternion = np.asarray(xyzw, float)
    quaternion = quaternion / (np.linalg.norm(quaternion) or 1)
    cross = make_cross_matrix(quaternion[:3])
    return np.eye(3) + 2 * quaternion[3] * cross + 2 * cross @ cross


def unpack_inertia(parameters: FloatArray) -> FloatArray:
    """Return the (3, 3) rotational inertia about the origin, from 10 inertial parameters."""
    inertia = np.empty((3, 3))
    inertia[_INERTIA_ROWS, _INERTIA_COLUMNS] = inertia[_INERTIA_COLUMNS, _INERTIA_ROWS] = parameters[4:]
    return inertia


def to_parameters(properties: MassProperties) -> FloatArray:
    """Return the 10 inertial parameters about the origin (parallel axis theorem)."""
    mass, center, inertia = properties
    cross = make_cross_matrix(center)
    return np.array([mass, *(mass * center), *(inertia - mass * cross @ cross)[_INERTIA_ROWS, _INERTIA_COLUMNS]])


def to_mass_properties(parameters: FloatArray) -> MassProperties:
    """Invert `to_parameters`. A massless body has its centre at the origin."""
    mass = float(parameters[0])
    center = parameters[1:4] / mass if mass else np.zeros(3)
    cross = make_cross_matrix(center)
    return MassProperties(mass, center, unpack_inertia(parameters) + mass * cross @ cross)


def transform_parameters(transform: FloatArray, parameters: FloatArray) -> FloatArray:
    """Express inertial parameters in the frame in which their own frame has the pose `transform`."""
    return from_pseudo_inertia(transform @ to_pseudo_inertia(parameters) @ transform.T)


def to_pseudo_inertia(parameters: FloatArray) -> FloatArray:
    """Return the (4, 4) second moment of [x, y, z, 1] over the mass.

    It is positive semidefinite exactly if the parameters are physically consistent (Wensing, Kim and Slotine, 2018).
    """
    inertia, pseudo_inertia = unpack_inertia(parameters), np.empty((4, 4))
    pseudo_inertia[:3, :3] = np.trace(inertia) / 2 * np.eye(3) - inertia
    pseudo_inertia[3] = pseudo_inertia[:, 3] = *parameters[1:4], parameters[0]
    return pseudo_inertia


def from_pseudo_inertia(pseudo_inertia: FloatArray) -> FloatArray:
    second_moment = pseudo_inertia[:3, :3]
    inertia = np.trace(second_moment) * np.eye(3) - second_moment
    return np.array([pseudo_inertia[3, 3], *pseudo_inertia[:3, 3], *inertia[_INERTIA_ROWS, _INERTIA_COLUMNS]])


def to_spatial_inertia(parameters: FloatArray) -> FloatArray:
    """Return the (6, 6) inertia about the origin, linear components first."""
    moment = make_cross_matrix(parameters[1:4])
    return np.block([[parameters[0] * np.eye(3), moment.T], [moment, unpack_inertia(parameters)]])
