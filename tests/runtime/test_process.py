"""The control process, as a policy uses it."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from cmacrt import CmacrtError, Controller, ControlProcess, Fault, InputError, RobotError
from cmacrt.config import load_config
from cmacrt.model.batch import BatchDynamics
from cmacrt.workflows.verify import verify_recording
from tests.runtime.robots import read_robot_log

OVERRIDES = {"controller.budget_us": None, "memory.rigid_body": False}
ROBOTS = "tests.runtime.robots"


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def wait_until(condition, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def wait_for_robot_time(arm, duration_s):
    end_s = arm.state.time_s + duration_s
    wait_until(lambda: arm.state.time_s >= end_s)


def test_every_setter_reaches_the_arm_and_neither_side_waits():
    config = load_config("two_link.yaml", {"controller.budget_us": None})
    home, dynamics = np.array(config.motion.home), BatchDynamics(config.robot.load_model())
    with ControlProcess(config, save="a.cmac", record="a.mcap", timeout_s=None) as arm:
        with pytest.raises(InputError, match="not finite"):
            arm.set_target([0, np.nan])
        os.kill(arm._child.pid, signal.SIGSTOP)
        try:
            for offset in np.linspace(0, 0.1, 2000):
                arm.set_target(home + offset)
            assert arm.state.q.shape == (2,)
        finally:
            os.kill(arm._child.pid, signal.SIGCONT)
        wait_for_robot_time(arm, 0.8)
        assert np.allclose(arm.state.q, home + 0.1, atol=0.01)
        arm.set_gains(kp=2 * np.array(config.controller.kp))
        arm.set_payload(config.sim.payload_kg)
        arm.set_trajectory([0.3], [home])
        arm.set_trajectory([0.6], [home - 0.1])
        wait_for_robot_time(arm, 0.8)
        assert np.allclose(arm.state.q, home - 0.1, atol=0.01)
        arm.set_pose_target(position := dynamics.compute_tool_pose(home)[1])
        wait_for_robot_time(arm, 0.6)
        assert np.allclose(dynamics.compute_tool_pose(arm.state.q)[1], position, atol=0.005)
        assert np.allclose(arm.status.q_ref, arm.state.q, atol=0.01)
    assert arm.pacing.ticks == arm.stats.ticks and Controller.load("a.cmac") and verify_recording("a.mcap").verified
    with pytest.raises(CmacrtError, match="is closed"):
        arm.set_target(home)


def test_a_fault_is_raised_in_the_parent_once_the_robot_has_stopped():
    with ControlProcess(load_config("two_link.yaml", OVERRIDES), f"{ROBOTS}:Failing", address="jump") as arm:
        with pytest.raises(Fault) as raised:
            wait_for_robot_time(arm, 10)
        assert len(read_robot_log()["stop_speeds"]) == 1 and raised.value.joint in arm.config.robot.joints


def test_a_child_that_is_killed_is_reported_at_close():
    arm = ControlProcess(load_config("two_link.yaml", OVERRIDES), f"{ROBOTS}:Pendulums")
    arm._child.kill()
    with pytest.raises(RobotError, match="died with status -9"):
        arm.close()


PARENT = f"""
import os, signal, sys, time, cmacrt
from pathlib import Path
from cmacrt.config import load_config
config = load_config("two_link.yaml", {OVERRIDES} | {{"reference.max_velocity": 0.4}})
silent = sys.argv[1] == "silent"
arm = cmacrt.ControlProcess(config, "{ROBOTS}:Pendulums", save="a.cmac", timeout_s=0.5 if silent else None)
arm.set_target([-1.2, 1.2])
while arm.state.qd[1] < 0.3:
    pass
if not silent:
    os.kill(os.getpid(), signal.SIGKILL)
while not Path("robot.json").exists():
    time.sleep(0.01)
arm.close()
"""


@pytest.mark.parametrize(
    ("behavior", "message"), [("silent", "no call for timeout_s = 0.5"), ("dead", "lost its parent")]
)
def test_without_its_parent_the_arm_comes_to_rest_and_is_stopped(behavior, message):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    process = subprocess.run([sys.executable, "-c", PARENT, behavior], capture_output=True, text=True, env=environment)
    log = read_robot_log()
    assert message in process.stderr and Controller.load("a.cmac")
    assert len(log["stop_speeds"]) == 1 and log["stop_speeds"][0] < 0.05 and log["positions"][-1][1] < 0.6


@pytest.mark.parametrize(
    ("options", "message"),
    [({"robot": object}, "must be .*package.module:Class"), ({"timeout_s": 0}, "above 0"), ({"robot": "x"}, "--robot")],
)
def test_invalid_options_are_raised_by_the_constructor(options, message):
    with pytest.raises(InputError, match=message):
        ControlProcess("two_link.yaml", **options)
