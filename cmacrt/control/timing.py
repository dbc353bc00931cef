"""A histogram of tick durations, of fixed size."""

import math

import numpy as np

from cmacrt.compiler.arena import Block, Plan, Vector
from cmacrt.compiler.jit import kernel
from cmacrt.config import Config

_MIN_DURATION_NS = 64
_BINS_PER_OCTAVE = 16
_OCTAVE_COUNT = 24  # up to a second
EDGES_US = 1e-3 * _MIN_DURATION_NS * 2 ** (np.arange(_OCTAVE_COUNT * _BINS_PER_OCTAVE + 1) / _BINS_PER_OCTAVE)


class Timing(Block):
    budget_ns: float  # infinite if there is none
    shedding: int
    worst_ns: int
    overruns: int
    shed: int
    counts: Vector[np.int64]  # ticks between EDGES_US


def plan_timing(config: Config) -> Plan[Timing]:
    budget = config.controller.budget_us
    return Timing.plan(budget_ns=math.inf if budget is None else 1e3 * budget, shedding=1, counts=len(EDGES_US) - 1)


@kernel(inline=True)
def count_tick(timing: Timing, duration_ns: int) -> None:
    index = int(_BINS_PER_OCTAVE * math.log2(max(duration_ns, _MIN_DURATION_NS) / _MIN_DURATION_NS))
    timing.counts[min(index, len(timing.counts) - 1)] += 1
    timing.worst_ns = max(timing.worst_ns, duration_ns)
    timing.overruns += duration_ns > timing.budget_ns
