"""One tick, written once. It allocates nothing, raises nothing and returns a Code.

`Controller.step`, a user's own compiled loop and the exported C library all run `step` on the same bytes.

    command = feedback + feedforward + linear model + tiles + observer, within the limits
"""

import numpy as np

from cmacrt.compiler.arena import Block, Bytes, Fixed, Plan, Vector
from cmacrt.compiler.jit import kernel
from cmacrt.compiler.numerics import fill_vector
from cmacrt.compiler.system import now_ns
from cmacrt.config import Config
from cmacrt.control.adaptation import (
    Adaptation,
    check_collision,
    hold_off_learning,
    observe_reading,
    plan_adaptation,
    process_sample,
    restart_adaptation,
)
from cmacrt.control.codes import Code, Pause
from cmacrt.control.commands import Commands, plan_commands
from cmacrt.control.frame import Frame, clear_flags, plan_frame
from cmacrt.control.impedance import Impedance, compute_feedback, plan_impedance
from cmacrt.control.limits import Limiter, limit_command, plan_limiter, restart_limiter, take_applied_torque
from cmacrt.control.payloads import announce_payload, reconcile_payload_mass
from cmacrt.control.reference import Reference, advance_reference, finish_commands, plan_reference
from cmacrt.control.reference_filter import ReferenceFilter, filter_reference, plan_reference_filter
from cmacrt.control.ring_buffer import RingBuffer, record_tick
from cmacrt.control.stop import Stop, compute_stop_torque, plan_stop, restart_stop, track_feedforward
from cmacrt.control.timing import Timing, count_tick, plan_timing
from cmacrt.control.validator import (
    Validator,
    check_following_error,
    get_time_step,
    plan_validator,
    restart_validator,
    validate_reading,
    validate_reference,
)
from cmacrt.estimation.contact import UNLIMITED_AGE_S
from cmacrt.estimation.observer import add_observer_torque, restart_observer
from cmacrt.estimation.signals import MODEL_TORQUE, is_settled
from cmacrt.learning.inputs import Array, set_joint_inputs
from cmacrt.learning.learner import (
    Learner,
    discard_prior_mean,
    ease_weights,
    plan_learner,
)
from cmacrt.learning.replay_buffer import count_due_updates, replay_sample
from cmacrt.learning.sample_queue import discard_samples
from cmacrt.learning.torque_model import evaluate_model, predict_torque
from cmacrt.learning.update import advance_learner, get_sample_time
from cmacrt.memory.table import PERFECT
from cmacrt.model.robot_model import RobotModel


class State(Block):
    """The learner comes last: all that changes while a save copies it lies before it, and is small."""

    ADDRESSES = ("recorder",)  # A file holds zeros for these.

    recorder: Fixed[int]  # the address of a RingBuffer, or 0
    has_taken_payload: Fixed[int]  # in this tick
    pause_counts: Fixed[Vector[np.int64]]  # ticks since construction, by Pause
    spring: Fixed[Vector[np.float64]]  # scratch: the stiffness part of the feedback
    timing: Fixed[Timing]
    frame: Frame
    limiter: Limiter  # next to the frame, so that a Status is one copy
    validator: Validator
    reference_filter: ReferenceFilter
    stop: Stop
    adaptation: Adaptation
    impedance: Impedance
    reference: Reference
    commands: Commands
    learner: Learner


def plan_state(config: Config, basis: Config, model: RobotModel | None) -> Plan[State]:
    """`basis` is the config that the memory was first made for: its inputs, tiles and prior stay as they were then."""
    return State.plan(
        pause_counts=len(Pause),
        spring=len(config.robot.joints),
        timing=plan_timing(config),
        frame=plan_frame(len(config.robot.joints)),
        validator=plan_validator(config),
        reference_filter=plan_reference_filter(config),
        limiter=plan_limiter(config),
        stop=plan_stop(config),
        adaptation=plan_adaptation(config, basis, model),
        impedance=plan_impedance(config, model),
        reference=plan_reference(config, model),
        commands=plan_commands(config, model is not None, bool(basis.memory.rigid_body)),
        learner=plan_learner(config, basis, model),
    )


@kernel
def set_frozen(state: State, frozen: bool) -> bool:
    """Returns whether learning is frozen now. A compacted memory always is."""
    state.frame.learning = not frozen and state.learner.model.memory.table.addressing != PERFECT
    return not state.frame.learning


@kernel(inner=True)
def _restart_command(state: State) -> None:
    restart_limiter(state.limiter, state.frame)
    restart_stop(state.stop, state.limiter)
    restart_observer(state.adaptation.observer, state.frame.learning != 0)
    restart_adaptation(state.adaptation, state.frame)
    state.adaptation.detector.age = 0.0
    state.adaptation.sample_tick = state.learner.frame_tick + 1  # so that no tick has both a sample and a commit


@kernel(inline=True)
def _validate_inputs(state: State) -> None:
    frame, validator, smoother = state.frame, state.validator, state.reference_filter
    was_resumed = validator.is_loaded and validator.is_started
    has_jumped = not frame.code and validate_reference(validator, frame)
    if not frame.code:
        if has_jumped:
            hold_off_learning(state.adaptation, Pause.REFERENCE_JUMP)
        periods = max(1.0, get_time_step(validator, frame) / validator.period)
        is_new_motion, lead = (
            has_jumped or not validator.is_started,
            state.adaptation.timing.delay / validator.period + 0.5,
        )
        filter_reference(smoother, frame.qd_ref, frame.qdd_ref, periods, lead, is_new_motion)
    position, velocity = (state.stop.position, state.stop.zeros) if frame.code else (frame.q_ref, smoother.qd)
    if frame.code and not state.stop.is_active:
        position = validator.q
    validate_reading(validator, frame, position, velocity)
    if was_resumed and validator.is_accepted and validator.elapsed == 0:
        _restart_command(state)  # The saved readings do not continue here, so neither does the saved command.
    check_following_error(validator, frame, state.impedance.stiffness_ratio)


@kernel(inline=True)
def _update_estimators(state: State) -> bool:
    """Filter this tick's reading. Returns whether a sample was taken."""
    frame, validator, adaptation = state.frame, state.validator, state.adaptation
    adaptation.sample_tick = (adaptation.sample_tick + 1) % state.learner.stride
    if not validator.is_accepted:
        return False
    observe_reading(adaptation, validator, state.limiter, frame, state.spring, state.reference_filter.qd)
    if adaptation.signals.age == 0 and adaptation.pause != Pause.SETTLING.value:
        restart_adaptation(adaptation, frame)
    if adaptation.sample_tick or not is_settled(adaptation.signals):
        return False
    process_sample(adaptation, state.learner, frame, state.impedance.stiffness_ratio)
    check_collision(adaptation, validator, frame)
    return True


@kernel(inline=True)
def _recall_torque(state: State) -> None:
    """At the measured position, so that the stiffness is that of the gains, and for when the command takes effect."""
    frame, adaptation, learner, smoother = state.frame, state.adaptation, state.learner, state.reference_filter
    model, lead = learner.model, adaptation.timing.delay + 0.5 * state.validator.period
    if adaptation.is_new and frame.has_feedforward:
        discard_prior_mean(learner)
    adaptation.is_new = 0
    if frame.learning:
        adaptation.measured_weight = min(1.0, adaptation.measured_weight + state.validator.period)
    for joint in range(len(frame.q)):
        q = frame.q_ref[joint] - adaptation.measured_weight * state.validator.error[joint]
        qd, qdd = smoother.qd[joint], smoother.qdd[joint]
        jerk_lead = adaptation.measured_weight * (qdd - smoother.delayed_qdd[joint])
        set_joint_inputs(model.x, model.scales, joint, q + lead * qd, qd + lead * qdd, qdd + jerk_lead)
    frame.familiarity = evaluate_model(model, False)
    if learner.is_easing and not frame.saving:
        ease_weights(learner)
    predict_torque(model, learner.payloads.in_use, frame.learned)
    for joint in range(len(frame.q)):
        adaptation.signals.inputs[MODEL_TORQUE, joint] = frame.learned[joint]
    add_observer_torque(adaptation.observer, model.x, frame.learning != 0, frame.learned)


@kernel(inline=True)
def _replay_samples(state: State, began: int) -> int:
    """Do as many replay updates as the budget allows. Returns their number."""
    frame, learner, timing = state.frame, state.learner, state.timing
    due_count = count_due_updates(learner.replay)
    count = min(due_count, frame.replay_count) if frame.has_replay_count else due_count
    is_timed = timing.shedding and timing.budget_ns < np.inf and not frame.has_replay_count
    previous = began
    for done in range(count):
        if is_timed:
            now = now_ns()
            # The next takes about as long as the last, and the first no longer than half the work before it.
            if now - began + (1.5 if done else 0.5) * (now - previous) > timing.budget_ns:
                timing.shed += due_count - done
                return done
            previous = now
        replay_sample(learner.replay, learner.model, learner.payloads.weights[learner.payloads.current])
    return count


@kernel(inline=True)
def _update_learner(state: State, began: int, has_sample: bool) -> int:
    """Returns the number of replay updates."""
    frame, adaptation, learner = state.frame, state.adaptation, state.learner
    if adaptation.discard_age < UNLIMITED_AGE_S:
        discard_samples(learner.queue, get_sample_time(learner) - adaptation.discard_age)
        learner.is_sample_learnable &= adaptation.discard_age > 0
        adaptation.discard_age = UNLIMITED_AGE_S
    advance_learner(learner, frame.learning != 0, adaptation.detector.commit_delay)
    if not frame.learning or (has_sample and learner.stride > 2):
        return 0
    return _replay_samples(state, began)


@kernel(inline=True)
def _get_pause(state: State) -> int:
    frame, adaptation = state.frame, state.adaptation
    if frame.code:
        return Pause.FAULT.value
    if not frame.learning:
        return Pause.FROZEN.value
    if frame.saving:
        return Pause.SAVING.value
    if not state.validator.is_accepted:
        return Pause.BAD_READING.value
    return adaptation.hold_off_cause if adaptation.hold_off > 0 else adaptation.pause


@kernel(inline=True)
def _run_tick(state: State, began: int) -> None:
    frame, validator, limiter, commands = state.frame, state.validator, state.limiter, state.commands
    if frame.reset_requested:
        frame.code = Code.OK.value
        restart_validator(validator)
        _restart_command(state)
    if not frame.has_dt:
        frame.dt = validator.period
    if not frame.has_feedforward:
        fill_vector(frame.feedforward, 0.0)
    advance_reference(state.reference, commands, state.impedance, frame)
    _validate_inputs(state)
    take_applied_torque(limiter, validator, frame)
    if commands.payload_pending and not frame.saving:
        if announce_payload(
            state.adaptation.tracker,
            state.learner,
            commands.payload_mass,
            commands.payload_center,
            commands.has_payload_center != 0,
        ):
            restart_adaptation(state.adaptation, frame)  # The filter still holds the old payload's torque.
        state.has_taken_payload = 1
    has_sample, replay_count = False, 0
    if not frame.code:
        compute_feedback(
            state.impedance, validator.q, validator.error, validator.velocity_error, state.spring, frame.feedback
        )
        has_sample = _update_estimators(state)
    if frame.code:
        compute_stop_torque(state.stop, validator, state.learner, frame, state.reference_filter.qd)
        limit_command(limiter, frame, state.stop.feedforward)
    else:
        _recall_torque(state)
        track_feedforward(state.stop, limiter, frame, validator.period)
        if limit_command(limiter, frame, frame.feedforward):
            hold_off_learning(state.adaptation, Pause.SATURATED)
        if not frame.saving:
            replay_count = _update_learner(state, began, has_sample)
    if not frame.saving:
        frame.payload_mass = reconcile_payload_mass(state.adaptation.tracker, state.learner.payloads)
    frame.replay_count = replay_count
    frame.pause = _get_pause(state)
    state.pause_counts[frame.pause] += 1


@kernel(inline=True)
def _clear_inputs(state: State) -> None:
    commands = state.commands
    is_deferred = commands.payload_pending and not state.has_taken_payload  # by a save in progress
    state.has_taken_payload = 0
    finish_commands(state.reference, commands, state.frame)
    commands.payload_pending = is_deferred
    clear_flags(state.frame)


@kernel
def step(arena: Bytes, q: Array, qd: Array, q_ref: Array, qd_ref: Array, qdd_ref: Array, tau: Array) -> int:
    """Write the command into `tau`, and learn. Optional inputs are put in the frame beforehand.

    Empty `q_ref`, `qd_ref` and `qdd_ref` select the internal reference.
    """
    began = now_ns()
    state = State(arena)
    frame = state.frame
    joints = len(frame.q)
    reference_length = joints if len(q_ref) else 0
    if not (len(q) == len(qd) == len(tau) == joints and len(q_ref) == len(qd_ref) == len(qdd_ref) == reference_length):
        return Code.WRONG_LENGTH.value
    for joint in range(joints):
        frame.q[joint], frame.qd[joint] = q[joint], qd[joint]
    for joint in range(reference_length):
        frame.q_ref[joint], frame.qd_ref[joint], frame.qdd_ref[joint] = q_ref[joint], qd_ref[joint], qdd_ref[joint]
    frame.has_reference = reference_length > 0
    _run_tick(state, began)
    for joint in range(joints):
        tau[joint] = frame.command[joint]
    if state.recorder:
        record_tick(RingBuffer(state.recorder), frame, state.commands, began, state.validator.period)
    _clear_inputs(state)
    count_tick(state.timing, now_ns() - began)
    return frame.code
