"""Contact detection on the residual r = torque - prediction, which is minus the external torque.

The disturbance observer feeds r back into the command. In free space r is the model's error, whatever the command.
Against a surface r contains the observer's own output, so it grows while the observer is on, and collapses when the
observer is switched off. The states test for both:

    FREE     Samples are learned after the commit delay.
    SUSPECT  r is growing. Samples wait until that ends.
    PROBE    r has saturated the observer, which is now off. If r persists it is the model's error, and is learned.
    CONTACT  r has passed a chi-square gate or collapsed, or the arm is blocked. The observer is off until the arm
             has returned to its reference, and the samples are dropped unless r has behaved as no surface can.
"""

from enum import IntEnum

import numpy as np

from cmacrt.compiler.arena import Block, Fixed, Plan, Vector
from cmacrt.compiler.jit import kernel
from cmacrt.compiler.numerics import TINY, Array, apply_dead_zone, copy_vector, fill_vector, update_average
from cmacrt.estimation.passivity import (
    WorkMonitor,
    has_deflected_arm,
    has_supplied_energy,
    is_friction_change,
    plan_work_monitor,
    restart_work,
    update_work,
)
from cmacrt.estimation.signals import REFERENCE_VELOCITY, SPRING, VELOCITY

GATE = 5.0  # standard deviations
WARNING_GATE = 2.0  # standard deviations
SMOOTHING_TIME_S = 0.04
HOLD_TIME_S = 0.1
NOISE_TIME_S = 1.0
COMMIT_DELAY_S, MAX_COMMIT_DELAY_S = 0.25, 1.0
RETRY_TIME_S = 1.5  # of motion below the gate, after which a contact ends though the arm is still deflected
GROWTH_THRESHOLD, GROWTH_RATIO = 0.5, 1.2  # SUSPECT: chi-square exceeds this ratio times its recent value by so much
SATURATION_RATIO = 0.9  # of the observer's bound
RESPONSE_RATIO = 0.5  # of the expected response to the reference or to the observer, below which there is none
RELEASE_RATIO = 0.3  # of the spring torque at the start of a contact, below which the arm has returned

UNLIMITED_AGE_S = 1e9  # more than any sample's age; a saved file holds only finite numbers
_PROBE_TIME_S = 2 * SMOOTHING_TIME_S
_SETTLING_TIME_S = HOLD_TIME_S + SMOOTHING_TIME_S  # of an impact
_ACCEPTANCE_TIME_S = 2 * HOLD_TIME_S  # to confirm a model error, and again to learn it
_MAX_MODEL_ERROR = 3 * GATE  # standard deviations: a larger residual that persists is a push or a payload


class ContactState(IntEnum):
    FREE = 0
    SUSPECT = 1
    PROBE = 2
    CONTACT = 3


class ContactDetector(Block):
    """Vectors are (joints,), in N m or N. The caller fills the first four before each update."""

    residual: Fixed[Vector[np.float64]]
    dead_zone: Fixed[Vector[np.float64]]  # the torque that a stuck joint's friction may hide
    variance: Fixed[Vector[np.float64]]  # of the model's error
    bound: Fixed[Vector[np.float64]]  # the observer's, in motion
    period: Fixed[float]  # s between samples
    gate: Fixed[float]
    compliances: Fixed[Vector[np.float64]]  # the metric in which torques are compared
    state: int
    is_blocked: int
    is_model_error: int  # The residual has persisted without the observer.
    commit_delay: float  # s: older samples may be learned
    discard_age: float  # s: older samples that are still waiting are to be dropped
    age: float  # s since the loop started
    duration: float  # s since the observer was switched off
    accepted_time: float  # s since a residual was accepted as the model's error
    inside_time: float  # s below the gate
    release_time: float  # s for which the contact seems to have ended, weighted
    free_motion_time: float  # s for which a residual has lasted while the arm followed its reference
    reference_power: float  # W: the spring torque times the reference's velocity, averaged
    arm_power: float  # W: the same with the arm's velocity
    observer_share: float  # of the residual, when the observer was switched off
    min_response: float  # the least multiple of that residual since then
    max_response: float
    max_drop: float  # from its peak, which comes later because the filter delays the observer's torque
    probed_size: float  # of that residual
    direction: Vector[np.float64]  # that residual, and later the spring torque of the contact
    smoothed: Vector[np.float64]  # the residual beyond the dead zone, averaged
    baseline: Vector[np.float64]  # the average of `smoothed`
    noise_variance: Vector[np.float64]  # of the residual about `smoothed`
    work: WorkMonitor

    def limits(self) -> dict[str, tuple[float, float]]:
        timers = "age", "duration", "accepted_time", "inside_time", "release_time", "commit_delay", "discard_age"
        return dict.fromkeys(timers, (0, UNLIMITED_AGE_S)) | {"state": (0, max(ContactState))}


def plan_contact_detector(sample_period: float, initial_noise: Array, stiffness: Array) -> Plan[ContactDetector]:
    joint_count = len(initial_noise)
    names = "residual", "dead_zone", "variance", "bound", "direction", "smoothed", "baseline"
    return ContactDetector.plan(
        period=sample_period,
        gate=GATE,
        compliances=1 / stiffness,
        accepted_time=COMMIT_DELAY_S,
        noise_variance=initial_noise**2,
        work=plan_work_monitor(joint_count),
        **dict.fromkeys(names, joint_count),
    )


@kernel(inline=True)
def is_in_contact(detector: ContactDetector) -> bool:
    return detector.state == ContactState.CONTACT.value


@kernel(inline=True)
def is_beyond_gate(detector: ContactDetector) -> bool:
    """Whether it is in contact, and has passed the gate within the hold time."""
    return is_in_contact(detector) and detector.inside_time < HOLD_TIME_S


@kernel(inline=True)
def is_observer_enabled(detector: ContactDetector) -> bool:
    return detector.state < ContactState.PROBE.value


@kernel(inner=True)
def end_contact(detector: ContactDetector) -> None:
    """Return to FREE with no history, after the model has changed or the signals have restarted."""
    detector.state, detector.is_blocked, detector.duration = ContactState.FREE.value, 0, 0.0
    detector.reference_power = detector.arm_power = detector.free_motion_time = 0.0
    fill_vector(detector.smoothed, 0.0)
    fill_vector(detector.baseline, 0.0)


@kernel(inline=True)
def _begin_contact(detector: ContactDetector) -> None:
    detector.state, detector.discard_age = ContactState.CONTACT.value, 0.0
    detector.release_time = 0.0
    restart_work(detector.work, detector.free_motion_time > 0)


@kernel(inline=True)
def _accept_residual(detector: ContactDetector, max_age: float) -> None:
    """Return to FREE, and let the samples of the last `max_age` s be learned at once."""
    detector.state, detector.accepted_time = ContactState.FREE.value, 0.0
    detector.commit_delay, detector.discard_age = 0.0, max_age


@kernel(inner=True)
def _measure_residual(detector: ContactDetector) -> float:
    square = 0.0
    for joint in range(len(detector.residual)):
        square += detector.compliances[joint] * detector.residual[joint] ** 2
    return square**0.5


@kernel(inner=True)
def _project_torque(detector: ContactDetector, torque: Array) -> float:
    """Return the multiple of `direction` that is nearest to `torque`."""
    product, square = 0.0, TINY
    for joint in range(len(torque)):
        weighted = detector.compliances[joint] * detector.direction[joint]
        product += weighted * torque[joint]
        square += weighted * detector.direction[joint]
    return product / square


@kernel(inline=True)
def _update_statistics(detector: ContactDetector) -> tuple[float, float]:
    """Return the chi-square statistics of the residual and of its average, each less its expected value."""
    instant = smoothed = -float(len(detector.residual))
    for joint in range(len(detector.residual)):
        residual, noise = apply_dead_zone(detector.residual[joint], detector.dead_zone[joint]), detector.noise_variance
        average = update_average(detector.smoothed[joint], residual, detector.period / SMOOTHING_TIME_S)
        detector.smoothed[joint] = average
        detector.baseline[joint] = update_average(detector.baseline[joint], average, detector.period / HOLD_TIME_S)
        variance = detector.variance[joint]
        instant += residual**2 / (variance + noise[joint])
        smoothed += average**2 / (variance + 0.1 * noise[joint])
        # The noise adapts in every state, or too low an estimate would hold the detector in contact for good.
        square = min((residual - average) ** 2, 9 * noise[joint])
        noise[joint] = update_average(noise[joint], square, detector.period / NOISE_TIME_S)
    return instant, smoothed


@kernel(inline=True)
def _update_blocked(detector: ContactDetector, sample: Array, friction: Array) -> bool:
    """Return whether, along a spring torque above its friction, the arm moves much less than its reference."""
    reference_power = arm_power = 0.0
    is_loaded = False
    for joint in range(len(friction)):
        spring = sample[SPRING, joint]
        reference_power += spring * sample[REFERENCE_VELOCITY, joint]
        arm_power += spring * sample[VELOCITY, joint]
        is_loaded |= abs(spring) > friction[joint]
    gain = detector.period / HOLD_TIME_S
    detector.reference_power = update_average(detector.reference_power, abs(reference_power), gain)
    detector.arm_power = update_average(detector.arm_power, abs(arm_power), gain)
    return is_loaded and detector.arm_power < RESPONSE_RATIO * detector.reference_power


@kernel(inline=True)
def _monitor_observer(detector: ContactDetector, observer_torque: Array, is_reference_moving: bool) -> int:
    """Return FREE, SUSPECT or PROBE. However uncertain the model, the residual is measured against the bound."""
    level = baseline = 0.0
    is_large = is_saturated = False
    for joint in range(len(observer_torque)):
        average, bound = detector.smoothed[joint], detector.bound[joint]
        weight = 1 / (min(detector.variance[joint], (bound / GATE) ** 2) + 0.1 * detector.noise_variance[joint])
        level += weight * average**2
        baseline += weight * detector.baseline[joint] ** 2
        is_large |= abs(average) > SATURATION_RATIO * bound
        is_saturated |= min(abs(average), abs(observer_torque[joint])) > SATURATION_RATIO * bound
    was_suspect = detector.state == ContactState.SUSPECT.value
    if not is_reference_moving:  # The observer's bound falls at rest, which ends a growth that has not been explained.
        is_unexplained = was_suspect and level > WARNING_GATE**2 + len(observer_torque)
        return ContactState.PROBE.value if is_unexplained else ContactState.FREE.value
    if is_saturated:
        return ContactState.PROBE.value
    is_growing = level - GROWTH_RATIO * baseline > GROWTH_THRESHOLD / (1 + was_suspect)
    return ContactState.SUSPECT.value if is_large or is_growing else ContactState.FREE.value


@kernel(inline=True)
def _begin_probe(detector: ContactDetector, observer_torque: Array) -> None:
    copy_vector(detector.residual, detector.direction)
    detector.state, detector.duration, detector.is_model_error = ContactState.PROBE.value, 0.0, 0
    detector.observer_share = min(_project_torque(detector, observer_torque), 1.0)
    detector.min_response = detector.max_response = 1.0
    detector.probed_size, detector.max_drop = _measure_residual(detector), 0.0


@kernel(inline=True)
def _update_probe(detector: ContactDetector, sample: Array) -> bool:
    """Return whether the probe has ended. It runs at the start of a CONTACT too."""
    previous = detector.duration - detector.period
    if previous < _PROBE_TIME_S:
        response = _project_torque(detector, detector.residual)
        detector.min_response = min(detector.min_response, response)
        detector.max_response = max(detector.max_response, response)
        detector.max_drop = max(detector.max_drop, detector.max_response - response)
        # The result needs an observer that had carried a good part of the residual. In an impact it has not.
        share, has_ended = detector.observer_share, detector.duration >= _PROBE_TIME_S
        has_persisted = detector.max_drop < RESPONSE_RATIO * share
        # A surface cannot pull. A residual that reverses is the observer's own oscillation, from a wrong inertia.
        has_reversed = detector.min_response < -0.1 and share > RESPONSE_RATIO * detector.max_response
        is_decisive = has_ended and share > RELEASE_RATIO * detector.max_response
        detector.is_model_error = is_decisive and (has_persisted or has_reversed)
        return has_ended
    if previous < _SETTLING_TIME_S:
        copy_vector(sample[SPRING], detector.direction)
    return True


@kernel(inline=True)
def _continue_contact(detector: ContactDetector, sample: Array, is_reference_moving: bool) -> None:
    work, period, is_outside = detector.work, detector.period, detector.inside_time == 0
    update_work(work, sample, detector.residual, detector.variance, period)
    if detector.is_blocked:
        detector.free_motion_time = max(0.0, detector.free_motion_time - 2 * period)
    elif is_outside and is_reference_moving:
        detector.free_motion_time += period
    if detector.duration < HOLD_TIME_S:
        detector.discard_age = 0.0  # An impact is never learned, whatever follows it.
    is_active = has_deflected_arm(work, work.recent_work) or has_supplied_energy(work, work.recent_work)
    if is_active and is_reference_moving and min(detector.inside_time, detector.duration) > _ACCEPTANCE_TIME_S:
        _accept_residual(detector, min(work.active_time, detector.inside_time))
        return
    has_returned = detector.is_model_error != 0 or _project_torque(detector, sample[SPRING]) < RELEASE_RATIO
    if is_outside:
        detector.release_time = 0.0
    elif has_returned and detector.duration > _SETTLING_TIME_S:
        detector.release_time += period
    elif is_reference_moving:
        # A probe multiplies a light force, but adds little to one of the observer's own size: that is retried sooner.
        rate = HOLD_TIME_S / RETRY_TIME_S
        for joint in range(len(detector.bound)):
            rate = max(rate, min((detector.smoothed[joint] / detector.bound[joint]) ** 2, 1.0))
        detector.release_time += period * rate
    if detector.release_time > HOLD_TIME_S:
        if detector.is_model_error:
            _accept_residual(detector, UNLIMITED_AGE_S)
        else:
            detector.state, detector.discard_age = ContactState.FREE.value, 0.0


@kernel(inner=True)
def update_contact(
    detector: ContactDetector,
    sample: Array,
    friction: Array,
    observer_torque: Array,
    is_reference_moving: bool,
    is_starting: bool,
) -> None:
    """Advance the state machine by one sample (channels, joints).

    Args:
        friction: each joint's Coulomb friction.
        is_starting: the model is still taking up the arm's weight, so only the gate applies.
    """
    instant, smoothed = _update_statistics(detector)
    # A probe makes the arm lag, which is no sign of an obstacle.
    may_be_blocked = not is_starting and detector.state != ContactState.PROBE.value
    detector.is_blocked = _update_blocked(detector, sample, friction) and may_be_blocked
    is_outside = max(instant, smoothed) > detector.gate**2 or detector.is_blocked != 0
    detector.inside_time = 0.0 if is_outside else detector.inside_time + detector.period
    detector.age += detector.period
    detector.duration += detector.period
    detector.accepted_time += detector.period
    detector.commit_delay = detector.discard_age = UNLIMITED_AGE_S
    if is_observer_enabled(detector):
        detector.free_motion_time = max(0.0, detector.free_motion_time - detector.period)
        is_monitoring = not is_starting and detector.accepted_time > _ACCEPTANCE_TIME_S
        state = ContactState.FREE.value
        if is_monitoring:
            state = _monitor_observer(detector, observer_torque, is_reference_moving)
        if is_outside or state == ContactState.PROBE.value:
            _begin_probe(detector, observer_torque)
            if is_outside:
                _begin_contact(detector)
        else:
            detector.state, is_suspect = state, state == ContactState.SUSPECT.value
            detector.commit_delay = MAX_COMMIT_DELAY_S if is_suspect else min(COMMIT_DELAY_S, detector.accepted_time)
        return
    has_result = _update_probe(detector, sample)
    # The lag after the probe passes soon. A residual that blocks the arm then, or that lasts long, is external.
    is_obstructed = detector.duration > (_PROBE_TIME_S + _ACCEPTANCE_TIME_S if detector.is_blocked else RETRY_TIME_S)
    is_as_probed = RELEASE_RATIO * _measure_residual(detector) < detector.probed_size  # A contact may follow.
    detector.is_model_error &= smoothed < _MAX_MODEL_ERROR**2 and is_as_probed and not is_obstructed
    if is_in_contact(detector):
        _continue_contact(detector, sample, is_reference_moving)
    elif is_outside or (has_result and not detector.is_model_error):
        _begin_contact(detector)
    elif has_result:
        _accept_residual(detector, UNLIMITED_AGE_S)


@kernel(inner=True)
def is_model_change(detector: ContactDetector, confirmation_time: float) -> bool:
    """Whether the contact has lasted `confirmation_time` s of free motion, and no fixed environment explains it."""
    work = detector.work
    if detector.free_motion_time < confirmation_time:
        return False
    if has_supplied_energy(work, work.peak_recent_work) or is_friction_change(work, detector.variance):
        return True
    # A weight that is carried level does no work after it has deflected the arm, and a surface would dissipate.
    # That takes one unbroken contact: the net work of one that has just begun shows nothing.
    is_lasting = min(detector.free_motion_time, detector.duration) >= 4 * confirmation_time
    return is_lasting and has_deflected_arm(work, work.peak_recent_work)
