"""A zero-phase low-pass filter, and its derivatives, for signals with uneven stamps and gaps."""

from itertools import pairwise

import numpy as np

from cmacrt.logs.log import Array, compute_max_time_step

CUTOFF_HZ = 10.0  # above an arm's own motion, and below most of the noise that differencing amplifies


def find_segments(time: Array) -> list[slice]:
    """The runs of rows between gaps."""
    steps = np.diff(time)
    gaps = np.flatnonzero(steps > compute_max_time_step(steps)) + 1
    return [slice(int(start), int(stop)) for start, stop in pairwise([0, *gaps, len(time)])]


class _CubicResampler:
    """Lagrange interpolation through the four nearest rows, from `time` to `new_time`."""

    def __init__(self, time: Array, new_time: Array) -> None:
        node_count = min(4, len(time))
        self._first_indices = np.clip(np.searchsorted(time, new_time) - node_count // 2, 0, len(time) - node_count)
        nodes = [time[self._first_indices + node] for node in range(node_count)]
        self._weights = np.ones((node_count, len(new_time)))
        for node in range(node_count):
            for other in set(range(node_count)) - {node}:
                self._weights[node] *= (new_time - nodes[other]) / (nodes[node] - nodes[other])

    def __call__(self, values: Array) -> Array:
        return np.sum(
            [weight * values[node:][self._first_indices] for node, weight in enumerate(self._weights)], axis=0
        )


class Smoother:
    """Filters signals sampled at `time` (rows,), which has no gap, and evaluates them at `at` (by default, `time`).

    The filter is a Blackman-windowed sinc. `cutoff` is in Hz, and is lowered to a quarter of the rate for a slow log.

    Attributes:
        margin: s. Closer than this to an end, the result depends on extrapolation.

    >>> time = np.array([0.0, 0.1, 0.22, 0.3, 0.41, 0.5])
    >>> Smoother(time)(3 * time**2, derivative=2).round(6)
    array([6., 6., 6., 6., 6., 6.])
    """

    def __init__(self, time: Array, cutoff: float = CUTOFF_HZ, at: Array | None = None) -> None:
        grid = np.linspace(time[0], time[-1], len(time))
        self._step = float(grid[1] - grid[0]) if len(time) > 1 else 1.0
        # A cubic through rows that arrived in a burst would oscillate, so only the first of a burst is used.
        self._node_indices = np.flatnonzero(np.diff(time, prepend=-np.inf) > 0.25 * self._step)
        is_uniform = bool(np.abs(time - grid).max() < 1e-6 * self._step)
        self._to_grid = None if is_uniform else _CubicResampler(time[self._node_indices], grid)
        self._from_grid = None if is_uniform and at is None else _CubicResampler(grid, time if at is None else at)

        cycles_per_row = min(cutoff * self._step, 0.25)
        half_width = max(1, min(round(2 / cycles_per_row), 2 * len(time)))
        offsets = np.arange(-half_width, half_width + 1)
        kernel = np.sinc(2 * cycles_per_row * offsets) * np.blackman(len(offsets))
        # Cancel the kernel's second moment, so that a constant acceleration passes unchanged.
        window = np.blackman(len(offsets) + 2)[1:-1]
        kernel -= window * (kernel @ offsets**2) / (window @ offsets**2)
        self._kernel = kernel / kernel.sum() if half_width > 2 else (offsets == 0).astype(float)
        self.margin = half_width * self._step / 2

        # Each end is padded with the parabola that fits its last rows.
        fitted_rows = np.arange(min(len(time), max(half_width // 2, 4)))
        padded_rows, term_count = np.arange(-half_width - 1, 0), min(3, len(fitted_rows))
        self._extrapolation = np.vander(padded_rows, term_count) @ np.linalg.pinv(np.vander(fitted_rows, term_count))

    def __call__(self, values: Array, derivative: int = 0) -> Array:
        """The filtered signal, or its first or second derivative. `values` is (rows,) or (rows, joints)."""
        if values.ndim == 2:
            return np.stack([self(column, derivative) for column in values.T], axis=1)
        if self._to_grid:
            values = self._to_grid(values[self._node_indices])
        fitted_count = self._extrapolation.shape[1]
        before, after = (self._extrapolation @ end[:fitted_count] for end in (values, values[::-1]))
        filtered = np.convolve(np.concatenate([before, values, after[::-1]]), self._kernel, mode="valid")
        if derivative == 0:
            result = filtered[1:-1]
        elif derivative == 1:
            result = (filtered[2:] - filtered[:-2]) / (2 * self._step)
        else:
            result = np.diff(filtered, 2) / self._step**2
        return self._from_grid(result) if self._from_grid else result
