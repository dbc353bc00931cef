"""Sweeps: a `grid` of settings, `runs` of each in a `pool` of workers, and a `results_table` of those that are done."""

from cmacrt.workflows.sweep.search import Point, Sweep, check_replaceable, sweep, write_config

__all__ = ["Point", "Sweep", "check_replaceable", "sweep", "write_config"]
