"""The records of an MCAP file, read from the start up to any damage, since a truncated file has no index."""

import io
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from mcap.data_stream import ReadDataStream
from mcap.opcode import Opcode
from mcap.records import Attachment, Channel, Chunk, Message, Metadata, Schema
from mcap.stream_reader import get_chunk_data_stream
from mcap.writer import MCAP0_MAGIC

from cmacrt.progress import Progress

_RECORD_HEADER = struct.Struct("<BQ")  # opcode, length
_MESSAGE_HEADER = struct.Struct("<BQHIQQ")  # the same, then channel, sequence, log time and publish time
_CHUNK_HEADER = struct.Struct("<QQQII")  # first and last time, uncompressed size, CRC, length of the codec's name
_RECORD_TYPES: dict[int, Any] = {
    Opcode.SCHEMA: Schema,
    Opcode.CHANNEL: Channel,
    Opcode.METADATA: Metadata,
    Opcode.ATTACHMENT: Attachment,
}
_BLOCK_BYTES = 2**20

MessageQueue = tuple[list[int], list[bytes]]  # log times in ns, and payloads


def read_records(
    path: Path, progress: Progress, notes: list[str], queues: Mapping[int, MessageQueue] | None = None
) -> Iterator[Any]:
    """The schemas, channels, metadata, attachments and messages. Damage ends them, and adds to `notes`.

    With `queues`, which is several times faster, no Message is yielded. A message is appended to its channel's queue
    if there is one, and None is yielded after each block of messages. The caller may change `queues` at any yield.
    """
    file_size, valid_size = path.stat().st_size, 0
    with path.open("rb") as file:
        try:
            for block, end in _read_blocks(file, file_size):
                yield from _parse_block(block, queues)
                progress((valid_size := end) / file_size)
        except Exception:  # mcap passes on the errors of struct and of each codec; a damaged length gives MemoryError.
            notes.append(
                f"{path.name} is cut short or damaged after byte {valid_size:,} of {file_size:,}, and is read that far."
            )


def _read_blocks(file: BinaryIO, file_size: int) -> Iterator[tuple[bytes, int]]:
    """Uncompressed sequences of records, each with the file offset of its end."""
    position, pending = len(MCAP0_MAGIC), bytearray()
    file.seek(position)
    while True:
        header = file.read(_RECORD_HEADER.size)
        opcode, length = _RECORD_HEADER.unpack(header) if len(header) == _RECORD_HEADER.size else (0, file_size)
        end = position + len(header) + length
        is_last = end > file_size or opcode in (0, Opcode.FOOTER)
        if pending and (is_last or opcode == Opcode.CHUNK or len(pending) > _BLOCK_BYTES):
            yield bytes(pending), position
            pending.clear()
        if is_last:
            if opcode == Opcode.CHUNK:
                yield _decompress_truncated_chunk(file), position
            elif opcode == Opcode.FOOTER and end < file_size and file.read(length + 8).endswith(MCAP0_MAGIC):
                return
            raise EOFError
        body, position = file.read(length), end
        if opcode == Opcode.CHUNK:
            stream, size = get_chunk_data_stream(Chunk.read(ReadDataStream(io.BytesIO(body))), validate_crc=True)
            yield stream.read(size), position
        elif opcode != Opcode.MESSAGE_INDEX:
            pending += header + body


def _decompress_truncated_chunk(file: BinaryIO) -> bytes:
    from compression import zstd

    import lz4.frame

    *_, name_length = _CHUNK_HEADER.unpack(file.read(_CHUNK_HEADER.size))
    codec, data = file.read(name_length), file.read()[8:]
    if codec == b"zstd":
        return zstd.ZstdDecompressor().decompress(data)
    return lz4.frame.LZ4FrameDecompressor().decompress(data) if codec == b"lz4" else data


def _parse_block(block: bytes, queues: Mapping[int, MessageQueue] | None) -> Iterator[Any]:
    start, size, unpack_message, message_opcode = 0, len(block), _MESSAGE_HEADER.unpack_from, int(Opcode.MESSAGE)
    record_header_size, message_header_size = _RECORD_HEADER.size, _MESSAGE_HEADER.size
    while start < size:
        if block[start] == message_opcode:
            _, length, channel_id, sequence, log_time, publish_time = unpack_message(block, start)
            if (end := start + record_header_size + length) > size:
                raise EOFError
            if queues is None:
                yield Message(channel_id, log_time, block[start + message_header_size : end], publish_time, sequence)
            elif channel_id in queues:
                log_times, payloads = queues[channel_id]
                log_times.append(log_time)
                payloads.append(block[start + message_header_size : end])
        else:
            opcode, length = _RECORD_HEADER.unpack_from(block, start)
            if (end := start + record_header_size + length) > size:
                raise EOFError
            if opcode in _RECORD_TYPES:
                yield _RECORD_TYPES[opcode].read(ReadDataStream(io.BytesIO(block[start + record_header_size : end])))
        start = end
    if queues is not None:
        yield None
