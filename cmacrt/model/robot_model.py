"""The kinematic tree and inertial parameters of the driven part of a robot."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cmacrt.errors import InputError

BASE_INDEX = -1  # the parent of a body that is attached to the base
PARAMETER_COUNT = 10  # inertial parameters per body
MAX_BODIES = 128
STANDARD_GRAVITY = (0.0, 0.0, -9.81)
_MAX_MAGNITUDE = 1e9
_UNIT_TOLERANCE = 1e-6

FloatArray = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class RobotModel:
    """One rigid body per moving joint, parents before children, in SI units. The arrays are read-only.

    A body's frame is that of its joint's child link. Its pose in its parent's frame is the placement, followed by a
    rotation about or a translation along its axis by `multiplier * q[driver_index] + offset`.

    Attributes:
        joint_names: the driven joints, in the order of q.
        body_names: the child link of each body's joint.
        body_joint_names: each body's joint: a driven joint, or one that mimics a driven joint.
        parents: (bodies,) index of the parent body, or BASE_INDEX.
        placement_rotations: (bodies, 3, 3).
        placement_positions: (bodies, 3).
        axes: (bodies, 3) unit vectors in the body's frame.
        is_prismatic: (bodies,).
        driver_indices: (bodies,) index into q.
        multipliers: (bodies,).
        offsets: (bodies,).
        inertial_parameters: (bodies, 10) m, m cx, m cy, m cz, Ixx, Ixy, Iyy, Ixz, Iyz, Izz about the body's origin,
            as in Pinocchio's `toDynamicParameters`. Links on fixed or undriven joints are included.
        tool_frame: the name of the tool's link.
        tool_body: index of the body to which the tool is fixed.
        tool_rotation: (3, 3) in that body's frame.
        tool_position: (3,) in that body's frame.
        gravity: (3,) gravitational acceleration in the base frame, m/s².
        friction: (joints,) Coulomb friction, N m or N.
        damping: (joints,) viscous friction, N m s/rad or N s/m.
    """

    joint_names: tuple[str, ...]
    body_names: tuple[str, ...]
    body_joint_names: tuple[str, ...]
    parents: NDArray[np.int64]
    placement_rotations: FloatArray
    placement_positions: FloatArray
    axes: FloatArray
    is_prismatic: NDArray[np.bool_]
    driver_indices: NDArray[np.int64]
    multipliers: FloatArray
    offsets: FloatArray
    inertial_parameters: FloatArray
    tool_frame: str
    tool_body: int
    tool_rotation: FloatArray
    tool_position: FloatArray
    gravity: FloatArray
    friction: FloatArray
    damping: FloatArray

    def __post_init__(self) -> None:
        for name in ("joint_names", "body_names", "body_joint_names"):
            names = getattr(self, name)
            is_list = isinstance(names, list | tuple) and all(isinstance(item, str) for item in names)
            _check_requirement(
                is_list and 1 <= len(names) <= MAX_BODIES, f"{name} must be a list of 1 to {MAX_BODIES} names"
            )
            object.__setattr__(self, name, tuple(names))
        bodies, joints = self.body_count, self.joint_count
        for name, dtype, shape in (
            ("parents", np.int64, (bodies,)),
            ("placement_rotations", np.float64, (bodies, 3, 3)),
            ("placement_positions", np.float64, (bodies, 3)),
            ("axes", np.float64, (bodies, 3)),
            ("is_prismatic", np.bool_, (bodies,)),
            ("driver_indices", np.int64, (bodies,)),
            ("multipliers", np.float64, (bodies,)),
            ("offsets", np.float64, (bodies,)),
            ("inertial_parameters", np.float64, (bodies, PARAMETER_COUNT)),
            ("tool_rotation", np.float64, (3, 3)),
            ("tool_position", np.float64, (3,)),
            ("gravity", np.float64, (3,)),
            ("friction", np.float64, (joints,)),
            ("damping", np.float64, (joints,)),
        ):
            object.__setattr__(self, name, _convert_array(name, getattr(self, name), dtype, shape))
        self._check_indices()
        rotations = np.concatenate([self.placement_rotations, [self.tool_rotation]])
        _check_requirement(
            np.abs(rotations @ rotations.mT - np.eye(3)).max() < _UNIT_TOLERANCE, "rotations must be orthonormal"
        )
        _check_requirement(
            np.abs(np.linalg.norm(self.axes, axis=1) - 1).max() < _UNIT_TOLERANCE, "axes must be unit vectors"
        )

    def _check_indices(self) -> None:
        bodies = range(self.body_count)
        _check_requirement(len(self.body_joint_names) == len(bodies), "body_joint_names must have one name per body")
        _check_requirement(
            ((self.parents >= BASE_INDEX) & (self.parents < bodies)).all(), "parents must precede their children"
        )
        _check_requirement(
            set(self.driver_indices.tolist()) == set(range(self.joint_count)),
            "driver_indices must contain the index of every joint, and no other value",
        )
        _check_requirement(
            type(self.tool_body) is int and self.tool_body in bodies, "tool_body must be the index of a body"
        )
        _check_requirement(isinstance(self.tool_frame, str), "tool_frame must be a name")

    @property
    def joint_count(self) -> int:
        return len(self.joint_names)

    @property
    def body_count(self) -> int:
        return len(self.body_names)

    @property
    def has_inertials(self) -> bool:
        """Whether any body has mass."""
        return bool((self.inertial_parameters[:, 0] > 0).any())

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON types, without rounding."""
        return {field.name: np.asarray(getattr(self, field.name), object).tolist() for field in fields(self)}

    @classmethod
    def from_dict(cls, data: Any) -> Self:
        """Invert `to_dict`. Raises InputError for any wrong key, type, shape or index."""
        names = [field.name for field in fields(cls)]
        _check_requirement(
            isinstance(data, Mapping) and data.keys() == set(names), f"its keys must be {', '.join(names)}"
        )
        return cls(**data)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RobotModel) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash(self.body_joint_names)


def _check_requirement(condition: Any, requirement: str) -> None:
    if not condition:
        raise InputError(f"invalid robot model: {requirement}")


def _convert_array(name: str, value: Any, dtype: type[np.generic], shape: tuple[int, ...]) -> NDArray[Any]:
    """Return a read-only copy of `value`, checked for type, shape and magnitude."""
    requirement = f"{name} must be {np.dtype(dtype)} of shape {shape}, at most {_MAX_MAGNITUDE:g} in magnitude"
    try:
        array = np.asarray(value).astype(dtype, casting="safe")
    except TypeError, ValueError, OverflowError:
        raise InputError(f"invalid robot model: {requirement}") from None
    _check_requirement(array.shape == shape and (np.abs(array) <= _MAX_MAGNITUDE).all(), requirement)
    array.flags.writeable = False
    return array
