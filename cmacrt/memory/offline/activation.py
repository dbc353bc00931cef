"""The sparse activation that an encoder passes to a decoder, and the decoders that the memories share."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cmacrt.compiler.jit import kernel

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]


class Activation(NamedTuple):
    """The rows that some queries activate: query i has `addresses[starts[i]:starts[i + 1]]`, each with a weight."""

    starts: Ints
    addresses: Ints
    weights: Floats

    @classmethod
    def from_dense(cls, addresses: Ints, weights: Floats | None = None) -> Activation:
        """From (queries, order) arrays. The weights are equal unless given."""
        starts = np.arange(0, addresses.size + 1, addresses.shape[1])
        return cls(starts, addresses.ravel(), np.ones(addresses.size) if weights is None else weights.ravel())

    def sum_rows(self, values: Floats) -> Floats:
        """The weighted sum of the active rows of `values`, (queries, outputs)."""
        return _decode_activations(*self, values, np.zeros(values.shape[1]), False)

    def average_rows(self, values: Floats, default: Floats) -> Floats:
        """Their weighted mean, skipping rows of NaN (empty or erased). A query with no other row gets `default`."""
        return _decode_activations(*self, values, default, True)


@kernel(allocates=True)
def _decode_activations(
    starts: Ints, addresses: Ints, weights: Floats, values: Floats, default: Floats, mean: bool
) -> Floats:
    y = np.zeros((len(starts) - 1, values.shape[1]))
    for query in range(len(y)):
        weight_sum, output_row = 0.0, y[query]
        for hit in range(starts[query], starts[query + 1]):
            row, weight = values[addresses[hit]], weights[hit]
            if not np.isnan(row[0]):
                weight_sum += weight
                for output in range(len(row)):
                    output_row[output] += weight * row[output]
        if mean:
            for output in range(len(output_row)):
                output_row[output] = output_row[output] / weight_sum if weight_sum > 0 else default[output]
    return y


@kernel(allocates=True)
def update_cell_means(values: Floats, counts: Floats, addresses: Ints, y: Floats) -> None:
    """Update the running mean in `values` and `counts` of each addressed row. Negative addresses are skipped."""
    for sample in range(len(y)):
        for row in addresses[sample]:
            if row >= 0:
                is_empty = np.isnan(values[row, 0])
                counts[row] = 1.0 if is_empty else counts[row] + 1.0
                for output in range(y.shape[1]):
                    old = 0.0 if is_empty else values[row, output]
                    values[row, output] = old + (y[sample, output] - old) / counts[row]


def compute_cell_means(addresses: Ints, y: Floats, rows: int) -> dict[str, Floats]:
    """A table of `rows` rows, each the mean `values` of the samples that address it, with their `counts`."""
    values, counts = np.full((rows, y.shape[1]), np.nan), np.zeros(rows)
    update_cell_means(values, counts, np.ascontiguousarray(addresses, np.int64), y)
    return {"values": values, "counts": counts}
