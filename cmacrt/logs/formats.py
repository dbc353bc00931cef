"""Recognizing a log file or directory, and passing it to the reader of its format.

Formats are recognized by their first bytes, and each reader's libraries are imported only when it is needed.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from cmacrt.errors import InputError
from cmacrt.logs.options import ReadOptions
from cmacrt.logs.rows import Rows

ZSTD_MAGIC, MCAP_MAGIC, ROS1_MAGIC, SQLITE_MAGIC = b"\x28\xb5\x2f\xfd", b"\x89MCAP", b"#ROSBAG", b"SQLite format 3"
_HDF5_MAGIC, _MATLAB_HEADER_SIZE = b"\x89HDF", 512
_COMPRESSION_MODULES = {ZSTD_MAGIC: "compression.zstd", b"\x1f\x8b": "gzip", b"\xfd7zXZ": "lzma", b"BZh9": "bz2"}
_BAG_NAME = re.compile(r".*\.(db3|mcap)(\.zstd)?")
_HDF5_SUFFIXES = (".hdf5", ".h5")


def resolve_log_path(path: Path) -> Path:
    """The directory of a bag or dataset whose metadata file is named, and otherwise `path`."""
    if path.name == "metadata.yaml":
        return path.parent
    return path.parent.parent if path.parts[-2:] == ("meta", "info.json") else path


def _sort_by_number(paths: Iterable[Path]) -> list[Path]:
    return sorted(paths, key=lambda path: ([int(number) for number in re.findall(r"\d+", os.fspath(path))], path))


def list_data_files(directory: Path) -> list[Path]:
    """The files of a ROS 2 bag, a LeRobot dataset or a directory of HDF5 episodes, in order."""
    files = {path for path in directory.iterdir() if path.is_file()}
    # metadata.yaml is not used: a recorder that was killed leaves none, and may leave a file half compressed.
    bag_files = [path for path in files if _BAG_NAME.fullmatch(path.name) and path.with_suffix("") not in files]
    hdf5_files = [path for path in files if path.suffix in _HDF5_SUFFIXES]
    return _sort_by_number(bag_files or list(directory.glob("data/chunk-*/*.parquet")) or hdf5_files)


def read_first_bytes(path: Path) -> bytes:
    if path.exists() and not path.is_file():
        raise InputError("it is not a regular file. Save it as one first")
    with path.open("rb") as file:
        return file.read(_MATLAB_HEADER_SIZE + len(_HDF5_MAGIC))


@contextmanager
def decompress_file(path: Path, notes: list[str]) -> Iterator[Path]:
    """Yield `path`, or a temporary decompressed copy if it is compressed."""
    first_bytes = read_first_bytes(path)
    module_name = next((name for magic, name in _COMPRESSION_MODULES.items() if first_bytes.startswith(magic)), None)
    if module_name is None:
        yield path
        return
    with TemporaryDirectory(prefix="cmacrt-") as directory:
        copy = Path(directory, path.stem)
        with import_module(module_name).open(path) as source, copy.open("wb") as target:
            while True:
                try:
                    block = source.read1(2**20)
                except EOFError:
                    if not target.tell():
                        raise InputError("its compressed data is cut short") from None
                    notes.append(f"{path.name} is cut short, and is read that far.")
                    break
                except Exception as error:  # Each codec has its own error class.
                    raise InputError(f"its compressed data is damaged ({error})") from error
                if not block:
                    break
                target.write(block)
        yield copy


def read_rows(path: Path, options: ReadOptions) -> Rows:
    """The rows of a file or directory, not yet cleaned."""
    if not path.is_dir():
        with decompress_file(path, options.notes) as file:
            return _read_file(file, options)
    files = list_data_files(path)
    if not files:
        raise InputError(
            "it is a directory, but not a ROS 2 bag, a LeRobot dataset or a set of HDF5 episodes. Name the log files"
        )
    if files[0].suffix == ".parquet":
        return _read_parquet(files, options)
    return _read_hdf5(files, options) if files[0].suffix in _HDF5_SUFFIXES else _read_bag(files, options)


def _read_bag(files: list[Path], options: ReadOptions) -> Rows:
    from cmacrt.logs.ros.bags import read_bag

    return read_bag(files, options)


def _read_parquet(files: list[Path], options: ReadOptions) -> Rows:
    from cmacrt.logs.tables.parquet import read_parquet

    return read_parquet(files, options)


def _read_hdf5(files: list[Path], options: ReadOptions) -> Rows:
    from cmacrt.logs.tables.arrays import read_hdf5

    return read_hdf5(files, options)


def _read_file(path: Path, options: ReadOptions) -> Rows:
    first_bytes = read_first_bytes(path)
    if first_bytes.startswith((MCAP_MAGIC, ROS1_MAGIC, SQLITE_MAGIC)):
        return _read_bag([path], options)
    if first_bytes.startswith(b"PAR1"):
        return _read_parquet([path], options)
    if _HDF5_MAGIC in (first_bytes[: len(_HDF5_MAGIC)], first_bytes[_MATLAB_HEADER_SIZE:]):
        return _read_hdf5([path], options)
    if first_bytes.startswith((b"PK\x03\x04", b"\x93NUMPY")):
        from cmacrt.logs.tables.arrays import read_numpy

        if path.suffix.lower() in (".xlsx", ".ods"):
            raise InputError("it is a spreadsheet. Save it as CSV")
        return read_numpy(path, options)
    if first_bytes.startswith(b"MATLAB") or path.suffix.lower() == ".mat":
        from cmacrt.logs.tables.arrays import read_matlab

        return read_matlab(path, options)
    if first_bytes and (_BAG_NAME.fullmatch(path.name) or path.suffix in (".bag", ".parquet", *_HDF5_SUFFIXES)):
        raise InputError(f"it does not start as a {path.suffix} file does, so it is damaged or has the wrong name")

    from cmacrt.logs.ros.echo import read_echo
    from cmacrt.logs.tables.text import TextTable

    table = TextTable(path)
    if (rows := read_echo(table, options)) is not None:
        return rows
    from cmacrt.logs.tables.delimited import read_delimited

    return read_delimited(table, options)
