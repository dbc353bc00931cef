# A KUKA LBR iiwa at 1 kHz, with a payload that the controller is not told about.
# Units are rad, s, kg and N m. A per-joint key takes one value or a list.

robot:
  urdf: kuka_iiwa/model.urdf  # comes with pybullet; gives the joints, their ranges and the links' masses
  gravity_compensated: false
  max_velocity: 3.0
  max_effort: [176, 176, 110, 110, 110, 40, 40]

controller:
  rate_hz: 1000
  kp: [250, 250, 150, 150, 50, 40, 15]  # soft: with PD alone, the arm sags by degrees
  kd: [25, 25, 12, 12, 2.5, 2, 0.8]

memory:
  resolution: 1.0  # 2 halves every tile's width

sim:  # the true arm, which the controller does not see; docs/simulator.md gives the sources
  payload_kg: 3.0
  link_mass_error: 0.1
  link_center_error: 0.01
  rotor_inertia: [0.2, 0.2, 0.1, 0.1, 0.02, 0.02, 0.01]
  dry_friction: [1.5, 1.5, 1.0, 1.0, 0.4, 0.3, 0.15]
  friction_variation: 0.15
  load_friction: 0.01
  stiction: 0.1
  viscous_exponent: 0.7
  ripple: [0.3, 0.3, 0.2, 0.2, 0.1, 0.1, 0.05]
  ripple_frequency: [11, 24, 13, 26, 22, 9, 17]
  gear_ripple: [0.04, 0.04, 0.03, 0.03, 0.01, 0.01, 0.005]
  cable_torque: [0.3, 0.3, 0.3, 0.2, 0.15, 0.1, 0.05]
  position_noise: 1e-5
  velocity_noise: 3e-3
  position_step: 1e-5
  delay_ticks: 1

motion:  # periodic, unless `kind` says wander, waypoints or wipe, or `log` names a file to follow
  period_s: 4
  cycles: 10
  home: [0, 0.6, 0, -1.1, 0, 0.7, 0]
  reach: [0.8, 0.55, 0.7, 0.55, 0.8, 0.7, 0.8]
