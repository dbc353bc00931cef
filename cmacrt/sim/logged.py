"""A logged trajectory as a motion: smoothed, resampled, and closed into a cycle."""

import re
from itertools import pairwise

import numpy as np
from scipy.interpolate import BPoly, make_interp_spline

from cmacrt.config import Config
from cmacrt.errors import InputError
from cmacrt.logs.log import Log
from cmacrt.logs.read import read_log
from cmacrt.logs.smoothing import Smoother, find_segments
from cmacrt.sim.curves import MINIMUM_JERK_PEAK_SPEED, Array, Curve, round_to_ticks

_BRAKE_S = 0.25
_KNOTS_PER_PERIOD = 12  # at the smoothing frequency
_MIN_ROWS = 6  # for a quintic spline


def _read_motion_log(config: Config) -> Log:
    spec = config.motion
    options = {
        name: getattr(spec, f"log_{name}") for name in ("rate", "degrees", "topic", "columns", "time_unit", "episodes")
    }
    try:
        return read_log(spec.log_paths, joints=spec.log_joints or config.robot.joints, signals=("q",), **options)
    except InputError as error:  # The reader names command-line options; here they are config keys.
        message = re.sub(r"--(rate|degrees|topic|columns|joints|time-unit|episodes)\b", r"motion.log_\1", str(error))
        message = message.replace("--radians", "motion.log_degrees=false").replace("log_time-unit", "log_time_unit")
        message = re.sub(r"or rename them there.*", "which gives the log's name for each of robot.joints", message)
        raise InputError(f"motion.log: {message}") from None


def _smooth_segment(time: Array, q: Array, cutoff_hz: float) -> tuple[Array, Array]:
    """Return knot times (knots,), and position, velocity and acceleration (knots, 3, joints), for rows with no gap."""
    count = int(np.clip((time[-1] - time[0]) * cutoff_hz * _KNOTS_PER_PERIOD, _MIN_ROWS, len(time)))
    knots = np.linspace(time[0], time[-1], count)
    spline = make_interp_spline(knots, Smoother(time, cutoff_hz, at=knots)(q), k=5)
    return knots, np.stack([spline(knots, order) for order in range(3)], axis=1)


def _compute_rest_state(state: Array, duration_s: float) -> Array:
    """Return the state (3, joints) after braking for `duration_s`, or if it is negative, before accelerating."""
    return np.outer([1, 0, 0], state[0] + state[1] * duration_s / 2)


def _make_quintic_spline(knots: Array, states: Array) -> BPoly:
    """Return the Hermite spline through `states`, from its Bernstein control points."""
    step = np.diff(knots)[:, None]
    (q0, v0, a0), (q1, v1, a1) = states[:-1].swapaxes(0, 1), states[1:].swapaxes(0, 1)
    start_points = [q0, q0 + v0 * step / 5, q0 + 2 * v0 * step / 5 + a0 * step**2 / 20]
    end_points = [q1 - 2 * v1 * step / 5 + a1 * step**2 / 20, q1 - v1 * step / 5, q1]
    return BPoly(np.array(start_points + end_points), knots)


def make_logged_curve(config: Config) -> tuple[Curve, float]:
    """Return the curve and the duration of its cycle, s: the log, then a smooth return to its start."""
    log = _read_motion_log(config)
    time, q = log.elapsed, log.q.copy()
    is_continuous = np.array(config.robot.joint_types) == "continuous"
    q[:, is_continuous] = np.unwrap(q[:, is_continuous], axis=0)
    row_slices = [rows for rows in find_segments(time) if rows.stop - rows.start >= _MIN_ROWS]
    if not row_slices or not np.isfinite(q).all():
        raise InputError(f"motion.log: {log.source} needs {_MIN_ROWS} consecutive rows with every joint's position")
    segments = [_smooth_segment(time[rows], q[rows], config.motion.smooth_hz) for rows in row_slices]
    first_knots, first_states = segments[0]
    segments.append((np.array([np.inf]), first_states[:1]))  # the return, as a segment after a long gap
    knots, states = [first_knots - first_knots[0]], [first_states]
    for (previous_knots, _), (next_knots, next_states) in pairwise(segments):
        end_s, gap_s = knots[-1][-1], next_knots[0] - previous_knots[-1]
        if gap_s > 2 * _BRAKE_S:  # too long to interpolate: brake, move to the next segment, and accelerate
            rests = _compute_rest_state(states[-1][-1], _BRAKE_S), _compute_rest_state(next_states[0], -_BRAKE_S)
            min_move_s = (np.abs(rests[1][0] - rests[0][0]) / config.robot.max_velocity).max()
            move_s = max(1.0, 2 * MINIMUM_JERK_PEAK_SPEED * min_move_s)
            knots.append(end_s + _BRAKE_S + np.array([0, move_s]))
            states.append(np.array(rests))
            gap_s = move_s + 2 * _BRAKE_S
        knots.append(end_s + gap_s + (next_knots - next_knots[0] if len(next_knots) > 1 else np.zeros(1)))
        states.append(next_states)
    knot_times = np.concatenate(knots)
    cycle_s = round_to_ticks(knot_times[-1], config.controller.rate_hz)
    position = _make_quintic_spline(knot_times * (cycle_s / knot_times[-1]), np.concatenate(states))
    splines = [position, position.derivative(), position.derivative(2)]
    return lambda times: np.stack([spline(times % cycle_s) for spline in splines], axis=1), cycle_s
