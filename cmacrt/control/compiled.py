"""The controller inside your own `@njit` function: pass it in as an argument, and call these functions on it.

>>> import numba, numpy as np
>>> controller = Controller.from_config("two_link.yaml")
>>> @numba.njit
... def hold_still(controller, q, tau):
...     reset(controller)
...     return step(controller, q, q, q, q, q, tau)
>>> Code(hold_still(controller, np.zeros(2), np.empty(2)))
<Code.OK: 0>

None of them allocates or raises. Each corresponds to the Controller's method of the same name, and takes float64
arrays. A setter returns a `Rejection`: 0, or else nothing has changed.
"""

from typing import Any

import numpy as np

from cmacrt.compiler.handles import register_handle
from cmacrt.compiler.jit import kernel
from cmacrt.compiler.numerics import copy_vector
from cmacrt.control import commands
from cmacrt.control.codes import Code
from cmacrt.control.commands import GainFrame, Rejection, reset_controller
from cmacrt.control.controller import Controller
from cmacrt.control.diagnostics import make_fault
from cmacrt.control.entry import TICK, run_tick
from cmacrt.control.tick import State, set_frozen
from cmacrt.errors import Fault
from cmacrt.learning.inputs import Array

__all__ = [
    "Code",
    "GainFrame",
    "Rejection",
    "fault",
    "freeze",
    "get_external_torque",
    "get_external_wrench",
    "get_payload_mass",
    "get_reference",
    "is_in_contact",
    "reset",
    "set_gains",
    "set_payload",
    "set_pose_target",
    "set_pose_trajectory",
    "set_target",
    "set_trajectory",
    "step",
    "step_without_reference",
    "stop_reference",
]

_EMPTY = np.empty(0)


def _get_addresses(controller: Controller) -> tuple[int, int]:
    return controller.arena.ctypes.data, TICK.address


# Calling the tick by its address spares the user's function from compiling it, and keeps it out of that disk cache.
register_handle(Controller, State, _get_addresses, ["arena", "tick"])


@kernel(inline=True)
def _get_or_default(vector: Array | None, default: Array) -> Array:
    if vector is None:
        return default
    return vector


@kernel
def step(
    controller: Any,
    q: Array,
    qd: Array,
    q_ref: Array,
    qd_ref: Array,
    qdd_ref: Array,
    tau: Array,
    feedforward: Array | None = None,
    applied: Array | None = None,
    dt: float | None = None,
) -> int:
    """Write the command to `tau`, and return a `Code`: 0, or else stop the robot.

    After a fault `tau` brakes the arm, within the limits. With WRONG_LENGTH nothing has changed, not even `tau`.
    """
    if len(q_ref) == 0:
        return Code.WRONG_LENGTH.value
    return run_tick(controller._tick, controller._arena, (q, qd, q_ref, qd_ref, qdd_ref, tau), feedforward, applied, dt)


@kernel
def step_without_reference(
    controller: Any,
    q: Array,
    qd: Array,
    tau: Array,
    feedforward: Array | None = None,
    applied: Array | None = None,
    dt: float | None = None,
) -> int:
    """`step` with the internal reference, as `Controller.step(q, qd)`."""
    return run_tick(controller._tick, controller._arena, (q, qd, q[:0], q[:0], q[:0], tau), feedforward, applied, dt)


@kernel
def reset(controller: Any, tau: Array | None = None) -> int:
    """Returns 0, or WRONG_LENGTH or BAD_READING for an invalid `tau`, in which case nothing has changed."""
    state = controller._state
    if tau is not None and len(tau) != len(state.frame.q):
        return Code.WRONG_LENGTH.value
    return reset_controller(state.frame, state.commands, _get_or_default(tau, _EMPTY))


@kernel
def freeze(controller: Any, frozen: bool = True) -> bool:
    """Stop learning, or with False resume it. Returns whether it is frozen now: a compacted memory always is."""
    return set_frozen(controller._state, frozen)


@kernel
def set_target(controller: Any, q: Array) -> int:
    return commands.set_target(controller._state.commands, q)


@kernel
def set_trajectory(controller: Any, times: Array, positions: Array) -> int:
    return commands.set_trajectory(controller._state.commands, times, positions)


@kernel
def set_pose_target(controller: Any, position: Array, quaternion: Array | None = None) -> int:
    return commands.set_pose_target(controller._state.commands, position, _get_or_default(quaternion, _EMPTY))


@kernel
def set_pose_trajectory(controller: Any, times: Array, positions: Array, quaternions: Array | None = None) -> int:
    if quaternions is None:
        return commands.set_pose_trajectory(controller._state.commands, times, positions, positions[:, :0])
    return commands.set_pose_trajectory(controller._state.commands, times, positions, quaternions)


@kernel
def stop_reference(controller: Any) -> int:
    return commands.stop_reference(controller._state.commands)


@kernel
def set_gains(
    controller: Any,
    kp: Array | None = None,
    kd: Array | None = None,
    cartesian_stiffness: Array | None = None,
    cartesian_damping: Array | None = None,
    cartesian_frame: int = GainFrame.UNCHANGED,
) -> int:
    return commands.set_gains(
        controller._state.commands,
        _get_or_default(kp, _EMPTY),
        _get_or_default(kd, _EMPTY),
        _get_or_default(cartesian_stiffness, _EMPTY),
        _get_or_default(cartesian_damping, _EMPTY),
        cartesian_frame + 0,  # as an integer
    )


@kernel
def set_payload(controller: Any, mass: float, center_of_mass: Array | None = None) -> int:
    return commands.set_payload(controller._state.commands, mass, _get_or_default(center_of_mass, _EMPTY))


@kernel(inline=True)
def _read_vector(source: Array, out: Array) -> int:
    if len(out) != len(source):
        return Code.WRONG_LENGTH.value
    copy_vector(source, out)
    return Code.OK.value


@kernel
def get_reference(controller: Any, q_ref: Array, qd_ref: Array, qdd_ref: Array) -> int:
    """Write the last tick's reference. Returns 0 or WRONG_LENGTH, as do the next two functions."""
    frame = controller._state.frame
    return (
        _read_vector(frame.q_ref, q_ref) or _read_vector(frame.qd_ref, qd_ref) or _read_vector(frame.qdd_ref, qdd_ref)
    )


@kernel
def get_external_torque(controller: Any, out: Array) -> int:
    return _read_vector(controller._state.frame.external_torque, out)


@kernel
def get_external_wrench(controller: Any, out: Array) -> int:
    return _read_vector(controller._state.frame.external_wrench, out)


@kernel
def is_in_contact(controller: Any) -> bool:
    return controller._state.frame.in_contact != 0


@kernel
def get_payload_mass(controller: Any) -> float:
    return controller._state.frame.payload_mass


def fault(controller: Controller) -> Fault | None:
    """For Python, after the loop: the latched fault, with its joint and cause."""
    return make_fault(controller.state, controller.config) if controller.state.frame.code else None
