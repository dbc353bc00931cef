"""Repeated contact: the force stays that of the gains, and the tiles and the observer stay within their bounds."""

import numpy as np
import pytest

from benchmarks.contact import SCENARIOS, ContactBenchmark, get_worst_late_force, open_arm_config
from tests.control.trials import BOTH_LEARNERS, open_trained

PASS_COUNT = 6


@pytest.fixture(scope="module")
def benchmark():
    with open_arm_config("two_link.yaml", {"memory.rows": 2**13}) as config:
        yield ContactBenchmark(config)


def measure_force_ratio(benchmark, scenario, **options):
    forces = benchmark.measure_forces(SCENARIOS[scenario], PASS_COUNT, **options)
    return get_worst_late_force(forces) / benchmark.measure_baseline(SCENARIOS[scenario])


@BOTH_LEARNERS
@pytest.mark.parametrize("scenario", ["wipe", "light", "soft", "peg", "elbow"])
def test_a_trained_controller_presses_with_the_force_of_its_gains(benchmark, scenario, rigid_body):
    assert measure_force_ratio(benchmark, scenario, rigid_body=rigid_body, is_trained=True) < 1.2


@pytest.mark.parametrize("scenario", ["payload", "announced"])
def test_a_payload_in_hand_does_not_raise_the_force(benchmark, scenario):
    assert measure_force_ratio(benchmark, scenario, rigid_body=True, is_trained=True) < 1.2


@BOTH_LEARNERS
@pytest.mark.parametrize("scenario", ["wipe", "light", "deep", "press"])
def test_a_new_controller_that_touches_after_half_a_second_does_not_press_ever_harder(benchmark, scenario, rigid_body):
    forces = benchmark.measure_forces(SCENARIOS[scenario], 2 * PASS_COUNT, rigid_body=rigid_body, is_trained=False)
    assert get_worst_late_force(forces) < 1.1 * forces[:PASS_COUNT].max()
    assert get_worst_late_force(forces) < 2 * benchmark.measure_baseline(SCENARIOS[scenario])


@BOTH_LEARNERS
def test_the_tiles_and_the_observer_stay_about_the_size_of_the_friction(rigid_body):
    """The external torque rises too slowly to be detected, to 20 times the friction."""
    with open_trained("two_link", rigid_body) as trial:
        state, friction = trial.controller.state, np.array(trial.config.sim.dry_friction)
        tile_bounds, observer_torques = [], []
        for _ in range(200):
            trial.arm.push(0.1 * friction)
            trial.run(0.1)
            tile_bounds.append(state.learner.model.tile_bounds.copy())
            observer_torques.append(state.adaptation.observer.torque.copy())
        assert (np.abs([tile_bounds, observer_torques]) / friction).max() < 14
        assert (np.abs([tile_bounds, observer_torques]) / trial.config.robot.max_effort).max() < 0.12
