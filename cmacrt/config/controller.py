"""The `controller` section: rate, gains, budget and bounds."""

from typing import Annotated, Any, Literal, NoReturn

from pydantic import Field

from cmacrt.config.fields import ConstraintError, NonNegative, PerJoint, Positive, Real, Section, declare_derived_list
from cmacrt.config.robot import RobotConfig

GAIN_KEYS = ("kp", "kd", "cartesian_stiffness", "cartesian_damping")
GAINS_ARE_READ_ONLY = "gains are read-only here: call controller.set_gains(...), or load the config with other values"
_CartesianGains = Annotated[list[NonNegative], Field(min_length=6, max_length=6)]


class GainList(list[float]):
    """A read-only list. A controller copies its gains at construction, so an assignment would have no effect."""

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise TypeError(GAINS_ARE_READ_ONLY)


class ControllerConfig(Section):
    """The control loop."""

    rate_hz: Real = Field(ge=1, le=100_000)
    """Ticks a second."""
    kp: PerJoint[NonNegative]
    """Stiffness, N m/rad or N/m."""
    kd: PerJoint[NonNegative]
    """Damping, N m s/rad or N s/m."""
    cartesian_stiffness: _CartesianGains | None = None
    """Stiffness at the tool, added to `kp`: x, y, z in N/m, then about x, y, z in N m/rad. It needs `robot.urdf`."""
    cartesian_damping: _CartesianGains | None = None
    """Damping at the tool, added to `kd`, in N s/m and N m s/rad. Null: critical damping, from the model's inertia."""
    cartesian_frame: Literal["base", "tool"] = "base"
    """The frame whose axes the Cartesian gains refer to."""
    budget_us: Positive | None = None
    """The time that a tick may take, µs. Null: no budget. Default: a tenth of the period."""
    max_error: PerJoint[Positive] = Field(default=0.5)  # type: ignore[arg-type]
    """A following error above this is a fault, rad or m."""
    max_learned_effort: PerJoint[NonNegative] = declare_derived_list()
    """The bound on the learned part of a command, N m or N. Default: 80% of `robot.max_effort`."""
    max_external_torque: PerJoint[Positive] | None = None
    """An external torque above this is a collision fault, N m or N. Null: no limit."""
    learning_rate: Real = Field(default=1.0, ge=0, le=10)
    """A factor on how fast the memory learns."""

    def derive_defaults(self, robot: RobotConfig) -> None:
        if "budget_us" not in self.model_fields_set:
            self.set_derived("budget_us", 1e5 / self.rate_hz)
        if "max_learned_effort" not in self.model_fields_set:
            self.set_derived("max_learned_effort", [0.8 * effort for effort in robot.max_effort])
        self.broadcast_per_joint(len(robot.joints), "controller.")
        for key in GAIN_KEYS:
            if (gains := getattr(self, key)) is not None:
                if key.startswith("cartesian") and any(gains) and robot.urdf is None:
                    raise ConstraintError(f"controller.{key}", gains, "Cartesian gains need robot.urdf")
                self.set_derived(key, GainList(gains))

    def __setattr__(self, name: str, value: Any) -> None:
        if name in GAIN_KEYS:
            raise AttributeError(GAINS_ARE_READ_ONLY)
        super().__setattr__(name, value)
