"""`cmacrt compare`."""

from typing import Annotated

import typer

from cmacrt.cli.fit_options import MaxRows, TestLog, TrainingLogs, list_input_files, read_training_and_test
from cmacrt.cli.log_options import LogReader
from cmacrt.cli.options import Json, OptionalConfigFile, Report


def command(
    logs: TrainingLogs,
    test: TestLog = None,
    memory: Annotated[list[str] | None, typer.Option(metavar="NAME,...", help="Only these memories.")] = None,
    budget_us: Annotated[
        float | None,
        typer.Option(help="The time for one query. Default: the config's, or a tenth of the log's period."),
    ] = None,
    max_rows: MaxRows = 50_000,
    config: OptionalConfigFile = None,
    report: Report = None,
    as_json: Json = False,
    *,
    log_reader: LogReader,
) -> None:
    """Rank every kind of memory on a log, by held-out error, size and speed."""
    from cmacrt.config import load_config
    from cmacrt.files import check_outputs
    from cmacrt.report.compare import print_comparison
    from cmacrt.report.console import show_progress
    from cmacrt.report.logs import print_result_with_logs
    from cmacrt.workflows.compare import compare_memories

    settings = load_config(config) if config else None
    check_outputs([report], list_input_files(logs, test, config, settings))
    training, tested, all_logs = read_training_and_test(
        log_reader, logs, test, settings.robot.joints if settings else None
    )
    with show_progress("Comparing") as advance:
        result = compare_memories(
            training,
            tested,
            names=[name.strip() for names in memory or () for name in names.split(",")],
            config=settings,
            budget_us=budget_us,
            max_rows=max_rows,
            progress=advance,
        )
    if report:
        from cmacrt.report.html.compare import make_page
        from cmacrt.report.html.document import write_page

        write_page(make_page(result, ", ".join(log.name for log in logs)), report)
    print_result_with_logs(result, all_logs, print_comparison, as_json)
