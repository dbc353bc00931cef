"""Fit a memory to training rows, and score it and the baselines on test rows."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cmacrt.errors import InputError
from cmacrt.files import PathLike
from cmacrt.learning.batch.rigid_fit import predict_rigid_body, solve_least_squares
from cmacrt.learning.rigid_prior import make_prior
from cmacrt.logs.log import Array, Log, Torque
from cmacrt.logs.samples import Samples
from cmacrt.memory.cmac import MemoryStats
from cmacrt.memory.offline.tuning import compute_rms
from cmacrt.model.batch import BatchDynamics
from cmacrt.model.robot_model import RobotModel
from cmacrt.progress import Progress
from cmacrt.workflows.datasets import (
    DEFAULT_MAX_ROWS,
    RobotDescription,
    count_distinct_rows,
    gather_rows,
    select_training_rows,
)
from cmacrt.workflows.layered import IS_GRAVITY_COMPENSATED, MAX_FIT_ROWS, Layered
from cmacrt.workflows.memories import LAYERED, make_memory
from cmacrt.workflows.scores import Score, compute_score, predict_by_linear_fit

LINEAR_FIT, LEAST_SQUARES = "linear fit", "rigid-body least squares"


@dataclass(kw_only=True)
class Replay:
    """Predictions and scores are of the test rows, in the log's kind of torque."""

    logs: tuple[Log, ...]  # with the test log last
    held_out: bool  # The test rows are the last fifth of each log.
    joints: tuple[str, ...]
    test: Samples
    train_rows: int
    derived: tuple[str, ...]  # those of qd and qdd that the training logs lack
    memory: str
    learner: Any
    torque: Torque  # the kind that the memory holds
    fit_s: float
    predicted: Array  # (test rows, joints)
    error: Score  # with frozen weights
    linear: Score  # of a linear fit to q, qd and qdd
    baseline_name: str  # LEAST_SQUARES with a URDF, else LINEAR_FIT
    baseline_predicted: Array
    baseline: Score
    urdf: Score | None = None  # of the URDF's own inverse dynamics, if the kind of torque is known
    notes: list[str] = field(default_factory=list)
    loaded: Score | None = None  # of the loaded memory, before it learns on
    online: Score | None = None  # on the training rows in one pass, each predicted before it is learned
    online_by_tenth: tuple[float, ...] = ()  # RMS error
    after_online: Score | None = None  # frozen after that one pass
    novel_share: float | None = None  # the fraction of a test log that lies outside the training data
    deflection_mrad: tuple[float, float] | None = None  # under the config's kp: with no feedforward, and with this one
    urdf_deflection_mrad: float | None = None  # the same, with the URDF's inverse dynamics as feedforward
    predictions: PathLike | None = None
    saved: PathLike | None = None
    cannot_start: str | None = None  # why no controller will accept the saved file

    @property
    def bytes(self) -> int:
        return self.learner.nbytes

    @property
    def stats(self) -> MemoryStats | None:
        return self.learner.stats() if self.memory == LAYERED else None

    @property
    def passes(self) -> int | None:
        return self.learner.summary.pass_count if self.memory == LAYERED else None


class LogFit:
    """One log and one kind of memory.

    If the log holds gravity and the robot adds it itself, the memory learns the torque less the model's gravity.
    """

    def __init__(
        self,
        robot: RobotDescription,
        model: RobotModel | None,
        training: Samples,
        test: Samples,
        memory: str,
        load: PathLike | None,
        loaded: Layered | None,
        settings: Mapping[str, Any],
    ) -> None:
        self.robot, self.model, self.training, self.test, self.test_x = robot, model, training, test, test.x
        self.memory, self.load, self.loaded, self.settings = memory, load, loaded, settings
        self.config = loaded.config if loaded else robot.derive_config(training, model)
        is_compensated = loaded.torque == Torque.WITHOUT_GRAVITY if loaded else self.config.robot.gravity_compensated
        subtracts_gravity = model and is_compensated and training.torque == Torque.WITH_GRAVITY
        self.dynamics = BatchDynamics(model) if model and subtracts_gravity else None
        self.torque = Torque.WITHOUT_GRAVITY if self.dynamics else training.torque
        if loaded:
            self.torque = _merge_torque_kinds(str(load), loaded.torque, self.torque)
        self.test_gravity = self._compute_gravity(self.test_x)

    def fit_and_score(self, logs: tuple[Log, ...], held_out: bool, progress: Progress) -> Replay:
        training, learner, is_layered = self.training, self.loaded or self._make_learner(), self.memory == LAYERED
        loaded_score = self._score_learner(learner) if self.loaded else None
        x, y = select_training_rows(training, MAX_FIT_ROWS if is_layered else DEFAULT_MAX_ROWS)
        notes, row_count, start = [*self.robot.list_notes(self.model), *training.notes], len(x), time.perf_counter()
        if self.loaded and self.config.memory.addressing == "perfect":
            notes, row_count = [*notes, f"{self.load} is compacted: it is scored, but learns nothing."], 0
        else:
            learner.fit(x, y - self._compute_gravity(x), **{"progress": progress} if is_layered else {})
        fit_s, predicted = time.perf_counter() - start, learner.predict(self.test_x) + self.test_gravity
        linear = predict_by_linear_fit(*select_training_rows(training, DEFAULT_MAX_ROWS), self.test_x)
        result = Replay(
            logs=logs,
            held_out=held_out,
            joints=training.joints,
            test=self.test,
            train_rows=row_count,
            derived=training.derived,
            memory=self.memory,
            learner=learner,
            torque=self.torque,
            fit_s=fit_s,
            predicted=predicted,
            error=self._score(predicted),
            linear=self._score(linear),
            baseline_name=LINEAR_FIT,
            baseline_predicted=linear,
            baseline=self._score(linear),
            loaded=loaded_score,
        )
        if self.model and training.torque != Torque.CURRENT:
            self._score_rigid_baselines(result, self.model, x, y)
        self._estimate_deflections(result)
        result.notes = notes + self._list_fit_notes(result)
        return result

    def score_online(self, result: Replay) -> None:
        learner = Layered.load(self.load, self.robot.config) if self.load else self._make_learner()
        x, y = gather_rows(self.training, np.flatnonzero(self.training.reliable))
        gravity, logged = self._compute_gravity(x), self.training.raw_tau[self.training.reliable]
        predicted = learner.learn_online(x, y - gravity, self.training.rate) + gravity
        tenths = zip(np.array_split(predicted, 10), np.array_split(logged, 10), strict=True)
        result.online_by_tenth = tuple(compute_score(*tenth).rms for tenth in tenths)
        result.online, result.after_online = compute_score(predicted, logged), self._score_learner(learner)

    def _make_learner(self) -> Any:
        if self.memory == LAYERED:
            return Layered(self.config, torque=self.torque, **self.settings)
        return make_memory(self.memory, **self.settings)

    def _compute_gravity(self, states: Array) -> Array | float:
        """Return the torque that the log holds and the memory does not."""
        return self.dynamics.compute_gravity_torque(states[:, : len(self.training.joints)]) if self.dynamics else 0.0

    def _score(self, predicted: Array) -> Score:
        return compute_score(predicted, self.test.raw_tau)

    def _score_learner(self, learner: Any) -> Score:
        return self._score(learner.predict(self.test_x) + self.test_gravity)

    def _score_rigid_baselines(self, result: Replay, model: RobotModel, x: Array, y: Array) -> None:
        is_compensated = IS_GRAVITY_COMPENSATED.get(self.training.torque)
        parameters = solve_least_squares(self.config, model, make_prior(self.config, model, is_compensated), x, y)
        result.baseline_predicted = predict_rigid_body(self.config, model, parameters, self.test_x)
        result.baseline_name, result.baseline = LEAST_SQUARES, self._score(result.baseline_predicted)
        if is_compensated is not None:
            dynamics, test = BatchDynamics(model), self.test
            gravity = dynamics.compute_gravity_torque(test.q) if is_compensated else 0.0
            result.urdf = self._score(dynamics.compute_inverse_dynamics(test.q, test.qd, test.qdd) - gravity)

    def _estimate_deflections(self, result: Replay) -> None:
        """Feedback must supply the torque that feedforward leaves. In slow motion, the error is that over kp."""
        config = self.robot.config
        if not config or IS_GRAVITY_COMPENSATED.get(self.torque) != config.robot.gravity_compensated:
            return
        if all(kp := config.controller.kp) and not np.isnan(result.error.joint_rms).any():
            unassisted = (self.test.raw_tau - self.test_gravity) / kp
            result.deflection_mrad = 1e3 * compute_rms(unassisted), 1e3 * compute_rms(result.error.joint_rms / kp)
            result.urdf_deflection_mrad = 1e3 * compute_rms(result.urdf.joint_rms / kp) if result.urdf else None

    def _list_fit_notes(self, result: Replay) -> list[str]:
        usable_count, notes = count_distinct_rows(self.training), []
        if 0 < result.train_rows < usable_count:
            notes.append(f"The {self.training.reliable.sum():,} training rows were thinned evenly.")
        if self.dynamics:
            notes.append("The robot compensates gravity, so the memory holds the log's torque less the URDF's gravity.")
        if self.memory == LAYERED and result.learner.summary.contradicts_links:
            notes.append(f"The log contradicts the link parameters of {self.load or 'the URDF'}, and overruled them.")
        if np.all(result.error.joint_nmse > 1):
            notes.append("On every joint the error exceeds the test torque's standard deviation (nMSE over 1).")
        return notes


def _merge_torque_kinds(name: str, held: Torque, logged: Torque) -> Torque:
    if Torque.UNKNOWN in (held, logged):
        return Torque.UNKNOWN
    if held != logged:
        raise InputError(
            f"{name} has learned torque of the kind {held}, but the log's is {logged}: they cannot be mixed"
        )
    return held
