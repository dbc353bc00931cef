"""The `sim` and `motion` sections: the simulated arm, and the reference that it follows."""

import math
from typing import Annotated, Literal

from pydantic import Field, StrictStr

from cmacrt.config.fields import (
    ConstraintError,
    Integer,
    NonNegative,
    Number,
    PerJoint,
    Positive,
    Real,
    Section,
    Seed,
    Vector,
)
from cmacrt.config.robot import RobotConfig

Kilograms = Annotated[Real, Field(ge=0, le=10_000)]
Seconds = Annotated[Real, Field(ge=0.05, le=3600)]
Fraction = Annotated[Real, Field(ge=0, le=1)]


def _declare_joint_default(value: float) -> list[float]:
    return Field(default=value)  # type: ignore[arg-type]


class PayloadChange(Section):
    """An unannounced change of the payload."""

    at_s: NonNegative
    """Time from the start, s."""
    kg: Kilograms
    """The new payload's mass."""


class Push(Section):
    """An external torque on the joints, a force at the tool, or both."""

    at_s: NonNegative
    """Start time, s."""
    duration_s: Positive
    """Duration, s."""
    torque: PerJoint[Number] = _declare_joint_default(0.0)
    """On the joints, N m or N."""
    force: Vector = Field(default=[0.0, 0.0, 0.0])
    """At the tool, in the base frame, N."""


class Hole(Section):
    """A cylindrical hole in the wall, centered on its `point`, for a peg."""

    clearance: Positive
    """How far the contact point can move from the hole's axis, m."""
    depth: Positive
    """From the wall's plane to the hole's bottom, m."""


class Wall(Section):
    """A plane with stiffness and friction. It becomes solid once the contact point is on its free side."""

    point: Vector | None = None
    """A point on the plane, in the base frame, m. Null: the table of `motion.kind: wipe`."""
    normal: Vector | None = None
    """Points to the free side. Null: against gravity."""
    stiffness: Real = Field(default=1e5, gt=0, le=1e7)
    """N/m. The default is a hard table; foam is about 1,000."""
    friction: Real = Field(default=0.25, ge=0, le=10)
    """Coulomb friction coefficient."""
    link: str | None = None
    """The link whose origin touches the wall, such as the elbow's. Null: the tool touches it."""
    hole: Hole | None = None
    """A hole at `point`."""
    at_s: NonNegative = 0.0
    """When it appears, s."""
    duration_s: Positive | None = None
    """How long it stays, s. Null: until the end."""


class SimConfig(Section):
    """The simulated arm. The controller reads none of these keys."""

    seed: Seed = 0
    """Seeds the motion, the noise, the link errors and the phases of position-dependent torques."""
    urdf: StrictStr | None = None
    """The arm's true model, to test a wrong `robot.urdf` or none. Null: `robot.urdf`."""
    gravity: Vector | None = None
    """m/s², in the base frame. Null: `robot.gravity`."""
    gravity_compensated: bool | None = None
    """Whether the arm really adds its links' gravity torque. Null: as `robot.gravity_compensated` says."""
    link_mass_error: Real = Field(default=0.0, ge=0, lt=1)
    """Each link's mass and inertia differ from the URDF's by a random fraction up to this."""
    link_center_error: Real = Field(default=0.0, ge=0, le=1)
    """Each link's center of mass differs from the URDF's by up to this along each axis, m."""
    payload_kg: Kilograms = 0.0
    """A mass at the tool."""
    tool_link: str | None = None
    """The link that carries the tool. Null: `robot.tool_frame`, or else the link that the last joint moves."""
    tool_offset: Vector = Field(default=[0.0, 0.0, 0.05])
    """The tool's position in that link's frame, m. Default: 5 cm along z, or 0 with a `robot.tool_frame`."""
    payload_changes: list[PayloadChange] = Field(default=[], max_length=1000)
    """Later payloads."""
    dry_friction: PerJoint[NonNegative] | None = None
    """Coulomb friction, which sticks, N m or N. Null: the URDF's `friction`."""
    friction_variation: PerJoint[Fraction] = _declare_joint_default(0.0)
    """The fraction by which Coulomb friction varies with the joint's position."""
    load_friction: PerJoint[Fraction] = _declare_joint_default(0.0)
    """More Coulomb friction, as a fraction of the motor's torque."""
    stiction: PerJoint[NonNegative] = _declare_joint_default(0.0)
    """The fraction by which friction at rest exceeds Coulomb friction."""
    stribeck_velocity: PerJoint[Positive] = _declare_joint_default(0.03)
    """The speed at which `stiction` has decayed to 1/e, rad/s or m/s."""
    viscous_friction: PerJoint[NonNegative] | None = None
    """N m s/rad or N s/m. Null: the URDF's `damping`."""
    viscous_exponent: PerJoint[Annotated[Real, Field(ge=0.1, le=1)]] = _declare_joint_default(1.0)
    """Viscous friction is proportional to the speed to this power."""
    rotor_inertia: PerJoint[NonNegative] = _declare_joint_default(0.0)
    """Reflected inertia: the motor's, times the gear ratio squared, kg m² or kg."""
    ripple: PerJoint[NonNegative] = _declare_joint_default(0.0)
    """The amplitude of a torque that is a sine of the joint's position, N m or N."""
    ripple_frequency: PerJoint[Positive] = _declare_joint_default(8.0)
    """That sine's spatial frequency, rad for each rad or m of travel."""
    gear_ratio: PerJoint[Positive] = _declare_joint_default(100.0)
    """Motor angle for each rad or m of travel, rad. It sets the frequencies of `gear_ripple` and `cogging`."""
    gear_ripple: PerJoint[NonNegative] = _declare_joint_default(0.0)
    """The amplitude of a torque with two periods per motor revolution, as in a strain wave gear, N m or N."""
    cogging: PerJoint[NonNegative] = _declare_joint_default(0.0)
    """The amplitude of the motor's cogging torque at the joint, N m or N."""
    cogging_periods: PerJoint[Positive] = _declare_joint_default(12.0)
    """Periods of `cogging` per motor revolution."""
    cable_torque: PerJoint[NonNegative] = _declare_joint_default(0.0)
    """The largest torque of a cable that bends with this joint and the one before it, N m or N."""
    joint_stiffness: PerJoint[Positive] | None = None
    """A spring between each rotor and its link, N m/rad or N/m. It needs `rotor_inertia`. Null: rigid joints."""
    joint_damping_ratio: PerJoint[Fraction] = _declare_joint_default(0.05)
    """The damping ratio of an elastic joint's resonance."""
    encoder: Literal["motor", "link"] = "motor"
    """The side of an elastic joint that is measured."""
    position_noise: PerJoint[NonNegative] = _declare_joint_default(0.0)
    """Standard deviation, rad or m."""
    velocity_noise: PerJoint[NonNegative] = _declare_joint_default(0.0)
    """Standard deviation, rad/s or m/s."""
    position_step: PerJoint[NonNegative] = _declare_joint_default(0.0)
    """Position readings are multiples of this, rad or m. 0: not quantized."""
    velocity_step: PerJoint[NonNegative] = _declare_joint_default(0.0)
    """Velocity readings are multiples of this, rad/s or m/s. 0: not quantized."""
    delay_ticks: Integer = Field(default=0, ge=0, le=1000)
    """A command takes effect this many ticks late."""
    torque_lag_s: Real = Field(default=0.0, ge=0, le=10)
    """The time constant with which the torque follows the delayed command, s."""
    pushes: list[Push] = Field(default=[], max_length=1000)
    """External torques and forces."""
    wall: Wall | None = None
    """A surface to touch. Null: none, or a default table for `motion.kind: wipe`."""

    def derive_defaults(self, robot: RobotConfig) -> None:
        self.broadcast_per_joint(len(robot.joints), "sim.")
        if robot.tool_frame and not self.tool_link and "tool_offset" not in self.model_fields_set:
            self.set_derived("tool_offset", [0.0, 0.0, 0.0])
        if self.wall and self.wall.normal and math.hypot(*self.wall.normal) < 1e-9:
            raise ConstraintError("sim.wall.normal", self.wall.normal, "it must have a direction")
        if self.joint_stiffness and not all(self.rotor_inertia):
            raise ConstraintError(
                "sim.rotor_inertia", self.rotor_inertia, "with sim.joint_stiffness it must be above 0"
            )


class MotionConfig(Section):
    """The reference that the arm follows."""

    kind: Literal["periodic", "wander", "waypoints", "log", "wipe"] = "periodic"
    """Sines that repeat, sines that never do, moves with rests, a logged trajectory, or strokes over a table."""
    cycles: Integer = Field(default=10, ge=1, le=1_000_000)
    """How many cycles to run."""
    period_s: Seconds = 4.0
    """The duration of a cycle of `periodic`, `wander` or `wipe`."""
    home: PerJoint[Number] | None = None
    """The center of the motion, rad or m. Null: the middle of each joint's range."""
    reach: PerJoint[NonNegative] | None = None
    """The farthest from `home`, rad or m. Null: up to 0.8 rad or 0.3 m, well inside the limits of range and speed."""
    send: Literal["reference", "targets", "chunks"] = "reference"
    """How `sim` passes the motion: to `step` at every tick, to `set_target`, or to `set_trajectory`."""
    send_hz: Real = Field(default=30.0, ge=0.1, le=100_000)
    """The rate of the targets, or of a chunk's points."""
    chunk_s: Seconds = 1.0
    """The duration of a chunk. The next one replaces its second half."""
    waypoints: Annotated[list[list[Number]], Field(min_length=1, max_length=1000)] | None = None
    """The poses of `waypoints`, visited cyclically. Null: four random ones. Giving them sets `kind`'s default."""
    move_s: Seconds = 1.0
    """The time from one waypoint to the next."""
    rest_s: Real = Field(default=0.5, ge=0, le=3600)
    """The rest at each waypoint."""
    wipe_length: Real = Field(default=0.15, ge=0, le=100)
    """The length of the tool's stroke, from under its position at `home` towards the base, m."""
    wipe_clearance: Real = Field(default=0.05, ge=0, le=100)
    """The height of the tool above the table at `home`, m."""
    wipe_depth: Real = Field(default=0.01, ge=0, le=100)
    """How far below the table's surface the stroke's reference runs, m."""
    log: StrictStr | Annotated[list[StrictStr], Field(min_length=1, max_length=1000)] | None = None
    """The log to follow, or the files of one run, relative to the config. Giving it sets `kind`'s default."""
    log_joints: list[str] | None = None
    """The log's name for each of `robot.joints`. Null: the same names."""
    log_rate: Positive | None = None
    """Rows per second, for a log with no time."""
    log_degrees: bool | None = None
    """Whether the log's angles are in degrees."""
    log_topic: str | None = None
    """The JointState topic, where a bag has several."""
    log_columns: str | None = None
    """The columns of each signal, as in `time=0,q=1:8`."""
    log_time_unit: Literal["s", "ms", "us", "ns"] | None = None
    """The unit of the log's time column."""
    log_episodes: str | None = None
    """The episodes of a dataset to follow, as in `3` or `0:5`. Null: all."""
    smooth_hz: Real = Field(default=4.0, ge=0.01, le=1000)
    """The cutoff frequency of the low-pass filter on the log's positions."""

    @property
    def log_paths(self) -> list[str]:
        return [self.log] if isinstance(self.log, str) else self.log or []

    def derive_defaults(self, robot: RobotConfig) -> None:
        self.broadcast_per_joint(len(robot.joints), "motion.")
        for kind in ("waypoints", "log"):
            if getattr(self, kind) is not None and "kind" not in self.model_fields_set:
                self.set_derived("kind", kind)
        if self.log is not None and self.kind != "log":
            raise ConstraintError("motion.kind", self.kind, "it must be log when motion.log is given")
        if self.waypoints is not None and self.kind not in ("waypoints", "log"):
            raise ConstraintError("motion.kind", self.kind, "it must be waypoints when motion.waypoints is given")
        if self.log_joints is not None and len(self.log_joints) != len(robot.joints):
            raise ConstraintError("motion.log_joints", self.log_joints, f"it must have {len(robot.joints)} names")
        if self.kind == "log" and self.log is None:
            raise ConstraintError("motion.log", ..., "give the path of the log that motion.kind: log follows")
        if self.send == "chunks" and not 2 <= self.chunk_s * self.send_hz <= 100:
            raise ConstraintError("motion.chunk_s", self.chunk_s, "at motion.send_hz a chunk must have 2 to 100 points")
        for index, pose in enumerate(self.waypoints or []):
            if len(pose) != len(robot.joints):
                raise ConstraintError(
                    f"motion.waypoints.{index}", pose, f"a pose is a list of {len(robot.joints)} numbers"
                )
