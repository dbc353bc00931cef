"""Logs that are delimited text: CSV and its variants."""

import io
import math
from collections.abc import Iterator

import polars as pl

from cmacrt.errors import InputError
from cmacrt.logs.log import RECORDING_HEADINGS, check_recording_version
from cmacrt.logs.memory_limit import require_free_memory
from cmacrt.logs.options import ReadOptions
from cmacrt.logs.rows import Rows
from cmacrt.logs.tables.gather import gather_rows
from cmacrt.logs.tables.layouts import Layout, detect_layout
from cmacrt.logs.tables.text import TextTable


def read_delimited(table: TextTable, options: ReadOptions) -> Rows:
    recording_version = None
    for heading, cell in zip(table.headings, table.first_row, strict=False):
        if heading in RECORDING_HEADINGS.values() and cell.isdecimal():
            check_recording_version(cell)
            recording_version = int(cell)
    layout = detect_layout(table.headings, options)
    rows = gather_rows(layout, _parse_blocks(table, layout, options), options)
    rows.left_out += table.left_out
    rows.first_unreadable, rows.recording_version = table.first_unreadable, recording_version
    return rows


def _parse_blocks(table: TextTable, layout: Layout, options: ReadOptions) -> Iterator[pl.DataFrame]:
    for lines in table.read_blocks(options.progress):
        if not (text := "\n".join(_normalize_lines(lines, table)).encode()):
            continue
        require_free_memory()
        try:
            block = _parse_text(text, table, layout, pl.String if table.decimal_comma and b"." in text else pl.Float64)
        except pl.exceptions.PolarsError:
            block = _parse_text(text, table, layout, pl.String)
        for column in layout.used_columns:
            if block.schema[str(column)] == pl.String:
                cells = _normalize_numbers(block[str(column)], table)
                block = block.with_columns(cells if column == layout.clock.time else _parse_numbers(cells, table))
        yield block


def _normalize_lines(lines: list[str], table: TextTable) -> Iterator[str]:
    """Lines with one cell for each heading. A line of another width becomes an unreadable row, to keep its position."""
    separator, column_count = table.separator, len(table.headings)
    has_trailing_cells = table.width > column_count
    for line in lines:
        if (cell_count := line.count(separator) + 1) == column_count and not has_trailing_cells:
            yield line
        elif cell_count >= column_count and not "".join(line.split(separator)[column_count:]).strip():
            yield separator.join(line.split(separator)[:column_count])
        elif line.strip(f" {separator}"):
            description = f"a row of {cell_count} cells where {column_count} are expected, starting {line[:40]!r}"
            table.first_unreadable = table.first_unreadable or description
            yield separator.join(["inf"] * column_count)
        else:
            table.left_out["blank"] += 1


def _parse_text(text: bytes, table: TextTable, layout: Layout, value_type: type[pl.DataType]) -> pl.DataFrame:
    value_columns = set(layout.value_columns)
    return pl.read_csv(
        io.BytesIO(text),
        has_header=False,
        schema={
            str(column): value_type if column in value_columns else pl.String for column in range(len(table.headings))
        },
        columns=sorted(layout.used_columns),
        separator=table.separator,
        quote_char=None,
        decimal_comma=table.decimal_comma,
    )


def _normalize_numbers(cells: pl.Series, table: TextTable) -> pl.Series:
    """A column of text with ASCII minus signs and decimal points."""
    cells = cells.str.strip_chars().str.replace("\u2212", "-", literal=True)
    # Dropping such cells as unreadable would silently remove the peaks of a signal.
    marks = ".' \u00a0\u202f" if table.decimal_comma else ",\u201a' \u00a0\u202f"
    grouped = cells.filter(cells.str.contains(rf"^-?[1-9]\d{{0,2}}([{marks}]\d{{3}})+([.,]\d*)?$"))
    if len(grouped):
        raise InputError(
            f"{_describe_cell(grouped, table)} seems to have a thousands separator. Save the numbers without"
        )
    return cells.str.replace(",", ".", literal=True) if table.decimal_comma else cells


def _parse_numbers(cells: pl.Series, table: TextTable) -> pl.Series:
    """The numbers in a column of text. A cell that holds something else becomes infinite."""
    numbers = cells.cast(pl.Float64, strict=False)
    is_unreadable = (numbers.is_null() & (cells != "")).fill_null(False)
    if is_unreadable.any() and not table.first_unreadable:
        advice = "Cells must be plain numbers, with no units or thousands separators"
        table.first_unreadable = f"{_describe_cell(cells.filter(is_unreadable), table)}. {advice}"
    return numbers.set(is_unreadable, math.inf)


def _describe_cell(cells: pl.Series, table: TextTable) -> str:
    return f"{cells[0][:40]!r} in column {table.headings[int(cells.name)] or cells.name}"
