"""Recording every tick of a controller."""

import atexit
import ctypes
import errno
import logging
import mmap
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np

from cmacrt.compiler.arena import Block, list_fields
from cmacrt.compiler.jit import hash_sources
from cmacrt.compiler.system import get_host_cpu_name
from cmacrt.control import tick
from cmacrt.control.controller import Controller
from cmacrt.control.ring_buffer import RingBuffer
from cmacrt.control.tick import State
from cmacrt.errors import InputError
from cmacrt.files import PathLike, check_outputs
from cmacrt.logs.recording import Header
from cmacrt.logs.writer_process import Job

_DEFAULT_SLOT_COUNT, _MAX_SLOT_COUNT = 2**15, 2**22  # The default is 33 s at 1 kHz.
_COMMAND_BYTES_PER_SLOT = 256
_WRITER_SCRIPT = "import sys; sys.path[:] = sys.argv[1:]; from cmacrt.logs.writer_process import main; main()"
_open_recorders: set[Recorder] = set()


class Recorder:
    """Records every tick of `controller` from now until `close`, whether Python or compiled code calls it.

    Construct it between ticks, and before the loop has to keep time: it takes a few tenths of a second to start.

    Args:
        path: ends in .mcap, which also holds the config, the starting memory and the commands, or in .csv.
        simulated: count the stamps from 0 instead of from 1970, and wait for the disk instead of dropping a tick.
        buffer: the number of ticks that can wait for the disk.

    Attributes:
        previous_path: the new name of the file that was at `path`, or None if there was none.

    >>> with Recorder(controller := Controller.from_config("two_link.yaml"), getfixture("tmp_path") / "a.mcap") as r:
    ...     tau = controller.step(*np.zeros((5, 2)))
    >>> r.ticks, r.dropped
    (1, 0)
    """

    def __init__(
        self, controller: Controller, path: PathLike, *, simulated: bool = False, buffer: int = _DEFAULT_SLOT_COUNT
    ) -> None:
        self.path, self._state = Path(path), controller.state
        check_recordable(path)
        if self._state.recorder:
            raise InputError("this controller is being recorded already: close that recorder first")
        if not (isinstance(buffer, int) and 1 <= buffer <= _MAX_SLOT_COUNT):
            raise InputError(f"buffer must be a whole number of ticks from 1 to {_MAX_SLOT_COUNT:,}, not {buffer!r}")
        start = controller.to_bytes() if self.path.suffix.lower() == ".mcap" else None
        with _create_memory_file() if sys.platform == "linux" else tempfile.TemporaryFile() as file:
            self._process = _start_writer(file.fileno())
            try:
                self._ring = ring = _create_ring(file.fileno(), buffer, self._state, simulated)
                job = Job(
                    path=self.path,
                    header=_make_header(controller, simulated),
                    start=start,
                    parent_pid=os.getpid(),
                    ring_descriptor=file.fileno(),
                    ring_fields={field.name: (field.start, field.dtype, field.shape) for field in list_fields(ring)},
                    frame_dtype=make_record_dtype(self._state.frame, self._state.frame.arena.size),
                    command_dtype=make_record_dtype(self._state.commands, ring.command_header_size),
                )
                with suppress(BrokenPipeError):
                    pickle.dump(job, self._process.stdin)
                    self._process.stdin.flush()
                self.previous_path = self._receive_reply()
            except BaseException:
                with self._process:
                    self._process.kill()
                raise
        if self.previous_path:
            logging.getLogger("cmacrt").warning("%s existed, and is now %s", path, self.previous_path.name)
        _open_recorders.add(self)
        self._state.recorder = ring.arena.ctypes.data

    @property
    def ticks(self) -> int:
        """The number of ticks that are in the file or queued for it."""
        return self._ring.written_count

    @property
    def dropped(self) -> int:
        """The number of ticks that were left out because the buffer was full."""
        return self._ring.dropped_count

    def close(self) -> None:
        """Stop recording, and finish the file. Raises OSError if it could not all be written."""
        if self in _open_recorders:
            self._detach()
            self._ring.is_closing = 1
            with self._process:
                self._process.stdin.close()
                self._receive_reply()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: Any, *_: Any) -> None:
        with suppress(*[OSError] * bool(exception_type)):  # A write error must not hide a fault.
            self.close()

    def _detach(self) -> None:
        self._state.recorder = 0
        _open_recorders.discard(self)

    def _receive_reply(self) -> Path | None:
        try:
            reply = pickle.load(self._process.stdout)
        except EOFError:
            reply = OSError(errno.EPIPE, "the process that writes this recording has ended", os.fspath(self.path))
        if isinstance(reply, Exception):
            raise reply
        return reply


def check_recordable(path: PathLike) -> None:
    if Path(path).suffix.lower() not in (".mcap", ".csv"):
        raise InputError(f"cannot record to {path}: its name must end in .mcap or .csv")
    check_outputs([path])


def get_build_id() -> str:
    """What a command's last bit depends on besides the state: the tick's source, its compiler and the processor."""
    return f"tick {hash_sources(Path(tick.__file__))}, numba {version('numba')}, {get_host_cpu_name()}"


def make_record_dtype(block: Block, size: int) -> np.dtype:
    """A structured dtype for the first `size` bytes of `block`. Fields of inner blocks have their own names."""
    fields = [field for field in list_fields(block) if field.stop <= size]
    return np.dtype(
        {
            "names": [field.name.rpartition(".")[2] for field in fields],
            "formats": [(field.dtype, field.shape) for field in fields],
            "offsets": [field.start for field in fields],
            "itemsize": size,
        }
    )


def _make_header(controller: Controller, simulated: bool) -> Header:
    return Header(
        joints=list(controller.config.robot.joints),
        torque=controller.origin.torque,
        simulated=simulated,
        fresh=bool(controller.state.validator.is_loaded),
        made_by=version("cmacrt"),
        build=get_build_id(),
        config=controller.config.model_dump(),
        has_ticked=not controller.state.reference.is_loaded,
    )


def _start_writer(ring_descriptor: int) -> Any:
    return subprocess.Popen(
        [sys.executable, "-c", _WRITER_SCRIPT, *map(str, sys.path)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        pass_fds=[ring_descriptor],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "POLARS_MAX_THREADS": "1"},
        start_new_session=True,  # so that Ctrl-C does not reach it
    )


def _create_memory_file() -> BinaryIO:
    """A file without a disk behind it, since a page that is being written back can block a store."""
    # Conda's Python has no os.memfd_create.
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"cmacrt", 1)  # MFD_CLOEXEC
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return os.fdopen(descriptor, "rb")


def _create_ring(descriptor: int, slot_count: int, state: State, simulated: bool) -> RingBuffer:
    plan = RingBuffer.plan(
        is_simulated=simulated,
        is_blocking=simulated,
        epoch_ns=time.time_ns() - time.clock_gettime_ns(time.CLOCK_MONOTONIC),
        command_header_size=state.commands.span("motion.points")[0],
        read_count=1,
        **dict.fromkeys(("ticks", "stamps", "wall_clocks", "command_starts", "command_sizes"), slot_count),
        frames=(slot_count, state.frame.arena.size),
        commands=slot_count * _COMMAND_BYTES_PER_SLOT + 2 * state.commands.arena.size,
    )
    os.ftruncate(descriptor, plan.nbytes)
    arena = np.frombuffer(mmap.mmap(descriptor, plan.nbytes), np.uint8)
    arena[:] = plan.build().arena  # This also touches every page.
    return RingBuffer(arena)


def _apply_to_open_recorders(action: Callable[[Recorder], None]) -> None:
    for recorder in list(_open_recorders):
        action(recorder)


atexit.register(_apply_to_open_recorders, Recorder.close)
os.register_at_fork(after_in_child=lambda: _apply_to_open_recorders(Recorder._detach))  # A ring has one producer.
