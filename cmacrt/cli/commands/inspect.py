"""`cmacrt inspect`."""

from pathlib import Path
from typing import Annotated

import typer

from cmacrt.cli.log_options import LogReader
from cmacrt.cli.options import Json


def command(
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE...", help="A saved controller or memory, a recording, or the files of a log."),
    ],
    as_json: Json = False,
    *,
    log_reader: LogReader,
) -> None:
    """Check a saved file, a recording or a log, and say what it holds."""
    from cmacrt.report.console import print_json, show_progress
    from cmacrt.report.saved import print_contents
    from cmacrt.workflows.contents import inspect_file

    with show_progress("Reading") as progress:
        facts = inspect_file(files, progress, **log_reader.options)
    (print_json if as_json else print_contents)(facts)
