"""Logs as training and test rows, and the robot model against which they are checked."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cmacrt.config import Config, ConfigSource, load_config
from cmacrt.config.memory import find_model
from cmacrt.config.shipped import find_urdf
from cmacrt.errors import InputError
from cmacrt.files import PathLike
from cmacrt.learning.batch.log_config import derive_config
from cmacrt.logs.log import Array, Log, Torque, find_joint
from cmacrt.logs.model_check import check_against_model
from cmacrt.logs.samples import Samples, split_samples
from cmacrt.logs.smoothing import CUTOFF_HZ
from cmacrt.memory.offline.tuning import select_stratified_rows
from cmacrt.model.chains import list_default_joints
from cmacrt.model.read import read_urdf
from cmacrt.model.reduction import build_model
from cmacrt.model.robot_model import RobotModel

DEFAULT_MAX_ROWS = 50_000
_FILTERED_RATE_HZ = 25 * CUTOFF_HZ


@dataclass(frozen=True)
class RobotDescription:
    """What the user has said of the arm: a config, a URDF alone, or nothing. A config includes any --urdf."""

    config: Config | None = None
    urdf: Path | None = None  # only without a config

    @classmethod
    def from_options(cls, config: ConfigSource | None, urdf: PathLike | None = None) -> RobotDescription:
        path = None if urdf is None else find_urdf(str(urdf)).resolve()
        if config is None:
            return cls(None, path)
        robot = cls(load_config(config, {"robot.urdf": str(path)} if path else {}))
        if path and robot.config:
            _require_inertials(robot.config.robot.load_model(), path)
        return robot

    def list_joints(self) -> list[str] | None:
        """Return the joints to read from a log, or None for all."""
        if self.config:
            return self.config.robot.joints
        return list_default_joints(read_urdf(self.urdf)) if self.urdf else None

    def load_model(self, log: Log) -> RobotModel | None:
        """Return the model of the joints in `log`, or None if there is none with inertials."""
        if self.config:
            model = find_model(self.config.robot)
            return model if model and model.has_inertials else None
        if not self.urdf:
            return None
        urdf = read_urdf(self.urdf)
        joints = list_default_joints(urdf)
        if set(log.joints) <= set(urdf.list_drivable_joints()) and not set(log.joints) >= set(joints):
            joints = list(log.joints)  # another chain, or a part of the arm
        return _require_inertials(build_model(urdf, joints), self.urdf)

    def list_notes(self, model: RobotModel | None) -> tuple[str, ...]:
        if not (self.urdf and model):
            return ()
        locked = [name for name in self.list_joints() or () if find_joint(name, model.joint_names) is None]
        return (f"Joints that are not in the log are modelled at position 0: {', '.join(locked)}.",) * bool(locked)

    def derive_config(self, samples: Samples, model: RobotModel | None) -> Config:
        """Return the config, or else one with scales from `samples` and no gains."""
        if self.config:
            return self.config
        if self.urdf:
            require_torque(samples)
        rows = select_training_rows(samples, DEFAULT_MAX_ROWS)
        return derive_config(*rows, samples.joints, samples.wraps, self.urdf, model)


def require_torque(samples: Samples) -> None:
    if samples.torque == Torque.CURRENT:
        raise InputError("a URDF predicts torque, but the log holds motor current: give --torque-constants")


def _require_inertials(model: RobotModel | None, path: Path) -> RobotModel:
    if not (model and model.has_inertials):
        raise InputError(f"{path} gives no moving link a mass: --urdf needs a model with <inertial> elements")
    return model


def check_logs(logs: Sequence[Log], model: RobotModel | None) -> tuple[str, ...]:
    """Check each log's torque against the model's gravity. Returns the new notes, or raises InputError."""
    checked = [(log, check_against_model(log, model) if model else log) for log in logs]
    return tuple(dict.fromkeys(note for log, result in checked for note in result.notes if note not in log.notes))


def split_logs(
    logs: Sequence[Log], test: Log | None, joints: Sequence[str] | None, model: RobotModel | None
) -> tuple[Samples, Samples]:
    """Return training and test samples, as `split_samples` does, of logs that have been checked against `model`."""
    training, tested = split_samples(logs, test, model.joint_names if model else joints)
    notes = check_logs([*logs, *([] if test is None else [test])], model)
    return replace(training, notes=training.notes + notes), tested


def count_distinct_rows(samples: Samples) -> int:
    """Return how many reliable rows are worth fitting. Low-pass filtered signals lose nothing at a lower rate."""
    count = int(samples.reliable.sum())
    return math.ceil(count * min(1.0, _FILTERED_RATE_HZ / samples.rate)) if samples.derived else count


def select_training_rows(samples: Samples, max_count: int) -> tuple[Array, Array]:
    """Return the states and the torque of at most `max_count` reliable rows, spread evenly."""
    rows = np.flatnonzero(samples.reliable)
    return gather_rows(samples, rows[select_stratified_rows(len(rows), min(max_count, count_distinct_rows(samples)))])


def gather_rows(samples: Samples, rows: NDArray[np.int64]) -> tuple[Array, Array]:
    """Return the states and the torque of `rows`, which are in ascending order."""
    selection = slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] < len(rows) else rows  # A slice copies nothing.
    states = np.empty((len(rows), 3, len(samples.joints)))
    for index, signal in enumerate([samples.q, samples.qd, samples.qdd]):  # one at a time, to limit peak memory
        states[:, index] = signal[selection]
    return states.reshape(len(rows), -1), samples.tau[selection]


@dataclass(frozen=True)
class Dataset:
    """Training and test rows, each in time order, on which memories are compared."""

    x: Array
    y: Array
    test_x: Array
    test_y: Array
    is_thinned: bool
    torque: Torque
    rate: float  # Hz
    config: Config  # the user's, or one with scales from the training rows and no gains
    notes: tuple[str, ...]

    @classmethod
    def from_logs(cls, logs: Sequence[Log], test: Log | None, config: Config | None, max_rows: int) -> Dataset:
        """Test on `test`, or else on the last fifth of `logs`. At most a quarter of `max_rows` are test rows."""
        if max_rows < 10:
            raise InputError(f"--max-rows must be at least 10, not {max_rows}")
        robot = RobotDescription(config)
        training, tested = split_logs(logs, test, robot.list_joints(), robot.load_model(logs[0]))
        if np.isnan(tested.raw_tau).any():
            raise InputError("the test log has no effort to score against: choose another --test, or other --joints")
        scored = tested[select_stratified_rows(len(tested), max_rows // 4)]
        return cls(
            *select_training_rows(training, max_rows),
            test_x=scored.x,
            test_y=scored.raw_tau,
            is_thinned=count_distinct_rows(training) > max_rows or len(scored) < len(tested),
            torque=training.torque,
            rate=training.rate,
            config=robot.derive_config(training, None),
            notes=training.notes,
        )
