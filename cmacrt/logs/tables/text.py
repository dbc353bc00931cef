"""Text tables as people save them: the header, the separator, and the data lines in blocks."""

import csv
import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from cmacrt.errors import InputError
from cmacrt.logs.tables.headings import UNIT_PATTERN
from cmacrt.progress import Progress

_HEAD_CHARACTER_COUNT = 2**22
_HEAD_LINE_COUNT = 200
_SAMPLE_ROW_COUNT = 20
_BLOCK_CHARACTER_COUNT = 2**22
_MAX_COLUMNS = 20_000
_MAX_LINE_LENGTH = 30 * _MAX_COLUMNS
_NUMBER = re.compile(r"\s*([-+\u2212]?(\d+([.,]\d+|\.)?|\.\d+)(e[-+]?\d+)?|-?nan|-?inf)\s*", re.IGNORECASE)
_UNIT_CELL = re.compile(rf"[(\[]?{UNIT_PATTERN}[)\]]?", re.IGNORECASE)
_SIGNAL_HEADING = re.compile(r"time|[_/\[]", re.IGNORECASE)


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def _split_lines(text: str) -> list[str]:
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return text.split("\n")


def _split_cells(line: str, separator: str) -> list[str]:
    if '"' in line and len(line) < csv.field_size_limit():
        return next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True))
    return line.split() if separator == " " else line.split(separator)


def _count_numbers(cells: list[str]) -> int:
    return sum(map(is_number, cells))


class TextTable:
    """A text file of numbers.

    Attributes:
        headings: one for each column; all empty if there is no header.
        width: the most common number of cells in a data line.
        first_row: the cells of the first line that is certainly data.
        sample_rows: the cells of the first lines that hold numbers.
        header_line_count: the lines above the data, which `read_blocks` skips.
        left_out: the number of lines dropped so far, by reason.
        first_unreadable: a description of the first line or cell that could not be parsed.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.left_out: Counter[str] = Counter()
        self.first_unreadable: str | None = None
        lines = self._read_head()
        probe = [line for line in lines if line.strip()]
        probe = probe[:10] + probe[10::10]
        self.separator = max("\t;,| ", key=lambda mark: sum(_count_numbers(_split_cells(line, mark)) for line in probe))
        rows = [[cell.strip() for cell in _split_cells(line, self.separator)] for line in lines]
        number_counts = [_count_numbers(row) for row in rows]
        min_count = max(1, min(2, max(number_counts)))
        data_rows = [row for row, count in zip(rows, number_counts, strict=True) if count >= min_count]
        if not data_rows:
            raise InputError("it has no rows of numbers" if probe else "it is empty")
        self.sample_rows = data_rows[:_SAMPLE_ROW_COUNT]
        self.width = Counter(map(len, data_rows)).most_common(1)[0][0]
        numbers = [cell for row in data_rows for cell in row if is_number(cell)]
        self.decimal_comma = self.separator != "," and (
            sum("," in cell for cell in numbers) > sum("." in cell for cell in numbers)
        )
        first_index = next(index for index, count in enumerate(number_counts) if count >= max(number_counts) / 2)
        self.first_row = rows[first_index]
        self.headings, self.header_line_count = self._find_header(lines, rows, first_index)

    def _open_text(self) -> TextIO:
        return self.path.open(encoding="utf-8-sig", errors="replace", newline="\n")

    def _read_head(self) -> list[str]:
        with self._open_text() as file:
            head = file.read(2**17)
            if head.count("\n") <= _HEAD_LINE_COUNT:
                head += file.read(_HEAD_CHARACTER_COUNT)
        if head[:200].count("\0") > 20 or head[:200].count("\ufffd") > 20:
            problem = "it is neither UTF-8 text nor a format that cmacrt reads"
            if (
                max(head[start:200:2].count("\0") for start in (0, 1))
                > 0.4 * len(head[:200])
                > head[:200].count("\0\0")
            ):
                problem += (
                    ". Excel's \"Unicode Text\" and PowerShell's > write UTF-16: "
                    'save the table as "CSV UTF-8", or with -Encoding utf8'
                )
            raise InputError(problem)
        lines = _split_lines(head)[:_HEAD_LINE_COUNT]
        if max(map(len, lines)) > _MAX_LINE_LENGTH:
            raise InputError(f"its lines are too long: a log has a row for each time, of up to {_MAX_COLUMNS} columns")
        return lines

    def _find_header(self, lines: list[str], rows: list[list[str]], first_index: int) -> tuple[list[str], int]:
        """The headings, and the number of lines above the data. Row `first_index` is certainly data."""
        candidates = [
            [cell.strip() for cell in _split_cells(line.lstrip("# "), self.separator)] for line in lines[:first_index]
        ]

        def score_header(index: int) -> tuple[int, ...]:
            cells = candidates[index]
            words = {cell for cell in cells if cell and not is_number(cell)}
            signal_count = sum(bool(_SIGNAL_HEADING.search(word)) for word in words)
            is_plausible = len(words) > self.width / 2 or (signal_count > 1 and len(cells) == self.width)
            has_width = abs(len(cells) - self.width) <= 1 or signal_count > self.width / 2
            return is_plausible, has_width, signal_count, len(words), index

        header_index = max(range(first_index), key=score_header, default=None)
        if header_index is None or not score_header(header_index)[0]:
            is_range_header = rows[first_index] == [str(column) for column in range(self.width)]  # pandas writes it
            return [""] * self.width, first_index + is_range_header
        headings, units = candidates[header_index], rows[header_index + 1]
        if "\ufffd" in "".join(headings):
            raise InputError("its header is not UTF-8 text. Save the table as CSV in UTF-8")
        if len(units) == len(headings) and any(map(_UNIT_CELL.fullmatch, units)) and not _count_numbers(units):
            headings = [
                f"{heading} ({unit.strip('()[]')})" if _UNIT_CELL.fullmatch(unit) else heading
                for heading, unit in zip(headings, units, strict=True)
            ]
            header_index += 1
        while not headings[-1]:
            headings.pop()
        return headings, header_index + 1

    def read_blocks(self, progress: Progress) -> Iterator[list[str]]:
        """The lines below the header, without quotes, blank lines or a truncated last line."""
        file_size, skip_count = self.path.stat().st_size, self.header_line_count
        with self._open_text() as file:
            previous_lines: list[str] = []
            while text := file.read(_BLOCK_CHARACTER_COUNT) + file.readline():
                *lines, unterminated = _split_lines(text)
                lines, skip_count = lines[skip_count:], max(0, skip_count - len(lines))
                if unterminated.strip():
                    if self._is_truncated(unterminated, (previous_lines + lines)[-_HEAD_LINE_COUNT:]):
                        self.left_out["cut last line"] += 1
                    else:
                        lines.append(unterminated)
                data_lines = [line for line in lines if line and not line.isspace()]
                self.left_out["blank"] += len(lines) - len(data_lines)
                previous_lines = data_lines[-_HEAD_LINE_COUNT:]
                if '"' in text or (self.separator == " " and any(mark in text for mark in ("  ", "\t", " \n", "\n "))):
                    data_lines = [self._remove_quotes_and_padding(line) for line in data_lines]
                yield data_lines
                progress(os.lseek(file.fileno(), 0, os.SEEK_CUR) / file_size)

    def _remove_quotes_and_padding(self, line: str) -> str:
        cells = _split_cells(line, self.separator)
        if '"' in line:  # U+201A resembles a comma in a message, and separates nothing.
            cells = [cell.replace(self.separator, "\u201a") for cell in cells]
        return self.separator.join(cells)

    def _is_truncated(self, line: str, previous_lines: list[str]) -> bool:
        """Whether an unterminated last line has fewer cells, or fewer digits in its last cell, than any before it."""
        cells = _split_cells(line, self.separator)
        similar = [row for other in previous_lines if len(row := _split_cells(other, self.separator)) == len(cells)]
        if not similar:
            return len(cells) != self.width
        digit_counts = [sum(map(str.isdigit, row[-1])) for row in (cells, *similar)]
        lacks_exponent = "e" not in cells[-1].lower() and all("e" in row[-1].lower() for row in similar)
        return digit_counts[0] < min(digit_counts[1:]) or lacks_exponent
