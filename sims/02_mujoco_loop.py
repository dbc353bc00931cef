"""Your own MuJoCo loop, with the config as a dict and no URDF. Needs `pip install mujoco`."""

import mujoco
import numpy as np

import cmacrt

model = mujoco.MjModel.from_xml_string("""
<mujoco>
  <option timestep="0.001"/>
  <default><joint axis="0 -1 0" damping="0.1" armature="0.01"/><geom type="capsule" size="0.03"/></default>
  <worldbody><body>
    <joint/><geom fromto="0 0 0 0.3 0 0"/>
    <body pos="0.3 0 0"><joint/><geom fromto="0 0 0 0.25 0 0"/></body>
  </body></worldbody>
</mujoco>""")
data = mujoco.MjData(model)
robot = {"joints": ["shoulder", "elbow"], "min_position": -2, "max_position": 2, "max_velocity": 4, "max_effort": 20}
gains = {"rate_hz": 1000, "kp": [40, 15], "kd": [3.5, 0.8]}
controller = cmacrt.Controller.from_config({"robot": robot, "controller": gains})

amplitude, omega = np.array([0.4, -0.3]), np.pi * np.array([1, 2])
for cycle in range(4):
    errors = []
    for _ in range(2000):
        cos, sin = np.cos(omega * data.time), np.sin(omega * data.time)
        q_ref, qd_ref, qdd_ref = amplitude * (1 - cos), amplitude * omega * sin, amplitude * omega**2 * cos
        errors.append(q_ref - data.qpos)
        controller.step(data.qpos, data.qvel, q_ref, qd_ref, qdd_ref, out=data.qfrc_applied)
        mujoco.mj_step(model, data)
    print(f"cycle {cycle + 1}: {1e3 * np.sqrt(np.mean(np.square(errors))):.3f} mrad")
