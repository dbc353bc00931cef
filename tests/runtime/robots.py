"""Drivers for `--robot tests.runtime.robots:Class`: two pendulums that log their calls to `robot.json`."""

import json
import os
import signal
from pathlib import Path

import numpy as np


class Pendulums:
    lockstep = True
    start = (0.3, -0.2)

    def __init__(self, config):
        self.dt, self.q, self.qd = 1 / config.controller.rate_hz, np.array(self.start), np.zeros(len(self.start))
        self.positions, self.stop_speeds = [], []

    def read(self):
        return self.q, self.qd

    def write(self, tau):
        self.positions.append(self.q.tolist())
        # In place, as a driver with fixed buffers would.
        self.qd += self.dt * (tau - np.cos(self.q) - 0.2 * self.qd) / [0.2, 0.05]
        self.q += self.dt * self.qd

    def stop(self):
        self.stop_speeds.append(np.abs(self.qd).max())

    def close(self):
        log = {"positions": self.positions, "stop_speeds": self.stop_speeds, "address": getattr(self, "address", None)}
        Path("robot.tmp").write_text(json.dumps(log))
        Path("robot.tmp").replace("robot.json")


class Failing(Pendulums):
    """Fails at its 300th command, in the way that `address` names."""

    def __init__(self, config, address):
        super().__init__(config)
        self.address = address

    def write(self, tau):
        super().write(tau)
        if len(self.positions) == 300:
            if self.address == "jump":
                self.q += 1
            elif self.address == "exception":
                raise ConnectionResetError("the bus is down")
            else:
                os.kill(os.getpid(), signal.Signals[self.address])


class FailingStop(Failing):
    def stop(self):
        raise TimeoutError("no reply")


class ThreeJoints(Pendulums):
    start = (0.0, 0.0, 0.0)


class InDegrees(Pendulums):
    start = (17.0, -11.0)


class Moving(Pendulums):
    def read(self):
        return self.q, [0.0, 3.0]


class PositionsOnly(Pendulums):
    def read(self):
        return [self.q]


class WrongClock(Pendulums):
    """Its time runs at twice the config's rate."""

    def __init__(self, config):
        super().__init__(config)
        self.dt *= 2


def read_robot_log():
    return json.loads(Path("robot.json").read_text())
