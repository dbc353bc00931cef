"""At zero stiffness the arm floats: a hand moves the tool, and it stays where it is released."""

import numpy as np

import cmacrt
from cmacrt.sim.arm import Arm

controller = cmacrt.Controller.from_config("fr3.yaml")
home, gains = np.array(controller.config.motion.home), controller.config.controller


def run_ticks(arm, count, hand_position=None):
    """Returns the tool's displacement in mm. The hand is a spring of 300 N/m."""
    start = arm.tool_position()
    for _ in range(count):
        force = np.zeros(3) if hand_position is None else 300 * (hand_position - arm.tool_position())
        arm.push(force=force)
        arm.write(controller.step(*arm.read()))
        arm.push(force=-force)
    return 1e3 * np.linalg.norm(arm.tool_position() - start)


with Arm(controller.config) as arm:
    arm.place(home)
    for offset in 0.3, -0.3, 0.3, 0.0:  # Learn the weight of the tool first.
        controller.set_trajectory([1.5], [home + offset])
        run_ticks(arm, 1500)

    controller.set_gains(kp=0, kd=0.2 * np.array(gains.kd))
    run_ticks(arm, 500)
    print(f"guided:   {run_ticks(arm, 2000, arm.tool_position() + np.array([0.0, 0.1, 0.05])):.1f} mm")
    print(f"released: {run_ticks(arm, 2000):.1f} mm")
    controller.set_gains(kp=gains.kp, kd=gains.kd)  # The reference has followed the arm, so nothing jumps.
    print(f"stiff:    {run_ticks(arm, 1000):.1f} mm")
