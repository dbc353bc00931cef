"""An excitation trajectory, for identifying the rigid-body parameters and training the tiles.

Each joint moves back and forth independently, in half-cosine strokes of varied length and speed. Independent joints
decorrelate the regressor's columns, and the strokes cover each joint's range in both directions at many speeds, which
the tiles and the friction terms need. Samples of the strokes are the control points of a uniform quintic B-spline.
A B-spline and its derivatives lie in the convex hull of the control points and their differences (de Boor, "A
Practical Guide to Splines", ch. XI), so the smoothed curve keeps every bound.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.interpolate import BSpline

from cmacrt.errors import InputError
from cmacrt.trajectory.transitions import Array, Trajectory

MIN_DURATION_S, MAX_DURATION_S = 1.0, 3600.0
_KNOT_SPACING_S = 0.05
_DEGREE = 5
_MIN_SPEED_RATIO = 0.2  # of max_velocity: the peak speed of the slowest stroke
_FULL_STROKE_PROBABILITY = 0.4  # of a stroke that ends at the range's limit
_MIN_STROKE_RATIO = 0.25  # of the distance to that limit
# The additive recurrence with these steps has low discrepancy in two dimensions (powers of the plastic number).
_SEQUENCE_STEPS = 1.324717957244746 ** np.array([-1.0, -2.0])


@dataclass(frozen=True)
class MotionBounds:
    """Each field is (joints,), in rad or m, and s. A joint with a zero among its last three stays at `center`."""

    center: Array
    reach: Array  # the largest distance from `center`
    max_velocity: Array
    max_acceleration: Array


def _sample_strokes(bounds: MotionBounds, joint: int, times: Array, rng: np.random.Generator) -> Array:
    """One joint's offset from its center at `times`. It is at rest at 0 at the first time and the last."""
    reach, max_velocity = bounds.reach[joint], bounds.max_velocity[joint]
    max_acceleration = bounds.max_acceleration[joint]
    if min(reach, max_velocity, max_acceleration) <= 0:
        return np.zeros_like(times)

    def compute_stroke_time(distance: float, speed: float) -> float:
        return math.pi * max(abs(distance) / (2 * speed), math.sqrt(abs(distance) / (2 * max_acceleration)))

    # A short duration leaves no time for the whole range.
    stroke_s = times[-1] / (3 * math.pi)
    reach = min(reach, 2 * max_velocity * stroke_s, 2 * max_acceleration * stroke_s**2)
    reversal_times, positions = [0.0], [0.0]
    direction, samples = int(rng.choice([-1, 1])), {sign: rng.random(2) for sign in (-1, 1)}
    while True:
        samples[direction] = length_sample, speed_sample = (samples[direction] + _SEQUENCE_STEPS) % 1
        length_ratio = np.interp(length_sample, [0, 1 - _FULL_STROKE_PROBABILITY], [_MIN_STROKE_RATIO, 1])
        distance = length_ratio * (direction * reach - positions[-1])
        speed = max_velocity * np.interp(speed_sample, [0, 1], [_MIN_SPEED_RATIO, 1])
        available_s = times[-1] - reversal_times[-1] - compute_stroke_time(positions[-1] + distance, max_velocity)
        shortest_s = max(compute_stroke_time(distance, max_velocity), 2 * _KNOT_SPACING_S)
        if shortest_s >= available_s:
            break
        duration_s = max(compute_stroke_time(distance, speed), shortest_s)
        reversal_times.append(reversal_times[-1] + min(duration_s, (shortest_s + available_s) / 2))
        positions.append(positions[-1] + distance)
        direction = -direction
    waypoints = np.array([*positions, 0.0])
    progress = np.interp(times, [*reversal_times, times[-1]], np.arange(len(waypoints)))
    stroke = np.minimum(progress.astype(int), len(waypoints) - 2)
    return waypoints[stroke] + np.diff(waypoints)[stroke] * (1 - np.cos(np.pi * (progress - stroke))) / 2


def make_excitation(bounds: MotionBounds, duration_s: float, seed: int = 0) -> Trajectory:
    """A trajectory within `bounds` that starts and ends at rest at their center. Seeds give independent ones."""
    if not MIN_DURATION_S <= duration_s <= MAX_DURATION_S:
        raise InputError(f"the duration is {duration_s:g} s, but must be {MIN_DURATION_S:g} to {MAX_DURATION_S:g} s")
    knots = np.linspace(0, duration_s, round(duration_s / _KNOT_SPACING_S) + 1)
    spacing, rng = knots[1], np.random.default_rng(seed)
    # Repeating the first and last control points puts both ends at rest.
    times = knots[: len(knots) - _DEGREE + 1]
    offsets = [_sample_strokes(bounds, joint, times, rng) for joint in range(len(bounds.center))]
    control_points = bounds.center + np.pad(np.transpose(offsets), [(_DEGREE - 1,) * 2, (0, 0)])
    spline = BSpline(spacing * np.arange(-_DEGREE, len(control_points) + 1), control_points, _DEGREE)

    def evaluate(times: Array) -> Array:
        times = np.clip(times, 0, duration_s)
        return np.stack([spline(times, order) for order in range(3)], axis=1)

    return Trajectory(evaluate, duration_s)
