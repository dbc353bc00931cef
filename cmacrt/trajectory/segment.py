"""The goal that the reference tracks: one quintic polynomial per joint."""

import numpy as np

from cmacrt.compiler.arena import Block, Matrix, Plan
from cmacrt.compiler.jit import kernel
from cmacrt.trajectory.limiter import MAX_GOAL_FRACTION, Limits, MotionState, integrate_jerk

_FEASIBILITY_SAMPLE_COUNT = 8


class Segment(Block):
    """After `duration`, the goal continues at constant acceleration."""

    duration: float  # s
    elapsed: float  # s
    coefficients: Matrix[np.float64]  # (joints, 6), of increasing powers of the elapsed time


def plan_segment(joint_count: int) -> Plan[Segment]:
    return Segment.plan(coefficients=(joint_count, 6))


@kernel(inner=True)
def evaluate_segment(segment: Segment, joint: int, elapsed: float) -> MotionState:
    c, t = segment.coefficients[joint], min(elapsed, segment.duration)
    state = (
        c[0] + t * (c[1] + t * (c[2] + t * (c[3] + t * (c[4] + t * c[5])))),
        c[1] + t * (2 * c[2] + t * (3 * c[3] + t * (4 * c[4] + t * 5 * c[5]))),
        2 * c[2] + t * (6 * c[3] + t * (12 * c[4] + t * 20 * c[5])),
    )
    return integrate_jerk(state, 0.0, elapsed - t)


@kernel(inline=True)
def set_constant_acceleration(segment: Segment, joint: int, start: MotionState) -> None:
    c = segment.coefficients[joint]
    c[0], c[1], c[2], c[3], c[4], c[5] = start[0], start[1], 0.5 * start[2], 0.0, 0.0, 0.0


@kernel(inner=True)
def set_minimum_jerk(segment: Segment, joint: int, start: MotionState, end: MotionState, duration: float) -> None:
    """The quintic from `start` to `end`, which minimizes the integral of squared jerk."""
    set_constant_acceleration(segment, joint, start)
    c, coasting, rate = segment.coefficients[joint], integrate_jerk(start, 0.0, duration), 1 / duration
    position = (end[0] - coasting[0]) * rate * rate
    velocity, acceleration = (end[1] - coasting[1]) * rate, end[2] - coasting[2]
    c[3] = (10 * position - 4 * velocity + 0.5 * acceleration) * rate
    c[4] = (-15 * position + 7 * velocity - acceleration) * rate * rate
    c[5] = (6 * position - 3 * velocity + 0.5 * acceleration) * rate * rate * rate


@kernel(inline=True)
def is_feasible(segment: Segment, joint: int, limits: Limits) -> bool:
    """Whether the joint can follow the segment exactly, judged at evenly spaced times."""
    c = segment.coefficients[joint]
    for index in range(_FEASIBILITY_SAMPLE_COUNT + 1):
        t = segment.duration * index / _FEASIBILITY_SAMPLE_COUNT
        _, velocity, acceleration = evaluate_segment(segment, joint, t)
        jerk = 6 * c[3] + t * (24 * c[4] + t * 60 * c[5])
        if not (
            abs(velocity) <= limits.velocity
            and abs(acceleration) <= limits.acceleration
            and abs(jerk) <= MAX_GOAL_FRACTION * limits.jerk
        ):
            return False
    return True
