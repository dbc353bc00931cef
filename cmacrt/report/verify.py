"""The result of verifying a recording, as text and as JSON."""

from typing import Any

from cmacrt.report.console import make_json_safe
from cmacrt.workflows.verify import Outcome, Verification


def format_verdict(result: Verification) -> str:
    confirmed = f"the {result.ticks:,} commands before it are the same, bit for bit"
    cause = f"Its starting memory does not load here: {result.unusable_start}."
    if difference := result.difference:
        cause = (
            f"Tick {difference.tick} differs, at {difference.time_s:.4f} s. For {difference.joint} it recorded "
            f"{difference.recorded!r}, and running it again gives {difference.repeated!r}; {confirmed}."
        )
    match result.outcome:
        case Outcome.DIFFERS:
            return f"{result.source} does not match the controller that it holds. {cause}"
        case Outcome.OTHER_BUILD:
            return (
                f"{result.source} cannot be judged here: it was recorded by {result.recorded_by}, and this is "
                f"{result.repeated_by}. Verify it with the one that recorded it. {cause}"
            )
        case Outcome.CORRUPTED:
            return f"{result.source} is corrupted at tick {result.ticks}: {result.damage}; {confirmed}."
        case Outcome.INCOMPLETE if result.dropped_at is not None:
            return f"{result.source} lacks tick {result.dropped_at}, so the rest cannot be run again; {confirmed}."
        case Outcome.INCOMPLETE:
            return f"{result.source} holds no ticks."
    truncation = " It was cut off there, and never closed." if result.cut else ""
    return f"{result.source}: all {result.ticks:,} commands are the same, bit for bit.{truncation}"


def describe_verification(result: Verification) -> dict[str, Any]:
    failure = {} if result.verified else {"error": format_verdict(result)}
    return {"verified": result.verified, "outcome": result.outcome.value, **make_json_safe(result), **failure}
