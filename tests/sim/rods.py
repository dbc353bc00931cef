"""Configs of arms made of rods, whose mechanics have closed forms."""

import numpy as np

from benchmarks.chains import Rod, Y, make_chain_urdf
from cmacrt.config import load_config
from cmacrt.sim.arm import Arm

G, DT = 9.81, 1e-3
ROD = Rod(Y, (0.5, 0, 0), 2.0, 50, radius=0.0)  # level at 0, and falls towards positive angles
INERTIA, GRAVITY_TORQUE = 2.0 * 0.5**2 / 3, 2.0 * G * 0.25
WEIGHTLESS = {"gravity": [0, 0, 0]}


def make_rod_config(directory, rods=(ROD,), robot=(), edit_urdf=lambda text: text, rate_hz=1 / DT, **sim):
    (directory / "a.urdf").write_text(edit_urdf(make_chain_urdf("a", rods, height=0)))
    return load_config(
        {
            "robot": {"urdf": directory / "a.urdf", **dict(robot)},
            "controller": {"rate_hz": rate_hz, "kp": 0, "kd": 0},
            "sim": {"tool_offset": rods[-1].span, **sim},
        }
    )


def hold_torque(arm, tau, tick_count):
    """Return the true states before the first tick and after each, (tick_count + 1, 2, joints)."""
    states = [arm.state]
    for _ in range(tick_count):
        arm.write(tau)
        states.append(arm.state)
    return np.array(states)


def measure_accelerations(config, tau, q=None, qd=None, tick_count=1):
    with Arm(config) as arm:
        arm.place(np.zeros(len(tau)) if q is None else q, qd)
        return np.diff(hold_torque(arm, tau, tick_count)[:, 1], axis=0).squeeze() * config.controller.rate_hz
