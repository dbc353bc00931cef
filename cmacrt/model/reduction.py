"""Reduce a URDF's tree to the RobotModel of its driven joints."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cmacrt.errors import InputError
from cmacrt.model.robot_model import BASE_INDEX, MAX_BODIES, PARAMETER_COUNT, STANDARD_GRAVITY, FloatArray, RobotModel
from cmacrt.model.spatial import make_joint_transform, transform_parameters
from cmacrt.model.urdf import MOVING_TYPES, Joint, Urdf

_TOOL_NAME = re.compile(r"tcp|tool|flange|grasp|attachment|end_?effector|(^|_)eef?(_|$)", re.IGNORECASE)


class Coupling(NamedTuple):
    """A joint's position is `multiplier * position of driver + offset`. The driver mimics no joint."""

    driver: str
    multiplier: float
    offset: float


class Attachment(NamedTuple):
    """The body (or BASE_INDEX) to which a link is rigidly attached, and the link's (4, 4) pose in its frame."""

    body: int
    transform: FloatArray


def resolve_coupling(urdf: Urdf, joint: Joint) -> Coupling:
    """Follow a chain of <mimic> elements to its end, or once around a cycle."""
    multiplier, offset, visited = 1.0, 0.0, set()
    while joint.mimics in urdf.joints and joint.name not in visited:
        visited.add(joint.name)
        if len(visited) > MAX_BODIES:
            raise InputError(f"{urdf.path}: over {MAX_BODIES} joints mimic each other in series at {joint.name!r}")
        offset += multiplier * urdf.read_number(joint.element, "mimic", "offset")
        multiplier *= urdf.read_number(joint.element, "mimic", "multiplier", 1.0)
        joint = urdf.joints[str(joint.mimics)]
    return Coupling(joint.name, multiplier, offset)


def _compute_locked_transform(urdf: Urdf, joint: Joint) -> FloatArray:
    """Return the child's pose in the parent's frame with an undriven joint at 0, clamped to its limits."""
    origin = urdf.read_origin(joint.element)
    if joint.type not in MOVING_TYPES:
        return origin
    driver, multiplier, offset = resolve_coupling(urdf, joint)
    position = multiplier * float(np.clip(0, *urdf.read_hard_range(urdf.joints[driver]))) + offset
    if position == 0:
        return origin
    return origin @ make_joint_transform(urdf.read_axis(joint), position, joint.type == "prismatic")


def attach_links(urdf: Urdf, joint_names: Sequence[str]) -> tuple[list[Joint], dict[str, Attachment]]:
    """Return the joint of each body, and the attachment of each link.

    A link whose joint is defective is left out if it neither moves with a body nor carries one.
    """
    body_joints: list[Joint] = []
    attachments = {urdf.base: Attachment(BASE_INDEX, np.eye(4))}
    errors: dict[str, InputError] = {}
    for joint in urdf.joints.values():
        try:
            is_body = joint.type in MOVING_TYPES and resolve_coupling(urdf, joint).driver in joint_names
            if joint.parent in errors:
                raise errors[joint.parent]
            if is_body:
                attachments[joint.child] = Attachment(len(body_joints), np.eye(4))
                body_joints.append(joint)
            else:
                body, transform = attachments[joint.parent]
                attachments[joint.child] = Attachment(body, transform @ _compute_locked_transform(urdf, joint))
        except InputError as error:
            is_parent_moving = joint.parent in attachments and attachments[joint.parent].body != BASE_INDEX
            if is_parent_moving or joint.name in joint_names or joint.mimics in joint_names:
                raise
            errors[joint.child] = error
    return body_joints, attachments


def find_tool_frame(urdf: Urdf, joint_names: Sequence[str]) -> str:
    """Return the link at the end of the longest driven chain, through fixed joints and joints that mimic its own.

    Where these branch, the deepest link that is named like a tool wins, so that a wrist camera does not.
    """
    driven_depths = {urdf.base: 0}
    for joint in urdf.joints.values():
        driven_depths[joint.child] = driven_depths[joint.parent] + (joint.name in joint_names)
    link = max((urdf.joints[name].child for name in reversed(joint_names)), key=driven_depths.__getitem__)
    fixed_depths, children = {link: 0}, dict[str, list[str]]()
    for joint in urdf.joints.values():
        if joint.parent in fixed_depths and (joint.type == "fixed" or joint.mimics in joint_names):
            fixed_depths[joint.child] = fixed_depths[joint.parent] + 1
            children.setdefault(joint.parent, []).append(joint.child)
    link = max(filter(_TOOL_NAME.search, reversed(fixed_depths)), key=fixed_depths.__getitem__, default=link)
    while len(children.get(link, ())) == 1:
        link = children[link][0]
    return link


def build_model(
    urdf: Urdf,
    joint_names: Sequence[str],
    tool_frame: str | None = None,
    gravity: Sequence[float] = STANDARD_GRAVITY,
) -> RobotModel:
    """Build the model whose q has the order of `joint_names`. Raises InputError."""
    drivable = urdf.list_drivable_joints()
    if unknown := [name for name in joint_names if name not in drivable]:
        raise InputError(f"{urdf.path} has no drivable joint {unknown[0]!r}; it has {', '.join(drivable)}")
    body_joints, attachments = attach_links(urdf, joint_names)
    if len(body_joints) > MAX_BODIES:
        raise InputError(f"{urdf.path}: {len(body_joints)} joints are driven or mimic one; the limit is {MAX_BODIES}")
    moving_links = {name: attachment for name, attachment in attachments.items() if attachment.body != BASE_INDEX}
    tool_frame = tool_frame or find_tool_frame(urdf, joint_names)
    if tool_frame not in moving_links:
        raise InputError(
            f"{urdf.path}: the tool frame {tool_frame!r} is not a link that the driven joints move; "
            f"those are {', '.join(moving_links)}"
        )
    parameters = np.zeros((len(body_joints), PARAMETER_COUNT))
    for name, (body, transform) in moving_links.items():
        parameters[body] += transform_parameters(transform, urdf.read_inertial(name))
    placements = np.array([attachments[j.parent].transform @ urdf.read_origin(j.element) for j in body_joints])
    couplings = [resolve_coupling(urdf, joint) for joint in body_joints]
    friction, damping = (
        np.array([urdf.read_number(urdf.joints[name].element, "dynamics", attribute) for name in joint_names])
        for attribute in ("friction", "damping")
    )
    tool = moving_links[tool_frame]
    return RobotModel(
        joint_names=tuple(joint_names),
        body_names=tuple(joint.child for joint in body_joints),
        body_joint_names=tuple(joint.name for joint in body_joints),
        parents=np.array([attachments[joint.parent].body for joint in body_joints]),
        placement_rotations=placements[:, :3, :3],
        placement_positions=placements[:, :3, 3],
        axes=np.array([urdf.read_axis(joint) for joint in body_joints]),
        is_prismatic=np.array([joint.type == "prismatic" for joint in body_joints]),
        driver_indices=np.array([joint_names.index(coupling.driver) for coupling in couplings]),
        multipliers=np.array([coupling.multiplier for coupling in couplings]),
        offsets=np.array([coupling.offset for coupling in couplings]),
        inertial_parameters=parameters,
        tool_frame=tool_frame,
        tool_body=tool.body,
        tool_rotation=tool.transform[:3, :3],
        tool_position=tool.transform[:3, 3],
        gravity=np.array(gravity, float),
        friction=friction,
        damping=damping,
    )
