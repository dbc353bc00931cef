"""URDFs of serial arms made of solid rods."""

from collections.abc import Sequence
from dataclasses import dataclass
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np

X, Y, Z = (1, 0, 0), (0, 1, 0), (0, 0, 1)


@dataclass(frozen=True)
class Rod:
    """A joint, and the link that it moves. Vectors are in the base's axes, with every joint at 0."""

    axis: Sequence[float]
    span: Sequence[float]  # from this joint to the next, m
    mass: float  # 0: the link has no <inertial>
    max_effort: float
    type: str = "revolute"
    range: tuple[float, float] = (-2.6, 2.6)
    max_velocity: float = 3.0
    radius: float = 0.05


def _format_numbers(*values: float) -> str:
    return " ".join(f"{value + 0:.5g}" for value in values)


def _add_inertial(link: Element, rod: Rod) -> None:
    span = np.array(rod.span, float)
    axial = np.outer(span, span) / (span @ span)
    tensor = rod.mass * (rod.radius**2 / 2 * axial + (rod.radius**2 / 4 + span @ span / 12) * (np.eye(3) - axial))
    inertial = SubElement(link, "inertial")
    SubElement(inertial, "origin", xyz=_format_numbers(*span / 2))
    SubElement(inertial, "mass", value=_format_numbers(rod.mass))
    entries = {f"i{'xyz'[i]}{'xyz'[k]}": _format_numbers(tensor[i, k]) for i in range(3) for k in range(i, 3)}
    SubElement(inertial, "inertia", entries)


def make_chain_urdf(name: str, rods: Sequence[Rod], height: float = 0.15) -> str:
    robot = Element("robot", name=name)
    SubElement(robot, "link", name="link0")
    origin: Sequence[float] = (0, 0, height)
    for number, rod in enumerate(rods, 1):
        joint = SubElement(robot, "joint", name=f"joint{number}", type=rod.type)
        SubElement(joint, "parent", link=f"link{number - 1}")
        SubElement(joint, "child", link=f"link{number}")
        SubElement(joint, "origin", xyz=_format_numbers(*origin))
        SubElement(joint, "axis", xyz=_format_numbers(*rod.axis))
        limits = {"effort": rod.max_effort, "velocity": rod.max_velocity}
        if rod.type != "continuous":
            limits = {"lower": rod.range[0], "upper": rod.range[1], **limits}
        SubElement(joint, "limit", {key: _format_numbers(value) for key, value in limits.items()})
        link = SubElement(robot, "link", name=f"link{number}")
        if rod.mass:
            _add_inertial(link, rod)
        origin = rod.span
    ElementTree.indent(robot)
    return ElementTree.tostring(robot, encoding="unicode") + "\n"
