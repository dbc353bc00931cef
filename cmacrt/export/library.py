"""A controller as a C library: a header, a shared object, a CMake package and a state file."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from cmacrt.compiler.object_code import Target, emit_object_files, get_native_target, list_portable_targets
from cmacrt.control.controller import Controller
from cmacrt.errors import CmacrtError, InputError
from cmacrt.export.entries import prepare_entries
from cmacrt.export.sources import render_cmake_package, render_header, render_layout
from cmacrt.files import PathLike, check_outputs, replace_atomically
from cmacrt.progress import Progress, ignore_progress


@dataclass(frozen=True)
class Exported:
    name: str  # of the library and the CMake package, and the start of every symbol
    header: Path
    library: Path
    cmake_package: Path
    state: Path
    previous_state: Path | None  # the backup of a different state file that was in the directory
    joints: list[str]
    rate_hz: float
    learning: bool
    cpus: list[str]  # the kinds of CPU that it holds code for


def export_library(
    controller: Controller,
    directory: PathLike,
    cpu: str = "portable",
    inputs: tuple[PathLike, ...] = (),
    progress: Progress = ignore_progress,
    prefix: str | None = None,
) -> Exported:
    """`inputs` are files that must not be overwritten. `prefix` and `_` precede every symbol and file name."""
    targets, compiler, directory, stem = _select_targets(cpu), _find_compiler(), Path(directory), _check_prefix(prefix)
    if directory.exists() and not directory.is_dir():
        raise InputError(f"cannot export into {directory}: it is not a directory")
    directory.mkdir(parents=True, exist_ok=True)
    name, state = f"{stem}cmacrt", directory / f"{stem}state.bin"
    header, library, package = (directory / file for file in (f"{name}.h", f"lib{name}.so", f"{name}Config.cmake"))
    check_outputs([header, library, package], inputs)
    check_outputs([state])
    saved = controller.to_bytes()
    sources = {
        "cmacrt.h": render_header(controller, "cmacrt").encode(),
        "layout.h": render_layout(controller, saved, name, targets).encode(),
    }
    for index, code in enumerate(emit_object_files(prepare_entries, targets)):
        sources[f"{index}.o"] = code
        progress((index + 1) / (len(targets) + 1))
    outputs = {
        library: _link_library(compiler, sources, library.name),
        header: render_header(controller, name).encode(),
        package: render_cmake_package(name, state.name).encode(),
        state: saved,
    }
    backup = None
    if state.exists() and (previous := state.read_bytes()) != saved:  # A C loop may have learned into it.
        backup = next(path for number in count(1) if not (path := state.with_suffix(f".{number}.bin")).exists())
        outputs = {backup: previous} | outputs
    for path, content in outputs.items():
        with replace_atomically(path) as temporary:
            temporary.write_bytes(content)
    joints, rate_hz = controller.config.robot.joints, controller.config.controller.rate_hz
    cpus = [target.cpu for target in targets]
    return Exported(name, header, library, package, state, backup, joints, rate_hz, controller.learning, cpus)


def _select_targets(cpu: str) -> tuple[Target, ...]:
    """Fastest first. The library takes the first that its CPU can run."""
    portable = list_portable_targets()
    choices = {"portable": portable, "native": (get_native_target(),)} | {target.cpu: (target,) for target in portable}
    if cpu not in choices:
        raise InputError(f"--cpu is {cpu!r}, but must be one of {', '.join(choices)}")
    return choices[cpu]


def _check_prefix(prefix: str | None) -> str:
    """Returns it with its trailing underscore."""
    if prefix is None:
        return ""
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,63}", prefix):
        raise InputError(
            f"--prefix is {prefix!r:.80}, but must be at most 64 lowercase ASCII letters, digits and underscores, "
            "starting with a letter"
        )
    return f"{prefix.rstrip('_')}_"


def _find_compiler() -> list[str]:
    if sys.platform != "linux":
        raise CmacrtError("a library can be exported only on Linux: export on the robot's computer, or one like it")
    command = shlex.split(os.environ.get("CC") or "cc")
    if not (command and shutil.which(command[0])):
        raise CmacrtError(
            f"exporting needs a C compiler, and there is no {shlex.join(command)}: install gcc, or set CC"
        )
    return command


def _link_library(compiler: list[str], generated: dict[str, bytes], soname: str) -> bytes:
    # Binding at load time keeps the dynamic linker out of the first tick.
    options = ["-std=gnu11", "-O2", "-fPIC", "-shared", "-fvisibility=hidden", f"-Wl,-soname,{soname},-z,defs,-z,now"]
    with tempfile.TemporaryDirectory() as name:
        build = Path(name)
        for file_name, content in generated.items():
            (build / file_name).write_bytes(content)
        sources = [*sorted(Path(__file__).parent.glob("*.c")), *sorted(build.glob("*.o"))]
        command: list[Any] = [*compiler, *options, "-I", build, *sources, "-lm", "-o", build / soname]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if result.returncode:
            raise CmacrtError(f"{compiler[0]} could not build the library:\n{result.stderr[-2000:]}")
        return (build / soname).read_bytes()
