"""What `run` and `calibrate` share: a robot, checked and opened, that follows motions on one clock."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

import numpy as np

from cmacrt.config import Config
from cmacrt.control.controller import Controller
from cmacrt.errors import CmacrtError, Fault
from cmacrt.progress import Progress
from cmacrt.runtime.loop import LoopOptions, PacedLoop, open_paced_loop
from cmacrt.runtime.robot import Robot, describe_exception, open_robot, read_start_position
from cmacrt.runtime.scheduling import RealTime, get_signal
from cmacrt.sim.chunk import CHUNK_TICKS, Chunk, describe_divergence
from cmacrt.sim.curves import Array
from cmacrt.sim.loop import Diverged
from cmacrt.sim.motions import Motion
from cmacrt.trajectory.transitions import Trajectory

# The work on a block of the reference, or on a chunk of results, has to fit between two ticks.
_BLOCK_TICKS, _CHUNK_TICKS = 64, 200
_SIGNAL_MESSAGES = {
    signal.SIGINT: "interrupted by Ctrl-C",
    signal.SIGTERM: "killed (SIGTERM)",
    signal.SIGHUP: "the terminal was closed (SIGHUP)",
}


class Cause(StrEnum):
    """Why a session ended early. The values appear in JSON."""

    FAULT = "fault"
    UNSTABLE = "unstable"
    ROBOT = "robot"
    SIGNAL = "signal"
    OUTPUT = "output"


@dataclass(frozen=True)
class Failure:
    cause: Cause
    message: str
    exit_code: int = 1


def _classify_failure(error: BaseException, in_cleanup: bool = False) -> Failure:
    match error:
        case KeyboardInterrupt():
            return Failure(Cause.SIGNAL, _SIGNAL_MESSAGES[get_signal(error)], 128 + get_signal(error))
        case Fault():
            return Failure(Cause.FAULT, f"the controller raised a fault: {error}")
        case Diverged():
            return Failure(Cause.UNSTABLE, str(error))
        case OSError(filename=str()) if in_cleanup:
            return Failure(Cause.OUTPUT, f"cannot write {error.filename}: {error.strerror}")
        case CmacrtError():
            return Failure(Cause.ROBOT, str(error))
    return Failure(Cause.ROBOT, f"the robot's driver raised {describe_exception(error)}")


class _MotionSampler:
    """Gives the loop a motion's reference by the loop's clock, and stores the ticks of the current chunk."""

    def __init__(self, motion: Motion, first_tick: int, step: Callable[..., Array], joint_count: int) -> None:
        self._motion, self._first_tick, self._step = motion, first_tick, step
        self._block, self._block_start = np.empty((0, 3, joint_count)), 0
        self._tick = self._chunk_start = 0
        self.ticks: list[int] = []  # of the motion, for each row that has been stored
        self._references, self._states = (np.empty((_CHUNK_TICKS + 1, rows, joint_count)) for rows in (3, 2))
        self._commands = np.empty((_CHUNK_TICKS + 1, joint_count))

    def get_reference(self, time_s: float) -> Array:
        self._tick = tick = min(round(time_s * self._motion.rate_hz) - self._first_tick, self._motion.ticks)
        if tick - self._block_start >= len(self._block):
            self._block, self._block_start = self._motion.between(tick, tick + _BLOCK_TICKS), tick
        return self._block[tick - self._block_start]

    def step(self, q: Array, qd: Array, *reference: Array, **options: Any) -> None:
        row = len(self.ticks)
        self._commands[row] = self._step(q, qd, *reference, **options)
        self._states[row, 0], self._states[row, 1] = q, qd
        self._references[row] = self._block[self._tick - self._block_start]
        self.ticks.append(self._tick)

    def pop_chunk(self, stop: int) -> Chunk:
        """The ticks up to `stop`. A missed tick, or one with a non-finite reading, repeats the one before it."""
        start, stop = self._chunk_start, min(max(stop, self._chunk_start + 1), self._motion.ticks)
        self._chunk_start = stop
        valid = np.flatnonzero(np.isfinite(self._states[: len(self.ticks)]).all(axis=(1, 2)))
        previous = np.searchsorted(np.take(self.ticks, valid), np.arange(start, stop), "right") - 1
        rows = valid[previous.clip(0)] if len(valid) else np.zeros(stop - start, int)
        self.ticks.clear()
        return Chunk(start, self._references[rows], self._states[rows], self._commands[rows])


class Session:
    """Plan motions from `start_position`, then call `follow_motion` inside `with session.start_loop()`.

    Attributes:
        simulated: the robot is a simulator, and runs as fast as it can.
        loop: the paced loop, from `start_loop` on.
        failure: why the loop ended early, once it has closed.
    """

    loop: PacedLoop

    def __init__(self, robot: Robot, controller: Controller, options: LoopOptions, progress: Progress) -> None:
        self.robot, self.controller, self._options, self._progress = robot, controller, options, progress
        self.start_position = read_start_position(robot, controller.config)
        self.simulated = getattr(robot, "lockstep", False) and options.realtime == RealTime()
        self.failure: Failure | None = None
        self._next_tick = 0
        self._unchecked: list[Chunk] = []  # since the last check for oscillation
        self._flush_chunk: Callable[[], object] = lambda: None
        controller.shedding = not self.simulated  # Simulated time waits, so the clock must not change the result.
        controller.reset()

    @contextmanager
    def start_loop(self, duration_s: float) -> Iterator[None]:
        """Open the paced loop. Once it runs, what ends it early is stored in `failure`, and not raised.

        `duration_s` is that of all its motions, for the progress callback.
        """
        self._duration_s = duration_s
        options, started, failures = self._options, False, []
        loop_error: BaseException | None = None
        try:
            with open_paced_loop(
                self.robot, self.controller, options.realtime, options.save, options.record, free_running=self.simulated
            ) as self.loop:
                started = True
                try:
                    yield
                except (Exception, KeyboardInterrupt) as error:
                    loop_error = error
                    raise
        except (Exception, KeyboardInterrupt) as error:
            if not started:
                raise
            # Stopping or saving may have failed too. The first error is the cause, and no error goes unreported.
            failures = [_classify_failure(loop_error)] if loop_error else []
            failures += [_classify_failure(error, in_cleanup=True)] if error is not loop_error else []
        if failures:
            self.failure = replace(failures[0], message="; then ".join(failure.message for failure in failures))
            self._flush_chunk()

    def follow_motion(
        self,
        motion: Motion,
        on_chunk: Callable[[Chunk], object] = lambda chunk: None,
        step: Callable[..., Array] | None = None,
    ) -> None:
        """Run `motion` right after the previous one, and pass its measured ticks to `on_chunk`.

        Raises Diverged if the arm oscillates or runs away. `step` stands in for the controller's.
        """
        config, first_tick = self.controller.config, self._next_tick
        sampler = _MotionSampler(motion, first_tick, step or self.controller.step, len(config.robot.joints))
        self._next_tick += motion.ticks
        # If the loop is cut short, its last ticks are processed once the robot has stopped.
        self._flush_chunk = lambda: sampler.ticks and on_chunk(sampler.pop_chunk(sampler.ticks[-1] + 1))

        def drive_until(tick: int) -> None:
            self.loop.drive(self.robot, sampler.step, sampler.get_reference, (first_tick + tick) / motion.rate_hz)

        for start, stop in motion.spans(_CHUNK_TICKS):
            if sum(len(chunk.state) for chunk in self._unchecked) >= CHUNK_TICKS and stop - start > 1:
                drive_until((start + stop) // 2)  # so that no period has both this check and a chunk to process
                self._check_stability()
                if self.simulated:  # A redraw would delay a real loop.
                    self._progress((first_tick + start) / motion.rate_hz / self._duration_s)
            drive_until(stop)
            self._unchecked.append(sampler.pop_chunk(stop))
            on_chunk(self._unchecked[-1])

    def _check_stability(self) -> None:
        signals = zip(*((chunk.reference, chunk.state, chunk.command) for chunk in self._unchecked), strict=True)
        self._unchecked.clear()
        if cause := describe_divergence(self.controller.config, Chunk(0, *map(np.concatenate, signals))):
            raise Diverged(cause)


def to_motion(trajectory: Trajectory, config: Config) -> Motion:
    """`trajectory` as one cycle at the config's rate."""
    rate_hz = config.controller.rate_hz
    return Motion(trajectory.curve, rate_hz, max(round(trajectory.duration_s * rate_hz), 1), 1)


@contextmanager
def open_session(config: Config, options: LoopOptions, progress: Progress) -> Iterator[Session]:
    """Open the robot, build the controller, and check that the arm can start. No torque is commanded yet."""
    with open_robot(config, options.robot) as robot:
        read_start_position(robot, config)  # Refuse before the tick compiles, which can take a minute.
        yield Session(robot, options.create_controller(config), options, progress)
