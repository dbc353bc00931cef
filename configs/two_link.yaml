# A small two-link arm with quasi-direct drives at 500 Hz: the quickest to simulate.
# Units are rad, s, kg and N m. A per-joint key takes one value or a list.

robot:
  urdf: two_link.urdf  # comes with cmacrt; gives the joints, their limits and the links' masses
  gravity_compensated: false

controller:
  rate_hz: 500
  kp: [40, 15]
  kd: [3.5, 0.8]

sim:  # the true arm, which the controller does not see
  payload_kg: 0.3
  tool_offset: [0.25, 0, 0]
  link_mass_error: 0.1
  link_center_error: 0.005
  rotor_inertia: [0.01, 0.005]
  dry_friction: [0.15, 0.08]
  friction_variation: 0.1
  load_friction: 0.01
  viscous_friction: 0.05
  ripple: [0.05, 0.02]
  gear_ratio: 6
  cogging: [0.01, 0.005]
  cable_torque: [0.03, 0.02]
  position_noise: 2e-5
  velocity_noise: 3e-3
  delay_ticks: 1

motion:
  period_s: 3
  cycles: 8
  home: [0.5, -0.8]
  reach: 0.8
