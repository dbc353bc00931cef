"""The layers of tiles for an arm. They learn what the linear model cannot, because it is sharp or local."""

from dataclasses import replace

import numpy as np

from cmacrt.config import Config
from cmacrt.config.memory import LayerConfig, list_input_names
from cmacrt.learning.inputs import POSITION, VELOCITY, compute_input_scales
from cmacrt.memory.layers import Axis, Layer


def make_arm_axes(config: Config) -> list[Axis]:
    robot, scales = config.robot, compute_input_scales(config)
    positions = zip(robot.min_position, robot.max_position, scales[POSITION], robot.joint_types, strict=True)
    axes = [Axis(low * scale, high * scale, kind == "continuous") for low, high, scale, kind in positions]
    axes += [Axis(-limit, limit) for limit in robot.max_velocity * scales[VELOCITY]]
    return axes + [Axis(-4.0, 4.0)] * len(robot.joints) + [Axis(-1.0, 1.0)] * len(robot.joints)


def make_arm_layers(config: Config) -> list[Layer]:
    memory = config.memory
    layers = [_convert_layer(layer, config) for layer in memory.layers or ()] or _make_default_layers(config)
    return [
        replace(
            layer,
            widths=[width / memory.resolution for width in layer.widths],
            tilings=max(1, round(layer.tilings * memory.tilings)),
        )
        for layer in layers
    ]


def _make_default_layers(config: Config) -> list[Layer]:
    """Stored weights depend on these, so a change to them needs a migration."""
    joint_count = len(config.robot.joints)
    q, qd, _qdd, sign = np.arange(4 * joint_count).reshape(4, joint_count).tolist()

    def tile_each_joint(inputs: list[int], width: float, share: float, is_friction: bool = False) -> list[Layer]:
        multipliers = sign if is_friction else [None] * joint_count
        return [Layer([inputs[j]], [width], 2, multipliers[j], [j], share, "linear") for j in range(joint_count)]

    def tile_neighbors(width: float, share: float) -> list[Layer]:
        """For cables and hoses."""
        return [Layer(q[j : j + 2], [width] * 2, 4, None, [j, j + 1], share, "linear") for j in range(joint_count - 1)]

    # Ripple, then friction by speed and by position. Velocity tiles are wide and slow, because the observer turns a
    # steep slope in them into negative damping.
    if config.memory.rigid_body:
        layers = tile_each_joint(q, 0.05, 1.5) + tile_each_joint(q, 0.2, 1.5)
        layers += tile_each_joint(qd, 0.3, 0.25, True) + tile_each_joint(q, 0.3, 0.5, True) + tile_neighbors(2, 0.25)
    else:
        layers = tile_each_joint(q, 0.16, 1)
        layers += tile_each_joint(qd, 0.3, 0.3) + tile_each_joint(q, 0.3, 0.4, True) + tile_neighbors(1.0, 0.1)
    # Whatever else recurs at the same point of a motion. It has far too many cells for direct addressing.
    if config.memory.addressing != "direct" or joint_count <= 2:
        share = 0.15 if config.memory.rigid_body else 0.5
        layers.append(Layer(q + qd, [0.4] * joint_count + [1.0] * joint_count, 16, share=share))
    return layers


def _convert_layer(layer: LayerConfig, config: Config) -> Layer:
    joints = config.robot.joints
    names, scales = list_input_names(joints), compute_input_scales(config).ravel()
    inputs = [names.index(name) for name in layer.inputs]
    return Layer(
        inputs,
        [width * scales[index] for index, width in zip(inputs, layer.inputs.values(), strict=True)],
        layer.tilings,
        names.index(layer.multiplier) if layer.multiplier else None,
        None if layer.outputs is None else [joints.index(name) for name in layer.outputs],
        layer.share,
        layer.field,
    )
