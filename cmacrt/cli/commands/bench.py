"""`cmacrt bench`."""

from pathlib import Path
from typing import Annotated

import typer

from cmacrt.cli.loop_options import SchedulingOptions, load_named_config
from cmacrt.cli.options import ConfigFile, Json, Overrides


def command(
    *,
    config: ConfigFile = "arm.yaml",
    overrides: Overrides = None,
    load: Annotated[Path | None, typer.Option(help="Start from a saved controller. The file is not changed.")] = None,
    seconds: Annotated[float, typer.Option(help="How long each of the six paced runs lasts.")] = 2.0,
    scheduling: SchedulingOptions,
    as_json: Json = False,
) -> None:
    """Time a config's tick on this machine: from Python and compiled, back to back and paced, beside numpy."""
    from cmacrt.control.controller import Controller
    from cmacrt.report.bench import print_bench
    from cmacrt.report.console import print_json, show_progress
    from cmacrt.workflows.bench import run_benchmark

    settings = load_named_config(config, overrides, as_json)
    controller = Controller.load(load, settings) if load else Controller.from_config(settings)
    with show_progress("Timing") as advance:
        result = run_benchmark(controller, seconds, scheduling.to_realtime(), advance)
    (print_json if as_json else print_bench)(result)
