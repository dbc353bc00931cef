"""The page of a run, simulated or on a robot."""

import math
from collections.abc import Sequence

import numpy as np
from plotly.utils import image_array_to_data_uri
from rich.filesize import decimal

from cmacrt.control.stats import Stats
from cmacrt.report.console import format_figure
from cmacrt.report.html import charts
from cmacrt.report.html.charts import BLUE, GREEN, GREY, ORANGE, RED, Chart, Json, make_axis, make_chart, make_log_axis
from cmacrt.report.html.document import Page, Section
from cmacrt.report.simulate import (
    LEARNING,
    PD,
    PD_URDF,
    describe_failure,
    format_comparison,
    format_setup,
    get_named_runs,
    list_baseline_failures,
)
from cmacrt.sim.traces import Envelope
from cmacrt.workflows.simulate import Run, Simulation
from cmacrt.workflows.tracing import Traces

_RUN_COLORS = {PD: GREY, PD_URDF: GREEN, LEARNING: BLUE}  # in drawing order
_MAX_MARKERS = 50


def _format_headline(result: Simulation) -> str:
    if failure := describe_failure(result, strict=False):
        return f"T{failure[1:]}".replace("\n", ". ")
    run, comparison = result.learning, format_comparison(result)
    error = f"{format_figure(run.error_mrad)} mrad in cycle {len(run.errors.by_cycle_mrad):,}"
    return f"{error}: {comparison}." if comparison else f"{error}."


def _get_runs_to_draw(result: Simulation) -> dict[str, Run]:
    return dict(sorted(get_named_runs(result).items(), key=lambda item: list(_RUN_COLORS).index(item[0])))


def _make_run_key(result: Simulation) -> list[tuple[str, str]]:
    return [(name, _RUN_COLORS[name]) for name in _get_runs_to_draw(result)]


def _make_cycle_chart(title: str, values_by_run: dict[str, list[float]], y_axis: Json) -> Chart:
    lines = []
    for name, values in values_by_run.items():
        indices = charts.downsample_peaks(np.array(values))
        mode = "lines+markers" if len(values) <= _MAX_MARKERS else "lines"
        lines.append(charts.make_line(name, indices + 1, np.array(values)[indices], _RUN_COLORS[name], 2.5, mode=mode))
    whole_numbers = {"dtick": 1} if max(map(len, values_by_run.values())) <= 12 else {}
    return make_chart(title, lines, make_axis("cycle", **whole_numbers), y_axis, hovermode="x unified")


def _make_band(name: str, envelope: Envelope, channel: int, color: str, scale: float = 1.0) -> list[Json]:
    step_s = float(envelope.time[1]) if len(envelope.time) > 1 else 1.0
    low, high = scale * envelope.low[:, channel], scale * envelope.high[:, channel]
    return charts.make_band(name, step_s, low[~np.isnan(low)], high[~np.isnan(low)], color)


def _make_time_chart(title: str, bands: Sequence[list[Json]], y_axis: Json) -> Chart:
    return make_chart(title, [edge for band in bands for edge in band], make_axis(ticksuffix=" s"), y_axis)


def _make_cycle_section(result: Simulation) -> Section:
    runs, cycle_charts, picture = _get_runs_to_draw(result), [], ""
    for title, unit, errors in (
        ("Joints", "mrad", {name: run.errors.by_cycle_mrad for name, run in runs.items()}),
        ("Tool", "mm", {name: run.errors.tool_by_cycle_mm for name, run in runs.items()}),
    ):
        if any(errors.values()):
            cycle_charts.append(
                _make_cycle_chart(title, errors, make_log_axis(unit, np.concatenate([*errors.values()])))
            )
    if result.config.robot.urdf or result.config.sim.urdf:
        from cmacrt.sim.viewer import render_arm  # imports pybullet

        picture = image_array_to_data_uri(render_arm(result.config), backend="pypng")
    caption = "RMS position error." + " All runs have the same joint gains, motion and noise." * (len(runs) > 1)
    return Section("Error by cycle", caption, cycle_charts, _make_run_key(result), picture=picture)


def _make_force_section(result: Simulation) -> Section:
    forces = {name: run.forces for name, run in _get_runs_to_draw(result).items() if run.forces}
    newtons, means = make_axis("N", rangemode="tozero"), {name: force.mean_by_cycle for name, force in forces.items()}
    bands = [_make_band(name, force.envelope, 0, _RUN_COLORS[name]) for name, force in forces.items()]
    return Section(
        "Contact force",
        "The simulator's true force along the wall's normal.",
        [_make_cycle_chart("Mean while touching", means, newtons), _make_time_chart("Over time", bands, newtons)],
        _make_run_key(result),
    )


def _make_joint_section(result: Simulation) -> Section:
    robot, runs, joint_charts = result.config.robot, _get_runs_to_draw(result), []
    last_errors = [run.errors.by_joint_mrad for run in runs.values()]
    for joint, (name, joint_type) in enumerate(zip(robot.joints, robot.joint_types, strict=True)):
        unit, title = "mm" if joint_type == "prismatic" else "mrad", name
        if all(last_errors):
            title += f": {' → '.join(format_figure(errors[joint]) for errors in last_errors)} {unit} RMS"
        bands = [_make_band(label, run.errors.envelope, joint, _RUN_COLORS[label], 1e3) for label, run in runs.items()]
        joint_charts.append(_make_time_chart(title, bands, make_axis(unit)))
    caption = "Reference minus position, with every peak kept. The figures are of the last cycle."
    return Section("Each joint's error", caption, joint_charts, _make_run_key(result), small=True)


def _make_torque_section(result: Simulation, traces: Traces) -> Section:
    robot, joint_charts = result.config.robot, []
    parts = [
        ("learned", traces.learned, BLUE),
        ("external, estimated", traces.external_torque, RED),
        ("feedback", traces.feedback, ORANGE),
    ]
    for joint, (name, joint_type) in enumerate(zip(robot.joints, robot.joint_types, strict=True)):
        bands = [_make_band(label, envelope, joint, color) for label, envelope, color in parts]
        joint_charts.append(_make_time_chart(name, bands, make_axis("N" if joint_type == "prismatic" else "N m")))
    caption = "The command's learned and feedback parts, and the torque that the environment applies."
    return Section("Torques", caption, joint_charts, [(label, color) for label, _, color in parts], small=True)


def _make_estimate_section(traces: Traces) -> Section:
    estimates = (
        ("In contact", traces.in_contact, RED, make_axis(range=[-0.1, 1.1], tickvals=[0, 1], ticktext=["no", "yes"])),
        ("External force at the tool", traces.external_force, RED, make_axis("N", rangemode="tozero")),
        ("Change of payload", traces.payload_mass, BLUE, make_axis("kg", rangemode="tozero")),
    )
    return Section(
        "Contact and payload",
        f"The controller's own estimates. It detected contact in {traces.contact_fraction:.1%} of the run.",
        [
            _make_time_chart(title, [_make_band(title, envelope, 0, color)], y_axis)
            for title, envelope, color, y_axis in estimates
            if not np.isnan(envelope.low).all()
        ],
        small=True,
    )


def _make_memory_section(stats: Stats, traces: Traces) -> Section:
    times, rows_used, collision_rates = np.reshape(traces.memory, (-1, 3)).T
    rows_line = charts.make_line("rows used", times, rows_used, BLUE, fill="tozeroy", fillcolor=f"{BLUE}20")
    collision_line = charts.make_line("hash collision rate", times, 100 * collision_rates, ORANGE)
    seconds, rows = make_axis("time, s", rangemode="tozero"), make_axis(rangemode="tozero", tickformat=",")
    percent = make_axis(ticksuffix="%", rangemode="tozero", range=None if collision_rates.any() else [-0.02, 1])
    return Section(
        "Memory",
        "The hash collision rate is the fraction of tile activations so far that had no row of their own.",
        [
            make_chart(f"Rows used, of {stats.rows:,}", [rows_line], seconds, rows),
            make_chart("Hash collision rate", [collision_line], seconds, percent),
        ],
    )


def _make_tick_time_section(stats: Stats) -> Section:
    (edges, counts), tick, budget = stats.histogram, stats.tick_us, stats.budget_us
    bins = np.flatnonzero(counts)
    low, high = edges[bins], edges[bins + 1]
    colors = [RED if budget and edge >= budget else BLUE for edge in low]
    bars = {"type": "bar", "name": "ticks", "x": low.tolist(), "y": counts[bins].tolist(), "marker": {"color": colors}}
    bars |= {"offset": 0, "width": (high - low).tolist()}
    x_range = np.array([min(low.min(), budget or np.inf) / 1.5, max(high.max(), budget or 0) * 1.5])
    x_axis = make_log_axis("time inside the tick, µs", x_range, range=np.log10(x_range).tolist())
    y_axis = make_log_axis("ticks", [1, 1000], range=[-0.3, np.log10(3 * counts.max())], hoverformat=",")
    overruns = f" {stats.overruns:,} of {stats.ticks:,} ticks were over the budget." if budget else ""
    shapes = [charts.make_limit_line(f"budget, {budget:g} µs", x=budget)] if budget else []
    return Section(
        "Tick time",
        f"Median {tick.median:.1f} µs, 99% {tick.p99:.1f} µs, 99.9% {tick.p999:.1f} µs, worst {tick.worst:,.1f} µs."
        f"{overruns} A tick that the operating system interrupts counts in full.",
        [make_chart("", [bars], x_axis, y_axis, shapes=shapes)],
    )


def _list_figures(result: Simulation) -> list[tuple[str, str]]:
    stats, run = result.stats, result.learning
    figures = [
        (f"{format_figure(run.error_mrad)} mrad", f"error, {name}") for name, run in get_named_runs(result).items()
    ]
    if not math.isnan(run.tool_error_mm):
        figures.append((f"{format_figure(run.tool_error_mm)} mm", "error at the tool"))
    if run.forces and run.forces.mean_by_cycle:
        figures.append((f"{format_figure(run.forces.mean_by_cycle[-1])} N", "mean contact force"))
    return [
        *figures,
        (f"{format_figure(stats.tick_us.median)} µs", "median tick"),
        (decimal(stats.bytes), f"memory; hash collision rate {stats.collision_rate:.2%}"),
    ]


def make_page(result: Simulation, source: str, command: str = "sim") -> Page:
    """`result` comes from a run with `traces=True`, and `source` names its config."""
    stats, traces = result.stats, result.traces
    sections = [_make_cycle_section(result)]
    sections += [_make_force_section(result)] if result.learning.forces else []
    sections += [_make_joint_section(result)]
    if traces:
        sections += [_make_torque_section(result, traces), _make_estimate_section(traces)]
        sections += [_make_memory_section(stats, traces)]
    sections += [_make_tick_time_section(stats)] if stats.ticks else []
    detail = " ".join(f"{text.rstrip('.')}." for text in [*stats.warnings, *list_baseline_failures(result)])
    subject = f"{source}: {format_setup(result)}"
    return Page(command, subject, _format_headline(result), _list_figures(result), sections, detail=detail)
