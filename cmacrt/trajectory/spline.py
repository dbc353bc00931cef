"""A quintic smoothing spline from the reference's present state through the points of a chunk.

It minimizes  sum_i w_i (p(t_i) - y_i)² + integral of jerk²,  with w_i = interval_i / smoothing_s⁶. That is a
linear-quadratic tracking problem for a triple integrator. `fit_spline` runs its Riccati recursion backwards, which
gives the optimal state at each knot as an affine function of the state at the previous knot. The last knot is free, so
that a chunk which is replaced before its end is not distorted by a stop that never happens.

A knot's influence decays as exp(-t / (2 smoothing_s)), and by more than half per knot where knots are sparse. Dense
points are averaged into knots, so a receding horizon of a fixed knot count gives the same path in bounded time.
"""

import numpy as np

from cmacrt.compiler.arena import Block, Cube, Fixed, Matrix, Plan, Vector
from cmacrt.compiler.jit import kernel
from cmacrt.trajectory.limiter import MotionState, integrate_jerk
from cmacrt.trajectory.motion import MAX_POINT_COUNT, MIN_INTERVAL_S, compute_overlap_start

_CAPACITY = MAX_POINT_COUNT + 200  # with the points that remain of earlier chunks
_LOOKAHEAD = 64  # knots: the least horizon, and the distance between fits
_WINDOW = 2 * _LOOKAHEAD
MIN_KNOT_SPACING = 0.25  # of smoothing_s
_MAX_WEIGHT_INTERVAL_S = 0.1  # A larger weight would only cost precision.

Triple = tuple[float, float, float]
Rows = tuple[Triple, Triple, Triple]  # a 3 x 3 matrix


class Spline(Block):
    smoothing_s: Fixed[float]
    point_count: int
    index: int  # of the knot at which the current segment ends
    monotonic_index: Vector[np.int64]  # (joints,): the points from this index on are monotonic
    final_direction: Vector[np.float64]  # (joints,): the sign of that last motion
    gradients: Fixed[Matrix[np.float64]]  # (joints, 3): workspace for the linear term of the cost-to-go
    times: Vector[np.float64]  # s from the start of the spline
    positions: Matrix[np.float64]  # (points, joints)
    transitions: Cube[np.float64]  # (_WINDOW, 3, 3), by knot index modulo _WINDOW
    offsets: Cube[np.float64]  # (_WINDOW, joints, 3)

    def limits(self) -> dict[str, tuple[float, float]]:
        return {"point_count": (0, _CAPACITY), "index": (0, _CAPACITY - 1)}


def plan_spline(joint_count: int, smoothing_s: float) -> Plan[Spline]:
    return Spline.plan(
        smoothing_s=smoothing_s,
        monotonic_index=joint_count,
        final_direction=joint_count,
        gradients=(joint_count, 3),
        times=_CAPACITY,
        positions=(_CAPACITY, joint_count),
        transitions=(_WINDOW, 3, 3),
        offsets=(_WINDOW, joint_count, 3),
    )


@kernel(inline=True)
def discard_overlapped_knots(spline: Spline, times: Vector[np.float64], now: float) -> None:
    """Keep the future knots that a chunk at `times` does not overlap, and count their times from `now`."""
    overlap_start, first, end = now + compute_overlap_start(times), spline.index, spline.index
    while end < spline.point_count and spline.times[end] <= overlap_start:
        first += spline.times[end] < now + MIN_INTERVAL_S
        end += 1
    kept_count = min(end - first, _CAPACITY - len(times))
    for index in range(kept_count):  # If they do not all fit, they are thinned evenly.
        source = first + (index + 1) * (end - first) // kept_count - 1
        spline.times[index] = spline.times[source] - now
        for joint in range(spline.positions.shape[1]):
            spline.positions[index, joint] = spline.positions[source, joint]
    spline.index, spline.point_count = 0, kept_count


@kernel(inline=True)
def get_interval(spline: Spline, index: int) -> float:
    """The duration of the segment that ends at knot `index`, in s."""
    return max(spline.times[index] - (spline.times[index - 1] if index else 0.0), 0.5 * MIN_INTERVAL_S)


@kernel(inline=True)
def _dot_product(a: Triple, b: Triple) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@kernel(inline=True)
def _cross_product(a: Triple, b: Triple) -> Triple:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@kernel(inline=True)
def _transform_vector(matrix: Rows, vector: Triple) -> Triple:
    return _dot_product(matrix[0], vector), _dot_product(matrix[1], vector), _dot_product(matrix[2], vector)


@kernel(inline=True)
def _multiply_transposed(a: Rows, b: Rows) -> Rows:
    """a bᵀ."""
    return _transform_vector(b, a[0]), _transform_vector(b, a[1]), _transform_vector(b, a[2])


@kernel(inline=True)
def _invert_identity_plus(m: Rows) -> Rows:
    """(I + m)⁻ᵀ, by cofactors, which stay accurate when one row is many orders larger than the others."""
    x, y, z = (m[0][0] + 1, m[0][1], m[0][2]), (m[1][0], m[1][1] + 1, m[1][2]), (m[2][0], m[2][1], m[2][2] + 1)
    cofactors = _cross_product(y, z), _cross_product(z, x), _cross_product(x, y)
    scale = 1 / _dot_product(x, cofactors[0])
    return _multiply_transposed(cofactors, ((scale, 0.0, 0.0), (0.0, scale, 0.0), (0.0, 0.0, scale)))


@kernel(inline=True)
def _transpose_matrix(m: Rows) -> Rows:
    return (m[0][0], m[1][0], m[2][0]), (m[0][1], m[1][1], m[2][1]), (m[0][2], m[1][2], m[2][2])


@kernel(inline=True)
def find_monotonic_tail(spline: Spline, joint: int, start_position: float) -> None:
    index, direction = spline.point_count - 1, 0.0
    while index >= 0:
        step = spline.positions[index, joint] - (spline.positions[index - 1, joint] if index else start_position)
        if step * direction < 0:
            break
        direction = np.sign(step) if step else direction
        index -= 1
    spline.monotonic_index[joint], spline.final_direction[joint] = index, direction


@kernel(inline=True)
def is_fit_due(spline: Spline) -> bool:
    return spline.index == 0 or (spline.index % _LOOKAHEAD == 0 and spline.index + _LOOKAHEAD < spline.point_count)


@kernel(inner=True)
def fit_spline(spline: Spline) -> None:
    """Compute `transitions` and `offsets` for the window that starts at `index`.

    With the cost-to-go xᵀ P x - 2 bᵀ x at a knot, and the transition matrix F and controllability Gramian Q of the
    segment before it: G = (I + P Q)⁻¹, x = Gᵀ F x_previous + Q G b, P_previous = Fᵀ G P F, b_previous = Fᵀ G b.
    """
    gradients, zero = spline.gradients, (0.0, 0.0, 0.0)
    hessian, next_interval, smoothing = (zero, zero, zero), 0.0, spline.smoothing_s**6
    for joint in range(len(gradients)):
        gradients[joint, 0] = gradients[joint, 1] = gradients[joint, 2] = 0.0
    for index in range(min(spline.point_count, spline.index + _WINDOW) - 1, spline.index - 1, -1):
        h, slot = get_interval(spline, index), index % _WINDOW
        weight = min(max(h, next_interval), _MAX_WEIGHT_INTERVAL_S) / smoothing
        hessian = (hessian[0][0] + weight, hessian[0][1], hessian[0][2]), hessian[1], hessian[2]
        h2, h3 = h * h, h * h * h
        gramian = (h3 * h2 / 20, h2 * h2 / 8, h3 / 6), (h2 * h2 / 8, h3 / 3, h2 / 2), (h3 / 6, h2 / 2, h)
        gain_transposed = _invert_identity_plus(_multiply_transposed(hessian, gramian))
        f_transposed = (1.0, 0.0, 0.0), (h, 1.0, 0.0), (0.5 * h2, h, 1.0)
        gain, backward = _transpose_matrix(gain_transposed), _multiply_transposed(f_transposed, gain_transposed)
        for row in range(3):
            for column in range(3):
                spline.transitions[slot, row, column] = gain_transposed[row][column]
        for joint in range(len(gradients)):
            b = gradients[joint]
            gradient = b[0] + weight * spline.positions[index, joint], b[1], b[2]
            offset = spline.offsets[slot, joint]
            offset[0], offset[1], offset[2] = _transform_vector(gramian, _transform_vector(gain, gradient))
            b[0], b[1], b[2] = _transform_vector(backward, gradient)
        hessian = _multiply_transposed(_multiply_transposed(backward, _transpose_matrix(hessian)), f_transposed)
        next_interval = h


@kernel(inline=True)
def compute_knot_state(spline: Spline, joint: int, start: MotionState) -> MotionState:
    """The optimal state at knot `spline.index`, from the state `start` at the previous knot."""
    coasting = integrate_jerk(start, 0.0, get_interval(spline, spline.index))
    m, offset = spline.transitions[spline.index % _WINDOW], spline.offsets[spline.index % _WINDOW, joint]
    return (
        offset[0] + _dot_product((m[0, 0], m[0, 1], m[0, 2]), coasting),
        offset[1] + _dot_product((m[1, 0], m[1, 1], m[1, 2]), coasting),
        offset[2] + _dot_product((m[2, 0], m[2, 1], m[2, 2]), coasting),
    )
