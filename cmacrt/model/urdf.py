"""The links and joints of a URDF, with urdfdom's semantics.

Numbers are parsed on demand, so that a defect in a link or joint that is not used causes no error.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from cmacrt.errors import InputError
from cmacrt.model import spatial
from cmacrt.model.robot_model import FloatArray
from cmacrt.model.xml_document import XmlDocument

MOVING_TYPES = ("revolute", "continuous", "prismatic")
INERTIA_ATTRIBUTES = ("ixx", "ixy", "iyy", "ixz", "iyz", "izz")  # in the order of the inertial parameters
_JOINT_TYPES = (*MOVING_TYPES, "fixed", "floating", "planar")
_VERSIONS = ("1.0", "1.1", "1.2")
_FIRST_VERSIONS = {
    ("origin", "quat_xyzw"): "1.1",
    ("limit", "acceleration"): "1.2",
    ("limit", "deceleration"): "1.2",
    ("limit", "jerk"): "1.2",
}


class JointLimits(NamedTuple):
    """In SI units. A limit is None where the file gives none, or gives the zeros that CAD exporters write."""

    min_position: float | None
    max_position: float | None
    max_velocity: float | None
    max_effort: float | None
    max_acceleration: float | None
    max_jerk: float | None


@dataclass(frozen=True)
class Joint:
    name: str
    type: str
    parent: str
    child: str
    mimics: str | None
    element: Element


@dataclass(frozen=True, eq=False)
class Urdf:
    """Attributes:
    path: the source file, which may be xacro or MJCF.
    document: the URDF text, after any conversion.
    robot: the <robot> element.
    base: the root link.
    joints: in depth-first order from the base.
    notes: what the file states that is ignored.
    """

    path: Path
    document: XmlDocument
    robot: Element
    version: str
    base: str
    links: dict[str, Element]
    joints: dict[str, Joint]
    notes: tuple[str, ...]

    @property
    def materials(self) -> list[Element]:
        return self.robot.findall("material")

    def list_drivable_joints(self) -> list[str]:
        return [joint.name for joint in self.joints.values() if joint.type in MOVING_TYPES and not joint.mimics]

    def _get_attribute(self, element: Element, tag: str, attribute: str) -> str | None:
        """`tag` is a path under `element`. Of repeated elements, the first counts."""
        for name in tag.split("/"):
            if (child := element.find(name)) is None:
                return None
            element = child
        return element.get(attribute) if self.version >= _FIRST_VERSIONS.get((element.tag, attribute), "") else None

    def read_numbers(self, element: Element, tag: str, attribute: str, default: Sequence[float]) -> list[float]:
        """Return the numbers of `<tag attribute="...">` under `element`: as many as `default` has."""
        text = self._get_attribute(element, tag, attribute)
        if text is None:
            return list(default)
        try:
            values = [float(word) for word in text.split()]
        except ValueError:
            values = []
        max_magnitude = math.inf if tag == "limit" else 1e30
        if len(values) != len(default) or not all(abs(value) <= max_magnitude for value in values):
            raise InputError(
                f"{self.path}: {element.tag} {element.get('name')!r} has {attribute}={text[:60]!r} in <{tag}>, "
                f"which is not {'a number' if len(default) == 1 else f'{len(default)} numbers'}"
            )
        return values

    def read_number(self, element: Element, tag: str, attribute: str, default: float = 0.0) -> float:
        return self.read_numbers(element, tag, attribute, [default])[0]

    def read_origin(self, element: Element, tag: str = "origin") -> FloatArray:
        """Return the (4, 4) transform of an <origin>."""
        if self._get_attribute(element, tag, "quat_xyzw") is None:
            rotation = spatial.make_rpy_rotation(*self.read_numbers(element, tag, "rpy", (0, 0, 0)))
        elif self._get_attribute(element, tag, "rpy") is None:
            rotation = spatial.make_quaternion_rotation(self.read_numbers(element, tag, "quat_xyzw", (0, 0, 0, 1)))
        else:
            raise InputError(f"{self.path}: {element.tag} {element.get('name')!r} has both rpy and quat_xyzw")
        return spatial.make_transform(rotation, self.read_numbers(element, tag, "xyz", (0, 0, 0)))

    def read_axis(self, joint: Joint) -> FloatArray:
        axis = np.array(self.read_numbers(joint.element, "axis", "xyz", (1, 0, 0)))
        if not (length := np.linalg.norm(axis)):
            raise InputError(f"{self.path}: the axis of joint {joint.name!r} has zero length")
        return axis / length

    def read_inertial(self, link: str) -> FloatArray:
        """Return a link's 10 inertial parameters in its own frame."""
        element = self.links[link]
        mass = self.read_number(element, "inertial/mass", "value")
        if mass < 0:
            raise InputError(f"{self.path}: link {link!r} has a negative mass, {mass:g} kg")
        inertia = [self.read_number(element, "inertial/inertia", name) for name in INERTIA_ATTRIBUTES]
        origin = self.read_origin(element, "inertial/origin")
        return spatial.transform_parameters(origin, np.array([mass, 0, 0, 0, *inertia]))

    def read_hard_range(self, joint: Joint) -> tuple[float, float]:
        """Return the position range of <limit>, which is infinite if the joint has none."""
        lower, upper = (self.read_number(joint.element, "limit", name) for name in ("lower", "upper"))
        return (lower, upper) if lower < upper and joint.type != "continuous" else (-math.inf, math.inf)

    def read_limits(self, joint: Joint) -> JointLimits:
        """The position range is narrowed to that of <safety_controller>, which ros2_control enforces."""
        lower, upper = self.read_hard_range(joint)
        soft_lower = max(lower, self.read_number(joint.element, "safety_controller", "soft_lower_limit"))
        soft_upper = min(upper, self.read_number(joint.element, "safety_controller", "soft_upper_limit"))
        if soft_lower < soft_upper:
            lower, upper = soft_lower, soft_upper
        velocity, effort, acceleration, deceleration, jerk = (
            value if (value := self.read_number(joint.element, "limit", name)) > 0 else math.inf
            for name in ("velocity", "effort", "acceleration", "deceleration", "jerk")
        )
        limits = lower, upper, velocity, effort, min(acceleration, deceleration), jerk
        return JointLimits(*(limit if math.isfinite(limit) else None for limit in limits))


def _make_joint(element: Element) -> Joint:
    def get_reference(tag: str, attribute: str) -> str:
        child = element.find(tag)
        return "" if child is None else child.get(attribute, "")

    name, joint_type = element.get("name", ""), element.get("type", "")
    if joint_type not in _JOINT_TYPES:
        raise InputError(f"joint {name!r} has the type {joint_type!r}; it must be one of {', '.join(_JOINT_TYPES)}")
    parent, child = get_reference("parent", "link"), get_reference("child", "link")
    return Joint(name, joint_type, parent, child, get_reference("mimic", "joint") or None, element)


def _index_by_name(robot: Element, tag: str) -> dict[str, Element]:
    elements = robot.findall(tag)
    for name, count in Counter(element.get("name", "") for element in elements).items():
        if count > 1:
            raise InputError(f"{count} {tag}s have the name {name!r}")
    return {element.get("name", ""): element for element in elements}


def _sort_joints(links: dict[str, Element], joints: list[Joint]) -> tuple[str, dict[str, Joint]]:
    """Return the root link, and the joints of the spanning tree in depth-first order."""
    # As in urdfdom, a link that is the child of several joints keeps the one whose name sorts last.
    parent_joints = {joint.child: joint for joint in sorted(joints, key=lambda joint: joint.name)}
    child_joints: dict[str, list[Joint]] = {name: [] for name in links}
    for joint in joints:
        for link in joint.parent, joint.child:
            if link not in links:
                raise InputError(f"joint {joint.name!r} names the link {link!r}, which is not in the file")
        if parent_joints[joint.child] is joint:
            child_joints[joint.parent].append(joint)
    roots = [name for name in links if name not in parent_joints]
    if len(roots) != 1:
        raise InputError(f"exactly one link must have no parent, but {len(roots)} have none: {roots[:5]}")
    ordered, stack = {}, child_joints[roots[0]][::-1]
    while stack:
        joint = stack.pop()
        ordered[joint.name] = joint
        stack += child_joints[joint.child][::-1]
    if detached := [joint.name for joint in parent_joints.values() if joint.name not in ordered]:
        raise InputError(f"the joints {detached[:5]} form a loop that is not connected to {roots[0]!r}")
    return roots[0], ordered


def _list_ignored_content(robot: Element, version: str, loop_joints: list[str]) -> Iterator[str]:
    for (tag, attribute), first_version in _FIRST_VERSIONS.items():
        if version < first_version and robot.find(f".//{tag}[@{attribute}]") is not None:
            yield f'{attribute} is ignored, as in ROS, without <robot version="{first_version}">.'
    if any(element.tag.startswith("xacro:") for element in robot.iter()):
        yield "xacro elements are ignored, as in ROS. To expand them, give the file the extension .xacro."
    if loop_joints:
        yield f"Joints that close a kinematic loop are ignored: {', '.join(loop_joints)}."


def parse_urdf(path: Path, document: XmlDocument) -> Urdf:
    """Raises InputError, whose message does not name `path`."""
    robot = document.top.find("robot")
    if robot is None:
        found = f"its root element is <{document.top[0].tag[:60]}>" if len(document.top) else "it has no XML element"
        raise InputError(f"not a URDF, xacro or MJCF file: {found}, where <robot> or <mujoco> is expected")
    version = robot.get("version", "").strip() or _VERSIONS[0]
    if version not in _VERSIONS:
        raise InputError(f"the URDF version is {version[:60]!r}; the supported versions are {', '.join(_VERSIONS)}")
    links = _index_by_name(robot, "link")
    if not links:
        raise InputError("<robot> has no <link>; if this file only defines macros, give the one that calls them")
    joints = [_make_joint(element) for element in _index_by_name(robot, "joint").values()]
    base, tree = _sort_joints(links, joints)
    notes = _list_ignored_content(robot, version, [joint.name for joint in joints if joint.name not in tree])
    return Urdf(path, document, robot, version, base, links, tree, tuple(notes))
