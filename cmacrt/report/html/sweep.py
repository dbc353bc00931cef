"""The page of a sweep."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from rich.filesize import decimal

from cmacrt.config.write import format_flow_style
from cmacrt.report.console import format_figure
from cmacrt.report.html import charts
from cmacrt.report.html.charts import BLACK, BLUE, GREEN, ORANGE, RED, Chart, Json, make_axis, make_chart, make_log_axis
from cmacrt.report.html.document import Page, Section, Table
from cmacrt.report.sweep import format_label, format_verdict, list_notes, make_table, select_point
from cmacrt.workflows.sweep import Point, Sweep

_COLORS = {"coalesced": BLUE, "universal": ORANGE, "direct": GREEN}
_MAP_KEYS = ("memory.rows", "memory.resolution")
_MAX_MAP_COUNT = 12
_MAX_LISTED_POINTS = 1000
_Measure = Callable[[Point], float]


def _get_error(point: Point) -> float:
    return point.outcome.error


def _get_kilobytes(point: Point) -> float:
    return point.outcome.bytes / 1000


def _get_error_title(result: Sweep) -> str:
    return "RMS torque error" if result.on_log else "error, mrad"


def _make_markers(points: Sequence[Point], x: _Measure, y: _Measure) -> Json:
    marker = {
        "size": 8,
        "opacity": 0.8,
        "color": [_COLORS[point.config.memory.addressing] for point in points],
        "symbol": ["circle" if point.met_budget else "circle-open" for point in points],
    }
    labels = [
        f"{format_label(point)}, {decimal(point.outcome.bytes)}, error {format_figure(y(point))}" for point in points
    ]
    return {
        "x": charts.round_numbers(list(map(x, points))),
        "y": charts.round_numbers(list(map(y, points))),
        "mode": "markers",
        "marker": marker,
        "hovertext": [charts.escape_text(line).replace("memory.", "").replace(", ", "<br>") for line in labels],
        "hoverinfo": "text",
    }


def _make_scatter_chart(
    result: Sweep, title: str, x: _Measure, x_axis: Json, y: _Measure = _get_error, front: bool = False
) -> Chart:
    points, chosen = result.finished, select_point(result)
    traces = [_make_markers(points, x, y)]
    if front:
        corners = [point for point in points if point.pareto] + points[-1:]
        errors = np.minimum.accumulate(list(map(y, corners)))
        steps = {"line": {"color": BLACK, "width": 1.5, "shape": "hv"}, "hoverinfo": "skip"}
        traces.insert(0, charts.make_line("front", list(map(x, corners)), errors, BLACK) | steps)
    if chosen:
        ring = {"size": 17, "symbol": "circle-open", "color": RED, "line": {"width": 2}}
        traces.append(_make_markers([chosen], x, y) | {"marker": ring})
    target = [result.target] if result.target and y is _get_error else []
    y_axis = make_log_axis(_get_error_title(result), [*map(y, points), *target])
    return make_chart(
        title, traces, x_axis, y_axis, shapes=[charts.make_limit_line("target", y=level) for level in target]
    )


def _make_trade_off_sections(result: Sweep) -> list[Section]:
    points = result.finished
    size = make_log_axis("the whole controller, kB", list(map(_get_kilobytes, points)))
    used = {point.config.memory.addressing for point in points}
    key = [(name, color) for name, color in _COLORS.items() if name in used]
    by_size = [_make_scatter_chart(result, "" if result.on_log else "While learning", _get_kilobytes, size, front=True)]
    if not result.on_log:
        by_size.append(
            _make_scatter_chart(
                result, "Frozen, on a new motion", _get_kilobytes, size, lambda p: p.outcome.new_motion_error_mrad
            )
        )
    times = make_log_axis("99.9% of ticks, µs", [point.outcome.tick_p999_us for point in points])
    percent = make_axis("hash collision rate", ticksuffix="%", rangemode="tozero")
    costs = [
        _make_scatter_chart(result, "", lambda point: 100 * point.outcome.collision_rate, percent),
        _make_scatter_chart(result, "", lambda point: point.outcome.tick_p999_us, times),
    ]
    caption = "The line is the Pareto front, and the ring marks the answer. Hollow points miss the budget."
    return [
        Section("Error against memory", caption, by_size, key),
        Section("Error against hash collision rate and tick time", "", costs, key),
    ]


def _make_heat_map(title: str, points: Sequence[Point], low: float, high: float) -> Chart:
    cells = {(point.config.memory.rows, point.config.memory.resolution): point for point in points}
    rows, resolutions = (sorted(set(values)) for values in zip(*cells, strict=True))
    errors = [
        [_get_error(cells[size, resolution]) if (size, resolution) in cells else math.nan for size in rows]
        for resolution in resolutions
    ]
    shades = [[math.log10(error) if error > 0 else None for error in line] for line in errors]
    heat = {
        "type": "heatmap",
        "x": [f"{size:,}" for size in rows],
        "y": [f"{resolution:g}" for resolution in resolutions],
    }
    heat_style = {"xgap": 2, "ygap": 2, "showscale": False, "hoverinfo": "skip", "texttemplate": "%{text}"}
    scale = {"zmin": low, "zmax": high, "colorscale": [[0, BLUE], [0.5, "#cfe0f5"], [1, "#fbe3c4"]]}
    trace = {**heat, **heat_style, **scale, "z": shades, "text": [list(map(format_figure, line)) for line in errors]}
    x, y = (make_axis(name, type="category", showgrid=False) for name in ("rows", "resolution"))
    return make_chart(title, [trace], x, y)


def _make_heat_map_sections(result: Sweep) -> list[Section]:
    """A map for each combination of the other keys. A direct table has no size to choose."""
    groups: dict[str, list[Point]] = {}
    for point in result.points:
        others = [f"{key} {format_flow_style(value)}" for key, value in point.settings.items() if key not in _MAP_KEYS]
        if point.config.memory.addressing != "direct":
            groups.setdefault(", ".join(others).replace("memory.", "").replace('"', ""), []).append(point)
    logs = [math.log10(_get_error(point)) for points in groups.values() for point in points if _get_error(point) > 0]
    if not (logs and set(_MAP_KEYS) & set(result.points[0].settings)):
        return []
    heat_maps = [
        _make_heat_map(*group, min(logs), max(*logs, min(logs) + 0.3))
        for group in list(groups.items())[:_MAX_MAP_COUNT]
    ]
    more = f" These are the first {_MAX_MAP_COUNT} of {len(groups):,} maps." * (len(groups) > _MAX_MAP_COUNT)
    caption = f"Each cell is the {_get_error_title(result)}; darker is better, and a dash is a run that stopped.{more}"
    return [Section("Size by resolution", caption, heat_maps, small=True)]


def make_page(result: Sweep, source: str) -> Page:
    """`source` names the config or the logs."""
    chosen, count, figures = select_point(result), len(result.points), []
    listed = f"All {count:,} points" if count <= _MAX_LISTED_POINTS else f"The first {_MAX_LISTED_POINTS:,} points"
    all_points = Table(*make_table(result, result.points[:_MAX_LISTED_POINTS]), folded=f"{listed}, in the order asked")
    stopped = [[format_label(point), point.outcome.stopped] for point in result.points if point.outcome.stopped]
    tables = [Table(*make_table(result, [point for point in result.finished if point.pareto])), all_points]
    if stopped:
        tables.append(Table(["point", "cause"], stopped[:_MAX_LISTED_POINTS], folded=f"Why {len(stopped):,} stopped"))
    sections = [Section("The Pareto front", "Nothing else is as small and more accurate.", tables=tables)]
    if chosen:
        outcome, sections = (
            chosen.outcome,
            [*_make_trade_off_sections(result), *_make_heat_map_sections(result), *sections],
        )
        errors = [
            (f"{format_figure(outcome.error)} mrad", "error, learning"),
            (f"{format_figure(outcome.new_motion_error_mrad)} mrad", "frozen, on a new motion"),
        ]
        figures = [
            (decimal(outcome.bytes), f"{outcome.rows_used:,} of {outcome.rows:,} rows used"),
            *([(format_figure(outcome.error), "RMS torque error, held out")] if result.on_log else errors),
            (f"{outcome.tick_p999_us:.1f} µs", "99.9% of ticks"),
            (f"{outcome.collision_rate:.2%}", "hash collision rate"),
        ]
    subject = f"{source}: {count:,} point{'s' * (count > 1)}"
    return Page(
        "sweep",
        subject,
        format_verdict(result),
        figures,
        sections,
        list_notes(result),
        format_label(chosen) if chosen else "",
    )
