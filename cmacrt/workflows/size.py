"""The memory size and the sample count that an error needs: by Lin and Vitter's bounds, and by measurement."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import stdtrit

from cmacrt.compiler.arena import round_up
from cmacrt.config import Config, load_config
from cmacrt.errors import InputError
from cmacrt.logs.log import Array, Log
from cmacrt.memory.features import GROUP
from cmacrt.memory.offline import Cover, Medians
from cmacrt.memory.offline.bounds import Bound
from cmacrt.memory.offline.tuning import compute_rms, select_stratified_rows
from cmacrt.progress import Progress, ignore_progress
from cmacrt.workflows.datasets import DEFAULT_MAX_ROWS, Dataset
from cmacrt.workflows.layered import Layered
from cmacrt.workflows.novelty import compute_novel_fraction
from cmacrt.workflows.size_bounds import Estimates, compute_bounds

_MAX_TABLE_ROWS = 2**20
_TERMS_PER_JOINT = 5  # of a joint: two for friction, one for inertia and two for gravity
_BLOCK_COUNT = 10  # of the held-out rows: their errors count as independent
_MIN_TEST_ROWS = 5 * _BLOCK_COUNT


@dataclass(frozen=True)
class Measurement:
    """The smallest size that reached the error. If none did, the size that came closest, with all the samples."""

    name: str
    reached: bool
    settings: dict[str, Any]
    rows: int
    bytes: int  # for layered, of the whole controller
    samples: int
    rms_error: float
    rms_error_bound: float  # the held-out error is below this, at the asked confidence


@dataclass(frozen=True)
class Sizing:
    verdict: str
    reached: bool
    too_short: bool
    target_rms_error: float
    confidence: float
    estimates: Estimates
    bounds: list[Bound]
    measured: list[Measurement]  # the controller's memory first
    config: dict[str, Any] | None  # the keys to set, if the controller's memory reached the error
    train_rows: int
    test_rows: int
    notes: tuple[str, ...]


def estimate_size(
    logs: Sequence[Log],
    error: float,
    confidence: float = 0.95,
    *,
    test: Log | None = None,
    config: Config | None = None,
    max_rows: int = DEFAULT_MAX_ROWS,
    progress: Progress = ignore_progress,
) -> Sizing:
    """Size a memory for an RMS `error` in the log's unit of effort, on `test` or else on the last fifth of `logs`."""
    if not 1e-12 <= error < math.inf:
        raise InputError(f"--error is an RMS torque error above 0, such as 0.5, not {error}")
    if not 0.5 <= confidence < 1:
        raise InputError(f"--confidence is a probability from 0.5 to below 1, such as 0.95, not {confidence}")
    dataset = Dataset.from_logs(logs, test, config, max_rows)
    estimates, bounds = compute_bounds(dataset, error, confidence)
    fit_counter = itertools.count(1)  # The total is unknown, so the progress is asymptotic.
    search = _SizeSearch(dataset, error, confidence, lambda: progress(1 - 0.9 ** next(fit_counter)))
    measured = [
        search.minimize_samples(find()) for find in (search.search_layered, search.search_cover, search.search_medians)
    ]
    verdict, too_short = _format_verdict(search, measured[0])
    reached = measured[0].reached and not too_short
    thinned = ("The log was thinned evenly (see --max-rows).",) if dataset.is_thinned else ()
    keys = {"memory": measured[0].settings} if reached else None
    rows = len(dataset.x), len(dataset.test_x)
    return Sizing(
        verdict,
        reached,
        too_short,
        error,
        confidence,
        estimates,
        bounds,
        measured,
        keys,
        *rows,
        dataset.notes + thinned,
    )


def _list_doublings(first: int, last: int) -> list[int]:
    return [*(first << power for power in range(64) if first << power < last), last]


def _compute_rms_bound(errors: Array, confidence: float) -> float:
    """Return Student's upper bound on the RMS of `errors` (rows, joints), over blocks of time."""
    squares = [compute_rms(block) ** 2 for block in np.array_split(errors, min(_BLOCK_COUNT, len(errors)))]
    if (degrees := len(squares) - 1) == 0:
        return math.inf
    return math.sqrt(compute_rms(errors) ** 2 + np.std(squares) * stdtrit(degrees, confidence) / math.sqrt(degrees))


def _select_closest(results: Sequence[Measurement]) -> Measurement:
    """The first that is within 1% of the least error."""
    min_error = min(result.rms_error_bound for result in results)
    return next(result for result in results if result.rms_error_bound <= 1.01 * min_error)


@dataclass(frozen=True)
class _SizeSearch:
    """Doubles a size until it reaches the error (the paper's notes 2 and 4)."""

    dataset: Dataset
    error: float
    confidence: float
    on_fit: Callable[[], None]

    def search_layered(self) -> Measurement:
        """Fourier features and table rows can substitute for each other, so the fewest bytes decide."""
        memory, sizes = self.dataset.config.memory, _list_doublings(64, _MAX_TABLE_ROWS)
        # A fit could do with fewer than each joint's own features, but the controller could not continue learning.
        min_terms = round_up(1 + _TERMS_PER_JOINT * self.dataset.y.shape[1], GROUP)
        linear_layers = (
            [{}] if memory.rigid_body else [{"terms": terms} for terms in _list_doublings(min_terms, memory.terms)]
        )

        def search_rows(settings: dict[str, Any], sizes: Iterable[int], sufficient_error: float = 0.0) -> Measurement:
            candidates = (settings | {"rows": rows, "addressing": "coalesced"} for rows in sizes)
            return self._find_first("layered", candidates, sufficient_error)

        missed, reached = [], []
        for settings in linear_layers:
            if not (largest := search_rows(settings, [_MAX_TABLE_ROWS])).reached:
                missed.append(largest)
                continue
            reached.append(search_rows(settings, sizes))
            if reached[-1].rows == sizes[0]:  # More features would only add bytes.
                break
        if reached:
            return min(reached, key=lambda result: result.bytes)
        closest = _select_closest(missed)
        return search_rows(closest.settings, sizes, sufficient_error=1.01 * closest.rms_error_bound)

    def search_cover(self) -> Measurement:
        max_radius = math.sqrt(self.dataset.x.shape[1]) * 2
        return self._find_first("cover", ({"radius": max_radius / 2 ** (step / 2)} for step in range(20)))

    def search_medians(self) -> Measurement:
        sizes = _list_doublings(1, min(len(self.dataset.x), 4096))
        return self._find_first("medians", ({"size": rows, "method": "fast"} for rows in sizes))

    def minimize_samples(self, result: Measurement) -> Measurement:
        counts = _list_doublings(16, result.samples)[:-1] if result.reached else ()
        fewer = (self._measure(result.name, result.settings, samples) for samples in counts)
        return replace(next((other for other in fewer if other.reached), result), rows=result.rows, bytes=result.bytes)

    def make_memory(self, name: str, settings: dict[str, Any]) -> Layered | Cover | Medians:
        if name == "layered":
            overrides = {f"memory.{key}": value for key, value in settings.items()}
            return Layered(load_config(self.dataset.config, overrides), torque=self.dataset.torque)
        return Cover(**settings) if name == "cover" else Medians(**settings)

    def _find_first(
        self, name: str, candidates: Iterable[dict[str, Any]], sufficient_error: float = 0.0
    ) -> Measurement:
        results = []
        for settings in candidates:
            results.append(self._measure(name, settings, len(self.dataset.x)))
            if results[-1].reached or results[-1].rms_error_bound <= sufficient_error:
                return results[-1]
        return _select_closest(results)

    def _measure(self, name: str, settings: dict[str, Any], samples: int) -> Measurement:
        dataset, memory = self.dataset, self.make_memory(name, settings)
        rows = select_stratified_rows(len(dataset.x), samples)
        memory.fit(dataset.x[rows], dataset.y[rows])
        self.on_fit()
        test_rows = select_stratified_rows(len(dataset.test_x), 5000)
        errors = memory.predict(dataset.test_x[test_rows]) - dataset.test_y[test_rows]
        bound = _compute_rms_bound(errors, self.confidence)
        if isinstance(memory, Layered):
            size = settings["rows"], memory.state.arena.nbytes
        else:
            size = memory.tables[0].stats().rows_used if isinstance(memory, Cover) else settings["size"], memory.nbytes
        return Measurement(name, bound <= self.error, settings, *size, samples, compute_rms(errors), bound)


def _format_verdict(search: _SizeSearch, layered: Measurement) -> tuple[str, bool]:
    """Return the result as a sentence, and whether the log is too short to decide."""
    dataset, error = search.dataset, search.error
    goal = f"an RMS error of {error:g} at {100 * search.confidence:g}% confidence"
    short = "The log is too short to tell"
    if len(dataset.test_x) < _MIN_TEST_ROWS:
        return f"{short}: only {len(dataset.test_x)} rows are held out, and it takes {_MIN_TEST_ROWS}.", True
    if layered.reached:
        terms = f"{layered.settings['terms']:,} terms, " if "terms" in layered.settings else ""
        return f"{terms}{layered.rows:,} rows and {layered.samples:,} samples reach {goal}.", False
    if layered.rms_error <= error:
        return (
            f"{short}: the held-out error is {layered.rms_error:.3g}, but may be up to {layered.rms_error_bound:.3g}.",
            True,
        )
    if (novel := compute_novel_fraction(dataset.x, dataset.test_x)) > 0.1:
        cause = f"{novel:.0%} of the held-out motion lies outside the training data"
        return f"{short}: {cause}, and the error there is {layered.rms_error:.3g}. Record for longer.", True
    start, memory = len(dataset.x) // 4, search.make_memory(layered.name, layered.settings)
    memory.fit(dataset.x[start:], dataset.y[start:])
    if layered.rms_error < 0.95 * (before := compute_rms(memory.predict(dataset.test_x) - dataset.test_y)):
        cause = (
            f"the error is still falling, from {before:.3g} on three quarters of it to {layered.rms_error:.3g} on all"
        )
        return f"{short}: {cause}. Record for longer.", True
    floor = f"the error stays at {layered.rms_error:.3g} (up to {layered.rms_error_bound:.3g}) at any size"
    return f"No size reaches {goal}: {floor}. Ask for a larger --error.", False
