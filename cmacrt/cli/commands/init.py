"""`cmacrt init`."""

from pathlib import Path
from typing import Annotated

import typer

from cmacrt.cli.options import Json, Overrides


def command(
    arm: Annotated[
        str, typer.Argument(help="A URDF, xacro or MJCF file, or a shipped arm: arm, fr3, panda, ur or two_link.")
    ] = "arm",
    urdf: Annotated[str | None, typer.Option(help="A model file, in place of ARM.")] = None,
    chain: Annotated[
        str | None, typer.Option(help="Which arm of a robot that has several: its number, or part of a joint's name.")
    ] = None,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="Where to write. Default: <ARM>.yaml.")] = None,
    overrides: Overrides = None,
    force: Annotated[bool, typer.Option("--force", help="Replace a file that exists.")] = False,
    as_json: Json = False,
) -> None:
    """Write a commented config to start from, with soft gains that were checked in the simulator."""
    from cmacrt.report.console import print_json, show_progress
    from cmacrt.report.init import print_init_result
    from cmacrt.workflows.init import write_initial_config

    with show_progress("Checking the gains") as advance:
        result = write_initial_config(urdf or arm, out, overrides or (), force, chain, advance)
    (print_json if as_json else print_init_result)(result)
