"""The samples of one topic, collected into `Rows`. Each message names its own joints, in its own order."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cmacrt.errors import InputError
from cmacrt.logs.log import SIGNALS, Array, Stamps
from cmacrt.logs.options import NO_COLUMNS, ReadOptions
from cmacrt.logs.ros.messages import Locations, MessageFields, locate_signals
from cmacrt.logs.rows import Rows

RECEIVE_TIME = "received"  # `--columns time=received`
_MAX_LISTED = 20


@dataclass(frozen=True)
class _Batch:
    """Messages with the same joints and fields."""

    joints: tuple[str, ...]
    indices: NDArray[np.intp]  # in the order of receipt
    stamps: Stamps  # ns; 0 if the message has no header
    receive_stamps: Stamps
    signals: dict[str, Array]


class TopicSamples:
    """Collects the signals that `selectors` names: for each, a field of the message, or "" for the default field."""

    def __init__(self, selectors: Mapping[str, str], *, is_main_topic: bool) -> None:
        self.selectors, self._is_main_topic = selectors, is_main_topic
        self.field_names: dict[str, str] = {}  # by signal: the field that it was found in
        self.unreadable_count = 0
        self.first_unreadable: str | None = None
        self._available_fields: dict[str, None] = {}
        self._batches: list[_Batch] = []
        self._has_joint_names = True

    def add_messages(
        self,
        fields: MessageFields,
        read_values: Callable[[Locations], Array],
        indices: NDArray[np.intp],
        stamps: Stamps,
        receive_stamps: Stamps,
    ) -> None:
        """Add messages that share `fields`. `read_values` returns (messages, locations) for some locations."""
        try:
            located = locate_signals(fields, self.selectors, self._is_main_topic)
        except ValueError as error:
            return self.reject_messages(len(indices), str(error))
        arrays = {
            name: len(values) for name, values in fields.numbers.items() if values and not name.startswith("header")
        }
        self._available_fields |= dict.fromkeys(f"{name}[0:{length}]" for name, length in arrays.items())
        if not located.locations:
            return self.reject_messages(
                len(indices), f"a message with no values for its {len(located.joints or ())} joints"
            )
        signals = {signal: read_values(locations) for signal, locations in located.locations.items()}
        joints = located.joints or tuple(map(str, range(len(next(iter(located.locations.values()))))))
        self._has_joint_names &= located.joints is not None
        self.field_names |= located.field_names
        self._batches.append(_Batch(joints, indices, stamps, receive_stamps, signals))

    def reject_messages(self, count: int, description: str) -> None:
        self.unreadable_count += count
        self.first_unreadable = self.first_unreadable or description

    def describe_fields(self) -> str:
        return ", ".join(list(self._available_fields)[:_MAX_LISTED]) or "empty"

    def make_main_rows(self, format_name: str, options: ReadOptions) -> Rows:
        """The rows of the selected joints, in the order of receipt."""
        for signal, selector in self.selectors.items():
            if signal in self.field_names:
                options.applied.add(signal)
            elif selector not in ("", NO_COLUMNS):
                message = f"{signal}={selector} matches no topic, and no field with a value for each joint"
                options.report_unmatched(signal, f"{message}: the fields are {self.describe_fields()}")
        if not self._available_fields and self.first_unreadable:
            raise InputError(
                f"all its {self.unreadable_count:,} messages are unreadable, such as {self.first_unreadable}"
            )
        if "q" not in self.field_names and not (self.field_names and options.is_partial):
            raise InputError(f"its joint messages have no positions: their fields are {self.describe_fields()}")
        rows = self._make_rows(format_name, self._select_joints(options), require_all_joints=True)
        if self.field_names.get("tau") == "output.effort":
            rows.notes.append("The torque is output.effort, the controller's command.")
        if (selector := options.columns.get("time", "")) == RECEIVE_TIME:
            options.applied.add("time")
            rows.time, rows.stamps = rows.receive_time, rows.receive_stamps
        elif selector:
            message = f"time={selector} matches nothing: messages have a header stamp, and time={RECEIVE_TIME}"
            options.report_unmatched("time", message)
        return rows

    def make_secondary_rows(self, joints: tuple[str, ...]) -> Rows:
        """The rows that concern any of the main topic's `joints`. If the messages name no joints, all their values."""
        counts = Counter[tuple[str, ...]]()
        for batch in self._batches:
            counts[batch.joints] += len(batch.indices)
        known = {name.casefold() for name in joints}
        matching = [name for names in counts for name in names if name.casefold() in known and self._has_joint_names]
        names = matching or counts.most_common(1)[0][0]
        return self._make_rows("", {name: name for name in names}, require_all_joints=not matching)

    def _make_rows(self, format_name: str, joints: dict[str, str], *, require_all_joints: bool) -> Rows:
        """`joints` maps the name that each joint is to have to its name in the messages."""
        message_count, has_joints = (
            sum(len(batch.indices) for batch in self._batches),
            all if require_all_joints else any,
        )
        batches = [batch for batch in self._batches if has_joints(name in batch.joints for name in joints.values())]
        if not batches:
            raise InputError(f"no message holds all of {', '.join(joints)}. {self._describe_joint_sets()}")
        indices = np.concatenate([batch.indices for batch in batches])
        order = np.argsort(indices, kind="stable")
        row_indices = indices[order]
        signals = {
            name: np.full((len(row_indices), len(joints)), np.nan) for name in SIGNALS if name in self.field_names
        }
        for batch in batches:
            rows = np.searchsorted(row_indices, batch.indices)
            pairs = [
                (column, batch.joints.index(name))
                for column, name in enumerate(joints.values())
                if name in batch.joints
            ]
            columns, batch_columns = zip(*pairs, strict=True)
            while batch.signals:  # Releasing each array keeps a long log from being in memory twice.
                name, values = batch.signals.popitem()
                signals[name][rows if len(columns) == len(joints) else np.ix_(rows, columns)] = values[:, batch_columns]
        stamps = np.concatenate([batch.stamps for batch in batches])[order]
        receive_stamps = np.concatenate([batch.receive_stamps for batch in batches])[order]
        return Rows(
            format_name,
            tuple(joints),
            signals,
            time=stamps / 1e9,
            stamps=stamps,
            receive_time=receive_stamps / 1e9,
            receive_stamps=receive_stamps,
            has_joint_names=self._has_joint_names,
            has_time_unit=True,
            left_out=Counter({"for other joints": message_count - len(stamps), "unreadable": self.unreadable_count}),
            first_unreadable=self.first_unreadable,
        )

    def _select_joints(self, options: ReadOptions) -> dict[str, str]:
        known = list(dict.fromkeys(name for batch in self._batches for name in batch.joints))
        if not self._has_joint_names:
            return dict(zip(options.name_joints(len(known)), known, strict=True))
        selected = {name: known[index] for name, index in options.select_joints(known).items()}
        if options.joints:
            return selected
        counts: Counter[frozenset[str]] = Counter()
        positioned = set()  # A DynamicJointState also lists sensors and I/O ports, which have no position.
        for batch in self._batches:
            values = batch.signals.get("q", next(iter(batch.signals.values())))
            names = {name for name, column in zip(batch.joints, values.T, strict=True) if not np.isnan(column).all()}
            positioned |= names
            counts[frozenset(names & selected.keys())] += len(batch.indices)
        frequent = [names for names, count in counts.most_common(50) if count > 2 + 0.01 * counts.total()]
        arm_joints = max(frequent or counts, key=len)
        if any(len(other) >= min(len(arm_joints), 3) and not other <= arm_joints for other in frequent):
            raise InputError(f"its messages are about different sets of joints. {self._describe_joint_sets()}")
        if not arm_joints:
            raise InputError("its joint messages have no positions: every value is NaN")
        for reason, others in (
            ("they come in other messages", [name for name in selected if name in positioned - arm_joints]),
            ("they have no position", [name for name in selected if name not in positioned]),
        ):
            if others:
                options.notes.append(f"Left out, as {reason}: {', '.join(others)}.")
        return {name: name for name in selected if name in arm_joints}

    def _describe_joint_sets(self) -> str:
        joint_sets = {frozenset(batch.joints): ",".join(batch.joints) for batch in self._batches}
        return f"Choose with --joints from one of these sets: {'; '.join(list(joint_sets.values())[:10])}"
