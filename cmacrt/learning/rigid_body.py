"""The regressor of the rigid-body layer: tau = Y(q, qd, qdd, sign) theta.

The parameters theta are, in order:

    10           a body fixed in the tool frame, beyond what the URDF has
    3            an acceleration in m/s² that acts on the URDF's masses: -gravity on a gravity-compensated robot
    10 × bodies  the links' inertial parameters
    6 × joints   the terms of `JointTerm`, all joints of one term together
"""

from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cmacrt.compiler import vectors as v
from cmacrt.compiler.arena import Block, Fixed, Matrix, Plan, Vector, round_up
from cmacrt.compiler.jit import kernel
from cmacrt.config import Config
from cmacrt.learning.inputs import ACCELERATION, POSITION, SIGN, VELOCITY, Array, compute_input_scales, set_joint_inputs
from cmacrt.memory.features import GROUP
from cmacrt.model.dynamics import (
    BODY_ROW,
    GRAVITY_ROW,
    LANES,
    Dynamics,
    compute_regressor,
    count_regressor_rows,
    plan_dynamics,
    update_kinematics,
)
from cmacrt.model.robot_model import RobotModel

Floats = NDArray[np.float32]


class JointTerm(IntEnum):
    """Parameters that act on one joint only, and their regressors."""

    ROTOR_INERTIA = 0  # qdd
    VISCOUS_FRICTION = 1  # qd
    COULOMB_FRICTION = 2  # sign(qd)
    LOAD_FRICTION = 3  # sign(qd) |the rigid bodies' torque under `load_weights`|
    OFFSET = 4  # 1
    SPRING = 5  # q less the middle of its range; 0 for a continuous joint


class RigidBody(Block):
    """The kinematics, and the regressor at the last input. With only kinematics, `regressor` has no rows."""

    joint_row: Fixed[int]  # the index of the first joint term
    inverse_scales: Fixed[Matrix[np.float64]]  # (3, joints)
    spring_centers: Fixed[Vector[np.float64]]
    spring_mask: Fixed[Vector[np.float64]]
    state: Fixed[Matrix[np.float64]]  # (3, joints): q, qd and qdd in SI units
    loads: Fixed[Vector[np.float64]]  # (joints,): the torque that each gear transmits
    load_weights: Vector[np.float32]  # the inertial parameters for `loads`: the URDF's, and later the estimate
    regressor: Fixed[Matrix[np.float32]]  # (parameters rounded up to GROUP, width)
    dynamics: Fixed[Dynamics]


def get_joint_term_slice(model: RobotModel, term: JointTerm) -> slice:
    start = count_regressor_rows(model.body_count) + term * model.joint_count
    return slice(start, start + model.joint_count)


def count_parameters(model: RobotModel) -> int:
    return count_regressor_rows(model.body_count) + len(JointTerm) * model.joint_count


def plan_rigid_body(config: Config, model: RobotModel | None, with_regressor: bool = True) -> Plan[RigidBody]:
    robot, joint_count = config.robot, len(config.robot.joints)
    width = round_up(joint_count, LANES)
    inertial = model.inertial_parameters.ravel() if model and with_regressor else np.zeros(0)
    return RigidBody.plan(
        joint_row=count_regressor_rows(model.body_count) if model else 0,
        inverse_scales=1 / compute_input_scales(config)[:SIGN],
        spring_centers=np.add(robot.min_position, robot.max_position) / 2,
        spring_mask=np.not_equal(robot.joint_types, "continuous"),
        state=(3, joint_count),
        loads=joint_count,
        load_weights=np.pad(inertial, (BODY_ROW, -(BODY_ROW + len(inertial)) % 4)),
        regressor=(round_up(count_parameters(model), GROUP) if model and with_regressor else 0, width),
        dynamics=plan_dynamics(model, joint_count),
    )


@kernel(inner=True)
def update_pose(body: RigidBody, x: Array) -> None:
    """Update the kinematics for the input vector x."""
    state, inverse_scales = body.state, body.inverse_scales
    joint_count = state.shape[1]
    for signal in range(3):
        for joint in range(joint_count):
            state[signal, joint] = x[signal * joint_count + joint] * inverse_scales[signal, joint]
    update_kinematics(body.dynamics, state[POSITION])


@kernel(inner=True)
def update_regressor(body: RigidBody, x: Array) -> None:
    """Update the kinematics and `regressor` for the input vector x."""
    state, regressor, joint_count = body.state, body.regressor, len(body.loads)
    update_pose(body, x)
    compute_regressor(body.dynamics, state[VELOCITY], state[ACCELERATION], regressor)
    multiply_regressor(regressor[: len(body.load_weights)], body.load_weights, body.loads)
    for joint in range(joint_count):
        row, sign = body.joint_row + joint, x[SIGN * joint_count + joint]
        regressor[row + JointTerm.ROTOR_INERTIA.value * joint_count, joint] = state[ACCELERATION, joint]
        regressor[row + JointTerm.VISCOUS_FRICTION.value * joint_count, joint] = state[VELOCITY, joint]
        regressor[row + JointTerm.COULOMB_FRICTION.value * joint_count, joint] = sign
        regressor[row + JointTerm.LOAD_FRICTION.value * joint_count, joint] = sign * abs(body.loads[joint])
        regressor[row + JointTerm.OFFSET.value * joint_count, joint] = 1.0
        deflection = body.spring_mask[joint] * (state[POSITION, joint] - body.spring_centers[joint])
        regressor[row + JointTerm.SPRING.value * joint_count, joint] = deflection


@kernel(inner=True)
def multiply_regressor(regressor: Floats, parameters: Floats, torque: Array) -> None:
    """torque = parameters @ regressor."""
    row_count, width = regressor.shape
    for lane in range(0, width, LANES):
        a = b = c = d = v.splat(np.float32(0), LANES)  # Four sums hide the latency of each addition.
        for row in range(0, row_count, 4):
            offset = row * width + lane
            a = v.fma(v.load(regressor, offset, LANES), parameters[np.uint64(row)], a)
            b = v.fma(v.load(regressor, offset + width, LANES), parameters[np.uint64(row + 1)], b)
            c = v.fma(v.load(regressor, offset + 2 * width, LANES), parameters[np.uint64(row + 2)], c)
            d = v.fma(v.load(regressor, offset + 3 * width, LANES), parameters[np.uint64(row + 3)], d)
        total = (a + b) + (c + d)
        for index in range(min(LANES, len(torque) - lane)):
            torque[lane + index] = total[index]


@kernel(inline=True)
def set_load_weights(body: RigidBody, parameters: Floats) -> None:
    """A gear carries the whole weight, whoever commands it, so gravity compensation is left out."""
    for row in range(body.joint_row):
        body.load_weights[row] = 0 if GRAVITY_ROW <= row < BODY_ROW else parameters[row]


@kernel
def _fill_regressors(body: RigidBody, scales: Array, states: Array, x: Array, out: Floats) -> None:
    joint_count = scales.shape[1]
    for row in range(len(states)):
        for joint in range(joint_count):
            q, qd, qdd = states[row, joint], states[row, joint_count + joint], states[row, 2 * joint_count + joint]
            set_joint_inputs(x, scales, joint, q, qd, qdd)
        update_regressor(body, x)
        for joint in range(joint_count):
            for parameter in range(out.shape[2]):
                out[row, joint, parameter] = body.regressor[parameter, joint]


def compute_regressors(config: Config, model: RobotModel, states: ArrayLike) -> Floats:
    """Return Y (rows, joints, parameters) for `states` (rows, 3 × joints): q, qd and qdd side by side, in SI units."""
    states, scales = np.array(states, float, order="C"), compute_input_scales(config)
    out = np.empty((len(states), model.joint_count, count_parameters(model)), np.float32)
    _fill_regressors(plan_rigid_body(config, model).build(), scales, states, np.zeros(scales.size), out)
    return out
