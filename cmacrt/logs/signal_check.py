"""A log's signals checked against each other: each derivative must integrate to the signal below it."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from cmacrt.errors import InputError
from cmacrt.logs.log import Array, Log, compute_max_time_step

_WINDOW_S = 0.1  # long enough to average noise and jitter, and short against an arm's motion
_MAX_WINDOW_COUNT = 5000
_MIN_WINDOW_COUNT = 50
_MIN_MEAN_DERIVATIVE = {"qd": 0.05, "qdd": 0.25}  # rad/s and rad/s²: a window below this holds mostly noise
_MIN_RATIO, _MAX_RATIO = 0.7, 1.4
_MIN_CORRELATION, _MATCH_CORRELATION = 0.5, 0.95
_MIN_TRAVEL = 0.01  # rad or rad/s
_DESCRIPTIONS = {"q": "position", "qd": "velocity", "qdd": "acceleration"}


def add_note(log: Log, note: str) -> Log:
    return replace(log, notes=(*log.notes, note))


def report_inconsistency(log: Log, message: str, *, has_override: bool = False) -> Log:
    """Raise `message`, or add it as a note if checks are off. `has_override`: it names an option that accepts `log`."""
    if log.enforce_checks:
        raise InputError(message if has_override else f"{message}. --no-check reads it as it is")
    return add_note(log, f"Warning: {message}.")


def discard_zero_derivatives(log: Log) -> Log:
    """Mark a qd or qdd that is always 0 on a moving joint as missing: drivers publish 0 for an unmeasured one."""
    for name in ("qd", "qdd"):
        if (values := log.signals.get(name)) is None or not (is_zero := ~values.any(axis=0)).any():
            continue
        integral = log.q if name == "qd" or log.qd is None else np.where(np.isnan(log.qd), log.q, log.qd)
        is_zero &= np.ptp(integral, axis=0) > _MIN_TRAVEL
        if is_zero.any():
            values[:, is_zero] = np.nan
            joints = ", ".join(np.array(log.joints)[is_zero])
            log = add_note(log, f"{name} is always 0 for {joints}, though they move, so it is taken as missing.")
    return log


@dataclass(frozen=True)
class _Comparison:
    """The change of a signal over short windows against the integral of its logged derivative, for each joint."""

    ratios: Array  # (joints,) change / integral; NaN where the joint is still or the two are not proportional
    correlations: Array  # (joints, joints) of a derivative (row) with a change (column); NaN for a still joint

    @property
    def is_misscaled(self) -> NDArray[np.bool_]:
        return (self.ratios < _MIN_RATIO) | (self.ratios > _MAX_RATIO)

    @property
    def common_ratio(self) -> float | None:
        """The ratio, if it is positive and alike on every moving joint, as a wrong clock makes it."""
        ratios = self.ratios[~np.isnan(self.ratios)]
        return float(np.median(ratios)) if len(ratios) and ratios.max() < 1.2 * ratios.min() else None


def _compare_derivative(log: Log, signal: str, derivative: str) -> _Comparison:
    time, values, derivatives = log.elapsed, log.signals[signal], log.signals[derivative]
    steps = np.diff(time)
    window_rows = int(np.clip(round(_WINDOW_S * log.rate), 1, max(1, len(log) // 10)))
    starts = np.arange(0, len(log) - window_rows, max(1, len(log) // _MAX_WINDOW_COUNT))
    gap_counts = np.concatenate([[0], np.cumsum(steps > compute_max_time_step(steps))])
    starts = starts[gap_counts[starts] == gap_counts[starts + window_rows]]
    ends, joint_count = starts + window_rows, len(log.joints)
    slopes, means = np.zeros((2, joint_count, len(starts)))
    ratios, is_moving = np.full(joint_count, np.nan), np.zeros(joint_count, bool)
    for joint in np.flatnonzero(~np.isnan(values[0] + derivatives[0])):
        trapezoids = (derivatives[1:, joint] + derivatives[:-1, joint]) * steps / 2
        integral = np.concatenate([[0], np.cumsum(trapezoids)])
        column = values[:, joint]
        if signal == "q" and np.abs(column).max() < 7 and np.ptp(column) > 6:  # It may wrap.
            column = np.unwrap(column)
        slopes[joint], means[joint] = ((x[ends] - x[starts]) / (time[ends] - time[starts]) for x in (column, integral))
        is_used = np.maximum(abs(slopes[joint]), abs(means[joint])) > _MIN_MEAN_DERIVATIVE[derivative]
        is_used &= means[joint] != 0
        is_moving[joint] = is_used.sum() >= _MIN_WINDOW_COUNT
        if is_moving[joint]:
            low, median, high = np.quantile(slopes[joint, is_used] / means[joint, is_used], [0.25, 0.5, 0.75])
            ratios[joint] = median if high - low < abs(median) / 2 else np.nan
    norms = np.outer(np.linalg.norm(means, axis=1), np.linalg.norm(slopes, axis=1))
    correlations = means @ slopes.T / np.where(norms > 0, norms, np.inf)
    correlations[~is_moving] = np.nan
    return _Comparison(ratios, correlations)


def _estimate_rate(log: Log, ratio: float) -> float:
    """The rate (Hz) of evenly spaced rows at which q and qd agree. Jitter in a wrong clock biases `ratio` alone."""
    rate = log.rate / ratio
    retimed = replace(log, time=np.arange(len(log)) / rate, stamps=None, nominal_rate=rate)
    return rate / (_compare_derivative(retimed, "q", "qd").common_ratio or 1.0)


def check_derivatives(log: Log) -> Log:
    """Refuse a velocity or acceleration that has the wrong sign, scale or joint, or a clock that makes it seem so."""
    comparisons = {
        (signal, derivative): _compare_derivative(log, signal, derivative)
        for signal, derivative in (("q", "qd"), ("qd", "qdd"))
        if signal in log.signals and derivative in log.signals
    }
    clock_ratios = [comparison.common_ratio or np.nan for comparison in comparisons.values()]
    # With both derivatives supplied and in agreement, nothing is derived from the time, and a wrong clock is harmless.
    is_clock_unused = len(clock_ratios) == 2 and _MIN_RATIO < clock_ratios[0] / clock_ratios[1] < _MAX_RATIO
    for (signal, derivative), comparison in comparisons.items():
        quantity, rate_of_change = _DESCRIPTIONS[signal], _DESCRIPTIONS[derivative]
        advice = f"--columns {derivative}=WHERE selects another {rate_of_change}, and {derivative}=none derives it"
        is_unrelated = np.isnan(comparison.ratios) & (comparison.correlations.diagonal() < _MATCH_CORRELATION)
        for joint in np.flatnonzero(is_unrelated):
            if comparison.correlations[joint].max() > max(
                _MATCH_CORRELATION, comparison.correlations[joint, joint] + 0.2
            ):
                other = log.joints[comparison.correlations[joint].argmax()]
                message = f"the {rate_of_change} of {log.joints[joint]} belongs to the {quantity} of {other}. {advice}"
                return report_inconsistency(log, message)
        if comparison.is_misscaled.any():
            if ratio := comparison.common_ratio:
                problem = f"the {quantity} changes {ratio:.3g} times as fast as the logged {rate_of_change} says"
                if is_clock_unused:
                    return add_note(log, f"{problem.capitalize()}, so the time is wrong. Nothing is derived from it.")
                if signal == "q":
                    advice = f"If the time is wrong, give --rate {_estimate_rate(log, ratio):.3g}. Otherwise {advice}"
            else:
                ratios = zip(
                    np.array(log.joints)[comparison.is_misscaled],
                    comparison.ratios[comparison.is_misscaled],
                    strict=True,
                )
                details = ", ".join(f"{1 / ratio:.3g} for {joint}" for joint, ratio in ratios)
                problem = f"the logged {rate_of_change} over the derivative of the {quantity} is not 1, but {details}"
            return report_inconsistency(log, f"{problem}. {advice}")
        is_unrelated &= comparison.correlations.diagonal() < _MIN_CORRELATION
        if signal == "q" and is_unrelated.any():
            joints = ", ".join(np.array(log.joints)[is_unrelated])
            log = add_note(log, f"The velocity of {joints} is unrelated to the change of position. {advice}.")
    return log
