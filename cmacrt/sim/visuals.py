"""The arm's appearance: its URDF's visuals if every mesh is found, or else rods between its joints."""

from xml.etree.ElementTree import Element, SubElement

import numpy as np
from scipy.spatial.transform import Rotation

from cmacrt.model.paths import resolve_resource
from cmacrt.model.reduction import attach_links
from cmacrt.model.robot_model import RobotModel
from cmacrt.model.spatial import make_transform
from cmacrt.model.urdf import Urdf
from cmacrt.sim.body import add_origin, format_numbers
from cmacrt.sim.curves import Array

_LINK_COLOR, _JOINT_COLOR, _TOOL_COLOR = [0.78, 0.8, 0.84, 1], [0.95, 0.5, 0.12, 1], [0.15, 0.4, 0.75, 1]
_MESH_SUFFIXES = (".obj", ".stl", ".dae")  # those that pybullet reads
_DEFAULT_SIZES = {
    "mesh": {"scale": [1.0] * 3},
    "box": {"size": [0.0] * 3},
    "sphere": {"radius": [0.0]},
    "cylinder": {"radius": [0.0], "length": [0.0]},
}


def _make_visual(pose: Array, color: list[float], shape: str, **attributes: str) -> Element:
    visual, rgba = Element("visual"), format_numbers(color)
    add_origin(visual, pose[:3, :3], pose[:3, 3])
    SubElement(SubElement(visual, "geometry"), shape, attributes)
    SubElement(SubElement(visual, "material", name=rgba), "color", rgba=rgba)
    return visual


def _make_sphere(position: Array, color: list[float], radius: float) -> Element:
    return _make_visual(make_transform(np.eye(3), position), color, "sphere", radius=format_numbers(radius))


def _convert_visuals(model: RobotModel, urdf: Urdf) -> list[tuple[int, Element]]:
    """Return each of the URDF's visuals with its body, in that body's frame; none if a mesh is missing."""
    materials, visuals = {material.get("name"): material for material in urdf.materials}, []
    for link, (body, transform) in attach_links(urdf, model.joint_names)[1].items():
        for visual in urdf.links[link].findall("visual"):
            shape = visual.find("geometry/*")
            if shape is None or shape.tag not in _DEFAULT_SIZES:
                continue
            attributes = {
                name: format_numbers(urdf.read_numbers(visual, "geometry/*", name, default))
                for name, default in _DEFAULT_SIZES[shape.tag].items()
            }
            if shape.tag == "mesh":
                path = resolve_resource(shape.get("filename", ""), urdf.path)
                if path is None or path.suffix.lower() not in _MESH_SUFFIXES:
                    return []
                attributes["filename"] = str(path)
            color = _LINK_COLOR
            for material in visual.findall("material"):
                color = urdf.read_numbers(materials.get(material.get("name"), material), "color", "rgba", color)
            visuals.append((body, _make_visual(transform @ urdf.read_origin(visual), color, shape.tag, **attributes)))
    return visuals


def _make_rods(model: RobotModel, radius: float) -> list[tuple[int, Element]]:
    visuals = [(body, _make_sphere(np.zeros(3), _JOINT_COLOR, 1.4 * radius)) for body in range(model.body_count)]
    for body, span in (
        *zip(model.parents, model.placement_positions, strict=True),
        (model.tool_body, model.tool_position),
    ):
        if span.any():
            pose = make_transform(Rotation.align_vectors([span.tolist()], [[0, 0, 1]])[0].as_matrix(), span / 2)
            size = {"radius": format_numbers(radius), "length": format_numbers(np.linalg.norm(span))}
            visuals.append((body, _make_visual(pose, _LINK_COLOR, "cylinder", **size)))
    return visuals


def add_visuals(robot: Element, model: RobotModel, urdf: Urdf) -> None:
    """Add <visual> elements to `robot`, which is `make_body_urdf(model)`."""
    radius = 0.025 * max(np.linalg.norm([*model.placement_positions, model.tool_position], axis=1).sum(), 0.2)
    visuals = _convert_visuals(model, urdf) or _make_rods(model, radius)
    visuals.append((model.tool_body, _make_sphere(model.tool_position, _TOOL_COLOR, 1.1 * radius)))
    links = {link.get("name"): link for link in robot.findall("link")}
    for body, visual in visuals:
        links[str(body)].append(visual)
