"""Errors of a predicted torque, and the standard fits beside which `replay` shows its own."""

import math
from dataclasses import dataclass

import numpy as np

from cmacrt.logs.log import Array
from cmacrt.memory.offline.tuning import choose_scale

_RIDGE = 1e-3  # A path's inputs are nearly collinear. Without a ridge, the linear fit would be an unfair baseline.


@dataclass(frozen=True)
class Score:
    """Against the torque as logged, in its unit. NaN where a test log has none."""

    rms: float  # over all joints
    nmse: float  # the mean of the joints'
    joint_rms: Array
    joint_nmse: Array  # the mean square error over the torque's variance


def compute_score(predicted: Array, logged: Array) -> Score:
    squares = np.array([np.mean(np.square(one - other)) for one, other in zip(predicted.T, logged.T, strict=True)])
    nmse = squares / np.array([(np.var(column) or math.nan) if np.ptp(column) else math.nan for column in logged.T])
    return Score(math.sqrt(_average_known(squares)), _average_known(nmse), np.sqrt(squares), nmse)


def _average_known(values: Array) -> float:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else math.nan


def predict_by_linear_fit(x: Array, y: Array, test_x: Array) -> Array:
    """Return the prediction at `test_x` of a ridge regression of `y` on `x`."""
    center, factor = choose_scale(x, None, "standard")
    scaled, mean = (x - center) * factor, y.mean(axis=0)
    normal = scaled.T @ scaled + _RIDGE * len(x) * np.eye(len(center))
    slopes = factor[:, None] * np.linalg.solve(normal, scaled.T @ (y - mean))
    return test_x @ slopes + (mean - center @ slopes)
