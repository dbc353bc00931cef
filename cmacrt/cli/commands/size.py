"""`cmacrt size`."""

from typing import Annotated

import typer

from cmacrt.cli.fit_options import MaxRows, TestLog, TrainingLogs, read_training_and_test
from cmacrt.cli.log_options import LogReader
from cmacrt.cli.options import Json, OptionalConfigFile


def command(
    logs: TrainingLogs,
    error: Annotated[float, typer.Option(help="The RMS torque error to reach, in N m.")],
    confidence: Annotated[float, typer.Option(help="The probability of reaching it.")] = 0.95,
    test: TestLog = None,
    max_rows: MaxRows = 50_000,
    config: OptionalConfigFile = None,
    as_json: Json = False,
    *,
    log_reader: LogReader,
) -> None:
    """Find the memory size and the sample count that an error needs, in theory and on this log."""
    from cmacrt.config import load_config
    from cmacrt.report.console import show_progress
    from cmacrt.report.logs import print_result_with_logs
    from cmacrt.report.size import print_sizing
    from cmacrt.workflows.size import estimate_size

    settings = load_config(config) if config else None
    training, tested, all_logs = read_training_and_test(
        log_reader, logs, test, settings.robot.joints if settings else None
    )
    with show_progress("Sizing") as advance:
        result = estimate_size(
            training, error, confidence, test=tested, config=settings, max_rows=max_rows, progress=advance
        )
    print_result_with_logs(result, all_logs, print_sizing, as_json)
