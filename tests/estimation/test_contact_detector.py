"""The contact detector's state machine and the payload estimator, on given residuals."""

from itertools import groupby

import numpy as np
import pytest

from cmacrt.compiler.jit import kernel
from cmacrt.estimation import signals as channels
from cmacrt.estimation.contact import (
    COMMIT_DELAY_S,
    GATE,
    HOLD_TIME_S,
    RETRY_TIME_S,
    ContactDetector,
    ContactState,
    is_model_change,
    plan_contact_detector,
    update_contact,
)
from cmacrt.estimation.payload import MIN_EVIDENCE, PayloadEstimator, plan_payload_estimator, update_payload

PERIOD, JOINT_COUNT = 0.004, 6
DEVIATION, FRICTION, STIFFNESS = 0.05, 0.3, 100.0  # N m, N m and N m/rad
BOUND, CONFIRMATION_S = 1.0, 1.0
FIRST_JOINT = np.eye(JOINT_COUNT)[0]


@kernel
def advance_detector(arena, sample, friction, observer_torque, is_reference_moving):
    update_contact(ContactDetector(arena), sample, friction, observer_torque, is_reference_moving, False)
    return is_model_change(ContactDetector(arena), CONFIRMATION_S)


@kernel
def advance_estimator(arena, detector_arena, regressor, jacobian):
    return update_payload(PayloadEstimator(arena), ContactDetector(detector_arena), regressor, jacobian)


class DetectorDriver:
    """Feeds a detector with a residual on its first joint, and Gaussian noise on all."""

    def __init__(self):
        self.detector = plan_contact_detector(PERIOD, *np.outer([DEVIATION, STIFFNESS], np.ones(JOINT_COUNT))).build()
        self.detector.variance[:], self.detector.bound[:] = DEVIATION**2, BOUND
        self.rng, self.has_model_change = np.random.default_rng(0), False

    def run(self, seconds, residual=0.0, velocity=0.5, reference_velocity=None, spring=None):
        """Return whether each sample is in CONTACT. By default the arm follows, deflected by the residual."""
        sample, states = np.zeros((channels.MODEL_TORQUE + 1, JOINT_COUNT)), []
        sample[channels.VELOCITY, 0], sample[channels.SIGN, 0] = velocity, np.sign(velocity)
        sample[channels.REFERENCE_VELOCITY, 0] = velocity if reference_velocity is None else reference_velocity
        sample[channels.SPRING, 0] = residual if spring is None else spring
        sample[channels.POSITION_ERROR] = sample[channels.SPRING] / STIFFNESS
        for _ in range(round(seconds / PERIOD)):
            self.detector.residual[:] = residual * FIRST_JOINT + self.rng.normal(0, DEVIATION, JOINT_COUNT)
            self.advance(sample, 0.0)
            states.append(self.detector.state == ContactState.CONTACT)
        return np.array(states)

    def advance(self, sample, observer_torque, is_reference_moving=True):
        friction, observer = np.full(JOINT_COUNT, FRICTION), observer_torque * FIRST_JOINT
        self.has_model_change |= advance_detector(self.detector.arena, sample, friction, observer, is_reference_moving)

    def run_with_observer(self, seconds, make_residual, is_reference_moving=True):
        """Return each sample's state. `make_residual(time, observer_torque)` closes the observer's loop."""
        sample, states, observer_torque = np.zeros((channels.MODEL_TORQUE + 1, JOINT_COUNT)), [], 0.0
        sample[channels.SPRING, 0] = 0.05
        for time in np.arange(0, seconds, PERIOD):
            self.detector.residual[:] = make_residual(time, observer_torque) * FIRST_JOINT
            self.advance(sample, observer_torque, is_reference_moving)
            is_enabled = self.detector.state < ContactState.PROBE
            observer_torque += 0.3 * (is_enabled * min(self.detector.residual[0], BOUND) - observer_torque)
            states.append(self.detector.state)
        return states


def make_uncertain_driver():
    """Return a driver whose gate is far beyond the observer's bound, as a new controller's is."""
    driver = DetectorDriver()
    driver.detector.variance[:] = (3 * BOUND) ** 2
    return driver


def list_transitions(states):
    return [ContactState(state).name for state, _ in groupby(states)]


def test_a_surface_that_the_gate_misses_is_found_by_the_probe_and_no_sample_of_it_is_approved():
    driver, delays = make_uncertain_driver(), []

    def press_on_surface(time, observer_torque):
        delays.append(driver.detector.commit_delay)
        return observer_torque + 0.05

    states = driver.run_with_observer(1, press_on_surface)
    assert list_transitions(states) == ["FREE", "SUSPECT", "PROBE", "CONTACT"]
    assert all(delay > index * PERIOD for index, delay in enumerate(delays) if index)


def test_a_model_error_beyond_the_observers_bound_persists_in_the_probe_and_is_accepted():
    driver = make_uncertain_driver()
    states = driver.run_with_observer(0.6, lambda time, observer_torque: min(3 * time, 1.2) * BOUND)
    assert list_transitions(states) == ["FREE", "SUSPECT", "PROBE", "FREE"]
    assert driver.detector.commit_delay < COMMIT_DELAY_S


def test_a_model_error_within_the_observers_bound_only_delays_learning():
    states = make_uncertain_driver().run_with_observer(2, lambda time, observer_torque: min(3 * time, 0.7) * BOUND)
    assert list_transitions(states) == ["FREE", "SUSPECT", "FREE"]


@pytest.mark.parametrize(("is_reference_moving", "has_retried"), [(True, True), (False, False)])
def test_a_deflected_arm_stays_in_contact_below_the_gate_until_the_retry_time(is_reference_moving, has_retried):
    driver = make_uncertain_driver()
    driver.run_with_observer(0.6, lambda time, observer_torque: observer_torque + 0.05)
    for seconds, expected in (0.7 * RETRY_TIME_S, False), (0.4 * RETRY_TIME_S, has_retried):
        states = driver.run_with_observer(seconds, lambda time, observer_torque: 0.05, is_reference_moving)
        assert (ContactState.FREE in states) == expected


def test_noise_and_a_residual_within_the_gate_are_no_contact():
    driver = DetectorDriver()
    assert not driver.run(20).any() and not driver.run(2, residual=0.5 * GATE * DEVIATION).any()


@pytest.mark.parametrize(("gates", "max_latency_s"), [(3, PERIOD), (1.4, 0.1)])
def test_a_residual_beyond_the_gate_is_a_contact_until_the_hold_time_after_it(gates, max_latency_s):
    driver = DetectorDriver()
    assert driver.run(1, residual=gates * GATE * DEVIATION)[round(max_latency_s / PERIOD) :].all()
    released = driver.run(1)
    assert HOLD_TIME_S <= released.sum() * PERIOD < 2.5 * HOLD_TIME_S and not released[released.sum() :].any()


def test_a_residual_within_the_dead_zone_is_no_contact():
    driver = DetectorDriver()
    driver.detector.dead_zone[:] = 2.0
    assert not driver.run(1, residual=1.9).any() and driver.run(0.1, residual=3.0).all()


@pytest.mark.parametrize(("spring", "expected"), [(2 * FRICTION, True), (0.5 * FRICTION, False)])
def test_an_arm_that_does_not_follow_is_blocked_once_the_spring_exceeds_the_friction(spring, expected):
    driver = DetectorDriver()
    assert driver.run(0.5, velocity=0, reference_velocity=0.2, spring=spring)[-1] == expected
    assert driver.detector.is_blocked == expected


def test_a_residual_that_only_resists_one_direction_is_never_a_model_change():
    driver = DetectorDriver()
    assert driver.run(10 * CONFIRMATION_S, residual=2.0).all() and not driver.has_model_change


@pytest.mark.parametrize("reverse_residual", [2.0, -2.0], ids=["does_work", "friction"])
def test_a_residual_that_no_fixed_surface_explains_is_a_model_change_after_confirmation(reverse_residual):
    driver = DetectorDriver()
    for repetition in range(4):
        driver.run(0.4 * CONFIRMATION_S, residual=2.0)
        driver.run(0.4 * CONFIRMATION_S, residual=reverse_residual, velocity=-0.5)
        assert repetition > 0 or not driver.has_model_change
    assert driver.has_model_change


def estimate_payload(make_residual):
    """Return the estimator and its last result, after 60 samples with slowly varying regressors (4, joints)."""
    driver, estimator = DetectorDriver(), plan_payload_estimator(JOINT_COUNT, 10, 0.15).build()
    start, slope = driver.rng.normal(0, 4, (2, 4, JOINT_COUNT))
    for fraction in np.linspace(0, 1, 60):
        regressor = (start + fraction * slope).astype(np.float32)
        # The first two moments can mimic most of a horizontal force.
        jacobian = np.vstack([regressor[1:3] + 0.1 * start[2:], regressor[:1]]).astype(np.float32)
        driver.detector.residual[:] = make_residual(regressor, jacobian) + driver.rng.normal(0, DEVIATION, JOINT_COUNT)
        is_explained = advance_estimator(estimator.arena, driver.detector.arena, regressor, jacobian)
    return estimator, is_explained


@pytest.mark.parametrize("mass", [0.2, 3.0, -1.0])
def test_the_payload_estimator_recovers_a_mass_and_its_center(mass):
    parameters = mass * np.array([1, 0.03, -0.05, 0.1])
    estimator, is_explained = estimate_payload(lambda regressor, jacobian: parameters @ regressor)
    assert is_explained and estimator.evidence > MIN_EVIDENCE and estimator.window_count == 0
    np.testing.assert_allclose(estimator.payload.solution, parameters, atol=0.005)


def test_the_payload_estimator_rejects_an_oblique_force():
    estimator, is_explained = estimate_payload(lambda regressor, jacobian: np.array([0, 0.6, 1]) @ jacobian)
    assert not is_explained and estimator.window_count > 3


def test_the_payload_estimator_rejects_a_constant_torque():
    estimator, is_explained = estimate_payload(lambda regressor, jacobian: np.linspace(-3, 2, JOINT_COUNT))
    assert not is_explained and estimator.window_count > 3
