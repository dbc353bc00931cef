"""A controller in closed loop with a simulated arm, for tests that disturb either of them."""

from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest

from benchmarks.contact import open_arm_config
from cmacrt import Controller
from cmacrt.config import load_config
from cmacrt.sim.arm import Arm
from cmacrt.sim.loop import make_pd_law
from cmacrt.sim.motions import make_motion

TRAINING_CYCLES = 4
BOTH_LEARNERS = pytest.mark.parametrize("rigid_body", [True, False], ids=["rigid_body", "model_free"])


@dataclass
class Trace:
    """Arrays are (ticks, joints). The errors and the velocity are the simulator's true ones."""

    error: np.ndarray
    velocity_error: np.ndarray
    velocity: np.ndarray
    command: np.ndarray
    statuses: list

    @property
    def rms_error(self):
        return compute_rms(self.error)

    @property
    def paused(self):
        return [status.paused for status in self.statuses]

    def get_series(self, field):
        """Return one field of the Status, for each tick."""
        return np.array([getattr(status, field) for status in self.statuses])


class Trial:
    """`cycle` is the periodic reference (ticks, 3, joints), and `period` its duration in s."""

    def __init__(self, arm, controller):
        self.arm, self.controller, self.config, self.tick = arm, controller, arm.config, 0
        motion = make_motion(arm.config)
        self.cycle, self.rate = motion.between(0, motion.cycle_ticks), motion.rate_hz
        self.period = len(self.cycle) / self.rate
        self.kp, self.kd = np.array(arm.config.controller.kp), np.array(arm.config.controller.kd)
        arm.place(*self.cycle[0, :2])

    def run(self, seconds=None, step=None, reference=None):
        """Run for `seconds`, or to the end of the cycle.

        `step` replaces `controller.step`. A constant `reference` (3, joints) replaces the cycle, which then pauses.
        """
        count = len(self.cycle) - self.tick % len(self.cycle) if seconds is None else round(seconds * self.rate)
        if reference is not None:
            return self.follow(np.broadcast_to(reference, (count, *reference.shape)), step)
        self.tick += count
        return self.follow(self.cycle.take(range(self.tick - count, self.tick), axis=0, mode="wrap"), step)

    def follow(self, references, step=None):
        """Run one tick for each of `references` (ticks, 3, joints)."""
        arm, controller, step = self.arm, self.controller, step or self.controller.step
        states, commands, statuses = [], [], []
        for q_ref, qd_ref, qdd_ref in zip(*references.swapaxes(0, 1), strict=True):
            states.append(arm.state)
            commands.append(step(*arm.read(), q_ref, qd_ref, qdd_ref))
            arm.write(commands[-1])
            statuses.append(controller.status)
        states = np.array(states)
        return Trace(*(references[:, :2] - states).swapaxes(0, 1), states[:, 1], np.array(commands), statuses)

    def run_pd(self, seconds=None):
        """Run with the config's gains alone."""
        return self.run(seconds, make_pd_law(self.config))

    def hold_at_start(self):
        """Put the arm at rest at the first pose of its cycle for 0.5 s, and return that constant reference."""
        reference = self.cycle[0] * [[1], [0], [0]]
        self.arm.place(reference[0])
        self.controller.reset()
        self.run(0.5, reference=reference)
        return reference

    def reconfigure(self, **overrides):
        """Continue with the same memory under another config. The simulated arm keeps its own."""
        held = self.controller.status.learned
        self.controller = Controller.load(self.controller.to_bytes(), load_config(self.config, overrides))
        self.controller.reset(held)


def compute_rms(values):
    return np.sqrt(np.mean(np.square(values)))


@contextmanager
def open_untrained(name, rigid_body=True, **overrides):
    """Yield a Trial with a new controller. `name` is a shipped arm, or one of the varied set."""
    overrides = {"memory.rows": 2**13, "memory.rigid_body": rigid_body} | overrides
    with open_arm_config(name, overrides) as config, Arm(config) as arm:
        yield Trial(arm, Controller.from_config(config))


@cache
def _train(name, rigid_body, overrides):
    with open_untrained(name, rigid_body, **dict(overrides)) as trial:
        errors = [trial.run().rms_error for _ in range(TRAINING_CYCLES)]
        return trial.controller.to_bytes(), errors[-1]


@contextmanager
def open_trained(name, rigid_body=True, **overrides):
    """Yield a Trial at the start of a cycle. Its `trained_error` is the RMS error of the last cycle of training."""
    with open_untrained(name, rigid_body, **overrides) as trial:
        saved, trial.trained_error = _train(name, rigid_body, tuple(overrides.items()))
        trial.controller, trial.arm.applied = Controller.load(saved), None
        trial.reconfigure()
        yield trial
