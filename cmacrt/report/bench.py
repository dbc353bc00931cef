"""A benchmark as terminal text."""

from dataclasses import astuple

from rich import box
from rich.filesize import decimal
from rich.table import Table

from cmacrt.report.console import format_figure, out
from cmacrt.report.timing import format_pacing_lines
from cmacrt.workflows.bench import BenchmarkResult

_JOB_LABELS = {
    "python_learning": "Python, learning",
    "compiled_learning": "compiled, learning",
    "python_frozen": "Python, frozen",
    "compiled_frozen": "compiled, frozen",
    "numpy_pd": "numpy PD law",
    "numpy_table": "numpy table update",
}


def print_bench(bench: BenchmarkResult) -> None:
    joints = f"{bench.joints} joint{'s' * (bench.joints > 1)}"
    out.print(f"{joints} at {bench.rate_hz:g} Hz, {decimal(bench.bytes)} of state, on {bench.cpu}")
    for title, mode in ("back to back", "back_to_back_us"), ("paced", "paced_us"):
        table = Table(box=box.SIMPLE_HEAD)
        table.add_column(f"{title}, µs")
        for heading in "median", "99%", "99.9%", "worst":
            table.add_column(heading, justify="right")
        for name, call_times in bench.times.items():
            table.add_row(_JOB_LABELS[name], *map(format_figure, astuple(getattr(call_times, mode))))
        out.print(table)
    budget = f"the budget of {bench.budget_us:g} µs" if bench.budget_us else "the period"
    fits = f"the required work of a tick takes {bench.required_us:.3g} µs, and fits {budget}"
    verdict = f"a paced loop would not start: {bench.refusal}" if bench.refusal else fits
    out.print("\n".join([*format_pacing_lines(bench.pacing), f"Budget     {verdict}"]), soft_wrap=True)
