"""Reading log files of any format into `Log`s: read, clean, join, convert units and check."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict, Unpack

import numpy as np

from cmacrt.errors import InputError
from cmacrt.files import PathLike
from cmacrt.logs import options as parsers
from cmacrt.logs.clean import clean_rows
from cmacrt.logs.formats import list_data_files, read_rows, resolve_log_path
from cmacrt.logs.join import concatenate_rows, group_runs
from cmacrt.logs.log import SIGNALS, Log, Torque
from cmacrt.logs.options import NO_COLUMNS, Columns, Episodes, Factors, ReadOptions
from cmacrt.logs.rows import Rows
from cmacrt.logs.signal_check import check_derivatives, discard_zero_derivatives
from cmacrt.logs.units import apply_angle_unit, apply_torque_options, check_time_unit
from cmacrt.progress import Progress, ignore_progress

Paths = PathLike | Sequence[PathLike]


class ReadKeywords(TypedDict, total=False):
    """The keywords of `read_log` and `read_logs`. Each but the last two is a command-line option too."""

    joints: str | Sequence[str] | None
    topic: str | None
    columns: Columns | None
    episodes: Episodes | None
    rate: float | None
    time_unit: str | None
    degrees: bool | None
    torque: str | None
    torque_constants: Factors | None
    torque_scale: Factors | None
    check: bool
    signals: Sequence[str]
    progress: Progress | None


def read_log(path: Paths, **keywords: Unpack[ReadKeywords]) -> Log:
    """Read a table, ROS bag, array file or dataset as one Log. Raises InputError rather than guess.

    Args:
        path: A file or directory, or several. Files of one run are joined on time; other runs follow after a gap.
        joints: The joints to read, in this order. Where the file only numbers them, their names.
            In a string, "a=b,c=d" reads a and c, and renames them.
        topic: The topic of the joint states, where there are several.
        columns: Where each signal is, as "time=0,q=1:8,tau=8:15" or {"q": "positions", "tau": "/commands"}.
        episodes: The episodes of a dataset to read, as 3, [0, 2] or "0:10,12".
        rate: The sample rate in Hz. It replaces the file's own time.
        time_unit: Of a time column: "s", "ms", "us" or "ns".
        degrees: True for angles in degrees, and False for radians however large they are.
        torque: What the effort is: "with-gravity", "without-gravity" or "current".
        torque_constants: N m per ampere: one number, or one for each joint.
        torque_scale: A factor on the torque, such as -1: one number, or one for each joint.
        check: If False, signals that contradict each other or the model give a note, not an error.
        signals: The signals to read; by default q, qd, qdd and tau.
        progress: Called with the fraction read so far.
    """
    options = _parse_keywords(keywords)
    runs = _read_runs(path, options)
    with _prefix_errors(runs[0].source):
        rows = concatenate_rows(runs)
    runs.clear()
    return _make_log(rows, options)


def read_logs(paths: Paths, **keywords: Unpack[ReadKeywords]) -> list[Log]:
    """One Log for each run in `paths`. The keywords are those of `read_log`."""
    options = _parse_keywords(keywords)
    return [_make_log(rows, options) for rows in _read_runs(paths, options)]


def list_log_files(paths: Paths) -> list[Path]:
    """Every file that belongs to the logs at `paths`, so that no output replaces one."""
    files: list[Path] = []
    for path in map(resolve_log_path, list_paths(paths)):
        files += [*path.iterdir(), *path.glob("meta/*"), *list_data_files(path)] if path.is_dir() else [path]
    return list(dict.fromkeys(files))


def list_paths(paths: Paths) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(path) for path in paths]


def _parse_keywords(keywords: ReadKeywords) -> ReadOptions:
    if unknown := keywords.keys() - ReadKeywords.__optional_keys__:
        raise TypeError(f"read_log() got an unexpected keyword argument {min(unknown)!r}")
    joints, new_joint_names = parsers.parse_joints(keywords.get("joints"))
    ignored = {name: NO_COLUMNS for name in SIGNALS[1:] if name not in keywords.get("signals", SIGNALS)}
    return ReadOptions(
        rate=keywords.get("rate"),
        degrees=keywords.get("degrees"),
        torque=parsers.parse_torque(keywords.get("torque")),
        torque_constants=parsers.parse_factors(keywords.get("torque_constants"), "--torque-constants"),
        torque_scale=parsers.parse_factors(keywords.get("torque_scale"), "--torque-scale"),
        topic=keywords.get("topic"),
        joints=joints,
        new_joint_names=new_joint_names,
        columns=parsers.parse_columns(keywords.get("columns")) | ignored,
        time_unit=keywords.get("time_unit"),
        episodes=parsers.parse_episodes(keywords.get("episodes")),
        check=keywords.get("check", True),
        progress=keywords.get("progress") or ignore_progress,
    )


@contextmanager
def _prefix_errors(source: PathLike) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"cannot read {source}: {error}") from None
    except OSError as error:
        raise InputError(f"cannot read {source}: {error.strerror or error}") from error
    except MemoryError:
        raise InputError(
            f"cannot read {source}: out of memory. Raise the process's memory limit, or read a shorter log"
        ) from None


def _read_runs(sources: Paths, options: ReadOptions) -> list[Rows]:
    paths = list_paths(sources)
    if not paths:
        raise InputError("no log file was given")
    parts = []
    for index, path in enumerate(paths):

        def report_progress(fraction: float, index: int = index) -> None:
            options.progress((index + fraction) / len(paths))

        file_options = options.bind_file(path, paths, report_progress)
        with _prefix_errors(path):
            rows = read_rows(resolve_log_path(path), file_options)
            rows.sources, rows.applied_options = [os.fspath(path)], file_options.applied
            rows.notes = file_options.notes + rows.notes
            rows = _clean_episodes(rows, options.rate)
            if not rows.has_time_unit:  # for each file, since the join would hide one that has another unit
                check_time_unit(rows)
            parts.append(rows)
        options.unmatched.update(file_options.unmatched)
    with _prefix_errors("these files"):
        return group_runs(parts, has_joint_list=bool(options.joints))


def _clean_episodes(rows: Rows, rate: float | None) -> Rows:
    """Clean each episode by itself, since each has its own clock, and concatenate them."""
    indices, rows.episode_indices = rows.episode_indices, None
    if (
        indices is None
        or not len(indices)
        or not np.isfinite(indices).any()
        or np.nanmin(indices) == np.nanmax(indices)
    ):
        clean_rows(rows, rate)
    else:
        order = np.argsort(indices, kind="stable")[: np.isfinite(indices).sum()]
        episodes = [rows.copy_rows(part) for part in np.split(order, np.flatnonzero(np.diff(indices[order])) + 1)]
        episodes[0].left_out = rows.left_out
        episodes[0].left_out["unreadable"] += len(indices) - len(order)
        for episode in episodes:
            episode.notes = list(rows.notes)
            clean_rows(episode, rate)
        rows = concatenate_rows(episodes)
    if len(rows) < 2:
        raise InputError("it has only one row")
    return rows


def _make_log(rows: Rows, options: ReadOptions) -> Log:
    with _prefix_errors(rows.source):
        for signal, message in options.unmatched.items():
            if signal not in rows.applied_options:
                raise InputError(message)
        if len(rows) < 2:
            raise InputError("they have only one row in common")
        assert rows.time is not None
        signals: dict[str, Any] = rows.signals
        log = Log(
            rows.joints,
            rows.time,
            **signals,
            torque=rows.torque,
            stamps=rows.stamps,
            source="it",
            format=rows.format,
            left_out=dict(+rows.left_out),
            notes=(*dict.fromkeys(rows.notes), *_describe_unused_options(rows, options)),
            recording_version=rows.recording_version,
            nominal_rate=rows.nominal_rate,
            torque_advice=rows.torque_advice,
            enforce_checks=options.check,
        ).select(options.joints or rows.joints)
        log = replace(
            log, source=rows.source, joints=tuple(options.new_joint_names.get(name, name) for name in log.joints)
        )
        if not rows.has_angle_unit:
            log = apply_angle_unit(log, options.degrees)
        return apply_torque_options(check_derivatives(discard_zero_derivatives(log)), options)


def _describe_unused_options(rows: Rows, options: ReadOptions) -> Iterator[str]:
    """An option that does not apply to this log is a note, not an error, as it may be meant for another log."""
    applied, lacks_torque = rows.applied_options, "tau" not in rows.signals
    for flag, is_unused, reason in [
        ("--topic", options.topic and "topic" not in applied, "this log has no topics to choose from"),
        ("--episodes", options.episodes and "episodes" not in applied, "this log has no episodes"),
        ("--time-unit", options.time_unit and "time_unit" not in applied, "no time column of this log needs a unit"),
        (
            "--degrees" if options.degrees else "--radians",
            options.degrees is not None and rows.has_angle_unit,
            "the header states the unit",
        ),
        ("--torque", options.torque != Torque.UNKNOWN and lacks_torque, "this log has no effort"),
        ("--torque-constants", options.torque_constants and lacks_torque, "this log has no effort"),
        ("--torque-scale", options.torque_scale and lacks_torque, "this log has no effort"),
    ]:
        if is_unused:
            yield f"{flag} has no effect, as {reason}."
