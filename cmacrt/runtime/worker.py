"""The child of a `ControlProcess`: the paced loop, following the commands in shared memory."""

import os
import pickle
import select
import sys
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cmacrt.config import Config
from cmacrt.control.controller import Controller
from cmacrt.control.stats import Stats
from cmacrt.errors import CmacrtError, RobotError
from cmacrt.runtime.channels import SharedChannels
from cmacrt.runtime.loop import LoopOptions, freeze_learning, open_paced_loop
from cmacrt.runtime.pacing import Pacing
from cmacrt.runtime.robot import describe_exception, open_robot, read_start_position
from cmacrt.runtime.scheduling import get_signal

_REST_SPEED_RATIO = 0.01  # of robot.max_velocity
_REST_S = 0.1  # below that speed, with the reference at rest
_BRAKING_TIMEOUT_S = 3.0


@dataclass(frozen=True)
class Job:
    """The parent's one message. The child sends its empty mailbox after the first tick, and at last an `Outcome`."""

    config: Config
    options: LoopOptions
    frozen: bool
    timeout_s: float
    parent_id: int
    memory_descriptor: int


@dataclass
class Outcome:
    error: Exception | None = None
    pacing: Pacing | None = None
    stats: Stats | None = None


class _CommandFollower:
    """Applies the parent's commands before each tick, and publishes the state after it."""

    def __init__(self, job: Job, controller: Controller, connection: Connection) -> None:
        self._job, self._controller, self._connection = job, controller, connection
        self._channels = SharedChannels(job.memory_descriptor)
        self._poller = select.poll()
        self._poller.register(connection, select.POLLIN)
        self._time_s, self.started = 0.0, False
        self._rest_speeds = _REST_SPEED_RATIO * np.array(job.config.robot.max_velocity)
        self._braking_end_s: float | None = None  # at the latest; None until braking begins
        self._last_motion_s = 0.0
        self.timed_out = False

    def apply_commands(self, time_s: float) -> tuple[()] | None:
        """The loop's motion: () to follow the internal reference, or None once the arm has come to rest."""
        self._time_s = time_s
        if self._braking_end_s is not None:
            return () if time_s < min(self._braking_end_s, self._last_motion_s + _REST_S) else None
        self._channels.calls.deliver_calls(self._controller)
        return ()

    def publish_state(self, q: Any, qd: Any, tau: NDArray[np.float64]) -> None:
        signals, status = np.empty((3, len(tau))), self._controller.status
        signals[0], signals[1], signals[2] = q, qd, tau
        self._channels.state.write((self._time_s, signals.tobytes(), pickle.dumps(status)))
        if not self.started:
            self.started = True
            with suppress(OSError):  # The parent has died, which the next check finds.
                self._connection.send(self._controller.state.commands.arena)
        if self._braking_end_s is None:
            self.timed_out = time.monotonic() - self._channels.heartbeat[0] > self._job.timeout_s
            if self.timed_out or self.is_released():
                self._controller.stop_reference()
                self._braking_end_s, self._last_motion_s = self._time_s + _BRAKING_TIMEOUT_S, self._time_s
        elif status.qd_ref.any() or (np.abs(signals[1]) > self._rest_speeds).any():
            self._last_motion_s = self._time_s

    def is_released(self) -> bool:
        """Whether the parent has closed the handle, or died. Its forked children can keep the socket open."""
        return bool(self._poller.poll(0)) or os.getppid() != self._job.parent_id


def _run_job(job: Job, connection: Connection, outcome: Outcome) -> None:
    config, options = job.config, job.options
    with open_robot(config, options.robot) as robot:
        controller = options.create_controller(config)
        follower = _CommandFollower(job, controller, connection)
        read_start_position(robot, config)
        if follower.is_released():
            return
        try:
            with (
                open_paced_loop(robot, controller, options.realtime, options.save, options.record) as loop,
                freeze_learning(controller, job.frozen),
            ):
                loop.drive(robot, controller.step, follower.apply_commands, after_tick=follower.publish_state)
        finally:
            if follower.started:
                outcome.pacing, outcome.stats = loop.pacer.get_pacing(), controller.stats()
    if follower.timed_out:
        raise CmacrtError(
            f"the control process got no call for timeout_s = {job.timeout_s:g} s, so it stopped the robot"
        )


def main() -> None:
    """`sys.argv[1]` is the descriptor of the socket to the parent."""
    connection, outcome = Connection(int(sys.argv[1])), Outcome()
    try:
        _run_job(connection.recv(), connection, outcome)
    except KeyboardInterrupt as interrupt:
        outcome.error = CmacrtError(f"the control process got {get_signal(interrupt).name}, and stopped the robot")
    except (CmacrtError, OSError) as error:
        outcome.error = error
    except Exception as error:  # The parent may be unable to unpickle a driver's own exception.
        outcome.error = RobotError(f"the robot's driver raised {describe_exception(error)}")
        outcome.error.add_note(traceback.format_exc())
    try:
        connection.send(outcome)
    except OSError:
        sys.exit(f"cmacrt: the control process has lost its parent, and stopped the robot. {outcome.error or ''}")
