"""The setters as Python calls them: conversion of arguments, and an InputError for each rejection."""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cmacrt.compiler.jit import kernel
from cmacrt.compiler.objects import box_integer, get_constant, make_builtin, view_doubles
from cmacrt.compiler.signatures import FLOAT, INPUT_MATRIX, INPUT_VECTOR, INT
from cmacrt.config import Config
from cmacrt.config.fields import MAX_MAGNITUDE
from cmacrt.control import commands as mailbox
from cmacrt.control.commands import Commands, GainFrame, Rejection
from cmacrt.errors import InputError
from cmacrt.model.robot_model import FloatArray
from cmacrt.trajectory.motion import MAX_POINT_COUNT, MIN_INTERVAL_S

_EMPTY = np.empty(0)
_FRAMES = {None: GainFrame.UNCHANGED, "base": GainFrame.BASE, "tool": GainFrame.TOOL}


@kernel(builtin=True)
def _set_target_object(context: Any, arguments: Any, argument_count: int) -> Any:
    return box_integer(mailbox.set_target(Commands(get_constant(context, 0)), view_doubles(arguments[0], context)))


class _CompiledSetters(NamedTuple):
    set_trajectory: Any
    set_pose_target: Any
    set_pose_trajectory: Any
    set_gains: Any
    set_payload: Any
    stop_reference: Any


@cache
def compile_setters() -> _CompiledSetters:
    """All at once, so that no first call compiles in the middle of a control loop."""
    block = Commands._numba_type_
    return _CompiledSetters(
        mailbox.set_trajectory.compile((block, INPUT_VECTOR, INPUT_MATRIX)),
        mailbox.set_pose_target.compile((block, INPUT_VECTOR, INPUT_VECTOR)),
        mailbox.set_pose_trajectory.compile((block, INPUT_VECTOR, INPUT_MATRIX, INPUT_MATRIX)),
        mailbox.set_gains.compile((block, *[INPUT_VECTOR] * 4, INT)),
        mailbox.set_payload.compile((block, FLOAT, INPUT_VECTOR)),
        mailbox.stop_reference.compile((block,)),
    )


def convert_array(name: str, value: ArrayLike, *shape: int) -> FloatArray:
    """`value` as a float64 array of `shape`."""
    try:
        array = np.array(value, float, copy=None, ndmin=len(shape))
    except TypeError, ValueError, OverflowError:
        raise InputError(f"{name} must be numbers of shape {shape}, not {value!r:.60}") from None
    if array.shape != shape:
        raise InputError(f"{name} has shape {np.shape(value)}, but must have shape {shape}")
    return array


def _convert_times(times: ArrayLike) -> FloatArray:
    point_count = len(times) if hasattr(times, "__len__") and getattr(times, "ndim", 1) else 1  # type: ignore[arg-type]
    if not 1 <= point_count <= MAX_POINT_COUNT:
        raise InputError(f"times has {point_count:,} points, but a chunk must have 1 to {MAX_POINT_COUNT:,}")
    return convert_array("times", times, point_count)


def _convert_gains(name: str, gains: ArrayLike | None, length: int) -> FloatArray:
    if gains is None:
        return _EMPTY
    return convert_array(name, [gains] * length if np.isscalar(gains) else gains, length)  # type: ignore[arg-type]


class CommandSetters:
    """Writes commands to a mailbox. Each takes effect at the next tick, and one that raises changes nothing."""

    def __init__(self, config: Config, commands: Commands) -> None:
        self.config, self._commands, self._joint_count = config, commands, len(config.robot.joints)
        self._setters = compile_setters()
        self._set_target = make_builtin(_set_target_object, commands.arena.ctypes.data)

    def set_target(self, q: ArrayLike) -> None:
        """Move to the joint positions `q`, (joints,). Targets less than 0.2 s apart are followed as a stream."""
        if self._set_target(q):
            target = self._convert_vector("q", q)
            if self._set_target(target):
                raise self._make_position_error("q", target)

    def set_trajectory(self, times: ArrayLike, positions: ArrayLike) -> None:
        """Pass through `positions`, (points, joints), at `times`, (points,) in s from now, and then come to rest."""
        times = _convert_times(times)
        positions = convert_array("positions", positions, len(times), self._joint_count)
        if rejection := self._setters.set_trajectory(self._commands, times, positions):
            if rejection == Rejection.BAD_POSITION:
                index = self._commands.rejected_index
                raise self._make_position_error(f"positions[{index}]", positions[index])
            raise self._make_time_error(rejection, times)

    def set_pose_target(self, position: ArrayLike, quaternion: ArrayLike | None = None) -> None:
        """`set_target` for the tool: `position` in m and `quaternion` as x, y, z, w, both in the base frame.

        Without a quaternion the orientation is free.
        """
        position = convert_array("position", position, 3)
        quaternion = _EMPTY if quaternion is None else convert_array("quaternion", quaternion, 4)
        if rejection := self._setters.set_pose_target(self._commands, position, quaternion):
            raise _make_pose_error(rejection, "the pose", position, quaternion)

    def set_pose_trajectory(self, times: ArrayLike, positions: ArrayLike, quaternions: ArrayLike | None = None) -> None:
        """`set_trajectory` for the tool: `positions` is (points, 3), and `quaternions` (points, 4) as x, y, z, w."""
        times = _convert_times(times)
        positions = convert_array("positions", positions, len(times), 3)
        if quaternions is None:
            quaternions = np.empty((len(times), 0))
        else:
            quaternions = convert_array("quaternions", quaternions, len(times), 4)
        if rejection := self._setters.set_pose_trajectory(self._commands, times, positions, quaternions):
            if rejection in (Rejection.BAD_TIME, Rejection.TOO_MANY_POINTS):
                raise self._make_time_error(rejection, times)
            index = self._commands.rejected_index if rejection == Rejection.BAD_POSE else 0
            raise _make_pose_error(rejection, f"pose {index}", positions[index], quaternions[index])

    def stop_reference(self) -> None:
        """Discard all targets and chunks, and brake the internal reference to rest."""
        self._setters.stop_reference(self._commands)

    def set_gains(
        self,
        *,
        kp: ArrayLike | None = None,
        kd: ArrayLike | None = None,
        cartesian_stiffness: ArrayLike | None = None,
        cartesian_damping: ArrayLike | None = None,
        cartesian_frame: str | None = None,
    ) -> None:
        """Ramp to new gains in 0.3 s. The arguments are the config's keys, and those left out keep their values.

        `cartesian_stiffness` without `cartesian_damping` selects the default damping, which follows from the model.
        """
        gains = {
            "kp": _convert_gains("kp", kp, self._joint_count),
            "kd": _convert_gains("kd", kd, self._joint_count),
            "cartesian_stiffness": _convert_gains("cartesian_stiffness", cartesian_stiffness, 6),
            "cartesian_damping": _convert_gains("cartesian_damping", cartesian_damping, 6),
        }
        if cartesian_frame not in (None, "base", "tool"):
            raise InputError(f"cartesian_frame must be 'base' or 'tool', not {cartesian_frame!r:.60}")
        if self._setters.set_gains(self._commands, *gains.values(), _FRAMES[cartesian_frame]):
            for name, values in gains.items():
                if not ((values >= 0) & (values <= MAX_MAGNITUDE)).all():
                    raise InputError(f"{name} must be from 0 to {MAX_MAGNITUDE:g}, not {values}")
            raise InputError("Cartesian gains need a robot model: set robot.urdf")

    def set_payload(self, mass: float, center_of_mass: ArrayLike | None = None) -> None:
        """Announce the grasped object: `mass` in kg (0: released), and `center_of_mass` in m in the tool frame."""
        mass = float(convert_array("mass", mass))
        center = _EMPTY if center_of_mass is None else convert_array("center_of_mass", center_of_mass, 3)
        rejection, max_mass = self._setters.set_payload(self._commands, mass, center), self._commands.max_payload_mass
        if rejection == Rejection.NEEDS_MODEL:
            raise InputError(
                "set_payload needs the rigid-body layer: a robot.urdf with inertials, and memory.rigid_body"
            )
        if not 0 <= mass <= max_mass:
            raise InputError(f"mass must be from 0 to {max_mass:g} kg, not {mass:g}")
        if rejection:
            raise InputError(
                f"center_of_mass must be within {mailbox.MAX_PAYLOAD_DISTANCE:g} m of the tool, not {center}"
            )

    def _convert_vector(self, name: str, value: ArrayLike) -> FloatArray:
        """A contiguous native float64 copy, as `view_doubles` requires."""
        try:
            vector = np.array(value, np.float64, ndmin=1)
        except TypeError, ValueError, OverflowError:
            raise InputError(
                f"{name} must be {self._joint_count} numbers, one for each joint, not {value!r:.60}"
            ) from None
        if vector.shape != (self._joint_count,):
            raise InputError(f"{name} has shape {vector.shape}, but the robot has {self._joint_count} joints")
        return vector.view(_EMPTY.dtype)  # An unpickled array has an equal dtype that is another object.

    def _make_position_error(self, name: str, position: FloatArray) -> InputError:
        robot, joint = self.config.robot, self._commands.rejected_joint
        if not np.isfinite(position[joint]):
            cause = "which is not finite"
        elif robot.joint_types[joint] == "continuous":
            cause = f"which is beyond ±{self._commands.max_target[joint]:.0f} rad"
        else:
            cause = f"far outside its limits, {robot.min_position[joint]:g} to {robot.max_position[joint]:g}"
        return InputError(f"{name} has {position[joint]:g} for {robot.joints[joint]}, {cause}")

    def _make_time_error(self, rejection: int, times: FloatArray) -> InputError:
        if rejection == Rejection.TOO_MANY_POINTS:
            return InputError(f"the chunks since the last tick have more than {MAX_POINT_COUNT:,} points together")
        index = self._commands.rejected_index
        return InputError(
            f"times[{index}] is {times[index]:g}, but times must be in seconds from now, within "
            f"±{mailbox.MAX_TIME_S:g} s, and increase by at least {MIN_INTERVAL_S:g} s"
        )


def _make_pose_error(rejection: int, name: str, position: FloatArray, quaternion: FloatArray) -> InputError:
    if rejection == Rejection.NEEDS_MODEL:
        return InputError("poses need a robot model: set robot.urdf")
    if not math.hypot(*position) <= mailbox.MAX_TOOL_DISTANCE:
        return InputError(f"{name} has position {position}, which must be within {mailbox.MAX_TOOL_DISTANCE:g} m")
    return InputError(f"{name} has quaternion {quaternion}, which must be finite and of about unit length")
