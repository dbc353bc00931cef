# A Universal Robots UR5e at 500 Hz, with heavy gears, moving between four poses. All joints at 0 is straight up.
# Units are rad, s, kg and N m. A per-joint key takes one value or a list.

robot:
  urdf: six_joint.urdf  # comes with cmacrt; ur5e.urdf is the same arm with UR's own names and zero angles
  tool_frame: flange
  gravity_compensated: true

controller:
  rate_hz: 500
  kp: [400, 500, 350, 80, 80, 60]
  kd: [50, 55, 30, 6, 5, 4]

sim:  # the true arm, which the controller does not see; docs/simulator.md gives the sources
  payload_kg: 2.0
  tool_offset: [0, 0.04, 0]
  link_mass_error: 0.03
  link_center_error: 0.003
  rotor_inertia: [1.2, 1.2, 0.9, 0.15, 0.15, 0.15]
  dry_friction: [6, 6, 5, 1.5, 1.5, 1.2]
  friction_variation: 0.1
  load_friction: 0.04
  stiction: 0.1
  viscous_friction: [4, 4, 4, 1, 1, 1]
  viscous_exponent: 0.7
  ripple: [0.6, 0.6, 0.5, 0.15, 0.15, 0.15]
  ripple_frequency: [11, 24, 13, 26, 22, 9]
  gear_ripple: [0.2, 0.2, 0.15, 0.04, 0.04, 0.04]
  cable_torque: [0.3, 0.3, 0.3, 0.1, 0.1, 0.1]
  position_step: 1.2e-5
  velocity_noise: 3e-3
  delay_ticks: 1

motion:
  kind: waypoints  # four random poses; list your own under `waypoints`
  move_s: 1.2
  rest_s: 0.3
  cycles: 10
  home: [0, 0.3, 1.3, 0.3, 1.2, 0]
  reach: 0.7
