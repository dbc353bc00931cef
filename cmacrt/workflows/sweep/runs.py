"""One run of a sweep, in two steps: learn, in parallel with other runs; then time the tick, alone."""

import hashlib
import math
import tempfile
import threading
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import lz4.frame

from cmacrt.config import Config
from cmacrt.config.load import list_named_files
from cmacrt.control.controller import Controller
from cmacrt.control.stats import Stats, TickTimes
from cmacrt.errors import CmacrtError, InputError
from cmacrt.sim.arm import Arm
from cmacrt.sim.loop import follow_motion
from cmacrt.sim.motions import make_motion
from cmacrt.workflows.simulate import run_simulation

_TIMED_TICKS = 2000
_MIN_WINDOW_COUNT, _MAX_WINDOW_COUNT = 3, 20
_INTERFERENCE_RATIO = 10  # times the 99th percentile: a 99.9th beyond that is caused by another process
_SIMULATION_LOCK = threading.Lock()  # A Dask worker may have threads, and pybullet is not thread-safe.


@dataclass(frozen=True)
class Outcome:
    """What does not apply, or was not reached, is NaN."""

    error_mrad: float = math.nan  # in the last cycle of learning
    frozen_error_mrad: float = math.nan  # one more cycle, with learning off
    new_motion_error_mrad: float = math.nan  # learning off, on a held-out motion
    rms_error: float = math.nan  # on a log: of the torque, frozen, on held-out rows
    collision_rate: float = math.nan
    rows: int = 0
    rows_used: int = 0
    bytes: int = 0  # of the whole controller
    table_bytes: int = 0
    tick_median_us: float = math.nan
    tick_p99_us: float = math.nan
    tick_p999_us: float = math.nan
    tick_worst_us: float = math.nan
    stopped: str | None = None  # why it diverged, or could not be built

    @classmethod
    def from_stats(cls, stats: Stats, **errors: Any) -> Outcome:
        names = "collision_rate", "rows", "rows_used", "bytes", "table_bytes"
        return cls(**{name: getattr(stats, name) for name in names}, **errors)

    @property
    def error(self) -> float:
        """The figure by which points are ranked."""
        return self.rms_error if math.isnan(self.error_mrad) else self.error_mrad

    def meets_budget(self, budget_us: float | None) -> bool:
        return self.tick_p999_us <= (budget_us or math.inf)


class Task(Protocol):
    """What every point of a sweep has to learn."""

    on_log: bool
    notes: tuple[str, ...]  # for the user, about what is learned

    def compute_fingerprint(self, config: Config) -> str:
        """Return a digest of all that a run's outcome depends on, besides its config."""

    def learn(self, config: Config) -> tuple[Outcome, bytes]:
        """The outcome without its tick times, and the saved controller to time."""

    def drive(self, config: Config, controller: Controller) -> Iterator[int]:
        """Step the controller indefinitely, and periodically yield the number of new ticks."""


def hash_input_files(config: Config) -> str:
    """Return a digest of the models and logs that `config` names. A large file counts by its size and its date."""
    digest = hashlib.sha256()
    for path in (
        file for name in list_named_files(config) for file in [name, *sorted(name.glob("*"))] if file.is_file()
    ):
        stat = path.stat()
        digest.update(path.read_bytes() if stat.st_size < 2**20 else b"%d %d" % (stat.st_size, stat.st_mtime_ns))
    return digest.hexdigest()


class ClosedLoop:
    """The config's motion, on its simulated arm."""

    on_log = False
    notes: tuple[str, ...] = ()

    def compute_fingerprint(self, config: Config) -> str:
        return hash_input_files(config)

    def learn(self, config: Config) -> tuple[Outcome, bytes]:
        with tempfile.TemporaryDirectory() as directory:
            saved = Path(directory, "learned.cmac")
            result = run_simulation(config, save=saved, baseline=False, frozen=True)
            outcome = Outcome.from_stats(
                result.stats,
                error_mrad=result.learning.error_mrad,
                frozen_error_mrad=result.frozen_error_mrad,
                new_motion_error_mrad=result.new_motion_error_mrad,
                stopped=result.learning.stopped,
            )
            return outcome, b"" if outcome.stopped else saved.read_bytes()

    def drive(self, config: Config, controller: Controller) -> Iterator[int]:
        with Arm(config) as arm:
            for chunk in follow_motion(arm, controller.step, replace(make_motion(config), cycles=10**9)):
                yield chunk.stop - chunk.start


def run_learning(task: Task, config: Config) -> tuple[Outcome, bytes]:
    """Run in a worker. A memory that cannot be built gives an outcome, not an exception."""
    try:
        with _SIMULATION_LOCK:
            outcome, saved = task.learn(config)
    except InputError as refusal:
        outcome, saved = Outcome(stopped=f"refused: {refusal}"), b""
    return outcome, lz4.frame.compress(saved)  # most of a large table is zeros


def _has_enough_windows(windows: list[TickTimes]) -> bool:
    is_undisturbed = any(times.p999 <= _INTERFERENCE_RATIO * times.p99 for times in windows)
    return len(windows) >= (_MIN_WINDOW_COUNT if is_undisturbed else _MAX_WINDOW_COUNT)


def add_tick_times(task: Task, config: Config, outcome: Outcome, saved: bytes) -> Outcome:
    """Time the saved controller while it learns. The fastest window counts, since interference only adds time."""
    if outcome.stopped:
        return outcome
    controller = Controller.load(lz4.frame.decompress(saved), config)
    controller.shedding = False  # as it was when the error was measured
    controller.reset()
    timing, ticks = controller.state.timing, 0
    windows: list[TickTimes] = []
    with suppress(CmacrtError), closing(task.drive(config, controller)) as driving:  # type: ignore[type-var]
        while not _has_enough_windows(windows):
            ticks += next(driving)
            if ticks >= _TIMED_TICKS:
                windows.append(controller.stats().tick_us)
                timing.counts[:] = timing.worst_ns = ticks = 0
    best = min(windows or [controller.stats().tick_us], key=lambda times: times.p999)
    return replace(
        outcome, tick_median_us=best.median, tick_p99_us=best.p99, tick_p999_us=best.p999, tick_worst_us=best.worst
    )
