"""The ranking of the memories, for the terminal."""

from rich.filesize import decimal
from rich.table import Column, Table

from cmacrt.report.console import out
from cmacrt.workflows.compare import Comparison, MemoryScore


def make_figures_table(names: str, *figures: str) -> Table:
    """A column of names, then right-aligned columns of figures."""
    return Table(names, *(Column(title, justify="right") for title in figures), box=None, padding=(0, 0, 0, 2))


def format_headline(result: Comparison) -> str:
    scored = [score for score in result.memories if not score.refused]
    if not scored:
        return "No memory could fit this log."
    best, in_budget = scored[0], [score for score in scored if score.fits_budget]
    sentence = f"{best.name} predicts best, with an RMS error of {best.rms_error:.3g}"
    if result.budget_us is None:
        return f"{sentence}."
    budget = f"the budget of {round(result.budget_us, 2):,g} µs"
    if not in_budget:
        return f"{sentence}, but no memory answers within {budget}."
    if best.fits_budget:
        return f"{sentence}, and answers within {budget}."
    return f"{sentence}. Within {budget}, {in_budget[0].name} is best, with {in_budget[0].rms_error:.3g}."


def make_table(scores: list[MemoryScore]) -> tuple[list[str], list[list[str]]]:
    """Headings and cells."""
    return ["memory", "RMS error", "size", "fit", "one query", "in budget"], [
        [
            score.name,
            f"{score.rms_error:#.3g}",
            decimal(score.bytes),
            f"{score.fit_s:.2f} s",
            f"{score.query_us:.1f} µs",
            "yes" if score.fits_budget else "no",
        ]
        for score in scores
        if not score.refused
    ]


def list_notes(result: Comparison) -> list[str]:
    return [
        *(f"{score.name} was left out: {score.refused}." for score in result.memories if score.refused),
        f"Learned from {result.train_rows:,} rows, and tested on {result.test_rows:,} of {result.tested_on}"
        + (", thinned evenly (see --max-rows)." if result.thinned else "."),
        f"Errors are in the log's unit of effort; always predicting the mean gives {result.mean_rms_error:.3g}.",
        f"{result.novel_share:.0%} of the test motion lies outside the training data.",
        *result.notes,
    ]


def print_comparison(result: Comparison) -> None:
    headings, rows = make_table(result.memories)
    table = make_figures_table(*headings)
    for row in rows:
        table.add_row(*row)
    out.print(f"\n{format_headline(result)}\n", soft_wrap=True)
    out.print(table)
    out.print("\n".join(["", *list_notes(result)]), soft_wrap=True)
