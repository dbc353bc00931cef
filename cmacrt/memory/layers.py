"""What a layer of tilings is, and where its tilings lie."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from cmacrt.errors import InputError

MAX_TILES = 2**22  # across one input: beyond this a float32 no longer tells where in its tile a value lies
MAX_LANES = 2**16
MAX_TERMS = 2**22  # lanes times the inputs of the widest layer
MAX_LINEAR_INPUTS = 8


@dataclass(frozen=True)
class Axis:
    """An input's range. Tiles count from `low`; with `wrap`, `high` coincides with `low`."""

    low: float
    high: float
    wrap: bool = False


@dataclass(frozen=True)
class Layer:
    """Tilings of the same inputs, offset from each other. Each activates one row: it is one *lane*.

    Attributes:
        inputs: indices into x. With none, each tiling is a single row.
        widths: of a tile along each input, in that input's units. Whole tiles are made to fit an input that wraps.
        multiplier: the index of an input that multiplies the weights.
        outputs: the indices that it learns, or None for all.
        share: its part of each learning step, relative to the other layers of an output.
        field: a "box" weighs 1 all over its tile. "linear" fields fall to 0 at the edges and sum to 1; with
            2 ** len(inputs) tilings they interpolate multilinearly between points half a width apart.
    """

    inputs: Sequence[int]
    widths: Sequence[float]
    tilings: int = 1
    multiplier: int | None = None
    outputs: Sequence[int] | None = None
    share: float = 1.0
    field: Literal["box", "linear"] = "box"

    @property
    def on_corners(self) -> bool:
        """Whether its fields sum to 1 by themselves."""
        return self.field == "linear" and self.tilings % 2 ** len(self.inputs) == 0

    @property
    def energy(self) -> float:
        """About the mean, over x, of the sum of its squared fields."""
        return self.tilings if self.field == "box" else min(1.0, (4 / 3) ** len(self.inputs) / self.tilings)

    def count_tiles(self, axes: Sequence[Axis]) -> list[float]:
        """How many tile widths span each of its inputs."""
        spans = [(axes[i].high - axes[i].low) / width for i, width in zip(self.inputs, self.widths, strict=True)]
        return [max(1, round(span, 0)) if axes[i].wrap else span for i, span in zip(self.inputs, spans, strict=True)]

    def compute_offsets(self) -> NDArray[np.float64]:
        """[tilings, inputs], in tile widths, from 0 to below 1."""
        count = len(self.inputs)
        if not self.on_corners:
            return _compute_staggered_offsets(self.tilings, count)
        corners = (np.arange(2**count)[:, None] >> np.arange(count)) & 1
        return (_compute_staggered_offsets(self.tilings >> count, count)[:, None] + corners).reshape(
            self.tilings, count
        ) / 2


def count_lanes(layers: Sequence[Layer]) -> int:
    return sum(layer.tilings for layer in layers)


def check_layers(axes: Sequence[Axis], layers: Sequence[Layer], outputs: int) -> None:
    """Refuse whatever would take a kernel outside its arrays, or give it a number that is not finite."""
    for index, axis in enumerate(axes):
        if not 1e-300 < axis.high - axis.low < math.inf:
            raise InputError(f"input {index} needs a finite range with low < high, not {axis.low} to {axis.high}")
    if not axes or not layers:
        raise InputError("a memory needs at least one input and one layer")
    for number, layer in enumerate(layers):
        if problem := _describe_invalid_layer(layer, axes, outputs):
            raise InputError(f"layer {number}: {problem}" if len(layers) > 1 else problem)
    lanes, depth = count_lanes(layers), max(len(layer.inputs) for layer in layers)
    if lanes > MAX_LANES or lanes * depth > MAX_TERMS:
        raise InputError(
            f"{lanes:,} tilings of {depth:,} inputs are too many: the limits are {MAX_LANES:,} tilings, "
            f"and {MAX_TERMS:,} for tilings times inputs"
        )


def _describe_invalid_layer(layer: Layer, axes: Sequence[Axis], outputs: int) -> str | None:
    if not all(0 <= index < len(axes) for index in (*layer.inputs, layer.multiplier or 0)):
        return f"inputs and the multiplier are numbered from 0 to {len(axes) - 1}"
    if not all(0 <= index < outputs for index in layer.outputs or ()):
        return f"outputs are numbered from 0 to {outputs - 1}"
    if len(layer.widths) != len(layer.inputs) or not all(0 < width < math.inf for width in layer.widths):
        return f"each of its {len(layer.inputs)} inputs needs one positive tile width, not {list(layer.widths)}"
    if (tiles := max(layer.count_tiles(axes), default=0)) > MAX_TILES + 0.5:
        return f"{tiles:,.0f} tiles across an input exceed the limit of {MAX_TILES:,}: widen them, or narrow its range"
    if layer.tilings < 1 or not 0 <= layer.share < math.inf:
        return f"tilings must be at least 1 and share at least 0, not {layer.tilings} and {layer.share}"
    if layer.field not in ("box", "linear"):
        return f"field must be 'box' or 'linear', not {layer.field!r}"
    if layer.field == "linear" and len(layer.inputs) > MAX_LINEAR_INPUTS:
        return f"a linear field takes at most {MAX_LINEAR_INPUTS} inputs, not {len(layer.inputs)}"
    return None


def generate_random_words(seed: int, count: int) -> NDArray[np.uint64]:
    """Raw PCG64, the one stream that numpy promises never to change."""
    return np.random.PCG64(seed).random_raw(count)


@cache
def _compute_staggered_offsets(tilings: int, inputs: int) -> NDArray[np.float64]:
    """Along each input the tilings are evenly spaced, in an order and with a phase that are that input's own."""
    if tilings == 1 or inputs == 0:
        return np.zeros((tilings, inputs))
    steps = np.arange(tilings)
    # A lattice fills the space most evenly. Each input takes the generator that keeps the tilings furthest apart.
    generators = [g for g in range(1, tilings // 2 + 1) if math.gcd(g, tilings) == 1]
    lattices = [steps * g % tilings for g in generators[:: 1 + len(generators) // 64]]
    orders: list[NDArray[np.int64]] = []
    distances = np.zeros(tilings - 1, np.int64)
    while lattices and len(orders) < inputs:
        trials = [distances + np.minimum(order, tilings - order)[1:] ** 2 for order in lattices]
        best = int(np.argmax([trial.min() for trial in trials]))
        distances = trials[best]
        orders.append(lattices.pop(best))
    # Few tilings have few generators, so further inputs take shuffles.
    shuffles = generate_random_words(tilings, inputs * tilings).reshape(inputs, tilings).argsort(kind="stable")
    orders += list(shuffles[len(orders) :])
    return (np.transpose(orders) + np.arange(inputs) / inputs) / tilings
