"""The recorder's part of a tick: it copies the frame and the commands to a ring buffer that another process reads."""

import numpy as np

from cmacrt.compiler.arena import Block, Matrix, Vector
from cmacrt.compiler.jit import kernel
from cmacrt.compiler.system import acquire_fence, copy_bytes, now_ns, release_fence
from cmacrt.control.commands import Commands, has_pending_commands
from cmacrt.control.frame import Frame

_READER_TIMEOUT_NS = 30 * 10**9  # after which a blocking writer drops ticks too
_MAX_DT_S = 1e6


class RingBuffer(Block):
    """One producer and one consumer, without locks: each advances its own counters after it has used the slots."""

    is_simulated: int
    is_blocking: int  # Wait for a free slot instead of dropping the tick.
    epoch_ns: int  # from the monotonic clock to the time since 1970
    command_header_size: int  # bytes of a Commands before its points
    origin_ns: int  # the first tick's stamp
    elapsed_ns: float  # the controller's time since the first tick
    previous_clock_ns: int
    written_count: int
    dropped_count: int
    command_end: int  # bytes of `commands` written since the start, with those skipped at its end
    is_closing: int  # No more ticks will be written.
    read_count: Vector[np.int64]  # (1,): the consumer's counter, on a cache line of its own
    ticks: Vector[np.int64]  # per slot: the tick's index, counting dropped ticks
    stamps: Vector[np.int64]  # per slot: the controller's time, ns
    wall_clocks: Vector[np.int64]  # per slot: ns since 1970
    command_starts: Vector[np.int64]  # per slot, counted as `command_end`
    command_sizes: Vector[np.int64]  # per slot: bytes, or 0 if no command was pending
    frames: Matrix[np.uint8]  # per slot: the bytes of a Frame
    commands: Vector[np.uint8]  # a second ring, of the used part of each Commands


@kernel(inline=True)
def _advance_clock(ring: RingBuffer, frame: Frame, clock_ns: int, period: float) -> None:
    if ring.written_count + ring.dropped_count == 0:
        ring.origin_ns = 0 if ring.is_simulated else clock_ns + ring.epoch_ns
    else:
        step_ns = 1e9 * (frame.dt if 0 < frame.dt < _MAX_DT_S else period)
        if frame.reset_requested and not ring.is_simulated:  # A pause between two runs stays a gap.
            step_ns = max(step_ns, clock_ns - ring.previous_clock_ns)
        ring.elapsed_ns += step_ns
    ring.previous_clock_ns = clock_ns


@kernel(inline=True)
def _has_space(ring: RingBuffer, command_end: int) -> bool:
    acquire_fence()
    read_count, slot_count = ring.read_count[0], len(ring.ticks)
    if read_count == ring.written_count:
        return True
    is_slot_free = ring.written_count - read_count < slot_count
    return is_slot_free and command_end - ring.command_starts[read_count % slot_count] <= len(ring.commands)


@kernel(inner=True)
def record_tick(ring: RingBuffer, frame: Frame, commands: Commands, clock_ns: int, period: float) -> None:
    """Call it before the frame's flags and the commands are cleared. `clock_ns` is the start of the tick."""
    _advance_clock(ring, frame, clock_ns, period)
    start, size, capacity = ring.command_end, 0, len(ring.commands)
    if has_pending_commands(commands):
        size = ring.command_header_size + commands.motion.point_count * commands.motion.points.strides[0]
        if start % capacity + size > capacity:
            start += capacity - start % capacity
    while not _has_space(ring, start + size):
        if not ring.is_blocking or now_ns() - clock_ns > _READER_TIMEOUT_NS:
            ring.is_blocking = 0
            ring.dropped_count += 1
            return
    slot = ring.written_count % len(ring.ticks)
    ring.ticks[slot], ring.wall_clocks[slot] = ring.written_count + ring.dropped_count, clock_ns + ring.epoch_ns
    ring.stamps[slot] = ring.origin_ns + round(ring.elapsed_ns)
    ring.command_starts[slot], ring.command_sizes[slot], ring.command_end = start, size, start + size
    copy_bytes(frame, ring.frames[slot], ring.frames.shape[1])
    copy_bytes(commands, ring.commands[start % capacity :], size)
    release_fence()
    ring.written_count += 1
