"""Turning a motion command into the generator's goal."""

import math

from cmacrt.compiler.jit import kernel
from cmacrt.model.robot_model import FloatArray
from cmacrt.trajectory.generator import Generator, Mode, get_limits, get_state, set_move_limits, stop_generator
from cmacrt.trajectory.inverse_kinematics import solve_pose
from cmacrt.trajectory.limiter import (
    clamp,
)
from cmacrt.trajectory.motion import (
    MIN_INTERVAL_S,
    POSE_SIZE,
    Motion,
    MotionKind,
    copy_motion,
    wrap_angle,
)
from cmacrt.trajectory.segment import (
    evaluate_segment,
    is_feasible,
    set_constant_acceleration,
    set_minimum_jerk,
)
from cmacrt.trajectory.spline import (
    MIN_KNOT_SPACING,
    compute_knot_state,
    discard_overlapped_knots,
    find_monotonic_tail,
    fit_spline,
    get_interval,
    is_fit_due,
)
from cmacrt.trajectory.stream import (
    adapt_time_constant,
    get_horizon,
    predict_state,
    update_estimate,
    update_interval,
)

_ITERATIONS_PER_TICK = 16  # of inverse kinematics; the pose that is being solved is always finished


@kernel(inline=True)
def _normalize_position(generator: Generator, joint: int, position: float, previous: float) -> float:
    """Clamp `position` to the limits. On a continuous joint, take the equivalent angle nearest to `previous`."""
    if generator.is_continuous[joint] and abs(position - previous) > math.pi:
        position = previous + wrap_angle(position - previous)
    return clamp(position, generator.lower[joint], generator.upper[joint])


@kernel(inline=True)
def _receive_target(generator: Generator, target: FloatArray) -> None:
    stream, segment, is_repeated = generator.stream, generator.segment, generator.stream.target_count > 0
    for joint in range(len(generator.position)):
        previous = stream.target[joint] if stream.target_count else generator.position[joint]
        target[joint] = _normalize_position(generator, joint, target[joint], previous)
        is_repeated &= abs(target[joint] - previous) < 1e-12
    if is_repeated:
        stream.is_repeating = 1
        return
    is_resuming = generator.mode == Mode.HOLD and stream.target_count == 2  # after a timeout, in which the goal jumped
    update_interval(stream)
    horizon, previous_duration = get_horizon(stream), segment.duration
    for joint in range(len(generator.position)):
        limits = get_limits(generator.joint_limits, joint)
        segment.duration = previous_duration
        start = get_state(generator, joint) if is_resuming else evaluate_segment(segment, joint, segment.elapsed)
        segment.duration, is_smooth = horizon, update_estimate(stream, joint, target[joint], limits)
        set_minimum_jerk(segment, joint, start, predict_state(stream, joint, horizon), horizon)
        if stream.target_count == 1 or not (is_smooth or is_feasible(segment, joint, limits)):
            set_constant_acceleration(segment, joint, predict_state(stream, joint, 0.0))
    adapt_time_constant(stream)
    generator.mode = Mode.HOLD.value if stream.target_count == 1 else Mode.STREAM.value
    segment.elapsed = stream.age = 0.0
    set_move_limits(generator, True)


@kernel(inner=True)
def start_spline_segment(generator: Generator) -> None:
    """Plan the segment to knot `spline.index`. It ends at rest at the last point and at a repeated one, if feasible."""
    spline, segment, index = generator.spline, generator.segment, generator.spline.index
    previous_duration, duration = segment.duration, get_interval(spline, index)
    if is_fit_due(spline):
        fit_spline(spline)
    for joint in range(len(generator.position)):
        segment.duration = previous_duration
        start = evaluate_segment(segment, joint, previous_duration) if index else get_state(generator, joint)
        segment.duration, position = duration, spline.positions[index, joint]
        is_repeated = index > 0 and position == spline.positions[index - 1, joint]
        if is_repeated or position == spline.positions[min(index + 1, spline.point_count - 1), joint]:
            set_minimum_jerk(segment, joint, start, (position, 0.0, 0.0), duration)
            if is_feasible(segment, joint, get_limits(generator.joint_limits, joint)):
                continue
        set_minimum_jerk(segment, joint, start, compute_knot_state(spline, joint, start), duration)


@kernel(inline=True)
def _update_mean(mean: float, value: float, gain: float) -> float:
    """Exact for the first value and for equal values, so that a repeated waypoint stays one."""
    return value if gain == 1 else mean + gain * (value - mean)


@kernel(inline=True)
def _append_knots(generator: Generator, motion: Motion) -> None:
    """Add the future points of `motion`. Points closer than the knot spacing are averaged, except the last."""
    spline, previous, points = generator.spline, generator.target, motion.points
    times, positions, knot = spline.times, spline.positions, spline.point_count - 1
    for joint in range(len(previous)):
        previous[joint] = positions[knot, joint] if knot >= 0 else generator.position[joint]
    merge_end, merged_count = -math.inf, 0
    for source in range(motion.point_count):
        time, is_last = points[source, 0], source == motion.point_count - 1
        if time < MIN_INTERVAL_S and not is_last:
            continue
        if is_last or time >= merge_end:
            knot, merge_end, merged_count = knot + 1, time + MIN_KNOT_SPACING * spline.smoothing_s, 0
        merged_count += 1
        gain = 1 / merged_count
        times[knot] = _update_mean(times[knot], max(time, MIN_INTERVAL_S), gain)
        for joint in range(len(previous)):
            position = previous[joint] = _normalize_position(
                generator, joint, points[source, 1 + joint], previous[joint]
            )
            positions[knot, joint] = _update_mean(positions[knot, joint], position, gain)
    spline.point_count = knot + 1


@kernel(inline=True)
def _receive_trajectory(generator: Generator, motion: Motion) -> None:
    spline, segment = generator.spline, generator.segment
    if generator.mode != Mode.TRAJECTORY:
        spline.index = spline.point_count = 0
    now = spline.times[spline.index] - segment.duration + segment.elapsed
    discard_overlapped_knots(spline, motion.points[: motion.point_count, 0], now)
    _append_knots(generator, motion)
    for joint in range(len(generator.position)):
        find_monotonic_tail(spline, joint, generator.position[joint])
    generator.mode, generator.stream.target_count, segment.elapsed = Mode.TRAJECTORY.value, 0, 0.0
    start_spline_segment(generator)
    set_move_limits(generator, False)


@kernel(inner=True)
def _receive_positions(generator: Generator, motion: Motion) -> None:
    """`motion` holds joint positions, whatever its kind."""
    if motion.kind == MotionKind.TARGET or motion.kind == MotionKind.POSE_TARGET:
        target = generator.target
        for joint in range(len(target)):
            target[joint] = motion.points[0, 1 + joint]
        _receive_target(generator, target)
    else:
        _receive_trajectory(generator, motion)


@kernel(inner=True)
def _finish_poses(generator: Generator) -> None:
    """Pass on the poses that have been solved."""
    poses = generator.poses
    poses.point_count = generator.solved_count
    for index in range(poses.point_count):
        poses.points[index, 0] -= generator.pose_age
    if poses.point_count:
        _receive_positions(generator, poses)
    poses.kind = MotionKind.NONE.value


@kernel(inline=True)
def _receive_poses(generator: Generator, motion: Motion) -> None:
    solver, is_target = generator.solver, motion.kind == MotionKind.POSE_TARGET
    is_streaming = is_target and generator.follows_poses != 0 and generator.stream.target_count > 0
    is_repeated = is_streaming and generator.last_pose[POSE_SIZE] == motion.has_orientation
    generator.last_pose[POSE_SIZE] = motion.has_orientation
    for index in range(POSE_SIZE):
        is_repeated &= generator.last_pose[index] == motion.points[0, 1 + index]
        generator.last_pose[index] = motion.points[0, 1 + index]
    if is_repeated:
        generator.stream.is_repeating = 1
        return
    for joint in range(len(solver.q)):
        if not is_streaming:
            solver.q[joint] = generator.position[joint]
        if not generator.follows_poses:
            solver.posture[joint] = generator.position[joint]
    copy_motion(motion, generator.poses)
    generator.follows_poses, generator.solved_count, generator.pose_age = 1, 0, 0.0


@kernel(inline=True)
def _solve_poses(generator: Generator) -> None:
    """Replace poses by joint positions. A long chunk takes several ticks, during which the old goal stays."""
    poses, solver, iteration_count = generator.poses, generator.solver, 0
    while generator.solved_count < poses.point_count and iteration_count < _ITERATIONS_PER_TICK:
        point = poses.points[generator.solved_count, 1:]
        iteration_count += solve_pose(solver, point, poses.has_orientation != 0)
        for joint in range(len(solver.q)):
            point[joint] = solver.q[joint]
        generator.solved_count += 1
    if generator.solved_count >= poses.point_count:
        _finish_poses(generator)


@kernel(inline=True)
def receive_motion(generator: Generator, motion: Motion) -> None:
    """Take over `motion`, if there is one. Its times count from the reference's present state."""
    if motion.kind == MotionKind.STOP:
        stop_generator(generator)
    elif motion.kind == MotionKind.TARGET or motion.kind == MotionKind.TRAJECTORY:
        generator.poses.kind, generator.follows_poses = MotionKind.NONE.value, 0
        _receive_positions(generator, motion)
    elif motion.kind:
        if generator.poses.kind:
            _finish_poses(generator)
        _receive_poses(generator, motion)
    if generator.poses.kind:
        _solve_poses(generator)
