"""Densities of the inputs, the class posteriors that follow from them, and the decision of least risk."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln

from cmacrt.errors import InputError
from cmacrt.memory.offline import encoders
from cmacrt.memory.offline.activation import Activation, Floats
from cmacrt.memory.offline.base import Count, Model, NonNegative, Positive, convert_to_rows
from cmacrt.memory.offline.neighbours import Neighbours
from cmacrt.memory.offline.tuning import (
    choose_best,
    find_leave_one_out_neighbours,
    select_stratified_rows,
    split_time_blocks,
)

_MAX_CLASS_COUNT = 256


def least_risk(posterior: ArrayLike, costs: ArrayLike) -> Any:
    """The action with the least expected cost, where `costs[action][class]` is its cost if that class is the truth.

    >>> costs = [[0, 1], [1, 0], [0.2, 0.2]]  # say "first", say "second", say "don't know"
    >>> least_risk([[0.9, 0.1], [0.4, 0.6]], costs)
    array([0, 2])
    """
    table = convert_to_rows("costs", costs, np.shape(posterior)[-1])
    return (np.asarray(posterior) @ table.T).argmin(axis=-1)


def make_rejection_costs(classes: int, doubt: float) -> Floats:
    """A cost table in which a wrong class costs 1, and one more action, "don't know", always costs `doubt`."""
    return np.vstack([1 - np.eye(classes), np.full(classes, doubt)])


@dataclass(kw_only=True, eq=False)
class Density(Model):
    """A memory whose rows hold probability mass, in one column for each class."""

    SHAPES: ClassVar = {"keys": "rows inputs", "mass": "rows classes"}
    SAVED_ATTRIBUTES: ClassVar = ("classes",)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.classes: list[Any] = []

    def fit(self, x: ArrayLike, labels: ArrayLike | None = None) -> Self:
        """Estimate the density of `x` (rows, inputs), and with `labels` (rows,) that of each class."""
        rows = convert_to_rows("x", x)
        classes, class_indices = np.unique(np.zeros(len(rows), int) if labels is None else labels, return_inverse=True)
        if class_indices.ndim != 1 or len(classes) > _MAX_CLASS_COUNT:
            raise InputError(f"labels must be one for each row, of at most {_MAX_CLASS_COUNT} classes")
        self._refit(rows, np.eye(len(classes))[class_indices] / max(len(rows), 1), None)
        self.classes = classes.tolist()
        return self

    def log_density(self, x: ArrayLike) -> Floats:
        mass, log_unit = self._evaluate(x)
        with np.errstate(divide="ignore"):
            return self._match_query_shape(x, np.log(mass.sum(axis=1)) + log_unit + np.log(self.arrays["factor"]).sum())

    def density(self, x: ArrayLike) -> Floats:
        """p(x), per unit of the inputs as they were given."""
        return np.exp(self.log_density(x))

    def posterior(self, x: ArrayLike) -> Floats:
        """P(class | x) by Bayes' law, (rows, classes) in the order of `classes`. Where p(x) is 0, the priors."""
        return self._match_query_shape(x, self._normalise_mass(self._evaluate(x)[0]))

    def decide(self, x: ArrayLike, costs: ArrayLike | None = None, doubt: float = 0.25) -> Any:
        """With a table of `costs`, the index of the action of least risk. Else the class, or None for "don't know"."""
        if costs is not None:
            return least_risk(self.posterior(x), costs)
        mass = self._evaluate(x)[0]
        actions = least_risk(self._normalise_mass(mass), make_rejection_costs(len(self.classes), doubt))
        return self._match_query_shape(
            x, np.array([*self.classes, None], object)[np.where(mass.any(axis=1), actions, -1)]
        )

    def _normalise_mass(self, mass: Floats) -> Floats:
        mass = np.where(mass.any(axis=1, keepdims=True), mass, self.arrays["mass"].sum(axis=0))
        return mass / mass.sum(axis=1, keepdims=True)

    def _evaluate(self, x: ArrayLike) -> tuple[Floats, Floats | float]:
        z = self._scale_queries(x)
        return self._compute_joint_density(z) if len(z) else (np.empty((0, len(self.classes))), 0.0)

    def _compute_joint_density(self, z: Floats) -> tuple[Floats, Floats | float]:
        """p(z, class) as mass × exp(log_unit): the mass (rows, classes), and the log_unit of each row."""
        raise NotImplementedError

    def _sum_mass(self, count: int, encoded: encoders.Encoded) -> Floats:
        mass = np.empty((count, self.arrays["mass"].shape[1]))
        for block, active in encoded:
            mass[block] = active.sum_rows(self.arrays["mass"])
        return mass


@dataclass(kw_only=True, eq=False)
class Histogram(Density):
    """Counts in `bins` equal bins over each input's range. Only the occupied bins are kept."""

    SHAPES: ClassVar = {**Density.SHAPES, "low": "inputs", "span": "inputs"}
    TUNED_SETTINGS: ClassVar = ("bins",)

    bins: Count | None = None

    def _fit(self, z: Floats, y: Floats) -> None:
        span = np.ptp(z, axis=0)
        self.arrays |= {"low": z.min(axis=0), "span": np.where(span > 0, span, 1.0)}
        training, validation = split_time_blocks(len(z), 20_000)

        def compute_loss(bins: int) -> float:
            self._count_bins(z[training], y[training] / y[training].sum(), bins)
            mass, log_unit = self._compute_joint_density(z[validation])
            # A uniform pseudo-sample keeps the loss of an empty bin finite.
            log_uniform_density = -np.log(self.arrays["span"]).sum() - np.log(len(training))
            return -np.logaddexp(np.log(mass.sum(axis=1) + 1e-300) + log_unit, log_uniform_density).mean()

        self._count_bins(z, y, choose_best(self.bins, (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128), compute_loss))

    def _count_bins(self, z: Floats, y: Floats, bins: int) -> None:
        self.chosen = {"bins": bins}
        keys, cells = np.unique(self._compute_bin_indices(z), axis=0, return_inverse=True)
        mass = np.column_stack([np.bincount(cells.ravel(), column, len(keys)) for column in y.T])
        self.arrays |= {"keys": keys, "mass": mass}

    def _compute_bin_indices(self, z: Floats) -> Floats:
        position, bins = (z - self.arrays["low"]) / self.arrays["span"], self.chosen["bins"]
        return np.where(position == 1, bins - 1, np.floor(position * bins)).clip(-1, bins)

    def _compute_joint_density(self, z: Floats) -> tuple[Floats, float]:
        distances, addresses = self._get_search_index().find_nearest(self._compute_bin_indices(z), 1)
        mass = Activation.from_dense(addresses, (distances == 0).astype(np.float64)).sum_rows(self.arrays["mass"])
        return mass, -np.log(self.arrays["span"] / self.chosen["bins"]).sum()


@dataclass(kw_only=True, eq=False)
class Parzen(Density):
    """A kernel on every sample. `bandwidth` is the Gaussian's sigma or the box's side, in scaled units."""

    TUNED_SETTINGS: ClassVar = ("bandwidth",)

    kernel: Literal["gaussian", "box"] = "gaussian"
    bandwidth: Positive | None = None
    tolerance: NonNegative = 0.0

    def _fit(self, z: Floats, y: Floats) -> None:
        self.arrays |= {"keys": z, "mass": y}
        self.chosen = {"bandwidth": self.bandwidth or self._tune_settings(z)}

    def _tune_settings(self, z: Floats) -> float:
        """The Gaussian width of maximum leave-one-out likelihood, or the box of the same variance."""
        rows = select_stratified_rows(len(z), 2000)
        distances = find_leave_one_out_neighbours(Neighbours(z[rows]), len(rows), probes=250)[1]
        squared, inputs = distances**2, z.shape[1]

        def compute_loss(sigma: float) -> float:
            weights = np.exp(np.maximum((squared[:, :1] - squared) / (2 * sigma**2), -50.0))
            return inputs * np.log(sigma) + (squared[:, 0] / (2 * sigma**2) - np.log(weights.sum(axis=1))).mean()

        sigma = choose_best(None, encoders.list_candidate_widths(distances[:, : len(rows) // 2 + 1], 24), compute_loss)
        return sigma * (len(rows) / len(z)) ** (1 / (inputs + 4)) * (12**0.5 if self.kernel == "box" else 1.0)

    def _compute_joint_density(self, z: Floats) -> tuple[Floats, Floats | float]:
        width, inputs = self.chosen["bandwidth"], z.shape[1]
        if self.kernel == "box":
            return self._sum_mass(
                len(z), encoders.encode_box(self._get_search_index(self.tolerance), z, width)
            ), -inputs * np.log(width)
        nearest = self._get_search_index().find_nearest(z, 1)[0][:, 0]
        mass = self._sum_mass(
            len(z), encoders.encode_gaussian(self._get_search_index(), z, nearest, width, self.tolerance)
        )
        return mass, -0.5 * (nearest / width) ** 2 - inputs * np.log(width * np.sqrt(2 * np.pi))


@dataclass(kw_only=True, eq=False)
class NearestDensity(Density):
    """k / (N V), where V is the smallest ball that holds `k` samples (by default √N). Its posterior is their vote.

    Its tails decay only as 1 / V, so it integrates to about 1 over the samples' range, and to more beyond it.
    """

    TUNED_SETTINGS: ClassVar = ("k",)

    k: Count | None = None
    tolerance: NonNegative = 0.0

    def _fit(self, z: Floats, y: Floats) -> None:
        self.arrays |= {"keys": z, "mass": y}
        self.chosen = {"k": min(self.k or round(len(z) ** 0.5), len(z))}

    def _compute_joint_density(self, z: Floats) -> tuple[Floats, Floats]:
        distances, addresses = self._get_search_index(self.tolerance).find_nearest(z, self.chosen["k"])
        inputs, radii = z.shape[1], np.maximum(distances[:, -1], 1e-12)
        log_volume = inputs * np.log(np.sqrt(np.pi) * radii) - gammaln(inputs / 2 + 1)
        return Activation.from_dense(addresses).sum_rows(self.arrays["mass"]), -log_volume
