"""What was read from each log, and what was left out."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from cmacrt.logs.log import Log, Torque
from cmacrt.logs.smoothing import find_segments
from cmacrt.report.console import make_json_safe, out, print_json

_TORQUE_DESCRIPTIONS = {
    Torque.WITH_GRAVITY: "the torque includes gravity",
    Torque.WITHOUT_GRAVITY: "the torque is without gravity",
    Torque.CURRENT: "the effort is motor current, not torque",
    Torque.UNKNOWN: "the kind of torque is not stated (--torque)",
}


def describe_log(log: Log) -> dict[str, Any]:
    """The facts that `print_logs` prints, for --json."""
    return {
        "source": log.source,
        "format": log.format,
        "rows": len(log),
        "duration_s": float(log.elapsed[-1]),
        "rate_hz": log.rate,
        "gaps": len(find_segments(log.elapsed)) - 1,
        "joints": list(log.joints),
        "signals": list(log.signals),
        "torque": log.torque.value,
        "rows_left_out": sum(log.left_out.values()),
        "left_out": log.left_out,
        "notes": list(log.notes),
    }


def format_log_lines(log: Log) -> list[str]:
    facts = describe_log(log)
    gaps = f", with {_format_count(facts['gaps'], 'gap')}" if facts["gaps"] else ""
    lines = [
        f"Read {log.source} ({log.format}): {_format_count(len(log), 'row')}, "
        f"{facts['duration_s']:,.1f} s at {facts['rate_hz']:.4g} Hz{gaps}",
        f"{_format_count(len(log.joints), 'joint')}: {', '.join(log.joints)}",
        f"Signals: {', '.join(log.signals)}" + ("" if log.tau is None else f"; {_TORQUE_DESCRIPTIONS[log.torque]}"),
    ]
    if log.left_out:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in log.left_out.items())
        lines.append(f"Left out {_format_count(facts['rows_left_out'], 'row')}: {reasons}")
    return [*lines, *log.notes]


def print_result_with_logs[T](result: T, logs: Sequence[Log], print_text: Callable[[T], None], as_json: bool) -> None:
    """Print a dataclass `result` after the logs that it rests on, or both as one JSON object."""
    if as_json:
        print_json({**make_json_safe(result), "logs": [describe_log(log) for log in logs]})
    else:
        print_logs(logs)
        print_text(result)


def print_logs(logs: Iterable[Log]) -> None:
    for log in logs:
        out.print("\n  ".join(format_log_lines(log)), soft_wrap=True)


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
