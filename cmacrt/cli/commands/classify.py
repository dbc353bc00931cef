"""`cmacrt classify`."""

from pathlib import Path
from typing import Annotated

import typer

from cmacrt.cli.log_options import LogReader
from cmacrt.cli.options import Json


def _parse_labelled_path(argument: str) -> tuple[str, Path]:
    """LABEL=LOG, or a log whose name is its label."""
    label, _, path = argument.partition("=")
    return (label, Path(path)) if label and path and not Path(argument).exists() else (argument, Path(argument))


def command(
    log: Annotated[Path, typer.Argument(metavar="LOG", help="The log to classify.")],
    labelled: Annotated[
        list[str], typer.Argument(metavar="LABEL=LOG...", help="A log for each tool or payload. A label can repeat.")
    ],
    doubt: Annotated[float, typer.Option(help='The cost of "don\'t know", where a wrong label costs 1.')] = 0.25,
    more_files: Annotated[
        list[Path] | None, typer.Option("--with", metavar="FILE", help="Another file of the run to classify.")
    ] = None,
    as_json: Json = False,
    *,
    log_reader: LogReader,
) -> None:
    """Say which of some labelled logs (tools or payloads) a log resembles, or "don't know"."""
    from cmacrt.report.classify import print_classification
    from cmacrt.report.console import show_progress
    from cmacrt.report.logs import print_result_with_logs
    from cmacrt.workflows.classify import classify_logs

    paths_by_label: dict[str, list[Path]] = {}
    for label, path in map(_parse_labelled_path, labelled):
        paths_by_label.setdefault(label, []).append(path)
    query = log_reader.read_log([log, *(more_files or ())])
    by_label = {label: log_reader.read_logs(paths) for label, paths in paths_by_label.items()}
    all_logs = [query, *(each for logs in by_label.values() for each in logs)]
    with show_progress("Classifying") as advance:
        result = classify_logs(query, by_label, doubt=doubt, progress=advance)
    print_result_with_logs(result, all_logs, print_classification, as_json)
