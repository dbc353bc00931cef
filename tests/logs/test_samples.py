"""Derived signals, against motions whose derivatives are known."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cmacrt.errors import InputError
from cmacrt.logs.log import Log, Torque
from cmacrt.logs.samples import make_samples, split_samples
from cmacrt.logs.smoothing import Smoother

SPEEDS = np.array([1.0, 2.5])


def make_sine_log(time, signals=("tau",)):
    q = np.sin(np.outer(time, SPEEDS))
    qd, qdd = SPEEDS * np.cos(np.outer(time, SPEEDS)), -(SPEEDS**2) * q
    known = {"qd": qd, "qdd": qdd, "tau": 2 * qdd + qd}
    return Log(("a", "b"), time, q, **{name: known[name] for name in signals})


def assert_derived(log, tolerance):
    samples, expected = make_samples(log), make_sine_log(log.time, ("qd", "qdd"))
    assert len(samples) == len(log)
    assert samples.reliable.mean() > 0.85
    assert np.abs(samples.qd - expected.qd)[samples.reliable].max() < tolerance
    assert np.abs(samples.qdd - expected.qdd)[samples.reliable].max() < 2.5 * tolerance
    assert np.abs(samples.qdd - expected.qdd).max() < 3
    return samples


@pytest.mark.parametrize("signals", [(), ("qd",)])
@pytest.mark.parametrize("jitter", [0, 0.3])
@pytest.mark.parametrize("rate", [10, 30, 500, 5000])
def test_derivatives_at_any_rate(rate, jitter, signals):
    ticks = np.arange(10 * rate) + np.random.default_rng(0).uniform(-jitter, jitter, 10 * rate)
    assert_derived(make_sine_log(ticks / rate, signals), 0.04 if rate == 10 else 0.01)


def test_noise_dropped_rows_and_bursts():
    rng = np.random.default_rng(0)
    ticks = np.flatnonzero(rng.random(10_000) > 0.2)
    for time in (ticks / 1000, (np.arange(10_000) // 4 * 4 + np.arange(10_000) % 4 * 0.01) / 1000):
        log = make_sine_log(time)
        assert_derived(replace(log, q=log.q + rng.normal(0, 1e-5, log.q.shape)), 0.03)


def test_nothing_is_derived_across_a_gap():
    time = np.r_[np.arange(0, 4, 0.01), 5.5, np.arange(7, 11, 0.01)]
    samples = make_samples(make_sine_log(time))
    assert samples.segment_index[[399, 400, 401]].tolist() == [0, 1, 2]
    assert not samples.reliable[395:406].any()
    assert np.isfinite(samples.x).all()
    assert np.array_equal(samples.qdd[:400], make_samples(make_sine_log(time[:400])).qdd)


def test_an_angle_that_wraps():
    time = np.arange(1000) / 100
    samples = make_samples(Log(("turning", "not"), time, np.c_[(3 * time + np.pi) % (2 * np.pi) - np.pi, time / 9]))
    np.testing.assert_allclose(samples.qd[:, 0], 3)
    assert samples.wraps.tolist() == [True, False]


def test_supplied_signals_are_used_as_they_are():
    noise = np.random.default_rng(0).normal(size=(4, 300, 2))
    log = Log(("a", "b"), np.arange(300) / 100, *noise)
    samples = make_samples(log)
    assert np.array_equal(np.hstack([samples.x, samples.tau]), np.hstack(noise))
    assert samples.reliable.all() and samples.derived == ()


@pytest.mark.parametrize(("position_noise", "velocity_noise"), [(1e-5, 0.1), (3e-3, 1e-3)])
def test_derivatives_come_from_the_less_noisy_signal(position_noise, velocity_noise):
    rng, expected = np.random.default_rng(0), make_sine_log(np.arange(2000) / 200, ("qd", "qdd"))
    q, qd = rng.normal(expected.q, position_noise), rng.normal(expected.qd, velocity_noise)
    samples = make_samples(replace(expected, q=q, qd=qd, qdd=None))
    assert np.abs(samples.qd - expected.qd)[samples.reliable].max() < 0.003
    assert np.abs(samples.qdd - expected.qdd)[samples.reliable].max() < 0.06


def test_the_torque_gets_the_same_filter():
    """A vibration at the cutoff is halved in both, so the inertia still comes out right."""
    time = np.arange(2000) / 1000
    q = 0.01 * np.sin(20 * np.pi * time)[:, None]
    log = Log(("a",), time, q, tau=-3 * (20 * np.pi) ** 2 * q)
    samples = make_samples(log)[300:-300]
    np.testing.assert_allclose(samples.tau, 3 * samples.qdd, atol=0.1)
    assert samples.tau.std() == pytest.approx(samples.raw_tau.std() / 2, rel=0.1)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.floats(0.005, 0.012), min_size=4, max_size=80), st.floats(-5, 5))
def test_a_steady_acceleration_is_exact_to_the_ends(steps, acceleration):
    time = np.cumsum(steps)
    at = np.linspace(time[0], time[-1], 17)
    smooth = Smoother(time, at=at)
    for derivative, expected in enumerate([acceleration * at**2 / 2, acceleration * at, acceleration]):
        np.testing.assert_allclose(smooth(acceleration * time**2 / 2, derivative), expected, atol=1e-6)


def test_the_last_fifth_reaches_no_training_sample():
    log = make_sine_log(np.arange(1000) / 100)
    changed = replace(log, q=np.r_[log.q[:800], -log.q[800:]], tau=np.r_[log.tau[:800], 0 * log.tau[800:]])
    (train, test), (other, _) = split_samples([log]), split_samples([changed])
    assert np.array_equal(train.x, other.x) and np.array_equal(train.tau, other.tau)
    assert np.array_equal(test.time, log.time[800:]) and np.array_equal(test.raw_tau, log.tau[800:])


@pytest.mark.parametrize("torque", [None, np.zeros((300, 2))])
def test_the_test_torque_changes_nothing_else(torque):
    log, test = make_sine_log(np.arange(1000) / 100), make_sine_log(np.arange(300) / 100)
    for actual, expected in zip(
        split_samples([log], test), split_samples([log], replace(test, tau=torque)), strict=True
    ):
        assert np.array_equal(actual.x, expected.x) and np.array_equal(actual.reliable, expected.reliable)


def test_joints_are_matched_by_name_across_logs():
    log = make_sine_log(np.arange(500) / 100)
    train, test = split_samples([log, log.select(["b", "a"])], log.select(["B", "A"]))
    assert np.array_equal(train.x[500:], train.x[:500]) and np.array_equal(test.tau, train.tau[:500])
    assert train.segment_index[[499, 500]].tolist() == [0, 1]
    with pytest.raises(InputError, match="no joint named b"):
        split_samples([log], log.select(["a"]))


def test_a_joint_with_no_effort_is_left_out_unless_asked_for():
    log = make_sine_log(np.arange(500) / 100)
    log = replace(log, tau=log.tau * [np.nan, 1])
    train, _ = split_samples([log])
    assert (train.joints, train.notes) == (("b",), ("Joints left out, as they have no effort: a.",))
    with pytest.raises(InputError, match="no effort for a"):
        split_samples([log], joints=["a", "b"])


def test_kinds_of_torque_do_not_mix():
    log = make_sine_log(np.arange(500) / 100)
    measured, current = replace(log, torque=Torque.WITH_GRAVITY), replace(log, torque=Torque.CURRENT)
    assert split_samples([measured], log)[0].torque == Torque.WITH_GRAVITY
    assert split_samples([measured, log])[0].torque == Torque.UNKNOWN
    with pytest.raises(InputError, match="different kinds"):
        split_samples([measured], current)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda log: replace(log, tau=None), "no effort"),
        (lambda log: replace(log, tau=0 * log.tau), "always 0"),
        (lambda log: replace(log, q=1 + 1e-5 * log.q), "never moves"),
        (lambda log: log[:12], "too short"),
        (lambda log: log[:2], "too short"),
    ],
)
def test_nothing_to_learn(change, message):
    with pytest.raises(InputError, match=message):
        split_samples([change(make_sine_log(np.arange(500) / 100))])


def test_testing_on_what_was_learned_is_pointed_out():
    log = make_sine_log(np.arange(500) / 100)
    assert "also learned from" in split_samples([log], log)[0].notes[0]
    assert split_samples([log], log[1:])[0].notes == ()
