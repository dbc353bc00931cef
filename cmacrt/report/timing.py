"""Tick times and pacing, as lines of text."""

import math

from cmacrt.control.stats import TickTimes
from cmacrt.runtime.pacing import Pacing


def format_percentiles(times: TickTimes) -> str:
    return (
        f"median {times.median:.1f} µs, 99% {times.p99:.1f} µs, 99.9% {times.p999:.1f} µs, worst {times.worst:.1f} µs"
    )


def format_pacing_lines(pacing: Pacing) -> list[str]:
    lateness = f"Lateness   {format_percentiles(pacing.lateness_us)}, from a deadline to waking up"
    return [
        *([] if math.isnan(pacing.lateness_us.worst) else [lateness]),  # A self-paced robot sets no deadlines.
        f"Loop       {format_percentiles(pacing.work_us)}, from waking up to the end of the work",
        f"Deadlines  {pacing.missed:,} of {pacing.ticks + pacing.missed:,} missed in {pacing.seconds:.1f} s",
    ]
