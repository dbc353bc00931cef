"""Wait-free shared memory between a `ControlProcess` and its child."""

import mmap
import os
import pickle
import struct
import zlib
from itertools import count
from typing import Any, NamedTuple

from cmacrt.errors import InputError

_SEQUENCE = struct.Struct("Q")
_SLOT_HEADER = struct.Struct("II")  # the payload's length and its CRC-32
_SLOT_COUNT = 4
_READ_ATTEMPTS = 3
_CHUNK_BACKLOG = 7
_STATE_BYTES, _CALL_BYTES = 2**17, 2**24  # Pages are allocated only when they are written.


class LatestValue:
    """A channel from one writer to one reader that keeps only the newest value. Neither side blocks.

    The writer fills slots in rotation and then publishes a sequence number, so a writer that is preempted or killed
    leaves the previous value intact. A checksum, seeded with that number, exposes a slot that was read while it was
    being overwritten, whatever the processor's memory ordering.
    """

    def __init__(self, buffer: memoryview) -> None:
        self._sequence = buffer[: _SEQUENCE.size].cast("Q")
        slot_size = (len(buffer) - _SEQUENCE.size) // _SLOT_COUNT
        self._slots = [buffer[_SEQUENCE.size + index * slot_size :][:slot_size] for index in range(_SLOT_COUNT)]
        self._capacity, self._last_read = slot_size - _SLOT_HEADER.size, 0

    def write(self, value: object) -> None:
        payload, sequence = pickle.dumps(value), self._sequence[0] + 1
        if len(payload) > self._capacity:
            raise InputError(f"the command has {len(payload):,} bytes, and the limit is {self._capacity:,}")
        slot = self._slots[sequence % _SLOT_COUNT]
        slot[_SLOT_HEADER.size : _SLOT_HEADER.size + len(payload)] = payload
        _SLOT_HEADER.pack_into(slot, 0, len(payload), zlib.crc32(payload, sequence))
        self._sequence[0] = sequence

    def read(self) -> Any:
        """The newest value, or None if there is none that has not been read."""
        for _ in range(_READ_ATTEMPTS):
            if (sequence := self._sequence[0]) == self._last_read:
                break
            slot = self._slots[sequence % _SLOT_COUNT]
            length, checksum = _SLOT_HEADER.unpack_from(slot)
            payload = bytes(slot[_SLOT_HEADER.size : _SLOT_HEADER.size + length])
            if zlib.crc32(payload, sequence) == checksum:
                self._last_read = sequence
                return pickle.loads(payload)
        return None


class _Call(NamedTuple):
    number: int
    name: str
    arguments: dict[str, Any]


class CallQueue:
    """Calls of the controller's setters, delivered in order and once each. Neither side blocks.

    The writer publishes every call that the reader has not acknowledged. That backlog is bounded however fast the
    writer is, since a call removes those that it supersedes.
    """

    def __init__(self, buffer: memoryview) -> None:
        self._acknowledged = buffer[: _SEQUENCE.size].cast("Q")
        self._channel = LatestValue(buffer[_SEQUENCE.size :])
        self._backlog: list[_Call] = []
        self._numbers = count(1)

    def put_call(self, name: str, arguments: dict[str, Any]) -> None:
        """`arguments` must not change afterwards."""
        acknowledged = self._acknowledged[0]
        backlog = [call for call in self._backlog if call.number > acknowledged]
        similar = [call.number for call in backlog if call.name == name and call.arguments.keys() <= arguments.keys()]
        # A chunk replaces only what it overlaps, so the latest few are kept.
        superseded = similar[:-_CHUNK_BACKLOG] if "times" in arguments else similar
        backlog = [call for call in backlog if call.number not in superseded]
        backlog.append(_Call(next(self._numbers), name, arguments))
        self._channel.write(backlog)
        self._backlog = backlog

    def deliver_calls(self, target: object) -> None:
        """Call the methods of `target` that have been put since the last delivery."""
        for number, name, arguments in self._channel.read() or ():
            if number > self._acknowledged[0]:
                self._acknowledged[0] = number
                getattr(target, name)(**arguments)


class SharedChannels:
    """The channels of one control process, mapped from the file `descriptor`, which both sides open.

    Attributes:
        heartbeat: one float, the `time.monotonic()` of the parent's latest call.
        state: the latest tick's time, the bytes of its q, qd and tau, and its pickled status. Each is decoded on use.
    """

    def __init__(self, descriptor: int) -> None:
        os.ftruncate(descriptor, size := mmap.PAGESIZE + _STATE_BYTES + _CALL_BYTES)
        memory = memoryview(mmap.mmap(descriptor, size))
        self.heartbeat = memory[:8].cast("d")
        self.state = LatestValue(memory[mmap.PAGESIZE : -_CALL_BYTES])
        self.calls = CallQueue(memory[-_CALL_BYTES:])
