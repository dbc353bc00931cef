"""The `robot` section: joints, their limits, and the model."""

import math
from functools import lru_cache
from typing import Annotated, Any, Literal, Self

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer, model_validator

from cmacrt.config.fields import (
    MAX_JOINTS,
    MAX_MAGNITUDE,
    ConstraintError,
    Number,
    PerJoint,
    Positive,
    Section,
    Vector,
    declare_derived_list,
)
from cmacrt.config.shipped import find_urdf
from cmacrt.errors import InputError
from cmacrt.model.chains import list_default_joints
from cmacrt.model.read import read_urdf
from cmacrt.model.reduction import build_model
from cmacrt.model.robot_model import STANDARD_GRAVITY, RobotModel
from cmacrt.model.urdf import Urdf

MAX_NAME_LENGTH = 1000
_REQUIRED_LIMITS = ("min_position", "max_position", "max_velocity", "max_effort")
_OPTIONAL_LIMITS = ("max_acceleration", "max_jerk")
_CONTINUOUS_RANGE = {"min_position": -math.pi, "max_position": math.pi}
_MIN_SCALE = 1e-6  # of a range or a limit: the controller divides by them
_build_cached_model = lru_cache(maxsize=8)(build_model)

Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH)]


class RobotConfig(Section):
    """The arm. Joints and limits default to those of the model file."""

    urdf: str | None = None
    """A URDF, xacro or MJCF file: a path relative to the config, a `package://` URI, or the name of a model that
    comes with cmacrt or pybullet. `sim` needs it."""
    xacro_args: dict[str, str | bool] = Field(default_factory=dict)
    """Arguments of a xacro file, as in `{ur_type: ur5e}`."""
    joints: list[Name] = declare_derived_list()
    """Up to 32 names, in the order of `step`'s arrays. Default: the model's arm, without its gripper."""
    joint_types: PerJoint[Literal["revolute", "continuous", "prismatic"]] = declare_derived_list()
    """A continuous joint has no position limits; its range reads as -π to π. Default: the model's, or revolute."""
    min_position: PerJoint[Number] = declare_derived_list()
    """Lower position limit, rad or m. Default: the model's soft limit, or else its hard limit."""
    max_position: PerJoint[Number] = declare_derived_list()
    """Upper position limit, rad or m. Default: the model's soft limit, or else its hard limit."""
    max_velocity: PerJoint[Positive] = declare_derived_list()
    """Velocity limit, rad/s or m/s. Default: the model's."""
    max_acceleration: PerJoint[Positive] | None = None
    """Acceleration limit of motions to a target, and the scale of acceleration inputs, rad/s² or m/s².
    Default: the model's, if every joint has one; or else `max_velocity` per second."""
    max_jerk: PerJoint[Positive] | None = None
    """Jerk limit of motions to a target, rad/s³ or m/s³. Default: the model's, if every joint has one."""
    max_effort: PerJoint[Positive] = declare_derived_list()
    """Limit on the command, N m or N. Default: the model's."""
    max_effort_rate: PerJoint[Positive] | None = None
    """Limit on the command's rate of change, N m/s or N/s. Null: no limit."""
    gravity_compensated: bool = False
    """Whether the robot adds the gravity torque itself, as a Franka or a UR does. State it if you know it: until you
    do, the controller applies the model's gravity only after the arm's response confirms it."""
    gravity: Vector = Field(default=list(STANDARD_GRAVITY))
    """Gravitational acceleration in the frame of the model's root link, m/s². Set it for a wall or ceiling mount."""
    tool_frame: Name | None = None
    """The model's link that is the tool. Null: the end of the driven chain, through fixed joints."""

    @property
    def stated_compensation(self) -> bool | None:
        """`gravity_compensated`, or None if the config does not state it."""
        return self.gravity_compensated if "gravity_compensated" in self.model_fields_set else None

    def read_urdf(self) -> Urdf:
        """Return the content of the file `urdf`. Raises InputError if there is none or it cannot be read."""
        if self.urdf is None:
            raise InputError("robot.urdf is missing")
        arguments = {
            name: value if isinstance(value, str) else str(value).lower() for name, value in self.xacro_args.items()
        }
        return read_urdf(find_urdf(self.urdf), arguments)

    def load_model(self) -> RobotModel | None:
        """Return the model of the driven joints, or None without `urdf`. Raises InputError if it cannot be read."""
        if self.urdf is None:
            return None
        return _build_cached_model(self.read_urdf(), tuple(self.joints), self.tool_frame, tuple(self.gravity))

    @model_serializer(mode="wrap")
    def _serialize(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Omit an unstated `gravity_compensated`, so that it is still unstated when the dump is loaded."""
        data = serialize(self)
        if self.stated_compensation is None:
            data.pop("gravity_compensated", None)
        return data

    @model_validator(mode="after")
    def _derive_defaults(self) -> Self:
        # The file is read only if a required key is missing, so that a saved config loads where the file is gone.
        missing = {"joints", "joint_types", *_REQUIRED_LIMITS} - self.model_fields_set
        try:
            urdf = self.read_urdf() if self.urdf is not None and missing else None
            self._derive_required_keys(urdf)
            if urdf:
                self._derive_optional_keys(urdf)
        except InputError as error:
            raise ConstraintError("robot.urdf", self.urdf, str(error)) from None
        for name, low, high in zip(self.joints, self.min_position, self.max_position, strict=True):
            if high - low < _MIN_SCALE:
                raise ConstraintError("robot.max_position", high, f"for {name} it must be above min_position, {low:g}")
        for key in ("max_velocity", "max_effort"):
            if min(getattr(self, key)) < _MIN_SCALE:
                raise ConstraintError(f"robot.{key}", getattr(self, key), f"it must be at least {_MIN_SCALE:g}")
        return self

    def _derive_required_keys(self, urdf: Urdf | None) -> None:
        if urdf and self.tool_frame is not None and self.tool_frame not in urdf.links:
            raise ConstraintError("robot.tool_frame", self.tool_frame, f"{urdf.path.name} has {', '.join(urdf.links)}")
        if urdf and "joints" not in self.model_fields_set:
            self.set_derived("joints", list_default_joints(urdf, self.tool_frame))
        self._check_joints(urdf)
        for key in {"joint_types", *_REQUIRED_LIMITS} - self.model_fields_set:
            self.set_derived(key, None)
        self.broadcast_per_joint(len(self.joints), "robot.")
        if "joint_types" not in self.model_fields_set:
            self.set_derived("joint_types", [urdf.joints[name].type if urdf else "revolute" for name in self.joints])
        for key in _REQUIRED_LIMITS:
            self.set_derived(key, [self._resolve_limit(key, index, urdf) for index in range(len(self.joints))])

    def _derive_optional_keys(self, urdf: Urdf) -> None:
        for key in set(_OPTIONAL_LIMITS) - self.model_fields_set:
            limits = [getattr(urdf.read_limits(urdf.joints[name]), key) for name in self.joints]
            self.set_derived(key, limits if all(limit and limit <= MAX_MAGNITUDE for limit in limits) else None)
        # MJCF files often set gravity to zero in place of a gravity compensation.
        gravity = urdf.read_numbers(urdf.robot, "mujoco/option", "gravity", (0, 0, 0))
        if "gravity" not in self.model_fields_set and 0 < math.hypot(*gravity) <= MAX_MAGNITUDE:
            self.set_derived("gravity", gravity)

    def _check_joints(self, urdf: Urdf | None) -> None:
        if not 1 <= len(self.joints) <= MAX_JOINTS:
            hint = "" if self.joints else "; or give a robot.urdf that has a moving joint"
            raise ConstraintError("robot.joints", self.joints, f"name 1 to {MAX_JOINTS} joints{hint}")
        drivable = urdf.list_drivable_joints() if urdf else []
        for name in self.joints:
            if not 1 <= len(name) <= MAX_NAME_LENGTH:
                raise ConstraintError("robot.joints", name, f"a name must have 1 to {MAX_NAME_LENGTH} characters")
            if self.joints.count(name) > 1:
                raise ConstraintError("robot.joints", self.joints, f"names must be unique, and {name!r} is repeated")
            if urdf and name not in drivable:
                raise ConstraintError("robot.joints", name, f"{urdf.path.name} can drive only {', '.join(drivable)}")

    def _resolve_limit(self, key: str, index: int, urdf: Urdf | None) -> float:
        if key in _CONTINUOUS_RANGE and self.joint_types[index] == "continuous":
            return _CONTINUOUS_RANGE[key]
        if getattr(self, key) is not None:
            return getattr(self, key)[index]
        name = self.joints[index]
        limit = getattr(urdf.read_limits(urdf.joints[name]), key) if urdf else None
        if limit is None or abs(limit) > MAX_MAGNITUDE:
            source = f"{urdf.path.name} gives none for {name}" if urdf else "there is no robot.urdf to take it from"
            raise ConstraintError(f"robot.{key}", ..., f"give a number, or one for each joint: {source}")
        return limit
