"""`cmacrt identify`."""

from pathlib import Path
from typing import Annotated

import typer

from cmacrt.cli.fit_options import UrdfFile, list_input_files
from cmacrt.cli.log_options import LogReader
from cmacrt.cli.options import Json, OptionalConfigFile
from cmacrt.errors import InputError


def command(
    sources: Annotated[
        list[Path], typer.Argument(metavar="LOG_OR_CONTROLLER...", help="Logs of the arm, or one saved controller.")
    ],
    urdf: UrdfFile = None,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="Write the identified URDF here.")] = None,
    config: OptionalConfigFile = None,
    as_json: Json = False,
    *,
    log_reader: LogReader,
) -> None:
    """Estimate an arm's link parameters and friction, each with its uncertainty, and write them into its URDF."""
    from cmacrt.files import check_outputs
    from cmacrt.report.console import print_json
    from cmacrt.report.identify import describe_identification, print_identification
    from cmacrt.report.logs import describe_log, print_logs
    from cmacrt.workflows.contents import is_saved_file
    from cmacrt.workflows.datasets import RobotDescription
    from cmacrt.workflows.identify import identify_from_controller, identify_from_logs

    robot, logs = RobotDescription.from_options(config, urdf), []
    check_outputs([out], [*list_input_files(sources, None, config, robot.config), robot.urdf])
    if controllers := list(filter(is_saved_file, sources)):
        if len(sources) > 1 or log_reader.options:
            raise InputError(f"{controllers[0]} is not a log: give it alone, with no options for reading logs")
        result = identify_from_controller(sources[0], robot, out)
    else:
        logs = log_reader.read_logs(sources, robot.list_joints())
        result = identify_from_logs(logs, robot, out)
    if as_json:
        print_json(describe_identification(result) | {"logs": [describe_log(log) for log in logs]})
    else:
        print_logs(logs)
        print_identification(result)
