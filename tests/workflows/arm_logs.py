"""Logs of a two-link arm in closed form, for the workflows that fit memories."""

import numpy as np

from cmacrt import Log


def make_arm_log(payload=0.0, motion=1.0, seconds=20.0, seed=0, noise=0.05):
    """It repeats every 4 s. Another `motion` has the same period, and a different shape."""
    time = np.arange(0, seconds, 0.02)
    speed = np.pi / 2 * np.array([1, 2])
    angle = time[:, None] * speed + [0, 2 * motion]
    q, qd = motion * np.sin(angle), motion * speed * np.cos(angle)
    qdd = -(speed**2) * q
    outer = (2 + 3 * payload) * np.cos(q.sum(axis=1))
    gravity = np.column_stack([(10 + 4 * payload) * np.cos(q[:, 0]) + outer, outer])
    tau = gravity + 0.3 * qdd + 0.5 * qd + np.random.default_rng(seed).normal(0, noise, q.shape)
    return Log(("shoulder", "elbow"), time, q, qd, qdd, tau)
