"""Console output for every command: text, JSON and a progress bar."""

import dataclasses
import json
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import Progress

# No markup: joint and file names are the user's text, and stay text.
out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)


def make_json_safe(value: Any) -> Any:
    """Convert `value` to JSON types. Numbers that are not finite become null."""
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: make_json_safe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [make_json_safe(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def format_figure(value: float) -> str:
    """Format with three significant digits, and with no exponent for a large number."""
    return "–" if math.isnan(value) else f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def print_json(value: Any) -> None:
    print(json.dumps(make_json_safe(value)))


@contextmanager
def show_progress(label: str) -> Iterator[Callable[[float], None]]:
    """Show a bar on stderr. Yields a function that takes the completed fraction, 0 to 1."""
    # Redrawn by the caller, since a drawing thread would disturb tick times.
    with Progress(console=err, transient=True, auto_refresh=False, disable=not err.is_terminal) as bar:
        task = bar.add_task(label, total=1.0)
        yield lambda fraction: bar.update(task, completed=fraction, refresh=True)
