"""The paced loop in a process of its own, and the handle that a policy drives it through."""

import math
import os
import pickle
import select
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cmacrt.compiler.arena import copy_block
from cmacrt.config import ConfigSource, load_config
from cmacrt.control.commands import Commands, clear_commands
from cmacrt.control.setters import CommandSetters, compile_setters
from cmacrt.control.stats import Stats
from cmacrt.control.status import Status
from cmacrt.errors import CmacrtError, InputError, RobotError
from cmacrt.files import PathLike, check_outputs
from cmacrt.runtime.channels import SharedChannels
from cmacrt.runtime.loop import LoopOptions
from cmacrt.runtime.pacing import Pacing
from cmacrt.runtime.robot import RobotOptions
from cmacrt.runtime.scheduling import RealTime
from cmacrt.runtime.worker import Job, Outcome

# A fresh interpreter, unlike `multiprocessing`, does not import the user's script again.
_BOOTSTRAP = "import sys; sys.path[:] = sys.argv[2:]; from cmacrt.runtime.worker import main; main()"
_CLOSE_TIMEOUT_S = 30.0


class RobotState(NamedTuple):
    """The reading and the command of one tick. The arrays are (joints,)."""

    time_s: float  # since the first tick, on the loop's clock
    q: NDArray[np.float64]
    qd: NDArray[np.float64]
    tau: NDArray[np.float64]


def _copy_argument(value: Any) -> Any:
    """A snapshot in built-in or numpy types: unpickling a tensor would import its library in the middle of the loop."""
    if value is None or isinstance(value, str):
        return value
    array = np.asarray(value, float)
    return array.copy() if array.ndim > 1 else array.tolist()  # A short list pickles faster than an array.


class ControlProcess:
    """Runs a controller and a robot in a child process, which holds the arm where it is until it gets a target.

    Construction returns after the first tick. From then on no call but `close` waits for the child, and the child
    never waits for this process. The setters are those of `Controller`, and take effect at the next tick.

    If this process dies, or makes no call for `timeout_s`, the arm comes to rest and the robot's `stop()` runs.
    Whatever ends the loop, such as a `Fault`, is raised by the next call, once the robot has stopped.

    Args:
        config: a YAML file, the name of a shipped one, or a dict.
        robot: "sim", "franka" or "package.module:Class". It, `address` and `allow_stock_kernel` are as in `cmacrt run`.
        load: a saved controller to start from.
        save: a file for the controller, written on any exit.
        record: an .mcap or .csv file for every tick.
        frozen: run with learning off.
        timeout_s: the longest time between calls, reads of `state` and `status` included. None: no limit.
        cpu, priority, lock_memory: as in `cmacrt.run`.

    Attributes:
        pacing, stats: the loop's timing and the controller's statistics, once the loop has ended.
    """

    def __init__(
        self,
        config: ConfigSource,
        robot: str = "sim",
        *,
        address: str | None = None,
        allow_stock_kernel: bool = False,
        load: PathLike | None = None,
        save: PathLike | None = None,
        record: PathLike | None = None,
        frozen: bool = False,
        timeout_s: float | None = 2.0,
        cpu: int | None = None,
        priority: int | None = None,
        lock_memory: bool = False,
    ) -> None:
        if not isinstance(robot, str) or robot.startswith("__main__:"):
            raise InputError(
                f'robot is {robot!r:.60}, but must be "sim", "franka" or "package.module:Class": '
                "the child process imports the driver's module and constructs it"
            )
        if timeout_s is not None and not timeout_s > 0:
            raise InputError(f"timeout_s is {timeout_s}, but must be above 0, or None")
        self.config = load_config(config)
        check_outputs([record], [save, load])
        self.pacing: Pacing | None = None
        self.stats: Stats | None = None
        self._outcome: Outcome | None = None
        self._error_raised, self._lock = False, threading.Lock()
        options = LoopOptions(
            RobotOptions(robot, address, allow_stock_kernel), RealTime(cpu, priority, lock_memory), load, save, record
        )
        self._socket, child_socket = socket.socketpair()
        self._connection, self._poller = Connection(os.dup(self._socket.fileno())), select.poll()
        self._poller.register(self._socket, select.POLLIN)
        # Pages with a disk behind them can stall a store while they are written back.
        with child_socket, tempfile.TemporaryFile(dir="/dev/shm" if sys.platform == "linux" else None) as memory:
            self._channels = SharedChannels(memory.fileno())
            self._channels.heartbeat[0] = math.inf  # The timeout starts once construction, which may compile, is done.
            self._child = subprocess.Popen(
                [sys.executable, "-c", _BOOTSTRAP, str(child_socket.fileno()), *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                pass_fds=[child_socket.fileno(), memory.fileno()],
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,  # Ctrl-C reaches only this process, which then closes the handle.
            )
            job = Job(self.config, options, frozen, timeout_s or math.inf, os.getpid(), memory.fileno())
        try:
            with suppress(OSError):  # The child has died, which the reply shows.
                self._connection.send(job)
            compile_setters()  # while the child starts
            if (mailbox := self._receive_message()) is not None:
                self._mailbox = copy_block(Commands, mailbox)  # Only for validation: no tick reads it.
                self._validator = CommandSetters(self.config, self._mailbox)
                clear_commands(self._mailbox)
            self._update_state()
        except BaseException:
            if self._outcome is None:
                self._child.terminate()  # It may be compiling. If its loop has begun, it stops the robot first.
            self._wait_for_exit()
            raise

    @property
    def state(self) -> RobotState:
        """The latest tick's `time_s`, `q`, `qd` and `tau`."""
        time_s, signals, _ = self._update_state()
        q, qd, tau = np.frombuffer(bytearray(signals)).reshape(3, -1)
        return RobotState(time_s, q, qd, tau)

    @property
    def status(self) -> Status:
        """`Controller.status` at the latest tick."""
        return pickle.loads(self._update_state()[2])

    def set_target(self, q: ArrayLike) -> None:
        self._send_call("set_target", q=q)

    def set_trajectory(self, times: ArrayLike, positions: ArrayLike) -> None:
        self._send_call("set_trajectory", times=times, positions=positions)

    def set_pose_target(self, position: ArrayLike, quaternion: ArrayLike | None = None) -> None:
        self._send_call("set_pose_target", position=position, quaternion=quaternion)

    def set_pose_trajectory(self, times: ArrayLike, positions: ArrayLike, quaternions: ArrayLike | None = None) -> None:
        self._send_call("set_pose_trajectory", times=times, positions=positions, quaternions=quaternions)

    def stop_reference(self) -> None:
        self._send_call("stop_reference")

    def set_gains(self, **gains: ArrayLike | None) -> None:
        self._send_call("set_gains", **{name: value for name, value in gains.items() if value is not None})

    def set_payload(self, mass: float, center_of_mass: ArrayLike | None = None) -> None:
        self._send_call("set_payload", mass=mass, center_of_mass=center_of_mass)

    def close(self) -> None:
        """Bring the arm to rest, stop the robot, close the recording and save. Raises an error that no call has."""
        self._wait_for_exit()
        if self._outcome and self._outcome.error and not self._error_raised:
            self._check_running()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _send_call(self, name: str, **arguments: Any) -> None:
        with self._lock:
            self._check_running()
            getattr(self._validator, name)(**arguments)
            clear_commands(self._mailbox)
            self._channels.calls.put_call(name, {key: _copy_argument(value) for key, value in arguments.items()})

    def _update_state(self) -> tuple[float, bytes, bytes]:
        with self._lock:
            self._check_running()
            self._latest: tuple[float, bytes, bytes] = self._channels.state.read() or self._latest
            return self._latest

    def _check_running(self) -> None:
        self._channels.heartbeat[0] = time.monotonic()
        if self._outcome is None and self._poller.poll(0):
            self._receive_message()
        if self._outcome:
            self._error_raised = True
            raise self._outcome.error or CmacrtError("the control process is closed")

    def _receive_message(self) -> Any:
        """Store the child's outcome, or return any other message."""
        try:
            message = self._connection.recv()
        except EOFError, ConnectionError:
            cause = f"the control process died with status {self._child.wait()}, and could not stop the robot"
            message = Outcome(RobotError(cause))
        if not isinstance(message, Outcome):
            return message
        self._outcome, self.pacing, self.stats = message, message.pacing, message.stats
        return None

    def _wait_for_exit(self) -> None:
        with self._lock:
            with suppress(OSError):  # It has exited already.
                self._socket.shutdown(socket.SHUT_WR)
            while self._outcome is None:
                if not self._poller.poll(1e3 * _CLOSE_TIMEOUT_S):
                    self._child.kill()
                self._receive_message()
            self._child.wait()
            self._connection.close()
            self._socket.close()
