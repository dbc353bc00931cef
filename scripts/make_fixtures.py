"""Write one file of each stored kind into tests/data: python scripts/make_fixtures.py VERSION

Run it once, on the commit that releases format VERSION. The files stand for users' files, so none is ever overwritten.
Beside each goes a .json of what it predicts or holds. Only public calls and commands are used.
"""

import contextlib
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cmacrt import CMAC, Controller, Recorder
from cmacrt.config import load_config
from cmacrt.memory import offline
from cmacrt.sim.arm import Arm
from cmacrt.sim.motions import make_motion

ROOT = Path(__file__).resolve().parents[1]
FREQUENCIES = np.array([2.0, 3.0])  # rad/s
SMALL_MEMORY = {"memory.rows": 256, "memory.samples": 64, "memory.terms": 32}
PENDULUM_CONFIG: dict[str, Any] = {
    "robot": {
        "joints": ["joint1", "joint2"],
        "min_position": -3,
        "max_position": 3,
        "max_velocity": 6,
        "max_effort": 20,
    },
    "controller": {"rate_hz": 500, "kp": [40, 15], "kd": [3.5, 0.8]},
    "memory": {"rows": 256, "samples": 64, "terms": 32},
}
Expected = dict[str, Any]


def run_cmacrt(*arguments: Any) -> None:
    subprocess.run(["cmacrt", *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def make_sine_references(tick_count: int) -> np.ndarray:
    """(ticks, 3, joints): position, velocity and acceleration at 500 Hz."""
    phase = np.outer(np.arange(tick_count) / 500, FREQUENCIES)
    return np.stack([np.sin(phase), FREQUENCIES * np.cos(phase), -(FREQUENCIES**2) * np.sin(phase)], axis=1)


def make_cycle_references(config: Any) -> np.ndarray:
    motion = make_motion(config)
    return motion.between(0, motion.cycle_ticks)


def predict_frozen(path: Path, references: np.ndarray) -> Expected:
    """The learned torque of the saved controller at about 12 of `references`."""
    controller, references = Controller.load(path), references[len(references) // 24 :: len(references) // 12]
    stats, learning, torques = controller.stats(), controller.learning, []
    controller.learning = False
    for q, qd, qdd in references:
        controller.reset()
        controller.step(q, qd, q, qd, qdd)
        torques.append(controller.status.learned.tolist())
    summary = {"learning": learning, "rows_used": stats.rows_used, "loads": stats.loads}
    return summary | {"references": references.tolist(), "torques": torques}


def write_pendulum_controller(path: Path) -> Expected:
    controller, references = Controller.from_config(PENDULUM_CONFIG), make_sine_references(5000)
    controller.shedding = False
    q, qd = references[0, :2]
    for reference in references:
        qd = qd + (controller.step(q, qd, *reference) - np.cos(q) - 0.2 * qd) / [0.2, 0.05] / 500
        q = q + qd / 500
    controller.save(path)
    return predict_frozen(path, references)


def write_payload_controller(path: Path) -> Expected:
    """Trained with two payloads. Its config names a shipped URDF."""
    config = load_config("two_link.yaml", SMALL_MEMORY | {"memory.rows": 1024, "memory.terms": 64})
    controller, references = Controller.from_config(config), make_cycle_references(config)
    controller.shedding = False
    with Arm(config) as arm:
        arm.place(*references[0, :2])
        for payload_kg in 0.3, 0.8, 0.3:
            arm.carry(payload_kg)
            for reference in np.tile(references, (4, 1, 1)):
                arm.write(controller.step(*arm.read(), *reference))
    controller.save(path)
    return predict_frozen(path, references)


def write_compacted_controller(path: Path) -> Expected:
    references = np.array(write_payload_controller(Path("source.cmac"))["references"])
    run_cmacrt("compact", "source.cmac", "--out", path)
    return predict_frozen(path, np.repeat(references, 2, axis=0))


def write_warm_start(path: Path) -> Expected:
    """Fitted by `replay` to a recording of a seven-joint arm."""
    overrides = SMALL_MEMORY | {"memory.terms": 64, "motion.cycles": 2}
    options = ["--config", "panda.yaml", *(f"--set={key}={value}" for key, value in overrides.items())]
    run_cmacrt("sim", *options, "--record", "run.mcap")
    run_cmacrt("replay", "run.mcap", *options, "--save", path)
    return predict_frozen(path, make_cycle_references(load_config("panda.yaml")))


def write_c_state(path: Path) -> Expected:
    """Trained and saved by the C example. Its config names a URDF that does not exist where it is loaded."""
    shutil.copy(ROOT / "sims/models/two_link.urdf", "deleted.urdf")
    Controller.from_config(PENDULUM_CONFIG | {"robot": {"urdf": "deleted.urdf"}}).save("empty.cmac")
    run_cmacrt("export", "empty.cmac", "--out", ".")
    host = ROOT / "sims/05_c_host.c"
    subprocess.run(["cc", host, "-I.", "-L.", "-lcmacrt", "-lm", "-Wl,-rpath,$ORIGIN", "-o", "host"], check=True)
    subprocess.run(["./host", "state.bin", path], check=True)
    phase = np.outer(np.arange(1000) / 500, [np.pi, np.pi])
    return predict_frozen(path, 0.4 * np.stack([1 - np.cos(phase), np.pi * np.sin(phase), np.pi**2 * np.cos(phase)], 1))


def make_samples(row_count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    x = np.random.default_rng(seed).uniform(-1, 1, (row_count, 2)).round(3)
    return x, np.column_stack([np.sin(2 * x[:, 0]) + x[:, 1] ** 2, 5 + x[:, 0] * x[:, 1]])


def write_cmac(path: Path, addressing: Any) -> Expected:
    x, y = make_samples(60, 0)
    cmac = CMAC([-1, -1], [1, 1], 2, 4, 3, 96, addressing="coalesced" if addressing == "perfect" else addressing)
    cmac.learn(x, y)
    cmac = cmac.compact() if addressing == "perfect" else cmac
    cmac.save(path)
    return {"x": x[:6].tolist(), "y": cmac.predict(x[:6]).tolist()}


def write_offline_memory(path: Path, memory: offline.Memory) -> Expected:
    memory.fit(*make_samples(60, 0)).save(path)
    x, _ = make_samples(6, 1)
    return {"x": x.tolist(), "y": memory.predict(x).tolist()}


def write_density(path: Path, density: offline.Density) -> Expected:
    x, y = make_samples(60, 0)
    density.fit(x, y[:, 0] > 0.3).save(path)
    return {"x": x[:6].tolist(), "density": density.density(x[:6]).tolist(), "y": density.posterior(x[:6]).tolist()}


def write_recording(path: Path) -> None:
    controller = Controller.from_config(PENDULUM_CONFIG)
    with Recorder(controller, path, simulated=True):
        for q, qd, qdd in make_sine_references(40):
            controller.step(q, qd, q + 0.01, qd, qdd)


def write_recording_with_options(path: Path) -> Expected:
    """Its steps pass `feedforward`, `applied` and `dt`; it has a reset, and ends frozen."""
    controller, references, commands = Controller.from_config(PENDULUM_CONFIG), make_sine_references(40), [np.zeros(2)]
    controller.shedding = False
    with Recorder(controller, path, simulated=True):
        for tick, (q, qd, qdd) in enumerate(references):
            if tick == 20:
                controller.reset(commands[-1])
            controller.learning = tick < 30
            options = {"feedforward": np.cos(q), "applied": 0.9 * commands[-1], "dt": 0.002 + 1e-4 * (tick % 3 - 1)}
            commands.append(controller.step(q, qd, q + 0.01, qd, qdd, **options))
    return {
        "q": references[:, 0].tolist(),
        "qd": references[:, 1].tolist(),
        "commands": np.array(commands)[1:].tolist(),
    }


def list_writers() -> dict[str, Callable[[Path], Expected | None]]:
    """By file name, with {} for the version."""
    memories = [offline.TextbookCMAC(tilings=4, rows=128), offline.Multires(rows=128), offline.Cover()]
    memories += [offline.Medians(), offline.Tree(), offline.KNN(), offline.LWA(), offline.LWR(), offline.RBF()]
    densities = [offline.Histogram(), offline.Parzen(), offline.NearestDensity(), offline.Mixture()]
    return {
        "controller-{}.cmac": write_pendulum_controller,
        "controller-payloads-{}.cmac": write_payload_controller,
        "controller-compacted-{}.cmac": write_compacted_controller,
        "controller-warm-{}.cmac": write_warm_start,
        "controller-from-c-{}.cmac": write_c_state,
        "cmac-{}.cmac": partial(write_cmac, addressing="coalesced"),
        **{
            f"cmac-{mode}-{{}}.cmac": partial(write_cmac, addressing=mode)
            for mode in ("direct", "universal", "perfect")
        },
        **{f"offline-{type(m).__name__.lower()}-{{}}.cmac": partial(write_offline_memory, memory=m) for m in memories},
        **{f"density-{type(d).__name__.lower()}-{{}}.cmac": partial(write_density, density=d) for d in densities},
        **{f"recording-{{}}.{suffix}": write_recording for suffix in ("mcap", "csv")},
        **{f"recording-options-{{}}.{suffix}": write_recording_with_options for suffix in ("mcap", "csv")},
    }


if __name__ == "__main__":
    for name, write in list_writers().items():
        path = ROOT / "tests/data" / name.format(f"v{int(sys.argv[1])}")
        if not path.exists():
            with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
                if expected := write(path):
                    path.with_suffix(".json").write_text(json.dumps(expected) + "\n")
            print(f"{path.name}: {path.stat().st_size:,} bytes", flush=True)
