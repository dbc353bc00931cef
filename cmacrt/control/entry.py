"""Entry points of the compiled tick. They call it by its address, so that none of them compiles it again."""

from collections.abc import Callable
from typing import Any

from cmacrt.compiler.entry_points import EntryPoint
from cmacrt.compiler.jit import kernel
from cmacrt.compiler.numerics import copy_vector
from cmacrt.compiler.objects import (
    box_integer,
    get_constant,
    is_none,
    make_builtin,
    new_doubles,
    unbox_float,
    view_doubles,
)
from cmacrt.compiler.signatures import BYTES, INPUT_VECTOR, OUTPUT_VECTOR
from cmacrt.control import tick
from cmacrt.control.codes import Code
from cmacrt.control.frame import clear_step_inputs, set_applied, set_dt, set_feedforward
from cmacrt.control.tick import State
from cmacrt.learning.inputs import Array

_COMPILE_MESSAGE = "Compiling the controller for this machine. It takes about 15 s, once."
TICK = EntryPoint(tick.step, BYTES, *[INPUT_VECTOR] * 5, OUTPUT_VECTOR, compile_message=_COMPILE_MESSAGE)
_call_tick = TICK.call


def compile_step() -> Any:
    """`tick.step`, compiled for float64 arrays of any layout."""
    return TICK.compile()


@kernel(inline=True)
def run_tick(
    address: int,
    arena: int,
    vectors: tuple[Array, ...],
    feedforward: Array | None,
    applied: Array | None,
    dt: float | None,
) -> int:
    """Run the tick at `address` on the State at `arena`. `vectors` are q, qd, q_ref, qd_ref, qdd_ref and tau."""
    frame = State(arena).frame
    joint_count = len(frame.q)
    if feedforward is not None and len(feedforward) != joint_count:
        return Code.WRONG_LENGTH.value
    if applied is not None and len(applied) != joint_count:
        return Code.WRONG_LENGTH.value
    if feedforward is not None:
        set_feedforward(frame, feedforward)
    if applied is not None:
        set_applied(frame, applied)
    if dt is not None:
        set_dt(frame, dt)
    code = _call_tick(address, (arena, *vectors))
    if code == Code.WRONG_LENGTH.value:
        clear_step_inputs(frame)
    return code


@kernel(builtin=True)
def _step_objects(context: Any, arguments: Any, argument_count: int) -> Any:
    q, qd, q_ref, qd_ref, qdd_ref = arguments[0], arguments[1], arguments[2], arguments[3], arguments[4]
    out, feedforward, applied, dt = arguments[5], arguments[6], arguments[7], arguments[8]
    references = view_doubles(q_ref, context), view_doubles(qd_ref, context), view_doubles(qdd_ref, context)
    if len(references[0]) == 0 and not (is_none(q_ref) and is_none(qd_ref) and is_none(qdd_ref)):
        return box_integer(Code.WRONG_LENGTH.value)  # An unconverted reference must not select the internal one.
    arena = get_constant(context, 1)
    tau = State(arena).frame.command if is_none(out) else view_doubles(out, context)
    code = run_tick(
        get_constant(context, 0),
        arena,
        (view_doubles(q, context), view_doubles(qd, context), *references, tau),
        None if is_none(feedforward) else view_doubles(feedforward, context),
        None if is_none(applied) else view_doubles(applied, context),
        None if is_none(dt) else unbox_float(dt),
    )
    if code or not is_none(out):
        return box_integer(code)
    result = new_doubles(len(tau), context)
    copy_vector(tau, view_doubles(result, context))
    return result


def bind_python_step(state: State) -> Callable[..., Any]:
    """The tick as a built-in function of (q, qd, q_ref, qd_ref, qdd_ref, out, feedforward, applied, dt).

    All but the first two can be None, and `dt` is otherwise a float. It returns the torque if `out` is None and the
    tick succeeds, or else a Code. Any vector that is not a contiguous float64 array gives WRONG_LENGTH.
    """
    return make_builtin(_step_objects, TICK.address, state.arena.ctypes.data)
