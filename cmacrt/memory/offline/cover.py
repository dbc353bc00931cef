"""Learning by ε-covering (Lin and Vitter's LE) and its hashed forms: a grid of cells with one value in each."""

import math
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from cmacrt.errors import InputError
from cmacrt.memory.cmac import CMAC
from cmacrt.memory.offline.activation import Floats, update_cell_means
from cmacrt.memory.offline.base import Positive
from cmacrt.memory.offline.bounds import count_hash_attempts, count_lh1_rows, count_lh2_rows
from cmacrt.memory.offline.ridge import fit_ridge_regression
from cmacrt.memory.offline.tiled import Tiled
from cmacrt.memory.offline.tuning import MAX_TUNING_ROWS, choose_best, compute_rms, split_time_blocks

MAX_TABLE_BYTES = 2**30
Probability = Annotated[float, Field(ge=1e-12, lt=1)]
_ADDRESSING = {"le": "direct", "lh1": "universal", "lh2": "universal", "coalesced": "coalesced"}


@dataclass(kw_only=True, eq=False)
class Cover(Tiled):
    """Cubic cells, with every point within `radius` of the centre. Each holds the mean of its samples.

    The paper leaves an empty cell's value open; here it is that of a linear fit to all the samples.
    For c occupied cells, unless `rows` is given, the `method`s take:

    - "le": a row for every cell, occupied or not.
    - "lh1": 2 c² / `delta` rows, so that a collision is unlikely.
    - "lh2": 8 c / `epsilon` rows, and the best of log(2 / `delta`) / log(4 / 3) hash functions.
    - "coalesced": 2 c rows, with collisions resolved.
    """

    SHAPES: ClassVar = {**Tiled.SHAPES, "slopes": "inputs outputs", "offset": "outputs"}
    TUNED_SETTINGS: ClassVar = ("radius",)

    method: Literal["coalesced", "le", "lh1", "lh2"] = "coalesced"
    radius: Positive | None = None
    epsilon: Probability = 0.1
    delta: Probability = 0.05

    @property
    def _addressing(self) -> str:
        return _ADDRESSING[self.method]

    def _fit_tables(self, z: Floats, y: Floats) -> None:
        per_radius = 2 / math.sqrt(z.shape[1])
        training, validation = split_time_blocks(len(z), MAX_TUNING_ROWS)
        coefficients = fit_ridge_regression(z[training], y[training])
        self.arrays |= {"slopes": coefficients[1:], "offset": coefficients[0]}

        def compute_loss(radius: float) -> float:
            table = self._fit_table(
                z[training], y[training], radius * per_radius, 2 * len(training) + 64, addressing="coalesced"
            )
            return compute_rms(self._recall(table, z[validation]) - y[validation])

        self.chosen = {
            "radius": choose_best(
                self.radius, [width / 2 for width in self._list_tile_widths(z, 30, 2**0.25)], compute_loss
            )
        }
        width = self.chosen["radius"] * per_radius
        rows = self._count_table_rows(z, width, y.shape[1])
        seeds = range(self.seed, self.seed + (count_hash_attempts(self.delta) if self.method == "lh2" else 1))
        tables = (self._fit_table(z, y, width, rows, seed=seed) for seed in seeds)
        self.tables = [min(tables, key=lambda table: np.linalg.norm(self._recall(table, z) - y, axis=1).mean())]

    def _count_table_rows(self, z: Floats, width: float, outputs: int) -> int:
        if self.rows:
            rows: float = self.rows
        elif self.method == "le":
            rows = math.prod(math.floor(tiles) + 1.0 for tiles in (self.arrays["high"] - self.arrays["low"]) / width)
        elif self.method == "coalesced":
            rows = self._choose_table_rows(z, width, 1)
        else:
            cells = self._count_occupied_cells(z, width, 1)
            rows = count_lh1_rows(cells, self.delta) if self.method == "lh1" else count_lh2_rows(cells, self.epsilon)
        row_bytes = 8 + 4 * (2 if outputs == 1 else 8 * math.ceil((outputs + 1) / 8))
        if rows * row_bytes > MAX_TABLE_BYTES:
            raise InputError(
                f"the {self.method} table would take {rows:.3g} rows ({rows * row_bytes / 2**30:.3g} GiB), and the "
                f'limit is 1 GiB ({MAX_TABLE_BYTES // row_bytes:,} rows): use a larger radius, or method="coalesced"'
            )
        return math.ceil(rows)

    def _fit_table(self, z: Floats, y: Floats, width: float, rows: int, **options: object) -> CMAC:
        table = self._make_table(
            y.shape[1] + 1, width, 1, rows, learning_rate=1.0, **options
        )  # the last output is a count
        _update_table_means(table, z, y)
        return table

    def _recall(self, table: CMAC, z: Floats) -> Floats:
        stored = table.predict(z)
        if stored[:, -1].all():
            return stored[:, :-1]
        return np.where(stored[:, -1:] > 0, stored[:, :-1], z @ self.arrays["slopes"] + self.arrays["offset"])

    def _learn(self, z: Floats, y: Floats) -> None:
        _update_table_means(self.tables[0], z, y - self.arrays["mean"])


def _update_table_means(table: CMAC, z: Floats, y: Floats) -> None:
    """With one tiling and a learning rate of 1, `table.learn` is a plain write to the sample's row."""
    table.learn(z, table.predict(z))  # allocates rows for new cells
    _, first, cells = np.unique(table.addresses(z)[:, 0], return_index=True, return_inverse=True)
    stored = table.predict(z[first])
    values, counts = stored[:, :-1].copy(), stored[:, -1].copy()
    update_cell_means(values, counts, cells.reshape(-1, 1), y)
    table.learn(z[first], np.column_stack([values, counts]))
