"""The interface of a robot's driver, and loading a driver by name."""

import inspect
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from cmacrt.config import Config
from cmacrt.errors import CmacrtError, InputError, RobotError

_BUILTIN_DRIVERS = {"sim": "cmacrt.drivers.simulator:SimulatedRobot", "franka": "cmacrt.drivers.franka:Franka"}
_POSITION_TOLERANCE = 0.01  # rad or m beyond a limit: an arm may rest on its stop
_REST_SPEED_RATIO = 0.1  # of max_velocity


class Robot(Protocol):
    """A driver. Beside these methods, it may have:

    - `self_paced = True`: `read` blocks until the robot's next state, so the loop keeps no deadlines of its own.
    - `lockstep = True`: it is a simulator whose time advances one period with each `write`.
    - `priority`: the SCHED_FIFO priority of the loop, unless the user gives one.
    - `is_stopped()`: for a `stop` that only sends a request. The loop keeps braking the arm until this is true.
      Without it, nothing is written after `stop`.
    - `close()`: called last by `open_robot`.
    """

    def read(self) -> Sequence[Any]:
        """(q, qd), (q, qd, applied) or (q, qd, applied, dt). See `Controller.step`; the last two may be None."""

    def write(self, tau: NDArray[np.float64]) -> object:
        """Send a torque command, (joints,) in N m or N."""

    def stop(self) -> object:
        """Leave the arm safe without further commands. It may be called before any `write`."""


@dataclass(frozen=True)
class RobotOptions:
    """Which robot to open.

    Attributes:
        driver: "sim", "franka" or "package.module:Class".
        address: the robot's host name, or whatever else its driver connects to.
        allow_stock_kernel: let a driver that needs a real-time kernel run without one.
    """

    driver: str = "sim"
    address: str | None = None
    allow_stock_kernel: bool = False


def check_interface(robot: object) -> None:
    if missing := [name for name in ("read", "write", "stop") if not callable(getattr(robot, name, None))]:
        raise InputError(f"a robot needs read(), write(tau) and stop(), and this one has no {missing[0]}()")


def describe_exception(error: BaseException) -> str:
    """One line for an exception from a user's driver: its type, its message and where it was raised."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith("<")]
    location = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{location}"


@contextmanager
def _wrap_driver_errors(action: str) -> Iterator[None]:
    try:
        yield
    except CmacrtError:
        raise
    except Exception as error:
        raise RobotError(f"{action} failed with {describe_exception(error)}") from error


def _import_driver(name: str) -> Any:
    if name not in _BUILTIN_DRIVERS:
        if ":" not in name:
            raise InputError(f"--robot is {name!r}, but must be {', '.join(_BUILTIN_DRIVERS)} or package.module:Class")
        if (directory := str(Path.cwd())) not in sys.path:  # A console script's path does not include it.
            sys.path.append(directory)
    with _wrap_driver_errors(f"importing --robot {name}"):
        driver = resolve_name(_BUILTIN_DRIVERS.get(name, name))
    if not callable(driver):
        raise InputError(f"--robot {name} must name a class, not an object of type {type(driver).__name__}")
    return driver


def _select_arguments(driver: Any, config: Config, options: RobotOptions) -> dict[str, Any]:
    """The keyword arguments that the driver's constructor declares, of `config`, `address` and `allow_stock_kernel`."""
    parameters = inspect.signature(driver).parameters
    arguments: dict[str, Any] = {"config": config} if "config" in parameters else {}
    for name in "address", "allow_stock_kernel":
        value, option = getattr(options, name), f"--{name.replace('_', '-')}"
        if name not in parameters:
            if value:
                raise InputError(
                    f"{option} does not apply to --robot {options.driver}, which has no `{name}` parameter"
                )
        elif value not in (None, ""):
            arguments[name] = value
        elif parameters[name].default is inspect.Parameter.empty:
            raise InputError(f"--robot {options.driver} needs {option}: there is no default")
    return arguments


@contextmanager
def open_robot(config: Config, options: RobotOptions) -> Iterator[Robot]:
    """Construct the driver, and close it on exit. No torque is commanded."""
    driver = _import_driver(options.driver)
    with _wrap_driver_errors(f"opening --robot {options.driver}"):
        robot = driver(**_select_arguments(driver, config, options))
    try:
        check_interface(robot)
        yield robot
    finally:
        if hasattr(robot, "close"):
            with _wrap_driver_errors("the robot's close()"):
                robot.close()


def read_start_position(robot: Robot, config: Config) -> NDArray[np.float64]:
    """The arm's position, clipped to the config's limits. Raises InputError unless it is at rest within them."""
    limits, joint_count = config.robot, len(config.robot.joints)
    with _wrap_driver_errors("the robot's read()"):
        reading = robot.read()
    try:
        q, qd, *extras = reading
        q, qd = np.array(q, float, ndmin=1), np.array(qd, float, ndmin=1)
    except TypeError, ValueError:
        q = None
    if q is None or len(extras) > 2:
        raise InputError(f"the robot's read() must return (q, qd[, applied[, dt]]), not {reading!r:.80}")
    if not q.shape == qd.shape == (joint_count,):
        raise InputError(
            f"the config has {joint_count} joints, but the robot's q has shape {q.shape} and qd {qd.shape}"
        )
    for index, name in enumerate(limits.joints):
        low, high, speed_limit = limits.min_position[index], limits.max_position[index], limits.max_velocity[index]
        if not np.isfinite([q[index], qd[index]]).all():
            raise InputError(f"the robot reads q = {q[index]:g} and qd = {qd[index]:g} for {name}: both must be finite")
        if limits.joint_types[index] != "continuous":
            if not low - _POSITION_TOLERANCE <= q[index] <= high + _POSITION_TOLERANCE:
                raise InputError(
                    f"{name} is at {q[index]:.4g}, outside the config's range of {low:g} to {high:g} (rad or m): "
                    "check the config and the driver's units, or move the arm into that range"
                )
            q[index] = min(max(q[index], low), high)
        if abs(qd[index]) > _REST_SPEED_RATIO * speed_limit:
            raise InputError(f"{name} is moving at {qd[index]:.3g} rad/s or m/s: the arm must be at rest to start")
    return q
