"""The paced loop: a robot follows a motion in real time."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import repeat, takewhile
from time import monotonic_ns
from typing import TYPE_CHECKING, Any

from numpy import empty

import cmacrt
from cmacrt.config import Config
from cmacrt.control.controller import Controller
from cmacrt.errors import Fault, InputError, RobotError
from cmacrt.files import PathLike, check_outputs
from cmacrt.runtime.budget import check_budget
from cmacrt.runtime.pacing import Pacer, Pacing
from cmacrt.runtime.robot import Robot, RobotOptions, check_interface
from cmacrt.runtime.scheduling import RealTime, handle_interrupts

if TYPE_CHECKING:
    from cmacrt.logs.recorder import Recorder

# A reference is (q_ref, qd_ref, qdd_ref), or () for the controller's internal one.
References = Iterable[Any] | Callable[[float], Any]
_NO_REFERENCE = None, None, None
_STOP_TIMEOUT_S = 2.0


@dataclass(frozen=True)
class LoopOptions:
    """The options that `cmacrt run`, `cmacrt calibrate` and `ControlProcess` share."""

    robot: RobotOptions
    realtime: RealTime
    load: PathLike | None = None
    save: PathLike | None = None
    record: PathLike | None = None

    def create_controller(self, config: Config) -> Controller:
        return Controller.load(self.load, config) if self.load else Controller.from_config(config)


@contextmanager
def freeze_learning(controller: Controller, frozen: bool = True) -> Iterator[None]:
    """Turn learning off within the context, so that a controller that is saved afterwards still learns."""
    was_learning = controller.learning
    controller.learning = was_learning and not frozen
    try:
        yield
    finally:
        controller.learning = was_learning


class PacedLoop:
    """A loop from `open_paced_loop`. It can run several motions in turn, on one grid of deadlines.

    Attributes:
        tick_count: the commands that have been computed.
        saved: the file that the controller was written to, once the loop has closed.
    """

    def __init__(self, pacer: Pacer, joint_count: int, lockstep: bool, self_paced: bool) -> None:
        self.pacer, self._joint_count, self._lockstep, self._self_paced = pacer, joint_count, lockstep, self_paced
        self.recorder: Recorder | None = None
        self.saved: PathLike | None = None
        self.tick_count = self._read_ns = 0

    def drive(
        self,
        robot: Robot,
        step: Callable[..., Any],
        motion: References,
        duration_s: float = math.inf,
        after_tick: Callable[[Any, Any, Any], object] | None = None,
    ) -> None:
        """Read, step and write each period, until `motion` ends or the loop is `duration_s` old.

        `after_tick(q, qd, tau)` runs once the command has been sent.
        """
        read, write, pacer, command = robot.read, robot.write, self.pacer, empty(self._joint_count)
        lockstep, self_paced, period_s = self._lockstep, self._self_paced, 1e-9 * pacer.period_ns
        get_reference, last_tick_s = motion if callable(motion) else None, duration_s - 1.5 * period_s
        reference: Any
        for reference in repeat(None) if callable(motion) else motion:
            if self_paced:
                reading = read()
                index = pacer.advance_clock(_count_periods(reading, period_s))
            else:
                index = pacer.wait_for_deadline()
            time_s = period_s * (self.tick_count if lockstep else index)
            if get_reference and (reference := get_reference(time_s)) is None:
                return
            q_ref, qd_ref, qdd_ref = _NO_REFERENCE if type(reference) is tuple and not reference else reference
            if not self_paced:
                reading = read()
            q, qd, applied, dt = (*reading, None, None)[:4]
            if dt is None and not (lockstep or self_paced):
                # Whole periods: the robot samples on its own clock, so the host's jitter would only be noise.
                previous_ns, self._read_ns = self._read_ns, monotonic_ns()
                if self._read_ns - previous_ns >= 1.5 * pacer.period_ns and previous_ns:
                    dt = period_s * round((self._read_ns - previous_ns) / pacer.period_ns)
            self.tick_count += 1
            try:
                step(q, qd, q_ref, qd_ref, qdd_ref, applied=applied, dt=dt, out=command)
            except Fault:
                with suppress(Exception):  # The fault is the cause to report.
                    write(command)  # The robot then holds a braking command until its own stop takes over.
                raise
            write(command.copy())  # A driver may keep the array.
            pacer.finish_tick()
            if after_tick:
                after_tick(q, qd, command)
            if time_s > last_tick_s:
                return

    def brake_until_stopped(self, robot: Robot, controller: Controller, is_stopped: Callable[[], bool]) -> None:
        """Keep commanding the arm after `robot.stop()`, so that it does not run on under the last torque."""

        def step_despite_fault(*arguments: Any, **options: Any) -> None:
            with suppress(Fault):  # `out` then holds the braking command.
                controller.step(*arguments, **options)

        controller.stop_reference()
        references = repeat((), math.ceil(1e9 * _STOP_TIMEOUT_S / self.pacer.period_ns))
        self.drive(robot, step_despite_fault, takewhile(lambda _: not is_stopped(), references))
        if not is_stopped():
            raise RobotError(f"the robot's is_stopped() is still false {_STOP_TIMEOUT_S:g} s after stop()")


def _count_periods(reading: Sequence[Any], period_s: float) -> int:
    """The periods since a self-paced robot's previous reading. An invalid dt is left for the controller to reject."""
    dt = reading[3] if len(reading) > 3 else None
    return round(dt / period_s) if dt and period_s < dt < math.inf else 1


@contextmanager
def open_paced_loop(
    robot: Robot,
    controller: Controller,
    settings: RealTime,
    save: PathLike | None = None,
    record: PathLike | None = None,
    lockstep: bool = False,
    free_running: bool = False,
) -> Iterator[PacedLoop]:
    """Check and set up a loop. On any exit: stop the robot, restore the settings, close the recording, and save.

    With `free_running`, which is for a simulator, the loop keeps no deadlines and the budget is not checked.
    """
    check_interface(robot)
    lockstep = lockstep or getattr(robot, "lockstep", False)
    self_paced = free_running or getattr(robot, "self_paced", False)
    if settings.priority is None:
        settings = replace(settings, priority=getattr(robot, "priority", None))
    config = controller.config
    loop = PacedLoop(Pacer(config, settings.priority is not None), len(config.robot.joints), lockstep, self_paced)

    def save_controller() -> None:
        if save and loop.tick_count:  # A loop that never ran has nothing to replace the old file with.
            controller.save(save)
            loop.saved = save

    with handle_interrupts() as begin_cleanup, ExitStack() as stack:
        try:
            check_outputs([save, record])
            if not free_running:
                check_budget(controller)
            if not controller.state.frame.reset_requested:  # The caller's own reset may have given a torque.
                controller.reset()
            stack.callback(save_controller)
            if record:
                loop.recorder = stack.enter_context(cmacrt.Recorder(controller, record, simulated=lockstep))
            stack.enter_context(settings.apply())
            yield loop
        finally:
            begin_cleanup()
            robot.stop()
            if loop.tick_count and (is_stopped := getattr(robot, "is_stopped", None)):
                loop.brake_until_stopped(robot, controller, is_stopped)


def run(
    robot: Robot,
    controller: Controller,
    motion: References | None = None,
    save: PathLike | None = None,
    record: PathLike | None = None,
    *,
    duration_s: float = math.inf,
    cpu: int | None = None,
    priority: int | None = None,
    lock_memory: bool = False,
    lockstep: bool = False,
) -> Pacing:
    """Reset the controller, and drive `robot` at the config's rate until the motion ends. Returns timing statistics.

    On any exit, `robot.stop()` runs first, the process's settings are restored, and `save` is written. A fault, an
    exception or Ctrl-C is then raised again.

    Args:
        robot: an object with `read()`, `write(tau)` and `stop()`; see `cmacrt.runtime.robot.Robot`.
        motion: (q_ref, qd_ref, qdd_ref) for each tick; none is skipped, so a stall delays the rest. Or a function
            from the seconds since the start to the same, and to None at the end; that one stays on the clock.
            With no motion, and at a tick whose reference is (), the arm follows the controller's targets.
        save: a file for the controller.
        record: an .mcap or .csv file for every tick.
        duration_s: end after this time, even if the motion has not.
        cpu: pin the loop to this core.
        priority: run it under SCHED_FIFO with this priority, 1 to 99.
        lock_memory: keep the whole process in RAM.
        lockstep: the robot is a simulator whose time advances one period with each `write`, however late.

    Raises:
        InputError: before the first tick, if its required work exceeds the budget or the system refuses an option.
    """
    if not duration_s > 0:
        raise InputError(f"duration_s is {duration_s}, but must be above 0")
    with open_paced_loop(robot, controller, RealTime(cpu, priority, lock_memory), save, record, lockstep) as loop:
        loop.drive(robot, controller.step, repeat(()) if motion is None else motion, duration_s)
    return loop.pacer.get_pacing()
