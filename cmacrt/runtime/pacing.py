"""Deadlines on a fixed grid of the monotonic clock, and statistics of how they were met."""

from bisect import bisect
from dataclasses import dataclass
from time import monotonic_ns, sleep, thread_time_ns

from cmacrt.config import Config
from cmacrt.control.stats import TickTimes, summarize_tick_times
from cmacrt.control.timing import EDGES_US, plan_timing

_SPIN_NS = 300_000  # A sleep seldom overshoots by more.
_IDLE_RATIO = 1 / 9  # sleep time over CPU time, which leaves a tenth of the core to other threads
_INNER_EDGES_NS = [round(1e3 * edge) for edge in EDGES_US[1:-1].tolist()]


@dataclass(frozen=True)
class Pacing:
    """Timing statistics of a paced loop."""

    ticks: int
    missed: int  # deadlines, or states of a self-paced robot, that got no tick
    seconds: float
    lateness_us: TickTimes  # from a deadline to the wake-up; NaN for a self-paced robot
    work_us: TickTimes  # from the wake-up until `write` returned


class _Histogram:
    """Durations in the bins of the tick's own histogram. Plain lists cost less per sample than a compiled call."""

    def __init__(self) -> None:
        self.counts, self._worst_ns = [0] * (len(_INNER_EDGES_NS) + 1), 0

    def add_sample(self, duration_ns: int) -> None:
        self.counts[bisect(_INNER_EDGES_NS, duration_ns)] += 1
        if duration_ns > self._worst_ns:
            self._worst_ns = duration_ns

    def compute_percentiles(self, config: Config) -> TickTimes:
        timing = plan_timing(config).build()
        timing.counts[:], timing.worst_ns = self.counts, self._worst_ns
        return summarize_tick_times(timing)


class Pacer:
    """Start each tick with `wait_for_deadline` or `advance_clock`, and end it with `finish_tick`.

    With `enforce_idle`, the thread sleeps for a tenth of the time even when it is behind schedule.
    """

    def __init__(self, config: Config, enforce_idle: bool = False) -> None:
        self.period_ns = 1e9 / config.controller.rate_hz
        self._config, self._enforce_idle = config, enforce_idle
        self._spin_ns = min(_SPIN_NS, self.period_ns / 2)
        self._lateness, self._work = _Histogram(), _Histogram()
        self._index = -1  # of the current period
        self._wakeup_count = self._start_ns = self._wakeup_ns = self._cpu_ns = 0
        self._lateness_ns: int | None = None

    def wait_for_deadline(self) -> int:
        """Sleep, then spin, until the next deadline. Returns the index of the latest deadline that has passed."""
        period, now, idle_ns = self.period_ns, monotonic_ns(), 0.0
        if self._wakeup_count:
            if self._enforce_idle:
                idle_ns = _IDLE_RATIO * (thread_time_ns() - self._cpu_ns)
            # Skip deadlines that have passed or are within half a period of the last wake-up: ticks never burst.
            earliest = max(now + idle_ns, self._wakeup_ns + period / 2)
            index = max(self._index + 1, int((earliest - self._start_ns) / period) + 1)
        else:
            index, self._start_ns, self._cpu_ns = 0, now, thread_time_ns()
        deadline = self._start_ns + round(index * period)
        self._index = index
        self._wakeup_count += 1
        if (sleep_ns := max(deadline - self._spin_ns - now, idle_ns)) > 0:
            sleep(1e-9 * sleep_ns)
            if self._enforce_idle:
                self._cpu_ns = thread_time_ns()
        while (now := monotonic_ns()) < deadline:
            pass
        self._wakeup_ns, self._lateness_ns = now, now - deadline
        if now - deadline >= period:
            self._index = max(index, int((now - self._start_ns) / period))
        return self._index

    def advance_clock(self, period_count: int) -> int:
        """Start a tick now, `period_count` periods of the robot's clock after the last. Returns the period's index."""
        self._index += period_count if self._wakeup_count else 1
        self._wakeup_ns = monotonic_ns()
        self._wakeup_count += 1
        return self._index

    def finish_tick(self) -> None:
        self._work.add_sample(monotonic_ns() - self._wakeup_ns)
        if self._lateness_ns is not None:
            self._lateness.add_sample(self._lateness_ns)

    def get_pacing(self) -> Pacing:
        period_count = self._index + 1
        return Pacing(
            ticks=sum(self._work.counts),
            missed=period_count - self._wakeup_count,
            seconds=1e-9 * period_count * self.period_ns,
            lateness_us=self._lateness.compute_percentiles(self._config),
            work_us=self._work.compute_percentiles(self._config),
        )
