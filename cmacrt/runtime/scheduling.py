"""Process settings for a paced loop. Each is a context manager that restores the previous setting."""

import ctypes
import gc
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cmacrt.errors import InputError
from cmacrt.runtime import watchdog

_WATCHDOG_TIMEOUT_S = 0.5  # of running without a sleep, after which the loop loses its priority
_CLEANUP_GRACE_S = 5.0
_MCL_CURRENT_AND_FUTURE = 3


@dataclass(frozen=True)
class RealTime:
    """Scheduling options.

    Attributes:
        cpu: pin the loop's thread to this core.
        priority: run it under SCHED_FIFO with this priority, 1 to 99.
        lock_memory: keep the whole process in RAM.
    """

    cpu: int | None = None
    priority: int | None = None
    lock_memory: bool = False

    @contextmanager
    def apply(self) -> Iterator[None]:
        """Apply the options and disable the garbage collector. Raises InputError if the system refuses an option."""
        if self != RealTime() and sys.platform != "linux":
            raise InputError("cpu, priority and lock_memory need Linux: omit them")
        if self.priority is not None and not 1 <= self.priority <= 99:
            raise InputError(f"priority is {self.priority}, but must be from 1 to 99")
        with ExitStack() as stack:
            if gc.isenabled():
                stack.callback(gc.enable)
                gc.disable()
            if self.priority is not None:  # before pinning, which the watchdog would inherit
                stack.enter_context(_run_watchdog(self.priority))
            if self.cpu is not None:
                stack.enter_context(_pin_thread(self.cpu))
            if self.lock_memory:
                stack.enter_context(_lock_memory())
            if self.priority is not None:
                stack.enter_context(_raise_priority(self.priority))
            yield


@contextmanager
def _run_watchdog(priority: int) -> Iterator[None]:
    arguments = map(str, (threading.get_native_id(), priority, _WATCHDOG_TIMEOUT_S))
    command = [sys.executable, "-I", "-S", watchdog.__file__, *arguments]
    # Its own process group keeps Ctrl-C from reaching it.
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0) as process:
        try:
            process.stdout.readline()  # type: ignore[union-attr]  # It is ready.
            yield
        finally:
            process.kill()  # A forked child may hold its stdin open.


@contextmanager
def _pin_thread(cpu: int) -> Iterator[None]:
    previous = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, {cpu})
    except OSError, ValueError, OverflowError:
        allowed = ", ".join(map(str, sorted(previous)))
        raise InputError(f"cannot pin the loop to cpu {cpu}: choose one of {allowed}, or omit the option") from None
    try:
        yield
    finally:
        os.sched_setaffinity(0, previous)


@contextmanager
def _lock_memory() -> Iterator[None]:
    libc = ctypes.CDLL(None, use_errno=True)
    was_locked = Path("/proc/self/status").read_text().partition("VmLck:")[2].split()[0] != "0"
    if libc.mlockall(_MCL_CURRENT_AND_FUTURE):
        raise InputError(
            f"cannot lock memory: {os.strerror(ctypes.get_errno())}. Add `YOUR_USER - memlock unlimited` to "
            "/etc/security/limits.conf and log in again (Docker: --ulimit memlock=-1), or omit the option"
        )
    try:
        yield
    finally:
        if not was_locked:  # munlockall would also release the caller's own locks.
            libc.munlockall()


@contextmanager
def _raise_priority(priority: int) -> Iterator[None]:
    policy, parameter = os.sched_getscheduler(0), os.sched_getparam(0)
    try:  # With SCHED_RESET_ON_FORK, threads that the loop starts do not inherit the priority.
        os.sched_setscheduler(0, os.SCHED_FIFO | os.SCHED_RESET_ON_FORK, os.sched_param(priority))
    except OSError as error:
        raise InputError(
            f"cannot take SCHED_FIFO priority {priority}: {error.strerror}. Add `YOUR_USER - rtprio 99` to "
            "/etc/security/limits.conf and log in again (Docker: --cap-add SYS_NICE), or omit the option"
        ) from None
    try:
        yield
    finally:
        try:
            os.sched_setscheduler(0, policy, parameter)
        except PermissionError:  # Only root may clear the flag.
            os.sched_setscheduler(0, policy | os.SCHED_RESET_ON_FORK, parameter)


@contextmanager
def handle_interrupts() -> Iterator[Callable[[], None]]:
    """Raise `KeyboardInterrupt(signal)` on SIGINT, SIGTERM and SIGHUP. Yields a function to call when cleanup begins.

    During cleanup, and after a first signal, further signals are deferred for `_CLEANUP_GRACE_S`, so that they cannot
    cut short a stop or a save. Handlers that the program has installed itself are left in place.
    """
    deferral_end = 0.0
    received: list[signal.Signals] = []

    def begin_cleanup() -> None:
        nonlocal deferral_end
        deferral_end = time.monotonic() + _CLEANUP_GRACE_S

    def handle_signal(number: int, frame: Any) -> None:
        received.append(signal.Signals(number))
        if time.monotonic() >= deferral_end:
            begin_cleanup()
            raise KeyboardInterrupt(received[0])

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
                if (previous := signal.getsignal(number)) in (signal.SIG_DFL, signal.default_int_handler):
                    stack.callback(signal.signal, number, previous)
                    signal.signal(number, handle_signal)
        yield begin_cleanup
    if received:
        raise KeyboardInterrupt(received[0])


def get_signal(interrupt: KeyboardInterrupt) -> signal.Signals:
    """The signal that caused `interrupt`. Python's own handler attaches none, and stands for SIGINT."""
    return next((value for value in interrupt.args if isinstance(value, signal.Signals)), signal.SIGINT)
