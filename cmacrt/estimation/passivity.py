"""The work that the external torque does on the arm during a contact.

A fixed environment is passive: it does no net work on the arm, and it cannot resist each joint in both directions
alike. A residual that violates either condition comes from the arm itself.
"""

import numpy as np

from cmacrt.compiler.arena import Block, Matrix, Plan
from cmacrt.compiler.jit import kernel
from cmacrt.compiler.numerics import Array, fill_vector, update_average
from cmacrt.estimation.signals import POSITION_ERROR, SIGN, SPRING, VELOCITY

STORED_WORK_RATIO = 1.5  # the most work that an elastic surface returns, over the spring torque times the error
DEFLECTION_WORK_RATIO = 0.25  # half of the work that deflects a spring, over its torque times the error
_DEVIATIONS = 2.0  # of the model's error, which the tests allow for
_MAX_POWER_MARGIN = 0.15  # of the sum of the joints' absolute powers
_DIRECTION_TIME_S = 1.0


class WorkMonitor(Block):
    """Work is in J."""

    spring_work: float  # the spring torque times the position error
    peak_spring_work: float
    net_work: float  # since the contact began
    recent_work: float  # the cumulative sum (CUSUM) of work beyond the model's uncertainty
    peak_recent_work: float
    active_time: float  # s since `recent_work` was last 0
    directional: Matrix[np.float64]  # (2, joints): the mean residual, for each direction of the joint


def plan_work_monitor(joint_count: int) -> Plan[WorkMonitor]:
    return WorkMonitor.plan(directional=(2, joint_count))


@kernel(inner=True)
def restart_work(work: WorkMonitor, keeps_history: bool) -> None:
    """Begin a contact. With `keeps_history` it is the same residual as in the last one, which has passed through 0."""
    work.net_work = work.recent_work = work.active_time = 0.0
    if not keeps_history:
        work.peak_recent_work = work.peak_spring_work = 0.0
        fill_vector(work.directional[0], 0.0)
        fill_vector(work.directional[1], 0.0)


@kernel(inline=True)
def update_work(work: WorkMonitor, sample: Array, residuals: Array, variances: Array, period: float) -> None:
    """Add `period` s of a sample (channels, joints). `variances` (joints,) are those of the model's error."""
    power = gross_power = uncertainty = spring_work = 0.0
    for joint in range(len(residuals)):
        residual, velocity, sign = residuals[joint], sample[VELOCITY, joint], sample[SIGN, joint]
        power -= residual * velocity
        gross_power += abs(residual * velocity)
        uncertainty += variances[joint] * velocity**2
        spring_work += sample[SPRING, joint] * sample[POSITION_ERROR, joint]
        direction, gain = int(sign < 0), abs(sign) * period / _DIRECTION_TIME_S
        work.directional[direction, joint] = update_average(work.directional[direction, joint], residual, gain)
    work.net_work += power * period
    # Along a surface the joints' powers cancel. If they clearly do not, a wide variance is not to hide that.
    margin = min(_DEVIATIONS * uncertainty**0.5, _MAX_POWER_MARGIN * gross_power)
    work.recent_work = max(0.0, work.recent_work + (power - margin) * period)
    work.active_time = work.active_time + period if work.recent_work > 0 else 0.0
    work.peak_recent_work = max(work.peak_recent_work, work.recent_work)
    work.spring_work, work.peak_spring_work = spring_work, max(work.peak_spring_work, spring_work)


@kernel(inline=True)
def has_deflected_arm(work: WorkMonitor, recent_work: float) -> bool:
    """Whether the external torque has moved the arm from its reference, which a fixed surface cannot do."""
    return min(work.net_work, recent_work) > DEFLECTION_WORK_RATIO * work.spring_work


@kernel(inline=True)
def has_supplied_energy(work: WorkMonitor, recent_work: float) -> bool:
    """Whether `recent_work` is more than an elastic surface could have stored."""
    return recent_work > STORED_WORK_RATIO * work.peak_spring_work


@kernel(inline=True)
def has_lifted_load(work: WorkMonitor) -> bool:
    """Whether the arm has moved against the external torque, further than it is deflected by it."""
    return -work.net_work > work.peak_spring_work


@kernel(inline=True)
def is_friction_change(work: WorkMonitor, variances: Array) -> bool:
    """Whether the residual mostly reverses with each joint's direction."""
    odd = even = 0.0
    for joint in range(len(variances)):
        forward, backward = work.directional[0, joint], work.directional[1, joint]
        odd += (forward - backward) ** 2 / variances[joint]
        even += (forward + backward) ** 2 / variances[joint]
    # Sliding on a surface reverses too, but then its normal force remains as a mean that the noise does not explain.
    return odd > 2 * even and even / 4 < _DEVIATIONS**2 + len(variances)
