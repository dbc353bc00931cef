"""`--robot franka`: an FR3 or a Panda through franky-control, which wraps libfranka.

libfranka's control loop runs in a thread of franky's. Each millisecond it receives a state, sends the torque that was
last published, and passes the state to a callback. A command therefore leaves one cycle after the state that it was
computed from.
"""

import os
import threading
import time
import xml.etree.ElementTree as ET
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cmacrt.config import Config
from cmacrt.errors import InputError, RobotError

try:
    import franky
except ImportError as error:
    raise InputError(
        f"--robot franka needs franky-control ({error}). In cmacrt's source directory, run: pip install '.[franka]' "
        "(on Linux with Python 3.14: it has no build for 3.15 yet)"
    ) from None

Array = NDArray[np.float64]

_JOINT_COUNT = 7
_RATE_HZ = 1000.0
_MAX_TORQUE_RATE = 1000.0  # N m/s: a faster change triggers a reflex
_MAX_TORQUE_STEP = 0.999  # N m in a cycle, which leaves room for the robot's float32 rounding of tau_J_d
_FILTER_OFF_HZ = 1000.0  # libfranka's kMaxCutoffFrequency
_COMMAND_TIMEOUT_S = 0.05  # of the robot's clock with no new command, after which franky stops the robot
_POLL_INTERVAL_S = 0.02
_STATE_TIMEOUT_S = 2.0  # above libfranka's own 1 s, whose message is more specific
_REQUEST_TIMEOUT_S = 10.0
_LIMIT_TOLERANCE = 1e-3  # for limits that were rounded
_LIBFRANKA_PRIORITY = 99
_LOOP_PRIORITY = 80


def check_config(config: Config) -> None:
    """Raise InputError unless the config suits any Franka."""
    robot, rate = config.robot, config.controller.rate_hz
    if len(robot.joints) != _JOINT_COUNT:
        cause = f"it has {len(robot.joints)} joints, and a Franka has {_JOINT_COUNT}"
    elif rate != _RATE_HZ:
        cause = f"controller.rate_hz is {rate:g}, but must be {_RATE_HZ:g}"
    elif not robot.gravity_compensated:
        cause = "robot.gravity_compensated must be true, since the robot adds the gravity torque itself"
    elif robot.max_effort_rate is None or max(robot.max_effort_rate) > _MAX_TORQUE_RATE:
        cause = f"robot.max_effort_rate must be set, to at most {_MAX_TORQUE_RATE:g} N m/s"
    else:
        return
    raise InputError(f"the config does not suit a Franka: {cause}. Start from fr3.yaml or panda.yaml")


def check_limits(config: Config, urdf_text: str) -> None:
    """Raise InputError if a limit of the config is wider than that in `urdf_text`, which the robot sent."""
    root = ET.fromstring(urdf_text)
    robot_limits = root.findall("joint[@type='revolute']/limit")
    if len(robot_limits) != _JOINT_COUNT:
        raise RobotError(f"the robot reports {len(robot_limits)} revolute joints, and this driver needs {_JOINT_COUNT}")
    attributes = {"min_position": "lower", "max_position": "upper", "max_velocity": "velocity", "max_effort": "effort"}
    for key, attribute in attributes.items():
        configured = np.array(getattr(config.robot, key))
        actual = np.array([float(limit.attrib[attribute]) for limit in robot_limits])
        excess = actual - configured if key == "min_position" else configured - actual
        if excess[index := int(excess.argmax())] > _LIMIT_TOLERANCE:
            raise InputError(
                f"the config does not match this robot ({root.get('name')}): robot.{key} is {configured[index]:g} for "
                f"{config.robot.joints[index]}, beyond the robot's {actual[index]:g}. Use this model's config, or set "
                f"robot.{key} within {actual.tolist()}"
            )


def _call_in_thread(function: Callable[[], Any]) -> Any:
    """Call libfranka from a temporary thread, with a timeout.

    libfranka raises the thread that connects to the highest priority, and franky's threads inherit the priority of the
    thread that starts them. The caller's scheduling must neither change nor be inherited.
    """
    result: Future[Any] = Future()

    def call() -> None:
        with suppress(OSError):  # libfranka has refused to connect already, unless a stock kernel is allowed.
            os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(_LIBFRANKA_PRIORITY))
        try:
            result.set_result(function())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=call, name="cmacrt-franka", daemon=True).start()
    return result.result(_REQUEST_TIMEOUT_S)


def _describe_control_error(error: Exception) -> str:
    """Why libfranka's control loop ended."""
    detail = " ".join(str(error).split())
    if isinstance(error, franky.NetworkException):
        return f"the connection to the robot was lost ({detail})"
    if isinstance(error, franky.TorqueSignalTimeoutException):
        return f"the loop sent no command for {1e3 * _COMMAND_TIMEOUT_S:g} ms, so the robot was stopped"
    if "reflex" in detail:
        return f"a reflex stopped the robot; remove its cause, and acknowledge the error in Desk ({detail})"
    return f"the robot ended the torque control ({detail})"


class Franka:
    """A Franka under torque control. Construction connects and checks the config; the first `write` starts control.

    Args:
        address: the host name or IP address of the robot's control unit.
        allow_stock_kernel: connect even without a PREEMPT_RT kernel and the right to real-time priorities.

    Raises:
        InputError: the config does not match the robot, or the kernel is not a real-time one.
        RobotError: the robot cannot be reached, or is not ready.
    """

    self_paced = True

    def __init__(self, config: Config, address: str, allow_stock_kernel: bool = False) -> None:
        check_config(config)
        self.priority = None if allow_stock_kernel else _LOOP_PRIORITY
        self._states: SimpleQueue[Any] = SimpleQueue()
        self._motion: Any = None
        self._time_ms = 0
        realtime = franky.RealtimeConfig.Ignore if allow_stock_kernel else franky.RealtimeConfig.Enforce
        try:
            self._robot = _call_in_thread(lambda: franky.Robot(address, realtime_config=realtime))
            mode = self._robot.state.robot_mode
        except franky.RealtimeException as error:
            raise InputError(
                f"a Franka needs a PREEMPT_RT kernel and the right to real-time priorities ({error}). "
                "--allow-stock-kernel runs without them, at the risk of communication reflexes"
            ) from None
        except franky.IncompatibleVersionException as error:
            raise RobotError(f"install the franky-control wheel for this robot's libfranka version ({error})") from None
        except (franky.Exception, TimeoutError) as error:
            raise RobotError(
                f"cannot connect to a Franka at {address}: check the address, and that FCI is active in Desk "
                f"({str(error) or 'no reply'})"
            ) from None
        if mode != franky.RobotMode.Idle:
            raise RobotError(
                f"the robot's mode is {mode.name}, but must be Idle: release the user stop, unlock the joints, "
                "and acknowledge any error in Desk"
            )
        if hasattr(self._robot, "model_urdf"):  # Robots that need a libfranka before 0.15 send none.
            check_limits(config, self._robot.model_urdf)

    def read(self) -> tuple[Array, Array, Array, float | None]:
        """Wait for a new state, and return the latest as (q, dq, tau_J_d, dt). dt is in s, by the robot's clock."""
        if self._motion is None:
            try:
                state = self._robot.state
            except franky.Exception as error:
                raise RobotError(_describe_control_error(error)) from None
            return state.q, state.dq, state.tau_J_d, None
        state = self._wait_for_state()
        previous_ms, self._time_ms = self._time_ms, state.time.to_msec()
        return state.q, state.dq, state.tau_J_d, 1e-3 * (self._time_ms - previous_ms) if previous_ms else None

    def write(self, tau: Array) -> None:
        """Publish the torque for the next cycle, (7,) in N m. The robot adds gravity."""
        if self._motion is None:
            self._time_ms = 0
            self._motion = franky.SimpleTorqueMotion(tau, _COMMAND_TIMEOUT_S, max_delta_tau=_MAX_TORQUE_STEP)
            _call_in_thread(self._start_control)
        else:
            self._motion.set_torque(tau)

    def stop(self) -> None:
        """Request the robot's own stop, after which it holds its position. Its watchdog covers a lost connection."""
        if self._motion is not None:
            self._motion, self._states = None, SimpleQueue()
            try:
                _call_in_thread(self._stop_control)
            except TimeoutError:
                raise RobotError(f"the robot did not confirm the stop within {_REQUEST_TIMEOUT_S:g} s") from None

    def close(self) -> None:
        """Stop, and disconnect."""
        self.stop()
        self._robot = None

    def _start_control(self) -> None:
        put_state = self._states.put
        self._motion.register_callback(lambda state, *_: put_state(state))
        self._robot.move(self._motion, asynchronous=True, cutoff_frequency=_FILTER_OFF_HZ)

    def _stop_control(self) -> None:
        if self._robot.is_in_control:
            with suppress(franky.Exception):  # A reflex or a lost connection has stopped it meanwhile.
                self._robot.stop()
        with suppress(franky.Exception, franky.TorqueSignalTimeoutException):  # A stop preempts the control loop.
            self._robot.join_motion()

    def _wait_for_state(self) -> Any:
        deadline = time.monotonic() + _STATE_TIMEOUT_S
        while True:
            try:
                state = self._states.get(timeout=_POLL_INTERVAL_S)
                break
            except Empty:
                self._check_control_loop(deadline)
        while not self._states.empty():
            state = self._states.get()
        return state

    def _check_control_loop(self, deadline: float) -> None:
        try:
            self._robot.poll_motion()
        except (franky.Exception, franky.TorqueSignalTimeoutException) as error:
            raise RobotError(_describe_control_error(error)) from None
        if time.monotonic() > deadline:
            raise RobotError(f"the connection to the robot was lost (no state for {_STATE_TIMEOUT_S:g} s)")
