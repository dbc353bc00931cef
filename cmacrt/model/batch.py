"""Kinematics and dynamics of a RobotModel from Python, for one state or for many."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cmacrt.compiler.jit import kernel
from cmacrt.errors import InputError
from cmacrt.model.dynamics import (
    BODY_ROW,
    GRAVITY_ROW,
    Dynamics,
    compute_mass_matrix,
    compute_regressor,
    count_regressor_rows,
    plan_dynamics,
    update_kinematics,
)
from cmacrt.model.robot_model import FloatArray, RobotModel


@kernel
def _evaluate_torques(
    arena: Any, q: FloatArray, qd: FloatArray, qdd: FloatArray, weights: FloatArray, regressors: Any, out: FloatArray
) -> None:
    """out = weights @ regressor for each sample. `regressors` holds every sample's regressor, or only the last."""
    dynamics = Dynamics(arena)
    for sample in range(len(q)):
        regressor = regressors[min(sample, len(regressors) - 1)]
        update_kinematics(dynamics, q[sample])
        compute_regressor(dynamics, qd[sample], qdd[sample], regressor)
        for joint in range(out.shape[1]):
            torque = 0.0
            for row in range(len(weights)):
                torque += weights[row] * regressor[row, joint]
            out[sample, joint] = torque


@kernel
def _evaluate_kinematics(
    arena: Any, q: FloatArray, poses: FloatArray, jacobians: FloatArray, mass_matrices: FloatArray
) -> None:
    """Fill each of the outputs that is not empty."""
    dynamics = Dynamics(arena)
    for sample in range(len(q)):
        update_kinematics(dynamics, q[sample])
        if len(poses):
            for row in range(3):
                poses[sample, row, 3] = dynamics.tool_position[row]
                for column in range(3):
                    poses[sample, row, column] = dynamics.tool_rotation[row, column]
        if len(jacobians):
            for row in range(6):
                for joint in range(dynamics.joint_count):
                    jacobians[sample, row, joint] = dynamics.tool_jacobian[row, joint]
        if len(mass_matrices):
            compute_mass_matrix(dynamics, mass_matrices[sample])


_NO_OUTPUT = np.empty((0, 0, 0))


class BatchDynamics:
    """Evaluates a model. q, qd and qdd have shape (joints,) or (samples, joints), and results the same leading axes.

    Poses are accurate to float64, and everything else to float32. An instance is not thread-safe.
    """

    def __init__(self, model: RobotModel) -> None:
        self.model = model
        dynamics = plan_dynamics(model, model.joint_count).build()
        self._arena, self._joint_count = dynamics.arena, model.joint_count
        self._regressor = np.empty((1, count_regressor_rows(model.body_count), dynamics.width), np.float32)
        self._nominal_weights = np.concatenate([np.zeros(BODY_ROW), model.inertial_parameters.ravel()])
        self._gravity_weights = np.concatenate([np.zeros(GRAVITY_ROW), model.gravity])

    def compute_regressor(self, q: ArrayLike, qd: ArrayLike, qdd: ArrayLike) -> NDArray[np.float32]:
        """Return (..., 13 + 10 * bodies, joints), with the rows of `dynamics.compute_regressor`."""
        shape = np.shape(q)
        q, qd, qdd = self._to_samples(q, shape), self._to_samples(qd, shape), self._to_samples(qdd, shape)
        row_shape = self._regressor.shape[1:]
        out = np.empty((len(q), *row_shape), np.float32)
        _evaluate_torques(self._arena, q, qd, qdd, np.empty(0), out, np.empty((len(q), 0)))
        return out.reshape(*shape[:-1], *row_shape)[..., : self._joint_count]

    def compute_inverse_dynamics(self, q: ArrayLike, qd: ArrayLike, qdd: ArrayLike) -> FloatArray:
        """Return the rigid-body torque (..., joints), with gravity and without friction."""
        shape = np.shape(q)
        q, qd, qdd = self._to_samples(q, shape), self._to_samples(qd, shape), self._to_samples(qdd, shape)
        out = np.empty_like(q)
        _evaluate_torques(self._arena, q, qd, qdd, self._nominal_weights, self._regressor, out)
        return out.reshape(shape)

    def compute_gravity_torque(self, q: ArrayLike) -> FloatArray:
        """Return the torque (..., joints) that holds the arm at rest."""
        shape = np.shape(q)
        q = self._to_samples(q, shape)
        out = np.empty_like(q)
        _evaluate_torques(self._arena, q, q, q, self._gravity_weights, self._regressor, out)  # qd, qdd have no effect
        return out.reshape(shape)

    def compute_tool_pose(self, q: ArrayLike) -> tuple[FloatArray, FloatArray]:
        """Return the tool's rotation (..., 3, 3) and position (..., 3) in the base frame."""
        shape = np.shape(q)
        out = np.empty((*shape[:-1], 3, 4))
        _evaluate_kinematics(self._arena, self._to_samples(q, shape), out.reshape(-1, 3, 4), _NO_OUTPUT, _NO_OUTPUT)
        return out[..., :3], out[..., 3]

    def compute_tool_jacobian(self, q: ArrayLike) -> FloatArray:
        """Return (..., 6, joints): linear, then angular velocity at the tool's origin, in base axes."""
        shape = np.shape(q)
        q = self._to_samples(q, shape)
        out = np.empty((len(q), 6, self._joint_count))
        _evaluate_kinematics(self._arena, q, _NO_OUTPUT, out, _NO_OUTPUT)
        return out.reshape(*shape[:-1], *out.shape[1:])

    def compute_mass_matrix(self, q: ArrayLike) -> FloatArray:
        """Return (..., joints, joints)."""
        shape = np.shape(q)
        q = self._to_samples(q, shape)
        out = np.empty((len(q), self._joint_count, self._joint_count))
        _evaluate_kinematics(self._arena, q, _NO_OUTPUT, _NO_OUTPUT, out)
        return out.reshape(*shape, self._joint_count)

    def _to_samples(self, values: ArrayLike, shape: tuple[int, ...]) -> FloatArray:
        array = np.ascontiguousarray(values, np.float64)
        if array.shape != shape or shape[-1:] != (self._joint_count,):
            expected = (*shape[:-1], self._joint_count)
            raise InputError(f"expected joint values of shape {expected}, but got shape {np.shape(values)}")
        # A read-only array is another type to numba, and would compile the kernel again.
        return (array if array.flags.writeable else array.copy()).reshape(-1, self._joint_count)
