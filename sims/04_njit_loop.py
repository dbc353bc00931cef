"""The tick inside your own `@njit` loop, with no Python between ticks."""

import numba
import numpy as np

import cmacrt
from cmacrt.control import compiled


@numba.njit
def run_cycle(controller, q, qd, dt):
    """Two pendulums follow a sine for 2 s. Returns the RMS error, or NaN on a fault."""
    q_ref, qd_ref, qdd_ref, tau = np.empty(2), np.empty(2), np.empty(2), np.empty(2)
    tick_count, square_sum = round(2 / dt), 0.0
    for tick in range(tick_count):
        cos, sin = np.cos(np.pi * tick * dt), np.sin(np.pi * tick * dt)
        for joint in range(2):
            q_ref[joint], qd_ref[joint], qdd_ref[joint] = 0.4 * (1 - cos), 0.4 * np.pi * sin, 0.4 * np.pi**2 * cos
        if compiled.step(controller, q, qd, q_ref, qd_ref, qdd_ref, tau):
            return np.nan
        for joint in range(2):
            square_sum += (q_ref[joint] - q[joint]) ** 2
            qd[joint] += dt * (tau[joint] - 2 * np.cos(q[joint])) / 0.1
            q[joint] += dt * qd[joint]
    return np.sqrt(square_sum / (2 * tick_count))


robot = {"joints": ["left", "right"], "min_position": -3, "max_position": 3, "max_velocity": 4, "max_effort": 20}
controller = cmacrt.Controller.from_config({"robot": robot, "controller": {"rate_hz": 500, "kp": 25, "kd": 2}})
q, qd = np.zeros(2), np.zeros(2)
for cycle in range(4):
    error = run_cycle(controller, q, qd, 1 / controller.config.controller.rate_hz)
    if fault := compiled.fault(controller):
        raise fault
    print(f"cycle {cycle + 1}: {1e3 * error:.3f} mrad")
