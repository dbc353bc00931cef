"""`cmacrt export`."""

from pathlib import Path
from typing import Annotated

import typer

from cmacrt.cli.options import Json
from cmacrt.errors import InputError


def command(
    file: Annotated[
        Path | None, typer.Argument(metavar="FILE", help="A saved controller. Default: a new one, from --config.")
    ] = None,
    *,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The directory for the header, library and state.bin.")],
    config: Annotated[str | None, typer.Option(help="Take the limits, gains and rate from this config.")] = None,
    cpu: Annotated[
        str, typer.Option(help="portable: any CPU of this architecture. native: tuned for this one, and only for it.")
    ] = "portable",
    prefix: Annotated[
        str | None, typer.Option(metavar="NAME", help="Put NAME_ before every symbol and file name, to link two arms.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Turn a controller, saved or new, into a C library that needs no Python, and keeps learning."""
    if not (file or config):
        raise InputError("give a saved controller, or --config for one that has learned nothing yet")

    from cmacrt.control.controller import Controller
    from cmacrt.export.library import export_library
    from cmacrt.report.console import print_json, show_progress
    from cmacrt.report.export import print_exported

    with show_progress("Compiling") as advance:
        controller = Controller.load(file, config) if file else Controller.from_config(str(config))
        exported = export_library(controller, out, cpu, (file,) if file else (), advance, prefix)
    (print_json if as_json else print_exported)(exported)
