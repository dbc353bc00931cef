"""Pinocchio's model of a whole URDF, projected onto the driven joints."""

from pathlib import Path

import numpy as np
import pytest

from cmacrt.model.xml_document import parse_xml

pin = pytest.importorskip("pinocchio")


class PinocchioReference:
    """The positions of all joints are `coupling @ q + offsets`."""

    def __init__(self, path, joint_names, gravity=(0, 0, -9.81)):
        self.model = pin.buildModelFromUrdf(str(path))
        self.model.gravity.linear = np.array(gravity, float)
        self.data = self.model.createData()
        joints = parse_xml(Path(path).read_bytes()).top.findall("robot/joint")
        elements = {joint.get("name"): joint for joint in joints}

        def resolve_joint(name):
            if (mimic := elements[name].find("mimic")) is not None and mimic.get("joint") in elements:
                row = float(mimic.get("multiplier", 1)) * resolve_joint(mimic.get("joint"))
                row[-1] += float(mimic.get("offset", 0))
                return row
            row = np.array([*(name == driven for driven in joint_names), 0], float)
            joint = self.model.joints[self.model.getJointId(name)]
            if not row.any() and joint.nq == 1:
                limits = self.model.lowerPositionLimit[joint.idx_q], self.model.upperPositionLimit[joint.idx_q]
                row[-1] = np.clip(0, *limits) if limits[0] < limits[1] else 0
            return row

        rows = np.zeros((self.model.nv, len(joint_names) + 1))
        for name, joint in zip(self.model.names[1:], self.model.joints[1:], strict=True):
            if joint.nv == 1:
                rows[joint.idx_v] = resolve_joint(name)
        self.coupling, self.offsets = rows[:, :-1], rows[:, -1]

    def expand_positions(self, q):
        return pin.integrate(self.model, pin.neutral(self.model), self.coupling @ q + self.offsets)

    def compute_inverse_dynamics(self, q, qd, qdd):
        torque = pin.rnea(self.model, self.data, self.expand_positions(q), self.coupling @ qd, self.coupling @ qdd)
        return self.coupling.T @ torque

    def compute_mass_matrix(self, q):
        upper = np.triu(pin.crba(self.model, self.data, self.expand_positions(q)))
        return self.coupling.T @ (upper + np.triu(upper, 1).T) @ self.coupling

    def compute_frame(self, q, link):
        """Return the link's rotation, position and Jacobian."""
        frame, positions = self.model.getFrameId(link, pin.BODY), self.expand_positions(q)
        jacobian = pin.computeFrameJacobian(self.model, self.data, positions, frame, pin.LOCAL_WORLD_ALIGNED)
        pin.framesForwardKinematics(self.model, self.data, positions)
        pose = self.data.oMf[frame]
        return pose.rotation.copy(), pose.translation.copy(), jacobian.reshape(6, -1) @ self.coupling

    def add_body(self, link, parameters):
        frame = self.model.frames[self.model.getFrameId(link, pin.BODY)]
        self.model.appendBodyToJoint(frame.parentJoint, pin.Inertia.FromDynamicParameters(parameters), frame.placement)
