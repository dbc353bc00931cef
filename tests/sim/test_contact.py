"""Walls, holes and their true forces against statics."""

import numpy as np
import pytest
from pytest import approx

from benchmarks.chains import Rod, X, Z
from cmacrt.errors import InputError
from cmacrt.sim.arm import Arm
from tests.sim.rods import DT, GRAVITY_TORQUE, INERTIA, ROD, WEIGHTLESS, G, hold_torque

FLOOR = {"point": [0, 0, 0], "normal": [0, 0, 1]}
SLIDES = [Rod(axis, (0, 0, 1e-9), 1.0, 100, "prismatic", (-1, 1)) for axis in (X, Z)]  # the tool is at (q0, 0, q1)


@pytest.mark.parametrize(("stiffness", "payload_kg"), [(1e3, 0), (1e5, 0), (1e7, 0), (1e5, 50)])
def test_a_wall_holds_the_tool_with_the_force_of_statics(make_config, stiffness, payload_kg):
    wall = {"point": [0, 0, -0.1], "normal": [0, 0, 2], "duration_s": 1, "stiffness": stiffness, "friction": 0}
    weight = (1 + payload_kg) * G  # the wall carries half of the rod
    with Arm(make_config(wall=wall, payload_kg=payload_kg)) as arm:
        hold_torque(arm, [0.0], 1000)
        assert arm.tool_position()[2] == approx(-0.1 - weight / stiffness, abs=1e-5)
        assert arm.contact_force == approx([0, 0, weight], rel=1e-2) and arm.wall.force() == arm.contact_force[2]
        assert arm.external_torque == approx([-weight * arm.tool_position()[0]], rel=1e-2)
        hold_torque(arm, [0.0], 200)
        assert arm.tool_position()[2] < -0.2 and not arm.contact_force.any() and not arm.external_torque.any()


def test_a_wall_becomes_solid_only_with_the_tool_on_its_free_side(make_config):
    with Arm(make_config(wall={"point": [0, 0, -0.1], "normal": [0, 0, -1]})) as arm:
        arm.write([0.0])
        assert arm.state[1, 0] == approx(GRAVITY_TORQUE / INERTIA * DT, rel=1e-3)
        hold_torque(arm, [0.0], 150)
        hold_torque(arm, [-15.0], 850)
        assert arm.tool_position()[2] == approx(-0.1, abs=1e-3)


def test_a_wall_holds_a_stopped_arm_and_does_not_eject_one_that_is_placed_inside_it(make_config):
    with Arm(make_config(wall=FLOOR | {"stiffness": 1e3})) as arm:
        hold_torque(arm, [0.0], 500)
        arm.stop()
        assert hold_torque(arm, [0.0], 200)[-1, 0] == approx([G / 1e3 / 0.5], rel=0.05)
        arm.place([0.3])
        arm.write([0.0])
        assert not arm.contact_force.any()


@pytest.mark.parametrize(("push", "acceleration"), [(5, 0), (10, (10 - 6) / 2)])
def test_the_tool_sticks_inside_the_friction_cone_and_slides_outside(make_config, push, acceleration):
    with Arm(make_config(SLIDES, wall=FLOOR | {"friction": 0.3}, **WEIGHTLESS)) as arm:
        hold_torque(arm, [0, -20], 100)
        hold_torque(arm, [push / 2, -20], 14)  # half a period of the tangential spring, so that it does not ring
        velocities = hold_torque(arm, [push, -20], 400)[:, 1, 0]
        assert (velocities[-1] - velocities[200]) / 0.2 == approx(acceleration, abs=0.02)
        assert arm.contact_force == approx([-min(push, 6), 0, 20], rel=0.1)


def test_a_named_link_touches_and_loads_only_the_joints_before_it(make_config):
    wall = FLOOR | {"link": "link2", "friction": 0}
    with Arm(make_config([ROD, ROD], wall=wall, viscous_friction=2)) as arm:
        hold_torque(arm, [0, 0], 3000)
        assert arm.compute_link_position("link2") == approx([0.5, 0, 0], abs=1e-3) and arm.tool_position()[2] < -0.49
        assert arm.external_torque == approx([-0.5 * 3 * G, 0], rel=0.02)


@pytest.mark.parametrize(("start", "expected"), [(0.001, [0.002, -0.03]), (0.003, [0.003, 0])])
def test_a_peg_enters_a_hole_only_within_its_clearance(make_config, start, expected):
    wall = FLOOR | {"hole": {"clearance": 0.002, "depth": 0.03}, "friction": 0.5}
    with Arm(make_config(SLIDES, wall=wall, viscous_friction=40, **WEIGHTLESS)) as arm:
        arm.place([start, 0.001])
        hold_torque(arm, [0, -10], 100)
        hold_torque(arm, [4 * (start < 0.002), -10], 300)
        hold_torque(arm, [8 * (start < 0.002), -10], 500)
        assert arm.state[0] == approx(expected, abs=2e-4)
        assert arm.contact_force == approx(-np.insert(arm.applied, 1, 0), abs=0.2)


@pytest.mark.parametrize(("wall", "cause"), [(FLOOR | {"link": "knee"}, r"sim\.wall\.link.*link1"), ({}, "point")])
def test_a_wall_that_cannot_be_placed_is_refused_before_the_run(make_config, wall, cause):
    with pytest.raises(InputError, match=cause):
        Arm(make_config(wall=wall | {"at_s": 100}))
