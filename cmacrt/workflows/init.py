"""Write a config to start from, with gains that were checked in the simulator."""

import itertools
import os
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from cmacrt.config import Config, load_config
from cmacrt.config.load import PATH_KEYS, apply_overrides, list_named_files
from cmacrt.config.robot import RobotConfig
from cmacrt.config.shipped import find_urdf, list_shipped_configs
from cmacrt.config.write import format_config
from cmacrt.errors import InputError
from cmacrt.files import check_outputs, replace_atomically
from cmacrt.learning.urdf_check import describe_implausible_links
from cmacrt.model.chains import list_default_joints, select_chain
from cmacrt.model.urdf import Urdf
from cmacrt.progress import Progress, ignore_progress
from cmacrt.sim.arm import Arm
from cmacrt.sim.gains import compute_soft_gains
from cmacrt.sim.loop import Diverged, follow_motion, make_pd_law
from cmacrt.sim.motions import make_motion
from cmacrt.workflows.feasible_motion import find_feasible_motion

_MIN_DELAY_TICKS = 3  # that the gains must tolerate: a real loop's delay is rarely known
_CHECK_DURATION_S = 8.0
_MAX_ERROR_FRACTION = 0.8  # of controller.max_error, during that check
_DEFAULT_RATE_HZ = 1000
_DEFAULT_MAX_VELOCITY = {"revolute": 2.0, "continuous": 2.0, "prismatic": 0.5}  # rad/s or m/s
_GAIN_FACTORS = [(1, 1), (2.5, 1), (1, 2), (2.5, 2), (6, 1), (1, 4), (2.5, 0.3)]  # on stiffness, and on design delay


@dataclass(frozen=True)
class InitResult:
    path: Path
    joints: list[str]
    kp: list[float]
    kd: list[float]
    delay_ticks: int  # with which the gains were checked
    baseline_error_mrad: float  # of the gains alone, in that check
    assumed: dict[str, object]  # keys that neither the model nor the user gave, with the values used
    tool_frame: str | None
    undriven_joints: list[str]  # drivable joints of the model that are locked
    notes: list[str]  # on ignored content of the model file, and on a changed motion


def _list_candidates(config: Config, given_keys: Container[str], delay_ticks: int) -> Iterator[Config]:
    for stiffness_factor, delay_factor in _GAIN_FACTORS:
        kp, kd = compute_soft_gains(config, delay_ticks * delay_factor, stiffness_factor)
        gains = {"controller.kp": kp, "controller.kd": kd}
        rounded = {key: [float(f"{x:.3g}") for x in gain] for key, gain in gains.items() if key not in given_keys}
        yield load_config(config, rounded)


def _measure_error(config: Config, delay_ticks: int) -> float:
    """Return the RMS error of the gains alone, mrad. Raises Diverged if they are unstable or too low."""
    config = load_config(config, {"sim.delay_ticks": delay_ticks, "sim.pushes": [], "sim.wall": None})
    motion, robot = make_motion(config), config.robot
    with Arm(config) as arm:
        tick_count = min(motion.ticks, round(_CHECK_DURATION_S * motion.rate_hz))
        chunks = list(follow_motion(arm, make_pd_law(config), replace(motion, cycle_ticks=tick_count, cycles=1)))
    errors = np.concatenate([chunk.error for chunk in chunks])
    peak_errors = np.abs(errors).max(axis=0)
    worst = int(np.argmax(peak_errors / config.controller.max_error))
    if peak_errors[worst] > _MAX_ERROR_FRACTION * config.controller.max_error[worst]:
        peak_commands = np.abs(np.concatenate([chunk.command for chunk in chunks])).max(axis=0)
        saturated = np.flatnonzero(peak_commands > robot.max_effort)
        cause = f", as {robot.joints[saturated[0]]} needs more than its max_effort" if len(saturated) else ""
        raise Diverged(f"left {robot.joints[worst]} {peak_errors[worst]:.2f} from its reference{cause}")
    return 1e3 * float(np.sqrt(np.mean(errors**2)))


def _select_gains(candidates: Iterable[Config], delay_ticks: int, progress: Progress) -> tuple[Config, float]:
    """Return the first candidate that passes the check, and its error."""
    failures = []
    for attempt, config in enumerate(candidates):
        progress(attempt / (len(_GAIN_FACTORS) + 1))
        try:
            return config, _measure_error(config, delay_ticks)
        except Diverged as failure:
            failures.append(failure)
    raise InputError(
        f"found no gains that hold this arm with {delay_ticks} ticks of delay: the first attempt {failures[0]}. "
        "Check the model's inertias and limits, or --set sim.rotor_inertia, motion.home or motion.reach; "
        "for an arm that is counterbalanced or adds gravity itself, --set robot.gravity_compensated=true"
    )


def _draft_config(model_name: str, overrides: list[str], chain: str | None) -> tuple[Config, dict[str, object]]:
    """Return a config without gains for a model file, and the keys whose values are assumptions."""
    data: dict[str, Any] = {
        "robot": {"urdf": model_name},
        "controller": {"kp": 0, "kd": 0},
        "sim": {"position_noise": 1e-5, "velocity_noise": 2e-3, "delay_ticks": 1},
    }
    apply_overrides(data, overrides)
    robot = data["robot"]
    xacro_args = robot.get("xacro_args", {}) if isinstance(robot, dict) else None
    if not all(isinstance(mapping, dict) for mapping in (*data.values(), xacro_args)):
        return load_config(data), {}  # raises the error that names the key
    urdf = RobotConfig.model_construct(urdf=str(robot.get("urdf")), xacro_args=xacro_args or {}).read_urdf()
    if chain is not None and "joints" in robot:
        raise InputError("give either --chain or --set robot.joints, not both")
    if chain is None and robot.get("tool_frame"):
        robot.setdefault("joints", list_default_joints(urdf, str(robot["tool_frame"])))
    elif "joints" not in robot:
        robot["joints"] = select_chain(urdf, chain)
    assumed: dict[str, object] = {}
    for dotted_key, value in _make_assumptions(urdf, robot["joints"]).items():
        section, key = dotted_key.split(".")
        if key not in data[section]:
            assumed[dotted_key] = value
            if key != "gravity_compensated":  # Left unstated, the controller tests it before it relies on it.
                data[section][key] = value
    return load_config(data), assumed


def _make_assumptions(urdf: Urdf, joint_names: Any) -> dict[str, object]:
    drivable = urdf.list_drivable_joints()
    joints = [urdf.joints[name] for name in joint_names if name in drivable] if isinstance(joint_names, list) else []
    armatures = [abs(urdf.read_number(joint.element, "dynamics", "armature")) for joint in joints]
    assumptions: dict[str, object] = {
        "controller.rate_hz": _DEFAULT_RATE_HZ,
        "robot.gravity_compensated": False,
        "sim.rotor_inertia": armatures if any(armatures) else 0,
    }
    velocities = [urdf.read_limits(joint).max_velocity for joint in joints]
    if None in velocities:
        pairs = zip(velocities, joints, strict=True)
        assumptions["robot.max_velocity"] = [limit or _DEFAULT_MAX_VELOCITY[joint.type] for limit, joint in pairs]
    return assumptions


def _make_portable(config: Config, output_directory: Path) -> Config:
    """Name the joints explicitly, and make the paths of nearby files relative to `output_directory`."""

    def make_relative(value: Any) -> Any:
        if isinstance(value, list):
            return [make_relative(item) for item in value]
        is_near = output_directory.parent.name and Path(value).is_relative_to(output_directory.parent)
        return os.path.relpath(value, output_directory) if is_near else value

    sections = dict(config) | {"robot": config.robot.model_copy(update={"joints": config.robot.joints})}
    for name, key in PATH_KEYS:
        if value := getattr(sections[name], key):
            sections[name] = sections[name].model_copy(update={key: make_relative(value)})
    return config.model_copy(update=sections)


def write_initial_config(
    arm: str,
    out: Path | None = None,
    overrides: Iterable[str] = (),
    force: bool = False,
    chain: str | None = None,
    progress: Progress = ignore_progress,
) -> InitResult:
    """Write a commented config for `arm`: the name of a shipped config, or a URDF, xacro or MJCF file."""
    configs, overrides = list_shipped_configs(), list(overrides)
    shipped = configs.get(arm) or configs.get(f"{arm}.yaml")
    if not shipped and not find_urdf(arm).is_file():
        names = ", ".join(path.stem for path in configs.values())
        raise InputError(f"{arm} is neither a model file nor a shipped arm ({names})")
    if shipped and chain is not None:
        raise InputError(f"--chain applies to a model file, and {arm} is a shipped arm")
    out = out or Path(f"{Path(arm.removesuffix('.xacro')).stem}.yaml")
    config, assumed = (load_config(shipped, overrides), {}) if shipped else _draft_config(arm, overrides, chain)
    check_outputs([out], list_named_files(config))
    if out.exists() and not force:
        raise InputError(f"{out} exists; choose another name with --out, or replace it with --force")
    model, urdf = config.robot.load_model(), config.robot.read_urdf()
    notes = list(urdf.notes)
    if model and config.memory.rigid_body and (finding := describe_implausible_links(config, model)):
        notes.append(finding)
    is_default_motion = not shipped and config.motion.model_fields_set <= {"cycles", "period_s"}
    if is_default_motion and (motion_keys := find_feasible_motion(config)):
        config = load_config(config, motion_keys)
        notes.append("motion.home and motion.reach are set, because the default motion is too near max_effort.")
    delay_ticks = max(config.sim.delay_ticks + 1, 0 if shipped else _MIN_DELAY_TICKS)
    given_keys = {override.partition("=")[0].strip() for override in overrides}
    candidates = itertools.chain([config] if shipped else [], _list_candidates(config, given_keys, delay_ticks))
    config, error_mrad = _select_gains(candidates, delay_ticks, progress)
    heading = (
        f"Written by cmacrt init. In the simulator, these gains are stable with {delay_ticks} ticks of delay. "
        "On a real arm, first try them without learning, with the emergency stop in reach."
    )
    with replace_atomically(out) as temporary:
        temporary.write_text(format_config(_make_portable(config, out.resolve().parent), heading), encoding="utf-8")
    return InitResult(
        path=out,
        joints=config.robot.joints,
        kp=config.controller.kp,
        kd=config.controller.kd,
        delay_ticks=delay_ticks,
        baseline_error_mrad=error_mrad,
        assumed=assumed,
        tool_frame=model.tool_frame if model else None,
        undriven_joints=[name for name in urdf.list_drivable_joints() if name not in config.robot.joints],
        notes=notes,
    )
