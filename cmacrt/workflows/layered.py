"""The controller's own memory, a linear layer plus tiles, as a learner for logs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from cmacrt.config import Config, load_config
from cmacrt.control.saving import Origin, load_state, save_state
from cmacrt.control.tick import State, plan_state
from cmacrt.errors import InputError
from cmacrt.files import PathLike
from cmacrt.learning.batch.learner_fit import FitSummary, fit_learner
from cmacrt.learning.batch.log_config import derive_config, set_gravity_compensation
from cmacrt.learning.batch.rows import learn_rows, predict_rows
from cmacrt.learning.inputs import Array
from cmacrt.logs.log import Torque
from cmacrt.memory.cmac import MemoryStats
from cmacrt.memory.offline.tuning import select_stratified_rows
from cmacrt.memory.table import get_collision_rate
from cmacrt.progress import Progress, ignore_progress

MAX_FIT_ROWS = 500_000  # Of an hour's log, that is 140 per second.
IS_GRAVITY_COMPENSATED = {Torque.WITH_GRAVITY: False, Torque.WITHOUT_GRAVITY: True}  # for a robot that takes it


class Layered:
    """x is (rows, 3 × joints): q, qd and qdd side by side, in SI units and in time order. y is the torque.

    Args:
        config: sets the joints, scales and layers. Without it, the first rows that are learned set the scales.
        joints: the names of the columns, without a config.
        wraps: (joints,) whether each angle jumps by a full turn, without a config.
        torque: the kind of y. It tells the rigid-body layer whether to expect gravity.
        rows, resolution: override those of the config's `memory`.

    Attributes:
        config, origin: available once it has been fitted or loaded.
        summary: of the last fit.
    """

    config: Config
    origin: Origin

    def __init__(
        self,
        config: Config | None = None,
        *,
        joints: Sequence[str] | None = None,
        wraps: ArrayLike | None = None,
        torque: Torque = Torque.UNKNOWN,
        rows: int | None = None,
        resolution: float | None = None,
    ) -> None:
        overrides = {"rows": rows, "resolution": resolution, "rigid_body": False if torque == Torque.CURRENT else None}
        self._overrides = {f"memory.{key}": value for key, value in overrides.items() if value is not None}
        self._given_config, self._joints, self._wraps = config, config.robot.joints if config else joints, wraps
        self._state: State | None = None
        self.torque, self.summary = torque, FitSummary(pass_count=0)

    @classmethod
    def load(cls, path: PathLike, config: Config | None = None) -> Self:
        """Load a fit or a controller, of any kind of torque. With `config`, under that one's limits and gains."""
        memory = cls()
        memory._state, memory.config, origin = load_state(path, config)
        memory.origin = replace(origin, has_gains=origin.has_gains or config is not None)
        memory._joints, memory.torque = memory.config.robot.joints, Torque(origin.torque)
        return memory

    def fit(self, x: ArrayLike, y: ArrayLike, progress: Progress = ignore_progress) -> Self:
        """Learn these rows, and keep what has already been learned."""
        x, y = self._prepare_samples(x, y)
        rows, origin = select_stratified_rows(len(x), MAX_FIT_ROWS), self.origin
        self.summary = fit_learner(self.state.learner, origin.basis, origin.model, x[rows], y[rows], progress)
        return self

    def learn_online(self, x: ArrayLike, y: ArrayLike, rate_hz: float) -> Array:
        """Make one pass over rows sampled at `rate_hz`, as the tick does. Returns the prediction before each update."""
        x, y = self._prepare_samples(x, y)
        learner, predicted = self.state.learner, np.empty_like(y)
        learn_rows(learner, x, y, max(1, round(learner.frame_time * rate_hz)), predicted)
        learner.payloads.in_use = learner.payloads.weights[learner.payloads.current]
        return predicted

    def predict(self, x: ArrayLike) -> Array:
        """Return the torque for each row, or for a single one."""
        learner, states, joint_count = self.state.learner, np.array(x, float, order="C"), len(self._joints or ())
        if states.ndim not in (1, 2) or states.shape[-1] != 3 * joint_count:
            raise InputError(f"x has shape {states.shape}, not q, qd and qdd of {joint_count} joints")
        torque = predict_rows(learner, states.reshape(-1, states.shape[-1]))
        return torque[0] if states.ndim == 1 else torque

    def save(self, path: PathLike, torque: str) -> None:
        """Write a controller's file. `torque` is the kind that it has learned, as logs name it."""
        save_state(path, self.state, self.config, replace(self.origin, torque=torque))

    @property
    def nbytes(self) -> int:
        """The size of what a prediction needs. A controller also keeps covariances and past samples."""
        return self.state.learner.model.arena.nbytes + self.state.learner.payloads.in_use.nbytes

    def stats(self) -> MemoryStats:
        table = self.state.learner.model.memory.table
        rate = get_collision_rate(table)
        return MemoryStats(table.rows, table.used, self.nbytes, rate, table.activations, table.collisions)

    @property
    def state(self) -> State:
        if self._state is None:
            raise InputError("this memory has learned nothing yet: call fit first")
        return self._state

    def _prepare_samples(self, x: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
        """Validate the samples, and build the state if they are the first."""
        x, y = np.ascontiguousarray(x, float), np.ascontiguousarray(y, float)
        joints = len(self._joints) if self._joints else y.shape[-1]
        if not y.size or (x.shape, y.shape) != ((len(y), 3 * joints), (len(y), joints)):
            raise InputError(
                f"x and y have shapes {x.shape} and {y.shape}, not (rows, {3 * joints}) and (rows, {joints}): "
                "a row of x is q, qd and qdd side by side"
            )
        if not np.isfinite([x.min(), x.max(), y.min(), y.max()]).all():
            raise InputError("x and y must be finite")
        if self._state is None:
            config = self._given_config or derive_config(x, y, self._joints, self._wraps)
            self.config, self._joints = load_config(config, self._overrides), config.robot.joints
            basis = set_gravity_compensation(self.config, IS_GRAVITY_COMPENSATED.get(self.torque))
            self.origin = replace(Origin.of(basis), torque=self.torque.value, has_gains=any(config.controller.kp))
            self._state = plan_state(self.config, basis, self.origin.model).build()
        if self.config.memory.addressing == "perfect":
            raise InputError("a compacted memory cannot learn; load the one that it was made from")
        return x, y
