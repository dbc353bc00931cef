"""Print what `cmacrt init` wrote."""

import shlex
from collections.abc import Iterator

from rich import box
from rich.table import Table

from cmacrt.config.write import format_flow_style
from cmacrt.report.console import out
from cmacrt.workflows.init import InitResult

_MAX_LISTED_JOINTS = 8


def _format_summary(result: InitResult) -> Iterator[str]:
    yield f"The tool frame is {result.tool_frame}; robot.tool_frame changes it."
    if undriven := result.undriven_joints:
        omitted = f" and {len(undriven) - _MAX_LISTED_JOINTS} more" if len(undriven) > _MAX_LISTED_JOINTS else ""
        yield f"Not driven, and locked in the model: {', '.join(undriven[:_MAX_LISTED_JOINTS])}{omitted}."
    yield from result.notes
    if result.assumed:
        assumed = ", ".join(f"{key}={format_flow_style(value)}" for key, value in result.assumed.items())
        yield f"Assumed, because the model does not state them for your arm: {assumed}."
        yield "The gains depend on these. Where your arm differs, run init again with --force and --set KEY=VALUE."
    yield (
        f"In the simulator these gains are stable with {result.delay_ticks} ticks of delay, "
        f"and alone track to {result.baseline_error_mrad:.3g} mrad."
    )
    yield f"Next: cmacrt sim --config {shlex.quote(str(result.path))}"


def print_init_result(result: InitResult) -> None:
    table = Table("joint", "kp", "kd", box=box.SIMPLE_HEAD)
    for joint, kp, kd in zip(result.joints, result.kp, result.kd, strict=True):
        table.add_row(joint, f"{kp:g}", f"{kd:g}")
    out.print(f"Wrote {result.path}.", soft_wrap=True)
    out.print(table)
    out.print("\n".join(_format_summary(result)), soft_wrap=True)
