"""Resolve `package://` URIs and `$(find ...)` as a ROS workspace would, with or without a ROS installation."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from xml.etree import ElementTree

PACKAGE_SCHEME = "package://"
_MAX_DIRECTORIES = 20_000  # searched under one workspace
_IGNORE_MARKERS = {"COLCON_IGNORE", "AMENT_IGNORE", "CATKIN_IGNORE"}


def _read_package_name(directory: Path) -> str | None:
    with suppress(OSError, ValueError, LookupError, ElementTree.ParseError):
        return ElementTree.parse(directory / "package.xml").findtext("name", "").strip()
    return None


def _search_workspace(root: Path, package: str) -> Iterator[Path]:
    for directory, subdirectories, files in islice(root.walk(follow_symlinks=True), _MAX_DIRECTORIES):
        is_ignored, is_package = not _IGNORE_MARKERS.isdisjoint(files), "package.xml" in files
        if is_package and not is_ignored and _read_package_name(directory) == package:
            yield directory
        subdirectories[:] = [] if is_ignored or is_package else sorted(d for d in subdirectories if d[0] != ".")


def _read_search_path(variable: str) -> list[Path]:
    return [Path(entry) for entry in os.environ.get(variable, "").split(os.pathsep) if entry]


def _list_package_directories(package: str, start_directory: Path) -> Iterator[Path]:
    """In order of precedence: the enclosing package, the sourced workspaces, then what is near `start_directory`."""
    start_directory = start_directory.resolve()
    ancestors = [start_directory, *start_directory.parents]
    yield from (directory for directory in ancestors if _read_package_name(directory) == package)
    yield from (prefix / "share" / package for prefix in _read_search_path("AMENT_PREFIX_PATH"))
    for root in _read_search_path("ROS_PACKAGE_PATH"):
        yield from _search_workspace(root, package)
    for directory in ancestors:
        yield directory / package
        yield directory / package / "share" / package  # colcon's isolated install space
        if directory.name == "src":
            yield from _search_workspace(directory, package)
    yield from _search_workspace(start_directory / "src", package)


def find_package(package: str, start_directory: Path) -> Path | None:
    return next(filter(os.path.isdir, _list_package_directories(package, start_directory)), None)


def resolve_package_uri(uri: str, start_directory: Path) -> Path | None:
    """Return the existing file that `package://NAME/PATH` names."""
    package, _, relative_path = uri.removeprefix(PACKAGE_SCHEME).partition("/")
    paths = (directory / relative_path for directory in _list_package_directories(package, start_directory))
    return next(filter(os.path.isfile, paths), None)


def resolve_resource(filename: str, model_path: Path) -> Path | None:
    """Return the existing file that a model names, such as a mesh: a path, or a `package://` or `file://` URI."""
    if filename.startswith(PACKAGE_SCHEME) and (path := resolve_package_uri(filename, model_path.parent)):
        return path
    # Models are often copied out of their package, so try the path under each ancestor, with and without its head.
    relative_path = filename.split("://")[-1]
    tails = relative_path, relative_path.partition("/")[2]
    paths = (directory / tail for directory in model_path.resolve().parents for tail in tails)
    return next(filter(os.path.isfile, paths), None)
