"""A small controller, and a plant of two independent pendulums that needs no simulator."""

import numpy as np

from cmacrt import Controller
from cmacrt.config import load_config

PERIOD = 0.002
SMALL_OVERRIDES = {"memory.rows": 2048, "memory.samples": 256, "controller.budget_us": None}


def make_small_controller(**overrides):
    return Controller.from_config(load_config("two_link.yaml", SMALL_OVERRIDES | overrides))


def make_references(tick_count):
    """Return sinusoidal q_ref, qd_ref and qdd_ref, (ticks, 3, joints)."""
    phase = np.arange(tick_count)[:, None] * PERIOD * [2.0, 3.0]
    return np.stack([0.5 * np.sin(phase), [1, 1.5] * np.cos(phase), [-2, -4.5] * np.sin(phase)], axis=1)


class Pendulums:
    """A robot for `cmacrt.run`. `commands` holds what it was sent."""

    def __init__(self):
        self.q, self.qd = make_references(1)[0, :2]
        self.commands, self.stops = [], 0

    def read(self):
        return self.q, self.qd

    def write(self, tau):
        self.commands.append(np.array(tau))
        self.qd = self.qd + PERIOD * (tau - np.cos(self.q) - 0.2 * self.qd) / [0.2, 0.05]
        self.q = self.q + PERIOD * self.qd

    def stop(self):
        self.stops += 1


def run_closed_loop(controller, tick_count, get_options=lambda tick: {}):
    """Return step's arguments, (ticks, 5, joints), and its commands."""
    robot, arguments = Pendulums(), []
    for tick, reference in enumerate(make_references(tick_count)):
        arguments.append([*robot.read(), *reference])
        robot.write(controller.step(*arguments[-1], **get_options(tick)))
    return np.array(arguments), np.array(robot.commands)


def recall_torques(controller):
    """Return the learned torque (10, joints) of a frozen copy, at every 100th of the first 1,000 references."""
    copy, torques = Controller.load(controller.to_bytes()), []
    copy.learning = False
    for q, qd, qdd in make_references(1000)[::100]:
        copy.reset()
        copy.step(q, qd, q, qd, qdd)
        torques.append(copy.status.learned)
    return np.array(torques)
