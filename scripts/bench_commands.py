"""Time every command and public call, at its usual size and at ten times that, each in a process of its own.

Run: python scripts/bench_commands.py [--cold] [WORD ...]. Words pick rows by name. With --cold, every row is also
timed on an empty kernel cache; without it, only `sim` and `export` are. Run it twice after an install, so that the rest
are warm.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CMACRT = str(Path(sys.executable).with_name("cmacrt"))
# {n} is 1 or 10, so {n}0 is 10 or 100. A usual log is 40 s of seven joints at 1 kHz, and a usual table has 65,536 rows.
COMMANDS = {
    "--help": "--help",
    "init": "init kuka_iiwa/model.urdf --force",
    "sim": "sim --config arm.yaml --set motion.cycles={n}0",
    "sim of 1 cycle, all outputs": "sim --set motion.cycles={n} --save out.cmac --record out.mcap --report out.html",
    "calibrate, simulated": "calibrate --config arm.yaml --seconds {n}0 --save out.cmac",
    "inspect a controller": "inspect {n}.cmac",
    "inspect a recording": "inspect {n}.mcap",
    "compact": "compact {n}.cmac",
    "export": "export 1.cmac --out library",
    "bench": "bench --seconds 0.2",
    "replay": "replay {n}.csv",
    "replay with the URDF": "replay {n}.csv --config arm.yaml --save out.cmac",
    "identify a log": "identify {n}.csv --config arm.yaml --out out.urdf",
    "identify a controller": "identify trained.cmac --config arm.yaml --out out.urdf",
    "replay --verify": "replay {n}.mcap --verify",
    "compare": "compare {n}.csv",
    "classify": "classify {n}.csv a={n}.csv b=other.csv",
    "size": "size {n}.csv --error 0.5",
    "sweep": "sweep --config two_link.yaml --set motion.cycles=2 --vary memory.rows=256,4096 --seeds {n} --csv {t}.csv",
}
_CMAC = "x = np.random.default_rng(0).random(({n}00_000, 21)); c = CMAC([0] * 21, [1] * 21, rows={n} * 2**18)"
_LOADED = "c = Controller.load('{n}.cmac'); q = np.zeros(7)"
# What is set up, and what is timed. `replay` is timed as its command, `run` by `cmacrt bench`, and the calls that take
# microseconds by bench_targets.py.
CALLS = {
    "import Controller": ("", "from cmacrt import Controller"),
    "Controller.from_config": (
        "config = load_config('arm.yaml', dict([('memory.rows', {n} * 2**16)]))",
        "Controller.from_config(config)",
    ),
    "Controller.load, save": ("", "Controller.load('{n}.cmac').save('out.cmac')"),
    "Controller.step × 10,000": (_LOADED + "; c.reset()", "for _ in range({n}0_000): c.step(q, q, q, q, q)"),
    "CMAC.learn, predict × 100,000": (_CMAC, "c.learn(x, x[:, :7]); c.predict(x)"),
    "plan_excitation": (
        "from cmacrt import plan_excitation; config = load_config('arm.yaml')",
        "plan_excitation(config, config.motion.home, duration_s={n}0)",
    ),
    "ControlProcess, start and close": ("import cmacrt", "cmacrt.ControlProcess('arm.yaml', robot='sim').close()"),
    "read_log, CSV": ("", "read_log('{n}.csv')"),
    "read_log, MCAP": ("", "read_log('{n}.mcap')"),
}
_IMPORTS = "import numpy as np; from cmacrt import CMAC, Controller, read_log; from cmacrt.config import load_config"
INPUTS = """
from dataclasses import replace
from cmacrt import Recorder
from cmacrt.logs.write import write_log
from cmacrt.workflows.simulate import run_simulation

run_simulation(load_config("arm.yaml"), record="usual.csv", save="trained.cmac", baseline=False)
log = read_log("usual.csv")
write_log("other.csv", replace(log, tau=1.2 * log.tau))
for n in 1, 10:
    rows = np.r_[: len(log), np.tile(np.arange(len(log) // 2, len(log)), 2 * n - 2)]  # The motion repeats.
    longer = replace(log[rows], time=np.arange(len(rows)) / 1000, stamps=None)
    write_log(f"{n}.csv", replace(longer, tau=longer.tau + np.random.default_rng(0).normal(0, 0.05, longer.tau.shape)))
    controller = Controller.from_config(load_config("arm.yaml", {"memory.rows": n * 2**16}))
    with Recorder(controller, f"{n}.mcap", simulated=True):
        for q, qd in zip(longer.q, longer.qd):
            controller.step(q, qd, q, qd, 0 * q)
    controller.save(f"{n}.cmac")
"""


def measure_process(arguments: list[str], cold: bool = False) -> str:
    """Seconds on the clock and of CPU, and peak memory. A call prints its own times, without those of its set-up."""
    with tempfile.TemporaryDirectory() as empty, tempfile.TemporaryFile("w+") as output:
        environment = os.environ | ({"NUMBA_CACHE_DIR": empty} if cold else {})
        start = time.perf_counter()
        process = subprocess.Popen(arguments, stdout=output, stderr=output, env=environment)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        clock, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
        output.seek(0)
        if process.returncode:
            sys.exit(f"\n{' '.join(arguments)} failed:\n{output.read()}")
        if arguments[0] != CMACRT:
            clock, cpu = map(float, output.read().split()[-2:])
    return f"{clock:.2f} s, {cpu:.2f} s, {usage.ru_maxrss / 1024:,.0f} MiB"


def make_python_command(setup: str, timed: str) -> list[str]:
    now = "(time.perf_counter(), time.process_time())"
    code = f"import time\n{setup}\nstart = {now}\n{timed}\nprint(*(b - a for a, b in zip(start, {now})))"
    return [sys.executable, "-c", code]


def make_arguments(name: str, n: int) -> list[str]:
    if name in COMMANDS:
        return [CMACRT, *COMMANDS[name].format(n=n, t=time.time_ns()).split()]
    setup, timed = (part.format(n=n) for part in CALLS[name])
    return make_python_command("" if name.startswith("import") else f"{_IMPORTS}; {setup}", timed)


def main(words: list[str], all_cold: bool) -> None:
    measure_process(make_python_command(_IMPORTS, INPUTS))
    print("| clock, CPU, peak memory | usual | ten times | usual, cold |\n| --- | --- | --- | --- |")
    for name, definition in (COMMANDS | CALLS).items():
        if not words or any(word in name for word in words):
            usual = measure_process(make_arguments(name, 1))
            larger = measure_process(make_arguments(name, 10)) if "{n}" in str(definition) else ""
            cold = measure_process(make_arguments(name, 1), cold=True) if all_cold or name in ("sim", "export") else ""
            print(f"| {name} | {usual} | {larger} | {cold} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        main([word for word in sys.argv[1:] if word != "--cold"], "--cold" in sys.argv)
