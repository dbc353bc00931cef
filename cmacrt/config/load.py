"""Load a config from a file or a dict, apply overrides, and validate it."""

import os
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from cmacrt.config.explain import explain_error
from cmacrt.config.schema import Config
from cmacrt.config.shipped import find_shipped_config, find_urdf, list_shipped_configs
from cmacrt.config.text import MAX_BYTES, MAX_DEPTH, MAX_VALUES, SIZE_LIMIT_MESSAGE, parse_yaml
from cmacrt.errors import InputError
from cmacrt.files import PathLike
from cmacrt.model.paths import PACKAGE_SCHEME, resolve_package_uri

ConfigSource = PathLike | str | Mapping[str, Any] | Config
Overrides = Iterable[str] | Mapping[str, Any] | None
PATH_KEYS = (("robot", "urdf"), ("sim", "urdf"), ("motion", "log"))  # section and key


def load_config(source: ConfigSource, overrides: Overrides = ()) -> Config:
    """Read and validate a config: a YAML file, the bare name of a shipped one, a dict or a Config.

    `overrides` are `"key.path=yaml"` strings, or a dict of dotted keys to values. Raises InputError.

    >>> load_config("arm.yaml", ["controller.rate_hz=5e2"]).controller.budget_us
    200.0
    """
    if isinstance(source, Config) and not overrides:
        return source
    label = os.fspath(source) if isinstance(source, str | os.PathLike) else "config"
    try:
        data = _read_source(source)
        apply_overrides(data, overrides)
        _resolve_paths(data, Path())
        return Config.model_validate(data)
    except ValidationError as error:
        raise InputError(f"{label}: {explain_error(error)}") from None
    except InputError as error:
        raise InputError(f"{label}: {error}") from None


def find_config(name: PathLike | str) -> Path:
    """Return the file that `load_config(name)` reads."""
    # Path.expanduser raises for an unknown user.
    return find_shipped_config(name) or Path(os.path.expanduser(name))  # noqa: PTH111


def list_named_files(config: Config) -> list[Path]:
    """Return the models and logs that `config` names."""
    urdfs = filter(None, [config.robot.urdf, config.sim.urdf])
    return [*map(find_urdf, urdfs), *map(Path, config.motion.log_paths)]


def list_config_inputs(name: PathLike | str, config: Config) -> list[Path]:
    """Return the config's file and the files that it names, which a command must not overwrite."""
    return [find_config(name), *list_named_files(config)]


def apply_overrides(data: dict[str, Any], overrides: Overrides) -> None:
    for key, value in overrides.items() if isinstance(overrides, Mapping) else map(_parse_override, overrides or ()):
        _set_dotted_key(data, key, _to_builtin_types(value))


def _read_source(source: ConfigSource) -> dict[str, Any]:
    if isinstance(source, Config):
        return source.model_dump(exclude_unset=True)
    if not isinstance(source, str | os.PathLike):
        return _normalize_sections(_to_builtin_types(source))
    path = find_config(source)
    try:
        with path.open("rb") as file:
            data = _normalize_sections(_to_builtin_types(parse_yaml(file.read(MAX_BYTES + 1))))
    except FileNotFoundError:
        names = list(list_shipped_configs())
        hint = "".join(f" Did you mean {name}?" for name in get_close_matches(path.name, names, 1, 0.7))
        raise InputError(f"no such file.{hint} The shipped configs are {', '.join(names)}") from None
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from None
    _resolve_paths(data, path.parent)
    return data


def _normalize_sections(data: Any) -> dict[str, Any]:
    """YAML reads a section whose keys are all commented out as null."""
    if not isinstance(data, dict):
        raise InputError("a config needs the sections robot and controller; `cmacrt init` writes one")
    return {key: {} if value is None else value for key, value in data.items()}


def _to_builtin_types(value: Any, depth: int = 0, counter: Iterator[int] | None = None) -> Any:
    """Return a deep copy in dicts, lists and scalars, of what may hold arrays, tuples and paths."""
    counter = counter or iter(range(MAX_VALUES))
    if next(counter, None) is None or depth > MAX_DEPTH or getattr(value, "size", 0) > MAX_VALUES:
        raise InputError(SIZE_LIMIT_MESSAGE)
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _to_builtin_types(item, depth + 1, counter) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_builtin_types(item, depth + 1, counter) for item in value]
    if isinstance(value, set | frozenset):
        raise InputError("a set has no order; give a list")
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _resolve_paths(data: dict[str, Any], directory: Path) -> None:
    for name, key in PATH_KEYS:
        if isinstance(section := data.get(name), dict) and key in section:
            section[key] = _resolve_path(f"{name}.{key}", section[key], directory)


def _resolve_path(key: str, value: Any, directory: Path) -> Any:
    """Make a path that is relative to `directory` absolute. The name of a shipped model stays a name."""
    if isinstance(value, list):
        return [_resolve_path(key, item, directory) for item in value]
    if not isinstance(value, str):
        return value
    try:
        if value.startswith(PACKAGE_SCHEME):
            return str(path.resolve()) if (path := resolve_package_uri(value, directory)) else value
        path = directory / Path(value).expanduser()
        return str(path.resolve()) if key == "motion.log" or path.exists() or not find_urdf(value).is_file() else value
    except OSError, ValueError, RuntimeError:
        raise InputError(f"{key} is {value[:80]!r}: it must be the path of a file") from None


def _parse_override(override: str) -> tuple[str, Any]:
    key, separator, text = override.partition("=")
    if not separator or not key.strip():
        raise InputError(f"cannot set {override!r}: write KEY=VALUE, as in memory.rows=4096")
    try:
        return key.strip(), parse_yaml(text)
    except InputError as error:
        raise InputError(f"cannot set {key}: {error}") from None


def _set_dotted_key(data: Any, key: str, value: Any) -> None:
    """A number in `key` is a list index, from 0."""
    parts = key.split(".")
    for depth, part in enumerate(parts):
        index: Any = part
        if isinstance(data, list) and part in map(str, range(len(data))):
            index = int(part)
        elif not isinstance(data, dict):
            content = f"a list of {len(data)}, numbered from 0" if isinstance(data, list) else "a single value"
            raise InputError(f"cannot set {key}: {'.'.join(parts[:depth])} is {content}")
        if depth == len(parts) - 1:
            data[index] = value
        elif isinstance(data, dict) and data.get(index) is None:
            data[index] = {}
        data = data[index]
