"""One tick of the generator: the goal advances, and the reference tracks it within its limits."""

import math

from cmacrt.compiler.jit import kernel
from cmacrt.model.robot_model import FloatArray
from cmacrt.trajectory.generator import Generator, Mode, get_limits, get_state
from cmacrt.trajectory.goals import start_spline_segment
from cmacrt.trajectory.limiter import (
    MotionState,
    approach_goal,
    bound_stop_time,
    clamp,
    compute_stop_position,
    has_limit_margin,
    is_reachable,
    limit_derivatives,
    limit_position,
    limit_stop_position,
)
from cmacrt.trajectory.motion import (
    wrap_angle,
)
from cmacrt.trajectory.segment import (
    evaluate_segment,
    set_constant_acceleration,
)
from cmacrt.trajectory.stream import (
    has_stopped,
)

_ROUGH_HOLD_OFF_S = 0.1
_JUMP_DISTANCE = 2e-3  # rad or m


@kernel(inline=True)
def _compute_stop_bounds(
    generator: Generator, joint: int, state: MotionState, goal: MotionState, q: float, qd: float
) -> tuple[float, float]:
    """Bounds on the stop position: `max_lead` around that of the arm, the end of a chunk, and a stream's goal."""
    lower, upper, limits = -math.inf, math.inf, get_limits(generator.joint_limits, joint)
    lead = wrap_angle(state[0] - q) if generator.is_continuous[joint] else state[0] - q
    qd = clamp(qd, -limits.velocity, limits.velocity)
    stop_time = bound_stop_time(max(abs(qd), abs(state[1])), limits)
    if abs(lead) + abs(state[1] - qd) * stop_time > generator.max_lead[joint]:  # false if a reading is NaN
        stop = compute_stop_position((state[0] - lead, qd, state[2]), limits)
        lower, upper = stop - generator.max_lead[joint], stop + generator.max_lead[joint]
    spline = generator.spline
    if generator.mode == Mode.TRAJECTORY and spline.index > spline.monotonic_index[joint]:
        end = spline.positions[spline.point_count - 1, joint]
        if spline.final_direction[joint] > 0:
            upper = min(upper, end)
        elif spline.final_direction[joint] < 0:
            lower = max(lower, end)
    elif generator.mode == Mode.STREAM and abs(goal[0] - state[0]) > _JUMP_DISTANCE:
        # Noise in the goal's velocity and acceleration must not delay the braking at the end of a jump.
        margin = 2 * (compute_stop_position(goal, limits) - goal[0])
        if goal[0] > state[0]:
            upper = min(upper, goal[0] + max(margin, 0.0))
        else:
            lower = max(lower, goal[0] + min(margin, 0.0))
    return lower, upper


@kernel(inline=True)
def _hold_last_point(generator: Generator) -> None:
    spline = generator.spline
    for joint in range(len(generator.position)):
        is_stream = generator.mode == Mode.STREAM
        position = generator.stream.target[joint] if is_stream else spline.positions[spline.index, joint]
        set_constant_acceleration(generator.segment, joint, (position, 0.0, 0.0))
    generator.mode = Mode.HOLD.value


@kernel(inline=True)
def advance_generator(generator: Generator, q: FloatArray, qd: FloatArray, dt: float) -> None:
    """Advance the reference by `dt` s. The readings `q` and `qd` only keep it from running ahead of the arm."""
    segment, spline, goals = generator.segment, generator.spline, generator.goals
    for joint in range(len(q)):
        goals[joint, 0], goals[joint, 1], goals[joint, 2] = evaluate_segment(segment, joint, segment.elapsed)
    segment.elapsed += dt
    generator.stream.age += dt
    generator.pose_age += dt
    is_trajectory = generator.mode == Mode.TRAJECTORY
    while is_trajectory and segment.elapsed > segment.duration and spline.index + 1 < spline.point_count:
        segment.elapsed -= segment.duration
        spline.index += 1
        start_spline_segment(generator)
    for joint in range(len(q)):
        state, goal = get_state(generator, joint), (goals[joint, 0], goals[joint, 1], goals[joint, 2])
        limits, move_limits = get_limits(generator.joint_limits, joint), get_limits(generator.move_limits, joint)
        result = evaluate_segment(segment, joint, segment.elapsed)
        # Feeding forward an acceleration that the joint cannot follow would make it oscillate.
        has_margin = has_limit_margin(goal, result, move_limits, dt)
        rough_time = generator.rough_time[joint] - dt if has_margin else _ROUGH_HOLD_OFF_S
        generator.rough_time[joint] = max(0.0, rough_time)
        if not is_reachable(state, result, limits, dt):
            goal_jerk = (result[2] - goal[2]) / dt
            if rough_time > 0:
                goal, goal_jerk = (goal[0], goal[1], 0.0), 0.0
            result = approach_goal(state, goal, goal_jerk, move_limits, dt)
        result = limit_derivatives(state, result, limits, dt)
        lower, upper = _compute_stop_bounds(generator, joint, result, goal, q[joint], qd[joint])
        if lower > -math.inf or upper < math.inf:
            result = limit_stop_position(state, result, lower, upper, limits, dt)
        result = limit_position(state, result, generator.lower[joint], generator.upper[joint], limits, dt)
        generator.position[joint], generator.velocity[joint], generator.acceleration[joint] = result
    if (
        segment.elapsed > segment.duration
        if is_trajectory
        else generator.mode == Mode.STREAM and has_stopped(generator.stream)
    ):
        _hold_last_point(generator)
