"""A memory that was fitted to a simulated arm's log starts a controller on that arm."""

from functools import cache

import numpy as np
import pytest

from cmacrt import Controller, Log
from cmacrt.config import load_config
from cmacrt.logs.log import Torque
from cmacrt.logs.samples import make_training_samples
from cmacrt.sim.arm import Arm
from cmacrt.sim.loop import follow_motion
from cmacrt.sim.motions import make_motion
from cmacrt.workflows.layered import Layered
from cmacrt.workflows.simulate import run_simulation


@cache
def record_samples(name):
    """What the robot's own log would hold: its noisy readings, and the commands."""
    config, rows = load_config(name, ["motion.cycles=3"]), []
    controller = Controller.from_config(config)
    controller.shedding = False

    def compute_command(q, qd, *reference):
        rows.append(np.concatenate([q, qd, tau := controller.step(q, qd, *reference)]))
        return tau

    with Arm(config) as arm:
        list(follow_motion(arm, compute_command, make_motion(config)))
    q, qd, tau = np.hsplit(np.array(rows), 3)
    time = np.arange(len(q)) / config.controller.rate_hz
    samples = make_training_samples([Log(tuple(config.robot.joints), time, q, qd, None, tau)])
    return samples[samples.reliable]


def simulate_errors_mrad(name, payload_kg, load=None):
    config = load_config(name, {"sim.payload_kg": payload_kg, "motion.cycles": 4})
    return run_simulation(config, load=load, baseline=False).learning.errors.by_cycle_mrad


simulate_cold_errors_mrad = cache(simulate_errors_mrad)


@pytest.fixture(scope="module", params=[("arm", True), ("two_link", False), ("two_link", True)], ids=str)
def saved(request, tmp_path_factory):
    name, with_config = request.param
    config, samples, path = load_config(name), record_samples(name), tmp_path_factory.mktemp("warm") / "arm.cmac"
    memory = Layered(config, torque=Torque.WITH_GRAVITY) if with_config else Layered(joints=samples.joints)
    memory.fit(samples.x, samples.tau).save(path, "with-gravity")
    return name, config.sim.payload_kg, path


def test_the_first_cycle_is_four_times_better_and_the_floor_as_low(saved):
    name, payload_kg, path = saved
    cold, warm = simulate_cold_errors_mrad(name, payload_kg), simulate_errors_mrad(name, payload_kg, path)
    assert warm[0] < cold[0] / 4
    assert warm[-1] < 1.5 * cold[-1]


@pytest.mark.parametrize("factor", [0, 2])
def test_a_payload_other_than_the_logs_is_learned(saved, factor):
    name, payload_kg, path = saved
    cold, warm = (
        simulate_cold_errors_mrad(name, factor * payload_kg),
        simulate_errors_mrad(name, factor * payload_kg, path),
    )
    assert warm[-1] < 4 * cold[-1]


def test_a_controllers_own_memory_learns_a_log_and_keeps_its_motion(tmp_path):
    config, path, samples = (
        load_config("arm", ["sim.seed=1", "motion.cycles=3"]),
        tmp_path / "arm.cmac",
        record_samples("arm"),
    )
    cold = run_simulation(config, save=path, baseline=False).learning.errors.by_cycle_mrad
    memory = Layered.load(path)
    before = np.std(memory.predict(samples.x) - samples.tau)
    memory.fit(samples.x, samples.tau).save(path, memory.torque)
    assert np.std(memory.predict(samples.x) - samples.tau) < before / 4
    assert run_simulation(config, load=path, baseline=False).learning.errors.by_cycle_mrad[0] < cold[0] / 4
