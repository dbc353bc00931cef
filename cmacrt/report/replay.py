"""A replay as terminal text and as JSON."""

import math
from pathlib import Path
from typing import Any

from rich.filesize import decimal
from rich.table import Column, Table

from cmacrt.logs.log import Torque
from cmacrt.report.console import format_figure, out
from cmacrt.report.logs import describe_log, print_logs
from cmacrt.workflows.layered import IS_GRAVITY_COMPENSATED
from cmacrt.workflows.log_fit import LINEAR_FIT, Replay
from cmacrt.workflows.scores import Score


def get_torque_unit(result: Replay) -> str:
    return "A" if result.torque == Torque.CURRENT else "N m"


def format_headline(result: Replay) -> str:
    error, baseline = result.error.rms, result.baseline.rms
    tested = "the last fifth" if result.held_out else Path(result.logs[-1].source).name
    if math.isnan(error):
        return f"{tested} has no effort to score against, so its torque is only predicted (see --predictions)."
    quantity = "current" if result.torque == Torque.CURRENT else "torque"
    opening = f"On {tested}, the {quantity} is predicted to {format_figure(error)} {get_torque_unit(result)} RMS"
    name = f"a {LINEAR_FIT}" if result.baseline_name == LINEAR_FIT else result.baseline_name
    if not error or not baseline or 0.95 < baseline / error < 1.05:
        return f"{opening}, and by {name} to {format_figure(baseline)}."
    ratio = f"{max(baseline / error, error / baseline):,.1f} times {'less' if error < baseline else 'more'}"
    return f"{opening}: {ratio} error than the {format_figure(baseline)} of {name}."


def _describe_score(score: Score | None, prefix: str) -> dict[str, Any]:
    names = {"rms_error": "rms", "nmse": "nmse", "joint_rms_error": "joint_rms", "joint_nmse": "joint_nmse"}
    return {prefix + key: getattr(score, name) for key, name in names.items()} if score else {}


def describe_replay(result: Replay) -> dict[str, Any]:
    return {
        "joints": result.joints,
        "memory": result.memory,
        "torque": result.torque.value,
        **_describe_score(result.error, ""),
        **_describe_score(result.linear, "linear_"),
        "baseline": result.baseline_name,
        **_describe_score(result.baseline, "baseline_"),
        **_describe_score(result.urdf, "urdf_"),
        **({"urdf_deflection_mrad": result.urdf_deflection_mrad} if result.urdf_deflection_mrad else {}),
        **_describe_score(result.loaded, "loaded_"),
        **_describe_score(result.online, "online_"),
        **({"online_rms_error_by_tenth": result.online_by_tenth} if result.online else {}),
        **_describe_score(result.after_online, "after_online_"),
        **dict(zip(("baseline_deflection_mrad", "deflection_mrad"), result.deflection_mrad or (), strict=False)),
        "tested_on": "the last fifth" if result.held_out else result.logs[-1].source,
        "test_rows": len(result.test),
        **{name: getattr(result.stats, name, None) for name in ("rows", "rows_used", "collision_rate")},
        **{name: getattr(result, name) for name in ("train_rows", "derived", "novel_share", "bytes", "passes")},
        **{name: getattr(result, name) for name in ("fit_s", "predictions", "saved", "cannot_start", "notes")},
        "logs": [describe_log(log) for log in result.logs],
    }


def tabulate_joint_errors(result: Replay) -> tuple[list[str], list[list[str]]]:
    """Headings and rows."""
    baseline = "linear " if result.baseline_name == LINEAR_FIT else "rigid LS "
    scores = {"": result.error, baseline: result.baseline} | ({"online ": result.online} if result.online else {})
    titles = [f"{name}{figure}" for name in scores for figure in ("RMS", "nMSE")]
    each = [values for score in scores.values() for values in (score.joint_rms, score.joint_nmse)]
    overall = [value for score in scores.values() for value in (score.rms, score.nmse)]
    rows = [*zip(result.joints, *each, strict=True), ("all", *overall)]
    return ["joint", *titles], [[name, *map(format_figure, values)] for name, *values in rows]


def _make_table(result: Replay) -> Table:
    (first, *titles), rows = tabulate_joint_errors(result)
    columns = (Column(title, justify="right") for title in titles)
    table = Table(Column(first, overflow="fold"), *columns, box=None, padding=(0, 0, 0, 2))
    for row in rows:
        table.add_row(*row)
    return table


def _format_summary_lines(result: Replay) -> dict[str, str]:
    passes = f" in {result.passes} pass{'es' * (result.passes != 1)}" if result.passes else ""
    derived = f"; {' and '.join(result.derived)} derived" if result.derived else ""
    lines = {
        "Learned": f"{result.train_rows:,} rows{passes}, {result.fit_s:.2f} s{derived}",
        "Tested": f"{len(result.test):,} rows, with frozen weights",
        "Memory": f"{result.memory}, {decimal(result.bytes)}",
    }
    if result.novel_share is not None:
        lines["Tested"] += f"; {result.novel_share:.0%} of them lie outside the training data"
    if stats := result.stats:
        lines["Memory"] += (
            f"; {stats.rows_used:,} of {stats.rows:,} rows used, hash collision rate {stats.collision_rate:.2%}"
        )
    if result.urdf and not math.isnan(result.urdf.rms):
        lines["URDF"] = f"its inverse dynamics, unfitted, have an error of {format_figure(result.urdf.rms)} RMS"
    if result.deflection_mrad:
        unassisted, assisted = map(format_figure, result.deflection_mrad)
        lines["Gain"] = (
            f"as torque over kp, an error of about {assisted} mrad, against {unassisted} for the gains alone"
        )
        if result.urdf_deflection_mrad:
            lines["Gain"] += f" and {format_figure(result.urdf_deflection_mrad)} for PD + URDF"
    if result.loaded:
        lines["Loaded"] = f"{result.loaded.rms:.3g} RMS on the test rows, before learning on"
    if result.online and result.after_online:
        lines["Online"] = (
            f"one pass, predicting each row before learning it; RMS by tenth: "
            f"{' '.join(f'{rms:.3g}' for rms in result.online_by_tenth)}"
        )
        lines[""] = f"frozen after that pass, {result.after_online.rms:.3g} RMS on the test rows"
    if result.predictions:
        lines["Wrote"] = str(result.predictions)
    if result.saved:
        lines["Saved"] = str(result.saved)
        if not result.cannot_start and result.learner.config.memory.rigid_body:
            lines["Saved"] += "; it can start a controller, whether or not the robot compensates gravity"
        elif not result.cannot_start:
            is_compensated = str(IS_GRAVITY_COMPENSATED[result.torque]).lower()
            lines["Saved"] += f"; it can start a controller whose robot.gravity_compensated is {is_compensated}"
    return lines


def print_replay(result: Replay) -> None:
    print_logs(result.logs)
    out.print(f"\n{format_headline(result)}\n", soft_wrap=True)
    if result.online or not math.isnan(result.error.rms):
        out.print(_make_table(result))
        out.print()
    lines = [f"{label:<9}{text}" for label, text in _format_summary_lines(result).items()]
    out.print("\n".join([*lines, *result.notes]), soft_wrap=True)
    if result.cannot_start:
        out.print(f"{'Warning':<9}{result.cannot_start}.", soft_wrap=True, style="yellow")
