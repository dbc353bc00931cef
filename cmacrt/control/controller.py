"""The controller, as Python calls it."""

import logging
import os
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np
from numpy import empty
from numpy.typing import ArrayLike

from cmacrt.config import Config, ConfigSource, load_config
from cmacrt.config.controller import GAINS_ARE_READ_ONLY, GainList
from cmacrt.control.codes import Code
from cmacrt.control.commands import reset_controller
from cmacrt.control.diagnostics import make_fault
from cmacrt.control.entry import bind_python_step
from cmacrt.control.saving import Origin, Saver, check_torque_kind, load_state
from cmacrt.control.setters import CommandSetters
from cmacrt.control.stats import Stats, read_stats
from cmacrt.control.status import Status, StatusReader
from cmacrt.control.tick import State, plan_state, set_frozen
from cmacrt.errors import InputError
from cmacrt.files import PathLike
from cmacrt.learning.inputs import Array
from cmacrt.priority import drop_priority

_VECTOR_NAMES = "q", "qd", "q_ref", "qd_ref", "qdd_ref"


def _get_cores() -> set[int]:
    return os.sched_getaffinity(0) if sys.platform == "linux" else set()


def _initialize_save_thread(cores: set[int]) -> None:
    """A thread that a pinned loop starts inherits its core and priority, and would make it miss ticks."""
    drop_priority()
    if other_cores := cores - _get_cores():
        with suppress(OSError):
            os.sched_setaffinity(0, other_cores)


def _log_save_failure(save: Future[None]) -> None:
    """A control loop cannot wait for the result, and may never ask for it."""
    if not save.cancelled() and save.exception():
        logging.getLogger("cmacrt").error("the controller was not saved: %s", save.exception())


def _declare_gain(name: str) -> Any:
    def get_gain(controller: Controller) -> GainList | None:
        gains = controller.state.impedance.gains
        if name == "cartesian_damping" and gains.default_damping_weight:
            return None  # as in the config: it follows from the model
        return GainList(getattr(gains, name).tolist())

    def reject_assignment(controller: Controller, value: Any) -> NoReturn:
        raise AttributeError(GAINS_ARE_READ_ONLY)

    return property(get_gain, reject_assignment, doc=f"The {name} in effect now. `set_gains` changes it.")


class Controller(CommandSetters):
    """Impedance feedback plus a learned torque, within the robot's limits. Construct it with `from_config` or `load`.

    >>> controller = Controller.from_config("two_link.yaml")
    >>> q = np.zeros(2)
    >>> controller.set_target([0.5, 0.5])
    >>> controller.step(q, qd=np.zeros(2)).shape
    (2,)

    Attributes:
        config: the checked config.
        arena: all of its state, as bytes. Compiled code passes this to the tick.
    """

    kp, kd = _declare_gain("kp"), _declare_gain("kd")
    cartesian_stiffness, cartesian_damping = _declare_gain("cartesian_stiffness"), _declare_gain("cartesian_damping")

    def __init__(self, state: State, config: Config, origin: Origin) -> None:
        self._step = bind_python_step(state)  # first, since it announces a compilation
        super().__init__(config, state.commands)
        self.arena, self.state, self.origin, self._frame = state.arena, state, origin, state.frame
        self._read_status = StatusReader(state).read_status
        self._checked_out: Array | None = None
        self._saver = Saver(state, config, origin)
        self._background = ThreadPoolExecutor(1, "cmacrt-save", _initialize_save_thread, (_get_cores(),))
        # These calls change nothing. They load their kernels now, instead of in the middle of a loop.
        set_frozen(state, not self.learning)
        reset_controller(self._frame, state.commands, np.full(1, np.nan))

    @classmethod
    def from_config(cls, config: ConfigSource) -> Self:
        """An empty memory. `config` is a YAML file, the name of a shipped one, or a dict."""
        config = load_config(config)
        if config.memory.addressing == "perfect":
            raise InputError(
                "memory.addressing: a perfect table cannot learn; `cmacrt compact` makes one from a saved memory"
            )
        origin = Origin.of(config)
        return cls(plan_state(config, config, origin.model).build(), config, origin)

    @classmethod
    def load(cls, path: PathLike | bytes, config: ConfigSource | None = None) -> Self:
        """A saved controller. With `config`, its memory under that config's limits, gains and rate."""
        state, loaded, origin = load_state(path, None if config is None else load_config(config))
        name = "the saved state" if isinstance(path, bytes) else os.fspath(path)
        if config is None and not origin.has_gains:
            raise InputError(
                f"{name} was learned from a log with no config, so it has no gains or limits: give a config"
            )
        check_torque_kind(name, loaded, origin)
        return cls(state, loaded, Origin(origin.basis, origin.torque, model=origin.model))

    def step(
        self,
        q: ArrayLike,
        qd: ArrayLike,
        q_ref: ArrayLike | None = None,
        qd_ref: ArrayLike | None = None,
        qdd_ref: ArrayLike | None = None,
        *,
        feedforward: ArrayLike | None = None,
        applied: ArrayLike | None = None,
        dt: float | None = None,
        out: Array | None = None,
    ) -> Array:
        """The torque for this tick, (joints,) in N m or N. Positions are in rad or m, and time in s.

        Without a reference it follows the internal one, which starts where the arm is: see `set_target`.

        Args:
            feedforward: your own model's torque. It is added to the command, and only the rest is learned.
            applied: the command that the robot really took since the last tick; not a sensor's torque.
            dt: the time since the last tick.
            out: a float64 array to write the torque into.

        Raises:
            Fault: stop the robot. It is latched until `reset`.
            ValueError: an argument has the wrong length. Nothing has changed.
        """
        if out is not None and out is not self._checked_out:
            self._check_out(out)
        if dt is not None:
            try:
                dt = float(dt)
            except TypeError, ValueError, OverflowError:
                raise InputError(f"dt must be a number of seconds, not {dt!r:.60}") from None
        result = self._step(q, qd, q_ref, qd_ref, qdd_ref, out, feedforward, applied, dt)
        if type(result) is not int:
            return result
        if result:
            out = empty(self._joint_count) if out is None else out
            if result == Code.WRONG_LENGTH:
                result = self._convert_and_step((q, qd, q_ref, qd_ref, qdd_ref), out, feedforward, applied, dt)
            if result:
                raise make_fault(self.state, self.config)
        return out  # type: ignore[return-value]

    def _check_out(self, out: Any) -> None:
        shape = (self._joint_count,)
        if not (isinstance(out, np.ndarray) and out.dtype == float and out.shape == shape and out.flags.writeable):
            raise InputError(f"out must be a writeable float64 array of {self._joint_count} values")
        self._checked_out = out

    def _convert_and_step(
        self, vectors: tuple[Any, ...], out: Array, feedforward: Any, applied: Any, dt: float | None
    ) -> int:
        missing = [name for name, vector in zip(_VECTOR_NAMES[2:], vectors[2:], strict=True) if vector is None]
        if 0 < len(missing) < 3:
            raise InputError(f"{missing[0]} is missing: pass q_ref, qd_ref and qdd_ref, or none and use set_target")
        vectors, matrix = vectors[:2] if missing else vectors, empty(0)
        with suppress(TypeError, ValueError, OverflowError):  # One conversion is faster than one for each argument.
            matrix = np.array(vectors, np.float64)
        if matrix.shape != (len(vectors), self._joint_count):
            matrix = np.array(list(map(self._convert_vector, _VECTOR_NAMES, vectors, strict=False)), np.float64)
        feedforward = None if feedforward is None else self._convert_vector("feedforward", feedforward)
        applied = None if applied is None else self._convert_vector("applied", applied)
        tau = empty(self._joint_count)
        code = self._step(*matrix, *[None] * len(missing), tau, feedforward, applied, dt)
        out[:] = tau
        return code

    def reset(self, tau: ArrayLike | None = None) -> None:
        """Clear a fault and the signals' history, and restart the internal reference. What was learned stays.

        `tau` is the torque that the robot applies now. The rate limit counts from it.
        """
        held = empty(0) if tau is None else self._convert_vector("tau", tau)
        if reset_controller(self._frame, self._commands, held) != Code.OK:
            raise InputError(f"tau must be finite, not {held}")

    @property
    def reference(self) -> tuple[Array, Array, Array]:
        """The last tick's q_ref, qd_ref and qdd_ref, internal or the caller's."""
        frame = self._frame
        return frame.q_ref.copy(), frame.qd_ref.copy(), frame.qdd_ref.copy()

    @property
    def learning(self) -> bool:
        """Set it to False to freeze the controller: what it has learned then stays as it is."""
        return bool(self._frame.learning)

    @learning.setter
    def learning(self, is_enabled: bool) -> None:
        if set_frozen(self.state, not is_enabled) and is_enabled:
            raise InputError("a compacted memory is frozen for good; load the one that it was made from to learn on")

    @property
    def shedding(self) -> bool:
        """Whether replay updates are skipped to keep the budget. If False, the clock changes no command."""
        return bool(self.state.timing.shedding)

    @shedding.setter
    def shedding(self, is_enabled: bool) -> None:
        self.state.timing.shedding = bool(is_enabled)

    @property
    def status(self) -> Status:
        """The terms of the last command, the estimates of contact, and whether learning is paused."""
        return self._read_status()

    def stats(self) -> Stats:
        """Memory use, and tick times since construction."""
        return read_stats(self.state, self.config, self.origin)

    def to_bytes(self) -> bytes:
        """What `save` writes."""
        return self._saver.to_bytes()

    def save(self, path: PathLike) -> None:
        """Write all of the state, atomically. Another thread may call this while the loop runs."""
        self._saver.save(path)

    def save_in_background(self, path: PathLike) -> Future[None]:
        """`save`, for the loop itself to call: it returns at once. The future's `result()` waits, and raises errors."""
        save = self._background.submit(self._saver.save, Path(path).absolute())
        save.add_done_callback(_log_save_failure)
        return save

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).load, (self.to_bytes(),)
