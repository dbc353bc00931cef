"""The CMake package, and two arms in one program."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

from cmacrt.export.library import export_library
from tests.control.pendulums import make_small_controller
from tests.control.synthetic import make_controller

pytestmark = pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cmake"), reason="needs Linux and CMake")

PROJECT = """
cmake_minimum_required(VERSION 3.16)
project(host C)
find_package(cmacrt REQUIRED)
find_package(left_cmacrt REQUIRED)
find_package(left_cmacrt REQUIRED)
add_executable(host host.c)
target_link_libraries(host PRIVATE cmacrt::cmacrt left_cmacrt::left_cmacrt)
target_compile_options(host PRIVATE -Wall -Wextra -Wpedantic -Werror)
target_compile_definitions(host PRIVATE STATE="${cmacrt_STATE_FILE}" LEFT_STATE="${left_cmacrt_STATE_FILE}")
"""
HOST = r"""
#include <stdio.h>
#include <cmacrt.h>
#include <left_cmacrt.h>

int main(void) {
    double zero[3] = {0}, q_ref[3] = {0.01, 0.02, 0.03}, tau[CMACRT_JOINTS], left_tau[LEFT_CMACRT_JOINTS];
    cmacrt *arm = cmacrt_open(STATE);
    left_cmacrt *left = left_cmacrt_open(LEFT_STATE);
    if (!arm || !left || left_cmacrt_open(STATE) || *cmacrt_error() || !*left_cmacrt_error()) return 1;
    if (cmacrt_step(arm, zero, zero, q_ref, zero, zero, tau) != CMACRT_OK) return 2;
    if (left_cmacrt_step(left, zero, zero, q_ref, zero, zero, left_tau) != LEFT_CMACRT_OK) return 3;
    for (int j = 0; j < CMACRT_JOINTS; j++) printf("%a\n", tau[j]);
    for (int j = 0; j < LEFT_CMACRT_JOINTS; j++) printf("%a\n", left_tau[j]);
    return 0;
}
"""


def test_find_package_links_two_different_arms_into_one_program(tmp_path):
    controllers, exported = {None: make_small_controller(), "left": make_controller()}, tmp_path / "exported"
    for prefix, controller in controllers.items():
        assert export_library(controller, exported, prefix=prefix).previous_state is None
    moved = exported.rename(tmp_path / "with space")
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    (tmp_path / "host.c").write_text(HOST)
    for arguments in [".", "-B", "build", f"-DCMAKE_PREFIX_PATH={moved}"], ["--build", "build"]:
        subprocess.run(["cmake", *arguments], cwd=tmp_path, check=True)
    commands = subprocess.check_output([tmp_path / "build/host"], text=True, env={}).split()

    expected = []
    for controller in controllers.values():
        zero = np.zeros(len(controller.config.robot.joints))
        expected += controller.step(zero, zero, [0.01, 0.02, 0.03][: len(zero)], zero, zero).tolist()
    assert list(map(float.fromhex, commands)) == expected and all(expected)
