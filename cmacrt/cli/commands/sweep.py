"""`cmacrt sweep`."""

from pathlib import Path
from typing import Annotated

import typer

from cmacrt.cli.fit_options import TestLog, list_input_files, read_training_and_test
from cmacrt.cli.log_options import LogReader
from cmacrt.cli.options import Json, OptionalConfigFile, Overrides, Report
from cmacrt.errors import InputError


def command(
    logs: Annotated[
        list[Path] | None, typer.Argument(metavar="[LOG]...", help="Logs to learn from. Default: the simulated arm.")
    ] = None,
    config: OptionalConfigFile = None,
    vary: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=A,B,...", help="A config key and its values. Default: a grid over the memory's keys."
        ),
    ] = None,
    overrides: Overrides = None,
    seeds: Annotated[int, typer.Option(min=1, help="Run each point with this many motions and hashes.")] = 1,
    target_mrad: Annotated[
        float | None, typer.Option(help="Write the smallest config that tracks this well inside the budget.")
    ] = None,
    target_error: Annotated[float | None, typer.Option(help="The same on a log: an RMS torque error, in N m.")] = None,
    test: TestLog = None,
    budget_us: Annotated[float | None, typer.Option(help="The time for a tick. Default: the config's.")] = None,
    out: Annotated[Path, typer.Option("--out", "-o", help="Where that config goes.")] = Path("smallest.yaml"),
    csv: Annotated[Path, typer.Option(help="A row for each run. Runs that it holds are not repeated.")] = Path(
        "sweep.csv"
    ),
    jobs: Annotated[int | None, typer.Option(min=1, help="Runs at a time. Default: one for each core.")] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Use this Dask cluster.")] = None,
    report: Report = None,
    as_json: Json = False,
    *,
    log_reader: LogReader,
) -> None:
    """Try many configs, and find the smallest memory that is accurate enough inside the time budget."""
    if logs and target_mrad is not None:
        raise InputError("on a log the error is one of torque: give --target-error in N m, not --target-mrad")
    if not logs and (target_error is not None or test or log_reader.options):
        raise InputError("--target-error, --test and the options for reading logs need a LOG to learn from")

    from cmacrt.config import load_config
    from cmacrt.files import check_outputs
    from cmacrt.logs.log import Log
    from cmacrt.report.console import print_json, show_progress
    from cmacrt.report.logs import describe_log, print_logs
    from cmacrt.report.simulate import print_shipped_notice
    from cmacrt.report.sweep import describe_sweep, format_verdict, print_sweep
    from cmacrt.workflows.sweep import check_replaceable, sweep, write_config
    from cmacrt.workflows.sweep.on_log import OnLog

    config, target = config or (None if logs else "arm.yaml"), target_error if logs else target_mrad
    overrides = [*(overrides or ()), *([] if budget_us is None else [f"controller.budget_us={budget_us}"])]
    given = load_config(config, overrides) if config else None
    inputs = list_input_files(logs or (), test, config, given)
    check_outputs([csv, report, out if target else None], inputs)
    if target:
        check_replaceable(out)
    if config:
        print_shipped_notice(config, as_json)
    task, all_logs = None, list[Log]()
    if logs:
        training, tested, all_logs = read_training_and_test(
            log_reader, logs, test, given.robot.joints if given else None
        )
        task = OnLog(training, tested, given)
    settings = given or load_config(task.config, overrides)  # type: ignore[union-attr]
    with show_progress("Sweeping") as advance:
        result = sweep(
            settings, vary or (), task=task, seeds=seeds, target=target, csv=csv, jobs=jobs, scheduler=scheduler,
            progress=advance,
        )  # fmt: skip
    if result.best:
        write_config(result.best, out, format_verdict(result), whole=bool(given))
    if report:
        from cmacrt.report.html.document import write_page
        from cmacrt.report.html.sweep import make_page

        write_page(make_page(result, ", ".join(log.name for log in logs) if logs else str(config)), report)
    written = out if result.best else None
    if as_json:
        print_json(
            describe_sweep(result, written) | ({"logs": [describe_log(log) for log in all_logs]} if logs else {})
        )
    else:
        print_logs(all_logs)
        print_sweep(result, written)
    if result.all_refused:
        raise typer.Exit(1)
