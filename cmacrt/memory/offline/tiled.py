"""Receptive-field memories on the real-time kernel: the textbook CMAC, and Moody's hierarchy of them."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from cmacrt.memory.cmac import CMAC
from cmacrt.memory.layers import MAX_TILES
from cmacrt.memory.offline.activation import Floats
from cmacrt.memory.offline.base import Count, Memory, Positive, Seed
from cmacrt.memory.offline.tuning import MAX_TUNING_ROWS, choose_best, compute_rms, split_time_blocks

_MAX_DEFAULT_ROWS = 2**22  # unless `rows` is set
_UPDATES_PER_FIT = 60_000  # in 2 to 16 passes


@dataclass(kw_only=True, eq=False)
class Tiled(Memory):
    """The mean output plus a sum of CMACs, which are its encoder, its table and its decoder."""

    SHAPES: ClassVar = {"mean": "outputs", "low": "inputs", "high": "inputs"}

    rows: Count | None = None
    seed: Seed = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.tables: list[CMAC] = []

    @property
    def _addressing(self) -> str:
        raise NotImplementedError

    @property
    def nbytes(self) -> int:
        return super().nbytes + sum(table.stats().bytes for table in self.tables)

    def _get_stored_arrays(self) -> dict[str, NDArray[Any]]:
        tables = {f"table {i}": np.frombuffer(table.to_bytes(), np.uint8) for i, table in enumerate(self.tables)}
        return self.arrays | tables

    def _restore(self, chosen: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> None:
        count = sum(name.startswith("table ") for name in arrays)
        self.tables = [CMAC.load(arrays.pop(f"table {i}").tobytes()) for i in range(max(count, 1))]
        super()._restore(chosen, arrays)
        if any(self._recall(table, arrays["low"][None]).shape != (1, len(arrays["mean"])) for table in self.tables):
            raise ValueError("a table has the wrong number of outputs")

    def _fit(self, z: Floats, y: Floats) -> None:
        low, high = z.min(axis=0), z.max(axis=0)
        high = np.where(high > low + 1e-12, high, low + 1)
        margin = 0.0 if self._addressing == "direct" else 4 * (high - low)  # Hashed cells cost nothing until visited.
        self.arrays |= {"low": low - margin, "high": high + margin}
        self._fit_tables(z, y - y.mean(axis=0))

    def _fit_tables(self, z: Floats, y: Floats) -> None:
        raise NotImplementedError

    def _list_tile_widths(self, z: Floats, count: int, ratio: float) -> list[float]:
        """Tile widths, from one that spans all the inputs down."""
        return (max(float(np.linalg.norm(np.ptp(z, axis=0))), 1e-12) / ratio ** np.arange(count)).tolist()

    def _make_table(self, outputs: int, width: float, tilings: int, rows: int, **options: Any) -> CMAC:
        low, high = self.arrays["low"], self.arrays["high"]
        options = {"addressing": self._addressing, "seed": self.seed, **options}
        return CMAC(low, high, outputs, tilings, np.minimum((high - low) / width, MAX_TILES), rows, **options)

    def _count_occupied_cells(self, z: Floats, width: float, tilings: int) -> int:
        """The number of cells that the samples occupy, over all tilings."""
        counter = self._make_table(
            1, width, tilings, min(2 * len(z) * tilings + 64, _MAX_DEFAULT_ROWS), addressing="coalesced"
        )
        counter.learn(z, np.zeros(len(z)))
        return counter.stats().rows_used

    def _choose_table_rows(self, z: Floats, width: float, tilings: int) -> int:
        if self._addressing == "direct":
            return _MAX_DEFAULT_ROWS
        rows_per_cell = 2 if self._addressing == "coalesced" else 16
        return min(
            max(rows_per_cell * self._count_occupied_cells(z, width, tilings), 64 * tilings, 1024), _MAX_DEFAULT_ROWS
        )

    def _recall(self, table: CMAC, z: Floats) -> Floats:
        return table.predict(z)

    def _predict(self, z: Floats) -> Floats:
        return sum((self._recall(table, z) for table in self.tables), self.arrays["mean"])


@dataclass(kw_only=True, eq=False)
class TextbookCMAC(Tiled):
    """One set of `tilings` over all the inputs, with tiles `width` wide in scaled units.

    `fit` makes shuffled passes at a decaying rate; `learn` takes one step a sample, at `learning_rate`.
    """

    TUNED_SETTINGS: ClassVar[tuple[str, ...]] = ("width",)

    tilings: Annotated[int, Field(ge=1, le=4096)] = 32
    width: Positive | None = None
    learning_rate: Annotated[float, Field(gt=0, le=1)] = 0.25
    addressing: Literal["coalesced", "universal", "direct"] = "coalesced"

    @property
    def _addressing(self) -> str:
        return self.addressing

    def _fit_tables(self, z: Floats, y: Floats) -> None:
        training, validation = split_time_blocks(len(z), MAX_TUNING_ROWS // 2)

        def compute_loss(width: float) -> float:
            return compute_rms(
                self._train_table(z[training], y[training], width, trial=True).predict(z[validation]) - y[validation]
            )

        self.chosen = {"width": choose_best(self.width, self._list_tile_widths(z, 9, 2.0), compute_loss)}
        self.tables = [self._train_table(z, y, self.chosen["width"])]

    def _train_table(self, z: Floats, y: Floats, width: float, trial: bool = False) -> CMAC:
        # Trials are hashed, since direct addressing would reject the finest candidate widths.
        addressing = "coalesced" if trial and self._addressing == "direct" else self._addressing
        table = self._make_table(
            y.shape[1],
            width,
            self.tilings,
            self.rows or self._choose_table_rows(z, width, self.tilings),
            addressing=addressing,
        )
        rng = np.random.default_rng(self.seed)
        for rate in np.geomspace(1.0, 0.1, np.clip(_UPDATES_PER_FIT // len(z), 2, 16)):
            order = rng.permutation(len(z))  # in time order, each sample would overwrite those just before it
            table.learning_rate = rate
            table.learn(z[order], y[order])
        table.learning_rate = self.learning_rate
        return table

    def _learn(self, z: Floats, y: Floats) -> None:
        residuals = y - self.arrays["mean"]
        for table in self.tables:
            residuals = residuals - table.learn(z, residuals)


@dataclass(kw_only=True, eq=False)
class Multires(TextbookCMAC):
    """`levels` CMACs, each with tiles half as wide as the last, trained coarse to fine on the residual.

    `width` is that of the coarsest, and `rows` is for each level.
    """

    TUNED_SETTINGS: ClassVar = ("width", "levels")

    levels: Annotated[int, Field(ge=1, le=16)] | None = None

    def _fit_tables(self, z: Floats, y: Floats) -> None:
        width = self.width or self._list_tile_widths(z, 1, 2.0)[0]
        self.chosen = {"width": width, "levels": self.levels or self._choose_levels(z, y, width)}
        for level in range(self.chosen["levels"]):
            self.tables.append(self._train_table(z, y, width / 2**level))
            y = y - self.tables[-1].predict(z)

    def _choose_levels(self, z: Floats, y: Floats, width: float) -> int:
        training, validation = split_time_blocks(len(z), MAX_TUNING_ROWS // 2)
        residuals, validation_residuals, losses = y[training], y[validation], []
        for level in range(8):
            table = self._train_table(z[training], residuals, width / 2**level, trial=True)
            residuals, validation_residuals = (
                residuals - table.predict(z[training]),
                validation_residuals - table.predict(z[validation]),
            )
            losses.append(compute_rms(validation_residuals))
        return 1 + int(np.argmax(np.array(losses) <= 1.002 * min(losses)))
