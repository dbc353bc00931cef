"""The fraction of a motion that lies outside the training data."""

import numpy as np

from cmacrt.memory.offline.activation import Floats
from cmacrt.memory.offline.base import convert_to_rows
from cmacrt.memory.offline.neighbours import Neighbours
from cmacrt.memory.offline.tuning import choose_scale, find_leave_one_out_neighbours, select_stratified_rows

_TRAINING_ROWS, _TEST_ROWS = 20_000, 1000
_MIN_NOVEL_DISTANCE = 0.2  # standard deviations, RMS over the inputs: a row this close is never novel


def compute_novel_fraction(train_x: Floats, test_x: Floats) -> float:
    """The fraction of `test_x` (rows, inputs), 0 to 1, at which the density of `train_x` is unusually low.

    The nearest-neighbour density falls with the distance to the nearest training row. It is unusually low where it
    is below its value at 95% of the training rows themselves, each evaluated without its own block of time, with a
    margin of 25% on the distance.

    >>> circle = np.column_stack([np.cos(np.arange(900) / 20), np.sin(np.arange(900) / 20)])
    >>> compute_novel_fraction(circle, circle[:100]), compute_novel_fraction(circle, 2 * circle[:100])
    (0.0, 1.0)
    """
    train = convert_to_rows("the training motion", train_x[select_stratified_rows(len(train_x), _TRAINING_ROWS)])
    test = convert_to_rows("the test motion", test_x[select_stratified_rows(len(test_x), _TEST_ROWS)], train.shape[1])
    center, factor = choose_scale(train, None, "standard")
    index = Neighbours((train - center) * factor)
    typical_distance = np.quantile(find_leave_one_out_neighbours(index, 1, probes=300)[1], 0.95)
    threshold = max(1.25 * typical_distance, _MIN_NOVEL_DISTANCE * np.sqrt(train.shape[1]))
    return float(np.mean(index.find_nearest((test - center) * factor, 1)[0] > threshold))
