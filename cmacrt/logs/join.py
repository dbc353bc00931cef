"""Combining `Rows`: signals of one run joined on time, and consecutive parts or episodes concatenated."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cmacrt.errors import InputError
from cmacrt.logs.log import SIGNALS, Array, Torque, compute_max_time_step, find_joint, find_joints
from cmacrt.logs.rows import Rows

_MIN_EPISODE_GAP_S = 1.0
_MIN_COVERED_FRACTION = 0.9  # A note reports a signal that covers less of the run.


def resample_signal(time: Array, values: Array, new_time: Array, *, is_command: bool) -> Array:
    """`values` (rows, joints) at `new_time`. NaN outside `time` and within its gaps. Neither time need be sorted.

    A measurement is interpolated linearly. A command is held until the next one (zero-order hold), and counts from
    half a period early, since a controller publishes it just after the state that it was computed from.
    """
    valid = np.flatnonzero(np.isfinite(time) & ~np.isinf(values).any(axis=1) & ~np.isnan(values).all(axis=1))
    time, first_indices = np.unique(time[valid], return_index=True)
    values = values[valid[first_indices]]
    new_steps = np.diff(np.unique(new_time[np.isfinite(new_time)]))
    if len(time) < 2 or not len(new_steps):
        return np.full((len(new_time), values.shape[1]), np.nan)
    steps = np.diff(time)
    tolerance = min(np.median(steps), np.median(new_steps)) / 2
    before = (np.searchsorted(time, new_time + is_command * tolerance, "right") - 1).clip(0, len(time) - 1)
    after = np.minimum(before + 1, len(time) - 1)
    span = time[after] - time[before]
    is_spanned = (new_time >= time[0]) & (span > 0) & (span <= compute_max_time_step(steps))
    is_near_before, is_near_after = (np.abs(new_time - time[index]) <= tolerance for index in (before, after))
    weights = np.where(is_spanned, (new_time - time[before]) / np.where(span > 0, span, 1), ~is_near_before)
    result = values[before]
    if not is_command:
        result += weights[:, None] * (values[after] - result)
    result[~(is_spanned | is_near_before | is_near_after)] = np.nan
    return result


def add_signals(base: Rows, other: Rows, label: str, *, use_receive_time: bool = False) -> None:
    """Resample the signals of `other` at the times of `base`, and add them to it. `label` names `other` in messages.

    With `use_receive_time`, `other` has no stamps of its own, so it is a command and the recorder's clock is used.
    """
    time, new_time = (rows.receive_time if use_receive_time else rows.time for rows in (other, base))
    assert time is not None and new_time is not None
    columns = _match_joints(base, other, label)
    for name, values in other.signals.items():
        continuous = np.unwrap(values, axis=0) if name == "q" else values
        resampled = resample_signal(time, continuous, new_time, is_command=use_receive_time)
        covered_fraction = np.isfinite(resampled).any(axis=1).sum() / np.isfinite(base.primary_values).any(axis=1).sum()
        if not covered_fraction:
            raise InputError(
                f"the {name} of {label} ({_format_span(time)}) does not overlap the positions "
                f"({_format_span(new_time)}) in time"
            )
        if covered_fraction < _MIN_COVERED_FRACTION:
            base.notes.append(f"The {name} of {label} covers only {covered_fraction:.0%} of the rows.")
        signal = base.signals.setdefault(name, np.full((len(base), len(base.joints)), np.nan))
        signal[:, list(columns)] = resampled[:, list(columns.values())]
    if "tau" in other.signals:
        base.torque = other.torque


def _format_span(time: Array) -> str:
    return f"{np.nanmin(time):.3f} to {np.nanmax(time):.3f} s"


def _match_joints(base: Rows, other: Rows, label: str) -> dict[int, int]:
    """For each column of `base` that `other` has a signal for, the column of `other`."""
    found = {column: find_joint(name, other.joints) for column, name in enumerate(base.joints)}
    columns = {column: other_column for column, other_column in found.items() if other_column is not None}
    if base.has_joint_names and other.has_joint_names:
        if not columns:
            raise InputError(
                f"the positions are for {', '.join(base.joints)}, but {label} is for {', '.join(other.joints)}. "
                "Joints are matched by name; a range in --columns matches them by index"
            )
        return columns
    if len(columns) < len(base.joints):
        if len(other.joints) != len(base.joints):
            raise InputError(
                f"{label} has {len(other.joints)} unnamed values for the {len(base.joints)} joints "
                f"{', '.join(base.joints)}. Select the values with a range in --columns, or the joints with --joints"
            )
        columns = {column: column for column in range(len(base.joints))}
    if base.has_joint_names:
        order = ", ".join(base.joints[column] for column in sorted(columns, key=columns.__getitem__))
        base.notes.append(f"{label} names no joints, so its order is taken to be {order}. --joints sets the order.")
    return columns


def group_runs(parts: Sequence[Rows], has_joint_list: bool) -> list[Rows]:
    """One Rows for each run among the cleaned files `parts`, in the order of their first files.

    With `has_joint_list`, the user has named the joints, so files that each hold some of them are joined too.
    """
    runs: list[Rows] = []
    for part in sorted(_concatenate_consecutive(parts), key=lambda part: "q" not in part.signals):
        candidates = [run for run in runs if _is_complementary(run, part, has_joint_list)]
        # Runs that all start at 0 overlap alike: then the order of the arguments pairs them.
        best = max(candidates, key=lambda run: (round(_compute_overlap(run, part), 3), "tau" not in run.signals),
                   default=None)  # fmt: skip
        if best is not None and _compute_overlap(best, part) > 0:
            _join_file(best, part)
        elif "q" in part.signals:
            runs.append(part)
        else:
            assert part.time is not None
            raise InputError(
                f"{part.source} has {' and '.join(part.signals)} but no positions, and no other file has positions "
                f"that lack them at its time, {_format_span(part.time)}. --columns q=WHERE selects the positions"
            )
    return _concatenate_consecutive(runs)


def _is_complementary(run: Rows, part: Rows, has_joint_list: bool) -> bool:
    shared = [index for name in part.joints if (index := find_joint(name, run.joints)) is not None]
    if "q" in part.signals:
        return has_joint_list and not shared
    return all(
        name not in run.signals or (has_joint_list and shared and np.isnan(run.signals[name][0, shared]).all())
        for name in part.signals
    )


def _compute_overlap(first: Rows, second: Rows) -> float:
    """The intersection of the two time spans over their union; negative if they are disjoint."""
    assert first.time is not None and second.time is not None
    starts, ends = (sorted((first.time[index], second.time[index])) for index in (0, -1))
    return float((ends[0] - starts[1]) / (ends[1] - starts[0]))


def _join_file(run: Rows, part: Rows) -> None:
    if run.nominal_rate and part.nominal_rate and _compute_overlap(run, part) < 1:
        raise InputError(
            f"{run.source} has {len(run):,} rows and {part.source} has {len(part):,}. "
            "With --rate, the files of one run are joined row by row, so they must be equally long"
        )
    if "q" in part.signals:
        run.joints += part.joints
        padding = ((0, 0), (0, len(part.joints)))
        run.signals = {name: np.pad(values, padding, constant_values=np.nan) for name, values in run.signals.items()}
    add_signals(run, part, part.source)
    run.merge_reports(part)
    is_uncovered = [(np.isnan(values) & ~np.isnan(values).all(axis=0)).any(axis=1) for values in run.signals.values()]
    run.drop_rows({"outside another file's time": np.any(is_uncovered, axis=0)})


def _concatenate_consecutive(parts: Sequence[Rows]) -> list[Rows]:
    """Concatenate the parts that continue each other with no gap, in whatever order they were given."""
    chains: list[list[Rows]] = []
    for part in sorted(parts, key=lambda part: 0.0 if part.time is None else part.time[0]):
        chain = next((chain for chain in chains if _is_continuation(chain[-1], part)), None)
        if chain is None:
            chains.append([part])
        else:
            chain.append(part)
    chains.sort(key=lambda chain: min(map(parts.index, chain)))
    return [concatenate_rows(chain) for chain in chains]


def _is_continuation(first: Rows, second: Rows) -> bool:
    assert first.time is not None and second.time is not None
    contents = [(set(part.joints), set(part.signals), part.torque) for part in (first, second)]
    interval = second.time[0] - first.time[-1]
    return (
        interval > 0 and contents[0] == contents[1] and interval <= compute_max_time_step(np.diff(first.time[-1000:]))
    )


def concatenate_rows(parts: Sequence[Rows]) -> Rows:
    """The cleaned `parts`, in order. One that starts before the previous one ends is shifted to follow a gap."""
    first = parts[0]
    if len(parts) == 1:
        return first
    result = replace(first, signals={}, left_out=first.left_out.copy())
    for part in parts[1:]:
        if {first.torque, part.torque} - {Torque.UNKNOWN, first.torque} or part.has_angle_unit != first.has_angle_unit:
            raise InputError(f"{first.source} and {part.source} differ in their units or kind of torque")
        result.merge_reports(part)
    columns = [find_joints(first.joints, part.joints, part.source) for part in parts]
    for name in SIGNALS:
        if all(name in part.signals for part in parts):
            values = np.concatenate([part.signals[name][:, order] for part, order in zip(parts, columns, strict=True)])
            values[:, np.isnan(values).any(axis=0)] = np.nan
            result.signals[name] = values
        elif any(name in part.signals for part in parts):
            result.notes.append(f"{name} is left out, as some files or episodes lack it.")

    times = [part.time for part in parts if part.time is not None]
    gap = max(_MIN_EPISODE_GAP_S, 3 * compute_max_time_step(np.concatenate([np.diff(time) for time in times])))
    is_shifted = False
    for index in range(1, len(times)):
        if times[index][0] <= times[index - 1][-1]:
            times[index], is_shifted = times[index] - times[index][0] + times[index - 1][-1] + gap, True
    stamps = [part.stamps for part in parts if part.stamps is not None]
    result.time = np.concatenate(times)
    result.stamps = np.concatenate(stamps) if len(stamps) == len(parts) and not is_shifted else None
    if is_shifted:
        result.notes.append(f"Its {len(parts):,} episodes are placed end to end in time, with a gap between them.")
    return result
