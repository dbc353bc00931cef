"""Arms that differ in every way that matters to a learner, on which its defaults are chosen."""

import math
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.chains import Rod, X, Y, Z, make_chain_urdf
from cmacrt.config import Config, load_config
from cmacrt.sim.gains import compute_soft_gains


@dataclass(frozen=True)
class ArmSpec:
    description: str
    rods: list[Rod]
    rate_hz: int
    delay_ticks: int
    payload_kg: float
    friction: float = 0.012  # dry, as a fraction of max_effort; viscous friction and ripple scale with it
    rotor: float = 1e-3  # inertia, as a fraction of max_effort
    noise: float = 1.0  # times 2e-5 rad and 4e-3 rad/s
    stiffness: float = 1.0  # times the soft gains
    settings: dict[str, Any] = field(default_factory=dict)
    has_real_drives: bool = False  # link errors, gear ripple, cables, and friction by position, load and speed
    urdf_rods: list[Rod] | None = None  # what the controller's URDF says, where that is not `rods`


def _make_upright_rods(joints: int, length: float, mass: float, **rod_fields: Any) -> list[Rod]:
    """Twisting and bending joints in turn, lighter and weaker towards the tip."""
    taper = np.linspace(1, 0.3, joints)
    spans, masses = length * taper / taper.sum(), mass * taper**2 / (taper**2).sum()
    efforts = [12 * (masses[j:].sum() + 0.2 * mass) * (spans[j:].sum() + 0.1 * length) for j in range(joints)]
    return [
        Rod(
            Y if j % 2 else Z,
            (0.1 * span, 0, span),
            masses[j],
            round(efforts[j], 2),
            radius=0.05 * length,
            **rod_fields,
        )
        for j, span in enumerate(spans)
    ]


def _make_slide(axis: tuple[int, int, int], mass: float, max_effort: float) -> Rod:
    return Rod(axis, (0.05, 0, 0.1), mass, max_effort, "prismatic", (-0.45, 0.45), 1.2)


_BENT_POSE = [0, 0.6, 0, 0.9, 0, 0.6, 0]
_COMPENSATED = {"robot.gravity_compensated": True}
_CONTINUOUS_RODS = [replace(rod, type="continuous") if rod.axis == Z else rod for rod in _make_upright_rods(7, 1.1, 8)]
_SCARA_RODS = [
    Rod(Z, (0.35, 0, 0), 6, 80),
    Rod(Z, (0.3, 0, 0), 4, 40),
    Rod(Z, (0, 0, -0.1), 1, 120, "prismatic", (-0.15, 0.15), 1.0),
    Rod(Z, (0.06, 0, -0.03), 0.3, 5, "continuous", max_velocity=8),
]
_FOUR_RODS = _make_upright_rods(4, 0.9, 12)
_FOUR_JOINT_ARM = ArmSpec(
    "", _FOUR_RODS, 500, 1, 1.0, rotor=3e-3, settings={"motion.home": _BENT_POSE[:4]}, has_real_drives=True
)


def _vary_four_joint_arm(description: str, settings: dict[str, Any] | None = None, **changes: Any) -> ArmSpec:
    settings = _FOUR_JOINT_ARM.settings | (settings or {})
    return replace(_FOUR_JOINT_ARM, description=description, settings=settings, **changes)


def _scale_masses(rods: list[Rod], factors: list[float]) -> list[Rod]:
    return [replace(rod, mass=factor * rod.mass) for rod, factor in zip(rods, factors, strict=True)]


VARIED = {
    "pendulum": ArmSpec("one joint", [Rod(Y, (0.5, 0, 0), 2, 30)], 1000, 0, 0.5),
    "turntable": ArmSpec(
        "one continuous joint that passes half a turn",
        [Rod(Z, (0.3, 0, 0), 5, 20, "continuous", max_velocity=10)],
        *(4000, 4, 1.0),
        settings={"motion.home": 3.0, "motion.reach": 2.0},
    ),
    "planar": ArmSpec(
        "two joints, a 250 Hz loop", [Rod(Y, (0.4, 0, 0), 3, 60), Rod(Y, (0.3, 0, 0), 1.5, 20)], 250, 1, 1
    ),
    "gantry": ArmSpec(
        "three prismatic joints",
        [_make_slide(X, 20, 500), _make_slide(Y, 9, 300), _make_slide(Z, 4, 250)],
        500,
        2,
        3,
        stiffness=4,
    ),
    "late": ArmSpec("16 ms of delay", _make_upright_rods(3, 0.8, 8), 250, 4, 0.5, rotor=4e-3),
    "quick": ArmSpec(
        "small and fast",
        _make_upright_rods(3, 0.4, 2, max_velocity=10),
        4000,
        2,
        0.2,
        settings={"motion.period_s": 1.5},
    ),
    "scara": ArmSpec(
        "revolute, prismatic and continuous",
        _SCARA_RODS,
        2000,
        3,
        1.5,
        stiffness=8,
        settings={"motion.home": [0, 1, 0, 0]},
    ),
    "desktop": ArmSpec(
        "torques under 3 N m, a 14-bit encoder",
        *(_make_upright_rods(5, 0.3, 0.5), 500, 1, 0.05),
        friction=0.03,
        settings={"sim.position_step": 2 * math.pi / 2**14, "sim.velocity_step": 0.01},
    ),
    "rail": ArmSpec(
        "on a rail, moves with rests, gravity compensated",
        *([_make_slide(X, 15, 400), *_make_upright_rods(4, 0.9, 12)], 500, 3, 1.5),
        settings={"motion.kind": "waypoints", "motion.move_s": 0.8, "motion.rest_s": 0.2, **_COMPENSATED},
    ),
    "light_wrist": ArmSpec(
        "direct drive, a wrist of 150 g",
        [*_make_upright_rods(3, 0.8, 10), *_make_upright_rods(3, 0.15, 0.15, max_velocity=6)],
        *(1000, 1, 0.02),
        friction=0.004,
        rotor=0,
    ),
    "heavy_geared": ArmSpec(
        "300 kg, large rotors, much friction",
        _make_upright_rods(6, 2.2, 300),
        250,
        2,
        40,
        0.03,
        6e-3,
        stiffness=2,
        settings={"motion.period_s": 6},
    ),
    "noisy": ArmSpec("ten times the noise", _make_upright_rods(6, 1.0, 18), 1000, 1, 2, noise=10),
    "wide_range": ArmSpec(
        "a small motion in two turns of range, gravity compensated",
        *(_make_upright_rods(6, 1.0, 18, range=(-2 * math.pi, 2 * math.pi)), 500, 0, 2),
        settings={"motion.home": _BENT_POSE[:6], "motion.reach": 0.12, **_COMPENSATED},
    ),
    "cobot": ArmSpec(
        "gravity compensated, a limit on torque rate",
        *(_make_upright_rods(7, 1.1, 17), 1000, 2, 1.5),
        rotor=3e-3,
        stiffness=4,
        settings={"motion.home": _BENT_POSE, "robot.max_effort_rate": 1000, **_COMPENSATED},
    ),
    "endless": ArmSpec(
        "four continuous joints, around half a turn",
        *(_CONTINUOUS_RODS, 1000, 4, 1.0),
        rotor=3e-3,
        settings={"motion.home": [3.0, 0.6, -3.2, 0.9, 3.1, 0.6, 6.0]},
    ),
    "snake": ArmSpec(
        "twelve joints", _make_upright_rods(12, 1.4, 14), 500, 1, 0.5, rotor=2e-3, settings={"motion.reach": 0.5}
    ),
    "mismatched": ArmSpec(
        "links up to 25% and 2 cm from the URDF, real drives",
        *(_make_upright_rods(6, 1.0, 18), 1000, 1, 1.0),
        rotor=3e-3,
        stiffness=2,
        settings={"motion.home": _BENT_POSE[:6], "sim.link_mass_error": 0.25, "sim.link_center_error": 0.02},
        has_real_drives=True,
    ),
    "heavy_urdf": _vary_four_joint_arm("the URDF has twice the masses", urdf_rods=_scale_masses(_FOUR_RODS, [2] * 4)),
    "light_urdf": _vary_four_joint_arm("the URDF has half the masses", urdf_rods=_scale_masses(_FOUR_RODS, [0.5] * 4)),
    "placeholder_urdf": _vary_four_joint_arm(
        "every link of the URDF has 1 kg and about 1 kg m²",
        urdf_rods=[replace(rod, mass=1, radius=1.7) for rod in _FOUR_RODS],
    ),
    "incomplete_urdf": _vary_four_joint_arm(
        "one link of the URDF has no inertial", urdf_rods=_scale_masses(_FOUR_RODS, [1, 1, 0, 1])
    ),
    "ceiling": _vary_four_joint_arm("on the ceiling, which the config does not say", {"sim.gravity": [0, 0, 9.81]}),
    "high_friction": ArmSpec(
        "gravity compensated, four times the friction",
        *(_make_upright_rods(6, 1.0, 18), 500, 1, 1.5),
        friction=0.05,
        rotor=6e-3,
        stiffness=3,
        settings={"motion.home": _BENT_POSE[:6], "sim.load_friction": 0.06, **_COMPENSATED},
        has_real_drives=True,
    ),
    "high_stiction": _vary_four_joint_arm(
        "gravity compensated, much friction and stiction, moves with rests",
        {"sim.stiction": 0.5, "motion.kind": "waypoints", "motion.move_s": 0.8, "motion.rest_s": 0.2, **_COMPENSATED},
        friction=0.04,
        stiffness=3,
    ),
    "elastic": _vary_four_joint_arm(
        "elastic joints, motor encoders", {"sim.joint_stiffness": [3000, 3000, 1000, 500]}, stiffness=2
    ),
    "elastic_link": _vary_four_joint_arm(
        "elastic joints, link encoders",
        {"sim.joint_stiffness": [6000, 6000, 2000, 1000], "sim.joint_damping_ratio": 0.3, "sim.encoder": "link"},
    ),
    "torque_lag": _vary_four_joint_arm("30 ms of torque lag", {"sim.torque_lag_s": 0.03}, rotor=8e-3),
    "cogging": _vary_four_joint_arm(
        "quasi-direct drives with cogging",
        {"sim.gear_ratio": 6, "sim.gear_ripple": 0, "sim.cogging": [0.3, 0.3, 0.15, 0.08]},
        friction=0.004,
        rotor=3e-4,
    ),
}


def _make_real_drive_settings(dry_friction: np.ndarray) -> dict[str, Any]:
    return {
        "link_mass_error": 0.1,
        "link_center_error": 0.005,
        "friction_variation": 0.15,
        "load_friction": 0.02,
        "stiction": 0.15,
        "viscous_exponent": 0.7,
        "gear_ripple": 0.05 * dry_friction,
        "cable_torque": 0.3 * dry_friction,
    }


@contextmanager
def open_varied_config(name: str, overrides: Iterable[str] = ()) -> Iterator[Config]:
    """Yield the config of one of VARIED, with gains from its inertia. Its URDFs exist until the block ends."""
    arm = VARIED[name]
    effort = np.array([rod.max_effort for rod in arm.rods])
    scale = np.array([0.25 if rod.type == "prismatic" else 1.0 for rod in arm.rods])  # m for each rad
    dry = arm.friction * effort
    with tempfile.TemporaryDirectory() as directory:
        urdf, true_urdf = Path(directory, f"{name}.urdf"), Path(directory, "true.urdf")
        urdf.write_text(make_chain_urdf(name, arm.urdf_rods or arm.rods))
        true_urdf.write_text(make_chain_urdf(name, arm.rods))
        sections = {
            "robot": {"urdf": urdf},
            "controller": {"rate_hz": arm.rate_hz, "kp": 0, "kd": 0},
            "sim": {
                "urdf": true_urdf,
                "payload_kg": arm.payload_kg,
                "tool_offset": arm.rods[-1].span,
                "dry_friction": dry,
                "viscous_friction": 0.5 * dry / scale,
                "ripple": 0.25 * dry,
                "ripple_frequency": np.resize([7.0, 11.0, 5.0], len(dry)) / scale,
                "rotor_inertia": arm.rotor * effort / scale,
                "position_noise": 2e-5 * arm.noise * scale,
                "velocity_noise": 4e-3 * arm.noise * scale,
                "delay_ticks": arm.delay_ticks,
                **(_make_real_drive_settings(dry) if arm.has_real_drives else {}),
            },
            "motion": {"period_s": 3.0, "cycles": 8},
        }
        config = load_config(sections, arm.settings)
        kp, kd = compute_soft_gains(config, arm.delay_ticks, arm.stiffness)
        yield load_config(load_config(config, {"controller.kp": kp, "controller.kd": kd}), overrides)
