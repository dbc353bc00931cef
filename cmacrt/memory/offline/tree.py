"""A tree-structured memory with a value in every node: split where the function is rough, merged where it is smooth."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field

from cmacrt.compiler.jit import kernel
from cmacrt.errors import InputError
from cmacrt.memory.offline.activation import Floats, Ints, update_cell_means
from cmacrt.memory.offline.base import Count, Memory, NonNegative
from cmacrt.memory.offline.neighbours import iterate_blocks
from cmacrt.memory.offline.tuning import Scaling, choose_best, compute_rms, split_time_blocks

_MAX_DEPTH = 64
Nodes = dict[str, NDArray[Any]]


@dataclass(kw_only=True, eq=False)
class Tree(Memory):
    """Splits on one input at a time, by least squares, down to `depth` levels or leaves of `leaf` samples.

    Then it merges every branch that does not lower the mean squared error by `merge` for each leaf that it adds.
    """

    SHAPES: ClassVar = {**Memory.SHAPES, "counts": "rows", "children": "rows", "inputs": "rows", "thresholds": "rows"}
    TUNED_SETTINGS: ClassVar = ("merge",)

    scaling: Scaling = "standard"  # splits on one input are the same at any scale
    depth: Annotated[int, Field(ge=0, le=_MAX_DEPTH)] = _MAX_DEPTH
    leaf: Count = 1
    merge: NonNegative | None = None

    def predict(self, x: ArrayLike, depth: int | None = None) -> Floats:
        """The value of the leaf, or of the node `depth` levels below the root: coarser, and faster."""
        if depth is not None and depth < 0:
            raise InputError(f"depth must be 0 or more, not {depth}")
        z = self._scale_queries(x)
        depth = _MAX_DEPTH if depth is None else min(int(depth), _MAX_DEPTH)
        return self._match_target_shape(x, _predict_nodes(self.arrays, z, depth, self.arrays["mean"]))

    def _restore(self, chosen: dict[str, Any], arrays: Nodes) -> None:
        super()._restore(chosen, arrays)
        for name, end in (("children", len(arrays["values"]) - 1), ("inputs", len(arrays["centre"]))):
            if arrays[name].dtype != np.int32 or not ((arrays[name] >= 0) & (arrays[name] < max(end, 1))).all():
                raise ValueError(f"{name} point outside the tree")

    def _fit(self, z: Floats, y: Floats) -> None:
        merge = self._tune_settings(z, y) if self.merge is None else self.merge
        self.chosen = {"merge": merge}
        self.arrays |= _prune_nodes(*self._grow(z, y), merge)

    def _tune_settings(self, z: Floats, y: Floats) -> float:
        training, validation = split_time_blocks(len(z))
        full_tree, validation_rows = self._grow(z[training], y[training]), z[validation]
        candidates = (y.var(axis=0).mean() * np.geomspace(0.1, 1e-8, 15)).tolist()
        return choose_best(
            None,
            candidates,
            lambda merge: compute_rms(
                _predict_nodes(_prune_nodes(*full_tree, merge), validation_rows, _MAX_DEPTH, y[0]) - y[validation]
            ),
        )

    def _grow(self, z: Floats, y: Floats) -> tuple[Nodes, Floats]:
        columns, mean = np.ascontiguousarray(z.T), y.mean(axis=0)
        max_node_count = min(2 * (len(z) // self.leaf) + 1, 2 ** (self.depth + 1))
        nodes: Nodes = {
            "values": np.zeros((max_node_count, y.shape[1])),
            "counts": np.zeros(max_node_count),
            "thresholds": np.zeros(max_node_count),
        }
        nodes |= {"children": np.zeros(max_node_count, np.int32), "inputs": np.zeros(max_node_count, np.int32)}
        gains = np.zeros(max_node_count)
        node_count = _split_nodes(
            columns, y - mean, columns.argsort().astype(np.int32), self.depth, self.leaf, gains, *nodes.values()
        )
        nodes["values"] += mean
        return {name: array[:node_count] for name, array in nodes.items()}, gains[:node_count] / y.size

    def _learn(self, z: Floats, y: Floats) -> None:
        for block in iterate_blocks(len(z), 4096):
            paths = np.full((len(z[block]), _MAX_DEPTH + 1), -1)
            paths[:, 0] = 0
            _descend_tree(
                *_get_links(self.arrays), self.arrays["values"], z[block], _MAX_DEPTH, self.arrays["mean"], paths
            )
            update_cell_means(self.arrays["values"], self.arrays["counts"], paths, y[block])


def _get_links(nodes: Nodes) -> tuple[NDArray[Any], ...]:
    return nodes["children"], nodes["inputs"], nodes["thresholds"]


def _predict_nodes(nodes: Nodes, z: Floats, depth: int, default: Floats) -> Floats:
    return _descend_tree(*_get_links(nodes), nodes["values"], z, depth, default, np.empty((0, 0), np.int64))


def _prune_nodes(nodes: Nodes, gains: Floats, merge: float) -> Nodes:
    children = nodes["children"].copy()
    retained = _mark_retained_nodes(children, gains, merge)
    renumbered = (retained.cumsum() - 1).astype(np.int32)
    return {name: array[retained] for name, array in (nodes | {"children": renumbered[children]}).items()}


@kernel(allocates=True)
def _descend_tree(
    children: Ints,
    inputs: Ints,
    thresholds: Floats,
    values: Floats,
    z: Floats,
    depth: int,
    default: Floats,
    paths: Ints,
) -> Floats:
    """The deepest value on each query's path that is not erased. It also writes the paths, if `paths` has rows."""
    y = np.empty((len(z), values.shape[1]))
    reached = np.zeros(len(z), np.int64)
    for first in range(0, len(z), 16):  # Interleaved queries hide the latency of memory loads.
        for level in range(depth):
            moved = False
            for query in range(first, min(first + 16, len(z))):
                current = np.uint64(reached[query])
                child = children[current]  # A node's two children are adjacent, and a leaf has 0.
                right = z[np.uint64(query), np.uint64(inputs[current])] > thresholds[current]
                reached[query] = child + right if child else np.int64(current)
                moved |= child != 0
                if len(paths) and child:
                    paths[query, level + 1] = reached[query]
            if not moved:
                break
    for query in range(len(z)):
        node = reached[query]
        if np.isnan(values[node, 0]):
            erased, node, step = node, -1, 0
            while step != erased:
                if not np.isnan(values[step, 0]):
                    node = step
                step = children[step] + (z[query, inputs[step]] > thresholds[step])
        for output in range(y.shape[1]):
            y[query, output] = values[node, output] if node >= 0 else default[output]
    return y


@kernel(allocates=True)
def _mark_retained_nodes(children: Ints, gains: Floats, merge: float) -> NDArray[np.bool_]:
    """Cost-complexity pruning of `children`, in place, with penalty `merge` per leaf. Returns the retained nodes."""
    net_gain, retained = np.zeros(len(children)), np.zeros(len(children), np.bool_)
    for node in range(len(children) - 1, -1, -1):
        if children[node]:
            net_gain[node] = gains[node] - merge + net_gain[children[node]] + net_gain[children[node] + 1]
            if net_gain[node] < 0:
                net_gain[node], children[node] = 0.0, 0
    retained[0] = True
    for node in range(len(children)):
        if retained[node] and children[node]:
            retained[children[node]] = retained[children[node] + 1] = True
    return retained


@kernel(allocates=True)
def _split_nodes(
    columns: Floats,
    y: Floats,
    order: Ints,
    depth: int,
    leaf: int,
    gains: Floats,
    values: Floats,
    counts: Floats,
    thresholds: Floats,
    children: Ints,
    inputs: Ints,
) -> int:
    """Grow the tree, and return its size. A node's samples are one slice of `order`, sorted by each input in turn."""
    first, levels = np.zeros(len(gains), np.int64), np.zeros(len(gains), np.int64)
    goes_left, right_samples, left = np.zeros(len(y), np.bool_), np.empty(len(y) + 1, np.int32), np.empty(y.shape[1])
    counts[0], node_count, node = len(y), 1, -1
    while node + 1 < node_count:
        node += 1
        start, count, mean = first[node], int(counts[node]), values[node]
        for sample in order[0, start : start + count]:
            for output in range(len(mean)):
                mean[output] += y[sample, output] / count
        if levels[node] == depth or count < 2 * leaf:
            continue
        split_count, gains[node] = 0, 1e-24 * count * np.sum(mean * mean)  # smaller gains are rounding
        for i in range(len(columns)):
            samples, column = order[i, start : start + count], columns[i]
            left[:] = 0.0
            for prefix_count in range(1, count - leaf + 1):
                row, squared = y[samples[prefix_count - 1]], 0.0
                for output in range(len(mean)):
                    left[output] += row[output] - mean[output]
                    squared += left[output] ** 2
                if squared * count > gains[node] * prefix_count * (count - prefix_count) and prefix_count >= leaf:
                    below, above = column[samples[prefix_count - 1]], column[samples[prefix_count]]
                    if below < above:
                        middle = (below + above) / 2
                        split_count, inputs[node], thresholds[node] = (
                            prefix_count,
                            i,
                            middle if middle < above else below,
                        )
                        gains[node] = squared * count / (prefix_count * (count - prefix_count))
        if split_count == 0:
            continue
        for offset in range(count):
            goes_left[order[inputs[node], start + offset]] = offset < split_count
        for i in range(len(columns)):
            samples, left_count, right_count = order[i, start : start + count], 0, 0
            for offset in range(count):
                sample = samples[offset]
                samples[left_count] = right_samples[right_count] = sample
                left_count += goes_left[sample]
                right_count += not goes_left[sample]
            for offset in range(right_count):
                samples[split_count + offset] = right_samples[offset]
        children[node], first[node_count], first[node_count + 1] = node_count, start, start + split_count
        counts[node_count], counts[node_count + 1] = split_count, count - split_count
        levels[node_count] = levels[node_count + 1] = levels[node] + 1
        node_count += 2
    return node_count
