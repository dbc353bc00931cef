"""Format pydantic's validation errors as sentences that name the key, its value and the requirement."""

import reprlib
from collections.abc import Iterator
from difflib import get_close_matches

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from cmacrt.config.fields import ConstraintError, Section, get_subsection
from cmacrt.config.schema import Config

_MAX_ERRORS = 8
_abbreviate = reprlib.Repr(maxstring=120, maxlist=12, maxlevel=2).repr


def list_keys(section: type[Section] = Config, prefix: str = "") -> Iterator[tuple[str, type[Section], str]]:
    """Yield each key's dotted name, its section, and its name within that section."""
    for name in section.model_fields:
        yield prefix + name, section, name
        if subsection := get_subsection(section, name):
            yield from list_keys(subsection, f"{prefix}{name}.")


def _explain_unknown_key(key: str, schema_key: str) -> str:
    parent, _, unknown = schema_key.rpartition(".")
    unknown = unknown.lower()
    siblings = [name for dotted, _, name in list_keys() if dotted.rpartition(".")[0] == parent]
    in_other_sections = [dotted for dotted, _, name in list_keys() if name == unknown]
    similar = get_close_matches(unknown, siblings, 1) or [name for name in siblings if unknown in name]
    suggestions = in_other_sections or [f"{parent}.{name}".lstrip(".") for name in similar]
    hint = f" Did you mean {suggestions[0]}?" if suggestions else ""
    return f"unknown key {_abbreviate(key)}.{hint} Allowed here: {', '.join(siblings)}"


def _format_error(error: ErrorDetails) -> str:
    key, value = ".".join(map(str, error["loc"])), error["input"]
    schema_key = ".".join(part for part in error["loc"] if isinstance(part, str))  # without list indices
    if error["type"] == "extra_forbidden":
        return _explain_unknown_key(key, schema_key)
    if error["type"] == "missing":
        fields = (section.model_fields[name] for dotted, section, name in list_keys() if dotted == schema_key)
        description = next((field.description for field in fields), None)
        return f"{key} is missing. {description or '`cmacrt init` writes a config to start from.'}"
    requirement = error["msg"].removeprefix("Value error, ").replace("Input should", "it must")
    if isinstance(cause := error.get("ctx", {}).get("error"), ConstraintError):
        key, value, requirement = cause.key, cause.value, cause.requirement
    elif error["type"] == "model_type":
        requirement = "it must be a mapping of keys to values"
    return f"{key} is {'missing' if value is ... else _abbreviate(value)}: {requirement.split(', unable to')[0]}"


def explain_error(error: ValidationError) -> str:
    # Unknown keys come first, because a misspelled key also causes a missing one.
    errors = sorted(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
    omitted = [f"and {len(errors) - _MAX_ERRORS} more"] if len(errors) > _MAX_ERRORS else []
    return "\n  ".join([*map(_format_error, errors[:_MAX_ERRORS]), *omitted])
