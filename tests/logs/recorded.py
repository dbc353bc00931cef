"""A controller on a plain double integrator, for tests of recordings."""

import numpy as np

from cmacrt import Controller
from cmacrt.config import load_config

PERIOD = 0.002


def make_small_controller(**overrides):
    small = {"memory.rows": 2048, "memory.samples": 256}
    controller = Controller.from_config(load_config("two_link.yaml", small | overrides))
    controller.shedding = False  # or a busy machine would change the commands
    return controller


def run_closed_loop(controller, tick_count, start=0, make_arguments=lambda tick: {}):
    """Returns q, qd and the command: (ticks, 3, joints)."""
    phase = np.arange(start, start + tick_count)[:, None] * PERIOD * [2.0, 3.0]
    references = np.stack([0.5 * np.sin(phase), [1, 1.5] * np.cos(phase), [-2, -4.5] * np.sin(phase)], axis=1)
    q, qd, rows = *references[0, :2], []
    for tick, reference in enumerate(references):
        tau = controller.step(q, qd, *reference, **make_arguments(tick))
        rows.append([q, qd, tau])
        qd = qd + PERIOD * (tau - np.cos(q) - 0.2 * qd) / [0.2, 0.05]
        q = q + PERIOD * qd
    return np.array(rows)
