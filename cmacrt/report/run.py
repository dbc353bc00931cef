"""A run on a robot as terminal text and as JSON."""

from typing import Any

from cmacrt.report.console import err
from cmacrt.report.simulate import describe_simulation, print_simulation
from cmacrt.workflows.run import RunResult
from cmacrt.workflows.session import Failure


def print_start_notice(approach_s: float, motion_s: float) -> None:
    err.print(f"Moving to the start in {approach_s:.1f} s, then for {motion_s:,.0f} s. Ctrl-C stops the robot.")


def describe_failure(failure: Failure | None) -> dict[str, Any]:
    return {"stop_cause": failure.cause, "error": failure.message} if failure else {"stop_cause": None}


def describe_run(result: RunResult, source: str) -> dict[str, Any]:
    summary = {
        key: value for key, value in describe_simulation(result.summary, source).items() if "baseline" not in key
    }
    return {"robot": result.robot, **summary, **describe_failure(result.failure)}


def print_run(result: RunResult) -> None:
    print_simulation(result.summary)
