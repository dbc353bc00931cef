"""Ctrl-C, a kill and a full disk lose nothing, leave nothing behind and show no traceback."""

import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from cmacrt import InputError
from cmacrt.config import load_config
from cmacrt.logs.write import write_log
from cmacrt.sim.motions import make_motion
from tests.workflows.arm_logs import make_arm_log

CMACRT = Path(sys.executable).with_name("cmacrt")
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("name", ["old.parquet", "old.csv"])
def test_a_full_disk_names_the_file_and_keeps_the_old_one(tmp_path, name):
    (tmp_path / name).write_text("old")
    limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limit[1]))
    try:
        with pytest.raises(OSError, match=f"too large.*{name}"):
            write_log(tmp_path / name, make_arm_log())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limit)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_write_protected_file_is_kept(tmp_path, monkeypatch):
    (tmp_path / "kept.csv").write_text("old")
    monkeypatch.setattr(os, "access", lambda path, mode: Path(path).is_dir())  # No mode would stop root.
    with pytest.raises(InputError, match="write-protected"):
        write_log(tmp_path / "kept.csv", make_arm_log())
    assert (tmp_path / "kept.csv").read_text() == "old"


def test_a_run_that_would_never_end_is_refused():
    with pytest.raises(InputError, match=r"lower motion\.cycles"):
        make_motion(load_config("two_link.yaml", ["motion.cycles=1000000", "motion.period_s=3600"]))


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize("arguments", [["--version"], ["init", "nothing.urdf", "--json"]])
def test_output_to_a_full_disk_is_one_line_of_error(tmp_path, arguments):
    with Path("/dev/full").open("w") as full:
        run = subprocess.run([CMACRT, *arguments], **PIPES | {"stdout": full}, cwd=tmp_path)
    assert run.returncode == 1 and run.stderr.strip().startswith("cmacrt: ") and "\n" not in run.stderr.strip()


def test_ctrl_c_inside_a_callback_from_c_still_stops_the_command():
    code = """
import ctypes, signal, time
from cmacrt.cli import main
signal.signal(signal.SIGINT, signal.default_int_handler)
def app():
    ctypes.CFUNCTYPE(None)(lambda: signal.raise_signal(signal.SIGINT))()
    for _ in range(3000):
        time.sleep(0.01)
    print("continued")
main.app = app
main.main()
"""
    run = subprocess.run([sys.executable, "-c", code], **PIPES)
    assert (run.returncode, run.stdout, run.stderr) == (130, "", "")


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])
def test_a_sweep_stopped_as_its_workers_start_leaves_none_behind(tmp_path, signal_number):
    command = [CMACRT, "sweep", "--config", "two_link.yaml", "--set", "motion.cycles=1000", "--jobs", "2"]
    options = {"start_new_session": True, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(command, **PIPES, **options, cwd=tmp_path) as sweep:
        try:
            # Two workers, and two processes that track their resources.
            wait_until(lambda: len(psutil.Process(sweep.pid).children()) >= 4)
            time.sleep(0.1)
            (os.killpg if signal_number == signal.SIGINT else os.kill)(sweep.pid, signal_number)
            errors = sweep.communicate(timeout=60)[1]  # The pipes close when the last worker has gone.
        except BaseException:
            os.killpg(sweep.pid, signal.SIGKILL)
            raise
    assert "Traceback" not in errors and sweep.returncode in (130, -signal.SIGKILL)
