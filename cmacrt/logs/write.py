"""Writing cmacrt's table format: `time, q_<joint>, qd_<joint>, qdd_<joint>, tau_<joint>`."""

import re
from collections.abc import Mapping, Sequence
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from cmacrt.files import PathLike, replace_atomically
from cmacrt.logs.log import Array, Log, Stamps

if TYPE_CHECKING:
    import polars as pl

# A spreadsheet that splits at semicolons or tabs would start a cell here, whatever the quotes.
_FORMULA_START = re.compile(r'(?<=[;\t\r\n])(?=[" ]*[-+=@])')


def make_table(
    joints: Sequence[str], time: Array, signals: Mapping[str, Array], stamps: Stamps | None = None
) -> pl.DataFrame:
    """`time` and each (rows, joints) signal. With `stamps`, the time comes from them, to the nanosecond."""
    import polars as pl

    clock = pl.Series(time) if stamps is None else pl.Series(stamps).cast(pl.Decimal(38, 9)) / 10**9
    columns = {
        f"{signal}_{joint}": column
        for signal, values in signals.items()
        for joint, column in zip(joints, values.T, strict=True)
    }
    return pl.DataFrame({"time": clock, **columns})


def write_csv(file: BinaryIO, table: pl.DataFrame, header: bool = True) -> None:
    """Every heading starts with its signal's name, so a spreadsheet never takes a joint's name for a formula."""
    table.rename(lambda heading: _FORMULA_START.sub("'", heading)).write_csv(file, include_header=header)


def write_table(
    path: PathLike, joints: Sequence[str], time: Array, signals: Mapping[str, Array], stamps: Stamps | None = None
) -> None:
    """Write the table of `make_table`: as Parquet if `path` ends in .parquet, and otherwise as CSV."""
    table = make_table(joints, time, signals, stamps)
    with replace_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        if Path(path).suffix.lower() == ".parquet":
            table.write_parquet(buffer := BytesIO())  # polars would hide the cause of a failed write
            file.write(buffer.getbuffer())
        else:
            write_csv(file, table)


def write_log(path: PathLike, log: Log) -> None:
    """Write `log` in cmacrt's table format, in CSV or Parquet."""
    write_table(path, log.joints, log.time, log.signals, log.stamps)
