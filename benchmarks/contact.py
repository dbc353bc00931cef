"""Repeated contact with a surface: the controller's force, over that of the same gains with the true model."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from benchmarks.laws import make_true_model_law
from benchmarks.varied import VARIED, open_varied_config
from cmacrt import Controller
from cmacrt.config import Config, load_config
from cmacrt.sim.arm import Arm
from cmacrt.sim.curves import Array
from cmacrt.sim.loop import Law
from cmacrt.sim.models import compute_table_point, compute_up_direction
from cmacrt.sim.motions import make_motion

TRAINING_CYCLES = 3  # of the arm's own motion, and then of the default stroke in free space
_BASELINE_PASSES = 2
_BENT_POSE = [0, 0.6, 0, 0.9]


@dataclass(frozen=True)
class Scenario:
    """Lengths are in m for an arm whose tool is 0.6 m or more from its base, and scale down with a smaller one."""

    depth: float = 0.01  # of the reference below the surface
    stroke: float = 0.15
    clearance: float = 0.05
    period_s: float = 3.0
    wall: dict[str, Any] = field(default_factory=dict)  # keys of `sim.wall`
    touches_with_elbow: bool = False
    has_payload: bool = False  # doubles sim.payload_kg before the first pass
    announces_payload: bool = False


SCENARIOS = {
    "wipe": Scenario(),
    "light": Scenario(depth=0.003),
    "deep": Scenario(depth=0.03),
    "soft": Scenario(depth=0.02, wall={"stiffness": 1000}),
    "press": Scenario(stroke=0),
    "slow": Scenario(stroke=0.03, clearance=0.01, period_s=10),
    "rough": Scenario(wall={"friction": 1.0}),
    "peg": Scenario(depth=0.03, stroke=0.015, wall={"hole": {"clearance": 0.005, "depth": 0.02}}),
    "elbow": Scenario(touches_with_elbow=True),
    "payload": Scenario(has_payload=True),
    "announced": Scenario(has_payload=True, announces_payload=True),
}


@contextmanager
def open_arm_config(name: str, overrides: dict[str, Any] | list[str]) -> Iterator[Config]:
    """Yield the config of a shipped arm or of one of the varied set."""
    with open_varied_config(name) if name in VARIED else nullcontext(name) as source:
        yield load_config(load_config(source, {"controller.budget_us": None}), overrides)


def _bend_home_pose(config: Config) -> Config:
    """The default home pose of a varied arm is a singularity."""
    is_revolute = np.not_equal(config.robot.joint_types, "prismatic")
    home = config.motion.home or np.resize(_BENT_POSE, len(is_revolute)) * is_revolute
    return load_config(config, {"motion.home": home})


def _make_wipe_config(config: Config, scenario: Scenario) -> Config:
    with Arm(config) as arm:
        scale = min(1.0, float(np.linalg.norm(arm.tool_position())) / 0.6)
    lengths = {"wipe_depth": scenario.depth, "wipe_length": scenario.stroke, "wipe_clearance": scenario.clearance}
    overrides = {f"motion.{key}": scale * length for key, length in lengths.items()}
    return load_config(config, overrides | {"motion.kind": "wipe", "motion.period_s": scenario.period_s})


def _sample_cycle(config: Config) -> Array:
    motion = make_motion(config)
    return motion.between(0, motion.cycle_ticks)


def _run_passes(arm: Arm, law: Law, cycle: Array, pass_count: int) -> Array:
    """Return the mean magnitude of the contact force in each pass, N."""
    arm.place(*cycle[0, :2])
    references, forces = [tuple(reference) for reference in cycle], np.empty((len(cycle), 3))
    means = np.empty(pass_count)
    for pass_index in range(pass_count):
        for tick, reference in enumerate(references):
            arm.write(law(*arm.read(), *reference))
            forces[tick] = arm.plant.contact_force
        means[pass_index] = np.linalg.norm(forces, axis=1).mean()
    return means


def _raise_elbow_wall(arm: Arm, cycle: Array, depth: float) -> None:
    """Block the last `depth` m of the travel of the first link whose origin moves at least three times as far."""
    model, start = arm.nominal_model, cycle[0, 0]
    for link in model.body_names:
        arm.raise_wall(np.zeros(3), [0, 0, 1], link=link)
        assert arm.wall
        path = arm.wall.kinematics.compute_tool_pose(cycle[:, 0])[1]
        farthest = path[np.linalg.norm(path - path[0], axis=1).argmax()]
        if (distance := np.linalg.norm(path[0] - farthest)) > 3 * depth:
            break
    normal = (arm.wall.kinematics.compute_tool_pose(start)[1] - farthest) / distance
    arm.raise_wall(farthest + depth * normal, normal, link=link)


class ContactBenchmark:
    """One arm. Its trained controllers and its baselines are computed once."""

    def __init__(self, config: Config) -> None:
        self.config = _bend_home_pose(config)
        self._trained: dict[bool, bytes] = {}

    def measure_baseline(self, scenario: Scenario) -> float:
        """Return the mean force of a pass under the true-model law, N."""
        with self._open_arm(scenario) as (arm, cycle):
            return float(_run_passes(arm, make_true_model_law(arm), cycle, _BASELINE_PASSES)[-1])

    def measure_forces(self, scenario: Scenario, pass_count: int, *, rigid_body: bool, is_trained: bool) -> Array:
        """Return the controller's mean force in each pass, N. Raises Fault."""
        controller = Controller.load(self._train(rigid_body)) if is_trained else self._make_controller(rigid_body)
        controller.reset()
        if scenario.announces_payload and rigid_body:
            controller.set_payload(self.config.sim.payload_kg, self.config.sim.tool_offset)
        with self._open_arm(scenario) as (arm, cycle):
            return _run_passes(arm, controller.step, cycle, pass_count)

    def _make_controller(self, rigid_body: bool) -> Controller:
        return Controller.from_config(load_config(self.config, {"memory.rigid_body": rigid_body}))

    def _train(self, rigid_body: bool) -> bytes:
        if rigid_body not in self._trained:
            controller = self._make_controller(rigid_body)
            for config in self.config, _make_wipe_config(self.config, Scenario()):
                controller.reset()
                with Arm(self.config) as arm:
                    _run_passes(arm, controller.step, _sample_cycle(config), TRAINING_CYCLES)
            self._trained[rigid_body] = controller.to_bytes()
        return self._trained[rigid_body]

    @contextmanager
    def _open_arm(self, scenario: Scenario) -> Iterator[tuple[Arm, Array]]:
        config = _make_wipe_config(self.config, scenario)
        cycle = _sample_cycle(config)
        with Arm(self.config) as arm:
            if scenario.has_payload:
                arm.carry(2 * config.sim.payload_kg)
            if scenario.touches_with_elbow:
                _raise_elbow_wall(arm, cycle, config.motion.wipe_depth)
            else:
                model = arm.nominal_model
                arm.raise_wall(compute_table_point(config, model), compute_up_direction(model), **scenario.wall)
            yield arm, cycle


def get_worst_late_force(forces: Array) -> float:
    """Return the largest force of the second half of the passes."""
    return float(forces[len(forces) // 2 :].max())
