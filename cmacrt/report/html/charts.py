"""Plotly figures in one style. They are plain dicts, since plotly's own classes take long to load and to check."""

import base64
import html
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Json = dict[str, Any]
BLUE, ORANGE, GREEN, GREY, RED, BLACK = "#1667c9", "#e8830c", "#17936b", "#9aa4b2", "#cf3341", "#1c2430"
MAX_POINTS = 1000
_GRID_COLOR = "#eceff3"


@dataclass(frozen=True)
class Chart:
    title: str
    figure: Json


def escape_text(text: str) -> str:
    """Escape HTML tags, which Plotly interprets in labels."""
    return html.escape(text, quote=False)


def round_numbers(values: ArrayLike) -> Json:
    """Encode as float32 in Plotly's base64 form, which is compact and can hold NaN."""
    with np.errstate(over="ignore"):
        return {"dtype": "f4", "bdata": base64.b64encode(np.asarray(values, "<f4").tobytes()).decode()}


def make_axis(title: str = "", **options: Any) -> Json:
    style = {"gridcolor": _GRID_COLOR, "zerolinecolor": "#d5dae1", "automargin": True, "hoverformat": ".4~g"}
    return {"title": {"text": escape_text(title), "standoff": 6}, **style, **options}


def make_log_axis(title: str, values: ArrayLike, **options: Any) -> Json:
    """Return a logarithmic axis whose ticks suit the range of `values`."""
    positive = np.asarray(values, float)
    positive = positive[np.isfinite(positive) & (positive > 0)]
    decades = math.log10(positive.max() / positive.min()) if len(positive) else 0
    steps = {"dtick": 1} if decades > 2.2 else {"dtick": "D2"} if decades > 0.8 else {}
    return make_axis(title, **{"type": "log", "tickformat": ",.9~g", "minorloglabels": "complete", **steps, **options})


def make_chart(title: str, traces: list[Json], x: Json, y: Json, **layout: Any) -> Chart:
    style = {
        "font": {"family": "Helvetica, Arial, sans-serif", "size": 12, "color": "#5b6675"},
        "margin": {"l": 56, "r": 10, "t": 14, "b": 24},
        "showlegend": False,
        "hoverlabel": {"align": "left", "namelength": -1},
    }
    return Chart(title, {"data": traces, "layout": {**style, "xaxis": x, "yaxis": y, **layout}})


def make_line(name: str, x: ArrayLike, y: ArrayLike, color: str, width: float = 2, **options: Any) -> Json:
    trace = {"name": escape_text(name), "x": round_numbers(x), "y": round_numbers(y), "mode": "lines"}
    return {**trace, "line": {"color": color, "width": width}, **options}


def make_band(name: str, step: float, low: ArrayLike, high: ArrayLike, color: str) -> list[Json]:
    """Return two traces that fill the area between `low` and `high`, sampled every `step` from 0."""
    edge = {"name": name, "x0": 0, "dx": step, "mode": "lines", "line": {"color": color, "width": 1}}
    return [
        {**edge, "y": round_numbers(low)},
        {**edge, "y": round_numbers(high), "fill": "tonexty", "fillcolor": f"{color}b0"},
    ]


def make_bars(name: str, labels: list[str], values: ArrayLike, color: str | list[str]) -> Json:
    labels = [escape_text(label) for label in labels]
    text_options = {"texttemplate": "%{y:.3~g}", "textposition": "outside", "cliponaxis": False}
    return {
        "type": "bar",
        "name": name,
        "x": labels,
        "y": round_numbers(values),
        "marker": {"color": color},
        **text_options,
    }


def make_limit_line(name: str, *, x: float | None = None, y: float | None = None) -> Json:
    """Return a dashed line across a chart, at `x` or at `y`."""
    vertical = {"x0": x, "x1": x, "yref": "paper", "y0": 0, "y1": 1}
    horizontal = {"y0": y, "y1": y, "xref": "paper", "x0": 0, "x1": 1}
    label = {"text": name, "textposition": "end", "textangle": 0, "xanchor": "right", "font": {"color": RED}}
    label["yanchor"] = "bottom" if x is None else "top"
    style = {"type": "line", "line": {"color": RED, "width": 1.5, "dash": "dash"}, "label": label}
    return style | (horizontal if x is None else vertical)


def downsample_peaks(values: NDArray[Any], spans: int = MAX_POINTS) -> NDArray[np.intp]:
    """Return the indices of `values` to draw: both ends, and the minimum and maximum of each of `spans` bins.

    >>> downsample_peaks(np.array([1, 5, 0, 2, 2, 3, 9, 4]), spans=2).tolist()
    [0, 1, 2, 4, 6, 7]
    """
    count = len(values)
    if count <= 2 * spans:
        return np.arange(count)
    span = math.ceil(count / spans)
    rows = np.pad(values, (0, -count % span), mode="edge").reshape(-1, span)
    starts = np.arange(0, count, span)
    return np.unique(np.concatenate([[0, count - 1], starts + rows.argmin(axis=1), starts + rows.argmax(axis=1)]))
