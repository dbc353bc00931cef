"""A sweep as terminal text and as JSON."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich.filesize import decimal
from rich.table import Column, Table

from cmacrt.config.write import format_flow_style
from cmacrt.report.console import format_figure, make_json_safe, out
from cmacrt.workflows.sweep import Point, Sweep
from cmacrt.workflows.sweep.runs import Outcome

_MAX_LISTED_POINTS = 30


def format_error(result: Sweep, error: float) -> str:
    return f"an RMS error of {format_figure(error)}" if result.on_log else f"{format_figure(error)} mrad"


def format_setting(point: Point, key: str) -> str:
    value = point.settings[key]
    if key == "memory.rows" and point.config.memory.addressing == "direct" and point.outcome.rows:
        value = point.outcome.rows  # it takes only what it needs
    return value if isinstance(value, str) else format_flow_style(value)


def format_label(point: Point) -> str:
    return ", ".join(f"{key}={format_setting(point, key)}" for key in point.settings)


def select_point(result: Sweep) -> Point | None:
    """Return the point that the verdict describes."""
    in_budget = [point for point in result.finished if point.met_budget]
    return result.best or min(in_budget or result.finished, key=lambda point: point.worst_error, default=None)


def format_verdict(result: Sweep) -> str:
    point, count = select_point(result), len(result.points)
    if not point:
        return f"No point finished. The first {result.points[0].outcome.stopped}".replace("refused:", "was refused:", 1)
    budget_us, size = point.config.controller.budget_us, decimal(point.outcome.bytes)
    budget, reached = f" inside {budget_us:g} µs" if budget_us else "", format_error(result, point.outcome.error)
    if result.target is None:
        if not point.met_budget:
            return f"No point ticks{budget}. The most accurate reaches {reached} in {size}."
        close = next(other for other in result.finished if other.met_budget and _is_nearly_as_accurate(other, point))
        saves = close.outcome.bytes < 0.9 * point.outcome.bytes
        nearly = f"; {decimal(close.outcome.bytes)} comes within a quarter of that" * saves
        return f"The best of {count:,} point{'s' * (count > 1)}{budget} reaches {reached} in {size}{nearly}."
    target = f"an RMS error of {result.target:g}" if result.on_log else f"{result.target:g} mrad"
    if result.best:
        return f"The smallest memory that meets {target}{budget} takes {size}, and reaches {reached}."
    none = f"None of the points meets {target}{budget}"
    if accurate := [other.outcome.tick_p999_us for other in result.finished if other.worst_error <= result.target]:
        return f"{none}: those that are accurate enough need {format_figure(min(accurate))} µs or more."
    return f"{none}: the closest reaches {format_error(result, point.worst_error)}."


def _is_nearly_as_accurate(point: Point, best: Point) -> bool:
    return point.outcome.error <= 1.25 * best.outcome.error


def list_notes(result: Sweep) -> list[str]:
    """How to read the figures."""
    seeds = len(result.points[0].by_seed)
    return [
        "Errors are of the torque, in the log's unit, with frozen weights, on rows that were not learned from."
        if result.on_log
        else "Errors are in mrad: in the last cycle of learning, then frozen on the same motion and on a new one.",
        *([f"They are means over {seeds} seeds; a target must be met by every seed."] * (seeds > 1)),
        "Size is the whole controller's. 99.9% of ticks took at most the time shown, with no other point running.",
        *result.notes,
    ]


def make_table(result: Sweep, points: Sequence[Point]) -> tuple[list[str], list[list[str]]]:
    """Headings and cells. A star marks the Pareto front."""
    keys = list(result.points[0].settings)
    short = [key.partition(".")[2] or key for key in keys]
    errors = {"error": "error"} | (
        {} if result.on_log else {"frozen": "frozen_error_mrad", "new motion": "new_motion_error_mrad"}
    )
    rows = []
    for point in points:
        outcome = point.outcome
        figures = [
            decimal(outcome.bytes),
            *(format_figure(getattr(outcome, name)) for name in errors.values()),
            f"{outcome.rows_used:,}",
            f"{outcome.collision_rate:.1%}",
            f"{outcome.tick_p999_us:.1f}{' over' * (not point.met_budget)}",
        ]
        if outcome.stopped:
            figures = [figures[0] if outcome.bytes else "", "diverged" if outcome.bytes else "refused"]
            figures += [""] * (len(errors) + 2)
        rows.append(["*" * point.pareto, *(format_setting(point, key) for key in keys), *figures])
    names = short if len(set(short)) == len(short) else keys
    return ["", *names, "size", *errors, "rows used", "hash collision rate", "tick, µs"], rows


def _print_table(headings: list[str], rows: list[list[str]]) -> None:
    columns = (Column("\n".join(heading.rsplit(" ", 1)), justify="right", no_wrap=True) for heading in headings)
    table = Table(*columns, box=None, padding=(0, 0, 0, 1 if len(headings) > 10 else 2))
    for row in rows:
        table.add_row(*row)
    table.width = out.measure(table, options=out.options.update_width(10_000)).maximum  # so that no figure is truncated
    out.print(table, crop=False)


def print_sweep(result: Sweep, written: Path | None) -> None:
    stopped, chosen = [point for point in result.points if point.outcome.stopped], select_point(result)
    lists_all = len(result.points) <= _MAX_LISTED_POINTS
    listed = result.points if lists_all else [point for point in result.finished if point.pareto or point is chosen]
    if not lists_all:
        out.print(f"\nThe Pareto front of {len(result.points):,} points, {len(stopped):,} of which stopped:")
    _print_table(*make_table(result, listed))
    lines = [
        "\n* On the Pareto front: nothing else is as small and more accurate.",
        *list_notes(result),
        *(f"{format_label(point)}: {point.outcome.stopped}" for point in (stopped if lists_all else ())),
        f"Every run is in {result.csv}" + (f"; {result.resumed:,} came from it." if result.resumed else "."),
        f"\n{format_verdict(result)}",
        *([f"  {format_label(chosen)}"] if chosen else []),
        *([f"Wrote {written}."] if written else ["No config was written."] if result.target else []),
    ]
    out.print("\n".join(lines), soft_wrap=True)


def _describe_outcome(outcome: Outcome) -> dict[str, Any]:
    figures = make_json_safe(outcome)
    ticks = {name: figures.pop(f"tick_{name}_us") for name in ("median", "p99", "p999", "worst")}
    return figures | {"tick_us": ticks}


def _describe_point(point: Point) -> dict[str, Any]:
    return {
        "settings": point.settings,
        **_describe_outcome(point.outcome),
        "budget_us": point.config.controller.budget_us,
        "met_budget": point.met_budget,
        "pareto": point.pareto,
        "error_by_seed": [outcome.error for outcome in point.by_seed],
    }


def describe_sweep(result: Sweep, written: Path | None) -> dict[str, Any]:
    best = result.best
    return {
        "verdict": format_verdict(result),
        "points": [_describe_point(point) for point in result.points],
        "target_error" if result.on_log else "target_mrad": result.target,
        "best": best and _describe_point(best),
        "written_config": written,
        "csv": result.csv,
        "resumed": result.resumed,
    }
