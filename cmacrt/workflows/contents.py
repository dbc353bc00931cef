"""What a saved file, recording or log holds. Each is read whole, as it is for use, so a damaged one is refused."""

from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from cmacrt.control import saving
from cmacrt.control.codes import Code
from cmacrt.control.diagnostics import make_fault
from cmacrt.control.stats import read_stats
from cmacrt.errors import InputError
from cmacrt.files import PathLike
from cmacrt.logs import recording
from cmacrt.logs.log import Log
from cmacrt.logs.read import Paths, list_log_files, list_paths, read_log
from cmacrt.memory import cmac
from cmacrt.progress import Progress, ignore_progress
from cmacrt.storage import file_format
from cmacrt.workflows.warm import explain_warm_start_refusal

Facts = dict[str, Any]


def inspect_file(path: Paths, progress: Progress = ignore_progress, **log_options: Any) -> Facts:
    """Plain facts by name. Every kind has `file`, `kind`, `format_version` and `file_bytes`.

    Several paths are the files of one log. `log_options` are keywords of `read_log`; with any, a recording is read as
    a log. Unless they set `check`, signals that contradict each other are a note.
    """
    paths = list_paths(path)
    is_alone = len(paths) == 1 and not log_options
    facts = None
    if saved_paths := list(filter(is_saved_file, paths)):
        if not is_alone:
            raise InputError(f"{saved_paths[0]} is not a log: inspect it alone, with no options for reading logs")
        facts = _describe_saved_file(paths[0])
    elif is_alone and recording.is_mcap(paths[0]):
        with suppress(recording.ForeignMcap):
            facts = _describe_recording(paths[0], progress)
    facts = facts or _describe_log(read_log(paths, **{"check": False, **log_options}, progress=progress))
    file_bytes = sum(file.stat().st_size for file in list_log_files(paths) if file.is_file())
    return {"file": " + ".join(map(str, paths)), "kind": facts["kind"], "file_bytes": file_bytes, **facts}


def is_saved_file(path: Path) -> bool:
    """A saved file starts with the 8-byte length of its JSON header."""
    if not path.is_file():
        return path.suffix == ".cmac"
    with path.open("rb") as file:
        return path.suffix == ".cmac" or file.read(9).endswith(b"\0\0{")


def _describe_saved_file(source: PathLike | bytes) -> Facts:
    header = file_format.read_header(source)
    facts = {"kind": header.kind, "format_version": header.version}
    if header.kind == saving.KIND:
        return facts | _describe_controller(source) | {"config": header.config}
    if header.kind == cmac.KIND:
        loaded = cmac.CMAC.load(source)
        config, stats = loaded.config, loaded.stats()
        shape = {"inputs": len(config["low"]), **{name: config[name] for name in ("outputs", "tilings", "addressing")}}
        facts |= shape | _describe_table_usage(stats)
        return facts | {"frozen": config["addressing"] == "perfect", "config": config}
    saved = file_format.load(source)
    named = {name: saved.config[name] for name in ("memory", "chosen") if name in saved.config}
    arrays = {name: list(array.shape) for name, array in saved.arrays.items()}
    return facts | named | {"arrays": arrays, "config": saved.config}


def _describe_table_usage(stats: Any) -> Facts:
    return {name: getattr(stats, name) for name in ("rows", "rows_used", "collision_rate", "bytes")}


def _describe_controller(source: PathLike | bytes) -> Facts:
    state, config, origin = saving.load_state(source)
    stats = read_stats(state, config, origin)
    gains = {name: getattr(config.controller, name) for name in ("rate_hz", "kp", "kd")}
    return {
        "joints": config.robot.joints,
        "torque": origin.torque,
        "has_gains": origin.has_gains,
        **(gains if origin.has_gains else {}),
        "addressing": config.memory.addressing,
        **_describe_table_usage(stats),
        "terms": state.learner.payloads.in_use.shape[1],
        "loads": stats.loads,
        "frozen": not state.frame.learning,
        "fault": str(make_fault(state, config)) if state.frame.code else None,
        "cannot_start": explain_warm_start_refusal("it", config if origin.has_gains else None, origin),
    }


def _describe_recording(path: PathLike, progress: Progress) -> Facts:
    file = recording.Recording(path, progress)
    header, stamps, faults = file.header, [], Counter[int]()
    for ticks in file.read_ticks():
        stamps += ticks["stamp"][[0, -1]].tolist()
        faults.update(ticks["code"][np.flatnonzero(ticks["code"])].tolist())
    if file.corruption:
        raise InputError(f"{path} is corrupted after {file.tick_count:,} ticks: {file.corruption}")
    names = {code.value: code.name.lower().replace("_", " ") for code in Code}
    return {
        "kind": "recording",
        "format_version": file.version,
        "made_by": header.made_by,
        "joints": header.joints,
        "torque": header.torque,
        "simulated": header.simulated,
        "ticks": file.tick_count,
        "duration_s": (stamps[-1] - stamps[0]) / 1e9 if stamps else 0.0,
        "dropped": file.dropped_count,
        "closed": file.is_complete,
        "fault_ticks": {names.get(code, str(code)): count for code, count in faults.items()},
        "start": _describe_initial_state(file.start),
        "config": header.config,
    }


def _describe_initial_state(saved: bytes) -> Facts:
    try:
        facts = _describe_saved_file(saved)
    except InputError as error:  # The ticks are still usable as a log.
        return {"unusable": str(error)}
    return {name: facts.get(name) for name in ("rows", "rows_used", "frozen")}


def _describe_log(log: Log) -> Facts:
    return {
        "kind": "recording" if log.recording_version else "log",
        "format_version": log.recording_version,
        "format": log.format,
        "joints": log.joints,
        "torque": log.torque.value,
        "signals": list(log.signals),
        "ticks": len(log),
        "duration_s": float(log.elapsed[-1]),
        "rate_hz": log.rate,
        "left_out": log.left_out,
        "notes": list(log.notes),
    }
