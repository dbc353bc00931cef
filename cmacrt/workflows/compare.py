"""Rank the memories on one log, by their error on rows that they did not learn from."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cmacrt.config import Config
from cmacrt.errors import InputError
from cmacrt.logs.log import Log
from cmacrt.memory.offline.tuning import compute_rms, select_stratified_rows
from cmacrt.progress import Progress, ignore_progress
from cmacrt.workflows import memories
from cmacrt.workflows.datasets import DEFAULT_MAX_ROWS, Dataset
from cmacrt.workflows.layered import Layered
from cmacrt.workflows.novelty import compute_novel_fraction

_TIMED_QUERIES = 200
_WARM_UP_ROWS = 100


@dataclass(frozen=True)
class MemoryScore:
    """Errors are in the log's unit of effort. A memory that cannot fit this log has only `refused`, the cause."""

    name: str
    rms_error: float = math.nan
    joint_rms_error: tuple[float, ...] = ()
    bytes: int = 0
    fit_s: float = math.nan
    query_us: float = math.nan  # the median of single calls from Python
    fits_budget: bool = False
    chosen: dict[str, Any] = field(default_factory=dict)
    refused: str | None = None


@dataclass(frozen=True)
class Comparison:
    memories: list[MemoryScore]  # best first
    joints: tuple[str, ...]
    budget_us: float | None
    tested_on: str
    train_rows: int
    test_rows: int
    thinned: bool
    mean_rms_error: float  # of always predicting the mean training torque
    novel_share: float
    notes: tuple[str, ...]


def compare_memories(
    logs: Sequence[Log],
    test: Log | None = None,
    *,
    names: Sequence[str] = (),
    config: Config | None = None,
    budget_us: float | None = None,
    max_rows: int = DEFAULT_MAX_ROWS,
    progress: Progress = ignore_progress,
) -> Comparison:
    """Fit each memory in `names` (by default all) to `logs`, and score it on `test`, or else on their last fifth.

    `config` sets the joints, and the layered memory. The budget is by default the config's, or else a tenth of the
    log's period, and infinity means none. Longer logs are thinned evenly to `max_rows`, and the test rows to a quarter
    of that.
    """
    if budget_us is not None and not budget_us > 0:
        raise InputError(f"--budget-us must be above 0, not {budget_us}")
    learners = {name: memories.make_memory(name) for name in names or memories.NAMES}
    dataset = Dataset.from_logs(logs, test, config, max_rows)
    if memories.LAYERED in learners:
        learners[memories.LAYERED] = Layered(dataset.config, torque=dataset.torque)
    budget = budget_us or ((config.controller.budget_us or math.inf) if config else float(f"{1e5 / dataset.rate:.3g}"))
    scores: list[MemoryScore] = []
    for name, memory in learners.items():
        progress(len(scores) / len(learners))
        try:
            scores.append(_score_memory(name, memory, dataset, budget))
        except InputError as error:
            scores.append(MemoryScore(name, refused=str(error)))
    return Comparison(
        memories=sorted(scores, key=lambda score: math.inf if score.refused else score.rms_error),
        joints=tuple(dataset.config.robot.joints),
        budget_us=budget if math.isfinite(budget) else None,
        tested_on="the last fifth" if test is None else test.source,
        train_rows=len(dataset.x),
        test_rows=len(dataset.test_x),
        thinned=dataset.is_thinned,
        mean_rms_error=compute_rms(dataset.test_y - dataset.y.mean(axis=0)),
        novel_share=compute_novel_fraction(dataset.x, dataset.test_x),
        notes=dataset.notes,
    )


def _score_memory(name: str, memory: memories.Learner, dataset: Dataset, budget_us: float) -> MemoryScore:
    warm_up_rows = select_stratified_rows(len(dataset.x), _WARM_UP_ROWS)
    memories.make_memory(name).fit(dataset.x[warm_up_rows], dataset.y[warm_up_rows])  # compiles before the timed fit
    start = time.perf_counter()
    memory.fit(dataset.x, dataset.y)
    fit_s = time.perf_counter() - start
    errors = memory.predict(dataset.test_x) - dataset.test_y
    times = []
    for row in dataset.test_x[select_stratified_rows(len(errors), _TIMED_QUERIES)]:
        start = time.perf_counter()
        memory.predict(row)
        times.append(time.perf_counter() - start)
    query_us = 1e6 * float(np.median(times))
    by_joint, chosen = tuple(compute_rms(column) for column in errors.T), getattr(memory, "chosen", {})
    return MemoryScore(
        name, compute_rms(errors), by_joint, memory.nbytes, fit_s, query_us, query_us <= budget_us, chosen
    )
