"""Lin and Vitter's (1994) bounds on a memory's size and sample count, from quantities estimated on a log."""

import math
from dataclasses import dataclass

import numpy as np

from cmacrt.memory.offline import geometry
from cmacrt.memory.offline.bounds import Bound, compute_sample_bounds
from cmacrt.memory.offline.tuning import choose_scale
from cmacrt.workflows.datasets import Dataset


@dataclass(frozen=True)
class Estimates:
    """The paper's quantities. Distances between inputs are in standard deviations of each."""

    inputs: int  # k
    output_diameter: float  # M_Y
    epsilon: float
    delta: float
    lipschitz_bound: float  # K
    radius: float  # ε M_Y / 4K
    covering_number: float  # N
    occupied_cells: int  # pN
    quantization_number: int  # s
    lower_bounds: tuple[str, ...]  # those of the last two for which the log is too short


def compute_bounds(dataset: Dataset, error: float, confidence: float) -> tuple[Estimates, list[Bound]]:
    center, factor = choose_scale(dataset.x, None, "standard")
    z, diameter = (dataset.x - center) * factor, float(np.linalg.norm(np.ptp(dataset.y, axis=0)))
    # The paper's error is the length of the vector of all the joints' errors, and at most half the diameter.
    epsilon = min(error * math.sqrt(dataset.y.shape[1]) / diameter, 0.5) if diameter else 0.5
    slope = geometry.estimate_lipschitz_bound(z, dataset.y)
    radius = epsilon * diameter / (4 * slope) if slope * diameter else float(np.linalg.norm(np.ptp(z, axis=0)))
    covering, fine = geometry.compute_covering_number(z, radius), geometry.count_occupied_cells(z, radius / 2)
    occupied, medians = geometry.count_occupied_cells(z, radius), geometry.estimate_quantization_number(z, radius)
    named_counts = {"occupied_cells": occupied, "quantization_number": medians}
    lower_bounds = tuple(name for name, count in named_counts.items() if count.is_lower_bound)
    input_count, delta = z.shape[1], round(1 - confidence, 16)
    estimates = Estimates(
        input_count, diameter, epsilon, delta, slope, radius, covering, occupied.value, medians.value, lower_bounds
    )
    counts = {"covering": covering, "occupied": occupied.value, "occupied_fine": fine.value}
    bounds = compute_sample_bounds(epsilon, delta, inputs=input_count, quantization=medians.value, **counts)
    return estimates, list(bounds.values())
