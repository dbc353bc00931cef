"""A bounded disturbance observer: it adds the filtered residual to the command, and remembers nothing.

The output is slow + w (fast - slow), where `fast` is the residual and `slow` its moving average. The weight w, from 0
to 1, follows the least-squares coefficient with which fast - slow predicts the residual one filter delay later. It is 1
if that coefficient is clearly positive, and 0 for the resonance of an elastic joint, which a late correction would
amplify. Where the model lacks the arm's inertia, the fast part integrates the feedback, so w is also limited on a joint
with little damping.

When learning is frozen, the last output is tied to the position at that time, and fades with the distance from it.
So freezing causes no jump, and the frozen torque depends on no later history.
"""

import numpy as np

from cmacrt.compiler.arena import Block, Fixed, Plan, Vector
from cmacrt.compiler.jit import kernel
from cmacrt.compiler.numerics import TINY, Array, clamp_symmetric, update_average

_OUTPUT_TIME_CONSTANT_S = 0.0015
_WEIGHT_TIME_CONSTANT_S = 0.5
_WELL_DAMPED_TIME_S = 0.08  # kd / kp: about four times the observer's delay
_HARMLESS_RATIO = 0.015  # of the bound: a smaller oscillation does not lower the weight
_FADE_DISTANCE = 0.05  # rad, summed over the joints


class Observer(Block):
    output_gain: Fixed[float]
    weight_gain: Fixed[float]
    fade: float  # the factor on `torque` in the last command
    slow_gains: Fixed[Vector[np.float64]]
    max_weights: Fixed[Vector[np.float64]]
    max_steps: Fixed[Vector[np.float64]]  # N m or N per tick
    slow: Vector[np.float64]
    lead: Vector[np.float64]  # fast - slow
    covariance: Vector[np.float64]  # of the delayed lead with the residual
    variance: Vector[np.float64]  # of the delayed lead
    target: Vector[np.float64]
    torque: Vector[np.float64]
    anchor: Vector[np.float64]  # the scaled position at the last tick of learning


def plan_observer(period: float, sample_period: float, damping_times: Array, max_rates: Array) -> Plan[Observer]:
    """`damping_times` (joints,) are kd / kp, in s."""
    vectors = dict.fromkeys(("slow", "lead", "covariance", "variance", "target", "torque", "anchor"), len(max_rates))
    return Observer.plan(
        output_gain=min(1.0, period / _OUTPUT_TIME_CONSTANT_S),
        weight_gain=sample_period / _WEIGHT_TIME_CONSTANT_S,
        slow_gains=sample_period / np.clip(damping_times, 0.1, 0.5),
        max_weights=np.clip(damping_times / _WELL_DAMPED_TIME_S, 0.3, 1.0),
        max_steps=period * max_rates,
        **vectors,
    )


@kernel(inline=True)
def release_observer(observer: Observer) -> None:
    """Let the output fall to 0."""
    for joint in range(len(observer.target)):
        observer.target[joint] = observer.slow[joint] = observer.lead[joint] = 0.0


@kernel(inline=True)
def restart_observer(observer: Observer, learning: bool) -> None:
    release_observer(observer)
    observer.fade = 0.0
    for joint in range(len(observer.torque) if learning else 0):
        observer.torque[joint] = 0.0


@kernel(inline=True)
def update_observer(
    observer: Observer, joint: int, residual: float, delayed_lead: float, bound: float, is_inertia_known: bool
) -> None:
    """Take one joint's residual, and `lead` as the signal filter has delayed it."""
    fast, gain = clamp_symmetric(residual, bound), observer.weight_gain
    covariance = update_average(observer.covariance[joint], (fast - observer.slow[joint]) * delayed_lead, gain)
    variance = update_average(observer.variance[joint], delayed_lead**2, gain)
    slow = update_average(clamp_symmetric(observer.slow[joint], bound), fast, observer.slow_gains[joint])
    observer.covariance[joint], observer.variance[joint] = covariance, variance
    observer.slow[joint], observer.lead[joint] = slow, fast - slow
    harmless = (_HARMLESS_RATIO * bound) ** 2 + TINY
    max_weight = 1.0 if is_inertia_known else observer.max_weights[joint]
    weight = min(max(5 * (covariance + harmless) / (variance + harmless), 0.0), max_weight)
    observer.target[joint] = slow + weight * (fast - slow)


@kernel(inline=True)
def add_observer_torque(observer: Observer, x: Array, learning: bool, torque: Array) -> None:
    """Advance the output by one tick, and add it to `torque`. The first entries of x are the scaled position."""
    distance = 0.0
    for joint in range(len(torque)):
        if learning:
            output = observer.fade * observer.torque[joint]
            step = observer.output_gain * (observer.target[joint] + TINY - output)
            observer.torque[joint] = output + clamp_symmetric(step, observer.max_steps[joint])
            observer.anchor[joint] = x[joint]
        distance += abs(x[joint] - observer.anchor[joint])
    observer.fade = max(0.0, 1 - distance / _FADE_DISTANCE)
    for joint in range(len(torque)):
        torque[joint] += observer.fade * observer.torque[joint]
