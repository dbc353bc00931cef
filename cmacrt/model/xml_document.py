"""XML as urdfdom's parser (TinyXML-2) reads it, with the position of every tag so that it can be edited in place.

Conforming parsers refuse files that ROS loads: with undeclared namespace prefixes, `--` in a comment, a bare `&`, a
wrong encoding, or elements after the root. Here, as in TinyXML-2, namespaces and DTDs have no meaning.
"""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement

from cmacrt.errors import InputError

MAX_DEPTH = 500
_NAME = r"""[^\s<>/="'!?]++"""
_ATTRIBUTE = re.compile(rf"""\s*+({_NAME})\s*=\s*("[^"]*"|'[^']*')""")
_MARKUP = re.compile(
    r"<!--.*?-->|<!\[CDATA\[.*?]]>|<\?.*?\?>|<!(?!--|\[CDATA)[^>]*>"
    rf"|<\s*(?P<end>/?)(?P<tag>{_NAME})(?P<attributes>(?:{_ATTRIBUTE.pattern})*+)\s*(?P<empty>/?)>|(?P<invalid><)",
    re.DOTALL,
)
_REFERENCE = re.compile(r"&(?:(amp|lt|gt|quot|apos)|#(\d{1,5})|#x([0-9a-fA-F]{1,5}));")
_ENTITIES = {"amp": "&", "lt": "<", "gt": ">", "quot": '"', "apos": "'"}


class Edit(NamedTuple):
    """Replace text[start:stop]."""

    start: int
    stop: int
    replacement: str


@dataclass(frozen=True)
class XmlDocument:
    """`top` holds the top-level elements. Character data is not kept in the elements."""

    text: str
    encoding: str
    top: Element
    start_tags: Mapping[Element, re.Match[str]]

    def edit_attributes(self, element: Element, values: Mapping[str, str]) -> list[Edit]:
        """Return the edits that set these attributes of `element`. The values must need no escaping."""
        start, stop = self.start_tags[element].span("attributes")
        spans = {match[1]: match.span(2) for match in _ATTRIBUTE.finditer(self.text, start, stop)}
        return [
            Edit(*spans[name], f'"{value}"') if name in spans else Edit(stop, stop, f' {name}="{value}"')
            for name, value in values.items()
        ]

    def insert_children(self, element: Element, markup: str) -> Edit:
        """Return the edit that makes `markup` the first content of `element`, indented like its first child."""
        tag = self.start_tags[element]
        if tag["empty"]:
            return Edit(*tag.span("empty"), f">{markup}</{element.tag}")
        indentation = re.compile(r"\s*").match(self.text, tag.end())
        return Edit(tag.end(), tag.end(), (indentation[0] if indentation else "") + markup)

    def apply_edits(self, edits: Iterable[Edit]) -> bytes:
        """Return the file's bytes with `edits`, which must not overlap."""
        pieces, position = list[str](), 0
        for start, stop, replacement in sorted(edits, key=lambda edit: edit[:2]):
            pieces += self.text[position:start], replacement
            position = stop
        return "".join([*pieces, self.text[position:]]).encode(self.encoding)


def _resolve_reference(match: re.Match[str]) -> str:
    return _ENTITIES[match[1]] if match[1] else chr(int(match[2]) if match[2] else int(match[3], 16))


def parse_xml(data: bytes) -> XmlDocument:
    """Raises InputError, with the line, for XML that is not well formed."""
    encoding: str = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeError:
        text = data.decode(encoding := "latin-1")  # TinyXML-2 passes any byte through, and so does this encoding.

    def make_error(match: re.Match[str], problem: str) -> InputError:
        return InputError(f"invalid XML on line {text.count('\n', 0, match.start()) + 1}: {problem}")

    stack, start_tags = [Element("document")], {}
    for match in _MARKUP.finditer(text):
        tag = match["tag"]
        if match["invalid"]:
            raise make_error(match, f"malformed tag {text[match.start() : match.start() + 60].splitlines()[0]!r}")
        if match["end"]:
            if len(stack) == 1 or stack.pop().tag != tag:
                raise make_error(match, f"</{tag[:60]}> does not match the open element")
        elif tag:
            pairs = _ATTRIBUTE.findall(match["attributes"])
            attributes = {name: _REFERENCE.sub(_resolve_reference, value[1:-1]) for name, value in pairs}
            if len(attributes) < len(pairs):
                raise make_error(match, f"<{tag[:60]}> repeats an attribute")
            element = SubElement(stack[-1], tag, attributes)
            start_tags[element] = match
            if not match["empty"]:
                stack.append(element)
            if len(stack) > MAX_DEPTH:
                raise make_error(match, f"elements are nested more than {MAX_DEPTH} deep")
    if len(stack) > 1:
        raise make_error(start_tags[stack[-1]], f"<{stack[-1].tag[:60]}> is never closed")
    return XmlDocument(text, encoding, stack[0], start_tags)
