# A Franka Emika Panda with its hand, at 1 kHz. The robot adds gravity itself, but does not know the payload.
# Units are rad, s, kg and N m. A per-joint key takes one value or a list. For an FR3, use fr3.yaml.

robot:
  urdf: panda.urdf  # comes with cmacrt; has Franka's limits on position, velocity and torque
  tool_frame: tcp
  gravity_compensated: true
  max_effort_rate: 990  # libfranka's limit is 1,000 N m/s

controller:
  rate_hz: 1000
  kp: [150, 150, 150, 150, 50, 40, 20]
  kd: [20, 20, 18, 16, 3.5, 3, 1.5]

sim:  # the true arm, which the controller does not see; docs/simulator.md gives the sources
  payload_kg: 1.0
  link_mass_error: 0.03
  link_center_error: 0.003
  rotor_inertia: [0.2, 0.2, 0.2, 0.2, 0.07, 0.07, 0.07]
  dry_friction: [0.27, 0.44, 0.32, 0.64, 0.42, 0.15, 0.28]
  friction_variation: 0.15
  load_friction: 0.005
  stiction: 0.1
  viscous_friction: [0.3, 0.3, 0.3, 0.3, 0.1, 0.1, 0.1]
  viscous_exponent: 0.7
  ripple: [0.15, 0.15, 0.15, 0.15, 0.05, 0.05, 0.05]
  ripple_frequency: [11, 24, 13, 26, 22, 9, 17]
  gear_ratio: [120, 120, 120, 120, 80, 80, 80]
  gear_ripple: [0.03, 0.03, 0.03, 0.03, 0.01, 0.01, 0.01]
  cable_torque: [0.15, 0.15, 0.15, 0.15, 0.08, 0.08, 0.05]
  position_noise: 1e-5
  velocity_noise: 2e-3
  delay_ticks: 1

motion:
  period_s: 4
  cycles: 10
  home: [0, -0.3, 0, -2.0, 0, 1.8, 0.8]
  reach: [0.7, 0.5, 0.6, 0.5, 0.8, 0.7, 0.8]
