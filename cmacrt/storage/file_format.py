"""The one file format of everything that cmacrt saves.

It is a safetensors file. The metadata holds `format`, `version`, `kind`, and as JSON `config`, `notes` and `fields`.
A block is the uint8 tensor `arena`, and `fields` gives the offset, dtype and shape of its stored fields. The last
tensor, and so the last four bytes, is the little-endian CRC-32 of all that precedes it. A C program can thus load and
save a block without parsing JSON: the arena lies between the header, whose length is in the first eight bytes, and the
checksum.
"""

import io
import json
import os
import re
import zlib
from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from cmacrt.compiler.arena import LINE, Block, Plan, list_fields
from cmacrt.errors import InputError
from cmacrt.files import PathLike, replace_atomically
from cmacrt.storage.checks import list_range_checks
from cmacrt.storage.migrations import Contents, Migration, is_planned

VERSION = 2
_FORMAT = "cmacrt"
_ARENA, _CHECKSUM = "arena", "crc32"
_MAX_HEADER_BYTES = 2**24

Content = Block | Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Header:
    name: str  # of the file, for messages
    kind: str
    version: int  # as written, also after a migration
    config: dict[str, Any]
    notes: dict[str, Any]
    fields: dict[str, Any]  # name -> [offset, dtype, shape], as written
    nbytes: int  # of the whole file

    def damaged(self, cause: str) -> InputError:
        """The error to raise for a file whose contents are invalid."""
        return _make_corruption_error(self.name, cause)


@dataclass(frozen=True)
class Saved(Header):
    arrays: dict[str, NDArray[Any]]  # the named arrays, or a block's stored fields
    migrations: tuple[Migration, ...] = ()  # those applied so far

    def migrate(self, migration: Migration) -> Self:
        contents = Contents(dict(self.arrays), deepcopy(self.config), deepcopy(self.notes))
        try:
            migration.apply(contents)
        except (LookupError, TypeError, ValueError) as error:
            raise self.damaged(f"it cannot be upgraded from format version {self.version}: {error!r}") from None
        return replace(self, **vars(contents), migrations=(*self.migrations, migration))

    def restore[B: Block](self, plan: Plan[B]) -> B:
        """Build a block that was planned from `config`, copy the stored fields into it by name, and check them."""
        if plan.nbytes > 4 * self.nbytes + 2**26:
            raise self.damaged("its config describes far more memory than it holds")
        block = plan.build()
        checks = list_range_checks(block)
        fields = {field.name: field for field in list_fields(block) if not field.fixed}
        if unknown := self.arrays.keys() - fields.keys():
            raise self.damaged(f"it has the field {min(unknown)!r:.80}, which a {self.kind} does not have")
        for name, field in fields.items():
            if name in self.arrays:
                array = np.asarray(self.arrays[name])
                if (array.dtype, array.shape) != (field.dtype, field.shape):
                    expected = f"{field.dtype} {field.shape}"
                    raise self.damaged(f"{name} is {array.dtype} {array.shape}, but its config calls for {expected}")
                field.view(block.arena)[...] = array
            elif not is_planned(name, self.migrations):
                raise self.damaged(f"it lacks the field {name}")
        for check in checks:
            if violation := check.describe_violation(block):
                raise self.damaged(violation)
        return block


class Packer:
    """Serializes a block, or named arrays. The header is built once, so that little of a save needs the GIL."""

    def __init__(self, content: Content, kind: str, config: Mapping[str, Any], notes: Any = None) -> None:
        layout, self._address_spans = {}, []
        if isinstance(content, Block):
            self._address_spans = sorted(content.span(name) for name in getattr(content, "ADDRESSES", ()))
            stored = (field for field in list_fields(content) if not field.fixed)
            layout = {field.name: [field.start, field.dtype.str, field.shape] for field in stored}
            content = {_ARENA: content.arena}
        metadata = {"format": _FORMAT, "version": str(VERSION), "kind": kind}
        metadata |= {"config": json.dumps(config), "notes": json.dumps(notes or {}), "fields": json.dumps(layout)}
        arrays = {name: np.asarray(array, order="C") for name, array in content.items()}
        arrays = dict(sorted(arrays.items(), key=lambda item: -item[1].itemsize))  # Widest first keeps each aligned.
        entries: dict[str, Any] = {"__metadata__": metadata}
        end = 0
        for name, array in (*arrays.items(), (_CHECKSUM, np.zeros(4, np.uint8))):
            dtype = "BOOL" if array.dtype == bool else f"{array.dtype.kind.upper()}{8 * array.itemsize}"
            entries[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": [end, end := end + array.nbytes]}
        text = json.dumps(entries, separators=(",", ":")).encode()
        text += b" " * (-(len(text) + 8) % LINE)
        self._header, self._arrays = len(text).to_bytes(8, "little") + text, list(arrays.values())

    def to_bytes(self, arena: NDArray[np.uint8] | None = None) -> bytes:
        """`arena` is a snapshot of the block's bytes, to write instead of them."""
        return b"".join(self._iterate_chunks(arena))

    def save(self, path: PathLike, arena: NDArray[np.uint8] | None = None) -> None:
        with replace_atomically(path) as temporary, temporary.open("wb") as file:
            file.writelines(self._iterate_chunks(arena))

    def _iterate_chunks(self, arena: NDArray[np.uint8] | None) -> Iterator[Any]:
        # The safetensors writer copies everything while it holds the GIL, which would stall a running loop.
        chunks: list[Any] = [array.reshape(-1).data for array in (self._arrays if arena is None else [arena])]
        for start, stop in reversed(self._address_spans):  # Addresses are invalid in another process.
            chunks[:1] = chunks[0][:start], bytes(stop - start), chunks[0][stop:]
        checksum = 0
        for chunk in (self._header, *chunks):
            checksum = zlib.crc32(chunk, checksum)
            yield chunk
        yield checksum.to_bytes(4, "little")


def save(path: PathLike, content: Content, kind: str, config: Mapping[str, Any], notes: Any = None) -> None:
    """Write a block, or named arrays, atomically. Other threads run meanwhile, but must not change `content`."""
    Packer(content, kind, config, notes).save(path)


def to_bytes(content: Content, kind: str, config: Mapping[str, Any], notes: Any = None) -> bytes:
    return Packer(content, kind, config, notes).to_bytes()


def read_header(source: PathLike | bytes, kind: str | None = None) -> Header:
    """A file's metadata, as written. The file's length is checked, but not its checksum."""
    with _open_source(source) as file:
        header = _parse_header(file, _get_source_name(source))
    _check_kind(header, kind)
    return header


def load(source: PathLike | bytes, kind: str | None = None, migrations: Mapping[int, Migration] | None = None) -> Saved:
    """Read and check a file, or the bytes of one, and upgrade it to `VERSION`.

    Args:
        kind: refuse a file of any other kind.
        migrations: version -> the step to the next version. Omit a version in which this kind did not change.
    """
    with _open_source(source) as file:
        header = _parse_header(file, _get_source_name(source))
        file.seek(0)
        data = file.read()
    if zlib.crc32(memoryview(data)[:-4]) != int.from_bytes(data[-4:], "little"):
        raise header.damaged("its checksum does not match its contents")
    _check_kind(header, kind)
    try:
        arrays = safetensors.numpy.load(data)
    except (safetensors.SafetensorError, KeyError) as error:
        raise header.damaged(str(error)) from None
    arrays.pop(_CHECKSUM, None)
    if _ARENA in arrays:
        arrays = {name: _view_field(header, arrays[_ARENA], name) for name in header.fields}
    saved = Saved(**vars(header), arrays=arrays)
    for version, migration in sorted((migrations or {}).items()):
        if version >= header.version:
            saved = saved.migrate(migration)
    return saved


def _view_field(header: Header, arena: NDArray[Any], name: str) -> NDArray[Any]:
    try:
        offset, dtype, shape = header.fields[name]
        if re.fullmatch(r"[<|][iuf][1248]", dtype) and min([offset, *shape]) >= 0:
            return np.ndarray(shape, dtype, arena.data[offset:])
    except TypeError, ValueError:
        pass
    raise header.damaged(f"{name!r:.80} lies outside the file, or is not numeric")


def _get_source_name(source: PathLike | bytes) -> str:
    return "the saved state" if isinstance(source, bytes) else os.fspath(source)


def _open_source(source: PathLike | bytes) -> BinaryIO:
    try:
        return io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb")
    except OSError as error:
        raise InputError(f"cannot read {_get_source_name(source)}: {error.strerror}") from error


def _make_corruption_error(name: str, cause: str) -> InputError:
    return InputError(f"{name} is corrupted: {cause}")


def _parse_header(file: BinaryIO, name: str) -> Header:
    if not file.seekable():
        raise InputError(f"cannot read {name}: it is not a regular file")
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    length = int.from_bytes(file.read(8), "little")
    foreign = InputError(f"{name} is not a file that cmacrt saved, or its start is corrupted")
    if size > 8 and (length > _MAX_HEADER_BYTES or not (text := file.read(length)).startswith(b"{")):
        raise foreign
    if size <= 8 or size < 8 + length:
        raise InputError(f"{name} is cut short: it has only {size:,} bytes" if size else f"{name} is empty")
    try:
        entries = json.loads(text)
        metadata = dict(entries.get("__metadata__") or {})
        version = int(metadata["version"]) if metadata.get("format") == _FORMAT else 0
        if 1 <= version <= VERSION:
            parts = {key: dict(json.loads(metadata[key])) for key in ("config", "notes", "fields")}
            expected_size = 8 + length + int(entries[_CHECKSUM]["data_offsets"][1])
            header = Header(name, str(metadata["kind"]), version, nbytes=size, **parts)
    except ValueError, LookupError, TypeError, OverflowError, RecursionError:
        raise _make_corruption_error(name, "its header cannot be read") from None
    if version < 1:
        raise foreign
    if version > VERSION:
        raise InputError(
            f"{name} comes from a newer cmacrt: its format version is {version}, and this one reads up to {VERSION}; "
            "upgrade cmacrt"
        )
    if size < expected_size:
        raise InputError(f"{name} is cut short: it has {size:,} of its {expected_size:,} bytes")
    if size > expected_size:
        raise header.damaged(f"it has {size - expected_size:,} bytes too many")
    return header


def _check_kind(header: Header, kind: str | None) -> None:
    if kind not in (None, header.kind):
        raise InputError(f"{header.name} holds a {header.kind}, not a {kind}")
