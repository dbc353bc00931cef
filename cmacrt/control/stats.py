"""What a controller reports about its whole run."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from cmacrt.config import Config
from cmacrt.control.diagnostics import Warnings
from cmacrt.control.saving import Origin
from cmacrt.control.status import PAUSE_NAMES, StatusReader
from cmacrt.control.tick import State
from cmacrt.control.timing import EDGES_US, Timing
from cmacrt.learning.inputs import Array
from cmacrt.memory.table import get_collision_rate


@dataclass(frozen=True)
class TickTimes:
    """µs inside the compiled tick. The percentiles are rounded up, by at most 4%."""

    median: float
    p99: float
    p999: float
    worst: float


@dataclass(frozen=True)
class Stats:
    rows: int
    rows_used: int
    bytes: int  # of the whole controller
    table_bytes: int  # of the rows alone
    collision_rate: float  # of the hash
    loads: int  # payloads for which it holds a model, the bare tool included
    ticks: int
    tick_us: TickTimes
    budget_us: float | None
    overruns: int  # ticks longer than the budget
    shed: int  # replay updates left out to keep the budget
    histogram: tuple[Array, NDArray[np.int64]]  # edges in µs, and the ticks between them
    paused: str | None
    paused_fractions: dict[str, float]  # of the ticks, for each cause that has occurred
    rigid_body: bool
    delay_s: float  # the estimated time from a command to its effect
    _warnings: Warnings = field(repr=False, compare=False)

    @property
    def warnings(self) -> list[str]:
        """The first access takes about 10 ms with a URDF."""
        return self._warnings.messages


def summarize_tick_times(timing: Timing) -> TickTimes:
    cumulative, worst = np.cumsum(timing.counts), 1e-3 * timing.worst_ns
    if not cumulative[-1]:
        return TickTimes(math.nan, math.nan, math.nan, math.nan)
    bins = np.searchsorted(cumulative, cumulative[-1] * np.array([0.5, 0.99, 0.999]))
    median, p99, p999 = np.minimum(EDGES_US[1:][bins], worst).tolist()
    return TickTimes(median, p99, p999, worst)


def read_stats(state: State, config: Config, origin: Origin) -> Stats:
    timing, learner, counts = state.timing, state.learner, state.pause_counts.tolist()
    table = learner.model.memory.table
    fractions = {name: counts[pause] / sum(counts) for pause, name in PAUSE_NAMES.items() if counts[pause]}
    return Stats(
        rows=table.rows,
        rows_used=table.used,
        bytes=state.arena.nbytes,
        table_bytes=table.arena.nbytes,
        collision_rate=get_collision_rate(table),
        loads=int(np.count_nonzero(learner.payloads.ids)) + bool(learner.payloads.has_payload),
        ticks=int(timing.counts.sum()),
        tick_us=summarize_tick_times(timing),
        budget_us=config.controller.budget_us,
        overruns=timing.overruns,
        shed=timing.shed,
        histogram=(EDGES_US.copy(), timing.counts.copy()),
        paused=StatusReader(state).read_status().paused,
        paused_fractions=fractions,
        rigid_body=bool(learner.model.is_rigid),
        delay_s=state.adaptation.timing.delay,
        _warnings=Warnings(state, config, origin, fractions),
    )
