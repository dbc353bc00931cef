"""The page of a comparison of memories."""

from rich.filesize import decimal

from cmacrt.report.compare import format_headline, list_notes, make_table
from cmacrt.report.console import format_figure
from cmacrt.report.html import charts
from cmacrt.report.html.charts import BLUE, GREY, Chart, make_axis, make_chart, make_log_axis
from cmacrt.report.html.document import Page, Section, Table
from cmacrt.workflows.compare import Comparison, MemoryScore

_LABEL_POSITIONS = ("bottom center", "middle right", "top center")  # in turn, so that names with like errors stay apart


def _list_colors(scores: list[MemoryScore]) -> list[str]:
    return [BLUE if score.fits_budget else GREY for score in scores]


def _make_cost_chart(scores: list[MemoryScore], title: str, costs: list[float], budget: float | None = None) -> Chart:
    errors = [score.rms_error for score in scores]
    positions = [_LABEL_POSITIONS[rank % len(_LABEL_POSITIONS)] for rank in range(len(scores))]
    markers = {"x": costs, "y": errors, "text": [score.name for score in scores], "hoverinfo": "text+x+y"}
    style = {"mode": "markers+text", "textposition": positions, "cliponaxis": False}
    trace = {**markers, **style, "marker": {"size": 10, "color": _list_colors(scores)}}
    x, y = make_log_axis(title, [*costs, budget or costs[0]]), make_log_axis("RMS error", errors)
    return make_chart("", [trace], x, y, shapes=[charts.make_limit_line("budget", x=budget)] if budget else [])


def _make_sections(result: Comparison, scores: list[MemoryScore]) -> list[Section]:
    errors = [score.rms_error for score in scores]
    ranking = charts.make_bars("RMS error", [score.name for score in scores], errors, _list_colors(scores))
    key = [("answers within the budget", BLUE), ("too slow", GREY)] if result.budget_us else []
    costs = [
        _make_cost_chart(scores, "one query, µs", [score.query_us for score in scores], result.budget_us),
        _make_cost_chart(scores, "size, kB", [score.bytes / 1000 for score in scores]),
    ]
    table = Table(*make_table(scores))
    by_joint = Table(["memory", *result.joints], [[s.name, *map(format_figure, s.joint_rms_error)] for s in scores])
    return [
        Section(
            "Held-out error",
            charts=[make_chart("", [ranking], make_axis(type="category"), make_axis("RMS error"))],
            key=key,
            tables=[table],
        ),
        Section("Error against time and size", charts=costs, key=key),
        Section("Each joint's error", tables=[by_joint]),
    ]


def make_page(result: Comparison, source: str) -> Page:
    """`source` names the logs."""
    scores = [score for score in result.memories if not score.refused]
    figures = [
        (format_figure(result.mean_rms_error), "RMS error of the mean torque"),
        (f"{result.novel_share:.0%}", "of the test motion is new"),
    ]
    for best in scores[:1]:
        figures[:0] = [
            (format_figure(best.rms_error), f"RMS error of {best.name}"),
            (f"{format_figure(best.query_us)} µs", "its time for one query"),
            (decimal(best.bytes), "its size"),
        ]
    return Page(
        "compare",
        source,
        format_headline(result),
        figures,
        _make_sections(result, scores) if scores else [],
        list_notes(result),
    )
