"""Which labelled log a log resembles, for the terminal."""

from cmacrt.report.compare import make_figures_table
from cmacrt.report.console import out
from cmacrt.workflows.classify import Classification


def print_classification(result: Classification) -> None:
    verdict = "Don't know" if result.label is None else f"This log resembles {result.label}"
    out.print(f"\n{verdict}: {result.reason}.\n", soft_wrap=True)
    table = make_figures_table("label", "posterior", "RMS error here", "on its own log", "new motion")
    for entry in result.labels:
        errors = f"{entry.rms_error:#.3g}", f"{entry.usual_rms_error:#.3g}"
        table.add_row(entry.label, f"{entry.posterior:.0%}", *errors, f"{entry.novel_share:.0%}")
    table.add_row("(none of them)", f"{result.none_of_them:.0%}")
    out.print(table)
