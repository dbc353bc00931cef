"""`cmacrt calibrate`."""

from typing import Annotated

import typer

from cmacrt.cli.loop_options import SessionOptions, exit_on_failure, load_named_config
from cmacrt.cli.options import ConfigFile, Json, Overrides


def command(
    *,
    config: ConfigFile,
    overrides: Overrides = None,
    session: SessionOptions,
    seconds: Annotated[float, typer.Option(help="The duration of the excitation.")] = 60.0,
    max_speed: Annotated[
        float | None, typer.Option(help="Peak joint speed, rad/s or m/s. Default: that of the config's motion.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Selects the excitation's strokes.")] = 0,
    as_json: Json = False,
) -> None:
    """Learn the arm throughout motion.home ± motion.reach, and report its frozen error on a held-out motion."""
    from cmacrt.report.calibrate import describe_calibration, print_calibration
    from cmacrt.report.console import print_json, show_progress
    from cmacrt.report.run import print_start_notice
    from cmacrt.workflows.calibrate import run_calibration

    options, settings = session.to_loop_options(), load_named_config(config, overrides, as_json)
    session.check_outputs(config, settings)
    with show_progress("Calibrating") as advance:
        result = run_calibration(
            settings,
            options,
            duration_s=seconds,
            max_speed=max_speed,
            seed=seed,
            on_start=print_start_notice,
            progress=advance,
        )
    with exit_on_failure(result.failure):
        if as_json:
            print_json(describe_calibration(result))
        else:
            print_calibration(result)
