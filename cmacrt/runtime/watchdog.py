"""A script that demotes a real-time thread which has stopped sleeping: `watchdog.py THREAD_ID PRIORITY TIMEOUT_S`.

It is a process, because neither a Python signal handler nor a Python thread runs while C code spins with the GIL.
It imports only the standard library, to start quickly, and exits when its stdin closes or its parent dies.
"""

import os
import select
import sys
import time
from contextlib import suppress

_POLLS_PER_TIMEOUT = 5


def read_thread_state(thread_id: int) -> tuple[bool, int]:
    """Whether the thread is runnable, and how many times it has blocked."""
    with open(f"/proc/{thread_id}/status", "rb") as file:  # noqa: PTH123  # pathlib is slow to import
        fields = dict(line.split(b":", 1) for line in file)
    return fields[b"State"].split()[0] == b"R", int(fields[b"voluntary_ctxt_switches"])


def monitor_thread(thread_id: int, priority: int, timeout_s: float) -> None:
    parent_id = os.getppid()
    with suppress(OSError):  # Otherwise it runs on another core, or in the time that RT throttling reserves.
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(priority + 1))
    os.write(sys.stdout.fileno(), b"\n")
    previous_count, last_sleep_time = None, time.monotonic()
    while not select.select([sys.stdin], [], [], timeout_s / _POLLS_PER_TIMEOUT)[0] and os.getppid() == parent_id:
        runnable, sleep_count = read_thread_state(thread_id)
        if not runnable or sleep_count != previous_count:
            previous_count, last_sleep_time = sleep_count, time.monotonic()
        elif time.monotonic() - last_sleep_time >= timeout_s:
            os.sched_setscheduler(thread_id, os.SCHED_OTHER | os.SCHED_RESET_ON_FORK, os.sched_param(0))
            sys.exit(f"cmacrt: the control loop ran for {timeout_s:g} s without sleeping, and lost its priority")


if __name__ == "__main__":
    with suppress(FileNotFoundError, ProcessLookupError):  # The thread has ended.
        monitor_thread(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]))
