"""Logs in Parquet, including LeRobot's episodes and datasets (codebase versions 2 and 3)."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from cmacrt.errors import InputError
from cmacrt.logs.memory_limit import require_free_memory
from cmacrt.logs.options import ReadOptions
from cmacrt.logs.rows import Rows
from cmacrt.logs.tables.gather import gather_rows
from cmacrt.logs.tables.layouts import detect_layout

_BLOCK_ROW_COUNT = 2**17
_MAX_VECTOR_LENGTH = 2000
_STATE = "observation.state"
_POSE_NAMES = {"x", "y", "z"}


def read_parquet(files: Sequence[Path], options: ReadOptions) -> Rows:
    """The rows of `files`, which share a schema. Each element of a list column is a column, as in `position[0]`."""
    try:
        require_free_memory()
        tables = [pl.scan_parquet(file, glob=False) for file in files]
        element_names = _read_element_names(files[0])
        columns = _expand_columns(tables[0], element_names)
        has_vectors = not columns.keys() <= set(tables[0].collect_schema())
        layout = detect_layout(list(columns), options, parse_units=not has_vectors)
        if layout.format == "LeRobot" and {joint.lower() for joint in layout.joints} >= _POSE_NAMES:
            raise InputError(
                f"its {_STATE} is a Cartesian pose ({', '.join(layout.joints)}), not joint positions. "
                "If another feature has them, give --columns q=FEATURE"
            )
        expressions = list(columns.values())
        selection = [expressions[column].alias(str(column)) for column in layout.used_columns]

        def read_blocks() -> Iterator[pl.DataFrame]:
            for index, table in enumerate(tables):
                row_count = table.select(pl.len()).collect().item()
                for start in range(0, row_count, _BLOCK_ROW_COUNT):
                    require_free_memory()
                    yield table.slice(start, _BLOCK_ROW_COUNT).select(selection).collect()
                    options.progress((index + min(1.0, (start + _BLOCK_ROW_COUNT) / row_count)) / len(tables))

        return gather_rows(layout, read_blocks(), options)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise InputError(f"it is not a whole Parquet table of numbers ({str(error).splitlines()[0]})") from error


def _expand_columns(table: pl.LazyFrame, element_names: dict[str, list[str]]) -> dict[str, pl.Expr]:
    """An expression for each scalar column and each element of a vector column, by heading."""
    columns = {}
    for index, (name, dtype) in enumerate(table.collect_schema().items()):
        if not isinstance(dtype, pl.List | pl.Array) or not dtype.inner.is_numeric():
            columns[name] = pl.nth(index)
            continue
        vector = pl.nth(index).arr if isinstance(dtype, pl.Array) else pl.nth(index).list
        length = table.head(100).select(vector.len().median()).collect().item() or 0
        names = element_names.get(name, [])
        keys = names if len(set(names)) == length else range(min(int(length), _MAX_VECTOR_LENGTH))
        for element, key in enumerate(keys):
            heading = name if length == 1 and not names else f"{name}[{key}]"
            columns[heading] = pl.when(vector.len() == length).then(vector.get(element, null_on_oob=True))
    return columns


def _read_element_names(file: Path) -> dict[str, list[str]]:
    """The names of each vector's elements, if `file` is data/chunk-*/*.parquet of a LeRobot dataset."""
    parents = file.absolute().parents
    if len(parents) < 3 or not (info_path := parents[2] / "meta" / "info.json").is_file() or parents[1].name != "data":
        return {}
    try:
        features = json.loads(info_path.read_bytes())["features"]
        return {name: _flatten_names(feature.get("names")) for name, feature in features.items()}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{info_path} does not describe the features of a LeRobot dataset ({error!r})") from error


def _flatten_names(names: Any) -> list[str]:
    """LeRobot writes a list of names, a list of one list, or {"motors": [...]}."""
    if isinstance(names, dict | list):
        return [
            name for item in (names.values() if isinstance(names, dict) else names) for name in _flatten_names(item)
        ]
    return [names] if isinstance(names, str) else []
