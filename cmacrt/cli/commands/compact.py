"""`cmacrt compact`."""

from pathlib import Path
from typing import Annotated

import typer

from cmacrt.cli.options import Json


def command(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A saved controller or CMAC.")],
    out: Annotated[Path | None, typer.Option(help="Where to write it. Default: NAME.compact.cmac.")] = None,
    as_json: Json = False,
) -> None:
    """Rebuild a learned memory into the smallest table that predicts the same: frozen, and free of collisions."""
    from cmacrt.report.console import print_json
    from cmacrt.report.saved import print_compaction
    from cmacrt.workflows.compact import compact_file

    (print_json if as_json else print_compaction)(compact_file(file, out))
