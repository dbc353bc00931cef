"""The kernels that cmacrt.c calls. An optional array comes with its length, which is 0 if it is absent."""

from typing import Any

from cmacrt.compiler.jit import kernel
from cmacrt.compiler.object_code import Entries
from cmacrt.compiler.signatures import BYTE_POINTER, DOUBLE_POINTER, FLOAT, INT
from cmacrt.compiler.system import view_pointer as _view
from cmacrt.control import commands, tick
from cmacrt.control.entry import compile_step
from cmacrt.control.frame import clear_step_inputs, set_applied, set_dt, set_feedforward
from cmacrt.control.tick import State, set_frozen


@kernel(inner=True)
def _step(arena: Any, q: Any, qd: Any, q_ref: Any, length: int, qd_ref: Any, qdd_ref: Any, tau: Any) -> int:
    count = len(State(arena).frame.q)
    reference = _view(q_ref, length), _view(qd_ref, length), _view(qdd_ref, length)
    return tick.step(_view(arena, count), _view(q, count), _view(qd, count), *reference, _view(tau, count))


@kernel(inner=True)
def _set_step_inputs(
    arena: Any, feedforward: Any, feedforward_length: int, applied: Any, applied_length: int, dt: float
) -> int:
    frame = State(arena).frame
    clear_step_inputs(frame)  # A file that Python saved during a step may hold that step's.
    if feedforward_length:
        set_feedforward(frame, _view(feedforward, feedforward_length))
    if applied_length:
        set_applied(frame, _view(applied, applied_length))
    if dt != 0:
        set_dt(frame, dt)
    return 0


@kernel(inner=True)
def _reset(arena: Any, tau: Any, length: int) -> int:
    state = State(arena)
    return commands.reset_controller(state.frame, state.commands, _view(tau, length))


@kernel(inner=True)
def _set_frozen(arena: Any, frozen: int) -> int:
    return int(set_frozen(State(arena), frozen != 0))


@kernel(inner=True)
def _set_target(arena: Any, q: Any) -> int:
    state = State(arena)
    return commands.set_target(state.commands, _view(q, len(state.frame.q)))


@kernel(inner=True)
def _set_trajectory(arena: Any, point_count: int, times: Any, positions: Any) -> int:
    state = State(arena)
    shape = point_count, len(state.frame.q)
    return commands.set_trajectory(state.commands, _view(times, point_count), _view(positions, shape))


@kernel(inner=True)
def _set_pose_target(arena: Any, position: Any, quaternion: Any, length: int) -> int:
    return commands.set_pose_target(State(arena).commands, _view(position, 3), _view(quaternion, length))


@kernel(inner=True)
def _set_pose_trajectory(arena: Any, count: int, times: Any, positions: Any, quaternions: Any, length: int) -> int:
    poses = _view(positions, (count, 3)), _view(quaternions, (count, length))
    return commands.set_pose_trajectory(State(arena).commands, _view(times, count), *poses)


@kernel(inner=True)
def _stop_reference(arena: Any) -> int:
    return commands.stop_reference(State(arena).commands)


@kernel(inner=True)
def _set_gains(
    arena: Any,
    kp: Any,
    kp_length: int,
    kd: Any,
    kd_length: int,
    stiffness: Any,
    stiffness_length: int,
    damping: Any,
    damping_length: int,
    frame: int,
) -> int:
    cartesian = _view(stiffness, stiffness_length), _view(damping, damping_length)
    return commands.set_gains(State(arena).commands, _view(kp, kp_length), _view(kd, kd_length), *cartesian, frame)


@kernel(inner=True)
def _set_payload(arena: Any, mass: float, center: Any, length: int) -> int:
    return commands.set_payload(State(arena).commands, mass, _view(center, length))


_OPTIONAL = DOUBLE_POINTER, INT
_PARAMETER_TYPES: dict[Any, list[Any]] = {
    _step: [DOUBLE_POINTER, DOUBLE_POINTER, *_OPTIONAL, DOUBLE_POINTER, DOUBLE_POINTER, DOUBLE_POINTER],
    _set_step_inputs: [*_OPTIONAL, *_OPTIONAL, FLOAT],
    _reset: [*_OPTIONAL],
    _set_frozen: [INT],
    _set_target: [DOUBLE_POINTER],
    _set_trajectory: [INT, DOUBLE_POINTER, DOUBLE_POINTER],
    _set_pose_target: [DOUBLE_POINTER, *_OPTIONAL],
    _set_pose_trajectory: [INT, DOUBLE_POINTER, DOUBLE_POINTER, *_OPTIONAL],
    _stop_reference: [],
    _set_gains: [*_OPTIONAL * 4, INT],
    _set_payload: [FLOAT, *_OPTIONAL],
}
ENTRIES: Entries = {
    function.__name__.removeprefix("_"): (function, (BYTE_POINTER, *parameter_types))
    for function, parameter_types in _PARAMETER_TYPES.items()
}
C_TYPES = {BYTE_POINTER: "unsigned char *", DOUBLE_POINTER: "const double *", INT: "int64_t", FLOAT: "double"}


def prepare_entries() -> Entries:
    """Compile the tick for its one signature first, so that the library gets the code that Python runs."""
    compile_step()
    return ENTRIES
