"""The scheduling priority of helper threads and processes."""

import os
from contextlib import suppress


def drop_priority() -> None:
    """Return to SCHED_OTHER: a new thread or process inherits a real-time priority, and would block the loop."""
    with suppress(AttributeError, OSError):
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
