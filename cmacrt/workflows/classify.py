"""Which of some labelled logs (tools or payloads) a log resembles.

A tool changes the torque that a motion needs, not the motion. So each label gets a memory of its torque, and a
density of the errors which that memory makes on held-out rows: together they are p(torque | motion, label).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from cmacrt.errors import InputError
from cmacrt.logs.log import Log, Torque
from cmacrt.logs.samples import make_training_samples
from cmacrt.memory.offline import LWR, Parzen, least_risk
from cmacrt.memory.offline.activation import Floats
from cmacrt.memory.offline.densities import make_rejection_costs
from cmacrt.memory.offline.tuning import compute_rms, select_stratified_rows, split_time_blocks
from cmacrt.progress import Progress, ignore_progress
from cmacrt.workflows.datasets import select_training_rows
from cmacrt.workflows.novelty import compute_novel_fraction

_LABELLED_ROWS, _QUERY_ROWS = 10_000, 1000
_BLOCK_COUNT = 20
_EFFECTIVE_ROWS_PER_BLOCK = 4  # the effective sample size of a block of time, whose rows are correlated
_MAX_ERROR_GROWTH = 2.0  # Another day's errors may be this many times those within one log.


@dataclass(frozen=True)
class Resemblance:
    label: str
    posterior: float
    rms_error: float  # of this label's memory on the log
    usual_rms_error: float  # and on held-out rows of its own logs
    novel_share: float  # of the log's motion, outside this label's logs


@dataclass(frozen=True)
class Classification:
    answer: str  # the label, or "don't know"
    label: str | None
    reason: str
    labels: list[Resemblance]  # the likeliest first
    none_of_them: float  # with the labels' posteriors, this sums to 1


def classify_logs(
    log: Log,
    labelled: Mapping[str, Sequence[Log]],
    *,
    doubt: float = 0.25,
    progress: Progress = ignore_progress,
) -> Classification:
    """Decide by least risk, where a wrong label costs 1 and "don't know" costs `doubt`."""
    if not 0 < doubt <= 1:
        raise InputError(f"--doubt is the cost of not knowing, above 0 and at most 1, not {doubt}")
    if not labelled:
        raise InputError("give at least one labelled log, as LABEL=LOG")
    kinds = {other.torque for logs in ([log], *labelled.values()) for other in logs} - {Torque.UNKNOWN}
    if len(kinds) > 1:
        raise InputError(f"these logs hold different kinds of torque: {' and '.join(sorted(kinds))}. See --torque")
    samples = make_training_samples([log])
    x, tau = select_training_rows(samples, _QUERY_ROWS)
    evidence: list[Floats] = []
    statistics = []
    for logs in labelled.values():
        progress(len(evidence) / len(labelled))
        labelled_x, labelled_tau = select_training_rows(make_training_samples(logs, samples.joints), _LABELLED_ROWS)
        training, validation = split_time_blocks(len(labelled_x))
        memory = LWR().fit(labelled_x[training], labelled_tau[training])
        reference, errors = labelled_tau[validation] - memory.predict(labelled_x[validation]), tau - memory.predict(x)
        evidence.append(
            _compute_log_evidence(reference, errors, min_unit=1e-3 * labelled_tau.std(axis=0).max() + 1e-12)
        )
        statistics.append((compute_rms(errors), compute_rms(reference), compute_novel_fraction(labelled_x, x)))

    scores = np.column_stack(evidence)
    unexplained = np.isneginf(scores).all(axis=1)
    *posterior, unexplained_fraction = softmax(
        np.column_stack([_EFFECTIVE_ROWS_PER_BLOCK * scores, np.where(unexplained, 0, -np.inf)]), axis=1
    ).mean(axis=0)
    costs = np.delete(make_rejection_costs(len(labelled) + 1, doubt), -2, axis=0)  # "none of them" is not an action
    label = [*labelled, None][least_risk([*posterior, unexplained_fraction], costs)] if max(posterior) > 0 else None
    ranked = [
        Resemblance(name, probability, *values)
        for name, probability, values in zip(labelled, posterior, statistics, strict=True)
    ]
    ranked.sort(key=lambda entry: (-round(entry.posterior, 6), entry.rms_error))
    return Classification(
        "don't know" if label is None else label,
        label,
        _format_reason(label, ranked, unexplained_fraction),
        ranked,
        unexplained_fraction,
    )


def _compute_log_evidence(reference: Floats, errors: Floats, min_unit: float) -> Floats:
    """The log density of `errors` in each block of time; minus infinity where they are outliers to `reference`."""
    unit = np.maximum(np.sqrt(np.mean(reference**2, axis=0)), min_unit)
    reference = reference[select_stratified_rows(len(reference), 500)] / unit
    density = Parzen(bandwidth=1.0, scaling="none").fit(np.vstack([reference, -reference]))
    drifted = density.log_density(_MAX_ERROR_GROWTH * np.vstack([reference, np.ones_like(unit)]))
    floor = min(np.quantile(drifted, 0.05), drifted[-1])  # the last holds even where the reference errors are all 0
    blocks = np.array_split(density.log_density(errors / unit), min(_BLOCK_COUNT, len(errors)))
    typical = np.array([np.median(block) for block in blocks])
    return np.where(typical >= floor, typical - np.log(unit).sum(), -np.inf)


def _format_reason(label: str | None, ranked: Sequence[Resemblance], unexplained_fraction: float) -> str:
    first = ranked[0]
    if label is not None:
        return f"its torque is that of {label} for {first.posterior:.0%} of the time"
    if unexplained_fraction < 1 - first.posterior - unexplained_fraction:
        return f"the torques of {first.label} and {ranked[1].label} both fit it"
    if (novel := min(entry.novel_share for entry in ranked)) > 0.25:
        return f"{novel:.0%} of its motion lies outside every labelled log; label logs of a motion like this one"
    return f"for {unexplained_fraction:.0%} of the time its torque is unlike that of any label"
