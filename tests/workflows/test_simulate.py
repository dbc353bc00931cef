import math
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.varied import VARIED, open_varied_config
from cmacrt.config import load_config
from cmacrt.sim.arm import Arm
from cmacrt.sim.loop import make_pd_law
from cmacrt.sim.motions import make_motion
from cmacrt.sim.traces import error_by_cycle
from cmacrt.workflows.simulate import run_simulation


def load_two_link(*overrides):
    return load_config("two_link.yaml", ["motion.cycles=3", *overrides])


@pytest.mark.parametrize("name", VARIED)
def test_on_every_arm_learning_ends_far_better_than_pd_and_is_never_worse(name):
    with open_varied_config(name, ["motion.cycles=3"]) as config:
        run = run_simulation(config, baseline=False).learning
        with Arm(config) as arm:
            (pd_error,) = error_by_cycle(arm, make_pd_law(config), replace(make_motion(config), cycles=1))
    assert run.stopped is None
    ratios = np.divide(run.errors.by_cycle_mrad, pd_error)
    assert ratios.max() < 1.1 and ratios[-1] < 0.2


def test_a_run_repeats_from_its_seed_with_and_without_traces():
    plain, traced = (
        run_simulation(load_two_link()),
        run_simulation(load_two_link(), frozen=True, traces=True, baseline=False),
    )
    assert plain.learning.errors.by_cycle_mrad == traced.learning.errors.by_cycle_mrad
    assert traced.stats.ticks == 4500
    assert traced.frozen_error_mrad < traced.new_motion_error_mrad < plain.baseline.error_mrad
    traces = traced.traces
    assert np.abs(traces.feedback.high[-100:]).mean() < 0.2 * np.abs(traces.learned.high[-100:]).mean()
    assert traces.memory[-1] == (9, traced.stats.rows_used, traced.stats.collision_rate)


def test_a_loaded_controller_starts_warm(tmp_path):
    cold = run_simulation(load_two_link(), save=tmp_path / "a.cmac", baseline=False)
    warm = run_simulation(load_two_link("motion.cycles=1"), load=tmp_path / "a.cmac", baseline=False)
    assert warm.learning.error_mrad < cold.learning.errors.by_cycle_mrad[0] / 5


def test_a_run_that_diverges_is_a_result_and_is_not_saved(tmp_path):
    result = run_simulation(load_two_link("controller.kd=60"), save=tmp_path / "a.cmac", traces=True, frozen=True)
    assert "oscillates" in result.baseline.stopped and result.learning.stopped
    assert math.isnan(result.learning.error_mrad) and not (tmp_path / "a.cmac").exists()


def test_wiping_reports_the_force_and_the_controllers_estimates():
    result = run_simulation(load_two_link("motion.kind=wipe", "sim.payload_kg=0", "sim.link_mass_error=0"))
    forces, traces = result.learning.forces, result.traces
    assert (
        len(forces.mean_by_cycle) == 3
        and 1 < forces.mean_by_cycle[-1] < 2 * result.urdf_baseline.forces.mean_by_cycle[-1]
    )
    assert traces.contact_fraction == pytest.approx(np.mean(forces.envelope.high > 0), abs=0.15)
    assert traces.external_force.compute_peaks()[0] > forces.mean_by_cycle[-1] / 2


def test_without_robot_urdf_there_is_no_urdf_baseline_and_no_force_estimate():
    robot = load_two_link().robot.model_dump(exclude={"urdf"})
    result = run_simulation(
        load_config(load_two_link("motion.cycles=1"), {"robot": robot, "sim.urdf": "two_link.urdf"})
    )
    assert result.urdf_baseline is None and result.learning.tool_error_mm < result.baseline.tool_error_mm
    assert np.isnan(result.traces.external_force.compute_peaks()).all()


@pytest.mark.parametrize(("send", "factor"), [("targets", 4), ("chunks", 20)])
def test_a_streamed_motion_is_tracked_better_than_by_pd_plus_urdf(send, factor):
    result = run_simulation(load_two_link(f"motion.send={send}"), frozen=True)
    assert max(result.learning.error_mrad, result.frozen_error_mrad) < result.urdf_baseline.error_mrad / factor


def test_on_the_default_arm_the_tiles_cut_the_frozen_error_fourfold():
    default, tiny = (
        run_simulation(load_config("arm.yaml", overrides), baseline=False, frozen=True).frozen_error_mrad
        for overrides in ([], ["memory.rows=16"])
    )
    assert tiny > 4 * default
