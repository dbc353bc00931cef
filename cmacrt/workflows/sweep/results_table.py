"""A sweep's runs on disk, a row each, so that the next sweep need not repeat them."""

import csv
import json
import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from cmacrt.errors import InputError
from cmacrt.files import replace_atomically
from cmacrt.workflows.sweep.runs import Outcome

_ID_COLUMN = "run_id"  # The last column, so a truncated row matches no run.
_RESULT_COLUMNS = ["seed", *(field.name for field in fields(Outcome)), "met_budget", _ID_COLUMN]
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def _format_cell(value: Any) -> str:
    if isinstance(value, str):
        return "'" * value.startswith(_FORMULA_PREFIXES) + value
    return "" if value is None or (isinstance(value, float) and math.isnan(value)) else json.dumps(value)


def _parse_outcome(row: Mapping[str, str]) -> Outcome:
    values: dict[str, Any] = {"stopped": row["stopped"].removeprefix("'") or None}
    for field in fields(Outcome):
        if field.type in (int, float) and row[field.name]:
            values[field.name] = int(row[field.name]) if field.type is int else float(row[field.name])
    if not (values["stopped"] or {"bytes", "tick_p999_us"} <= values.keys()):
        raise ValueError("figures are missing")
    return Outcome(**values)


def _read_table(path: Path) -> tuple[list[str], list[dict[str, str]]]:
    if not path.exists():
        return [], []
    with suppress(UnicodeDecodeError, csv.Error), path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.DictReader(file, restval="")
        columns = list(reader.fieldnames or ())
        if not columns or set(columns) >= set(_RESULT_COLUMNS):
            return columns, list(reader)
    raise InputError(f"{path} is not a table as cmacrt sweep writes it, so it is left alone: choose another with --csv")


def read_outcomes(path: Path) -> dict[str, Outcome]:
    """By run id. A corrupt row is skipped, so its run is repeated."""
    known = {}
    for row in _read_table(path)[1]:
        with suppress(ValueError):
            known[row[_ID_COLUMN]] = _parse_outcome(row)
    return known


def add_runs(path: Path, runs: Iterable[tuple[str, Mapping[str, Any], Outcome]]) -> None:
    """Each is an id, the columns that describe the run, and its outcome. Other sweeps' rows and columns stay."""
    columns, rows = _read_table(path)
    new = {
        run_id: {key: _format_cell(value) for key, value in {**labels, **asdict(outcome), _ID_COLUMN: run_id}.items()}
        for run_id, labels, outcome in runs
    }
    keys = dict.fromkeys([*columns, *(key for row in new.values() for key in row)])
    with replace_atomically(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(
            file, [*(key for key in keys if key not in _RESULT_COLUMNS), *_RESULT_COLUMNS], extrasaction="ignore"
        )
        writer.writeheader()
        writer.writerows([*(row for row in rows if row[_ID_COLUMN] and row[_ID_COLUMN] not in new), *new.values()])
