"""The shipped URDFs against their makers' Denavit-Hartenberg tables."""

import numpy as np
import pytest
from scipy.spatial.transform import RigidTransform, Rotation

from cmacrt.config.robot import RobotConfig
from cmacrt.model.batch import BatchDynamics
from cmacrt.model.spatial import to_pseudo_inertia

QUARTER = np.pi / 2
FRANKA_TABLE = [  # a, d, alpha, in Craig's convention
    (0, 0.333, 0),
    (0, 0, -QUARTER),
    (0, 0.316, QUARTER),
    (0.0825, 0, QUARTER),
    (-0.0825, 0.384, -QUARTER),
    (0, 0, QUARTER),
    (0.088, 0.107, QUARTER),
]
UR5E_TABLE = [
    (0, 0.1625, 0),
    (0, 0, QUARTER),
    (-0.425, 0, 0),
    (-0.3922, 0.1333, 0),
    (0, 0.0997, QUARTER),
    (0, 0.0996, -QUARTER),
]


def load_dynamics(name):
    return BatchDynamics(RobotConfig(urdf=name).load_model())


def make_screw(axis, distance, angle):
    return RigidTransform.from_components(distance * np.eye(3)[axis], Rotation.from_rotvec(angle * np.eye(3)[axis]))


@pytest.mark.parametrize(
    ("name", "table", "angle_offsets", "tool_screw"),
    [
        ("fr3.urdf", FRANKA_TABLE, 0, (0, 0)),
        ("panda.urdf", FRANKA_TABLE, 0, (0.1034, -np.pi / 4)),
        ("ur5e.urdf", UR5E_TABLE, [np.pi, 0, 0, 0, 0, 0], (0, 0)),
        ("six_joint.urdf", UR5E_TABLE, [np.pi, -QUARTER, 0, -QUARTER, 0, 0], (0, 0)),
    ],
)
def test_tool_pose_matches_table_and_links_are_physically_consistent(name, table, angle_offsets, tool_screw):
    dynamics, q = load_dynamics(name), np.random.default_rng(0).uniform(-2, 2, len(table))
    expected = RigidTransform.identity()
    for (a, d, alpha), angle in zip(table, q + angle_offsets, strict=True):
        expected = expected * make_screw(0, a, alpha) * make_screw(2, d, angle)
    expected = expected * make_screw(2, *tool_screw)
    np.testing.assert_allclose(np.column_stack(dynamics.compute_tool_pose(q)), expected.as_matrix()[:3], atol=1e-9)
    assert all(np.linalg.eigvalsh(to_pseudo_inertia(body))[0] > 0 for body in dynamics.model.inertial_parameters)


def test_six_joint_has_the_dynamics_of_the_ur5e():
    q, qd, qdd = np.random.default_rng(0).normal(size=(3, 10, 6))
    expected = load_dynamics("ur5e.urdf").compute_inverse_dynamics(q - np.array([0, 1, 0, 1, 0, 0]) * QUARTER, qd, qdd)
    np.testing.assert_allclose(
        load_dynamics("six_joint.urdf").compute_inverse_dynamics(q, qd, qdd), expected, atol=1e-3
    )
