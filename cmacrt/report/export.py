"""What an export wrote, and how to build against it."""

import shlex

from cmacrt.export.library import Exported
from cmacrt.report.console import out


def print_exported(exported: Exported) -> None:
    directory, count = exported.library.parent.absolute(), len(exported.joints)
    build = ["cc", "host.c", f"-I{directory}", f"-L{directory}", f"-l{exported.name}", f"-Wl,-rpath,{directory}"]
    lines = [
        f"Exported   {count} joint{'s' * (count > 1)} at {exported.rate_hz:g} Hz, "
        f"{'learning' if exported.learning else 'frozen'}, with code for {', '.join(exported.cpus)}",
        f"Wrote      {exported.header}, {exported.library}, {exported.cmake_package}, {exported.state}",
        f"Kept       the previous {exported.state.name}, as {backup}" if (backup := exported.previous_state) else None,
        f"Build      {shlex.join(build)}",
        f"CMake      find_package({exported.name}), with {shlex.quote(f'-DCMAKE_PREFIX_PATH={directory}')}",
    ]
    out.print("\n".join(filter(None, lines)), soft_wrap=True)
