"""Kinematics and dynamics against Pinocchio."""

import numpy as np
import pytest

from cmacrt.config.shipped import find_urdf
from cmacrt.errors import InputError
from cmacrt.model.batch import BatchDynamics
from cmacrt.model.chains import list_default_joints
from cmacrt.model.dynamics import BODY_ROW, GRAVITY_ROW
from cmacrt.model.read import read_urdf
from cmacrt.model.reduction import build_model
from tests.model.random_urdf import make_random_urdf
from tests.model.reference import PinocchioReference


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * max(1, np.abs(expected).max()))


def compare_with_pinocchio(path, joint_names, rng):
    gravity = rng.normal(0, 6, 3)
    model = build_model(read_urdf(path), joint_names, gravity=gravity)
    dynamics, reference = BatchDynamics(model), PinocchioReference(path, joint_names, gravity)
    q, qd, qdd = rng.normal(0, 2, (3, model.joint_count))
    torque, gravity_torque = (reference.compute_inverse_dynamics(q, k * qd, k * qdd) for k in (1, 0))
    regressor = dynamics.compute_regressor(q, qd, qdd)
    assert_close(dynamics.compute_inverse_dynamics(q, qd, qdd), torque)
    assert_close(model.inertial_parameters.ravel() @ regressor[BODY_ROW:], torque)
    assert_close(dynamics.compute_gravity_torque(q), gravity_torque)
    assert_close(gravity @ regressor[GRAVITY_ROW:BODY_ROW], gravity_torque)
    assert_close(dynamics.compute_mass_matrix(q), reference.compute_mass_matrix(q))
    *pose, jacobian = reference.compute_frame(q, model.tool_frame)
    for actual, expected in zip(dynamics.compute_tool_pose(q), pose, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-9)
    assert_close(dynamics.compute_tool_jacobian(q), jacobian)
    payload = np.array([2, 0.1, -0.2, 0.3, 0.4, 0.01, 0.5, -0.02, 0.03, 0.6])
    reference.add_body(model.tool_frame, payload)
    assert_close(torque + payload @ regressor[:GRAVITY_ROW], reference.compute_inverse_dynamics(q, qd, qdd))


@pytest.mark.parametrize("seed", range(40))
def test_random_tree_matches_pinocchio(tmp_path, seed):
    rng, path = np.random.default_rng(seed), tmp_path / "tree.urdf"
    path.write_text(make_random_urdf(seed, 1 + seed, mimic_probability=0.2))
    drivable = rng.permutation(read_urdf(path).list_drivable_joints()).tolist()
    compare_with_pinocchio(path, drivable[: max(1, len(drivable) - seed % 4)], rng)


@pytest.mark.parametrize(
    "name",
    [
        "two_link.urdf",
        "six_joint.urdf",
        "panda.urdf",
        "fr3.urdf",
        "kuka_iiwa/model.urdf",
        "xarm/xarm6_with_gripper.urdf",
    ],
)
def test_real_urdf_matches_pinocchio(name):
    path = find_urdf(name)
    compare_with_pinocchio(path, list_default_joints(read_urdf(path)), np.random.default_rng(0))


def test_batch_equals_single_samples_and_checks_shapes():
    urdf = read_urdf(find_urdf("six_joint.urdf"))
    dynamics = BatchDynamics(build_model(urdf, urdf.list_drivable_joints()))
    states = np.random.default_rng(0).normal(size=(3, 5, 6))
    for compute, argument_count in (
        (dynamics.compute_regressor, 3),
        (dynamics.compute_inverse_dynamics, 3),
        (dynamics.compute_gravity_torque, 1),
        (dynamics.compute_tool_jacobian, 1),
        (dynamics.compute_mass_matrix, 1),
    ):
        arguments = states[:argument_count]
        np.testing.assert_array_equal(compute(*arguments), [compute(*arguments[:, i]) for i in range(5)])
        with pytest.raises(InputError, match="shape"):
            compute(*arguments[..., :5])
