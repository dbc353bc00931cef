"""`cmacrt sim`."""

from typing import Annotated

import typer

from cmacrt.cli.loop_options import FileOptions, Frozen, SchedulingOptions, load_named_config
from cmacrt.cli.options import ConfigFile, Json, Overrides, Report
from cmacrt.errors import InputError


def command(
    *,
    config: ConfigFile = "arm.yaml",
    overrides: Overrides = None,
    gui: Annotated[bool, typer.Option("--gui", help="Show the arm, in real time.")] = False,
    files: FileOptions,
    frozen: Frozen = False,
    realtime: Annotated[bool, typer.Option("--realtime", help="Pace the learning run by the clock.")] = False,
    scheduling: SchedulingOptions,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 if a tick overran its budget.")] = False,
    report: Report = None,
    as_json: Json = False,
) -> None:
    """Learn a motion on a simulated arm, and compare with PD and PD + URDF at the same gains."""
    from cmacrt.report.console import err, print_json, show_progress
    from cmacrt.report.simulate import describe_failure, describe_simulation, print_simulation
    from cmacrt.workflows.simulate import run_simulation

    if scheduling != SchedulingOptions() and not realtime:
        raise InputError("--cpu, --priority and --lock-memory are for the paced loop: add --realtime")
    settings = load_named_config(config, overrides, as_json)
    files.check_outputs(config, settings, report)
    with show_progress("Simulating in real time" if realtime else "Simulating") as advance:
        result = run_simulation(
            settings,
            load=files.load,
            save=files.save,
            record=files.record,
            learning=not frozen,
            gui=gui,
            realtime=scheduling.to_realtime() if realtime else None,
            traces=bool(report),
            progress=advance,
        )
    if report:
        from cmacrt.report.html.document import write_page
        from cmacrt.report.html.simulate import make_page

        write_page(make_page(result, config), report)
    failure = describe_failure(result, strict)
    if as_json:
        print_json(describe_simulation(result, config) | ({"error": failure} if failure else {}))
    else:
        print_simulation(result)
    if failure:
        err.print(f"cmacrt: {failure}", soft_wrap=True)
        raise typer.Exit(1)
