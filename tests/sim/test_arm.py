"""The simulated arm against closed-form mechanics."""

import re

import numpy as np
import pytest
from pytest import approx

from benchmarks.chains import Rod, X, Y, Z, make_chain_urdf
from cmacrt.config import load_config
from cmacrt.config.shipped import find_urdf
from cmacrt.errors import InputError
from cmacrt.sim.arm import Arm
from cmacrt.sim.viewer import render_arm
from tests.sim.rods import DT, GRAVITY_TORQUE, INERTIA, ROD, WEIGHTLESS, G, hold_torque, measure_accelerations


@pytest.mark.parametrize(
    ("settings", "tau", "qd", "expected"),
    [
        ({}, 1, 0, (1 + GRAVITY_TORQUE) / INERTIA),
        ({"rate_hz": 250}, 1, 0, (1 + GRAVITY_TORQUE) / INERTIA),
        (WEIGHTLESS, 0, 150, 0),  # no hidden drag, and no clamp on speed
        (WEIGHTLESS, 500, 0, 50 / INERTIA),
        ({"payload_kg": 1}, 0, 0, (GRAVITY_TORQUE + G * 0.5) / (INERTIA + 0.25 + 0.4 * 0.06**2)),
        ({"rotor_inertia": 3}, 1, 0, (1 + GRAVITY_TORQUE) / (INERTIA + 3)),
        ({"dry_friction": 6}, 0, 0, 0),
        ({"dry_friction": 2, **WEIGHTLESS}, 1, -1, 3 / INERTIA),
        ({"viscous_friction": 0.1, **WEIGHTLESS}, 0, 2, -0.2 / INERTIA),
        ({"robot": {"gravity_compensated": True}}, 1, 0, 1 / INERTIA),
        ({"robot": {"gravity_compensated": True}, "payload_kg": 1}, -G * 0.5, 0, 0),
        ({"robot": {"gravity_compensated": True, "max_effort_rate": 1000}}, 9, 0, 1 / INERTIA),
        ({"gravity_compensated": True}, 1, 0, 1 / INERTIA),
        ({"robot": {"gravity_compensated": True}, "gravity_compensated": False}, 0, 0, GRAVITY_TORQUE / INERTIA),
        ({"robot": {"gravity": [0, 0, G]}}, 0, 0, -GRAVITY_TORQUE / INERTIA),
        ({"robot": {"gravity": [0, 0, G]}, **WEIGHTLESS}, 1, 0, 1 / INERTIA),
        ({"pushes": [{"at_s": 0, "duration_s": 1, "force": [5, 7, -4]}], **WEIGHTLESS}, 0, 0, 2 / INERTIA),
    ],
)
def test_one_joint_obeys_newton(make_config, settings, tau, qd, expected):
    assert measure_accelerations(make_config(**settings), [tau], qd=[qd]) == approx(expected, rel=1e-3, abs=1e-5)


def test_two_joints_obey_lagrange(make_config):
    config = make_config([ROD, Rod(Y, (0.3, 0, 0), 1.0, 50, radius=0.0)])
    q, qd, tau = np.array([0.3, 0.9]), np.array([1.0, -2.0]), np.array([2.0, -1.0])
    outer, coupled = 0.3**2 / 3, 0.5 * 0.15
    cross = outer + coupled * np.cos(q[1])
    mass = np.array([[INERTIA + 0.25 + 2 * cross - outer, cross], [cross, outer]])
    coriolis = coupled * np.sin(q[1]) * np.array([-2 * qd[0] * qd[1] - qd[1] ** 2, qd[0] ** 2])
    gravity = G * 0.15 * np.cos(q.sum()) + np.array([(GRAVITY_TORQUE + G * 0.5) * np.cos(q[0]), 0])
    qdd = np.linalg.solve(mass, tau + gravity - coriolis)
    assert measure_accelerations(config, tau, q, qd) == approx(qdd, rel=1e-3)


@pytest.mark.parametrize("name", ["fr3.yaml", "ur.yaml"])
def test_rotors_and_dry_friction_match_pinocchio(name):
    pinocchio = pytest.importorskip("pinocchio")
    shipped = load_config(name)
    sim = {"rotor_inertia": shipped.sim.rotor_inertia, "dry_friction": shipped.sim.dry_friction, "viscous_friction": 0}
    robot = {"gravity_compensated": False, "max_effort_rate": None}
    config = load_config(
        shipped, {"sim": sim, "controller.rate_hz": 1000} | {f"robot.{k}": v for k, v in robot.items()}
    )
    model = pinocchio.buildModelFromUrdf(str(find_urdf(config.robot.urdf)))
    model.armature[:] = config.sim.rotor_inertia
    rng, friction, data, stuck_count = np.random.default_rng(0), config.sim.dry_friction, model.createData(), 0
    with Arm(config) as arm:
        for _ in range(100):
            q = rng.uniform(config.robot.min_position, config.robot.max_position)
            qd = rng.normal(size=len(q)) * rng.integers(2, size=len(q))
            arm.place(q, qd)
            arm.write(pinocchio.rnea(model, data, q, qd, 0 * q) + rng.uniform(-2, 2, len(q)) * friction)
            friction_used = (arm.applied - pinocchio.rnea(model, data, q, qd, (arm.state[1] - qd) / DT)) / friction
            is_stuck = np.abs(arm.state[1]) < 1e-7
            assert friction_used[~is_stuck] == approx(np.sign(arm.state[1, ~is_stuck]), abs=1e-4)
            assert np.abs(friction_used).max() < 1 + 1e-4
            stuck_count += is_stuck.sum()
    assert stuck_count > 50


def test_link_errors_are_bounded_seeded_and_not_compensated(make_config):
    def measure_mass_error(seed):
        config = make_config(robot={"gravity_compensated": True}, link_mass_error=0.2, seed=seed)
        return 1 / (1 - measure_accelerations(config, [0]) * INERTIA / GRAVITY_TORQUE) - 1

    errors = [measure_mass_error(seed) for seed in range(8)]
    assert np.abs(errors).max() <= 0.2 and np.ptp(errors) > 0.2 and measure_mass_error(0) == errors[0]
    shifted = make_config(robot={"gravity_compensated": True}, link_center_error=0.01)
    assert 0 < abs(measure_accelerations(shifted, [0])) * INERTIA < 1.1 * ROD.mass * G * 0.01


def test_the_true_urdf_is_found_beside_the_config_and_needs_no_robot_urdf(tmp_path):
    (tmp_path / "true.urdf").write_text(make_chain_urdf("a", [ROD]))
    robot = "{joints: [joint1], min_position: -1, max_position: 1, max_velocity: 1, max_effort: 9}"
    (tmp_path / "a.yaml").write_text(
        f"robot: {robot}\ncontroller: {{rate_hz: 1000, kp: 0, kd: 0}}\nsim: {{urdf: true.urdf}}"
    )
    assert measure_accelerations(load_config(tmp_path / "a.yaml"), [0]) == approx(GRAVITY_TORQUE / INERTIA, rel=1e-3)


def test_the_tool_defaults_to_the_tool_frame():
    def get_tool_position(overrides):
        with Arm(load_config("panda.yaml", overrides)) as arm:
            return arm.tool_position()

    by_link = get_tool_position({"robot.tool_frame": None, "sim.tool_offset": [0, 0, -0.2104]})
    assert get_tool_position({}) == approx(by_link)


def test_long_names_and_many_links_change_nothing(make_config):
    rods = [Rod(Y if index % 2 else Z, (0.03, 0, 0.05), 0.3, 50) for index in range(32)]

    def lengthen_names(text):
        return re.sub(r'"(link|joint)(\d+)"', rf'"{"é" * 150}\1\2"', text).replace("\n", "")

    expected = measure_accelerations(make_config(rods), np.zeros(32))
    assert (measure_accelerations(make_config(rods, edit_urdf=lengthen_names), np.zeros(32)) == expected).all()
    assert np.abs(expected).max() > 1


def test_a_prismatic_rotor_adds_inertia_and_no_weight(make_config):
    config = make_config([Rod(Z, (0, 0, 0.1), 2.0, 100, "prismatic", (-1, 1))], rotor_inertia=6)
    assert measure_accelerations(config, [30]) == approx((30 - 2 * G) / 8, rel=1e-3)


def test_heavy_damping_on_a_light_link_stays_stable(make_config):
    config = make_config([Rod(Z, (0.01, 0, 0), 0.01, 5, radius=0.001)], viscous_friction=2)
    assert measure_accelerations(config, [1], tick_count=50).sum() * DT == approx(0.5)


def test_delay_pushes_and_payload_changes_come_on_their_tick(make_config):
    config = make_config(
        delay_ticks=2,
        pushes=[{"at_s": 0.003, "duration_s": 0.002, "torque": 4}],
        payload_changes=[{"at_s": 0.006, "kg": 1}],
        **WEIGHTLESS,
    )
    expected = [0, 0, 1, 5, 5, 1, INERTIA / (INERTIA + 0.25)]
    assert measure_accelerations(config, [1], tick_count=7) * INERTIA == approx(expected, rel=5e-3)


def test_readings_are_noisy_quantized_and_repeatable(make_config):
    def read_sensors(seed):
        with Arm(make_config(position_noise=1e-3, position_step=2e-4, velocity_noise=0.1, seed=seed)) as arm:
            return np.array([arm.read() for _ in range(2000)]).squeeze()

    first = read_sensors(1)
    assert first.std(axis=0) == approx([1e-3, 0.1], rel=0.06)
    assert first[:, 0] / 2e-4 == approx(np.rint(first[:, 0] / 2e-4))
    assert (read_sensors(1) == first).all() and (read_sensors(2) != first).any()


@pytest.mark.parametrize(("kind", "passes"), [("revolute", False), ("continuous", True)])
def test_only_a_continuous_joint_has_no_stop(make_config, kind, passes):
    with Arm(make_config([Rod(Z, (0.5, 0, 0), 2.0, 50, kind)])) as arm:
        hold_torque(arm, [2.0], 1000)
        assert (arm.state[0, 0] > 2.62) == passes
        arm.stop()
        assert arm.state[1, 0] == 0


def test_a_mimic_joint_follows_its_leader_and_loads_it(make_config):
    mimic = '<child link="link2" /><mimic joint="joint1" multiplier="-1" offset="0.2"/>'
    config = make_config([ROD, ROD], edit_urdf=lambda text: text.replace('<child link="link2" />', mimic))
    assert config.robot.joints == ["joint1"]
    # A parallelogram: the outer rod keeps its angle, so it counts as a point mass at the elbow.
    assert measure_accelerations(config, [0]) == approx((GRAVITY_TORQUE + G) / (INERTIA + 0.5), rel=1e-3)
    with Arm(config) as arm:
        hold_torque(arm, [0.0], 300)
        assert arm.tool_position()[2] == approx(-0.5 * np.sin(arm.state[0, 0]), abs=1e-3)


def test_other_joints_are_locked_and_frames_weigh_nothing(make_config):
    frame = '<link name="f"/><joint name="f" type="fixed"><parent link="link2"/><child link="f"/></joint></robot>'
    config = make_config(
        [ROD, ROD], {"joints": ["joint1"]}, lambda text: text.replace("</robot>", frame), tool_link="f"
    )
    assert measure_accelerations(config, [0]) == approx(4 * G * 0.5 / (4 / 3), rel=1e-3)


def test_joints_go_by_name(make_config):
    rods = [Rod(X, (0, 0, 0.1), 3.0, 9, "prismatic", (-1, 1)), Rod(Y, (0, 0, 0.1), 1.0, 9, "prismatic", (-1, 1))]
    assert measure_accelerations(make_config(rods, {"joints": ["joint2", "joint1"]}), [1, 1]) == approx(
        [1, 0.25], rel=1e-3
    )


@pytest.mark.parametrize(
    ("pattern", "new", "cause"),
    [
        ("(?s)<inertial>.*</inertial>", "", "joint1.* no mass"),
        ('mass value="2"', 'mass value="-2"', "negative mass"),
        ('axis xyz="0 1 0"', 'axis xyz="0 0 0"', "axis.*zero length"),
        ('origin xyz="0 0 0"', 'origin xyz="0,0,0"', "not 3 numbers"),
    ],
)
def test_an_arm_that_cannot_be_simulated_is_refused(make_config, pattern, new, cause):
    with pytest.raises(InputError, match=cause):
        Arm(make_config(edit_urdf=lambda text: re.sub(pattern, new, text)))


def test_missing_meshes_make_no_noise_and_still_give_a_picture(make_config, capfd):
    mesh = '<geometry><mesh filename="package://gone/a.stl"/></geometry>'
    visuals = f"</inertial><visual>{mesh}</visual><collision>{mesh}</collision>"
    config = make_config(edit_urdf=lambda text: text.replace("</inertial>", visuals))
    assert measure_accelerations(config, [0]) > 0
    image = render_arm(config, 60, 50)
    assert image.shape == (50, 60, 3) and 0.005 < (image.min(axis=2) < 230).mean() < 0.5
    assert capfd.readouterr() == ("", "")
