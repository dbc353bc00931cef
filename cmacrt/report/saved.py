"""Saved files, for the terminal: what one holds, and what compacting it gained."""

from typing import TYPE_CHECKING, Any

from rich.filesize import decimal

from cmacrt.report.console import out

if TYPE_CHECKING:
    from cmacrt.workflows.compact import Compaction

_LABELS = {"bytes": "in memory", "rate_hz": "rate, Hz", "duration_s": "duration, s", "start": "starting memory"}
_LABELS |= {"cannot_start": "warning"}
_UNLISTED_FACTS = ("file", "kind", "format_version", "file_bytes", "config", "notes")


def _format_value(value: Any, name: str = "") -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return decimal(value) if name == "bytes" else f"{value:,}"
    if isinstance(value, float):
        return f"{value:.2%}" if name == "collision_rate" else f"{value:.6g}"
    if isinstance(value, dict):
        return "; ".join(f"{_format_label(key)}: {_format_value(item)}" for key, item in value.items())
    return ", ".join(map(_format_value, value)) if isinstance(value, list | tuple) else str(value)


def _format_label(name: str) -> str:
    return _LABELS.get(name, name.replace("_", " "))


def print_contents(facts: dict[str, Any]) -> None:
    version = f", format version {facts['format_version']}" if facts["format_version"] else ""
    lines = [f"{facts['file']}: {facts['kind']}{version}, {decimal(facts['file_bytes'])}"]
    shown = {name: value for name, value in facts.items() if name not in _UNLISTED_FACTS and value not in (None, {})}
    lines += [f"  {_format_label(name):<17}{_format_value(value, name)}" for name, value in shown.items()]
    lines += [f"  {note}" for note in facts.get("notes", ())]
    out.print("\n".join(lines + ["--json adds its whole config."] * ("config" in facts)), soft_wrap=True)


def print_compaction(result: Compaction) -> None:
    out.print(
        f"Wrote {result.out}: {result.rows:,} rows in place of {result.rows_before:,}, and {decimal(result.bytes)} "
        f"in place of {decimal(result.bytes_before)}.\nThis {result.kind} is frozen, has no collisions, and predicts "
        f"the same wherever it has learned. Keep {result.source} to learn on.",
        soft_wrap=True,
    )
