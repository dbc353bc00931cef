import html
import json
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from cmacrt import Controller
from cmacrt.cli.main import app
from cmacrt.errors import InputError

SHORT_RUN = ["sim", "--config", "two_link.yaml", "--set", "motion.cycles=2"]


@pytest.fixture(autouse=True)
def change_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def invoke_cli(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def test_the_default_simulation_gains_a_hundredfold_and_prints_only_json():
    command = [Path(sys.executable).with_name("cmacrt"), "sim", "--set", "motion.cycles=4", "--json"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    result = json.loads(run.stdout)
    assert result["error_mrad"] < result["baseline_error_mrad"] / 100
    assert result["tool_error_mm"] < result["urdf_baseline_tool_error_mm"] / 50
    assert result["urdf_baseline_error_mrad"] < result["baseline_error_mrad"]
    assert 0 <= result["collision_rate"] < 1 and 0 < result["tick_us"]["median"] <= result["tick_us"]["worst"]
    assert "shipped arm.yaml" in run.stderr and "pybullet" not in run.stderr


def test_init_then_sim_gives_a_summary():
    assert json.loads(invoke_cli("init", "two_link.urdf", "-o", "a.yaml", "--json").stdout)["path"] == "a.yaml"
    text = invoke_cli("sim", "--config", "a.yaml", "--set", "motion.cycles=2", "--save", "a.cmac").stdout
    expected = [
        "times less than PD",
        "PD + URDF",
        "Tool error",
        "rows used",
        "hash collision rate",
        "median",
        "99.9%",
        "worst",
        "a.cmac",
    ]
    assert [phrase for phrase in expected if phrase not in text] == [] and "shipped" not in text


def test_a_frozen_run_learns_nothing_and_saves_a_controller_that_still_learns():
    invoke_cli(*SHORT_RUN, "--save", "a.cmac")
    result = json.loads(invoke_cli(*SHORT_RUN, "--load", "a.cmac", "--frozen", "--save", "b.cmac", "--json").stdout)
    before, after = Controller.load("a.cmac"), Controller.load("b.cmac")
    assert result["error_mrad"] < result["urdf_baseline_error_mrad"] / 10 and "frozen" in result["paused_fractions"]
    assert after.learning and after.state.learner.update_count == before.state.learner.update_count


def test_an_overrun_fails_only_a_strict_run():
    tight = [*SHORT_RUN, "--set", "controller.budget_us=0.01", "--json"]
    lax, strict = invoke_cli(*tight), invoke_cli(*tight, "--strict")
    assert (lax.exit_code, strict.exit_code) == (0, 1)
    assert "overran" in json.loads(strict.stdout)["error"] and json.loads(lax.stdout)["shed"] == 0


def test_a_run_that_diverges_fails_with_the_cause():
    result = invoke_cli(*SHORT_RUN, "--set", "controller.kd=60", "--json")
    assert result.exit_code == 1 and "oscillates" in json.loads(result.stdout)["error"]


def test_saving_never_overwrites_the_config():
    invoke_cli("init", "two_link")
    with pytest.raises(InputError, match="also reads"):
        invoke_cli(*SHORT_RUN, "--save", "two_link.yaml")


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere there is always a display")
def test_gui_without_a_display_says_so(monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    with pytest.raises(InputError, match="needs a display"):
        invoke_cli(*SHORT_RUN, "--gui")


def test_a_run_with_learning_mostly_paused_gives_the_cause_everywhere():
    arguments = [
        *SHORT_RUN,
        "--set",
        "motion.cycles=4",
        "--set",
        "robot.max_effort=[4.5, 0.9]",
        "--set",
        "controller.max_error=9",
    ]
    result = json.loads(invoke_cli(*arguments, "--json", "--report", "a.html").stdout)
    assert result["paused_fractions"]["saturated"] > 0.5
    warning = next(warning for warning in result["warnings"] if "saturated" in warning)
    assert warning in invoke_cli(*arguments).stdout and warning in html.unescape(Path("a.html").read_text())
