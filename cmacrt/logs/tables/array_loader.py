"""The child process that loads .mat and HDF5 files: python array_loader.py matlab|hdf5 FILE...

It writes one pickle to stdout: (arrays by episode index, rate in Hz or None), or an error message.
It runs as a script, and so imports nothing of cmacrt.
"""

import json
import pickle
import re
import resource
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_COLUMNS = 2000
_MAX_COMPRESSION_RATIO = 2000  # zlib reaches about 1000
_MIN_CPU_LIMIT_S, _BYTES_PER_CPU_SECOND = 20, 200_000  # A parser that takes longer is in an endless loop.
_EPISODE_GROUP = re.compile(r"(?:^|/)(?:demo|episode|ep|traj|trajectory)_?(\d{1,9})/(.+)")
_MATLAB_NON_NUMERIC = (b"char", b"logical", b"cell")

Arrays = dict[str, NDArray[Any]]
Episodes = dict[int | None, Arrays]


def is_numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "fiu"


def load_matlab(paths: Sequence[str]) -> tuple[Episodes, None]:
    from scipy.io import loadmat

    return {None: dict(_flatten_structs(loadmat(paths[0], appendmat=False, simplify_cells=True)))}, None


def _flatten_structs(struct: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in struct.items():
        if isinstance(value, Mapping):
            yield from _flatten_structs(value, f"{prefix}{name}.")
        elif is_numeric(value):
            yield prefix + name, value


def load_hdf5(paths: Sequence[str]) -> tuple[Episodes, float | None]:
    import h5py

    episodes: Episodes = {}
    rate = None
    for file_index, path in enumerate(paths):
        with h5py.File(path, "r", locking=False) as file:
            arrays, rate = dict(_read_datasets(file, Path(path).stat().st_size)), _read_control_rate(file)
        matches = [(match, array) for name, array in arrays.items() if (match := _EPISODE_GROUP.search(name))]
        if matches:
            first_index = max((index + 1 for index in episodes if index is not None), default=0)
            for match, array in sorted(matches, key=lambda item: int(item[0][1])):
                episodes.setdefault(first_index + int(match[1]), {})[match[2]] = array
        elif len(paths) == 1:
            episodes[None] = arrays
        else:
            numbers = re.findall(r"\d{1,9}", Path(path).stem)
            index = int(numbers[-1]) if numbers else file_index
            episodes[index if index not in episodes else max(filter(None, episodes), default=0) + 1] = arrays
    return episodes, rate


def _read_datasets(file: Any, file_size: int) -> Iterator[tuple[str, NDArray[Any]]]:
    """Each dataset that may be a signal. Images, videos and MATLAB's text are never read."""
    import h5py

    names: list[str] = []
    file.visit(names.append)
    for name in names:
        dataset = file[name]
        if name.startswith("#") or not isinstance(dataset, h5py.Dataset) or not dataset.shape:
            continue
        shape, dtype = [length for length in dataset.shape if length != 1], dataset.dtype
        if len(shape) > 2 or (len(shape) == 2 and min(shape) > MAX_COLUMNS) or dtype == np.uint8:
            continue
        is_matlab = "MATLAB_class" in dataset.attrs
        if is_matlab and (dataset.attrs["MATLAB_class"] in _MATLAB_NON_NUMERIC or "MATLAB_empty" in dataset.attrs):
            continue
        if dataset.nbytes > _MAX_COMPRESSION_RATIO * file_size + 2**24:
            raise ValueError(f"{name} has the shape {dataset.shape}, which the file is too small for")
        if dtype.names:  # a table, as pandas and PyTables write it
            fields = [field for field in dtype.names if dtype[field].base.kind in "fiu"]
            yield from ((f"{name}/{field}", dataset[field]) for field in fields)
        elif dtype.kind in "fiu":
            yield (name.replace("/", "."), dataset[()].T) if is_matlab else (name, dataset[()])


def _read_control_rate(file: Any) -> float | None:
    """robomimic stores no time, but the arguments of its environment include the control rate."""
    try:
        rate = float(json.loads(file["data"].attrs["env_args"])["env_kwargs"]["control_freq"])
    except LookupError, TypeError, ValueError:
        return None
    return rate if 0 < rate < 1e7 else None


def main(loader: str, *paths: str) -> None:
    cpu_limit = _MIN_CPU_LIMIT_S + sum(Path(path).stat().st_size for path in paths) // _BYTES_PER_CPU_SECOND
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if resource.getrlimit(resource.RLIMIT_CPU)[1] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_CPU, (cpu_limit, cpu_limit + 1))
    result: Any
    try:
        result = {"matlab": load_matlab, "hdf5": load_hdf5}[loader](paths)
    except MemoryError:
        result = "it needs more memory than there is"
    except Exception as error:  # scipy and h5py raise many classes for a damaged file.
        result = str(error) or type(error).__name__
    pickle.dump(result, sys.stdout.buffer, protocol=5)


if __name__ == "__main__":
    main(*sys.argv[1:])
