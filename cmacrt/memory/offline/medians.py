"""Voronoi memories whose keys are s-medians of the samples: Lin and Vitter's LC1 and LC2."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from cmacrt.memory.offline import clustering, encoders
from cmacrt.memory.offline.activation import Activation, Floats, Ints, compute_cell_means, update_cell_means
from cmacrt.memory.offline.base import Count, Memory, NonNegative, Positive, Seed
from cmacrt.memory.offline.neighbours import Neighbours
from cmacrt.memory.offline.tuning import MAX_TUNING_ROWS, compute_rms, split_time_blocks

_MAX_AUTO_EXACT_ROWS = 50  # rows
_MAX_TUNED_SIZE = 4096


@dataclass(kw_only=True, eq=False)
class Medians(Memory):
    """Keeps `size` samples as keys, each with the mean output of its cell, and averages the `order` nearest.

    `method` is "exact" (LC1), "lp" (LC2, whose relative error bound is `slack`), "fast", or "auto": exact for up to
    50 rows, and else fast.
    """

    SHAPES: ClassVar = {**Memory.SHAPES, "keys": "rows inputs", "counts": "rows"}
    TUNED_SETTINGS: ClassVar = ("size", "order")

    size: Count | None = None
    order: Count | None = None
    method: Literal["auto", "exact", "lp", "fast"] = "auto"
    slack: Positive = 1 / 8
    tolerance: NonNegative = 0.0
    seed: Seed = 0

    def _refit(self, x: Floats, y: Floats, scaling_targets: Floats | None) -> Any:
        clustering.check_solver_size(self.method, len(x))
        return super()._refit(x, y, scaling_targets)

    def _fit(self, z: Floats, y: Floats) -> None:
        size, order = (self.size, self.order) if self.size and self.order else self._tune_settings(z, y)
        keys = z[self._select_medians(z, min(size, len(z)))]
        self.chosen = {"size": len(keys), "order": order}
        self.arrays |= {"keys": keys, **compute_cell_means(Neighbours(keys).find_nearest(z, 1)[1], y, len(keys))}

    def _select_medians(self, z: Floats, size: int) -> Ints:
        if self.method == "lp":
            return clustering.solve_medians_by_lp(z, size, self.slack)[0]
        if self.method == "exact" or (self.method == "auto" and len(z) <= _MAX_AUTO_EXACT_ROWS):
            return clustering.solve_medians_exactly(z, size)
        return clustering.approximate_medians(z, size, self.seed)

    def _tune_settings(self, z: Floats, y: Floats) -> tuple[int, int]:
        """Double the size (the paper's note 4), and take the smallest within 5% of the best held-out error."""
        training, validation = split_time_blocks(len(z), MAX_TUNING_ROWS)
        inputs, targets = z[training], y[training]
        seeds = clustering.draw_seed_medians(
            inputs, self.size or min(max(len(training) // 2, 1), _MAX_TUNED_SIZE), self.seed
        )[0]
        sizes = [2**power for power in range(len(seeds).bit_length())]
        losses = {}
        for size in [self.size] if self.size else sizes:
            search = Neighbours(inputs[seeds[:size]])
            values = compute_cell_means(search.find_nearest(inputs, 1)[1], targets, len(search.keys))["values"]
            addresses = search.find_nearest(z[validation], self.order or 8)[1]
            for order in [self.order] if self.order else (1, 2, 3, 4, 8):
                losses[size, order] = compute_rms(
                    Activation.from_dense(addresses[:, :order]).average_rows(values, y[0]) - y[validation]
                )
        near_best = [pair for pair, loss in losses.items() if loss <= 1.05 * min(losses.values())]
        return min(near_best, key=lambda pair: (pair[0], losses[pair]))

    def _encode(self, z: Floats) -> encoders.Encoded:
        return encoders.encode_voronoi(self._get_search_index(self.tolerance), z, self.chosen["order"])

    def _learn(self, z: Floats, y: Floats) -> None:
        update_cell_means(
            self.arrays["values"],
            self.arrays["counts"],
            self._get_search_index(self.tolerance).find_nearest(z, 1)[1],
            y,
        )
