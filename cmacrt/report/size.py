"""The bounds and the measured sizes, for the terminal."""

import math

import yaml
from rich.filesize import decimal

from cmacrt.report.compare import make_figures_table
from cmacrt.report.console import out
from cmacrt.workflows.size import Sizing


def _format_count(value: float) -> str:
    return f"{math.ceil(value):,}" if value < 1e7 else f"{value:.1e}" if math.isfinite(value) else "over 1e+308"


def print_sizing(result: Sizing) -> None:
    estimates = result.estimates
    cells, medians = (
        "at least " * (name in estimates.lower_bounds) for name in ("occupied_cells", "quantization_number")
    )
    lines = [
        f"\n{result.verdict}\n",
        f"Estimated from {result.train_rows:,} rows, with the {estimates.inputs} inputs in standard deviations:",
        f"  ε = {estimates.epsilon:.3g} of the diameter {estimates.output_diameter:.3g}, δ = {estimates.delta:.3g}",
        f"  Lipschitz bound K = {estimates.lipschitz_bound:.3g}, so cells of radius {estimates.radius:.3g}",
        f"  covering number N = {_format_count(estimates.covering_number)}",
        f"  occupied cells pN = {cells}{estimates.occupied_cells:,}",
        f"  quantization number s = {medians}{estimates.quantization_number:,}",
        *(
            ['  "At least": the log is too short to count them all, so the bounds are larger too.']
            * bool(cells or medians)
        ),
        "\nSufficient sizes in theory (Lin and Vitter 1994, Table 1):",
    ]
    out.print("\n".join(lines), soft_wrap=True)
    table = make_figures_table("algorithm", "rows", "samples")
    for bound in result.bounds:
        figures = (_format_count(getattr(bound, name)) + " *"[name in bound.order_only] for name in ("rows", "samples"))
        table.add_row(bound.method + f" ({bound.algorithm})" * bound.algorithm.isupper(), *figures)
    out.print(table)
    out.print("  * The paper gives only an order; its constant is taken as 1.")

    out.print(f"\nMeasured sizes, found by doubling, on {result.test_rows:,} held-out rows:")
    table = make_figures_table("memory", "reached", "rows", "size", "samples", "RMS error", "at most")
    for entry in result.measured:
        sizes = f"{entry.rows:,}", decimal(entry.bytes), f"{entry.samples:,}"
        errors = f"{entry.rms_error:#.3g}", f"{entry.rms_error_bound:#.3g}"
        table.add_row(entry.name, "yes" if entry.reached else "no", *sizes, *errors)
    out.print(table)
    terms = result.measured[0].settings.get("terms")
    linear_layer = "the rigid-body layer" if terms is None else f"{terms:,} terms"
    out.print(f"  layered also has {linear_layer}, and its size is the whole controller's.")
    for note in result.notes:
        out.print(note, soft_wrap=True)
    if result.config:
        out.print(f"\nThe config to use:\n\n{yaml.safe_dump(result.config, sort_keys=False)}", end="")
