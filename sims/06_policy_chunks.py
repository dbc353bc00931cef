"""A policy sends its next eight positions twice a second. The loop passes no reference to `step`."""

import numpy as np

import cmacrt
from cmacrt.sim.arm import Arm

controller = cmacrt.Controller.from_config("fr3.yaml")
home, times = np.array(controller.config.motion.home), 0.1 * np.arange(1, 9)


def compute_path(time_s):
    """A stand-in for the policy: joint positions at the given times."""
    return home + 0.08 * (1 - np.cos(np.multiply.outer(time_s, np.linspace(1.0, 2.0, 7)))) ** 2


with Arm(controller.config) as arm:
    arm.place(home)
    for second in range(6):
        errors = []
        for tick in range(1000):
            now = second + tick / 1000
            if tick % 500 == 0:
                controller.set_trajectory(times, compute_path(now + times))
            q, qd = arm.read()
            arm.write(controller.step(q, qd))
            errors.append(compute_path(now) - q)
        print(f"second {second + 1}: {1e3 * np.sqrt(np.mean(np.square(errors))):.3f} mrad")
