"""The learned torque as a function of the input vector x: a linear model plus bounded layers of tiles.

The linear model's regressors are those of the rigid-body layer or, without one, Fourier features.
"""

import numpy as np

from cmacrt.compiler.arena import Block, Fixed, Matrix, Plan, Vector
from cmacrt.compiler.jit import kernel
from cmacrt.compiler.numerics import clamp_symmetric
from cmacrt.config import Config
from cmacrt.learning.fourier import make_arm_features
from cmacrt.learning.inputs import Array, compute_input_scales
from cmacrt.learning.layers import make_arm_axes, make_arm_layers
from cmacrt.learning.rigid_body import Floats, RigidBody, multiply_regressor, plan_rigid_body, update_regressor
from cmacrt.memory.features import FeatureMap, evaluate_features, multiply_weights, plan_feature_map
from cmacrt.memory.layered import Memory, plan_memory, recall_rows, update_rows
from cmacrt.memory.table import claim_rows, find_rows
from cmacrt.memory.tiling import encode_input
from cmacrt.model.robot_model import RobotModel


class TorqueModel(Block):
    """The linear model's weights are kept outside: (1, parameters) for a rigid body, else (joints, features)."""

    is_rigid: Fixed[int]
    scales: Fixed[Matrix[np.float64]]
    # Scratch: an input, and what `evaluate_model` found for it.
    x: Fixed[Vector[np.float64]]
    features: Fixed[Vector[np.float32]]
    keys: Fixed[Vector[np.uint64]]
    coefs: Fixed[Vector[np.float32]]
    rows: Fixed[Vector[np.uint32]]
    tile_torque: Fixed[Vector[np.float32]]  # before its bound
    errors: Fixed[Vector[np.float32]]  # what `correct_tiles` is to remove
    tile_bounds: Vector[np.float64]  # (joints,) N m or N
    feature_map: Fixed[FeatureMap]
    rigid_body: RigidBody
    memory: Memory


def plan_torque_model(config: Config, robot_model: RobotModel | None) -> Plan[TorqueModel]:
    joint_count, settings, axes = len(config.robot.joints), config.memory, make_arm_axes(config)
    is_rigid = bool(settings.rigid_body)
    feature_map = plan_feature_map(
        [] if is_rigid else make_arm_features(joint_count, settings.terms), joint_count, len(axes)
    )
    memory = plan_memory(axes, make_arm_layers(config), joint_count, settings.rows, settings.addressing, settings.seed)
    lane_count, width = memory.values["padded"], memory.values["width"]
    return TorqueModel.plan(
        is_rigid=is_rigid,
        scales=compute_input_scales(config),
        x=len(axes),
        features=feature_map.values["size"],
        keys=lane_count,
        coefs=lane_count,
        rows=lane_count,
        tile_torque=width,
        errors=width,
        tile_bounds=np.array(config.robot.max_effort),
        feature_map=feature_map,
        rigid_body=plan_rigid_body(config, robot_model, with_regressor=is_rigid),
        memory=memory,
    )


@kernel(inner=True)
def evaluate_regressors(model: TorqueModel) -> None:
    """Evaluate the linear model's regressors at `model.x`."""
    if model.is_rigid:
        update_regressor(model.rigid_body, model.x)
    else:
        evaluate_features(model.feature_map, model.x, model.features)


@kernel(inner=True)
def evaluate_model(model: TorqueModel, claims_rows: bool) -> float:
    """Evaluate the regressors and the tiles at `model.x`. Returns the fraction of its tiles that have learned."""
    memory = model.memory
    encode_input(memory.tiling, model.x, model.keys, model.coefs)
    if claims_rows:
        known_count = claim_rows(memory.table, model.keys, model.rows)
    else:
        known_count = find_rows(memory.table, model.keys, model.rows)
    evaluate_regressors(model)
    recall_rows(memory, model.rows, model.coefs, model.tile_torque)
    return known_count / memory.lanes


@kernel(inner=True)
def predict_linear(model: TorqueModel, weights: Floats, torque: Array) -> None:
    """Set `torque` to the linear model's at the last evaluated input."""
    if model.is_rigid:
        multiply_regressor(model.rigid_body.regressor, weights[0], torque)
    else:
        multiply_weights(weights, model.features, torque)


@kernel(inline=True)
def get_tile_torque(model: TorqueModel, joint: int) -> float:
    return clamp_symmetric(np.float64(model.tile_torque[joint]), model.tile_bounds[joint])


@kernel(inline=True)
def predict_torque(model: TorqueModel, weights: Floats, torque: Array) -> None:
    """Set `torque` to that of both layers at the last evaluated input."""
    predict_linear(model, weights, torque)
    for joint in range(len(torque)):
        torque[joint] += get_tile_torque(model, joint)


@kernel(inner=True)
def correct_tiles(model: TorqueModel, rate: float) -> None:
    update_rows(model.memory, model.rows, model.coefs, model.errors, rate)


@kernel(inner=True)
def train_tiles(model: TorqueModel, weights: Floats, torque: Array, rate: float, scratch: Array) -> None:
    """Move the tiles at `model.x` towards what the linear model leaves of `torque`, within their bounds."""
    evaluate_model(model, True)
    predict_linear(model, weights, scratch)
    for joint in range(len(torque)):
        model.errors[joint] = (
            clamp_symmetric(torque[joint] - scratch[joint], model.tile_bounds[joint]) - model.tile_torque[joint]
        )
    correct_tiles(model, rate)
