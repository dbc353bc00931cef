"""Choosing scales and smoothing from training rows in time order, where neighbouring rows are near copies."""

from collections.abc import Callable, Iterable
from typing import Literal

import numpy as np

from cmacrt.memory.offline.activation import Floats, Ints
from cmacrt.memory.offline.neighbours import Neighbours

Scaling = Literal["auto", "standard", "none"]

MAX_TUNING_ROWS = 20_000
_BLOCK_COUNT = 25
_VALIDATION_BLOCKS = (
    1,
    5,
    12,
    19,
    23,
)  # unevenly spaced, so that a repeating motion does not lose the same part of every cycle


def select_stratified_rows(rows: int, max_count: int) -> Ints:
    """At most `max_count` indices, one from each equal part of `rows`. A fixed stride could alias with a motion."""
    if rows <= max_count:
        return np.arange(rows)
    edges = np.arange(max_count + 1) * rows // max_count
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


def split_time_blocks(rows: int, max_training_rows: int = 5 * MAX_TUNING_ROWS) -> tuple[Ints, Ints]:
    """Training and validation row indices: five of 25 blocks of time are held out."""
    validation = np.isin(np.arange(rows) * _BLOCK_COUNT // rows, _VALIDATION_BLOCKS)
    training, validation_rows = (
        np.flatnonzero(~validation),
        np.flatnonzero(validation if validation.any() else ~validation),
    )
    return training[select_stratified_rows(len(training), max_training_rows)], validation_rows[
        select_stratified_rows(len(validation_rows), 2000)
    ]


def find_leave_one_out_neighbours(neighbours: Neighbours, k: int, probes: int = 400) -> tuple[Ints, Floats, Ints]:
    """Leave-one-out at the cost of one search: some stored rows, and the distances and addresses of their neighbours.

    Each row's own block of time is left out with it.
    """
    count = len(neighbours.keys)
    rows = select_stratified_rows(count, probes)
    if count == 1:
        return rows, np.zeros((1, 1)), np.zeros((1, 1), np.int64)
    return rows, *neighbours.find_nearest_excluding(rows, k, gap=count // (2 * _BLOCK_COUNT))


def compute_rms(errors: Floats) -> float:
    return float(np.sqrt(np.mean(np.square(errors))))


def choose_best[Choice](
    given: Choice | None, candidates: Iterable[Choice], compute_loss: Callable[[Choice], float]
) -> Choice:
    """`given` if it is set, or else the candidate with the least loss."""
    return min(candidates, key=compute_loss) if given is None else given


def choose_simplest[Choice](
    given: Choice | None, candidates: Iterable[Choice], compute_loss: Callable[[Choice], float]
) -> Choice:
    """Like `choose_best`, in order of cost: a costlier candidate must lower the loss by 2%, within two tries."""
    if given is not None:
        return given
    losses: list[tuple[float, Choice]] = []
    best_index = 0
    for candidate in candidates:
        losses.append((compute_loss(candidate), candidate))
        if losses[-1][0] < 0.98 * losses[best_index][0]:
            best_index = len(losses) - 1
        elif len(losses) - best_index > 2:
            break
    return losses[best_index][1]


def choose_scale(x: Floats, y: Floats | None, scaling: Scaling) -> tuple[Floats, Floats]:
    """The centre and factor of each input, for z = (x - centre) * factor.

    "standard" gives unit variance. "auto" then weights up the inputs that the output depends on most, as far as that
    helps nearest neighbours on held-out rows.
    """
    centre, deviation = x.mean(axis=0), x.std(axis=0)
    if scaling == "none":
        return centre, np.ones_like(centre)
    varies = deviation > 1e-9 * np.abs(centre) + 1e-30
    factor = 1 / np.where(varies, deviation, 1.0)
    if scaling == "standard" or y is None or len(x) < 2 * _BLOCK_COUNT or varies.sum() < 2:
        return centre, factor
    rows = select_stratified_rows(len(x), 5000)
    z, targets = (x[rows] - centre) * factor, y[rows]
    relevance = np.where(varies, _estimate_relevance(z, targets - targets.mean(axis=0)), 1.0)

    def compute_weights(power: float) -> Floats:
        return np.where(varies, relevance**power / compute_rms(relevance[varies] ** power), 1.0)

    def compute_loss(power: float) -> float:
        probes, _, addresses = find_leave_one_out_neighbours(Neighbours(z * compute_weights(power)), 5, probes=250)
        return compute_rms(targets[addresses].mean(axis=1) - targets[probes])

    return centre, factor * compute_weights(choose_simplest(None, (0.0, 0.5, 1.0), compute_loss))


def _estimate_relevance(z: Floats, y: Floats) -> Floats:
    """How much of `y` each input explains, at most 1, in a ridge fit of a smooth curve for each."""
    regressors = np.stack([z, np.cos(1.5 * z), np.sin(1.5 * z)], axis=2)
    regressors -= regressors.mean(axis=0)
    flat = regressors.reshape(len(z), -1)
    gram = flat.T @ flat / len(z)
    weights = np.linalg.solve(gram + 0.01 * np.eye(len(gram)), flat.T @ y / len(z)).reshape(z.shape[1], 3, -1)
    diagonal_blocks = np.einsum("iaib->iab", gram.reshape(z.shape[1], 3, z.shape[1], 3))
    explained = np.sqrt(np.abs(np.einsum("iao,iab,ibo->i", weights, diagonal_blocks, weights)))
    return np.maximum(explained / (explained.max() or 1.0), 0.02)
