"""A calibration as terminal text and as JSON."""

from typing import Any

from rich import box
from rich.table import Table

from cmacrt.learning.rigid_body import JointTerm
from cmacrt.report.console import format_figure, out
from cmacrt.report.run import describe_failure
from cmacrt.workflows.calibrate import Calibration


def describe_calibration(result: Calibration) -> dict[str, Any]:
    errors, baseline = result.errors, result.baseline_errors
    return {
        "robot": result.robot,
        "joints": result.config.robot.joints,
        "bounds": result.bounds,
        "duration_s": result.duration_s,
        "held_out_s": result.held_out_s,
        "error_mrad": errors.by_cycle_mrad[0] if errors.by_cycle_mrad else None,
        "joint_error_mrad": errors.by_joint_mrad,
        "baseline": result.baseline,
        "baseline_error_mrad": baseline and baseline.by_cycle_mrad[0],
        "baseline_joint_error_mrad": baseline and baseline.by_joint_mrad,
        "familiarity": result.familiarity,
        "parameters": result.parameters,
        "poorly_known": result.poorly_known,
        "paused_fractions": result.stats.paused_fractions,
        "warnings": result.stats.warnings,
        "saved": result.saved,
        **describe_failure(result.failure),
    }


def _make_joint_table(result: Calibration) -> Table:
    bounds = result.bounds
    columns = {
        "from": [f"{value:.2f}" for value in bounds.center - bounds.reach],
        "to": [f"{value:.2f}" for value in bounds.center + bounds.reach],
        "speed": [f"{value:.2f}" for value in bounds.max_velocity],
        "error, mrad": list(map(format_figure, result.errors.by_joint_mrad)),
    }
    if result.baseline and result.baseline_errors:
        columns[result.baseline] = list(map(format_figure, result.baseline_errors.by_joint_mrad))
    table = Table("joint", box=box.SIMPLE_HEAD)
    for heading in columns:
        table.add_column(heading, justify="right")
    for row in zip(result.config.robot.joints, *columns.values(), strict=True):
        table.add_row(*row)
    return table


def _format_error_line(result: Calibration) -> str:
    error = result.errors.by_cycle_mrad[0]
    line = f"Error         {format_figure(error)} mrad, frozen, on {result.held_out_s:g} s of held-out motion"
    if result.baseline_errors and error:
        baseline = result.baseline_errors.by_cycle_mrad[0]
        line += f"; {result.baseline} has {format_figure(baseline)}, {format_figure(baseline / error)} times as much"
    return line


def _format_parameter_lines(result: Calibration) -> list[str]:
    """Joint terms by name. Inertial parameters are only counted: most act on the torque only in combination."""
    if not result.parameters:
        return []
    joint_terms: dict[str, list[str]] = {joint: [] for joint in result.config.robot.joints}
    other_count = 0
    for owner, _, term in (name.rpartition(".") for name in result.poorly_known):
        if owner in joint_terms and term.upper() in JointTerm.__members__:
            joint_terms[owner].append(term.replace("_", " "))
        else:
            other_count += 1
    return [
        f"Poorly known  {len(result.poorly_known)} of {len(result.parameters)} rigid-body parameters, "
        "mostly of concern outside these ranges and speeds:",
        *(f"              {joint}: {', '.join(terms)}" for joint, terms in joint_terms.items() if terms),
        f"              links, tool and gravity: {other_count}, many of which no motion can separate",
    ]


def print_calibration(result: Calibration) -> None:
    lines = []
    if result.errors.by_cycle_mrad:
        out.print(f"Learned for {result.duration_s:g} s within these ranges and speeds, in rad or m, and s:")
        out.print(_make_joint_table(result))
        lines += [
            _format_error_line(result),
            f"Tiles         {result.familiarity:.1%} of those that the held-out motion activates are trained",
            *_format_parameter_lines(result),
        ]
    lines += [f"Warning       {warning}" for warning in result.stats.warnings]
    lines.append(f"Saved         {result.saved}" if result.saved else "Not saved: --save FILE keeps what is learned")
    out.print("\n".join(lines), soft_wrap=True)
