"""`sim --realtime`, `bench`, and the Python examples. The C one runs with the export's tests."""

import json
import re
import runpy
from pathlib import Path

import pytest
from typer.testing import CliRunner

from cmacrt import Controller, InputError, read_log
from cmacrt.cli.main import app

ARM = ["--config", "two_link.yaml"]
SHORT = ["sim", *ARM, "--set", "motion.cycles=1", "--set", "motion.period_s=0.6", "--set", "motion.reach=0.1"]
EXAMPLES = sorted((Path(__file__).parents[2] / "sims").glob("0[1-4]*.py"))


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def invoke_cli(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def test_with_no_budget_the_clock_changes_nothing():
    unbudgeted = [*SHORT, "--set", "controller.budget_us=null", "--json"]
    plain = json.loads(invoke_cli(*unbudgeted))
    paced = json.loads(
        invoke_cli(*unbudgeted, "--realtime", "--save", "a.cmac", "--record", "a.csv", "--report", "a.html")
    )
    assert paced["error_mrad"] == plain["error_mrad"] and plain["pacing"] is None
    assert paced["pacing"]["ticks"] == paced["recorded"]["ticks"] == len(read_log("a.csv").time) == 300
    assert Controller.load("a.cmac").stats().rows_used == paced["rows_used"]


def test_lateness_is_printed_apart_from_tick_time():
    assert re.search(
        r"Tick time +median.*\nBudget.*\nLateness +median.*\nLoop.*\nDeadlines", invoke_cli(*SHORT, "--realtime")
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([*SHORT, "--realtime", "--set", "controller.budget_us=0.01"], "not started"),
        ([*SHORT, "--priority", "1"], "add --realtime"),
        (["bench", *ARM, "--seconds", "nan"], "--seconds"),
        (["bench", *ARM, "--seconds", "1e9"], "at most 600"),
    ],
)
def test_refusals_name_their_cause(arguments, cause):
    with pytest.raises(InputError, match=cause):
        invoke_cli(*arguments)


def test_bench_times_every_caller_both_ways():
    result = json.loads(invoke_cli("bench", *ARM, "--seconds", "0.02", "--set", "controller.budget_us=null", "--json"))
    assert len(result["times"]) == 6 and result["refusal"] is None and result["pacing"]["ticks"] == 10
    for modes in result["times"].values():
        assert list(modes) == ["back_to_back_us", "paced_us"]
        assert all(0 < us["median"] <= us["p99"] <= us["p999"] <= us["worst"] for us in modes.values())


def test_bench_reports_a_budget_that_cannot_be_kept():
    text = invoke_cli("bench", *ARM, "--seconds", "0.02", "--set", "controller.budget_us=0.01")
    assert "would not start" in text and text.count("numpy PD law") == 2


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_each_example_learns(example, capsys):
    namespace = runpy.run_path(str(example))
    if "pb" in namespace:
        namespace["pb"].disconnect()
    errors = [float(error) for error in re.findall(r"([\d.]+) mrad", capsys.readouterr().out)]
    assert errors[-1] < max(errors[0] / 5, 0.5)  # With an exact URDF, the first cycle is already precise.
