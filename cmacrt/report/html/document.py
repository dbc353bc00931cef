"""The parts of an HTML report, and its writer."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from importlib.resources import files

from jinja2 import Environment, StrictUndefined
from plotly.offline import get_plotlyjs

from cmacrt.files import PathLike, replace_atomically
from cmacrt.report.html.charts import Chart


@dataclass(frozen=True)
class Table:
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    folded: str = ""  # if given, the table is collapsed under this summary


@dataclass(frozen=True)
class Section:
    title: str
    caption: str = ""
    charts: Sequence[Chart] = ()
    key: Sequence[tuple[str, str]] = ()  # the legend: names and colors, for all of its charts
    tables: Sequence[Table] = ()
    picture: str = ""  # a data URI
    small: bool = False  # many small charts, such as one per joint


@dataclass(frozen=True)
class Page:
    """All text is plain, and is escaped as the page is written."""

    command: str
    subject: str
    headline: str
    figures: Sequence[tuple[str, str]]  # each a value and its label
    sections: Sequence[Section]
    notes: Sequence[str] = ()
    detail: str = ""  # under the headline


def write_page(page: Page, path: PathLike) -> None:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
    html = template.render(page=page, plotly=get_plotlyjs(), version=version("cmacrt"))
    with replace_atomically(path) as temporary_path:
        temporary_path.write_text(html, encoding="utf-8", errors="replace")
