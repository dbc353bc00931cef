"""The Franka driver through libfranka's real protocol, against franky-sim in lockstep.

franky-sim binds every address, so it and its clients run only in a network namespace that has nothing but loopback.
"""

import importlib.util
import json
import signal
import subprocess
import sys
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from cmacrt import Controller, InputError, read_log
from cmacrt.config import load_config
from cmacrt.runtime.robot import RobotOptions, open_robot
from cmacrt.sim.motions import make_motion
from cmacrt.trajectory.transitions import plan_ramp

DIRECTORY = Path(__file__).parent
NAMESPACE = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
ADDRESS = "127.0.0.1"
OVERRIDES = {"controller.budget_us": "null", "motion.period_s": 2, "motion.reach": 0.2, "motion.cycles": 3}
CONFIG = ["--config", "fr3.yaml", *(f"--set={key}={value}" for key, value in OVERRIDES.items())]
RUN = ["run", "--robot", "franka", "--address", ADDRESS, "--json"]
OUTPUTS = ["--save", "arm.cmac", "--record", "run.mcap"]


@cache
def find_skip_reason():
    try:
        probe = subprocess.run([*NAMESPACE, "ip", "-oneline", "link"], capture_output=True, text=True)
    except FileNotFoundError:
        return "there is no `unshare` to make a network namespace with"
    if probe.returncode or len(probe.stdout.splitlines()) != 1:
        return f"the system allows no network namespace with only loopback: {probe.stderr or probe.stdout}"
    return None


@pytest.fixture
def run_client(tmp_path, monkeypatch):
    """Runs `cmacrt ARGUMENTS`, or a script, against a fresh server whose arm holds an unknown 1 kg payload."""
    for module in "franky", "franky_sim":
        if importlib.util.find_spec(module) is None:
            pytest.skip(f"{module} is not installed; it has no build for some Python versions")
    if reason := find_skip_reason():
        pytest.skip(reason)
    monkeypatch.chdir(tmp_path)
    motion = make_motion(load_config("fr3.yaml", [f"{key}={value}" for key, value in OVERRIDES.items()]))
    start = plan_ramp(motion.curve, 0.0, accelerating=True).start + 0.05

    def run(arguments, **scenario):
        server = [DIRECTORY / "franka_server.py", json.dumps({"q": start.tolist(), "payload_kg": 1} | scenario)]
        client = [sys.executable, DIRECTORY / "franka_client.py", *arguments]
        command = [*NAMESPACE, sys.executable, *server, "server.npz", *client]
        process = subprocess.run(command, capture_output=True, text=True, timeout=600)
        assert "Traceback" not in process.stderr, process.stderr
        with np.load("server.npz") as server_log:
            return SimpleNamespace(
                code=process.returncode, output=json.loads(process.stdout), start=start, **server_log
            )

    return run


def test_it_approaches_slowly_and_learns_an_unknown_payload_despite_dropped_states(run_client):
    result = run_client([*RUN, *CONFIG, *OUTPUTS, "--allow-stock-kernel"], drop=[500, 3])
    output, speed = result.output, 1e3 * np.abs(np.diff(result.positions, axis=0))
    assert (result.code, output["stop_cause"], len(output["cycle_error_mrad"])) == (0, None, 3)
    assert output["error_mrad"] < 0.2 and output["warnings"] == []
    assert np.abs(np.diff(result.commands, axis=0)).max() < 1.0  # 1,000 N m/s
    assert np.allclose(result.positions[0], result.start, atol=5e-3) and speed[:750].max() < 0.45
    assert result.stop_requested and speed[-1].max() < 0.02
    # The robot's clock supplies dt: each burst of 3 dropped states is one step of 4 ms.
    steps_ms, counts = np.unique(np.round(1e3 * np.diff(read_log("run.mcap").time)), return_counts=True)
    assert steps_ms.tolist() == [1, 4] and 3 * counts[1] == output["pacing"]["missed"] > 40


@pytest.mark.parametrize(
    ("event", "exit_code", "cause", "message", "stop_requested"),
    [
        ("push", 1, "fault", "controller.max_error", True),
        ("reflex", 1, "robot", "a reflex stopped the robot", None),
        ("disconnect", 1, "robot", "connection to the robot was lost", False),
        ("SIGTERM", 128 + signal.SIGTERM, "signal", "killed (SIGTERM)", True),
    ],
)
def test_each_early_end_is_named_with_the_memory_saved(run_client, event, exit_code, cause, message, stop_requested):
    arguments = [*RUN, *CONFIG, *OUTPUTS, "--allow-stock-kernel", "--set=controller.max_error=0.1"]
    result = run_client(arguments, event=event, event_tick=200)
    assert (result.code, result.output["stop_cause"]) == (exit_code, cause) and message in result.output["error"]
    assert stop_requested in (None, result.stop_requested) and len(result.commands) < 700
    assert len(read_log("run.mcap").time) == result.output["ticks"] > 190
    assert Controller.load("arm.cmac").config.robot.joints[0] == "fr3_joint1"


def test_a_control_process_follows_streamed_targets(run_client):
    result = run_client([DIRECTORY / "stream_targets.py", ADDRESS])
    assert result.code == 0 and result.stop_requested
    assert result.output["error_mrad"] < 5 and np.allclose(result.positions[-1], result.output["target"], atol=2e-3)


def test_a_panda_config_and_a_stock_kernel_are_refused_before_any_torque(run_client):
    result = run_client([DIRECTORY / "connect.py", ADDRESS])
    assert "robot.min_position is -0.0175" in result.output["panda"] and "robot's 0.4398" in result.output["panda"]
    assert Path("/sys/kernel/realtime").exists() or "--allow-stock-kernel" in result.output["stock_kernel"]
    assert result.output["scheduler_kept"] and len(result.commands) == 0


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("two_link.yaml", {}, "2 joints"),
        ("fr3.yaml", {"controller.rate_hz": 500}, "rate_hz is 500"),
        ("fr3.yaml", {"robot.gravity_compensated": False}, "gravity_compensated must be true"),
        ("fr3.yaml", {"robot.max_effort_rate": 2000}, "max_effort_rate"),
    ],
)
def test_a_config_that_suits_no_franka_is_refused(name, overrides, message):
    pytest.importorskip("franky")
    from cmacrt.drivers.franka import check_config

    with pytest.raises(InputError, match=message):
        check_config(load_config(name, overrides))


def test_without_the_extra_the_error_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "franky", None)
    monkeypatch.delitem(sys.modules, "cmacrt.drivers.franka", raising=False)
    with pytest.raises(InputError, match=r"pip install '.\[franka\]'"):
        open_robot(load_config("fr3.yaml"), RobotOptions("franka")).__enter__()
