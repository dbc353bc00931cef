"""The command delay, and the ratio of the positions' derivative to the reported velocity."""

import numpy as np

from cmacrt.compiler.arena import Block, Fixed, Plan, Vector
from cmacrt.compiler.jit import kernel
from cmacrt.compiler.numerics import update_average
from cmacrt.estimation.contact import ContactDetector
from cmacrt.estimation.signals import (
    MAX_DELAY_TICKS,
    MODEL_TORQUE,
    POSITION,
    REPORTED_VELOCITY,
    SIGN_UNCERTAINTY,
    Signals,
    get_derivative,
)

_MAX_DELAY_S = 0.06
_DELAY_DEVIATION_S = 0.01  # of the prior
_CORRELATION_TIME_S = 0.1  # of the residual
_MEMORY_TIME_S = 20.0
_CLOCK_MEMORY_TIME_S = 5.0


class TimingEstimator(Block):
    max_delay: Fixed[float]  # s
    noise_inflation: Fixed[float]
    delay: float  # s from a command to its effect
    information: float  # 1/s², beyond the prior's
    motion_time: float  # s over which the next two were summed
    velocity_product: float  # the derivative of the position times the velocity, averaged
    velocity_square: float
    mean_slopes: Vector[np.float64]  # (joints,) of the model's torque

    def limits(self) -> dict[str, tuple[float, float]]:
        return {"delay": (0, 2)}


def plan_timing_estimator(period: float, sample_period: float, joint_count: int) -> Plan[TimingEstimator]:
    return TimingEstimator.plan(
        max_delay=min(MAX_DELAY_TICKS * period, max(_MAX_DELAY_S, 2 * period)),
        noise_inflation=max(1.0, _CORRELATION_TIME_S / sample_period),
        delay=period,
        mean_slopes=joint_count,
    )


@kernel(inner=True)
def update_delay(estimator: TimingEstimator, signals: Signals, detector: ContactDetector) -> None:
    """One step of a scalar Kalman filter on r = (true delay - delay) × d torque / dt.

    The model's torque stands in for the command, whose feedback part is correlated with the residual's noise. Both
    sides are high-pass filtered, since a smooth error of the model would pass for a delay.
    """
    gradient = information = 0.0
    for joint in range(len(detector.residual)):
        slope = get_derivative(signals, MODEL_TORQUE, joint)
        mean = update_average(estimator.mean_slopes[joint], slope, detector.period / _CORRELATION_TIME_S)
        estimator.mean_slopes[joint] = mean
        variance = (detector.variance[joint] + detector.noise_variance[joint]) * estimator.noise_inflation
        gradient += (slope - mean) * (detector.residual[joint] - detector.smoothed[joint]) / variance
        information += (slope - mean) ** 2 / variance
    estimator.information = estimator.information * (1 - detector.period / _MEMORY_TIME_S) + information
    delay = estimator.delay + gradient / (abs(estimator.information) + _DELAY_DEVIATION_S**-2)
    estimator.delay = min(delay, estimator.max_delay) if delay > 0 else 0.0


@kernel(inner=True)
def update_clock_ratio(estimator: TimingEstimator, signals: Signals, sample_period: float) -> None:
    product = square = 0.0
    for joint in range(signals.sample.shape[1]):
        if signals.sample[SIGN_UNCERTAINTY, joint] < 0.1:
            scaled = signals.sample[REPORTED_VELOCITY, joint] / signals.slow_speeds[joint] ** 2
            product += scaled * get_derivative(signals, POSITION, joint)
            square += scaled * signals.sample[REPORTED_VELOCITY, joint]
    if square > 0:
        gain = sample_period / _CLOCK_MEMORY_TIME_S
        estimator.velocity_product = update_average(estimator.velocity_product, product, gain)
        estimator.velocity_square = update_average(estimator.velocity_square, square, gain)
        estimator.motion_time += sample_period
