"""The signal filter, against scipy's Butterworth filter and analytic derivatives."""

import numpy as np
import pytest
from scipy import signal

from cmacrt.compiler.jit import kernel
from cmacrt.estimation import signals as channels
from cmacrt.estimation.signals import Signals, plan_signals, take_sample, update_signals


@kernel
def filter_readings(arena, q, qd, displacements, torques, delay_ticks, samples):
    signals = Signals(arena)
    for tick in range(len(q)):
        update_signals(
            signals, q[tick], qd[tick], displacements[tick], qd[tick], torques[tick], signals.period, delay_ticks
        )
        take_sample(signals)
        for channel in range(samples.shape[1]):
            samples[tick, channel] = signals.sample[channel, 0]


def run_filter(rate, q, qd, torque, delay_ticks=0.0):
    """Return the samples (ticks, channels) of one joint."""
    signals, samples = plan_signals(rate, np.full(1, 0.003)).build(), np.empty((len(q), channels.SIGN_UNCERTAINTY + 1))
    columns = (np.ascontiguousarray(values[:, None]) for values in (q, qd, np.diff(q, prepend=q[0]), torque))
    filter_readings(signals.arena, *columns, delay_ticks, samples)
    return samples


def fit_phasor(times, values, frequency):
    """Return the complex amplitude of the second half of `values`, at `frequency` in rad/s."""
    half = len(times) // 2
    return 2 * np.mean(values[half:] * np.exp(-1j * frequency * times[half:]))


@pytest.mark.parametrize(("rate", "cutoff_hz"), [(250, 12.5), (1000, 20), (4000, 20)])
@pytest.mark.parametrize("frequency_hz", [1, 5, 20, 50])
def test_the_gain_is_that_of_a_third_order_butterworth_filter(rate, cutoff_hz, frequency_hz):
    times, frequency = np.arange(2 * rate) / rate, 2 * np.pi * frequency_hz
    samples = run_filter(rate, 0 * times, 0 * times, np.cos(frequency * times))
    expected = signal.freqs(*signal.butter(3, 2 * np.pi * cutoff_hz, analog=True), [frequency])[1][0]
    gain = abs(fit_phasor(times, samples[:, channels.TORQUE], frequency))
    assert gain == pytest.approx(abs(expected), rel=0.15, abs=0.02)  # The discretization is of first order.


@pytest.mark.parametrize("delay_ticks", [0.0, 3.0, 7.5])
def test_the_acceleration_is_aligned_with_the_delayed_torque_that_caused_it(delay_ticks):
    """On a unit mass, whose torque is commanded `delay_ticks` before the period in which it acts."""
    times, frequency = np.arange(2000) / 1000, 2 * np.pi * 3
    torque = -(frequency**2) * np.sin(frequency * (times + (delay_ticks - 0.5) / 1000))
    samples = run_filter(1000, np.sin(frequency * times), frequency * np.cos(frequency * times), torque, delay_ticks)
    position, velocity, acceleration, filtered_torque = (
        fit_phasor(times, samples[:, channel], frequency)
        for channel in (channels.POSITION, channels.VELOCITY, channels.ACCELERATION, channels.TORQUE)
    )
    expected = np.array([1j * frequency, -(frequency**2), -(frequency**2)]) * position
    np.testing.assert_allclose([velocity, acceleration, filtered_torque], expected, rtol=2e-3)


def test_a_constant_input_has_no_startup_transient():
    samples = run_filter(1000, np.full(100, 2.0), np.zeros(100), np.full(100, -7.0))
    np.testing.assert_allclose(samples[2:, [channels.POSITION, channels.TORQUE]], [[2, -7]] * 98, rtol=1e-9)


def test_clean_positions_reduce_the_noise_of_the_velocity():
    noise = np.random.default_rng(0).normal(0, 0.05, 4000)
    samples = run_filter(1000, np.zeros(4000), noise, np.zeros(4000))[1000:]
    unfused = signal.lfilter(*signal.butter(3, 20, fs=1000), noise)
    assert samples[:, channels.VELOCITY].std() < 0.5 * unfused.std()
