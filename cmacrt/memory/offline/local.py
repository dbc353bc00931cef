"""Lazy memories, which keep every sample: k nearest neighbours and locally weighted averaging."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from cmacrt.memory.offline import encoders
from cmacrt.memory.offline.activation import Activation, Floats
from cmacrt.memory.offline.base import Count, Memory, NonNegative, Positive
from cmacrt.memory.offline.tuning import choose_best, compute_rms, find_leave_one_out_neighbours


@dataclass(kw_only=True, eq=False)
class Lazy(Memory):
    """Stores each sample as a row, and defers the computation to the query."""

    SHAPES: ClassVar = {**Memory.SHAPES, "keys": "rows inputs"}

    tolerance: NonNegative = 0.0

    def _fit(self, z: Floats, y: Floats) -> None:
        self.arrays |= {"keys": z, "values": y.copy()}
        self.chosen = {name: getattr(self, name) for name in self.TUNED_SETTINGS}
        if None in self.chosen.values():
            self._tune_settings(y)

    def _tune_settings(self, y: Floats) -> None:
        raise NotImplementedError

    def _learn(self, z: Floats, y: Floats) -> None:
        self.arrays |= {"keys": np.vstack([self.arrays["keys"], z]), "values": np.vstack([self.arrays["values"], y])}


@dataclass(kw_only=True, eq=False)
class KNN(Lazy):
    """The mean of the `k` nearest samples.

    >>> KNN(k=2).fit([[0.0], [1.0], [5.0]], [10.0, 20.0, 90.0]).predict([[0.4]])
    array([15.])
    """

    TUNED_SETTINGS: ClassVar = ("k",)

    k: Count | None = None

    def _tune_settings(self, y: Floats) -> None:
        rows, _, addresses = find_leave_one_out_neighbours(self._get_search_index(), 128)
        means = y[addresses].cumsum(axis=1) / np.arange(1, addresses.shape[1] + 1)[:, None]
        self.chosen["k"] = 1 + int(np.square(means - y[rows, None]).mean(axis=(0, 2)).argmin())

    def _encode(self, z: Floats) -> encoders.Encoded:
        return encoders.encode_voronoi(self._get_search_index(self.tolerance), z, self.chosen["k"])


@dataclass(kw_only=True, eq=False)
class LWA(Lazy):
    """The kernel-weighted mean of the samples. `bandwidth` is the Gaussian's sigma or the box's side, in scaled units.

    An empty box returns the nearest sample.
    """

    TUNED_SETTINGS: ClassVar = ("bandwidth",)

    kernel: Literal["gaussian", "box"] = "gaussian"
    bandwidth: Positive | None = None

    def _tune_settings(self, y: Floats) -> None:
        keys = self.arrays["keys"]
        rows, distances, addresses = find_leave_one_out_neighbours(self._get_search_index(), 256)
        if self.kernel == "box":
            distances = 2 * np.abs(keys[addresses] - keys[rows, None]).max(axis=2)

        def compute_loss(width: float) -> float:
            if self.kernel == "box":
                weights = (distances <= width).astype(np.float64)
                weights[~weights.any(axis=1), 0] = 1.0
            else:
                weights = np.exp((distances[:, :1] ** 2 - distances**2) / (2 * width**2))
            return compute_rms(Activation.from_dense(addresses, weights).average_rows(y, y[0]) - y[rows])

        self.chosen["bandwidth"] = choose_best(None, encoders.list_candidate_widths(distances, 14), compute_loss)

    def _encode(self, z: Floats) -> encoders.Encoded:
        width = self.chosen["bandwidth"]
        if self.kernel == "gaussian":
            exact = self._get_search_index()
            yield from encoders.encode_gaussian(exact, z, exact.find_nearest(z, 1)[0][:, 0], width, self.tolerance)
            return
        search = self._get_search_index(self.tolerance)
        for block, active in encoders.encode_box(search, z, width):
            empty = np.diff(active.starts) == 0
            if empty.any():
                nearest = search.find_nearest(z[block][empty], 1)[1][:, 0]
                addresses = np.insert(active.addresses, active.starts[:-1][empty], nearest)
                active = Activation(active.starts + np.append(0, empty.cumsum()), addresses, np.ones(len(addresses)))
            yield block, active
