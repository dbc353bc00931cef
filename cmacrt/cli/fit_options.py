"""Arguments that the commands which fit logs share."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cmacrt.cli.log_options import LogReader

if TYPE_CHECKING:
    from cmacrt.config import Config
    from cmacrt.files import PathLike
    from cmacrt.logs.log import Log

TrainingLogs = Annotated[list[Path], typer.Argument(metavar="LOG...", help="The logs to learn from.")]
TestLog = Annotated[
    list[Path] | None,
    typer.Option("--test", help="The log to score on; repeat it for a run in several files. Default: the last fifth."),
]
MaxRows = Annotated[int, typer.Option(help="Longer logs are thinned evenly to this many rows.")]
UrdfFile = Annotated[str | None, typer.Option("--urdf", metavar="FILE", help="The arm's model. Default: the config's.")]


def list_input_files(
    logs: Sequence[Path], test: Sequence[Path] | None, config_name: str | None, config: Config | None
) -> list[PathLike]:
    """Return the files that no output may overwrite."""
    from cmacrt.config.load import list_config_inputs
    from cmacrt.logs.read import list_log_files

    config_files = list_config_inputs(config_name, config) if config_name and config else []
    return [*(list_log_files([*logs, *(test or ())]) if logs else ()), *config_files]


def read_training_and_test(
    log_reader: LogReader, logs: Sequence[Path], test: Sequence[Path] | None, joints: Sequence[str] | None
) -> tuple[list[Log], Log | None, list[Log]]:
    """Return the training logs, the test log, and all of them."""
    training = log_reader.read_logs(logs, joints)
    tested = [log_reader.read_log(test, joints)] if test else []
    return training, next(iter(tested), None), training + tested
