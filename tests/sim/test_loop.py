import tracemalloc

import numpy as np
import pytest

from benchmarks.laws import make_true_model_law
from cmacrt.config import load_config
from cmacrt.errors import Fault
from cmacrt.sim.arm import Arm
from cmacrt.sim.loop import Diverged, follow_motion, make_computed_torque_law, make_pd_law
from cmacrt.sim.motions import make_motion
from cmacrt.sim.traces import error_by_cycle


def run_law(config, law=None):
    with Arm(config) as arm:
        return error_by_cycle(arm, law or make_pd_law(config), make_motion(config))


@pytest.mark.parametrize("name", ["arm.yaml", "fr3.yaml", "panda.yaml", "ur.yaml", "two_link.yaml"])
def test_a_shipped_arm_leaves_room_for_a_hundredfold_gain(name):
    config = load_config(name, ["motion.cycles=1"])
    with Arm(config) as arm:
        assert error_by_cycle(arm, make_true_model_law(arm), make_motion(config))[0] < run_law(config)[0] / 100


@pytest.mark.parametrize("is_compensated", [False, True])
def test_pd_plus_urdf_is_exact_on_an_arm_that_matches_its_urdf(is_compensated):
    config = load_config("two_link.yaml", {"sim": {}, "robot.gravity_compensated": is_compensated, "motion.cycles": 1})
    assert run_law(config, make_computed_torque_law(config))[0] < run_law(config)[0] / 50


def test_the_error_is_the_rms_of_each_cycle_and_follows_the_seed():
    config = load_config("two_link.yaml", ["motion.cycles=2"])
    with Arm(config) as arm:
        error = np.concatenate([chunk.error for chunk in follow_motion(arm, make_pd_law(config), make_motion(config))])
    assert run_law(config) == pytest.approx([1e3 * np.sqrt(np.mean(cycle**2)) for cycle in np.split(error, 2)])
    assert run_law(config) == run_law(config) != run_law(load_config(config, ["sim.seed=1"]))


def raise_fault(*signals):
    raise Fault("joint2 is lost")


@pytest.mark.parametrize(
    ("overrides", "law", "cause"),
    [
        (["controller.kd=60"], None, "oscillates. Lower controller.kd"),
        (["robot.joint_types=continuous"], lambda q, qd, *reference: np.array([20.0, -0.5 * qd[1]]), "ran away"),
        ([], lambda *signals: np.full(2, np.nan), "finite"),
        ([], raise_fault, r"at 0\.000 s.*joint2 is lost"),
    ],
)
def test_a_run_that_diverges_stops_and_says_why(overrides, law, cause):
    with pytest.raises(Diverged, match=cause):
        run_law(load_config("two_link.yaml", overrides), law)


def test_memory_does_not_grow_with_the_length_of_a_run():
    config = load_config("two_link.yaml", ["motion.cycles=12000", "motion.kind=wander"])  # ten hours
    with Arm(config) as arm:
        tracemalloc.start()
        chunks = follow_motion(arm, make_pd_law(config), make_motion(config))
        used = [tracemalloc.get_traced_memory() for _ in zip(range(8), chunks, strict=False)]
    tracemalloc.stop()
    assert used[7][1] < 5e6 and used[7][0] < used[3][0] + 20_000
