"""A controller's file: its state, its config, and where its memory came from."""

import threading
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cmacrt.compiler.arena import Bytes
from cmacrt.config import Config, load_config
from cmacrt.config.memory import find_model
from cmacrt.control.frame import clear_step_inputs, request_reset
from cmacrt.control.migration import MIGRATIONS
from cmacrt.control.tick import State, plan_state
from cmacrt.errors import InputError
from cmacrt.files import PathLike
from cmacrt.learning.rigid_prior import GRAVITY
from cmacrt.model.robot_model import RobotModel
from cmacrt.storage import file_format
from cmacrt.storage.migrations import Migration

KIND = "controller"
# Under another config, the gains and the reference are that config's.
_RECONFIGURED = ("impedance.*", "commands.*", "reference.*")
_OTHER_CONFIG = Migration(dropped=_RECONFIGURED, planned=_RECONFIGURED)
WITH_GRAVITY, WITHOUT_GRAVITY = "with-gravity", "without-gravity"


@dataclass(frozen=True)
class Origin:
    """What a memory's weights mean."""

    basis: Config  # the config that it was first made for
    torque: str  # the kind of torque that it has learned, as logs name it
    has_gains: bool = True  # False if it was learned from a log, with no config
    model: RobotModel | None = None  # of the basis's URDF

    @classmethod
    def of(cls, config: Config) -> Origin:
        model = config.robot.load_model() if config.memory.rigid_body else find_model(config.robot)
        if config.memory.rigid_body and not (model and model.has_inertials):
            raise InputError(f"memory.rigid_body is true, but {config.robot.urdf} gives no link a mass")
        return cls(config, _get_torque_kind(config), model=model)


def _get_torque_kind(config: Config) -> str:
    return WITHOUT_GRAVITY if config.robot.gravity_compensated else WITH_GRAVITY


def dump_controller_config(config: Config) -> dict[str, Any]:
    """The sections that a controller reads."""
    return config.model_dump(include={"robot", "controller", "reference", "memory"})


class Saver:
    """Saves a state while another thread goes on ticking it."""

    def __init__(self, state: State, config: Config, origin: Origin) -> None:
        notes = {"basis": dump_controller_config(origin.basis), "torque": origin.torque, "has_gains": origin.has_gains}
        notes["model"] = origin.model.to_dict() if origin.model else None
        self._packer = file_format.Packer(state, KIND, dump_controller_config(config), notes)
        self._state, self._learner, self._lock = state, state.span("learner")[0], threading.Lock()

    def save(self, path: PathLike) -> None:
        with self._lock:  # to the end, so that an older state never replaces a newer one
            self._packer.save(path, self._snapshot())

    def to_bytes(self) -> bytes:
        with self._lock:
            return self._packer.to_bytes(self._snapshot())

    def _snapshot(self) -> Bytes:
        frame, arena, split = self._state.frame, self._state.arena, self._learner
        copy = np.empty_like(arena)
        try:
            frame.saving = 1
            copy.data[:split] = arena.data[:split]  # This keeps the GIL, and so falls between two ticks.
            copy[split:] = arena[split:]  # This lets go of it.
        finally:
            frame.saving = 0
        return copy


def save_state(path: PathLike, state: State, config: Config, origin: Origin) -> None:
    Saver(state, config, origin).save(path)


def load_state(source: PathLike | bytes, config: Config | None = None) -> tuple[State, Config, Origin]:
    """With another `config`, only what was learned carries over, and the file's `memory` section holds."""
    saved = file_format.load(source, KIND, MIGRATIONS)
    try:
        own, noted = load_config(saved.config), saved.notes
        model = None if noted["model"] is None else RobotModel.from_dict(noted["model"])
        origin = Origin(load_config(dict(noted["basis"])), str(noted["torque"]), bool(noted["has_gains"]), model)
    except (KeyError, TypeError, ValueError) as error:
        raise saved.damaged(f"its config cannot be used: {error}") from None
    if (origin.basis.robot.joints, origin.basis.memory.model_dump()) != (own.robot.joints, own.memory.model_dump()):
        raise saved.damaged("its two configs disagree")
    if (list(model.joint_names) != own.robot.joints) if model else own.memory.rigid_body:
        raise saved.damaged("its robot model does not match its config")
    if config is not None and not own.memory.rigid_body:
        origin = replace(origin, model=find_model(config.robot) or model)  # It serves only for kinematics.
    config = own if config is None else config.model_copy(update={"memory": own.memory})
    _check_joints(saved.name, own, config)
    if dump_controller_config(config) != dump_controller_config(own):
        saved = saved.migrate(_OTHER_CONFIG)
    state = saved.restore(plan_state(config, origin.basis, origin.model))
    state.frame.saving = 0
    clear_step_inputs(state.frame)  # They were for a step that another thread had begun.
    if dump_controller_config(config) != dump_controller_config(own):
        request_reset(state.frame, np.empty(0))
        queue = state.learner.queue
        queue.tail = queue.approved = queue.head  # Its samples may be of another kind of torque, or another rate.
        if config.controller.rate_hz != own.controller.rate_hz:
            state.learner.is_updating = state.learner.is_computing_variance = 0  # for another rate
        origin = _convert_torque_kind(state, origin, _get_torque_kind(config))
    return state, config, origin


def _convert_torque_kind(state: State, origin: Origin, kind: str) -> Origin:
    """Add the URDF's gravity to a rigid-body memory or remove it, so that its torque is of this kind."""
    learner, model = state.learner, origin.model
    is_convertible = {origin.torque, kind} == {WITH_GRAVITY, WITHOUT_GRAVITY}
    if not (is_convertible and model and learner.model.is_rigid) or learner.has_zero_prior:
        return origin
    acceleration = learner.payloads.weights[0, 0, GRAVITY]
    change = -model.gravity if kind == WITHOUT_GRAVITY else model.gravity
    expected = -model.gravity * (kind == WITHOUT_GRAVITY)
    # If the first config was wrong or silent about gravity, the memory has already learned this kind.
    if np.linalg.norm(acceleration + change - expected) < np.linalg.norm(acceleration - expected):
        for parameters in learner.payloads.weights[0, 0], learner.payloads.in_use[0], learner.rigid_fit.prior_mean:
            parameters[GRAVITY] += change
        learner.replay.valid_count = 0
    return replace(origin, torque=kind)


def _check_joints(name: str, saved: Config, config: Config) -> None:
    theirs, ours = saved.robot.joints, config.robot.joints
    if theirs != ours:
        how = "the same joints in another order" if sorted(theirs) == sorted(ours) else "other joints"
        raise InputError(f"{name} is for {how}: it has {', '.join(theirs)}, and the config has {', '.join(ours)}")
    for joint, was, now in zip(ours, saved.robot.joint_types, config.robot.joint_types, strict=True):
        if (was == "prismatic") != (now == "prismatic"):
            raise InputError(f"{name} is for other joints: {joint} is {was} in it, and {now} in the config")


def check_torque_kind(name: str, config: Config, origin: Origin) -> None:
    """Refuse a memory whose torque would be wrong on this robot."""
    expected = _get_torque_kind(config)
    if origin.torque == expected:
        return
    if origin.torque == WITH_GRAVITY:
        cause = (
            "its torque holds gravity, which this robot would add again (robot.gravity_compensated is true); "
            f"start cold, or learn from a log of the commands (--torque {expected})"
        )
    elif origin.torque == WITHOUT_GRAVITY:
        cause = "its torque leaves out gravity, which this robot does not add (robot.gravity_compensated is false)"
    elif origin.torque == "current":
        cause = "it has learned motor current, which is not torque; replay the log with --torque-constants"
    else:
        cause = f"the kind of its torque is unknown; replay the log with --torque {expected}, if that is what it holds"
    raise InputError(f"{name} cannot start a controller: {cause}")
