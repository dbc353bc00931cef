"""Try many configs on one task, and find the smallest that is good enough."""

import hashlib
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from joblib import delayed

from cmacrt.config import Config, load_config
from cmacrt.config.write import format_config, format_flow_style
from cmacrt.control.entry import compile_step
from cmacrt.errors import InputError
from cmacrt.files import replace_atomically
from cmacrt.progress import Progress, ignore_progress
from cmacrt.workflows.sweep.grid import Settings, check_run_count, make_default_grid, parse_grid
from cmacrt.workflows.sweep.pool import open_pool
from cmacrt.workflows.sweep.results_table import add_runs, read_outcomes
from cmacrt.workflows.sweep.runs import ClosedLoop, Outcome, Task, add_tick_times, run_learning

_HEADING = "Written by cmacrt sweep"
_RUNS_PER_WORKER = 2  # in a batch; after each, the workers are idle while its runs are timed


@dataclass
class Point:
    settings: Settings
    config: Config
    by_seed: list[Outcome]
    outcome: Outcome  # over the seeds: mean errors and hash collision rate, and the largest sizes and times
    pareto: bool = False  # no other point is both as small and as accurate, and better in one of the two

    @property
    def met_budget(self) -> bool:
        return self.outcome.meets_budget(self.config.controller.budget_us)

    @property
    def worst_error(self) -> float:
        """Of its seeds. NaN if one of them stopped."""
        return float(np.max([outcome.error for outcome in self.by_seed]))


@dataclass
class Sweep:
    config: Config
    points: list[Point]  # in the order asked
    on_log: bool
    target: float | None
    csv: Path | None
    resumed: int  # runs that were taken from the CSV
    notes: tuple[str, ...] = ()

    @property
    def finished(self) -> list[Point]:
        """Smallest first."""
        return sorted((point for point in self.points if not point.outcome.stopped), key=_get_size_and_error)

    @property
    def all_refused(self) -> bool:
        """No point could be built, so the request itself is invalid."""
        return not any(point.outcome.bytes for point in self.points)

    @property
    def best(self) -> Point | None:
        """The smallest point that meets the target with every seed, inside the budget."""
        target = self.target or math.nan
        return next((point for point in self.finished if point.met_budget and point.worst_error <= target), None)


@dataclass(frozen=True)
class _Run:
    id: str
    settings: Settings
    seed: int
    config: Config


def _get_size_and_error(point: Point) -> tuple[int, float]:
    return point.outcome.bytes, point.outcome.error


def _plan_run(task: Task, point: Config, settings: Settings, seed: int) -> _Run:
    seeds = {"sim.seed": point.sim.seed + seed, "memory.seed": point.memory.seed + seed}
    config = load_config(point, seeds if seed else ())
    # The budget changes no run, since nothing is shed: another budget only re-evaluates the same times.
    identity = (
        config.model_dump(exclude={"controller": {"budget_us"}}),
        task.compute_fingerprint(config),
        version("cmacrt"),
    )
    return _Run(f"r{hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]}", settings, seed, config)


def _merge_seeds(outcomes: Sequence[Outcome]) -> Outcome:
    merged: dict[str, Any] = {"stopped": next((outcome.stopped for outcome in outcomes if outcome.stopped), None)}
    for name in (field.name for field in fields(Outcome) if field.name not in merged):
        values = np.array([getattr(outcome, name) for outcome in outcomes])
        merged[name] = (values.mean() if "error" in name or name == "collision_rate" else values.max()).item()
    return Outcome(**merged)


def mark_pareto_front(finished: Sequence[Point]) -> None:
    """`finished` is sorted by size, and then by error."""
    last = (0, math.inf)
    for point in finished:
        point.pareto = point.outcome.error < last[1] or _get_size_and_error(point) == last
        if point.pareto:
            last = _get_size_and_error(point)


def _execute_runs(
    task: Task, runs: list[_Run], csv: Path | None, jobs: int | None, scheduler: str | None, done: Callable[[int], None]
) -> dict[str, Outcome]:
    outcomes: dict[str, Outcome] = {}
    with open_pool(jobs, scheduler, len(runs)) as (parallel, workers):
        compile_step()  # once here, so that local workers find it compiled
        for start in range(0, len(runs), size := workers * _RUNS_PER_WORKER):
            batch = runs[start : start + size]
            learned = parallel(delayed(run_learning)(task, run.config) for run in batch)
            for run, (outcome, saved) in zip(batch, learned, strict=True):
                outcomes[run.id] = outcome = add_tick_times(task, run.config, outcome, saved)
                met_budget = outcome.meets_budget(run.config.controller.budget_us)
                if csv:
                    add_runs(csv, [(run.id, {**run.settings, "seed": run.seed, "met_budget": met_budget}, outcome)])
                done(len(outcomes))
    return outcomes


def sweep(
    config: Config,
    vary: Sequence[str] = (),
    *,
    task: Task | None = None,
    seeds: int = 1,
    target: float | None = None,
    csv: Path | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress = ignore_progress,
) -> Sweep:
    """Run `task` (by default the closed loop) for each combination of `vary`, whose items read "key=a,b,...".

    Seed k adds k to `sim.seed` and `memory.seed`. Runs that `csv` holds are not repeated, and new ones are added to it.
    """
    task = task or ClosedLoop()
    grid = parse_grid(vary) if vary else make_default_grid(config.memory, task.on_log)
    if target is not None and not 0 < target < math.inf:
        raise InputError(f"the target must be a number above 0, not {target:g}")
    check_run_count(len(grid) * seeds)
    configs = [load_config(config, settings) for settings in grid]
    plans = [[_plan_run(task, *point, seed) for seed in range(seeds)] for point in zip(configs, grid, strict=True)]
    runs, known = {run.id: run for plan in plans for run in plan}, read_outcomes(csv) if csv else {}
    pending = [run for run in runs.values() if run.id not in known]
    resumed = len(runs) - len(pending)
    if pending:
        progress(resumed / len(runs))
        known |= _execute_runs(
            task, pending, csv, jobs, scheduler, lambda count: progress((resumed + count) / len(runs))
        )
    points = []
    for first, outcomes in ((plan[0], [known[run.id] for run in plan]) for plan in plans):
        points.append(Point(first.settings, first.config, outcomes, _merge_seeds(outcomes)))
    result = Sweep(config, points, task.on_log, target, csv, resumed, task.notes)
    mark_pareto_front(result.finished)
    return result


def check_replaceable(path: Path) -> None:
    """Before long work: a config that the user wrote is never replaced."""
    if path.is_file() and path.stat().st_size and not path.read_bytes().startswith(f"# {_HEADING}".encode()):
        raise InputError(f"{path} exists, and no sweep wrote it: choose another name with --out")


def write_config(point: Point, path: Path, verdict: str, whole: bool = True) -> None:
    """Not `whole`: the memory section alone. Limits and gains derived from a log must never command an arm."""
    heading = f"{_HEADING}, which may replace it. {verdict}"
    keys = "".join(f"  {key}: {format_flow_style(value)}\n" for key, value in point.config.memory.model_dump().items())
    section = (
        f"# {heading}\n# A log gives no limits or gains, so put this section into your arm's config.\nmemory:\n{keys}"
    )
    with replace_atomically(path) as temporary:
        temporary.write_text(format_config(point.config, heading) if whole else section, encoding="utf-8")
