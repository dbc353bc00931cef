"""Logs that are tables: text, Parquet and named arrays."""

from cmacrt.logs.memory_limit import prepare_polars_import

prepare_polars_import()  # before any of these modules imports polars
