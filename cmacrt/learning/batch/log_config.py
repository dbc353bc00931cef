"""A config for a log that has none: limits, scales and layers are derived from its rows."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cmacrt.config import Config, load_config
from cmacrt.config.memory import list_input_names
from cmacrt.learning.inputs import Array, compute_input_scales
from cmacrt.learning.layers import make_arm_layers
from cmacrt.model.robot_model import RobotModel

_TERM_COUNT = 640  # more than a controller's default, since a fit has no time budget
_POSITION_MARGIN = 0.5  # rad
# rad/s and rad/s²: lower bounds on the scales, since the arm may move faster than it did in the log.
_MIN_VELOCITY, _MIN_ACCELERATION = 3.0, 1.0
_MIN_EFFORT_RATIO = 0.1  # of the strongest joint's: a wrist's torque limit is far above its load
_BROAD_WIDTH = 8  # standard deviations of each input
_MIN_DEVIATION = 0.05  # rad, rad/s or rad/s²


def derive_config(
    x: Array,
    y: Array,
    joints: Sequence[str] | None,
    wraps: ArrayLike | None,
    urdf: Path | None = None,
    model: RobotModel | None = None,
) -> Config:
    """Return a config for states `x` and torques `y`. Its gains are 0, and its limits only scale the inputs.

    With `urdf` and its `model`, the memory has the rigid-body layer and the default tiles.
    """
    q, qd, qdd = np.hsplit(x, 3)
    joint_count = q.shape[1]
    joint_types = np.where(np.zeros(joint_count) if wraps is None else wraps, "continuous", "revolute")
    robot = {
        "joints": list(joints or (f"joint{joint + 1}" for joint in range(joint_count))),
        "joint_types": joint_types.tolist(),
        "min_position": (q.min(axis=0) - _POSITION_MARGIN).tolist(),
        "max_position": (q.max(axis=0) + _POSITION_MARGIN).tolist(),
        "max_velocity": np.maximum(np.abs(qd).max(axis=0), _MIN_VELOCITY).tolist(),
        "max_acceleration": max(float(np.quantile(np.abs(qdd), 0.99)), _MIN_ACCELERATION),
        "max_effort": np.maximum(2 * np.abs(y).max(axis=0), _MIN_EFFORT_RATIO * 2 * np.abs(y).max() + 1e-3).tolist(),
    }
    controller = {"rate_hz": 250, "kp": 0, "kd": 0}
    if urdf and model:
        is_prismatic = [model.is_prismatic[model.body_joint_names.index(name)] for name in model.joint_names]
        robot |= {"urdf": str(urdf), "joint_types": np.where(is_prismatic, "prismatic", joint_types).tolist()}
        return load_config({"robot": robot, "controller": controller})
    config = load_config({"robot": robot, "controller": controller})
    # A layer over all inputs needs the range of each, which only a log provides.
    widths = _BROAD_WIDTH * np.maximum(x.std(axis=0), _MIN_DEVIATION)
    names = list_input_names(config.robot.joints)[: len(widths)]
    broad = {
        "inputs": dict(zip(names, widths.tolist(), strict=True)),
        "tilings": 32,
        "share": 2.0,
    }
    return load_config(config, {"memory.terms": _TERM_COUNT, "memory.layers": [*list_explicit_layers(config), broad]})


def set_gravity_compensation(config: Config, is_compensated: bool | None) -> Config:
    """Return `config` with this `robot.gravity_compensated`. None leaves the key unstated."""
    data = config.model_dump(include={"robot", "controller", "memory"})
    data["robot"].pop("gravity_compensated", None)
    return load_config(data, {} if is_compensated is None else {"robot.gravity_compensated": is_compensated})


def list_explicit_layers(config: Config) -> list[dict[str, Any]]:
    """The config's layers, as `memory.layers` would list them."""
    joints, scales = config.robot.joints, compute_input_scales(config).ravel().tolist()
    names = list_input_names(joints)
    return [
        {
            "inputs": {names[k]: width / scales[k] for k, width in zip(layer.inputs, layer.widths, strict=True)},
            "tilings": layer.tilings,
            "multiplier": None if layer.multiplier is None else names[layer.multiplier],
            "outputs": None if layer.outputs is None else [joints[k] for k in layer.outputs],
            "share": layer.share,
            "field": layer.field,
        }
        for layer in make_arm_layers(load_config(config, {"memory.resolution": 1, "memory.tilings": 1}))
    ]
