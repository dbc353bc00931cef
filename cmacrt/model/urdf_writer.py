"""Write new inertial parameters and joint friction into a URDF, and leave the rest of its text unchanged."""

from collections.abc import Iterator, Mapping
from xml.etree.ElementTree import Element, tostring

import numpy as np
from numpy.typing import ArrayLike

from cmacrt.errors import InputError
from cmacrt.model import spatial
from cmacrt.model.reduction import attach_links, build_model
from cmacrt.model.robot_model import FloatArray, RobotModel
from cmacrt.model.urdf import INERTIA_ATTRIBUTES, Urdf
from cmacrt.model.xml_document import Edit

_CONSISTENCY_TOLERANCE = 1e-12  # on the pseudo-inertia's least eigenvalue, relative to its largest
_SCALES = (*0.5 ** np.arange(20), 0.0)
_IDENTITY_ROTATIONS = {"rpy": "0 0 0", "quat_xyzw": "0 0 0 1"}

Children = Mapping[str, dict[str, str]]  # attributes by tag


def format_numbers(values: ArrayLike) -> str:
    return " ".join(f"{value + 0.0:.15g}" for value in np.ravel(values))


def format_inertial(parameters: FloatArray) -> dict[str, dict[str, str]]:
    """Return the attributes of each child of an <inertial>, by tag."""
    mass, center, inertia = spatial.to_mass_properties(parameters)
    entries = map(format_numbers, inertia[np.tril_indices(3)])
    return {
        "origin": {"xyz": format_numbers(center)},
        "mass": {"value": format_numbers(mass)},
        "inertia": dict(zip(INERTIA_ATTRIBUTES, entries, strict=True)),
    }


def _is_consistent(parameters: FloatArray, margin: float) -> bool:
    eigenvalues = np.linalg.eigvalsh(spatial.to_pseudo_inertia(parameters))
    return bool(eigenvalues[0] >= margin * eigenvalues[-1])


def _split_body(urdf: Urdf, transforms: Mapping[str, FloatArray], parameters: FloatArray) -> dict[str, FloatArray]:
    """Return new parameters, each in its link's frame, for those links of one body that must change.

    The body's first link with mass takes the difference. If that would leave it physically inconsistent, the other
    links are halved until it does not. They are not zeroed, because MuJoCo refuses a massless link on a moving joint.
    """
    current = {link: urdf.read_inertial(link) for link in transforms}
    main_link = next((link for link in current if current[link][0] > 0), next(iter(current)))
    others = {link: values for link, values in current.items() if link != main_link and values.any()}
    other_total = sum(spatial.transform_parameters(transforms[link], values) for link, values in others.items())
    scale = next((s for s in _SCALES if _is_consistent(parameters - s * other_total, _CONSISTENCY_TOLERANCE)), 0.0)
    remainder = spatial.transform_parameters(np.linalg.inv(transforms[main_link]), parameters - scale * other_total)
    return {main_link: remainder} | {link: scale * values for link, values in others.items() if scale != 1}


def _format_children(children: Children) -> str:
    return "".join(tostring(Element(tag, attributes), "unicode") for tag, attributes in children.items())


def _edit_children(urdf: Urdf, parent: Element, children: Children) -> Iterator[Edit]:
    missing = {}
    for tag, attributes in children.items():
        if (child := parent.find(tag)) is None:
            missing[tag] = attributes
        else:
            yield from urdf.document.edit_attributes(child, attributes)
    if missing:
        yield urdf.document.insert_children(parent, _format_children(missing))


def _edit_inertial(urdf: Urdf, link: str, parameters: FloatArray) -> Iterator[Edit]:
    children, inertial = format_inertial(parameters), urdf.links[link].find("inertial")
    if inertial is None:
        yield urdf.document.insert_children(urdf.links[link], f"<inertial>{_format_children(children)}</inertial>")
        return
    if (origin := inertial.find("origin")) is not None:
        children["origin"] |= {name: value for name, value in _IDENTITY_ROTATIONS.items() if name in origin.attrib}
    yield from _edit_children(urdf, inertial, children)


def update_urdf(urdf: Urdf, model: RobotModel) -> bytes:
    """Return the URDF with the `inertial_parameters`, `friction` and `damping` of `model`.

    Only values that differ are rewritten. For a xacro or MJCF source, the result is the converted URDF.
    Raises InputError if `model` has other bodies than `urdf`, or if a changed body is not physically consistent.
    """
    nominal = build_model(urdf, model.joint_names)
    if nominal.body_joint_names != model.body_joint_names:
        raise InputError(f"{urdf.path} has the moving joints {nominal.body_joint_names}, not {model.body_joint_names}")
    attachments, edits = attach_links(urdf, model.joint_names)[1], list[Edit]()
    for body, parameters in enumerate(model.inertial_parameters):
        if np.array_equal(parameters, nominal.inertial_parameters[body]):
            continue
        if not _is_consistent(parameters, -_CONSISTENCY_TOLERANCE):
            raise InputError(f"the inertial parameters of {model.body_names[body]!r} are not physically consistent")
        transforms = {link: attachment.transform for link, attachment in attachments.items() if attachment.body == body}
        for link, link_parameters in _split_body(urdf, transforms, parameters).items():
            edits += _edit_inertial(urdf, link, link_parameters)
    for index, name in enumerate(model.joint_names):
        changed = {
            attribute: format_numbers(getattr(model, attribute)[index])
            for attribute in ("friction", "damping")
            if getattr(model, attribute)[index] != getattr(nominal, attribute)[index]
        }
        if changed:
            edits += _edit_children(urdf, urdf.joints[name].element, {"dynamics": changed})
    return urdf.document.apply_edits(edits)
