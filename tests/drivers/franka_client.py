"""Runs `cmacrt`, or a script, with a Franka driver that tells franka_server.py when it has published a command."""

import os
import runpy
import sys

from cmacrt.drivers import franka


class NotifyingFranka(franka.Franka):
    _pipe = None

    def write(self, tau):
        super().write(tau)
        if self._pipe is None:  # The first command starts the control, and answers no state.
            self._pipe = os.open("sync.fifo", os.O_WRONLY)
        else:
            os.write(self._pipe, b".")


if __name__ == "__main__":
    if sys.argv[1].endswith(".py"):
        runpy.run_path(sys.argv[1], run_name="__main__")
    else:
        from cmacrt.cli.main import main

        franka.Franka = NotifyingFranka
        main()
