"""xacro, MJCF and `package://`."""

import numpy as np
import pytest

from cmacrt.errors import InputError
from cmacrt.model.batch import BatchDynamics
from cmacrt.model.paths import resolve_resource
from tests.model.urdf_text import make_joint, make_link, make_robot

XMLNS = 'xmlns:xacro="http://www.ros.org/wiki/xacro"'
MACRO = f"""<robot {XMLNS}><xacro:macro name="arm" params="mass">
{make_link("arm", mass="${2 * mass}")}{make_joint("shoulder", "base", "arm")}</xacro:macro></robot>"""
MAIN = make_robot(
    '<xacro:include filename="$(find parts)/macro.xacro"/><xacro:arm mass="$(arg mass)"/>', attributes=XMLNS
)
MJCF = """<mujoco><compiler angle="radian"/><option gravity="1 0 -9"/>
<default><joint range="-2 2" damping="0.3" frictionloss="0.1"/><geom size="0.03" contype="0"/></default>
<worldbody><body name="mount" pos="0 0.1 0.2" euler="0.3 0.2 0.1"><geom/>
  <body name="upper" pos="0.1 0 0" quat="1 2 3 4">
    <joint name="yaw" axis="0 0 1" pos="0.02 0 0.03" ref="0.4"/><joint name="pitch" axis="0 1 1" pos="0 0.05 0"/>
    <geom type="capsule" fromto="0 0 0 0.3 0.1 0"/>
    <body pos="0.3 0 0"><joint name="slide" type="slide" axis="1 0 0" ref="0.1" actuatorfrcrange="-7 9"/>
      <geom type="box" size="0.1 0.02 0.05" euler="1 2 3" pos="0.1 0 0"/>
      <body name="tip" pos="0.2 0 0"><joint name="follower" axis="1 1 0" ref="0.2"/><geom pos="0 0 0.1"/>
        <site name="tcp" pos="0 0.1 0.1" euler="0 1 0"/></body></body></body></body></worldbody>
<equality><joint joint1="follower" joint2="yaw" polycoef="0.1 2 0 0 0"/></equality>
<actuator><motor joint="yaw" ctrlrange="-1 1" gear="30"/>
  <position joint="pitch" kp="99" ctrlrange="-2 2" forcerange="-12 12"/><motor joint="slide"/></actuator></mujoco>"""


@pytest.fixture(autouse=True)
def clear_ros_environment(monkeypatch):
    for variable in "AMENT_PREFIX_PATH", "ROS_PACKAGE_PATH":
        monkeypatch.delenv(variable, raising=False)


def write_package(directory, name):
    directory.mkdir(parents=True)
    (directory / "package.xml").write_text(f"<package><name>{name}</name></package>")
    (directory / "macro.xacro").write_text(MACRO)
    return directory / "macro.xacro"


def test_xacro_takes_arguments_and_includes_from_the_workspace(tmp_path, load_robot):
    name = "src/app/urdf/main.urdf.xacro"
    with pytest.raises(InputError, match="cannot find the ROS package 'parts'"):
        load_robot(MAIN, name)
    include = write_package(tmp_path / "src/vendor/checkout", "parts")
    with pytest.raises(InputError, match=r"robot\.xacro_args"):
        load_robot(MAIN, name)
    robot = load_robot(MAIN, name, xacro_args={"mass": 1.5})
    assert robot.load_model().inertial_parameters[0, 0] == 3
    include.write_text(MACRO.replace("2 * mass", "4 * mass"))
    assert robot.load_model().inertial_parameters[0, 0] == 6


@pytest.mark.parametrize(
    ("variable", "directory"),
    [("AMENT_PREFIX_PATH", "opt/share/parts"), ("ROS_PACKAGE_PATH", "opt/a/b"), ("UNUSED", "parts")],
)
def test_package_uri_resolves_as_in_ros(tmp_path, monkeypatch, variable, directory):
    expected = write_package(tmp_path / directory, "parts")
    monkeypatch.setenv(variable, str(tmp_path / "opt"))
    assert resolve_resource("package://parts/macro.xacro", tmp_path / "app/robot.urdf") == expected
    assert resolve_resource("package://parts/absent.stl", tmp_path / "app/robot.urdf") is None


def test_mjcf_has_the_dynamics_that_mujoco_computes(load_robot):
    mujoco = pytest.importorskip("mujoco")
    robot = load_robot(MJCF, "arm.xml", max_velocity=1)
    assert (robot.joints, robot.max_effort, robot.max_position) == (["yaw", "pitch", "slide"], [30, 12, 7], [2, 2, 2])
    model = robot.load_model()
    assert (model.tool_frame, model.friction[0], model.damping[0]) == ("tcp", 0.1, 0.3)
    q, qd, qdd = np.random.default_rng(0).normal(size=(3, 3))
    coupling = np.vstack([np.eye(3), [2, 0, 0]])
    reference = mujoco.MjModel.from_xml_string(MJCF)
    data, torque = mujoco.MjData(reference), np.empty(4)
    data.qpos, data.qvel = [*q, 0.2 + 0.1 + 2 * (q[0] - 0.4)], coupling @ qd
    mujoco.mj_forward(reference, data)
    data.qacc = coupling @ qdd
    mujoco.mj_rne(reference, data, 1, torque)
    dynamics = BatchDynamics(model)
    np.testing.assert_allclose(dynamics.compute_inverse_dynamics(q, qd, qdd), coupling.T @ torque, atol=1e-4)
    rotation, position = dynamics.compute_tool_pose(q)
    np.testing.assert_allclose([*rotation.ravel(), *position], [*data.site_xmat[0], *data.site_xpos[0]], atol=1e-9)


def test_invalid_mjcf_is_refused_with_the_cause(load_robot):
    pytest.importorskip("mujoco")
    with pytest.raises(InputError, match=r"MuJoCo cannot load it.*absent"):
        load_robot(MJCF.replace('joint="yaw"', 'joint="absent"'), "arm.xml")
