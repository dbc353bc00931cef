"""Changes of payload: announced ones, and those that explain a contact."""

import numpy as np

from cmacrt.compiler.arena import Block, Fixed, Plan, Vector
from cmacrt.compiler.jit import kernel
from cmacrt.compiler.numerics import TINY, Array, apply_dead_zone, clamp_symmetric, fill_vector, update_average
from cmacrt.config import Config
from cmacrt.estimation.contact import SMOOTHING_TIME_S, ContactDetector
from cmacrt.estimation.passivity import has_deflected_arm, has_lifted_load
from cmacrt.estimation.payload import (
    MIN_EVIDENCE,
    PayloadEstimator,
    plan_payload_estimator,
    restart_window,
    update_payload,
)
from cmacrt.estimation.signals import MAX_CUTOFF_HZ, TORQUE
from cmacrt.learning.inputs import get_sample_period
from cmacrt.learning.learner import Learner, forget_samples
from cmacrt.learning.payload_models import (
    SLOT_COUNT,
    PayloadModels,
    add_point_mass,
    get_payload_mass,
    select_slot,
    set_bare_tool,
)
from cmacrt.learning.rigid_fit import widen_tool
from cmacrt.learning.sample_queue import clear_queue
from cmacrt.learning.torque_model import predict_torque

_MASS_TOLERANCE = 0.2  # of a change of mass: how well it is known at first
_OFFSET_DEVIATION = 0.04  # of the arm's reach: how well the center of mass is known at first
_MAX_OFFSET = 0.15  # of the arm's reach: the prior's standard deviation of the center of mass
_CONFIRMED_WINDOW_S = 0.3
_MAX_MATCH_RATIO = 0.15  # of the residual's power, for a stored model to explain it


class PayloadTracker(Block):
    rise_time: Fixed[float]  # s: of the signal filter
    reach: Fixed[float]  # m
    is_announced: int  # The payload has not changed since then.
    announced: Vector[np.float64]  # (4,): the mass and its center as last announced
    mismatches: Vector[np.float64]  # (slots,): each stored model's chi-square, averaged over the contact
    estimator: PayloadEstimator


def plan_payload_tracker(config: Config, reach: float) -> Plan[PayloadTracker]:
    rise_time = 0.4 / min(MAX_CUTOFF_HZ, config.controller.rate_hz / 20)
    window_samples = max(3, round(1.5 * rise_time / get_sample_period(config)))
    estimator = plan_payload_estimator(len(config.robot.joints), window_samples, _MAX_OFFSET * reach)
    return PayloadTracker.plan(
        rise_time=rise_time, reach=reach, announced=4, mismatches=SLOT_COUNT, estimator=estimator
    )


@kernel(inline=True)
def restart_tracker(tracker: PayloadTracker) -> None:
    restart_window(tracker.estimator, 0)
    fill_vector(tracker.mismatches, 0.0)


@kernel(inline=True)
def _has_moved_with_load(detector: ContactDetector) -> bool:
    """Whether the external torque has deflected the arm or has been lifted by it, as a weight is."""
    work = detector.work
    return has_deflected_arm(work, work.peak_recent_work) or (has_lifted_load(work) and not detector.is_blocked)


@kernel(inner=True)
def _finish_change(tracker: PayloadTracker, learner: Learner, mass: float) -> None:
    """Let the Kalman filter refine a change of `mass` kg."""
    forget_samples(learner)
    clear_queue(learner.queue)
    tracker.is_announced = 0
    widen_tool(learner.rigid_fit, mass, _MASS_TOLERANCE * abs(mass), _OFFSET_DEVIATION * tracker.reach)


@kernel(inner=True)
def announce_payload(
    tracker: PayloadTracker, learner: Learner, mass: float, center: Array, is_center_known: bool
) -> bool:
    """Replace the payload by `mass` kg at `center` (3,) m in the tool frame. Returns False for a mere repetition."""
    announced = tracker.announced
    if tracker.is_announced and (announced[0], announced[1], announced[2], announced[3]) == (
        mass,
        center[0],
        center[1],
        center[2],
    ):
        return False
    announced[0], announced[1], announced[2], announced[3] = mass, center[0], center[1], center[2]
    released = get_payload_mass(learner.payloads)
    set_bare_tool(learner.payloads, mass > 0)
    add_point_mass(learner.payloads, mass, center[0], center[1], center[2])
    _finish_change(tracker, learner, max(mass, _MASS_TOLERANCE * released))
    if not is_center_known:
        widen_tool(learner.rigid_fit, mass, 0.0, 2 * _MAX_OFFSET * tracker.reach)
    tracker.is_announced = 1
    return True


@kernel(inline=True)
def reconcile_payload_mass(tracker: PayloadTracker, payloads: PayloadModels) -> float:
    """Return the payload's mass in kg. What is learned far beyond an announced mass belongs to the bare tool."""
    if tracker.is_announced and payloads.has_payload:
        announced = clamp_symmetric(tracker.announced[0], 1e6)
        error = payloads.weights[0, 0, 0] - payloads.bare_tool[0] - announced
        payloads.bare_tool[0] += apply_dead_zone(error, 2 * _MASS_TOLERANCE * announced)
    return get_payload_mass(payloads)


@kernel(inline=True)
def _is_plausible(
    estimator: PayloadEstimator, detector: ContactDetector, carried: float, is_reference_moving: bool
) -> bool:
    """Whether a change of mass that fits the residual is to be accepted at once, with `carried` kg in hand."""
    change = estimator.payload.solution[0]
    tolerance = _MASS_TOLERANCE * abs(change)
    if change < 0:
        # A surface that supports the payload looks the same, but does not lift the arm.
        is_release = abs(carried + change) < tolerance
        is_explained = is_release or (carried + change > 0 and estimator.evidence > MIN_EVIDENCE)
        return is_explained and has_deflected_arm(detector.work, detector.work.peak_recent_work)
    # At rest a weight and a downward push differ only in how they begin: a dropped object is constant from the start.
    is_step = is_reference_moving or estimator.window_count == 0
    return is_step and estimator.evidence > MIN_EVIDENCE and _has_moved_with_load(detector)


@kernel(inline=True)
def _estimate_payload(
    tracker: PayloadTracker, learner: Learner, detector: ContactDetector, is_reference_moving: bool, is_change: bool
) -> bool:
    estimator, payloads = tracker.estimator, learner.payloads
    body = learner.model.rigid_body
    if not update_payload(estimator, detector, body.regressor, body.dynamics.tool_jacobian):
        return False
    change, carried = estimator.payload.solution[0], get_payload_mass(payloads)
    if payloads.weights[0, 0, 0] + change < -2 * _MASS_TOLERANCE * abs(change):  # No tool has a negative mass.
        return False
    is_confirmed = is_change and estimator.sample_count * detector.period > _CONFIRMED_WINDOW_S
    if not (is_confirmed or _is_plausible(estimator, detector, carried, is_reference_moving)):
        return False
    if abs(carried + change) < _MASS_TOLERANCE * abs(change):
        set_bare_tool(payloads, False)
        _finish_change(tracker, learner, _MASS_TOLERANCE * carried)
        return True
    if not payloads.has_payload:
        set_bare_tool(payloads, True)
    payloads.has_payload = carried + change > 0  # Otherwise the tool itself has become lighter.
    scale, bound = 1 / (change + TINY), tracker.reach
    moments = estimator.payload.solution
    x, y = clamp_symmetric(scale * moments[1], bound), clamp_symmetric(scale * moments[2], bound)
    add_point_mass(payloads, change, x, y, clamp_symmetric(scale * moments[3], bound))
    _finish_change(tracker, learner, change)
    return True


@kernel(inline=True)
def _match_stored_model(
    tracker: PayloadTracker, learner: Learner, detector: ContactDetector, sample: Array, is_reference_moving: bool
) -> bool:
    payloads, mismatches, best = learner.payloads, tracker.mismatches, learner.payloads.current
    for slot in range(SLOT_COUNT):
        if payloads.ids[slot]:
            predict_torque(learner.model, payloads.weights[slot], learner.prediction)
            mismatch = 0.0
            for joint in range(len(detector.residual)):
                residual = apply_dead_zone(sample[TORQUE, joint] - learner.prediction[joint], detector.dead_zone[joint])
                mismatch += residual**2 / detector.variance[joint]
            mismatches[slot] = update_average(mismatches[slot], mismatch, detector.period / SMOOTHING_TIME_S)
    for slot in range(SLOT_COUNT):
        # At rest a push could pass for any payload, so the arm only returns to an earlier one.
        is_eligible = payloads.ids[slot] > 0 and (
            is_reference_moving or payloads.ids[slot] < payloads.ids[payloads.current]
        )
        if is_eligible and mismatches[slot] < mismatches[best]:
            best = slot
    if detector.duration < 2 * SMOOTHING_TIME_S or mismatches[best] > _MAX_MATCH_RATIO * mismatches[payloads.current]:
        return False
    if best == payloads.current or not _has_moved_with_load(detector):
        return False
    forget_samples(learner)
    clear_queue(learner.queue)
    select_slot(payloads, best)
    return True


@kernel(inner=True)
def track_payload(
    tracker: PayloadTracker,
    learner: Learner,
    detector: ContactDetector,
    sample: Array,
    is_reference_moving: bool,
    is_change: bool,
) -> bool:
    """Test a sample in contact, at which the model has just been evaluated. Returns whether the payload was changed.

    `is_change` says that the residual is already known to be a change of the arm.
    """
    if detector.duration < tracker.rise_time:
        return False
    if learner.model.is_rigid:
        return _estimate_payload(tracker, learner, detector, is_reference_moving, is_change)
    return _match_stored_model(tracker, learner, detector, sample, is_reference_moving)
