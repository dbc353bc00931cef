"""Base classes of the offline memories and densities: validation, input scaling and storage."""

import copy
import dataclasses
from collections.abc import Iterable
from functools import cache
from typing import Annotated, Any, ClassVar, Self, cast, get_type_hints

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field, TypeAdapter, ValidationError

from cmacrt.compiler.jit import kernel
from cmacrt.errors import InputError
from cmacrt.files import PathLike
from cmacrt.memory.offline.activation import Activation, Floats
from cmacrt.memory.offline.neighbours import Neighbours
from cmacrt.memory.offline.tuning import Scaling, choose_scale
from cmacrt.storage import file_format

Count = Annotated[int, Field(ge=1, le=2**31)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Positive = Annotated[float, Field(ge=1e-30, le=1e30)]
NonNegative = Annotated[float, Field(ge=0, le=1e30)]

KIND = "offline memory"
_MAX_MAGNITUDE = 1e30


def convert_to_rows(name: str, values: ArrayLike, width: int | None = None) -> Floats:
    """`values` as finite float64 (rows, width). One dimension means one sample, or else a column if the width is 1."""
    try:
        rows = np.asarray(values, np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from None
    shape = rows.shape
    if rows.ndim < 2:
        rows = rows.reshape((-1, 1) if width in (None, 1) else (1, -1))
    if rows.ndim != 2 or rows.shape[1] != (width or rows.shape[1] or 1):
        raise InputError(f"{name} must have the shape (rows, {width or 'columns'}), not {shape}")
    if not rows.flags.writeable:
        rows = rows.copy()  # numba would compile every kernel again for a read-only array
    if not _are_in_range(rows.ravel()):
        row = np.flatnonzero(~(np.abs(rows) < _MAX_MAGNITUDE).all(axis=1))[0]
        raise InputError(f"{name} has NaN, infinity or a value beyond {_MAX_MAGNITUDE:g} in row {row}")
    return rows


@kernel
def _are_in_range(values: Floats) -> bool:
    valid_count = 0
    for i in range(len(values)):
        valid_count += abs(values[i]) < _MAX_MAGNITUDE
    return valid_count == len(values)


@kernel(allocates=True)
def _scale_inputs(x: Floats, centre: Floats, factor: Floats) -> Floats:
    z = np.empty(x.shape)
    for row in range(len(x)):
        for i in range(len(centre)):
            z[row, i] = (x[row, i] - centre[i]) * factor[i]
    return z


@cache
def _make_validators(kind: type) -> dict[str, TypeAdapter]:
    hints = get_type_hints(kind, include_extras=True)
    return {field.name: TypeAdapter(hints[field.name]) for field in dataclasses.fields(kind)}


@dataclasses.dataclass(kw_only=True, eq=False)
class Model:
    """The dataclass fields are settings, and `fit` tunes those that are None. Its state is `chosen` and `arrays`."""

    # The axes of each array, by name. Loaded files are validated against them, since kernels check no bounds.
    SHAPES: ClassVar[dict[str, str]] = {}
    TUNED_SETTINGS: ClassVar[tuple[str, ...]] = ()  # the settings that `fit` can choose
    SAVED_ATTRIBUTES: ClassVar[tuple[str, ...]] = ()

    scaling: Scaling = "auto"

    def __post_init__(self) -> None:
        for name, value in self.settings.items():
            setattr(self, name, self._validate_setting(name, value))
        self.chosen: dict[str, Any] = {}
        self.arrays: dict[str, NDArray[Any]] = {}
        self._search: Neighbours | None = None

    @property
    def settings(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @property
    def nbytes(self) -> int:
        """The size of the learned arrays, in bytes. A search index is rebuilt on demand, and not counted."""
        return sum(array.nbytes for array in self.arrays.values())

    def save(self, path: PathLike) -> None:
        self._require_fit()
        config = {"memory": type(self).__name__, "settings": self.settings, "chosen": self.chosen}
        file_format.save(
            path, self._get_stored_arrays(), KIND, config, {name: getattr(self, name) for name in self.SAVED_ATTRIBUTES}
        )

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a file that `save` wrote. `Memory.load` and `Density.load` accept any of their subclasses."""
        saved = file_format.load(path, KIND)
        name = str(saved.config.get("memory"))
        subclasses = [cls]
        for kind in subclasses:
            subclasses += kind.__subclasses__()
        if not (matches := [kind for kind in subclasses if kind.__name__ == name and kind.TUNED_SETTINGS]):
            raise InputError(f"{saved.name} holds a {name}, not a {cls.__name__}")
        try:
            model = matches[0](**saved.config["settings"])
            vars(model).update({note: type(getattr(model, note))(saved.notes[note]) for note in model.SAVED_ATTRIBUTES})
            model._restore(saved.config["chosen"], {key: np.array(array) for key, array in saved.arrays.items()})
        except (ValueError, KeyError, TypeError) as error:
            raise saved.damaged(f"its settings and arrays are inconsistent ({error})") from None
        return model

    def _get_stored_arrays(self) -> dict[str, NDArray[Any]]:
        return self.arrays

    def _restore(self, chosen: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> None:
        """Restore a saved state. Raises ValueError or KeyError if `chosen` and `arrays` are inconsistent."""
        sizes: dict[str, int] = {}
        for name, axes in {"centre": "inputs", "factor": "inputs", **self.SHAPES}.items():
            array = arrays[name]
            for axis, size in zip(axes.split(), array.shape, strict=True):
                if size == 0 or sizes.setdefault(axis, size) != size:
                    raise ValueError(f"{name} has the wrong shape")
            if array.dtype not in (np.float64, np.int32) or not (name == "values" or np.isfinite(array).all()):
                raise ValueError(f"{name} does not hold finite numbers")
        if any(chosen[name] is None for name in self.TUNED_SETTINGS):
            raise ValueError("a tuned setting is missing")
        self.chosen = {name: self._validate_setting(name, chosen[name]) for name in self.TUNED_SETTINGS}
        self.arrays = arrays

    def _validate_setting(self, name: str, value: Any) -> Any:
        try:
            return _make_validators(cast(Any, type(self)))[name].validate_python(value)
        except ValidationError as error:
            raise InputError(f"{type(self).__name__}({name}={value!r}): {error.errors()[0]['msg']}") from None

    def _require_fit(self) -> None:
        if not self.arrays:
            raise InputError(f"this {type(self).__name__} has learned nothing yet: call fit first")

    def _refit(self, x: Floats, y: Floats, scaling_targets: Floats | None) -> Self:
        """Fit a copy and adopt its state, so that an error leaves this model unchanged."""
        if len(x) != len(y) or not len(x):
            raise InputError(f"fit needs one target for each of at least one row, not {len(y)} for {len(x)}")
        candidate = dataclasses.replace(self)
        centre, factor = choose_scale(x, scaling_targets, self.scaling)
        candidate.arrays = {"centre": centre, "factor": factor}
        candidate._fit(_scale_inputs(x, centre, factor), y)
        self.__dict__ = candidate.__dict__
        return self

    def _fit(self, z: Floats, y: Floats) -> None:
        """Fill `chosen` and `arrays` from scaled inputs (rows, inputs) and targets (rows, outputs)."""
        raise NotImplementedError

    def _scale_queries(self, x: ArrayLike) -> Floats:
        self._require_fit()
        centre = self.arrays["centre"]
        return _scale_inputs(convert_to_rows("x", x, len(centre)), centre, self.arrays["factor"])

    def _get_search_index(self, tolerance: float = 0.0) -> Neighbours:
        search, keys = self._search, self.arrays["keys"]
        if search is None or search.keys is not keys or search.tolerance != tolerance:
            search = self._search = Neighbours(keys, tolerance)
        return search

    @staticmethod
    def _match_query_shape(x: ArrayLike, results: NDArray[Any]) -> Any:
        """Drop the batch axis of `results` if `x` is a single sample."""
        return results[0] if np.ndim(x) < 2 and len(results) == 1 else results


@dataclasses.dataclass(kw_only=True, eq=False)
class Memory(Model):
    """Lin and Vitter's model: an encoder maps an input to addresses, and a decoder maps their rows to an output."""

    INCREMENTAL: ClassVar[bool] = True
    SHAPES: ClassVar = {"mean": "outputs", "values": "rows outputs"}
    SAVED_ATTRIBUTES: ClassVar = ("flat",)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.flat = False  # whether the targets were a plain vector, as the predictions then are

    def fit(self, x: ArrayLike, y: ArrayLike) -> Self:
        """Discard the state, and fit `x` (rows, inputs) and `y` (rows, outputs) or (rows,), in time order."""
        targets = convert_to_rows("y", y)
        self._refit(convert_to_rows("x", x), targets, targets)
        self.arrays["mean"], self.flat = targets.mean(axis=0), np.ndim(y) == 1
        return self

    def predict(self, x: ArrayLike) -> Floats:
        """The output for one sample (inputs,) or for a batch (rows, inputs)."""
        z = self._scale_queries(x)
        return self._match_target_shape(x, self._predict(z) if len(z) else np.empty((0, len(self.arrays["mean"]))))

    def learn(self, x: ArrayLike, y: ArrayLike) -> Self:
        """Learn one more sample or batch, keeping the scale and smoothing that `fit` chose."""
        if not self.INCREMENTAL:
            raise InputError(f"{type(self).__name__} cannot learn incrementally: call fit with all the rows")
        z = self._scale_queries(x)
        targets = convert_to_rows("y", y, len(self.arrays["mean"]))
        if len(z) != len(targets):
            raise InputError(f"learn needs one target for each row, not {len(targets)} for {len(z)}")
        if len(z):
            self._learn(z, targets)
        return self

    def damaged(self, share: float, seed: int = 0) -> Self:
        """A copy in which a random fraction `share` of the rows is erased, to measure fault tolerance."""
        self._require_fit()
        if "values" not in self.SHAPES:
            raise InputError(f"{type(self).__name__} has no table of values to damage")
        copied, values = copy.deepcopy(self), self.arrays["values"]
        copied.arrays["values"][np.random.default_rng(seed).random(len(values)) < share] = np.nan
        return copied

    def _match_target_shape(self, x: ArrayLike, y: Floats) -> Floats:
        return self._match_query_shape(x, y[:, 0] if self.flat else y)

    def _predict(self, z: Floats) -> Floats:
        """The decoder of most memories: the weighted mean of the active rows."""
        y = np.empty((len(z), len(self.arrays["mean"])))
        for block, active in self._encode(z):
            y[block] = active.average_rows(self.arrays["values"], self.arrays["mean"])
        return y

    def _encode(self, z: Floats) -> Iterable[tuple[slice, Activation]]:
        raise NotImplementedError

    def _learn(self, z: Floats, y: Floats) -> None:
        raise NotImplementedError
