"""The radial basis function network for classes: a Gaussian mixture for each, fitted by EM, then Bayes' law."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from cmacrt.compiler.jit import kernel
from cmacrt.memory.offline.activation import Floats
from cmacrt.memory.offline.base import Positive, Seed
from cmacrt.memory.offline.clustering import approximate_medians
from cmacrt.memory.offline.densities import Density
from cmacrt.memory.offline.neighbours import iterate_blocks
from cmacrt.memory.offline.tuning import choose_simplest, split_time_blocks

Components = tuple[Floats, Floats, Floats]  # means (k, inputs), whitening matrices (k, inputs, inputs), shares (k,)


@dataclass(kw_only=True, eq=False)
class Mixture(Density):
    """Up to `components` full-covariance Gaussians for each class. `floor` is added to their variances."""

    SHAPES: ClassVar = {**Density.SHAPES, "whitening": "rows inputs inputs"}
    TUNED_SETTINGS: ClassVar = ("components",)

    components: Annotated[int, Field(ge=1, le=1024)] | None = None
    floor: Positive = 1e-6
    seed: Seed = 0

    def _fit(self, z: Floats, y: Floats) -> None:
        groups = [z[column > 0] for column in y.T]

        def compute_perplexity(components: int) -> float:
            total = 0.0
            for group in groups:
                training, validation = split_time_blocks(len(group), 4000)
                total += _compute_responsibilities(
                    group[validation], *self._fit_components(group[training], components)
                )[1].mean() * len(group)
            return float(np.exp(min(-total / z.size, 700.0)))

        self.chosen = {"components": choose_simplest(self.components, (1, 2, 3, 4, 6, 8, 12, 16), compute_perplexity)}
        means, whitening, proportions = zip(
            *(self._fit_components(group, self.chosen["components"]) for group in groups), strict=True
        )
        mass = [
            np.outer(proportion, prior) for proportion, prior in zip(proportions, np.diag(y.sum(axis=0)), strict=True)
        ]
        self.arrays |= {"keys": np.vstack(means), "whitening": np.vstack(whitening), "mass": np.vstack(mass)}

    def _fit_components(self, z: Floats, components: int) -> Components:
        centres = z[approximate_medians(z, components, self.seed, rounds=1)]
        for _ in range(10):  # Steps of k-means are far cheaper than those of EM, and save many of them.
            responsibilities = np.eye(len(centres))[:, (np.vecdot(centres, centres) - 2 * z @ centres.T).argmin(axis=1)]
            responsibilities = responsibilities[responsibilities.any(axis=1)]
            centres = responsibilities @ z / responsibilities.sum(axis=1, keepdims=True)
        previous = -np.inf
        for _ in range(100):
            estimate = _estimate_components(z, responsibilities, self.floor)
            responsibilities, likelihood = _compute_responsibilities(z, *estimate)
            if likelihood.mean() - previous < 1e-3:
                break
            previous = likelihood.mean()
        return _estimate_components(z, responsibilities, self.floor)

    def _compute_joint_density(self, z: Floats) -> tuple[Floats, Floats]:
        mass, proportions = self.arrays["mass"], self.arrays["mass"].sum(axis=1)
        responsibilities, likelihood = _compute_responsibilities(
            z, self.arrays["keys"], self.arrays["whitening"], proportions
        )
        return responsibilities.T @ (mass / proportions[:, None]), likelihood


def _compute_responsibilities(
    z: Floats, means: Floats, whitening: Floats, proportions: Floats
) -> tuple[Floats, Floats]:
    """The E step: responsibilities (components, rows), and each row's log density."""
    scores = np.empty((len(means), len(z)))
    for block in iterate_blocks(len(z), max(2**16 // means.size, 16)):
        whitened = (z[block] - means[:, None]) @ whitening
        scores[:, block] = -0.5 * np.einsum("kri,kri->kr", whitened, whitened)
    scores += (np.log(proportions) + np.log(np.einsum("kii->ki", whitening) / np.sqrt(2 * np.pi)).sum(axis=1))[:, None]
    peak = scores.max(axis=0)
    responsibilities = np.exp(np.maximum(scores - peak, -300.0))
    total = responsibilities.sum(axis=0)
    return responsibilities / total, peak + np.log(total)


@kernel(allocates=True)
def _weight_centred_rows(z: Floats, mean: Floats, weights: Floats) -> Floats:
    """Rows of (z - mean) * sqrt(weight). Rows of negligible weight, which are the majority, are dropped."""
    centred, row_count = np.empty(z.shape), 0
    for row in range(len(z)):
        if weights[row] > 1e-12:
            root = np.sqrt(weights[row])
            for i in range(len(mean)):
                centred[row_count, i] = (z[row, i] - mean[i]) * root
            row_count += 1
    return centred[:row_count]


def _estimate_components(z: Floats, responsibilities: Floats, floor: float) -> Components:
    counts = responsibilities.sum(axis=1) + 1e-12
    means = responsibilities @ z / counts[:, None]
    covariances = np.empty((len(means), z.shape[1], z.shape[1]))
    for covariance, mean, weights, count in zip(covariances, means, responsibilities, counts, strict=True):
        centred = _weight_centred_rows(z, mean, weights)
        covariance[:] = centred.T @ centred / count
        covariance += np.diag(floor + 1e-12 * covariance.diagonal())
    whitening = np.linalg.inv(np.linalg.cholesky(covariances)).transpose(0, 2, 1)
    return means, np.ascontiguousarray(whitening), counts / counts.sum()
