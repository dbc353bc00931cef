"""Time the commands that fit logs: python scripts/bench_replay.py [MINUTES of the long log]"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from bench_logs import run_in_new_process, write_log_file

CMACRT = Path(sys.executable).with_name("cmacrt")


def time_command(*arguments):
    """Return the CPU time and the peak memory, as text."""
    process = subprocess.Popen([CMACRT, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return f"{usage.ru_utime + usage.ru_stime:.1f} s and {usage.ru_maxrss / 1e6:.2f} GB"


def benchmark_fits(directory, minutes):
    time_command("sim", "--config", "arm.yaml", "--record", path := directory / "arm.mcap")
    for command in "replay", "replay --config arm.yaml", "identify --config arm.yaml", "compare":
        time_command(*command.split(), path)  # compiles its kernels
        print(f"{command}, 40 s: {time_command(*command.split(), path)}")
    run_in_new_process(write_log_file, path := directory / "log.parquet", minutes)
    print(f"replay, {minutes:g} minutes of Parquet: {time_command('replay', path)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        benchmark_fits(Path(name), float(sys.argv[1]) if sys.argv[1:] else 60)
