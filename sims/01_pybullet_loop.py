"""Your own pybullet loop: one call per tick."""

from pathlib import Path

import numpy as np
import pybullet as pb

import cmacrt

controller = cmacrt.Controller.from_config("two_link.yaml")
dt, joints = 1 / controller.config.controller.rate_hz, [0, 1]

pb.connect(pb.DIRECT)
pb.setGravity(0, 0, -9.81)
pb.setTimeStep(dt)
urdf = Path(__file__).parent / "models" / "two_link.urdf"
arm = pb.loadURDF(str(urdf), useFixedBase=True, flags=pb.URDF_USE_INERTIA_FROM_FILE)
pb.setJointMotorControlArray(arm, joints, pb.VELOCITY_CONTROL, forces=[0, 0])  # Default motors would cancel the torque.
pb.changeDynamics(arm, 1, mass=1.2)  # The URDF, which the controller reads, says 0.7 kg.

amplitude, omega = np.array([0.4, -0.3]), np.pi * np.array([1, 2])
for cycle in range(4):
    errors = []
    for t in np.arange(0, 2, dt):
        cos, sin = np.cos(omega * t), np.sin(omega * t)
        q_ref, qd_ref, qdd_ref = amplitude * (1 - cos), amplitude * omega * sin, amplitude * omega**2 * cos
        q, qd = np.array([state[:2] for state in pb.getJointStates(arm, joints)]).T
        tau = controller.step(q, qd, q_ref, qd_ref, qdd_ref)
        pb.setJointMotorControlArray(arm, joints, pb.TORQUE_CONTROL, forces=tau.tolist())
        pb.stepSimulation()
        errors.append(q_ref - q)
    print(f"cycle {cycle + 1}: {1e3 * np.sqrt(np.mean(np.square(errors))):.3f} mrad")
