"""Parse YAML into built-in types, with YAML 1.2's scalars and with limits on size."""

import re
from typing import Any, ClassVar

import yaml

from cmacrt.errors import InputError

MAX_BYTES = 2**19
MAX_VALUES = 100_000
MAX_DEPTH = 16
SIZE_LIMIT_MESSAGE = f"a config may hold at most {MAX_VALUES:,} values, aliases expanded, nested {MAX_DEPTH} deep"


class _Loader(yaml.SafeLoader):
    # YAML 1.1 reads 1e-3 as text, 010 as 8 and a joint named "no" as false, so its rules are replaced below.
    yaml_implicit_resolvers: ClassVar[dict] = {}  # type: ignore[misc]


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]{0,30})",
    "float": r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+|\.inf)|\.nan",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None)


def _check_nodes(root: yaml.Node) -> None:
    """Refuse repeated keys and excessive alias expansion before the document is constructed."""
    stack, count = [(root, 0)], 0
    while stack:
        node, depth = stack.pop()
        children = node.value if isinstance(node, yaml.SequenceNode) else []
        if isinstance(node, yaml.MappingNode):
            children = [value for _, value in node.value]
            lines: dict[str, int] = {}
            for key, _ in node.value:
                line = key.start_mark.line + 1
                if not isinstance(key, yaml.ScalarNode):
                    raise InputError(f"line {line}: a key must be a name")
                if key.value in lines:
                    raise InputError(f"the key {key.value!r} is repeated, on lines {lines[key.value]} and {line}")
                lines[key.value] = line
        count += len(children)
        if count > MAX_VALUES or depth > MAX_DEPTH:
            raise InputError(SIZE_LIMIT_MESSAGE)
        stack += [(child, depth + 1) for child in children]


def parse_yaml(text: str | bytes) -> Any:
    if len(text) > MAX_BYTES:
        raise InputError(f"a config may have at most {MAX_BYTES >> 10} KiB")
    try:
        loader = _Loader(text)
        root = loader.get_single_node()
        if root is None:
            return None
        _check_nodes(root)
        return loader.construct_document(root)
    except InputError:
        raise
    except RecursionError:
        raise InputError(SIZE_LIMIT_MESSAGE) from None
    except yaml.MarkedYAMLError as error:
        location = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        hint = "; indent with spaces, not tabs" if "'\\t'" in str(error.problem) else ""
        raise InputError(f"{location}not valid YAML: {error.problem}{hint}") from None
    except yaml.reader.ReaderError as error:
        raise InputError(f"not UTF-8 text: {error.reason} at position {error.position}") from None
    except (ValueError, LookupError, AttributeError) as error:  # what PyYAML raises for `!!int x` and similar
        raise InputError(f"not valid YAML: a value does not match its tag ({error})") from None
