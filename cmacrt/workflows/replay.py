"""`replay`: read logs, fit and score a memory, and write the results."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from cmacrt.config import Config, ConfigSource
from cmacrt.errors import InputError
from cmacrt.files import PathLike, check_outputs
from cmacrt.logs.log import Log
from cmacrt.logs.read import list_log_files, read_log, read_logs
from cmacrt.logs.write import write_table
from cmacrt.memory.offline.tuning import select_stratified_rows
from cmacrt.progress import Progress, ignore_progress
from cmacrt.workflows.datasets import (
    DEFAULT_MAX_ROWS,
    RobotDescription,
    select_training_rows,
    split_logs,
)
from cmacrt.workflows.layered import Layered
from cmacrt.workflows.log_fit import LogFit, Replay
from cmacrt.workflows.memories import LAYERED, make_memory
from cmacrt.workflows.novelty import compute_novel_fraction
from cmacrt.workflows.warm import explain_warm_start_refusal

Source = Log | PathLike


def replay(
    logs: Source | Sequence[Source],
    config: ConfigSource | None = None,
    *,
    urdf: PathLike | None = None,
    test: Source | None = None,
    memory: str = LAYERED,
    load: PathLike | None = None,
    save: PathLike | None = None,
    predictions: PathLike | None = None,
    online: bool = False,
    novelty: bool = True,
    settings: Mapping[str, Any] | None = None,
    progress: Progress = ignore_progress,
) -> Replay:
    """Learn `logs`, and score the frozen memory on `test`, or else on their last fifth.

    Args:
        logs: one or several, each a Log or a file that `read_log` reads with no options.
        config: sets the joints, scales and layers. Without one, the logs do.
        urdf: the arm's model, in place of the config's `robot.urdf`.
        memory: "layered" is the controller's; `cmacrt compare` lists the others.
        load: a saved memory to continue from.
        save: where to write the memory. `cannot_start` in the result says if no controller would accept it.
        predictions: where to write `time, tau_<joint>...` for each test row, as CSV or Parquet.
        online: also score one pass in time order.
        novelty: also compute the fraction of `test` that is unlike the logs.
        settings: keywords for the memory's constructor, such as `rows` and `resolution`.
    """
    sources = [logs] if isinstance(logs, Log | str | os.PathLike) else list(logs)
    paths = [source.source if isinstance(source, Log) else source for source in [*sources, test] if source is not None]
    robot = RobotDescription.from_options(config, urdf)
    inputs = [*list_log_files(paths), robot.urdf]
    check_outputs([save], inputs)  # It may be the file of `load`, to continue learning.
    check_outputs([predictions], [*inputs, load, save])
    check_replay_options(memory, load, online, urdf)
    loaded = Layered.load(load, robot.config) if load else None
    joints = loaded.config.robot.joints if loaded else robot.list_joints()
    training_logs = _read_sources(sources, joints)
    test_log = test if isinstance(test, Log | None) else read_log(test, joints=joints)
    model = (loaded and loaded.origin.model) or robot.load_model(training_logs[0])
    model = model if model and model.has_inertials else None
    training, tested = split_logs(training_logs, test_log, joints, model)

    log_fit = LogFit(robot, model, training, tested, memory, load, loaded, settings or {})
    result = log_fit.fit_and_score(
        (*training_logs, *([] if test_log is None else [test_log])),
        held_out=test is None,
        progress=lambda done: progress(done * (0.6 if online else 0.95)),
    )
    if online:
        log_fit.score_online(result)
    if save:
        result.saved, result.cannot_start = save, _save_memory(result, save, robot.config)
    if predictions:
        write_table(predictions, training.joints, tested.time, {"tau": result.predicted}, tested.stamps)
        result.predictions = predictions
    if novelty and test is not None:
        test_x = tested[select_stratified_rows(len(tested), DEFAULT_MAX_ROWS)].x
        result.novel_share = compute_novel_fraction(select_training_rows(training, DEFAULT_MAX_ROWS)[0], test_x)
    progress(1.0)
    return result


def _read_sources(sources: Sequence[Source], joints: Sequence[str] | None) -> list[Log]:
    """Return the Logs among `sources`, and then the runs in its files."""
    logs = [source for source in sources if isinstance(source, Log)]
    paths = [source for source in sources if not isinstance(source, Log)]
    if not sources:
        raise InputError("no log to learn from")
    return logs + (read_logs(paths, joints=joints) if paths else [])


def check_replay_options(memory: str, load: PathLike | None, online: bool, urdf: PathLike | None) -> None:
    if memory != LAYERED:
        make_memory(memory)
        if load or online:
            raise InputError(f"{'--load' if load else '--online'} works with the {LAYERED} memory alone, not {memory}")
    if load and urdf:
        raise InputError(f"--urdf cannot be combined with --load: {load} keeps the model that it was made with")


def _save_memory(result: Replay, path: PathLike, config: Config | None) -> str | None:
    """Returns why the file cannot start a controller, if it cannot."""
    if result.memory != LAYERED:
        result.learner.save(path)
        return f"{path} cannot start a controller: the tick runs the {LAYERED} memory alone"
    result.learner.save(path, result.torque.value)
    origin = Layered.load(path, config).origin  # Loading converts the kind of torque where it can.
    return explain_warm_start_refusal(os.fspath(path), config, origin)
