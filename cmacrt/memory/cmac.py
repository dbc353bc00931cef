"""Albus's CMAC, as a function approximator by itself."""

import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cmacrt.compiler.arena import Plan
from cmacrt.errors import InputError
from cmacrt.files import PathLike
from cmacrt.memory.layered import plan_memory
from cmacrt.memory.layers import MAX_LANES, MAX_TILES, Axis, Layer
from cmacrt.memory.perfect import count_perfect_rows, fill_perfect_table
from cmacrt.memory.samples import MAX_TARGET, CmacState, Doubles, Operation, bind_operation, plan_cmac_state
from cmacrt.memory.table import MAX_ROWS, Addressing, get_collision_rate
from cmacrt.storage import file_format

KIND = "CMAC"
MAX_OUTPUTS = 2**16
_DOUBLE = np.dtype(np.float64)
_EMPTY = np.empty(0)


@dataclass(frozen=True)
class MemoryStats:
    """`collision_rate` is `collisions` / `activations`: the fraction of training lookups in another cell's row."""

    rows: int
    rows_used: int
    bytes: int
    collision_rate: float
    activations: int
    collisions: int


class CMAC:
    """Learns y = f(x) online, in constant time and memory. Each call takes one sample or a 2-D batch.

    >>> cmac = CMAC(low=[0, 0], high=[1, 1], outputs=1, learning_rate=0.5, addressing="coalesced")
    >>> cmac.learn([0.2, 0.7], [3.0])
    array([0.])
    >>> cmac.predict([[0.2, 0.7], [0.9, 0.1]])
    array([[1.5],
           [0. ]])

    Args:
        low, high: each input's range. A value outside it counts as the edge.
        outputs: the length of y.
        tilings: how many offset grids cover the inputs. Each activates one row.
        tiles: how many tile widths span an input's range; one number, or one for each input.
        rows: the size of the table of weights.
        wrap: whether `high` coincides with `low`, as for an angle; one bool, or one for each input.
        learning_rate: the fraction of its error that learning a sample removes, above 0 and at most 1.
        addressing: "universal", "coalesced" or "direct". `compact()` gives "perfect".
        seed: selects the hash function. It gives the same addresses on every machine.
    """

    def __init__(
        self,
        low: ArrayLike,
        high: ArrayLike,
        outputs: int = 7,
        tilings: int = 32,
        tiles: ArrayLike = 8,
        rows: int = 2**18,
        *,
        wrap: ArrayLike = False,
        learning_rate: float = 0.25,
        addressing: Addressing = "universal",
        seed: int = 0,
    ) -> None:
        if addressing == "perfect":
            raise InputError("perfect addressing needs the cells to be known: learn first, then call compact()")
        config = _check_config(low, high, outputs, tilings, tiles, rows, wrap, learning_rate, addressing, seed)
        self._attach_state(config, _plan_state(config).build())

    def learn(self, x: ArrayLike, y: ArrayLike) -> Doubles:
        """Move the prediction at x towards y, and return it as it was before. A batch is learned in order."""
        if self._frozen:
            raise InputError("a compacted CMAC is frozen: it predicts, but learns no more")
        prediction = self._learn(x, y)
        if type(prediction) is int:
            return self._run_converted(self._learn, x, y, self._outputs)
        return prediction

    def predict(self, x: ArrayLike) -> Doubles:
        """[outputs] for one sample, [samples, outputs] for a batch."""
        prediction = self._predict(x, None)
        if type(prediction) is int:
            return self._run_converted(self._predict, x, _EMPTY, self._outputs)
        return prediction

    def addresses(self, x: ArrayLike) -> NDArray[np.int64]:
        """The row that each tiling activates. In a coalesced or perfect table, a cell with no row yet gives -1."""
        return self._run_batch(self._address, _to_doubles(x, "x"), _EMPTY, self._config["tilings"]).view(np.int64)

    def stats(self) -> MemoryStats:
        table = self._state.memory.table
        rate = get_collision_rate(table)
        return MemoryStats(table.rows, table.used, self._state.arena.nbytes, rate, table.activations, table.collisions)

    @property
    def config(self) -> dict[str, Any]:
        """The constructor's arguments."""
        return {key: list(value) if isinstance(value, list) else value for key, value in self._config.items()}

    @property
    def learning_rate(self) -> float:
        return self._state.learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self._state.learning_rate = self._config["learning_rate"] = _check_learning_rate(rate)

    def compact(self) -> Self:
        """A frozen copy in the smallest table that predicts the same wherever this one has learned."""
        config = self._config | {"rows": count_perfect_rows(self._state.memory), "addressing": "perfect"}
        state = _plan_state(config).build()
        fill_perfect_table(self._state.memory, state.memory)
        return self.__new__(type(self))._attach_state(config, state)

    def best_hash(self, x: ArrayLike, y: ArrayLike, hashes: int = 8, passes: int = 1) -> Self:
        """Learn a batch from empty under each of several seeds, and return the CMAC that fits it best (LH2)."""

        def train_with_seed(seed: int) -> Any:
            config: dict[str, Any] = self._config | {"seed": seed}
            cmac = type(self)(**config)
            for _ in range(_check_integer("passes", passes, 1, 10**6)):
                cmac.learn(x, y)
            return cmac

        seeds = (self._config["seed"] + k for k in range(_check_integer("hashes", hashes, 1, 10**6)))
        return min(map(train_with_seed, seeds), key=lambda cmac: np.sum((cmac.predict(x).ravel() - np.ravel(y)) ** 2))

    def save(self, path: PathLike) -> None:
        file_format.save(path, self._state, KIND, self._config)

    def to_bytes(self) -> bytes:
        """What `save` would write. `load` takes it back."""
        return file_format.to_bytes(self._state, KIND, self._config)

    @classmethod
    def load(cls, path: PathLike | bytes) -> Self:
        saved = file_format.load(path, KIND)
        try:
            config = _check_config(**saved.config)
            plan = _plan_state(config)
        except (InputError, TypeError) as error:
            raise saved.damaged(f"its config is not valid ({error})") from None
        return cls.__new__(cls)._attach_state(config, saved.restore(plan))

    def __reduce__(self) -> tuple[Any, ...]:
        return self.load, (self.to_bytes(),)

    def __repr__(self) -> str:
        return f"CMAC({', '.join(f'{key}={value!r}' for key, value in self._config.items())})"

    def _attach_state(self, config: dict[str, Any], state: CmacState) -> Self:
        self._config, self._state, self._frozen = config, state, config["addressing"] == "perfect"
        self._learn, self._predict, self._address = (bind_operation(state, operation) for operation in Operation)
        self._inputs, self._outputs = len(config["low"]), config["outputs"]
        return self

    def _run_converted(self, function: Callable[..., Any], x: ArrayLike, y: ArrayLike, width: int) -> Doubles:
        x, y = _to_doubles(x, "x"), _to_doubles(y, "y")
        prediction = function(x, y)
        return self._run_batch(function, x, y, width) if type(prediction) is int else prediction

    def _run_batch(self, function: Callable[..., Any], x: Doubles, y: Doubles, width: int) -> Doubles:
        inputs, samples = self._inputs, x.shape[:-1]
        if x.ndim > 2 or (x.shape[-1] if x.ndim else 1) != inputs:
            raise InputError(f"x must have shape ({inputs},) or (samples, {inputs}), not {x.shape}")
        if function is self._learn and y.shape != (*samples, width) and not (width == 1 and y.shape == samples):
            raise InputError(f"y must have shape {(*samples, width)} for x of shape {x.shape}, not {y.shape}")
        out = np.empty((*samples, width))
        if function(x.ravel(), y.ravel(), out.ravel()):
            return out
        name, values, is_valid, rule = "x", x, np.isfinite(x), "finite"
        if is_valid.all():
            name, values, is_valid, rule = "y", y, np.abs(y) <= MAX_TARGET, f"finite and within ±{MAX_TARGET:g}"
        index = np.argwhere(~is_valid)[0].tolist()
        raise InputError(f"{name}{index or ''} is {values[*index]}, but must be {rule}")


def _to_doubles(values: ArrayLike, name: str) -> Doubles:
    try:
        array = np.asarray(values)
        return array if array.dtype is _DOUBLE else array.astype(_DOUBLE, "C", "same_kind")
    except TypeError, ValueError:
        raise InputError(f"{name} must be real numbers, in rows of equal length, not {values!r:.80}") from None


def _check_integer(name: str, value: Any, minimum: int, maximum: int) -> int:
    if not _is_number(value) or not minimum <= value <= maximum or value % 1:
        raise InputError(f"{name} must be a whole number from {minimum} to {maximum:,}, not {value!r:.80}")
    return int(value)


def _check_learning_rate(rate: Any) -> float:
    if not _is_number(rate) or not 0 < rate <= 1:
        raise InputError(f"learning_rate must be above 0 and at most 1, not {rate!r:.80}")
    return float(rate)


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _check_config(
    low: Any,
    high: Any,
    outputs: Any,
    tilings: Any,
    tiles: Any,
    rows: Any,
    wrap: Any,
    learning_rate: Any,
    addressing: Any,
    seed: Any,
) -> dict[str, Any]:
    """The constructor's arguments as plain data, with one value for each input where they may differ."""
    per_input = {name: _to_doubles(value, name) for name, value in {"low": low, "high": high, "tiles": tiles}.items()}
    per_input["wrap"] = _to_doubles(wrap, "wrap") != 0
    if np.asarray(wrap).dtype != bool:
        raise InputError(f"wrap must be True or False, for all inputs or for each, not {wrap!r}")
    inputs = per_input["low"].size if per_input["low"].ndim else per_input["high"].size
    for name, values in per_input.items():
        if values.shape not in ((), (inputs,)):
            raise InputError(f"{name} must be one value, or one for each of {inputs} inputs, not shape {values.shape}")
    config = {name: np.broadcast_to(values, inputs).tolist() for name, values in per_input.items()}
    for count, wraps in zip(config["tiles"], config["wrap"], strict=True):
        if not 0 < count <= MAX_TILES or (wraps and count % 1):
            raise InputError(f"tiles must be above 0, at most {MAX_TILES:,}, and whole where it wraps, not {count:g}")
    return config | {
        "outputs": _check_integer("outputs", outputs, 1, MAX_OUTPUTS),
        "tilings": _check_integer("tilings", tilings, 1, MAX_LANES),
        "rows": _check_integer("rows", rows, 1, MAX_ROWS),
        "learning_rate": _check_learning_rate(learning_rate),
        "addressing": addressing,
        "seed": _check_integer("seed", seed, 0, 2**128),
    }


def _plan_state(config: dict[str, Any]) -> Plan[CmacState]:
    axes = list(map(Axis, config["low"], config["high"], config["wrap"], strict=True))
    widths = [(axis.high - axis.low) / tiles for axis, tiles in zip(axes, config["tiles"], strict=True)]
    layer = Layer(range(len(axes)), widths, config["tilings"])
    memory = plan_memory(axes, [layer], config["outputs"], config["rows"], config["addressing"], config["seed"], True)
    return plan_cmac_state(memory, config["learning_rate"])
