"""Pick and place with position targets. `set_payload` announces each grasp and release."""

import numpy as np

import cmacrt
from cmacrt.sim.arm import Arm

controller = cmacrt.Controller.from_config("fr3.yaml")
pick = np.array(controller.config.motion.home)
place = pick + np.array([0.8, 0.3, 0.2, 0.4, 0.3, -0.2, 0.5])
tool_mass = controller.config.sim.payload_kg


def move_to(arm, target):
    """Returns the RMS tracking error in mrad."""
    controller.set_trajectory([1.5], [target])  # `set_target(target)` would move as fast as the limits allow.
    errors = []
    for _ in range(2000):
        q, qd = arm.read()
        arm.write(controller.step(q, qd))
        errors.append(controller.reference[0] - q)
    return 1e3 * np.sqrt(np.mean(np.square(errors)))


with Arm(controller.config) as arm:
    arm.place(pick)
    for target in [place, pick] * 2:  # Learn the bare arm first.
        move_to(arm, target)
    for mass in 0.5, 1.5, 0.2, 2.0, 1.0:
        arm.carry(tool_mass + mass)
        controller.set_payload(mass, center_of_mass=[0, 0, 0.06])
        error = move_to(arm, place)
        print(f"{mass} kg: {error:.3f} mrad; estimated {controller.status.payload_mass:.2f} kg")
        arm.carry(tool_mass)
        controller.set_payload(0)
        move_to(arm, pick)
