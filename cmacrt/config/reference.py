"""The `reference` section: limits of the reference that the controller generates from targets."""

from pydantic import Field

from cmacrt.config.controller import ControllerConfig
from cmacrt.config.fields import PerJoint, Positive, Real, Section, declare_derived_list
from cmacrt.config.robot import RobotConfig

_VELOCITY_FRACTION = 0.95  # The rest is a margin for tracking error.
_VELOCITY_CAP = {"revolute": 3.0, "continuous": 3.0, "prismatic": 1.0}  # URDFs often state placeholder limits.
_VELOCITY_RISE_TIME_S = 0.2
_ACCELERATION_RISE_TIME_S = 0.05


class ReferenceConfig(Section):
    """The reference that `step(q, qd)` follows. A lower limit of the same name in `robot` takes precedence."""

    max_velocity: PerJoint[Positive] = declare_derived_list()
    """rad/s or m/s. Default: 95% of `robot.max_velocity`, and at most 3 rad/s or 1 m/s."""
    max_acceleration: PerJoint[Positive] = declare_derived_list()
    """rad/s² or m/s². Default: `max_velocity` in 0.2 s."""
    max_jerk: PerJoint[Positive] = declare_derived_list()
    """rad/s³ or m/s³. Default: `max_acceleration` in 0.05 s."""
    max_lead: PerJoint[Positive] = declare_derived_list()
    """The reference stops this far ahead of a blocked joint, rad or m. Default: half of `controller.max_error`, or
    the deflection at which `kp` gives half of `robot.max_effort`, whichever is less."""
    smoothing_s: Real = Field(default=0.03, ge=0.001, le=1)
    """Time constant of the smoothing of chunks, s. Content above 1 / `smoothing_s` rad/s is removed."""
    stream_delay_s: Real = Field(default=0.0, ge=0, le=0.3)
    """The lag behind a stream of targets, s. It shortens the overshoot at an abrupt stop by lag × speed."""

    def derive_defaults(self, robot: RobotConfig, controller: ControllerConfig) -> None:
        for key in type(self).model_fields.keys() - self.model_fields_set - {"smoothing_s", "stream_delay_s"}:
            self.set_derived(key, None)
        self.broadcast_per_joint(len(robot.joints), "reference.")
        velocities = zip(robot.max_velocity, robot.joint_types, strict=True)
        self._derive_limit(
            "max_velocity", [min(_VELOCITY_FRACTION * limit, _VELOCITY_CAP[kind]) for limit, kind in velocities], robot
        )
        self._derive_limit("max_acceleration", [limit / _VELOCITY_RISE_TIME_S for limit in self.max_velocity], robot)
        self._derive_limit("max_jerk", [limit / _ACCELERATION_RISE_TIME_S for limit in self.max_acceleration], robot)
        if self.max_lead is None:
            joints = zip(controller.max_error, robot.max_effort, controller.kp, strict=True)
            self.set_derived(
                "max_lead", [(min(error, effort / kp) if kp else error) / 2 for error, effort, kp in joints]
            )

    def _derive_limit(self, key: str, defaults: list[float], robot: RobotConfig) -> None:
        limits = getattr(self, key) or defaults
        self.set_derived(key, list(map(min, limits, getattr(robot, key) or limits, strict=True)))
