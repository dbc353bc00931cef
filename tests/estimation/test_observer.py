"""The disturbance observer, on given residuals of one joint."""

import numpy as np
import pytest

from cmacrt.compiler.jit import kernel
from cmacrt.estimation.observer import Observer, add_observer_torque, plan_observer, update_observer

PERIOD, SLOW_TIME_S, FILTER_DELAY_TICKS, MAX_RATE = 0.002, 0.2, 8, 100.0
TIMES = np.arange(2000) * PERIOD


@kernel
def advance_observer(arena, residual, delayed_lead, bound, position, learning, torque):
    observer = Observer(arena)
    if learning:
        update_observer(observer, 0, residual, delayed_lead, bound, True)
    add_observer_torque(observer, position, learning, torque)


def make_observer():
    return plan_observer(PERIOD, PERIOD, np.full(1, SLOW_TIME_S), np.full(1, MAX_RATE)).build()


def run_observer(observer, residuals, bound=2.0):
    leads, torques = [0.0] * FILTER_DELAY_TICKS, np.zeros((len(residuals), 1))
    for residual, torque in zip(residuals, torques, strict=True):
        advance_observer(observer.arena, residual, leads[-FILTER_DELAY_TICKS], bound, np.zeros(1), True, torque)
        leads.append(observer.lead[0])
    return torques[:, 0]


def test_a_slow_residual_is_cancelled():
    residuals = np.sin(2 * np.pi * TIMES)
    np.testing.assert_allclose(run_observer(make_observer(), residuals)[500:], residuals[500:], atol=0.02)


def test_a_resonance_that_the_filter_delays_by_half_a_period_is_only_averaged():
    frequency = np.pi / (FILTER_DELAY_TICKS * PERIOD)
    amplitude = np.abs(run_observer(make_observer(), np.sin(frequency * TIMES))[1000:]).max()
    assert amplitude == pytest.approx(1 / np.hypot(1, frequency * SLOW_TIME_S), rel=0.1)


def test_the_output_keeps_its_bound_and_its_rate_limit_for_any_residual():
    residuals = np.repeat(np.random.default_rng(0).choice([1e300, -1e6, np.inf, np.nan, 0.5], 40), 50)
    torques = run_observer(make_observer(), residuals)
    assert 1.9 < np.abs(torques).max() <= 2 + 1e-12 and np.abs(np.diff(torques)).max() <= MAX_RATE * PERIOD + 1e-12


def test_the_frozen_output_is_a_function_of_position_that_fades_with_distance():
    observer, torques = make_observer(), np.zeros((4, 1))
    last_torque = run_observer(observer, np.ones(500))[-1]
    for position, torque in zip([0, 0.025, 1, 0], torques, strict=True):
        advance_observer(observer.arena, 0.0, 0.0, 2.0, np.full(1, position, float), False, torque)
    np.testing.assert_allclose(torques[:, 0], last_torque * np.array([1, 0.5, 0, 1]))
