"""What a newcomer tries first, with only a URDF, a log or a C loop."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from cmacrt import Controller, InputError, read_log
from cmacrt.cli.main import app
from cmacrt.logs.write import write_log
from tests.workflows.arm_logs import make_arm_log


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def cmacrt(line):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False)


@pytest.mark.parametrize("line", ["--help", "sim --help", "replay --help"])
def test_help_shows_no_value_after_a_flag(line):
    text = cmacrt(line).stdout
    assert "Usage" in text and "bool" not in text.lower()


def test_init_says_what_it_assumed_and_was_not_told():
    text = cmacrt("init two_link.urdf --set controller.rate_hz=500").stdout
    assert "robot.gravity_compensated=false" in text and "rate_hz" not in text


def test_a_logs_joints_are_renamed_to_the_configs_in_any_order():
    log = make_arm_log()
    write_log("run.csv", log)
    with pytest.raises(InputError, match="LOG_NAME=NEW_NAME"):
        cmacrt("replay run.csv --config two_link.yaml")
    renamed = read_log("run.csv", joints="elbow=joint2, shoulder=joint1")
    np.testing.assert_allclose(renamed.select(["joint1", "joint2"]).tau, log.select(["shoulder", "elbow"]).tau)
    for joints in "elbow=", "=a", "elbow=a,shoulder=a", "elbow=shoulder,shoulder", "elbow=a,elbow=b":
        with pytest.raises(InputError):
            read_log("run.csv", joints=joints)


def test_the_gain_that_replay_expects_is_near_what_the_simulator_shows():
    simulated = json.loads(cmacrt("sim --config two_link.yaml --set motion.cycles=5 --record run.csv --json").stdout)
    expected = json.loads(cmacrt("replay run.csv --config two_link.yaml --json").stdout)
    assert expected["baseline_deflection_mrad"] == pytest.approx(simulated["baseline_error_mrad"], rel=0.25)
    assert expected["deflection_mrad"] < expected["baseline_deflection_mrad"] / 10
    compensated = "--config two_link.yaml --set robot.gravity_compensated=true --json"
    simulated = json.loads(cmacrt(f"sim {compensated} --set motion.cycles=2").stdout)
    expected = json.loads(cmacrt(f"replay run.csv {compensated}").stdout)
    assert expected["baseline_deflection_mrad"] == pytest.approx(simulated["baseline_error_mrad"], rel=0.25)


def test_a_memory_of_another_arm_is_blamed_and_not_the_gains():
    log = make_arm_log()
    write_log("run.csv", type(log)(("joint1", "joint2"), log.time, log.q, log.qd, tau=0 * log.tau + [15, -9] + log.qd))
    cmacrt("replay run.csv --config two_link.yaml --torque with-gravity --no-check --save other.cmac")
    run = cmacrt("sim --config two_link.yaml --load other.cmac --set controller.max_error=0.4 --set motion.cycles=1")
    assert run.exit_code == 1 and "other.cmac may be of an arm unlike it" in run.stderr


def test_a_config_alone_is_exported_as_a_controller_that_has_learned_nothing():
    cmacrt("export --config two_link.yaml --out lib --cpu native")
    assert Controller.load("lib/state.bin").stats().rows_used == 0
    with pytest.raises(InputError, match="--config"):
        cmacrt("export --out lib")
