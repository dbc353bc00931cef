"""Running a recorded controller again, to confirm its commands bit for bit."""

from dataclasses import dataclass
from enum import StrEnum
from importlib.metadata import version

import numpy as np

from cmacrt.control.codes import Pause
from cmacrt.control.commands import Commands
from cmacrt.control.controller import Controller
from cmacrt.control.entry import compile_step
from cmacrt.errors import InputError
from cmacrt.files import PathLike
from cmacrt.logs.recorder import get_build_id, make_record_dtype
from cmacrt.logs.recording import Recording
from cmacrt.logs.recording_messages import Command, Ticks
from cmacrt.progress import Progress, ignore_progress
from cmacrt.trajectory.motion import MotionKind

_ARGUMENTS = ("q", "qd", "q_ref", "qd_ref", "qdd_ref")


class Outcome(StrEnum):
    VERIFIED = "verified"
    DIFFERS = "differs"
    OTHER_BUILD = "other-build"  # It differs, which another release or processor can cause.
    INCOMPLETE = "incomplete"
    CORRUPTED = "corrupted"


@dataclass(frozen=True)
class Difference:
    tick: int  # from 0
    time_s: float  # since the first tick
    joint: str
    recorded: float
    repeated: float


@dataclass(frozen=True)
class Verification:
    source: str
    ticks: int  # confirmed, from the first on
    difference: Difference | None
    dropped_at: int | None  # the first tick that the recording lacks
    damage: str | None
    cut: bool  # The recording was not closed, which is not a failure.
    recorded_by: str  # the release, the tick's source, its compiler and the processor
    repeated_by: str
    unusable_start: str | None = None  # why this build cannot load the starting memory of another

    @property
    def outcome(self) -> Outcome:
        if self.difference or self.unusable_start:
            return Outcome.DIFFERS if self.recorded_by == self.repeated_by else Outcome.OTHER_BUILD
        if self.damage:
            return Outcome.CORRUPTED
        return Outcome.VERIFIED if self.ticks and self.dropped_at is None else Outcome.INCOMPLETE

    @property
    def verified(self) -> bool:
        return self.outcome == Outcome.VERIFIED


def verify_recording(path: PathLike, progress: Progress = ignore_progress) -> Verification:
    """Run the recorded controller on the recorded inputs, up to the first command that differs."""
    recording = Recording(path, progress)
    header = recording.header
    recorded_by = f"cmacrt {header.made_by} ({header.build})"
    repeated_by = f"cmacrt {version('cmacrt')} ({get_build_id()})"
    try:
        controller = Controller.load(recording.start)
    except InputError as error:
        if recorded_by != repeated_by:
            return Verification(str(path), 0, None, None, None, False, recorded_by, repeated_by, str(error))
        raise InputError(f"cannot run {path} again: {error}") from None
    if list(controller.config.robot.joints) != header.joints:
        raise InputError(f"{path} is corrupted: its starting memory is for other joints")
    controller.state.validator.is_loaded = header.fresh
    controller.state.reference.is_loaded = not header.has_ticked
    confirmed_count, difference, has_gap, first_stamp, commands = 0, None, False, None, dict[int, Command]()
    for ticks in recording.read_ticks(commands):
        first_stamp = ticks["stamp"][0] if first_stamp is None else first_stamp
        count = _count_leading_true(ticks["tick"] == confirmed_count + np.arange(len(ticks["tick"])))
        try:
            recorded, repeated = ticks["command"][:count], _repeat_ticks(controller, ticks, count, commands)
        except ValueError:
            raise InputError(f"{path} is corrupted: a command does not fit its controller") from None
        is_equal = recorded.view(np.int64) == repeated.view(np.int64)
        row = _count_leading_true(is_equal.all(axis=1))
        confirmed_count += row
        if row < count:
            joint, time_s = _count_leading_true(is_equal[row]), float(ticks["stamp"][row] - first_stamp) / 1e9
            torques = float(recorded[row, joint]), float(repeated[row, joint])
            difference = Difference(confirmed_count, time_s, header.joints[joint], *torques)
            break
        if has_gap := count < len(ticks["tick"]):
            break
    return Verification(
        source=str(path),
        ticks=confirmed_count,
        difference=difference,
        dropped_at=confirmed_count if not difference and (has_gap or recording.dropped_count) else None,
        damage=recording.corruption,
        cut=not (difference or has_gap or recording.is_complete or recording.corruption),
        recorded_by=recorded_by,
        repeated_by=repeated_by,
    )


def _count_leading_true(values: np.ndarray) -> int:
    return len(values) if values.all() else int(values.argmin())


def _restore_command(mailbox: Commands, command: Command) -> None:
    """Raises ValueError if the command's points do not fit the mailbox."""
    motion, points = mailbox.motion, command.pop("points")
    point_count, kind = command["point_count"], command["kind"]
    is_pose = kind in (MotionKind.POSE_TARGET, MotionKind.POSE_TRAJECTORY)
    if kind > max(MotionKind) or (point_count > 0) != (kind > MotionKind.STOP) or is_pose > mailbox.accepts_poses:
        raise ValueError(f"a motion of kind {kind} with {point_count} points")
    motion.points[: max(point_count, 0)] = points.reshape(max(point_count, 0), motion.points.shape[1])
    if not 0 <= point_count <= len(motion.points):
        raise ValueError(f"point_count is {point_count}")
    for name, value in command.items():
        setattr(motion if hasattr(motion, name) else mailbox, name, value)


def _repeat_ticks(controller: Controller, ticks: Ticks, count: int, commands: dict[int, Command]) -> np.ndarray:
    """The torques for the first `count` ticks. Only the inputs of each frame are restored."""
    frame = controller.state.frame
    frames = np.zeros(count, make_record_dtype(frame, frame.arena.size))
    for name in ticks.keys() & set(frames.dtype.names or ()):
        frames[name] = ticks[name][:count]
    frames["has_replay_count"] = 1
    frames["learning"] &= controller.config.memory.addressing != "perfect"
    # Another thread sets `saving`, possibly during a tick, so its effect is more reliable where that is visible.
    is_learning = (frames["learning"] != 0) & (frames["code"] == 0)
    frames["saving"] = np.where(is_learning, frames["pause"] == Pause.SAVING, frames["saving"])
    scalars = slice(frame.span("has_reference")[0], frame.span("replay_count")[1])
    vectors = slice(frame.span("feedforward")[0], frame.span("held")[1])
    data, arguments = frames.view(np.uint8).reshape(count, frame.arena.size), [frames[name] for name in _ARGUMENTS]
    step, torques, no_reference = compile_step(), np.empty((count, len(frame.q))), [np.empty(0)] * 3
    rows = zip(ticks["tick"].tolist(), frames["has_reference"].tolist(), data, torques, *arguments, strict=False)
    for tick, has_reference, frame_bytes, tau, q, qd, *reference in rows:
        frame.arena[scalars], frame.arena[vectors] = frame_bytes[scalars], frame_bytes[vectors]
        if tick in commands:
            _restore_command(controller.state.commands, commands.pop(tick))
        step(controller.arena, q, qd, *reference if has_reference else no_reference, tau)
    return torques
