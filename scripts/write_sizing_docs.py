"""Measure the curves of docs/sizing.md, and draw them into docs/images. It needs chromium, and about a CPU minute.

Run: python scripts/write_sizing_docs.py [sizing | sim], where `sim` draws the README's picture. Default: both.
"""

import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from cmacrt.config import load_config
from cmacrt.report.html import simulate as simulate_page
from cmacrt.report.html.charts import BLUE, ORANGE, Chart, make_axis, make_chart, make_line, make_log_axis
from cmacrt.report.html.document import Page, Section, write_page
from cmacrt.report.sweep import make_table
from cmacrt.workflows.simulate import run_simulation
from cmacrt.workflows.sweep import Point, Sweep, sweep

DOCS = Path(__file__).parents[1] / "docs"
CONFIG, SEEDS = "arm.yaml", 1
GRIDS = {
    "layers": ["memory.rigid_body=true,false", "memory.rows=1,65536"],
    "rows": ["memory.addressing=coalesced,universal", "memory.rows=16,64,256,1024,4096,65536"],
    "resolution": ["memory.resolution=0.25,1,4,16,64"],
    "terms": ["memory.terms=32,160,448,896"],
    "samples": ["memory.samples=64,256,1024,4096"],
}


def save_screenshot(page: Page, name: str, height: int) -> None:
    """Save the top `height` pixels of the page."""
    with tempfile.TemporaryDirectory() as directory:
        write_page(page, path := Path(directory, "page.html"))
        options = (
            "--headless",
            "--no-sandbox",
            "--disable-background-networking",
            f"--user-data-dir={directory}/profile",
        )
        viewport = "--hide-scrollbars", f"--window-size=1180,{height}", "--virtual-time-budget=20000"
        command = ["chromium", *options, *viewport, f"--screenshot={DOCS / 'images' / name}", path.as_uri()]
        subprocess.run(command, check=True, capture_output=True)


def make_curve_chart(key: str, *series: tuple[Sequence[Point], str, str], unit: str = "error, mrad") -> Chart:
    """A line for each of `series`: its points, the figure to draw, and its colour."""
    labels = [f"{point.settings[f'memory.{key}']:,}" for point in series[0][0]]
    values = [[getattr(point.outcome, figure) for point in points] for points, figure, _ in series]
    traces = [
        make_line("", range(len(labels)), y, colour, mode="lines+markers")
        for y, (_, _, colour) in zip(values, series, strict=True)
    ]
    y_axis = make_log_axis(unit, values) if "mrad" in unit else make_axis(unit, tickformat=".0%")
    return make_chart(
        "",
        traces,
        make_axis(f"memory.{key}", tickvals=list(range(len(labels))), ticktext=labels, zeroline=False),
        y_axis,
    )


def make_sizing_page(results: dict[str, Sweep]) -> Page:
    colours = {"coalesced": BLUE, "universal": ORANGE}
    tables = {name: [p for p in results["rows"].points if p.config.memory.addressing == name] for name in colours}
    by_rows = [
        make_curve_chart("rows", *((tables[name], figure, colour) for name, colour in colours.items()), unit=unit)
        for figure, unit in (("frozen_error_mrad", "frozen error, mrad"), ("collision_rate", "hash collision rate"))
    ]
    errors = [("learning", "error_mrad", BLUE), ("frozen", "frozen_error_mrad", ORANGE)]
    others = [
        make_curve_chart(key, *((results[key].points, figure, colour) for _, figure, colour in errors))
        for key in ("resolution", "terms", "samples")
    ]
    sections = [
        Section("The table's size", charts=by_rows, key=list(colours.items())),
        Section(
            "Resolution, Fourier features and the replay buffer",
            charts=others,
            key=[(name, colour) for name, _, colour in errors],
        ),
    ]
    return Page("sweep", CONFIG, "", [], sections)


def format_markdown_table(result: Sweep) -> str:
    headings, rows = make_table(result, result.points)
    headings[-1] = "median tick, µs"
    for row, point in zip(rows, result.points, strict=True):
        row[-1] = f"{point.outcome.tick_median_us:.1f}"
    return "".join(f"| {' | '.join(row[1:])} |\n" for row in [headings, ["---"] * len(headings), *rows])


def write_sizing_page() -> None:
    config, text = load_config(CONFIG), (DOCS / "sizing.md").read_text(encoding="utf-8")
    results = {name: sweep(config, vary, seeds=SEEDS, jobs=1) for name, vary in GRIDS.items()}
    for name, result in results.items():
        text = re.sub(
            rf"(<!-- {name} -->\n)(\|.*\n)*", lambda match, new=result: match[1] + format_markdown_table(new), text
        )
    (DOCS / "sizing.md").write_text(text, encoding="utf-8")
    save_screenshot(make_sizing_page(results), "sizing.png", 892)


if __name__ == "__main__":
    parts = sys.argv[1:] or ["sizing", "sim"]
    if "sizing" in parts:
        write_sizing_page()
    if "sim" in parts:
        save_screenshot(
            simulate_page.make_page(run_simulation(load_config(CONFIG), traces=True), CONFIG), "sim.png", 680
        )
