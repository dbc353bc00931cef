"""Wiping a table, stiff in x and y and soft in z. The force is the z stiffness times the depth of the target."""

import numpy as np
from scipy.spatial.transform import Rotation

import cmacrt
from cmacrt.model.batch import BatchDynamics
from cmacrt.sim.arm import Arm

Z_STIFFNESS, DEPTH = 400.0, 0.025  # N/m and m

controller = cmacrt.Controller.from_config("fr3.yaml")
home = np.array(controller.config.motion.home)
rotation, start = BatchDynamics(controller.config.robot.load_model()).compute_tool_pose(home)
quaternion = Rotation.from_matrix(rotation).as_quat()  # x, y, z, w


def follow_path(arm, compute_offset, duration_s):
    """Stream poses at 50 Hz. Returns the mean normal force in N: the true one, and the controller's estimate."""
    forces = []
    for tick in range(1000 * duration_s):
        if tick % 20 == 0:
            controller.set_pose_target(start + compute_offset(tick / 1000), quaternion)
        arm.write(controller.step(*arm.read()))
        forces.append([arm.contact_force[2], controller.status.external_wrench[2]])
    return np.mean(forces, axis=0)


def compute_circle(time_s, height):
    return [0.05 * (np.cos(np.pi * time_s) - 1), 0.05 * np.sin(np.pi * time_s), height]


with Arm(controller.config) as arm:
    arm.place(home)
    arm.raise_wall(arm.tool_position() - [0, 0, 0.04], normal=[0, 0, 1])
    # Learn in free space first.
    follow_path(arm, lambda time_s: compute_circle(time_s, 0.02 * np.sin(np.pi * time_s / 2)), 8)
    controller.set_gains(kp=2, kd=1, cartesian_stiffness=[2000, 2000, Z_STIFFNESS, 60, 60, 60])
    follow_path(arm, lambda time_s: compute_circle(time_s, -(0.04 + DEPTH) * time_s / 2), 2)
    for number in range(1, 5):
        force, estimate = follow_path(arm, lambda time_s: compute_circle(time_s, -0.04 - DEPTH), 2)
        print(f"pass {number}: {force:.1f} N, estimated {estimate:.1f} N; the gains give {Z_STIFFNESS * DEPTH:.1f} N")
