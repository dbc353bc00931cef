"""Format a config as commented YAML."""

import textwrap
from typing import Any

import yaml

from cmacrt.config.fields import Section, is_per_joint
from cmacrt.config.schema import Config


def format_flow_style(value: Any) -> str:
    """Format a value on one line. Strings are always quoted, so that they are read back as strings."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {format_flow_style(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(format_flow_style, value)) + "]"
    if isinstance(value, str):
        return yaml.safe_dump(value, default_style='"', allow_unicode=True, width=2**30).strip()
    if isinstance(value, float):
        return f"{value:.15g}"
    return str(value).lower().replace("none", "null")


def _format_comment(text: str | None, indent: str = "") -> list[str]:
    plain_text = " ".join((text or "").replace("`", "").split())
    return textwrap.wrap(plain_text, 110, initial_indent=f"{indent}# ", subsequent_indent=f"{indent}# ")


def _format_section(name: str, section: Section) -> list[str]:
    lines = ["", *_format_comment(type(section).__doc__), f"{name}:"]
    explicit = section.model_dump(exclude_unset=True)
    values = section.model_dump()
    for key in type(section).model_fields:
        if key.startswith("log_") and key not in explicit:
            continue
        value = explicit.get(key, values.get(key, getattr(section, key)))
        if is_per_joint(type(section), key) and value and len(set(value)) == 1:
            value = value[0]
        lines += _format_comment(type(section).model_fields[key].description, "  ")
        lines.append(f"  {'' if key in explicit else '# '}{key}: {format_flow_style(value)}")
    return lines


def format_config(config: Config, heading: str) -> str:
    """Format every key with its description. Keys that were not set are commented out."""
    lines = [
        *_format_comment(heading),
        "# A per-joint key takes one value or a list. A key that is commented out shows its default.",
    ]
    for name, section in config:
        lines += _format_section(name, section)
    return "\n".join(lines) + "\n"
