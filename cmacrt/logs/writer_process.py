"""The process that copies a recorder's ring buffer to its file.

A thread would take the GIL from a Python loop, and never get it from a compiled one. A process also outlives a loop
that is killed, and finishes the file. It imports no numba, so that it starts quickly.
"""

import itertools
import mmap
import os
import pickle
import select
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from cmacrt.errors import InputError
from cmacrt.files import replace_atomically
from cmacrt.logs.log import RECORDING_HEADINGS, RECORDING_VERSION, Torque
from cmacrt.logs.recording import Header, McapWriter
from cmacrt.logs.recording_messages import Ticks
from cmacrt.logs.write import make_table, write_csv
from cmacrt.priority import drop_priority

_POLL_INTERVAL_S = 0.05
_FLUSH_INTERVAL_S = 0.25
_BATCH_TICK_COUNT = 4096
# Column prefixes, with the frame's fields. Another prefix that began with q_ or tau_ would be read as a joint's.
_CSV_VECTORS = {"q": "q", "qd": "qd", "tau": "command", "ref_q": "q_ref", "ref_qd": "qd_ref", "ref_qdd": "qdd_ref"}
_CSV_VECTORS |= {name: name for name in ("feedback", "feedforward", "learned")} | {"external": "external_torque"}
_CSV_SCALARS = ("tick", "code", "pause", "in_contact", "payload_mass", "wall_clock_ns")
_CSV_WRENCH = ("wrench_fx", "wrench_fy", "wrench_fz", "wrench_mx", "wrench_my", "wrench_mz")


@dataclass(frozen=True)
class Job:
    path: Path
    header: Header
    start: bytes | None  # the saved controller; None for a CSV
    parent_pid: int
    ring_descriptor: int
    ring_fields: dict[str, tuple[int, np.dtype, tuple[int, ...]]]  # offset, dtype and shape
    frame_dtype: np.dtype
    command_dtype: np.dtype  # of the bytes before the points


class CsvWriter:
    """It has one row for each tick, and leaves the commands out."""

    def __init__(self, file: BinaryIO, header: Header, no_ticks: Ticks) -> None:
        self._file, self._header = file, header
        self._write_rows(no_ticks, include_header=True)

    def write(self, ticks: Ticks, commands: Ticks | None = None, points: Sequence[NDArray[np.float64]] = ()) -> None:
        self._write_rows(ticks, include_header=False)

    def _write_rows(self, ticks: Ticks, include_header: bool) -> None:
        vectors = {prefix: ticks[name] for prefix, name in _CSV_VECTORS.items()}
        table = make_table(self._header.joints, ticks["stamp"] / 1e9, vectors, ticks["stamp"])
        columns = dict(zip(_CSV_WRENCH, ticks["external_wrench"].T, strict=True))
        columns |= {name: ticks[name] for name in _CSV_SCALARS}
        columns[RECORDING_HEADINGS[Torque(self._header.torque)]] = np.full(len(table), RECORDING_VERSION)
        text = BytesIO()  # polars would hide the cause of a failed write
        write_csv(text, table.with_columns(**columns), include_header)
        self._file.write(text.getbuffer())

    def flush(self) -> None:
        self._file.flush()

    def finish(self, tick_count: int, dropped_count: int) -> None:
        pass


def _split_fields(records: NDArray[Any]) -> Ticks:
    return {name: records[name] for name in records.dtype.names or ()}


def _read_ticks(job: Job, ring: dict[str, NDArray[Any]], slots: slice) -> Ticks:
    times = {"tick": ring["ticks"][slots], "stamp": ring["stamps"][slots], "wall_clock_ns": ring["wall_clocks"][slots]}
    return _split_fields(ring["frames"].view(job.frame_dtype)[slots, 0]) | times


def _read_commands(job: Job, ring: dict[str, NDArray[Any]], slots: slice) -> tuple[Ticks, list[NDArray[np.float64]]]:
    indices, data = slots.start + np.flatnonzero(ring["command_sizes"][slots]), ring["commands"]
    starts, header_size = ring["command_starts"][indices] % len(data), job.command_dtype.itemsize
    spans = list(zip(starts.tolist(), (starts + ring["command_sizes"][indices]).tolist(), strict=True))
    headers = np.frombuffer(b"".join(data[start : start + header_size].data for start, _ in spans), job.command_dtype)
    points = [data[start + header_size : stop].view(np.float64) for start, stop in spans]
    return _split_fields(headers) | {"tick": ring["ticks"][indices]}, points


def _move_previous_file(path: Path) -> Path | None:
    """Rename a non-empty `run.mcap` to the first of `run.1.mcap`, `run.2.mcap`, ... that is free."""
    target = path.resolve()
    if not target.exists() or not target.stat().st_size:
        return None
    candidates = (target.with_stem(f"{target.stem}.{number}") for number in itertools.count(1))
    return target.rename(next(candidate for candidate in candidates if not candidate.exists(follow_symlinks=False)))


def _write_recording(job: Job) -> None:
    memory = mmap.mmap(job.ring_descriptor, 0)
    ring = {name: np.ndarray(shape, dtype, memory, offset) for name, (offset, dtype, shape) in job.ring_fields.items()}
    slot_count, read_count = len(ring["ticks"]), ring["read_count"]
    with replace_atomically(job.path) as temporary:
        file, no_ticks = temporary.open("wb"), _read_ticks(job, ring, slice(0, 0))
        writer = McapWriter(file, job.header, job.start) if job.start else CsvWriter(file, job.header, no_ticks)
        writer.flush()
        previous_path = _move_previous_file(job.path)
    _send_reply(previous_path)
    flush_time, has_unflushed, is_ending = time.monotonic(), False, False
    while not is_ending:
        select.select([sys.stdin], [], [], _POLL_INTERVAL_S)  # The parent closes stdin at the end, which wakes this.
        is_ending = bool(ring["is_closing"]) or os.getppid() != job.parent_pid
        written_count = int(ring["written_count"])
        while read_count[0] < written_count:
            first = int(read_count[0]) % slot_count
            slots = slice(first, min(first + min(written_count - int(read_count[0]), _BATCH_TICK_COUNT), slot_count))
            writer.write(_read_ticks(job, ring, slots), *_read_commands(job, ring, slots))
            read_count += slots.stop - slots.start
            has_unflushed = True
        if has_unflushed and time.monotonic() - flush_time >= _FLUSH_INTERVAL_S:
            writer.flush()
            flush_time, has_unflushed = time.monotonic(), False
    writer.finish(int(read_count[0]), int(ring["dropped_count"]))
    file.flush()
    os.fsync(file.fileno())


def _send_reply(reply: Exception | Path | None) -> None:
    with suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), pickle.dumps(reply))


def main() -> None:
    """Read a Job from stdin. Reply twice, or once with an error: with the previous file's new path, and at the end."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # It ends after its parent, whose last ticks matter most.
    drop_priority()
    job = pickle.load(sys.stdin.buffer)
    try:
        _write_recording(job)
        _send_reply(None)
    except OSError as error:
        _send_reply(OSError(error.errno, error.strerror, os.fspath(job.path)))
    except InputError as error:
        _send_reply(error)
    os._exit(0)  # After a failed write, closing the file would write again.
