"""Which settings a sweep tries."""

import math
from collections.abc import Iterable
from itertools import product
from typing import Any

from cmacrt.config.memory import MemoryConfig
from cmacrt.config.text import parse_yaml
from cmacrt.errors import InputError

Settings = dict[str, Any]  # dotted config keys, with their values
MAX_RUN_COUNT = 10_000
_ROWS = (2**8, 2**10, 2**12, 2**14, 2**16)
_MAX_DIRECT_ROWS = 2**20  # a direct table takes only what it needs of them
_RESOLUTION_FACTORS = (0.5, 1, 2)
_SMALLER_SIZES = ((64, 256), (160, 1024))  # terms and samples: beside a small table, they are most of the bytes


def make_default_grid(memory: MemoryConfig, on_log: bool = False) -> list[Settings]:
    """Rows by resolution by addressing, with the config's own terms and replay buffer and with smaller ones."""
    sizes = [(min(terms, memory.terms), min(samples, memory.samples)) for terms, samples in _SMALLER_SIZES]
    if on_log:  # A fit to a log does not use the replay buffer, so it cannot size it.
        sizes = [(terms, memory.samples) for terms, _ in sizes]
    if memory.rigid_body:  # It has no Fourier features.
        sizes = [(memory.terms, samples) for _, samples in sizes]
    tables = [*product(("coalesced", "universal"), _ROWS), ("direct", _MAX_DIRECT_ROWS)]
    return [
        {
            **({} if memory.rigid_body else {"memory.terms": terms}),
            "memory.samples": samples,
            "memory.addressing": addressing,
            "memory.rows": rows,
            "memory.resolution": resolution,
        }
        for terms, samples in dict.fromkeys([(memory.terms, memory.samples), *reversed(sizes)])
        for addressing, rows in tables
        for resolution in (min(max(factor * memory.resolution, 1 / 64), 64.0) for factor in _RESOLUTION_FACTORS)
    ]


def parse_grid(vary: Iterable[str]) -> list[Settings]:
    """Every combination. The last key changes fastest.

    >>> parse_grid(["memory.rows=64,256", "controller.kp=[9, 4]"])
    [{'memory.rows': 64, 'controller.kp': [9, 4]}, {'memory.rows': 256, 'controller.kp': [9, 4]}]
    """
    axes: dict[str, list[Any]] = {}
    for text in vary:
        key, _, listed = (part.strip() for part in text.partition("="))
        try:
            values = parse_yaml(f"[{listed}]")
        except InputError as error:
            raise InputError(f"--vary {key}: {error}") from None
        if not (key and values and isinstance(values, list)):
            raise InputError(f"cannot vary {text!r}: write KEY=A,B,..., as in memory.rows=1024,16384")
        if key in axes:
            raise InputError(f"--vary names {key} twice: give all its values at once, as in {key}=A,B")
        axes[key] = values
    check_run_count(math.prod(map(len, axes.values())))
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def check_run_count(runs: int) -> None:
    if runs > MAX_RUN_COUNT:
        raise InputError(
            f"that is {runs:,} runs, and a sweep takes at most {MAX_RUN_COUNT:,}: --vary less, or fewer --seeds"
        )
