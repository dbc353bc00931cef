"""`cmacrt replay`."""

from pathlib import Path
from typing import Annotated

import typer

from cmacrt.cli.fit_options import TestLog, TrainingLogs, UrdfFile, list_input_files, read_training_and_test
from cmacrt.cli.log_options import LogReader
from cmacrt.cli.options import Json, OptionalConfigFile, Overrides, Report
from cmacrt.errors import InputError


def command(
    logs: TrainingLogs,
    config: OptionalConfigFile = None,
    overrides: Overrides = None,
    urdf: UrdfFile = None,
    test: TestLog = None,
    predictions: Annotated[Path | None, typer.Option(help="Write the torque predicted for each test row.")] = None,
    save: Annotated[Path | None, typer.Option(help="Save the memory, to start a controller warm.")] = None,
    load: Annotated[Path | None, typer.Option(help="Continue from a saved memory.")] = None,
    online: Annotated[bool, typer.Option("--online", help="Also show what one pass in time order does.")] = False,
    memory: Annotated[str, typer.Option(metavar="NAME", help="One of those that `compare` ranks.")] = "layered",
    verify: Annotated[
        bool, typer.Option("--verify", help="Run an .mcap recording again, and confirm every command.")
    ] = False,
    report: Report = None,
    as_json: Json = False,
    *,
    log_reader: LogReader,
) -> None:
    """Learn an arm's torque from its logs, and score it on held-out rows."""
    if verify:
        others = config, overrides, urdf, test, predictions, save, load, online, report, log_reader.options
        if len(logs) > 1 or memory != "layered" or any(others):
            raise InputError("--verify takes one recording and no other option: all that it needs is in the file")
        return _run_verification(logs[0], as_json)
    if overrides and not config:
        raise InputError("--set changes a config, so it needs --config")

    from cmacrt.config import load_config
    from cmacrt.files import check_outputs
    from cmacrt.report.console import print_json, show_progress
    from cmacrt.report.replay import describe_replay, print_replay
    from cmacrt.workflows.datasets import RobotDescription
    from cmacrt.workflows.layered import Layered
    from cmacrt.workflows.replay import check_replay_options, replay

    check_replay_options(memory, load, online, urdf)
    settings = load_config(config, overrides) if config else None
    robot = RobotDescription.from_options(settings, urdf)
    inputs = [*list_input_files(logs, test, config, robot.config), robot.urdf]
    check_outputs([save, predictions, report], inputs)
    check_outputs([predictions, report], [load])
    joints = Layered.load(load, settings).config.robot.joints if load else robot.list_joints()
    training, tested, _ = read_training_and_test(log_reader, logs, test, joints)
    with show_progress("Learning") as advance:
        result = replay(
            training, settings, urdf=urdf, test=tested, memory=memory, load=load, save=save, predictions=predictions,
            online=online, progress=advance,
        )  # fmt: skip
    if report:
        from cmacrt.report.html.document import write_page
        from cmacrt.report.html.replay import make_page

        write_page(make_page(result), report)
    if as_json:
        print_json(describe_replay(result))
    else:
        print_replay(result)


def _run_verification(recording: Path, as_json: bool) -> None:
    from cmacrt.report.console import err, out, print_json, show_progress
    from cmacrt.report.verify import describe_verification, format_verdict
    from cmacrt.workflows.verify import Outcome, verify_recording

    with show_progress("Verifying") as advance:
        result = verify_recording(recording, advance)
    if as_json:
        print_json(describe_verification(result))
    if not result.verified:
        err.print(f"cmacrt: {format_verdict(result)}", soft_wrap=True)
        raise typer.Exit(3 if result.outcome == Outcome.OTHER_BUILD else 1)
    if not as_json:
        out.print(format_verdict(result), soft_wrap=True)
