"""`cmacrt run` and `cmacrt calibrate`, on the simulator and on a user's driver."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from cmacrt import CmacrtError, Controller, read_log
from cmacrt.cli.main import app
from cmacrt.config import load_config
from cmacrt.sim.arm import Arm
from cmacrt.sim.loop import make_computed_torque_law
from cmacrt.sim.motions import make_held_out_motion
from cmacrt.sim.traces import error_by_cycle
from tests.runtime.robots import read_robot_log

ARM = ["--config", "two_link.yaml"]
RUN = ["run", *ARM, "--set=motion.cycles=3", "--set=motion.period_s=1.5", "--set=motion.reach=0.3"]
MODEL_FREE = ["--set=memory.rigid_body=false", "--set=motion.home=0"]  # The pendulums are not the URDF's arm.
ROBOTS = "--robot=tests.runtime.robots"


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def invoke_cli(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def invoke_json(*arguments):
    return json.loads(invoke_cli(*arguments, "--json").stdout)


def test_the_simulator_learns_and_a_frozen_run_uses_what_was_saved():
    first = invoke_json(*RUN, "--save=a.cmac", "--record=a.mcap", "--report=a.html")
    assert (first["robot"], first["stop_cause"], first["error_mrad"]) == ("sim", None, first["cycle_error_mrad"][2])
    assert len(read_log("a.mcap").time) == first["ticks"] and "Error by cycle" in Path("a.html").read_text()
    untrained, trained = invoke_json(*RUN, "--frozen"), invoke_json(*RUN, "--frozen", "--load=a.cmac", "--save=b.cmac")
    assert max(first["error_mrad"], trained["error_mrad"]) < untrained["error_mrad"] / 5
    assert untrained["rows_used"] == 0 and Controller.load("b.cmac").learning


def test_a_users_robot_starts_slowly_from_where_it_is_and_is_stopped_at_rest():
    result = invoke_cli(*RUN, *MODEL_FREE, f"{ROBOTS}:Pendulums")
    log = read_robot_log()
    approach_s = float(re.search(r"start in ([\d.]+) s", result.stderr)[1]) - 1
    speeds = 500 * np.abs(np.diff(log["positions"], axis=0))
    assert approach_s > 1 and speeds[200 : round(500 * approach_s)].max() < 0.5 < speeds.max()
    assert len(log["stop_speeds"]) == 1 and log["stop_speeds"][0] < 0.02
    assert float(re.search(r"Error +([\d.]+) mrad", result.stdout)[1]) < 1


def test_a_driver_in_the_working_directory_needs_no_constructor(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("my_arm.py").write_text(
        "class Arm:\n"
        "    lockstep = True\n"
        "    def read(self): return [0, 0], [0, 0]\n"
        "    def write(self, tau): pass\n"
        "    def stop(self): pass\n"
    )
    output = invoke_json(*RUN, *MODEL_FREE, "--robot=my_arm:Arm", "--set=controller.max_error=0.05")
    assert output["stop_cause"] == "fault" and output["ticks"] > 100


def test_a_wrong_clock_is_reported():
    assert re.search(r"Warning .*\bdt\b", invoke_cli(*RUN, *MODEL_FREE, f"{ROBOTS}:WrongClock").stdout)


@pytest.mark.parametrize(
    ("failure", "exit_code", "cause", "message"),
    [
        ("jump", 1, "fault", "the controller raised a fault"),
        ("exception", 1, "robot", "driver raised ConnectionResetError: the bus is down (robots.py, line"),
        ("SIGINT", 130, "signal", "Ctrl-C"),
        ("SIGHUP", 129, "signal", "terminal was closed"),
    ],
)
def test_an_early_end_stops_the_robot_saves_and_says_why(failure, exit_code, cause, message):
    options = [f"{ROBOTS}:Failing", f"--address={failure}", "--save=a.cmac", "--report=a.html", "--json"]
    result = invoke_cli(*RUN, *MODEL_FREE, *options)
    output = json.loads(result.stdout)
    assert (result.exit_code, output["stop_cause"], output["error_mrad"]) == (exit_code, cause, None)
    assert message in output["error"] and message in result.stderr and len(read_robot_log()["stop_speeds"]) == 1
    assert output["saved"] == "a.cmac" and Controller.load("a.cmac") and Path("a.html").exists()


def test_an_arm_that_oscillates_is_stopped_early():
    output = invoke_json(*RUN, "--set=sim.delay_ticks=12", "--set=controller.max_error=5", "--set=motion.cycles=20")
    assert output["stop_cause"] == "unstable" and "oscillates" in output["error"]
    assert len(output["cycle_error_mrad"]) < 10


def test_a_stop_that_fails_is_reported_after_the_cause():
    output = invoke_json(*RUN, *MODEL_FREE, f"{ROBOTS}:FailingStop", "--address=jump", "--save=a.cmac")
    assert re.fullmatch(r"the controller raised a fault.*; then .*TimeoutError: no reply.*", output["error"])
    assert output["saved"] == "a.cmac"


@pytest.mark.parametrize("command", [RUN, ["calibrate", *ARM]], ids=["run", "calibrate"])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--robot=ur"], "must be sim, franka or package.module:Class"),
        (["--robot=tests.runtime.missing:Arm"], "No module named 'tests.runtime.missing'"),
        ([f"{ROBOTS}:Missing"], "has no attribute 'Missing'"),
        ([f"{ROBOTS}:np"], "must name a class"),
        (["--robot=fractions:Fraction"], r"has no read\(\)"),
        ([f"{ROBOTS}:Failing"], "needs --address: there is no default"),
        (["--address=unused"], "--address does not apply to --robot sim"),
        ([f"{ROBOTS}:Pendulums", "--allow-stock-kernel"], "--allow-stock-kernel does not apply"),
        ([f"{ROBOTS}:ThreeJoints"], r"2 joints, but the robot's q has shape \(3,\)"),
        ([f"{ROBOTS}:InDegrees"], "is at 17, outside the config's range"),
        ([f"{ROBOTS}:Moving"], "must be at rest"),
        ([f"{ROBOTS}:PositionsOnly"], r"must return \(q, qd"),
        (["--record=a.cmac"], "also reads or writes it"),
    ],
)
def test_a_refusal_comes_before_any_torque_and_keeps_the_old_file(command, options, message):
    Path("a.cmac").write_text("old")
    with pytest.raises(CmacrtError, match=message):
        invoke_cli(*command, *options, "--save=a.cmac")
    assert Path("a.cmac").read_text() == "old"
    assert not Path("robot.json").exists() or read_robot_log()["positions"] == []


def test_after_calibration_a_frozen_arm_is_ten_times_closer_than_pd_with_the_urdf_on_a_new_motion():
    output = invoke_json("calibrate", *ARM, "--save=a.cmac")
    assert output["error_mrad"] < output["baseline_error_mrad"] / 10 and output["familiarity"] > 0.8
    config, controller = load_config("two_link.yaml"), Controller.load("a.cmac")
    assert controller.learning
    controller.learning = False
    controller.reset()
    errors = []
    for law in controller.step, make_computed_torque_law(config):  # on sines, which calibration never uses
        with Arm(config) as arm:
            errors.append(error_by_cycle(arm, law, make_held_out_motion(config, 2))[1])
    assert errors[0] < errors[1] / 10


def test_calibration_keeps_the_range_and_names_what_a_fixed_joint_leaves_unknown():
    options = ["--set=motion.reach=[0.4,0]", "--seconds=8", "--max-speed=0.8", "--save=a.cmac", "--record=a.mcap"]
    text = invoke_cli("calibrate", *ARM, *options).stdout
    config, log = load_config("two_link.yaml"), read_log("a.mcap")
    assert (np.abs(log.q - config.motion.home).max(axis=0) < [0.45, 0.1]).all() and np.abs(log.qd[500:]).max() < 0.85
    moving, fixed = config.robot.joints
    poorly_known = text.partition("Poorly known")[2]
    assert re.search(rf"{fixed}.*viscous", poorly_known) and not re.search(rf"{moving}.*coulomb", poorly_known)
