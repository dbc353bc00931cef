"""A run, simulated or on a robot, as terminal text and as JSON."""

import math
from typing import Any

import numpy as np
from rich import box
from rich.filesize import decimal
from rich.table import Table

from cmacrt.config.load import find_config
from cmacrt.config.shipped import find_shipped_config
from cmacrt.report.console import err, format_figure, out
from cmacrt.report.timing import format_pacing_lines, format_percentiles
from cmacrt.workflows.simulate import Run, Simulation
from cmacrt.workflows.tracing import Traces

LEARNING, PD, PD_URDF = "cmacrt", "PD", "PD + URDF"
_MAX_TABLE_ROWS = 12


def print_shipped_notice(name: str, as_json: bool) -> None:
    if shipped := find_shipped_config(name):
        note = f"There is no file {name} here: using the shipped {shipped.name}. To edit it: cmacrt init {shipped.stem}"
        (err if as_json else out).print(note, soft_wrap=True)


def get_named_runs(result: Simulation) -> dict[str, Run]:
    """Return the learning run, and then each baseline that ran."""
    runs = {LEARNING: result.learning, PD: result.baseline, PD_URDF: result.urdf_baseline}
    return {name: run for name, run in runs.items() if run}


def describe_failure(result: Simulation, strict: bool) -> str | None:
    """Return why the command must exit with an error, if it must."""
    stats, baseline = result.stats, result.baseline
    if stopped := result.learning.stopped:
        if baseline and baseline.stopped:
            return f"the run {stopped}\nThe gains are unstable or too weak: without learning, it {baseline.stopped}"
        if baseline and result.loaded:
            return (
                f"the run {stopped}\nThe gains alone hold this arm, so {result.loaded} may be of an arm unlike it. "
                "For a memory of a real arm, set its sim.dry_friction, sim.rotor_inertia and sim.payload_kg"
            )
        return f"the run {stopped}"
    if strict and stats.overruns:
        return f"{stats.overruns:,} of {stats.ticks:,} ticks overran the budget of {stats.budget_us:g} µs (--strict)"
    return None


def format_setup(result: Simulation) -> str:
    config, joint_count = result.config, len(result.config.robot.joints)
    spec = config.motion
    sent = f", sent as {spec.send} at {spec.send_hz:g} Hz" if spec.send != "reference" else ""
    return (
        f"{joint_count} joint{'s' * (joint_count > 1)} at {config.controller.rate_hz:g} Hz; "
        f"{spec.kind} motion in cycles of {result.cycle_s:.4g} s{sent}"
    )


def format_comparison(result: Simulation) -> str:
    """Compare the last cycle's error with each baseline that finished, as in "20.0 times less than PD"."""
    error, phrases = result.learning.error_mrad, []
    for name, run in get_named_runs(result).items():
        if name != LEARNING and error > 0 and (ratio := run.error_mrad / error) > 0:
            factor = f"{format_figure(max(ratio, 1 / ratio))} times {'less' if ratio > 1 else 'more'} than"
            phrases.append(f"{'about the same as' if 0.95 < ratio < 1.05 else factor} {name}")
    return ", ".join(phrases)


def list_baseline_failures(result: Simulation) -> list[str]:
    runs = get_named_runs(result).items()
    return [f"With {name}, the run {run.stopped}" for name, run in runs if run.stopped and name != LEARNING]


def _describe_run(run: Run | None) -> dict[str, Any]:
    return {
        "error_mrad": run and run.error_mrad,
        "cycle_error_mrad": run and run.errors.by_cycle_mrad,
        "joint_error_mrad": run and run.errors.by_joint_mrad,
        "tool_error_mm": run and run.tool_error_mm,
        "cycle_tool_error_mm": run and run.errors.tool_by_cycle_mm,
        "cycle_contact_force_n": run and run.forces and run.forces.mean_by_cycle,
        "cycle_peak_contact_force_n": run and run.forces and run.forces.peak_by_cycle,
        "stopped": run and run.stopped,
    }


def describe_simulation(result: Simulation, source: str) -> dict[str, Any]:
    stats, traces = result.stats, result.traces
    runs = {"": result.learning, "baseline_": result.baseline, "urdf_baseline_": result.urdf_baseline}
    return {
        "config": find_config(source),
        "shipped_config": find_shipped_config(source) is not None,
        "joints": result.config.robot.joints,
        "rate_hz": result.config.controller.rate_hz,
        "cycle_s": result.cycle_s,
        **{prefix + key: value for prefix, run in runs.items() for key, value in _describe_run(run).items()},
        "in_contact_fraction": traces and traces.contact_fraction,
        "peak_external_torque": traces and traces.external_torque.compute_peaks(),
        "peak_external_force_n": traces and traces.external_force.compute_peaks()[0],
        "payload_mass_kg": traces and traces.final_payload_mass,
        **{name: getattr(stats, name) for name in ("rigid_body", "delay_s", "paused_fractions", "warnings")},
        **{name: getattr(stats, name) for name in ("rows", "rows_used", "bytes", "collision_rate", "ticks")},
        "tick_us": {name: getattr(stats.tick_us, name) for name in ("median", "p99", "p999", "worst")},
        **{name: getattr(stats, name) for name in ("budget_us", "overruns", "shed")},
        "pacing": result.pacing,
        "saved": result.saved,
        "recorded": result.recorder and {name: getattr(result.recorder, name) for name in ("path", "ticks", "dropped")},
    }


def _make_cycle_table(runs: dict[str, Run]) -> Table:
    table = Table(box=box.SIMPLE_HEAD)
    for heading in ("cycle", "error, mrad", *list(runs)[1:]):
        table.add_column(heading, justify="right")
    count = len(runs[LEARNING].errors.by_cycle_mrad)
    cycles = range(count) if count <= _MAX_TABLE_ROWS else {0, 1, 2, 4, *(count * k // 8 - 1 for k in range(1, 9))}
    columns = [run.errors.by_cycle_mrad for run in runs.values()]
    for cycle in sorted(cycles):
        table.add_row(
            str(cycle + 1), *(format_figure(errors[cycle]) if cycle < len(errors) else "" for errors in columns)
        )
    return table


def _format_baseline_figures(figures: dict[str, float], unit: str) -> str:
    return "".join(f"; {name} {format_figure(value)} {unit}" for name, value in figures.items() if name != LEARNING)


def _format_tracking_lines(result: Simulation) -> list[str]:
    run, comparison = result.learning, format_comparison(result)
    finished = {name: run for name, run in get_named_runs(result).items() if not run.stopped}
    lines = [f"Error      {format_figure(run.error_mrad)} mrad in the last cycle{': ' * bool(comparison)}{comparison}"]
    lines += [f"           {failure}" for failure in list_baseline_failures(result)]
    if not math.isnan(run.tool_error_mm):
        baselines = _format_baseline_figures({name: run.tool_error_mm for name, run in finished.items()}, "mm")
        lines.append(f"Tool error {format_figure(run.tool_error_mm)} mm{baselines}")
    if run.forces:
        forces = {name: run.forces for name, run in finished.items() if run.forces}
        means = {name: each.mean_by_cycle[-1] for name, each in forces.items()}
        peaks = {name: max(each.peak_by_cycle) for name, each in forces.items()}
        lines += [
            f"Force      {format_figure(means[LEARNING])} N on the wall in the last cycle "
            f"({format_figure(run.forces.mean_by_cycle[0])} in the first){_format_baseline_figures(means, 'N')}",
            f"Peak force {format_figure(peaks[LEARNING])} N, impacts included{_format_baseline_figures(peaks, 'N')}",
        ]
    return lines


def _format_estimate_lines(result: Simulation, traces: Traces) -> list[str]:
    robot, torques = result.config.robot, traces.external_torque.compute_peaks()
    joint, force = int(np.argmax(torques)), traces.external_force.compute_peaks()[0]
    unit = "N" if robot.joint_types[joint] == "prismatic" else "N m"
    contact = "Contact    none detected"
    if traces.contact_fraction:
        contact = f"Contact    detected in {traces.contact_fraction:.1%} of the run; estimated peak "
        contact += f"{format_figure(torques[joint])} {unit} on {robot.joints[joint]}"
        contact += "" if math.isnan(force) else f", {format_figure(force)} N at the tool"
    payload = traces.final_payload_mass
    return [contact, *([f"Payload    {payload:+.2f} kg since learning began, estimated"] if payload else [])]


def print_simulation(result: Simulation) -> None:
    stats, run, recorder = result.stats, result.learning, result.recorder
    units = " A prismatic joint's error counts in mm." if "prismatic" in result.config.robot.joint_types else ""
    out.print(f"{format_setup(result)}.{units}", soft_wrap=True)
    if run.errors.by_cycle_mrad:
        out.print(_make_cycle_table(get_named_runs(result)))
    budget = f"{stats.budget_us:g} µs: {stats.overruns:,} of {stats.ticks:,} ticks over" if stats.budget_us else "none"
    learner = "rigid-body" if stats.rigid_body else "model-free"
    lines = [
        *([] if run.stopped else _format_tracking_lines(result)),
        *(_format_estimate_lines(result, result.traces) if result.traces and result.traces.sample_count else []),
        f"Learner    {learner}; estimated delay {1e3 * stats.delay_s:.1f} ms",
        f"Memory     {stats.rows_used:,} of {stats.rows:,} rows used, {decimal(stats.bytes)}; "
        f"hash collision rate {stats.collision_rate:.2%}",
        f"Tick time  {format_percentiles(stats.tick_us)}",
        f"Budget     {budget}; replay steps shed: {stats.shed:,}",
        *(format_pacing_lines(result.pacing) if result.pacing else []),
        f"Saved      {result.saved}" if result.saved else None,
        f"Recorded   {recorder.path}: {recorder.ticks:,} ticks, {recorder.dropped:,} dropped" if recorder else None,
        *(f"Warning    {warning}" for warning in stats.warnings),
    ]
    out.print("\n".join(filter(None, lines)), soft_wrap=True)
