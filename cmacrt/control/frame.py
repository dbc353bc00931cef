"""The inputs and outputs of one tick. The same frames, from the same state, give the same commands."""

import numpy as np

from cmacrt.compiler.arena import ANY_VALUE, Block, Plan, Vector
from cmacrt.compiler.jit import kernel
from cmacrt.compiler.numerics import copy_vector, is_finite
from cmacrt.control.codes import Code, Pause
from cmacrt.learning.inputs import Array

INPUT_VECTORS = ("q", "qd", "q_ref", "qd_ref", "qdd_ref", "feedforward", "applied", "held")
OUTPUT_VECTORS = ("command", "feedback", "learned", "clipped", "external_torque")


class Frame(Block):
    """Vectors are (joints,) unless stated. Positions are in rad or m, and torques in N m or N."""

    # Flags for the optional inputs. Each tick clears them.
    has_reference: int
    has_feedforward: int
    has_applied: int
    has_dt: int
    has_held: int
    has_replay_count: int
    reset_requested: int

    learning: int
    saving: int  # The learner's bytes are being copied, and must not change.
    dt: float  # s since the previous tick
    replay_count: int  # replay updates done; with has_replay_count, the number to do regardless of the time budget

    code: int
    pause: int
    familiarity: float
    in_contact: int
    payload_mass: float  # kg

    q: Vector[np.float64]
    qd: Vector[np.float64]
    q_ref: Vector[np.float64]
    qd_ref: Vector[np.float64]
    qdd_ref: Vector[np.float64]
    feedforward: Vector[np.float64]
    applied: Vector[np.float64]
    held: Vector[np.float64]  # the torque passed to reset

    command: Vector[np.float64]
    feedback: Vector[np.float64]
    learned: Vector[np.float64]
    clipped: Vector[np.float64]
    external_torque: Vector[np.float64]
    external_wrench: Vector[np.float64]  # (6,): force in N, then torque in N m

    def limits(self) -> dict[str, tuple[float, float]]:
        unvalidated = {name: ANY_VALUE for name in (*INPUT_VECTORS, "dt") if name != "held"}
        return unvalidated | {"code": (Code.OK, max(Code)), "pause": (0, max(Pause))}


def plan_frame(joint_count: int) -> Plan[Frame]:
    vectors = dict.fromkeys(INPUT_VECTORS + OUTPUT_VECTORS, joint_count)
    return Frame.plan(learning=1, pause=Pause.SETTLING, external_wrench=6, **vectors)


@kernel(inline=True)
def set_feedforward(frame: Frame, feedforward: Array) -> None:
    copy_vector(feedforward, frame.feedforward)
    frame.has_feedforward = 1


@kernel(inline=True)
def set_applied(frame: Frame, applied: Array) -> None:
    copy_vector(applied, frame.applied)
    frame.has_applied = 1


@kernel(inline=True)
def set_dt(frame: Frame, dt: float) -> None:
    frame.dt, frame.has_dt = dt, 1


@kernel
def clear_step_inputs(frame: Frame) -> None:
    """Discard the optional arguments of a step. A pending reset stays."""
    frame.has_reference = frame.has_feedforward = frame.has_applied = frame.has_dt = frame.has_replay_count = 0


@kernel(inline=True)
def clear_flags(frame: Frame) -> None:
    clear_step_inputs(frame)
    frame.reset_requested = frame.has_held = 0


@kernel
def request_reset(frame: Frame, held: Array) -> int:
    """Clear the fault, and make the next tick restart. `held` is the robot's present torque, or empty if unknown."""
    if not is_finite(held):
        return Code.BAD_READING.value
    clear_step_inputs(frame)
    copy_vector(held, frame.held)
    frame.reset_requested, frame.has_held, frame.code = 1, len(held) > 0, Code.OK.value
    return Code.OK.value
