"""The page of a replay."""

import math

import numpy as np
from rich.filesize import decimal

from cmacrt.logs.log import Array
from cmacrt.report.console import format_figure
from cmacrt.report.html import charts
from cmacrt.report.html.charts import BLUE, GREY, ORANGE, make_axis, make_chart, make_log_axis
from cmacrt.report.html.document import Page, Section, Table
from cmacrt.report.logs import format_log_lines
from cmacrt.report.replay import format_headline, get_torque_unit, tabulate_joint_errors
from cmacrt.workflows.log_fit import Replay

_MAX_SPAN_COUNT = 7000  # over all joints, which bounds the page's size


def _compute_time_axis(result: Replay) -> Array:
    """Seconds from the first test row. A gap, or the start of another log, counts as one row."""
    test = result.test
    steps = np.where(np.diff(test.segment_index), 1 / test.rate, np.diff(test.time))
    return np.concatenate([[0], np.cumsum(steps)])


def _make_time_section(
    result: Replay, title: str, caption: str, signals: list[tuple[str, Array, str, float]]
) -> Section:
    """A chart for each joint. A signal is its name, its values (rows, joints), its color and its line's width."""
    time, joint_charts, spans = (
        _compute_time_axis(result),
        [],
        min(charts.MAX_POINTS, _MAX_SPAN_COUNT // len(result.joints)),
    )
    for joint, name in enumerate(result.joints):
        traces = []
        for label, values, color, width in signals:
            rows = charts.downsample_peaks(values[:, joint], spans)
            traces.append(charts.make_line(label, time[rows], values[rows, joint], color, width))
        joint_charts.append(make_chart(name, traces, make_axis(ticksuffix=" s"), make_axis(get_torque_unit(result))))
    return Section(title, caption, joint_charts, [(label, color) for label, _, color, _ in signals], small=True)


def _make_joint_section(result: Replay) -> Section:
    scores = [(result.baseline_name, result.baseline, GREY), (result.memory, result.error, BLUE)]
    bars = [charts.make_bars(name, list(result.joints), score.joint_rms, color) for name, score, color in scores]
    return Section(
        "Each joint's error",
        "With frozen weights, on rows that were not learned from. nMSE is the mean square error over the variance.",
        [make_chart("", bars, make_axis(type="category"), make_axis(f"RMS error, {get_torque_unit(result)}"))],
        key=[(name, color) for name, _, color in scores],
        tables=[Table(*tabulate_joint_errors(result))],
    )


def _make_online_section(result: Replay) -> Section:
    errors = result.online_by_tenth
    trace = charts.make_line(
        "online", 100 * (np.arange(len(errors)) + 0.5) / len(errors), errors, BLUE, mode="lines+markers"
    )
    x, y = (
        make_axis("of the training rows", ticksuffix="%"),
        make_log_axis(f"RMS error, {get_torque_unit(result)}", errors),
    )
    return Section(
        "One pass in time order", "Each row is predicted, and then learned.", [make_chart("", [trace], x, y)]
    )


def _make_sections(result: Replay) -> list[Section]:
    measured = result.test.raw_tau
    both = [("measured", measured, ORANGE, 2.5), ("predicted", result.predicted, BLUE, 1.2)]
    online = [_make_online_section(result)] if result.online else []
    if math.isnan(result.error.rms):
        return [_make_time_section(result, "Predicted torque", "Every peak is kept.", both[1:]), *online]
    residuals = [
        (result.baseline_name, result.baseline_predicted - measured, GREY, 1.0),
        (result.memory, result.predicted - measured, BLUE, 1.0),
    ]
    return [
        _make_time_section(result, "Predicted over measured torque", "The test rows, with every peak kept.", both),
        _make_joint_section(result),
        _make_time_section(result, "Residuals", "Predicted minus measured.", residuals),
        *online,
    ]


def _list_key_figures(result: Replay) -> list[tuple[str, str]]:
    figures, unit = [], get_torque_unit(result)
    if not math.isnan(result.error.rms):
        figures += [(f"{format_figure(result.error.rms)} {unit}", f"RMS error of {result.memory}")]
        figures += [(f"{format_figure(result.baseline.rms)} {unit}", f"RMS error, {result.baseline_name}")]
    if result.novel_share is not None:
        figures += [(f"{result.novel_share:.0%}", "of the test motion is new")]
    figures += [(f"{result.train_rows:,}", f"rows learned, in {format_figure(result.fit_s)} s")]
    used = f"; {result.stats.rows_used:,} rows used" if result.stats else ""
    figures += [(decimal(result.bytes), f"memory{used}")]
    return figures + ([(f"{result.stats.collision_rate:.2%}", "hash collision rate")] if result.stats else [])


def make_page(result: Replay) -> Page:
    learned = result.logs if result.held_out else result.logs[:-1]
    notes = [*("; ".join(format_log_lines(log)) for log in result.logs), *result.notes]
    subject, warning = ", ".join(log.source for log in learned), result.cannot_start or ""
    return Page(
        "replay", subject, format_headline(result), _list_key_figures(result), _make_sections(result), notes, warning
    )
