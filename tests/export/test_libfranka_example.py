"""sims/libfranka, built by its own CMakeLists.txt against a test double of libfranka."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cmacrt import Controller
from cmacrt.export.library import export_library

pytestmark = pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cmake"), reason="needs Linux and CMake")
HERE = Path(__file__).parent
CONFIG = {
    "robot": {
        "joints": [f"joint{index}" for index in range(7)],
        "min_position": -2,
        "max_position": 2,
        "max_velocity": 2,
        "max_effort": 50,
        "max_effort_rate": 990,
        "gravity_compensated": True,
    },
    "controller": {"rate_hz": 1000, "kp": 100, "kd": 10, "max_error": 0.1, "budget_us": None},
    "memory": {"rows": 4096, "terms": 64},
}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("franka")
    export_library(Controller.from_config(CONFIG), directory)
    (directory / "FrankaConfig.cmake").write_text(
        "add_library(Franka::Franka INTERFACE IMPORTED)\n"
        f'target_include_directories(Franka::Franka INTERFACE "{HERE / "fake_libfranka"}")\n'
    )
    options = [f"-DCMAKE_PREFIX_PATH={directory}", "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror"]
    for arguments in [HERE.parents[1] / "sims/libfranka", "-B", "build", *options], ["--build", "build"]:
        subprocess.run(["cmake", *arguments], cwd=directory, check=True)
    return directory


@pytest.mark.parametrize(
    ("event", "exit_code", "cycle_count", "message"),
    [
        ("none", 0, 5, ""),
        ("interrupt", 0, 1, ""),
        ("push", 1, 1, "stopped: a joint is further from its reference than controller.max_error\n"),
        ("disconnect", 1, 1, "the connection is lost\n"),
    ],
)
def test_it_learns_ends_at_rest_and_saves(directory, tmp_path, event, exit_code, cycle_count, message):
    state = shutil.copy(directory / "state.bin", tmp_path)
    result = subprocess.run([directory / "build/franka_host", event, state], capture_output=True, text=True)
    errors_mrad = list(map(float, re.findall(r"([\d.]+) mrad", result.stdout)))
    assert (result.returncode, len(errors_mrad), result.stderr) == (exit_code, cycle_count, message)
    assert Controller.load(state).stats().rows_used > 0
    if event == "none":
        assert errors_mrad[-1] < 1  # PD alone is 10 mrad off under this load.
