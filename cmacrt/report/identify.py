"""Identified parameters, as terminal text and as JSON."""

import math
import shlex
from itertools import groupby
from typing import Any

from rich.table import Column, Table

from cmacrt.learning.batch.identification import Estimate
from cmacrt.report.console import format_figure, out
from cmacrt.workflows.identify import Identification

_DETERMINED_RATIO = 0.5  # of the prior's standard deviation


def is_determined(estimate: Estimate) -> bool:
    return estimate.deviation < _DETERMINED_RATIO * estimate.prior_deviation


def _format_row(estimate: Estimate) -> list[str]:
    """Values are rounded to the second significant digit of the standard deviation."""
    decimals = min(max(1 - math.floor(math.log10(estimate.deviation or 1e-9)), 0), 9)
    nominal = "–" if estimate.nominal is None else f"{estimate.nominal:z.{decimals}f}"
    figures = nominal, f"{estimate.value:z.{decimals}f}", f"± {estimate.deviation:.{decimals}f}"
    return [estimate.parameter.replace("_", " "), *figures, estimate.unit, "*" * is_determined(estimate)]


def describe_identification(result: Identification) -> dict[str, Any]:
    parameters = [vars(estimate) | {"determined": is_determined(estimate)} for estimate in result.estimates]
    return {"parameters": parameters, "rms_errors": result.rms_errors, "out": result.out, "notes": result.notes}


def _format_init_command(result: Identification) -> str:
    inertias = ",".join(f"{each.value:.3g}" for each in result.estimates if each.parameter == "rotor_inertia")
    return shlex.join(["cmacrt", "init", str(result.out), "--set", f"sim.rotor_inertia=[{inertias}]"])


def print_identification(result: Identification) -> None:
    figures = (Column(title, justify="right") for title in ("URDF", "identified", "std"))
    table = Table(Column(overflow="fold"), "", *figures, "", "", box=None, padding=(0, 0, 0, 2))
    for owner, estimates in groupby(result.estimates, lambda estimate: estimate.owner):
        for index, estimate in enumerate(estimates):
            table.add_row("" if index else owner, *_format_row(estimate))
    out.print(table)
    lines = [
        "\n* The data have at least halved its uncertainty. The others act on the torque only in combination, or not "
        "at all, and stay near the URDF's.",
        "A link includes all that is fixed to it, and the last one any payload. A – marks what a URDF cannot hold.",
    ]
    if errors := result.rms_errors:
        lines.append(
            f"\nRMS torque error on the log: {format_figure(errors.nominal_urdf)} N m with the URDF as given, "
            f"{format_figure(errors.identified_urdf)} with the identified one, and "
            f"{format_figure(errors.all_parameters)} with the values that it cannot hold."
        )
    lines += [*result.notes, f"Wrote {result.out}." if result.out else "Give --out FILE to write the identified URDF."]
    if result.out:
        lines.append(f"Next, for gains that allow for the rotors: {_format_init_command(result)}")
    out.print("\n".join(lines), soft_wrap=True)
