"""New parameters are written into a URDF, and nothing else changes."""

import re
from dataclasses import replace

import numpy as np
import pytest

from cmacrt.errors import InputError
from cmacrt.model.batch import BatchDynamics
from cmacrt.model.spatial import from_pseudo_inertia, to_pseudo_inertia
from cmacrt.model.urdf_writer import update_urdf
from tests.model.random_urdf import make_random_urdf
from tests.model.reference import PinocchioReference
from tests.model.urdf_text import make_chain, make_joint, make_pendulum, make_robot


@pytest.mark.parametrize("seed", range(8))
def test_pinocchio_and_mujoco_read_the_new_parameters(load_robot, seed):
    rng = np.random.default_rng(seed)
    text = make_random_urdf(seed, 10)
    robot = load_robot(text, joints=load_robot(text).read_urdf().list_drivable_joints()[:4])
    model = robot.load_model()
    distortions = np.eye(4) + rng.normal(0, 0.01 if seed % 2 else 0.3, (model.body_count, 4, 4))
    pseudo_inertias = distortions @ [to_pseudo_inertia(body) for body in model.inertial_parameters] @ distortions.mT
    parameters, friction = [from_pseudo_inertia(body) for body in pseudo_inertias], rng.random(model.joint_count)
    model = replace(model, inertial_parameters=parameters, friction=friction, damping=2 * friction)
    written = load_robot(update_urdf(robot.read_urdf(), model), "new.urdf", joints=robot.joints)
    state = rng.normal(size=(3, model.joint_count))
    torque = PinocchioReference(written.urdf, robot.joints).compute_inverse_dynamics(*state)
    np.testing.assert_allclose(torque, BatchDynamics(model).compute_inverse_dynamics(*state), rtol=1e-4, atol=1e-4)
    mujoco_model = pytest.importorskip("mujoco").MjModel.from_xml_path(written.urdf)
    assert [mujoco_model.joint(name).damping[0] for name in robot.joints] == pytest.approx(2 * friction)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "latin-1"])
def test_only_the_changed_numbers_differ(load_robot, encoding):
    text = make_pendulum("<!-- é -- <mass value='1'/> -->", make_chain("tool", "arm", 1, mass=0.5, kind="fixed"))
    content = text.replace("\n", "\r\n").replace("<mass ", "<!-- kg --><mass  ").encode(encoding)
    robot = load_robot(content)
    urdf, model = robot.read_urdf(), robot.load_model()
    assert update_urdf(urdf, model) == content
    written = update_urdf(urdf, replace(model, inertial_parameters=1.2 * model.inertial_parameters))
    assert re.sub(rb'"[-\d.e ]+"', b"", written) == re.sub(rb'"[-\d.e ]+"', b"", content)
    assert re.findall(rb'mass  value="(.*?)"', written) == [b"2.5", b"0.5"]


def test_link_without_inertial_gets_one_and_inconsistent_parameters_are_refused(load_robot):
    robot = load_robot(make_robot('<link name="a" />', make_joint("j", "base", "a")))
    urdf, model = robot.read_urdf(), robot.load_model()
    expected = [[2, 0.2, 0, 0, 0.1, 0, 0.1, 0, 0, 0.1]]
    written = load_robot(update_urdf(urdf, replace(model, inertial_parameters=expected)))
    np.testing.assert_allclose(written.load_model().inertial_parameters, expected)
    with pytest.raises(InputError, match="'a' are not physically consistent"):
        update_urdf(urdf, replace(model, inertial_parameters=[[2, 0, 0, 0, 1, 0, 0.1, 0, 0, 0.1]]))
