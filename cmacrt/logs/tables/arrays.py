"""Logs that are named arrays: .npz, .npy, .mat and HDF5."""

import pickle
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cmacrt.errors import InputError
from cmacrt.logs.memory_limit import require_free_memory
from cmacrt.logs.options import ReadOptions
from cmacrt.logs.rows import Rows
from cmacrt.logs.tables import array_loader
from cmacrt.logs.tables.array_loader import MAX_COLUMNS, Arrays, is_numeric
from cmacrt.logs.tables.gather import gather_rows
from cmacrt.logs.tables.layouts import EPISODE_HEADING, detect_layout


def read_numpy(path: Path, options: ReadOptions) -> Rows:
    try:
        with path.open("rb") as file:
            stored = np.load(file, allow_pickle=False)
            arrays = {"data": stored} if isinstance(stored, np.ndarray) else dict(_skip_pickled_arrays(stored))
    except MemoryError:
        raise
    except Exception as error:  # zipfile, zlib and numpy's header parser each have their own error classes.
        raise InputError(f"it is not a whole .npz or .npy file of numbers ({error})") from error
    return _gather_episodes({None: arrays}, options)


def _skip_pickled_arrays(stored: Mapping[str, NDArray[Any]]) -> Iterator[tuple[str, NDArray[Any]]]:
    for name in stored:
        try:
            yield name, stored[name]
        except ValueError as error:
            if "pickle" not in str(error):
                raise


def read_matlab(path: Path, options: ReadOptions) -> Rows:
    """A .mat file of version 7 or older. Version 7.3 is HDF5."""
    episodes, _ = _run_loader("matlab", [path], ".mat")
    return _gather_episodes(episodes, options)


def read_hdf5(files: Sequence[Path], options: ReadOptions) -> Rows:
    """One HDF5 file, or several that are each an episode."""
    if find_spec("h5py") is None:
        raise InputError(
            "HDF5 and MATLAB 7.3 files need h5py: pip install 'cmacrt[hdf5]', on Python 3.14, as h5py has no build "
            "for 3.15 yet"
        )
    episodes, rate = _run_loader("hdf5", files, "HDF5")
    rows = _gather_episodes(episodes, options)
    rows.nominal_rate = rate
    return rows


def _run_loader(loader: str, files: Sequence[Path], format_name: str) -> tuple[dict[int | None, Arrays], float | None]:
    """Load in a child process, since a damaged file can crash or hang scipy's and HDF5's compiled parsers."""
    command = [sys.executable, "-P", array_loader.__file__, loader, *map(str, files)]
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as child:
        assert child.stdout is not None
        try:
            result = pickle.load(child.stdout)
        except EOFError, pickle.UnpicklingError:
            status = child.wait()
            result = f"its parser ended with {signal.Signals(-status).name if status < 0 else f'status {status}'}"
        finally:
            child.kill()
    if isinstance(result, str):
        raise InputError(f"it is not a whole {format_name} file ({result})")
    return result


def _split_into_columns(arrays: Arrays, row_count: int | None) -> Arrays:
    """Each column of each array, with a heading such as `positions[0]`.

    Time runs along the axis of length `row_count`, and otherwise along the longer axis, as MATLAB's users often keep
    a row for each joint.
    """
    columns = {}
    for name, array in arrays.items():
        if not is_numeric(array) or not array.size:
            continue
        if row_count is None or array.ndim != 2 or len(array) != row_count or array.shape[1] == 1:
            array = array.squeeze()
            array = array.T if array.ndim == 2 and array.shape[1] > array.shape[0] else array
        if array.ndim == 1:
            columns[name] = array
        elif array.ndim == 2 and array.shape[1] <= MAX_COLUMNS:
            columns |= {f"{name}[{index}]": column for index, column in enumerate(array.T)}
    return columns


def _gather_episodes(episodes: Mapping[int | None, Arrays], options: ReadOptions) -> Rows:
    """Lay each episode's arrays side by side as one table. The key is None for a file that has no episodes."""
    tables = {}
    for index, arrays in episodes.items():
        # Datasets keep time on the first axis, even in an episode that has fewer rows than joints.
        lengths = [len(array) for array in arrays.values() if is_numeric(array) and array.ndim]
        row_count = None if index is None else max(lengths, key=lengths.count, default=None)
        if columns := _split_into_columns(arrays, row_count):
            tables[index] = columns
    if not tables:
        raise InputError("it is not a log: it has no arrays of numbers")
    first_index, first_table = next(iter(tables.items()))
    names = list(first_table if first_index is None else dict.fromkeys([*first_table, EPISODE_HEADING]))
    layout = detect_layout(names, options, parse_units=False)

    def make_block(index: int | None, table: Arrays) -> pl.DataFrame:
        used = {column: names[column] for column in layout.used_columns if index is None or column != layout.episode}
        require_free_memory(8 * sum(len(table[name]) for name in used.values() if name in table))
        if missing := [name for name in used.values() if name not in table]:
            raise InputError(f"its episode {index} has no {missing[0]}")
        lengths = {len(table[name]): name.partition("[")[0] for name in used.values()}
        if len(lengths) > 1:
            raise InputError(f"its arrays differ in length: {', '.join(f'{name} {n}' for n, name in lengths.items())}")
        block = {
            str(column): table[name].astype(np.float64 if table[name].dtype.kind == "f" else np.int64, copy=False)
            for column, name in used.items()
        }
        return pl.DataFrame(block if index is None else block | {str(layout.episode): np.full(min(lengths), index)})

    return gather_rows(layout, (make_block(index, table) for index, table in tables.items()), options)
