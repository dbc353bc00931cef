"""What the tick does with each filtered sample: compute its residual, and decide what may learn from it."""

import math

import numpy as np

from cmacrt.compiler.arena import Block, Fixed, Plan, Vector
from cmacrt.compiler.jit import kernel
from cmacrt.compiler.numerics import Array, apply_dead_zone, clamp_symmetric, fill_vector, update_average
from cmacrt.config import Config
from cmacrt.control.codes import Code, Pause
from cmacrt.control.frame import Frame
from cmacrt.control.limits import Limiter
from cmacrt.control.payloads import PayloadTracker, plan_payload_tracker, restart_tracker, track_payload
from cmacrt.control.validator import Argument, Validator, is_at_limit, raise_fault
from cmacrt.estimation import signals as channels
from cmacrt.estimation.contact import (
    GATE,
    UNLIMITED_AGE_S,
    WARNING_GATE,
    ContactDetector,
    end_contact,
    is_beyond_gate,
    is_in_contact,
    is_model_change,
    is_observer_enabled,
    plan_contact_detector,
    update_contact,
)
from cmacrt.estimation.observer import Observer, plan_observer, release_observer, update_observer
from cmacrt.estimation.passivity import is_friction_change
from cmacrt.estimation.signals import Signals, plan_signals, restart_signals, take_sample, update_signals
from cmacrt.estimation.timing import TimingEstimator, plan_timing_estimator, update_clock_ratio, update_delay
from cmacrt.estimation.wrench import WrenchSolver, plan_wrench_solver, solve_wrench
from cmacrt.learning.coverage import get_unknown_friction
from cmacrt.learning.inputs import (
    SIGN,
    SIGN_WIDTH,
    VELOCITY,
    compute_friction_prior,
    compute_input_scales,
    compute_torque_scales,
    get_sample_period,
    set_joint_inputs,
)
from cmacrt.learning.learner import (
    MAX_TORQUE_RATE,
    RESIDUAL_BLOCK,
    STARTUP_S,
    STUCK_BLOCK,
    TORQUE_BLOCK,
    Learner,
    restart_linear_model,
)
from cmacrt.learning.rigid_body import update_pose
from cmacrt.learning.rigid_prior import estimate_reach
from cmacrt.learning.torque_model import evaluate_model, predict_torque
from cmacrt.model.robot_model import RobotModel

# How long a residual must last in free motion to count as a change of the arm. A rigid-body model has an estimator
# for payloads, and so needs this for little else.
MODEL_FREE_CONFIRMATION_S, RIGID_CONFIRMATION_S = 1.4, 5.0
STANDING_TIME_S = 0.12  # A reference that changes at least this often is moving.
STATIC_FRICTION = 1.2  # over Coulomb friction
HOLDING_FRICTION = 0.8  # the observer's bound at rest, over Coulomb friction: it cannot move a joint
HOLDING_LEAK = 0.9  # so that a stuck joint's observer settles at 9 times the spring torque
MIN_STIFFNESS_RATIO = 0.05  # Below this share of the config's stiffness, a joint is being guided by hand.
_RINGING_TIME_S = 0.05
_KNOWN_VARIANCE = 0.2  # of the squared friction: with a larger predictive variance, the inertia is unknown too
_REPORTED_DEAD_ZONE = 0.7  # of the detector's


class Adaptation(Block):
    """Vectors are (joints,)."""

    confirmation_time: Fixed[float]  # s
    startup_time: Fixed[float]  # s of experience before the observer is monitored
    has_kinematics: Fixed[int]
    pause: int  # of the last sample
    sample_tick: int
    is_new: int  # It has not yet commanded a torque, and its parameters are the prior's.
    measured_weight: float  # Recall is at the reference position plus this share of the deviation from it.
    hold_off: float  # s for which `hold_off_cause` still keeps samples from being learned
    hold_off_cause: int
    discard_age: float  # s: older samples that still wait are to be dropped, as soon as no save is in progress
    max_ringing: Fixed[Vector[np.float64]]
    max_external_torque: Fixed[Vector[np.float64]]
    torque: Fixed[Vector[np.float64]]  # scratch
    residuals: Vector[np.float64]  # of the previous sample
    ringing: Vector[np.float64]  # the mean square of the feedback above the filter's cutoff
    standing_times: Vector[np.float64]  # s since the joint's reference last moved
    limit_times: Vector[np.float64]  # s for which the joint still counts as at a position limit
    signals: Signals
    detector: ContactDetector
    observer: Observer
    timing: TimingEstimator
    tracker: PayloadTracker
    wrench_solver: Fixed[WrenchSolver]

    def limits(self) -> dict[str, tuple[float, float]]:
        return dict.fromkeys(("pause", "hold_off_cause"), (0, max(Pause))) | {"measured_weight": (0, 1)}


def plan_adaptation(config: Config, basis: Config, robot_model: RobotModel | None) -> Plan[Adaptation]:
    controller, joint_count, sample_period = config.controller, len(config.robot.joints), get_sample_period(config)
    period, max_effort, torque_scales = (
        1 / controller.rate_hz,
        np.array(config.robot.max_effort),
        compute_torque_scales(config),
    )
    reach = estimate_reach(robot_model) if robot_model else 1.0
    damping_times = np.divide(controller.kd, np.maximum(controller.kp, 1e-9))
    force = float(np.median(max_effort)) / reach
    return Adaptation.plan(
        confirmation_time=RIGID_CONFIRMATION_S if basis.memory.rigid_body else MODEL_FREE_CONFIRMATION_S,
        startup_time=STARTUP_S,
        discard_age=UNLIMITED_AGE_S,
        has_kinematics=robot_model is not None,
        pause=Pause.SETTLING,
        is_new=1,
        measured_weight=1.0,
        max_external_torque=np.array(controller.max_external_torque or [math.inf] * joint_count),
        hold_off_cause=Pause.SETTLING,
        max_ringing=np.minimum(0.05 * torque_scales, 0.2 * max_effort) ** 2,
        torque=joint_count,
        residuals=joint_count,
        ringing=joint_count,
        standing_times=np.full(joint_count, STANDING_TIME_S),
        limit_times=joint_count,
        signals=plan_signals(controller.rate_hz, SIGN_WIDTH / compute_input_scales(basis)[VELOCITY]),
        detector=plan_contact_detector(sample_period, 0.3 * compute_friction_prior(config), torque_scales),
        observer=plan_observer(period, sample_period, damping_times, MAX_TORQUE_RATE * torque_scales),
        timing=plan_timing_estimator(period, sample_period, joint_count),
        tracker=plan_payload_tracker(config, reach),
        wrench_solver=plan_wrench_solver(force, 0.03 * force * reach),
    )


@kernel(inline=True)
def hold_off_learning(adaptation: Adaptation, cause: Pause) -> None:
    """Learn nothing until the present tick has left the signal filter."""
    adaptation.hold_off, adaptation.hold_off_cause = 4 * adaptation.signals.settling_time, cause.value


@kernel(inner=True)
def restart_adaptation(adaptation: Adaptation, frame: Frame) -> None:
    """Forget the signals' history."""
    restart_signals(adaptation.signals)
    release_observer(adaptation.observer)
    end_contact(adaptation.detector)
    adaptation.pause, adaptation.hold_off, adaptation.discard_age, frame.in_contact = Pause.SETTLING.value, 0.0, 0.0, 0
    fill_vector(adaptation.ringing, 0.0)
    fill_vector(frame.external_torque, 0.0)
    fill_vector(frame.external_wrench, 0.0)


@kernel(inner=True)
def observe_reading(
    adaptation: Adaptation, validator: Validator, limiter: Limiter, frame: Frame, spring: Array, qd_ref: Array
) -> None:
    """Filter a good reading. The limiter and `frame` still hold the previous command."""
    signals, inputs, elapsed = adaptation.signals, adaptation.signals.inputs, validator.elapsed
    for joint in range(len(spring)):
        adaptation.torque[joint] = limiter.held[joint] - clamp_symmetric(
            limiter.held_feedforward[joint], limiter.max_effort[joint]
        )
        reference_velocity = validator.reference_velocity[joint]
        inputs[channels.POSITION_ERROR, joint], inputs[channels.SPRING, joint] = validator.error[joint], spring[joint]
        inputs[channels.FEEDBACK, joint] = frame.feedback[joint]
        inputs[channels.REFERENCE_VELOCITY, joint] = reference_velocity
        inputs[channels.OBSERVER_LEAD, joint] = adaptation.observer.lead[joint]
        is_moving = max(abs(reference_velocity), abs(qd_ref[joint])) > 0.5 * signals.slow_speeds[joint]
        adaptation.standing_times[joint] = 0.0 if is_moving else adaptation.standing_times[joint] + elapsed
        limit_time = (
            8 * signals.settling_time if is_at_limit(validator, joint) else adaptation.limit_times[joint] - elapsed
        )
        adaptation.limit_times[joint] = limit_time
    adaptation.hold_off -= elapsed
    delay_ticks = adaptation.timing.delay / signals.period
    update_signals(signals, frame.q, frame.qd, validator.displacement, qd_ref, adaptation.torque, elapsed, delay_ticks)


@kernel(inline=True)
def check_collision(adaptation: Adaptation, validator: Validator, frame: Frame) -> None:
    """Only what neither friction nor the model's uncertainty can explain counts."""
    detector = adaptation.detector
    for joint in range(len(frame.q)):
        margin = detector.dead_zone[joint] + WARNING_GATE * math.sqrt(detector.variance[joint])
        if abs(detector.residual[joint]) - margin > adaptation.max_external_torque[joint]:
            raise_fault(validator, frame, Code.COLLISION, Argument.Q, joint, -detector.residual[joint])


@kernel(inline=True)
def track_ringing(adaptation: Adaptation, feedback: Array) -> None:
    signals, is_ringing = adaptation.signals, False
    for joint in range(len(feedback)):
        limit = adaptation.max_ringing[joint]
        square = min((feedback[joint] - signals.sample[channels.FEEDBACK, joint]) ** 2, 2 * limit)
        ringing = update_average(adaptation.ringing[joint], square, adaptation.detector.period / _RINGING_TIME_S)
        adaptation.ringing[joint] = ringing
        is_ringing |= ringing > limit
    if is_ringing:
        hold_off_learning(adaptation, Pause.OSCILLATING)


@kernel(inline=True)
def _compute_residuals(adaptation: Adaptation, learner: Learner) -> bool:
    """Fill the detector's inputs for the present sample. Returns whether the reference moves."""
    model, detector, sample = learner.model, adaptation.detector, adaptation.signals.sample
    joint_count, is_reference_moving = len(adaptation.torque), False
    for joint in range(joint_count):
        q, qd = sample[channels.POSITION, joint], sample[channels.VELOCITY, joint]
        set_joint_inputs(model.x, model.scales, joint, q, qd, sample[channels.ACCELERATION, joint])
        model.x[SIGN * joint_count + joint] = sample[channels.SIGN, joint]
    evaluate_model(model, False)
    predict_torque(model, learner.payloads.weights[learner.payloads.current], adaptation.torque)
    for joint in range(joint_count):
        is_on_stop = adaptation.limit_times[joint] > 0  # A stop acts on its own joint only, by an unknown torque.
        detector.residual[joint] = 0.0 if is_on_stop else sample[channels.TORQUE, joint] - adaptation.torque[joint]
        uncertainty = max(0.0, sample[channels.SIGN_UNCERTAINTY, joint])
        friction = learner.friction[joint] * (STATIC_FRICTION + abs(sample[channels.SIGN, joint]))
        detector.dead_zone[joint] = uncertainty * friction
        # Tiles that have not been visited leave what the linear model does.
        variance = (
            learner.residual_variance[joint] + 0.25 * learner.linear_variance[joint] + learner.model_variance[joint]
        )
        prior, sign = learner.friction_prior[joint], sample[channels.SIGN, joint]
        unknown = abs(sign) * prior * get_unknown_friction(learner.coverage, joint, sign)
        detector.variance[joint] = variance + unknown**2
        # The bound covers a reversal of the friction, and lies beyond the gate of a trained model.
        margin = min((GATE + 1) * math.sqrt(variance), 2 * prior)
        detector.bound[joint] = 2 * learner.friction[joint] + 3 * unknown + margin
        is_reference_moving |= adaptation.standing_times[joint] < STANDING_TIME_S
    return is_reference_moving


@kernel(inline=True)
def _report_external_torque(adaptation: Adaptation, learner: Learner, frame: Frame) -> None:
    """A stuck joint's friction hides any torque within the dead zone, so its estimate moves only as far as it must."""
    detector, variances, measured = adaptation.detector, learner.prediction, learner.torque
    external, wrench = frame.external_torque, frame.external_wrench
    lead = frame.in_contact / (adaptation.signals.cutoff * detector.period)  # samples: half of the filter's delay
    for joint in range(len(external)):
        residual, previous = detector.residual[joint], frame.in_contact * external[joint]
        measured[joint] = -residual - lead * (residual - adaptation.residuals[joint])
        adaptation.residuals[joint] = residual
        external[joint] = previous + apply_dead_zone(
            measured[joint] - previous, _REPORTED_DEAD_ZONE * detector.dead_zone[joint]
        )
        variances[joint] = detector.variance[joint] + detector.noise_variance[joint] + detector.dead_zone[joint] ** 2
    if not adaptation.has_kinematics:
        return
    body = learner.model.rigid_body
    if not learner.model.is_rigid:
        update_pose(body, learner.model.x)
    jacobian = body.dynamics.tool_jacobian
    solve_wrench(adaptation.wrench_solver, jacobian, external, variances, wrench)
    for joint in range(len(external) if frame.in_contact else 0):  # The other joints tell what a stuck one hides.
        expected = 0.0
        for row in range(len(wrench)):
            expected += jacobian[row, joint] * wrench[row]
        external[joint] = expected + apply_dead_zone(
            measured[joint] - expected, _REPORTED_DEAD_ZONE * detector.dead_zone[joint]
        )


@kernel(inline=True)
def _drive_observer(
    adaptation: Adaptation, learner: Learner, stiffness_ratios: Array, is_reference_moving: bool
) -> None:
    detector, sample = adaptation.detector, adaptation.signals.sample
    for joint in range(len(stiffness_ratios)):
        residual = detector.residual[joint]
        bound = detector.bound[joint] if is_reference_moving else HOLDING_FRICTION * learner.friction[joint]
        if adaptation.standing_times[joint] >= STANDING_TIME_S:
            residual *= HOLDING_LEAK
        bound *= min(1.0, stiffness_ratios[joint] / (0.2 * MIN_STIFFNESS_RATIO))
        is_inertia_known = (
            learner.model.is_rigid != 0
            or learner.model_variance[joint] < _KNOWN_VARIANCE * learner.friction[joint] ** 2
        )
        update_observer(
            adaptation.observer, joint, residual, sample[channels.OBSERVER_LEAD, joint], bound, is_inertia_known
        )


@kernel(inline=True)
def _store_sample(adaptation: Adaptation, learner: Learner, is_learnable: bool) -> None:
    """Hand the sample to the learner, less the torque that static friction or a stop may have supplied."""
    detector, sample, x = adaptation.detector, adaptation.signals.sample, learner.model.x
    joint_count = len(adaptation.torque)
    for k in range(len(x)):
        learner.sample[k] = x[k]
    for joint in range(joint_count):
        residual, expected = detector.residual[joint], sample[channels.REFERENCE_VELOCITY, joint]
        progress = (
            sample[channels.VELOCITY, joint] * expected / (expected**2 + adaptation.signals.slow_speeds[joint] ** 2)
        )
        if residual * expected < 0 and progress < 0.25:  # A joint that sticks shows only that its friction is no lower.
            residual = apply_dead_zone(residual, 0.5 * detector.dead_zone[joint])
        stuck = sample[channels.SIGN_UNCERTAINTY, joint] * min(1 - 2 * progress, 1.0)
        learner.sample[TORQUE_BLOCK * joint_count + joint] = clamp_symmetric(adaptation.torque[joint] + residual, 1e12)
        learner.sample[RESIDUAL_BLOCK * joint_count + joint] = clamp_symmetric(detector.smoothed[joint], 1e12)
        learner.sample[STUCK_BLOCK * joint_count + joint] = max(clamp_symmetric(stuck, 1.0), 0.0)
    learner.has_sample, learner.is_sample_learnable = 1, is_learnable


@kernel(inline=True)
def _get_pause(adaptation: Adaptation, learner: Learner, is_guided: bool, is_reference_moving: bool) -> int:
    """Return why the sample is not to be learned, apart from a contact."""
    is_moving = has_limit = False
    for joint in range(len(adaptation.torque)):
        has_limit |= adaptation.limit_times[joint] > 0
        is_moving |= adaptation.signals.sample[channels.SIGN_UNCERTAINTY, joint] < 0.5
    if adaptation.hold_off > 0:
        return adaptation.hold_off_cause
    if is_guided:
        return Pause.HAND_GUIDING.value
    if is_reference_moving or (is_moving and learner.experience < 2 * STARTUP_S):
        return Pause.NONE.value
    return Pause.AT_A_JOINT_LIMIT.value if has_limit else Pause.STANDING_STILL.value


@kernel(inline=True)
def _explain_contact(adaptation: Adaptation, learner: Learner, is_reference_moving: bool) -> None:
    """End the contact if a payload or another change of the arm explains it."""
    detector = adaptation.detector
    # The confirmation takes no longer than the controller has learned, or than a warm start counts for.
    learned_time = max(0.0, learner.update_count * learner.frame_time - STARTUP_S, learner.experience - STARTUP_S)
    confirmation_time = min(adaptation.confirmation_time, learned_time)
    is_mature = learner.experience > adaptation.confirmation_time + STARTUP_S
    if detector.age - detector.duration < STANDING_TIME_S:  # The model has been wrong since the loop started.
        confirmation_time = min(confirmation_time, 2 * STARTUP_S)
    is_change, sample = is_model_change(detector, confirmation_time), adaptation.signals.sample
    may_be_tool = is_change and is_mature and not is_friction_change(detector.work, detector.variance)
    if track_payload(adaptation.tracker, learner, detector, sample, is_reference_moving, may_be_tool):
        end_contact(detector)
    elif is_change:
        restart_linear_model(learner, is_mature)
        end_contact(detector)


@kernel(inner=True)
def process_sample(adaptation: Adaptation, learner: Learner, frame: Frame, stiffness_ratios: Array) -> None:
    """Take a sample from the settled filter. While `frame.saving`, no stored field of the learner changes."""
    signals, detector = adaptation.signals, adaptation.detector
    take_sample(signals)
    is_starting = learner.experience <= adaptation.startup_time
    if learner.experience > 2 * STARTUP_S:  # Until then the feedback is rough because the arm is falling.
        track_ringing(adaptation, frame.feedback)
    is_reference_moving, was_in_contact = _compute_residuals(adaptation, learner), is_in_contact(detector)
    observer, applied = adaptation.observer, learner.prediction
    for joint in range(len(applied)):
        applied[joint] = observer.fade * observer.torque[joint]
    update_contact(detector, signals.sample, learner.friction, applied, is_reference_moving, is_starting)
    # At rest, friction can hold a deflection after the contact has ended.
    frame.in_contact = is_in_contact(detector) if is_reference_moving else is_beyond_gate(detector)
    update_clock_ratio(adaptation.timing, signals, detector.period)
    _report_external_torque(adaptation, learner, frame)
    stiffness_ratio = 0.0
    for joint in range(len(stiffness_ratios)):
        stiffness_ratio += stiffness_ratios[joint] / len(stiffness_ratios)
    is_guided, in_contact = stiffness_ratio < MIN_STIFFNESS_RATIO, is_in_contact(detector)
    pause = _get_pause(adaptation, learner, is_guided, is_reference_moving)
    is_disturbed = pause == Pause.SATURATED.value or pause == Pause.OSCILLATING.value
    if not is_observer_enabled(detector) or is_disturbed or is_guided or not frame.learning:
        release_observer(adaptation.observer)
    else:
        _drive_observer(adaptation, learner, stiffness_ratios, is_reference_moving)
        if pause == Pause.NONE.value:
            update_delay(adaptation.timing, signals, detector)
    if in_contact != was_in_contact:
        restart_tracker(adaptation.tracker)
    adaptation.discard_age = min(adaptation.discard_age, 0.0 if is_disturbed else detector.discard_age)
    if not frame.saving:
        _store_sample(adaptation, learner, pause == Pause.NONE.value)
        if is_beyond_gate(detector) and was_in_contact and frame.learning and not is_guided and not is_disturbed:
            _explain_contact(adaptation, learner, is_reference_moving)
    if pause == Pause.NONE.value and is_in_contact(detector):
        pause = Pause.BLOCKED.value if detector.is_blocked else Pause.CONTACT.value
        pause = pause if frame.in_contact else Pause.STANDING_STILL.value
    adaptation.pause = pause
