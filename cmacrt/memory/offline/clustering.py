"""The discrete s-median problem: choose s of the samples so that the mean distance to the nearest one is least."""

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from cmacrt.compiler.jit import kernel
from cmacrt.errors import InputError
from cmacrt.memory.offline.activation import Floats, Ints, compute_cell_means
from cmacrt.memory.offline.neighbours import Neighbours
from cmacrt.memory.offline.tuning import MAX_TUNING_ROWS, select_stratified_rows

MAX_SOLVER_ROWS = {"exact": 200, "lp": 500}  # rows: both programs have rows² variables


def check_solver_size(method: str, rows: int) -> None:
    if rows > MAX_SOLVER_ROWS.get(method, rows):
        raise InputError(
            f"the {method} s-median solver takes at most {MAX_SOLVER_ROWS[method]} rows, not {rows:,}: "
            'use method="fast", or fewer rows'
        )


def compute_distortion(z: Floats, medians: Floats) -> float:
    """The mean distance from the samples to their nearest median."""
    return float(Neighbours(medians).find_nearest(z, 1)[0].mean())


def solve_medians_exactly(z: Floats, size: int) -> Ints:
    """The best `size` rows of `z` (LC1), from the paper's integer program A.1 to A.5."""
    check_solver_size("exact", len(z))
    return np.flatnonzero(_solve_program(cdist(z, z), size, integral=True)[1] > 0.5)


def solve_medians_by_lp(z: Floats, size: int, slack: float = 1 / 8) -> tuple[Ints, float]:
    """LC2's rows, and the distortion D of the linear relaxation, a lower bound for any `size` rows.

    There are fewer than (1 + 1 / slack) size (ln rows + 1) of them, with a distortion of at most (1 + slack) D.
    """
    check_solver_size("lp", len(z))
    distances = cdist(z, z)
    assigned, median_weights = _solve_program(distances, size, integral=False)
    fractional = (distances * assigned).sum(axis=1)
    candidates = np.flatnonzero(median_weights > 1e-9)
    candidate_distances = distances[:, candidates]
    # The solver is exact only to a tolerance, so a point's nearest candidate always counts as covering it.
    covers = candidate_distances <= np.maximum((1 + slack) * fractional, candidate_distances.min(axis=1))[:, None]
    chosen = []
    while len(covers):
        chosen.append(covers.sum(axis=0).argmax())
        covers = covers[~covers[:, chosen[-1]]]
    return candidates[chosen], float(fractional.mean())


def approximate_medians(z: Floats, size: int, seed: int = 0, rounds: int = 4) -> Ints:
    """Indices of at most `size` rows: seeded as in k-medians++, then refined by `rounds` of Lloyd iteration."""
    rows = select_stratified_rows(len(z), max(MAX_TUNING_ROWS, 4 * size))
    z = z[rows]
    chosen = draw_seed_medians(z, size, seed)[0]
    for _ in range(rounds):
        distances, cells = Neighbours(z[chosen]).find_nearest(z, 1)
        # One Weiszfeld step from each cell's mean, then the cell's sample nearest to that.
        cell = cells[:, 0]
        means = compute_cell_means(cells, z, len(chosen))["values"]
        inverse_distances = 1 / (np.linalg.norm(z - means[cell], axis=1, keepdims=True) + 1e-9)
        weighted_means = compute_cell_means(cells, np.hstack([inverse_distances * z, inverse_distances]), len(chosen))[
            "values"
        ]
        off_centre = np.linalg.norm(z - (weighted_means[:, :-1] / weighted_means[:, -1:])[cell], axis=1)
        order = np.lexsort((off_centre, cell))
        occupied, first = np.unique(cell[order], return_index=True)
        moved = chosen.copy()
        moved[occupied] = order[first]
        gain = np.bincount(cell, distances[:, 0] - np.linalg.norm(z - z[moved[cell]], axis=1), len(chosen))
        if not (gain > 0).any():
            break
        chosen = np.where(gain > 0, moved, chosen)
    return rows[chosen]


def draw_seed_medians(z: Floats, size: int, seed: int = 0) -> tuple[Ints, Floats]:
    """Distinct rows, each drawn in proportion to its distance from those before it, and the distortion after each."""
    return _draw_seed_rows(np.ascontiguousarray(z.T), np.random.default_rng(seed).random(min(size, len(z))))


@kernel(allocates=True)
def _draw_seed_rows(columns: Floats, uniform_draws: Floats) -> tuple[Ints, Floats]:
    rows = columns.shape[1]
    chosen, distortions = np.empty(len(uniform_draws), np.int64), np.empty(len(uniform_draws))
    nearest, squared = np.full(rows, np.inf), np.empty(rows)
    selected = min(int(uniform_draws[0] * rows), rows - 1)
    for count in range(1, len(uniform_draws) + 1):
        squared[:] = 0.0
        for i in range(len(columns)):
            column, coordinate = columns[i], columns[i, selected]
            for row in range(rows):
                squared[row] += (column[row] - coordinate) ** 2
        for row in range(rows):
            nearest[row] = min(nearest[row], np.sqrt(squared[row]))
        total = 0.0
        for row in range(rows):
            total += nearest[row]
            squared[row] = total
        chosen[count - 1], distortions[count - 1] = selected, total / rows
        if total == 0.0 or count == len(uniform_draws):
            break
        selected, target = 0, uniform_draws[count] * total
        while selected < rows - 1 and squared[selected] <= target:
            selected += 1
    return chosen[:count], distortions[:count]


def _solve_program(distances: Floats, size: int, integral: bool) -> tuple[Floats, Floats]:
    """The paper's variables: p[i, j], the assignment of row i to row j, and q[j], the weight of row j as a median."""
    from scipy.optimize import Bounds, LinearConstraint, milp  # slow to import, and seldom needed

    rows = len(distances)
    ones, identity = np.ones((1, rows)), sparse.eye_array(rows)
    matrix = sparse.block_array(
        [
            [sparse.kron(identity, ones), None],  # every row is assigned
            [None, sparse.coo_array(ones)],  # to at most `size` medians
            [sparse.eye_array(rows**2), -sparse.kron(ones.T, identity)],  # and only to medians
        ]
    )
    low = np.concatenate([np.ones(rows), np.full(1 + rows**2, -np.inf)])
    high = np.concatenate([np.ones(rows), [size], np.zeros(rows**2)])
    result = milp(
        np.concatenate([distances.ravel() / (distances.mean() or 1.0), np.zeros(rows)]),
        constraints=LinearConstraint(matrix, low, high),
        integrality=np.concatenate([np.zeros(rows**2), np.full(rows, int(integral))]),
        bounds=Bounds(0, 1),
        options={"mip_rel_gap": 0.0, "time_limit": 120.0},
    )
    if not result.success:
        raise InputError(f'the s-median solver failed on {rows} rows ({result.message}): use method="fast"')
    return result.x[: rows**2].reshape(rows, rows), result.x[rows**2 :]
