"""Write docs/config.md from the config's schema."""

from pathlib import Path
from typing import Any

from cmacrt.config import Config
from cmacrt.config.fields import MAX_JOINTS, MAX_MAGNITUDE, Section, get_subsection, is_per_joint
from cmacrt.config.text import MAX_BYTES, MAX_DEPTH, MAX_VALUES
from cmacrt.config.write import format_flow_style
from cmacrt.model.read import MAX_BYTES as MAX_URDF_BYTES

PAGE = Path(__file__).parents[1] / "docs" / "config.md"
INTRODUCTION = f"""\
# The config

<!-- Written by scripts/write_config_docs.py from cmacrt/config/. Edit those. -->

One YAML file, or a dict of the same shape, describes the arm, the controller and the simulation. A controller
needs only this much:

```python
from cmacrt.config import load_config

config = load_config(
    {{
        "robot": {{
            "joints": ["shoulder", "elbow"],
            "min_position": -2.6,
            "max_position": 2.6,
            "max_velocity": 3,
            "max_effort": [20, 10],
        }},
        "controller": {{"rate_hz": 1000, "kp": [40, 15], "kd": [3.5, 0.8]}},
    }}
)
assert config.robot.max_velocity == [3, 3]
```

`cmacrt init` writes a file with every key and its meaning ([robot models](models.md#start-from-your-model)).

- Units are SI: rad, m, s, kg, N m and N. `1e-3` is a number.
- A **per-joint** key takes one value for all joints, or a list with one for each.
- `--set key=value` overrides a key, and the value is YAML: `--set memory.rows=4096 --set 'controller.kp=[30, 10]'`.
  A number in the key picks from a list in the file, counting from 0: `--set controller.kp.1=12`.
- A bare name that is not a file in the current directory means the shipped config of that name.
- An unknown or repeated key is an error. So are more than {MAX_JOINTS} joints, {MAX_BYTES >> 10} KiB of text, \
{MAX_VALUES:,} values
  (aliases expanded) or {MAX_DEPTH} levels, a number above {MAX_MAGNITUDE:.0e},
  and a model file over {MAX_URDF_BYTES >> 20} MiB.
"""
BOUNDS = {"minimum": "≥", "ge": "≥", "exclusiveMinimum": ">", "gt": ">", "maximum": "≤", "le": "≤"}
TYPE_NAMES = {"object": "mapping", "boolean": "true, false", "string": "text"}


def describe_type(schema: dict[str, Any], per_joint: bool) -> str:
    if "anyOf" in schema:
        return ", or ".join(describe_type(option, per_joint) for option in schema["anyOf"])
    if "enum" in schema:
        return ", ".join(f"`{choice}`" for choice in schema["enum"])
    if schema.get("type") == "array":
        count = f" of {schema['minItems']}" if schema.get("minItems", -1) == schema.get("maxItems") else ""
        return f"{'per joint' if per_joint else f'list{count}'}: {describe_type(schema.get('items', {}), False)}"
    bounds = [
        f"{sign} {schema[key]:.10g}"
        for key, sign in BOUNDS.items()
        if abs(schema.get(key, MAX_MAGNITUDE)) != MAX_MAGNITUDE
    ]
    kind = schema.get("type", "keys below")
    return " ".join([TYPE_NAMES.get(kind, kind), ", ".join(bounds)]).strip()


def format_tables(name: str, section: type[Section]) -> list[str]:
    lines = ["", f"## `{name}`", "", " ".join((section.__doc__ or "").split()), ""]
    lines += ["| key | allowed | default | meaning |", "| --- | --- | --- | --- |"]
    schemas = section.model_json_schema()["properties"]
    for key, field in section.model_fields.items():
        meaning = " ".join((field.description or "").split())
        derived = "Default:" in meaning or field.default_factory
        default = "required" if field.is_required() else "" if derived else f"`{format_flow_style(field.default)}`"
        type_text = describe_type(schemas[key], is_per_joint(section, key))
        lines.append(f"| `{key}` | {type_text} | {default} | {meaning} |")
    for key in section.model_fields:
        if inner := get_subsection(section, key):
            lines += format_tables(f"{name}.{key}", inner)
    return lines


def format_page() -> str:
    lines = [line for name in Config.model_fields for line in format_tables(name, get_subsection(Config, name))]
    return INTRODUCTION + "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(format_page(), encoding="utf-8")
