"""The tick's reference: the caller's if there is one, or else the generator's."""

from enum import IntEnum

import numpy as np

from cmacrt.compiler.arena import Block, Fixed, Plan, Vector
from cmacrt.compiler.jit import kernel
from cmacrt.compiler.numerics import copy_vector, is_finite
from cmacrt.config import Config
from cmacrt.control.commands import Commands, clear_commands
from cmacrt.control.frame import Frame
from cmacrt.control.impedance import Impedance, update_gains
from cmacrt.model.robot_model import RobotModel
from cmacrt.trajectory.generator import (
    Generator,
    follow_joint,
    plan_generator,
    set_joint_state,
    stop_generator,
)
from cmacrt.trajectory.goals import receive_motion
from cmacrt.trajectory.tracking import advance_generator

_MIN_DT_S = 1e-6  # A shorter dt counts as one period: libfranka reports 0 on its first tick.
_MAX_DT_S = 0.05  # After a longer stall the reference is delayed, instead of jumping.
_MAX_START_DISTANCE = 1.0  # rad or m outside the limits; a reading beyond it is invalid
_RESUME_TOLERANCE = 2e-3  # rad or m


class Source(IntEnum):
    """The origin of the previous tick's reference."""

    NONE = 0
    CALLER = 1
    GENERATOR = 2


class Reference(Block):
    period: Fixed[float]  # s
    is_loaded: Fixed[int]  # No tick has run since construction or loading.
    source: int
    previous_q: Vector[np.float64]  # the last finite reading
    generator: Generator

    def limits(self) -> dict[str, tuple[float, float]]:
        return {"source": (0, max(Source))}


def plan_reference(config: Config, model: RobotModel | None) -> Plan[Reference]:
    return Reference.plan(
        period=1 / config.controller.rate_hz,
        is_loaded=1,
        previous_q=len(config.robot.joints),
        generator=plan_generator(config, model),
    )


@kernel(inline=True)
def _is_valid_reading(generator: Generator, frame: Frame) -> bool:
    is_valid = is_finite(frame.qd)
    for joint in range(len(frame.q)):
        is_valid &= (
            max(generator.lower[joint] - frame.q[joint], frame.q[joint] - generator.upper[joint]) <= _MAX_START_DISTANCE
        )
    return is_valid and is_finite(frame.q)


@kernel(inline=True)
def _continues_saved_reading(reference: Reference, frame: Frame, dt: float) -> bool:
    continues = True
    for joint in range(len(frame.q)):
        tolerance = _RESUME_TOLERANCE + 2 * abs(frame.qd[joint]) * dt
        continues &= abs(frame.q[joint] - reference.previous_q[joint]) <= tolerance
    return continues


@kernel
def _generate_reference(
    reference: Reference, commands: Commands, impedance: Impedance, frame: Frame, dt: float
) -> None:
    generator, is_valid = reference.generator, _is_valid_reading(reference.generator, frame)
    if reference.is_loaded and not (is_valid and _continues_saved_reading(reference, frame, dt)):
        reference.source = Source.NONE.value  # A saved motion resumes only on an arm that is where it was.
    is_starting = reference.source == Source.NONE
    if reference.source != Source.GENERATOR:
        for joint in range(len(frame.q)):
            state = frame.q_ref[joint], frame.qd_ref[joint], frame.qdd_ref[joint]  # still the previous tick's
            if is_starting:
                state = (frame.q[joint], frame.qd[joint], 0.0) if is_valid else (reference.previous_q[joint], 0.0, 0.0)
            set_joint_state(generator, joint, state)
        stop_generator(generator)
    if not is_starting:
        advance_generator(generator, frame.q, frame.qd, dt)
    if is_valid or not is_starting:
        reference.source = Source.GENERATOR.value
        receive_motion(generator, commands.motion)
    for joint in range(len(frame.q) if is_valid else 0):
        if impedance.is_floating[joint]:
            follow_joint(generator, joint, frame.q[joint])
    copy_vector(generator.position, frame.q_ref)
    copy_vector(generator.velocity, frame.qd_ref)
    copy_vector(generator.acceleration, frame.qdd_ref)


@kernel(inline=True)
def advance_reference(reference: Reference, commands: Commands, impedance: Impedance, frame: Frame) -> None:
    """Advance the gains' ramp and, without `frame.has_reference`, write q_ref, qd_ref and qdd_ref.

    Call it on every tick, after `frame.dt` is set and before the inputs are validated.
    """
    dt = min(frame.dt, max(_MAX_DT_S, 2 * reference.period)) if frame.dt >= _MIN_DT_S else reference.period
    update_gains(impedance, commands, dt)
    if frame.reset_requested or frame.code:
        reference.source = Source.NONE.value
    if not frame.code:
        if frame.has_reference:
            reference.source = Source.CALLER.value
        else:
            _generate_reference(reference, commands, impedance, frame, dt)
    if is_finite(frame.q):
        copy_vector(frame.q, reference.previous_q)
    reference.is_loaded = 0


@kernel(inline=True)
def finish_commands(reference: Reference, commands: Commands, frame: Frame) -> None:
    """Clear the mailbox at the end of a tick. A motion stays while the generator waits for its first valid reading."""
    motion = commands.motion
    kind, point_count = motion.kind, motion.point_count
    clear_commands(commands)
    if reference.source == Source.NONE and not frame.code:
        motion.kind, motion.point_count = kind, point_count
