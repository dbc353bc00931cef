"""Expand a xacro file with the xacro library.

It runs in a child process, because the library has global state, writes to the terminal, and sets no limit on macros.
"""

import json
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from cmacrt.errors import InputError
from cmacrt.model.paths import find_package

TIMEOUT_S = 30


def expand_xacro(path: Path, arguments: Mapping[str, str]) -> tuple[str, list[Path]]:
    """Return the URDF text, and the files that `path` includes."""
    command = [sys.executable, "-P", "-m", __name__, str(path.resolve()), json.dumps(dict(arguments))]
    try:
        process = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=TIMEOUT_S)
    except subprocess.TimeoutExpired:
        raise InputError(f"xacro did not finish within {TIMEOUT_S} s") from None
    if process.returncode:
        message = " ".join(process.stderr.decode(errors="replace").split())[-500:]
        hint = "; give arguments in robot.xacro_args" if "substitution argument" in message else ""
        raise InputError(f"xacro failed: {message}{hint}")
    text, includes = json.loads(process.stdout.splitlines()[-1])
    return text, [Path(include) for include in includes]


def _print_expansion(path: Path, arguments: dict[str, str]) -> None:
    import xacro
    from xacro import substitution_args

    def get_package_directory(package: str) -> str:
        if directory := find_package(package, path.parent):
            return str(directory)
        sys.exit(f"cannot find the ROS package {package!r}; source its workspace, or set ROS_PACKAGE_PATH")

    # The library resolves $(find) through ament, which only a sourced ROS installation has.
    substitution_args._eval_find = substitution_args._eval_dict["find"] = get_package_directory
    try:
        text = xacro.process_file(str(path), mappings=arguments).toprettyxml(indent="  ")
    except Exception as error:  # Expressions in the file can raise anything.
        sys.exit(str(error) or repr(error))
    print("\n" + json.dumps([text, xacro.all_includes]))


if __name__ == "__main__":
    _print_expansion(Path(sys.argv[1]), json.loads(sys.argv[2]))
