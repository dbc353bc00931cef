"""Read a URDF, xacro or MJCF file as a Urdf."""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from cmacrt.errors import InputError
from cmacrt.model.urdf import Urdf, parse_urdf
from cmacrt.model.xml_document import XmlDocument, parse_xml

MAX_BYTES = 16 * 2**20


class _CacheEntry(NamedTuple):
    urdf: Urdf
    includes: dict[Path, bytes]  # the content of each included file


def read_urdf(path: Path, xacro_args: Mapping[str, str] | None = None) -> Urdf:
    """The result is cached by the content of `path` and of the files that it includes. Raises InputError."""
    key = path, _read_bytes(path), tuple((xacro_args or {}).items())
    try:
        if any(_read_bytes(include) != content for include, content in _parse_model(*key).includes.items()):
            _parse_model.cache_clear()
        return _parse_model(*key).urdf
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read the model {path}: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{path}: a model file may have at most {MAX_BYTES >> 20} MiB")
    return content


def _needs_xacro(path: Path, document: XmlDocument) -> bool:
    """A file that has stray xacro elements, but is a complete URDF as it is, is read without them, as in ROS."""
    if ".xacro" in path.suffixes:
        return True
    if not any(element.tag.startswith("xacro:") for element in document.start_tags):
        return False
    with suppress(InputError):
        urdf = parse_urdf(path, document)
        elements = [*urdf.links.values(), *(joint.element for joint in urdf.joints.values())]
        values = (value for parent in elements for child in parent.iter() for value in child.attrib.values())
        return not urdf.list_drivable_joints() or any("${" in value for value in values)
    return True


def _list_mjcf_includes(path: Path, document: XmlDocument) -> list[Path]:
    includes, documents = list[Path](), [document]
    while documents:
        for element in documents.pop().top.iter("include"):
            include = path.parent / element.get("file", "")
            if include.is_file() and include not in includes:
                includes.append(include)
                documents.append(parse_xml(_read_bytes(include)))
    return includes


@lru_cache(maxsize=8)
def _parse_model(path: Path, content: bytes, xacro_args: tuple[tuple[str, str], ...]) -> _CacheEntry:
    document, includes = parse_xml(content), list[Path]()
    if document.top.find("mujoco") is not None:
        from cmacrt.model.mjcf import convert_mjcf

        document, includes = parse_xml(convert_mjcf(path).encode()), _list_mjcf_includes(path, document)
    elif document.top.find("robot") is not None and (xacro_args or _needs_xacro(path, document)):
        from cmacrt.model.xacro_file import expand_xacro

        text, includes = expand_xacro(path, dict(xacro_args))
        document = parse_xml(text.encode())
    return _CacheEntry(parse_urdf(path, document), {include: _read_bytes(include) for include in includes})
