"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object, and nothing else, on stdout.")]
ConfigFile = Annotated[str, typer.Option("--config", help="A YAML config, or the name of a shipped one.")]
OptionalConfigFile = Annotated[
    str | None, typer.Option("--config", help="A YAML config, or the name of a shipped one.")
]
Overrides = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a config key.")]
Report = Annotated[Path | None, typer.Option("--report", help="Write a self-contained HTML page.")]
