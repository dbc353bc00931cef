"""Convert an MJCF file to URDF text, from the model that MuJoCo compiles."""

from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from cmacrt.errors import InputError
from cmacrt.model import spatial
from cmacrt.model.robot_model import FloatArray
from cmacrt.model.urdf import INERTIA_ATTRIBUTES
from cmacrt.model.urdf_writer import format_inertial, format_numbers

try:
    import mujoco
except ImportError:
    raise InputError("reading MJCF needs MuJoCo: pip install 'cmacrt[mjcf]'") from None

_MOVING_TYPES = {int(mujoco.mjtJoint.mjJNT_HINGE): "revolute", int(mujoco.mjtJoint.mjJNT_SLIDE): "prismatic"}


def _make_pose(position: FloatArray, wxyz: FloatArray) -> FloatArray:
    return spatial.make_transform(spatial.make_quaternion_rotation(np.roll(wxyz, -1)), position)


def _compute_max_effort(model: Any, joint: int) -> float:
    """Return the effort that the joint's actuators can apply in both directions, or infinity if none is stated."""
    efforts = []
    is_driving = (model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT) & (model.actuator_trnid[:, 0] == joint)
    for actuator in map(model.actuator, np.flatnonzero(is_driving)):
        force = np.abs(actuator.forcerange).min() if actuator.forcelimited[0] else np.inf
        is_motor = actuator.gaintype == mujoco.mjtGain.mjGAIN_FIXED and actuator.biastype == mujoco.mjtBias.mjBIAS_NONE
        if is_motor and actuator.ctrllimited[0]:
            force = min(force, np.abs(actuator.ctrlrange * actuator.gainprm[0]).min())
        efforts.append(force * abs(actuator.gear[0]))
    joint_limit = np.abs(model.jnt_actfrcrange[joint]).min() if model.jnt_actfrclimited[joint] else np.inf
    return min(sum(efforts) or np.inf, joint_limit)


class _Converter:
    def __init__(self, model: Any) -> None:
        self.model = model
        self.robot = Element("robot", name="mjcf", version="1.1")
        self.link_names = [model.body(body).name or f"body_{body}" for body in range(model.nbody)]
        self.joint_names = [model.joint(joint).name or f"joint_{joint}" for joint in range(model.njnt)]
        self.used_names = {*self.link_names, *self.joint_names}

    def make_name(self, name: str) -> str:
        while name in self.used_names:
            name += "_"
        self.used_names.add(name)
        return name

    def add_joint(self, name: str, joint_type: str, parent: str, child: str, origin: FloatArray) -> Element:
        element = SubElement(self.robot, "joint", name=name, type=joint_type)
        SubElement(element, "parent", link=parent)
        SubElement(element, "child", link=child)
        wxyz = np.empty(4)
        mujoco.mju_mat2Quat(wxyz, origin[:3, :3].ravel())
        SubElement(element, "origin", xyz=format_numbers(origin[:3, 3]), quat_xyzw=format_numbers(np.roll(wxyz, -1)))
        return element

    def add_moving_joint(self, joint: int, parent: str, child: str, origin: FloatArray) -> None:
        """`origin` is the pose of the joint's frame at its reference position."""
        model, data = self.model, self.model.joint(joint)
        joint_type, reference = _MOVING_TYPES[data.type[0]], data.qpos0[0]
        origin = origin @ spatial.make_joint_transform(data.axis, -reference, joint_type == "prismatic")
        joint_type = "continuous" if joint_type == "revolute" and not data.limited[0] else joint_type
        element = self.add_joint(self.joint_names[joint], joint_type, parent, child, origin)
        SubElement(element, "axis", xyz=format_numbers(data.axis))
        effort = np.nan_to_num(_compute_max_effort(model, joint), posinf=0)
        limits = dict(zip(("lower", "upper"), data.range * data.limited[0], strict=True), effort=effort, velocity=0)
        dynamics = {"friction": data.frictionloss, "damping": data.damping, "armature": data.armature}
        for tag, values in ("limit", limits), ("dynamics", dynamics):
            SubElement(element, tag, {name: format_numbers(value) for name, value in values.items()})
        is_coupling = (model.eq_type == mujoco.mjtEq.mjEQ_JOINT) & model.eq_active0.astype(bool)
        for equality in np.flatnonzero(is_coupling & (model.eq_obj1id == joint) & (model.eq_obj2id >= 0))[:1]:
            leader, (constant, slope) = model.eq_obj2id[equality], model.eq_data[equality, :2]
            offset = reference + constant - slope * model.joint(leader).qpos0[0]
            coupling = {"multiplier": format_numbers(slope), "offset": format_numbers(offset)}
            SubElement(element, "mimic", coupling, joint=self.joint_names[leader])

    def add_body(self, body: int) -> None:
        """A URDF joint is at its child's origin, so offset or stacked joints get massless links in between."""
        data, name = self.model.body(body), self.link_names[body]
        parent, origin = self.link_names[data.parentid[0]], _make_pose(data.pos, data.quat)
        joints = range(data.jntadr[0], data.jntadr[0] + data.jntnum[0])
        joints_to_add = [joint for joint in joints if self.model.jnt_type[joint] in _MOVING_TYPES]
        for joint in joints_to_add:
            anchor = self.model.jnt_pos[joint]
            is_at_body_origin = joint == joints_to_add[-1] and not anchor.any()
            child = name if is_at_body_origin else self.add_frame(f"{self.joint_names[joint]}_frame")
            self.add_moving_joint(joint, parent, child, origin @ spatial.make_transform(np.eye(3), anchor))
            parent, origin = child, spatial.make_transform(np.eye(3), -anchor)
        if parent != name:
            self.add_joint(self.make_name(f"{name}_mount"), "fixed", parent, name, origin)
        moments = dict(zip(("ixx", "iyy", "izz"), data.inertia, strict=True))
        principal = np.array([data.mass[0], 0, 0, 0, *(moments.get(name, 0) for name in INERTIA_ATTRIBUTES)])
        parameters = spatial.transform_parameters(_make_pose(data.ipos, data.iquat), principal)
        inertial = SubElement(SubElement(self.robot, "link", name=name), "inertial")
        inertial.extend(Element(tag, attributes) for tag, attributes in format_inertial(parameters).items())

    def add_frame(self, name: str) -> str:
        name = self.make_name(name)
        SubElement(self.robot, "link", name=name)
        return name

    def add_site(self, site: int) -> None:
        data = self.model.site(site)
        if data.name:
            name, parent = self.add_frame(data.name), self.link_names[data.bodyid[0]]
            self.add_joint(self.make_name(f"{name}_mount"), "fixed", parent, name, _make_pose(data.pos, data.quat))


def convert_mjcf(path: Path) -> str:
    """Ball and free joints are locked. Named sites become massless links, and joint equalities <mimic> elements."""
    try:
        model = mujoco.MjModel.from_xml_path(str(path))
    except ValueError as error:
        raise InputError(f"MuJoCo cannot load it: {' '.join(str(error).split())}") from None
    converter = _Converter(model)
    SubElement(SubElement(converter.robot, "mujoco"), "option", gravity=format_numbers(model.opt.gravity))
    SubElement(converter.robot, "link", name=converter.link_names[0])
    for body in range(1, model.nbody):
        converter.add_body(body)
    for site in range(model.nsite):
        converter.add_site(site)
    ElementTree.indent(converter.robot)
    return ElementTree.tostring(converter.robot, "unicode")
