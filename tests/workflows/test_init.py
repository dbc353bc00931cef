import shutil
from pathlib import Path

import numpy as np
import pytest

from cmacrt.config import load_config
from cmacrt.config.shipped import find_urdf
from cmacrt.errors import InputError
from cmacrt.model.batch import BatchDynamics
from cmacrt.workflows.init import write_initial_config
from tests.model.urdf_text import make_chain, make_robot

SHORT_CHECK = ["motion.cycles=1", "motion.period_s=1"]


@pytest.fixture(autouse=True)
def change_to_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_shipped_config_is_copied_and_no_file_is_overwritten():
    shipped = load_config("two_link.yaml").model_dump()
    path = write_initial_config("two_link").path
    assert path.is_file() and load_config(path).model_dump() == shipped
    with pytest.raises(InputError, match="--force"):
        write_initial_config("two_link")
    write_initial_config("two_link", overrides=["controller.rate_hz=100"], force=True)
    assert load_config(path).controller.kd < shipped["controller"]["kd"]


@pytest.mark.parametrize("urdf", ["ur5e.urdf", "kuka_iiwa/model.urdf", "xarm/xarm6_with_gripper.urdf"])
def test_gains_are_stable_by_linear_theory_in_any_pose(urdf):
    result = write_initial_config(urdf)
    config, n, dt = load_config(result.path), len(result.joints), 1e-3
    gains = np.hstack([np.diag(config.controller.kp), np.diag(config.controller.kd)])
    poses = np.random.default_rng(7).uniform(config.robot.min_position, config.robot.max_position, (10, n))
    for mass_matrix in BatchDynamics(config.robot.load_model()).compute_mass_matrix(poses):
        transition = np.eye(n * (2 + result.delay_ticks), k=-n)  # The state is q, qd, and the delayed commands.
        transition[: 2 * n, : 2 * n] = np.kron([[1, dt], [0, 1]], np.eye(n))
        transition[: 2 * n, -n:] = np.kron([[dt * dt], [dt]], np.linalg.inv(mass_matrix))
        transition[2 * n : 3 * n, : 2 * n] = -gains
        assert np.abs(np.linalg.eigvals(transition)).max() < 1


def test_directory_can_move_with_its_urdf():
    Path("robot/configs").mkdir(parents=True)
    shutil.copy(find_urdf("two_link.urdf"), "robot/my arm.urdf")
    write_initial_config("package://robot/my arm.urdf", Path("robot/configs/a.yaml"), SHORT_CHECK)
    Path("robot").rename("moved")
    assert load_config("moved/configs/a.yaml").robot.max_effort == [20, 10]


def test_gravity_compensation_is_left_unstated_unless_given():
    path = write_initial_config("two_link.urdf", overrides=SHORT_CHECK).path
    assert "  # gravity_compensated: false\n" in path.read_text("utf-8")
    result = write_initial_config("two_link.urdf", path, [*SHORT_CHECK, "robot.gravity_compensated=false"], force=True)
    assert "gravity_compensated" in load_config(path).robot.model_fields_set
    assert "robot.gravity_compensated" not in result.assumed


def test_robot_with_two_arms_needs_a_chain():
    Path("dual.urdf").write_text(make_robot(make_chain("left", "base", 2), make_chain("right", "base", 2)))
    with pytest.raises(InputError, match="--chain"):
        write_initial_config("dual.urdf")
    result = write_initial_config("dual.urdf", overrides=SHORT_CHECK, chain="right")
    assert (load_config("dual.yaml").robot.joints, result.undriven_joints) == (["right1", "right2"], ["left1", "left2"])


def test_mjcf_gets_an_assumed_velocity_limit_and_its_armature():
    pytest.importorskip("mujoco")
    Path("arm.xml").write_text(
        '<mujoco><worldbody><body><joint name="a" axis="0 1 0" range="-90 90" armature="0.1"/>'
        '<geom size="0.05" pos="0.3 0 0"/></body></worldbody>'
        '<actuator><motor joint="a" ctrlrange="-20 20"/></actuator></mujoco>'
    )
    result = write_initial_config("arm.xml", overrides=SHORT_CHECK)
    config = load_config(result.path)
    assert config.robot.max_velocity == result.assumed["robot.max_velocity"] == [2]
    assert config.sim.rotor_inertia == [0.1] and config.robot.max_position == pytest.approx([np.pi / 2])


def test_weak_arm_gets_a_motion_within_its_effort_limits():
    robot = (config := load_config(write_initial_config("two_link.urdf", overrides=["robot.max_effort=4"]).path)).robot
    torques = BatchDynamics(robot.load_model()).compute_gravity_torque([[0, 0], config.motion.home])
    assert abs(torques[1, 0]) < 4 < abs(torques[0, 0])


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("robot.max_effort=0.3", "needs more than its max_effort"),
        ("controller.kd=99", "oscillates"),
        ("robot=3", "robot is 3"),
        ("robot.xacro_args=3", "robot.xacro_args is 3"),
        ("robot.joints=3", "robot.joints is 3"),
    ],
)
def test_no_config_is_written_after_an_error(override, cause):
    with pytest.raises(InputError, match=cause):
        write_initial_config("two_link.urdf", overrides=[override])
    assert list(Path().iterdir()) == []
