"""`replay` and the other fits with a URDF."""

from dataclasses import replace

import numpy as np
import pytest

from cmacrt import Controller, InputError, replay
from cmacrt.config import load_config
from cmacrt.logs.log import Torque
from cmacrt.report.replay import describe_replay, format_headline
from cmacrt.workflows.compact import compact_file
from cmacrt.workflows.compare import compare_memories
from cmacrt.workflows.size import estimate_size
from tests.workflows.rigid_logs import NOISE, URDF, compute_inverse_dynamics, make_rigid_log, make_true_model, pin

TRUE_MODEL = make_true_model()
LOG, OTHER = (make_rigid_log(TRUE_MODEL, seed, ripple=0.3) for seed in range(2))
CONFIG = load_config("ur.yaml", {"robot.urdf": str(URDF), "robot.gravity_compensated": True})


def test_both_layers_beat_least_squares_and_the_model_free_fit_on_a_new_motion():
    result = replay(LOG, urdf=URDF, test=OTHER)
    assert result.error.rms < 0.7 * result.baseline.rms and result.baseline.rms < result.urdf.rms / 10
    assert result.error.rms < replay(LOG, test=OTHER).error.rms / 5
    assert "rigid-body least squares" in format_headline(result)
    assert describe_replay(result)["linear_rms_error"] > 5 * describe_replay(result)["baseline_rms_error"]


def test_least_squares_is_exact_on_a_rigid_arm():
    assert replay(make_rigid_log(TRUE_MODEL), urdf=URDF).baseline.rms < 1.5 * NOISE


def test_the_prior_carries_a_narrow_log_to_a_wide_motion():
    result = replay(make_rigid_log(TRUE_MODEL, amplitude=0.05), urdf=URDF, test=OTHER)
    assert result.error.rms < min(result.baseline.rms, result.urdf.rms) / 2


@pytest.mark.parametrize("config", [CONFIG, None], ids=["config", "urdf alone"])
def test_a_measured_torque_starts_a_gravity_compensated_robot_without_its_gravity(tmp_path, config):
    result = replay(LOG, config, urdf=URDF, test=OTHER, save=tmp_path / "arm.cmac")
    assert result.cannot_start is None and result.error.rms < 0.25
    controller = Controller.load(tmp_path / "arm.cmac", CONFIG)
    controller.learning = False
    q, rest = OTHER.q[:1], np.zeros((1, 6))
    true, compensated = (
        compute_inverse_dynamics(each, q, rest, rest)[0] for each in (TRUE_MODEL, pin.buildModelFromUrdf(str(URDF)))
    )
    commands = [controller.step(q[0], rest[0], q[0], rest[0], rest[0]) for _ in range(200)]
    np.testing.assert_allclose(commands[-1], true - compensated, atol=0.6)
    assert np.abs(compensated).max() > 5


def test_the_gain_of_a_gravity_compensated_robot_leaves_gravity_out():
    result = replay(LOG, CONFIG, test=OTHER)
    gravity = compute_inverse_dynamics(pin.buildModelFromUrdf(str(URDF)), OTHER.q, 0 * OTHER.q, 0 * OTHER.q)
    unassisted, assisted = result.deflection_mrad
    assert unassisted == pytest.approx(
        1e3 * np.sqrt(np.mean(((OTHER.tau - gravity) / CONFIG.controller.kp) ** 2)), 1e-3
    )
    assert result.torque == Torque.WITHOUT_GRAVITY and 5 * assisted < result.urdf_deflection_mrad < unassisted


def test_a_model_free_memory_also_leaves_out_the_urdfs_gravity(tmp_path):
    config = load_config(CONFIG, ["memory.terms=64"])
    result = replay(LOG, config, test=LOG, save=tmp_path / "arm.cmac")
    assert result.cannot_start is None and not result.learner.config.memory.rigid_body
    assert np.abs(result.learner.predict(result.test.x)).mean() < np.abs(result.predicted).mean() / 2


def test_a_rigid_fit_learns_online_continues_and_compacts(tmp_path):
    first = replay(LOG, CONFIG, test=LOG, online=True, save=(path := tmp_path / "arm.cmac"))
    assert first.online_by_tenth[-1] < first.urdf.rms / 10 and first.after_online.rms < first.urdf.rms / 10
    heavier = make_rigid_log(make_true_model(payload_kg=2.5), seed=2, ripple=0.3)
    continued = replay(heavier, load=path)
    assert continued.error.rms < continued.loaded.rms / 10
    compacted = replay(heavier, test=LOG, load=compact_file(path).out)
    assert compacted.train_rows == 0 and compacted.error.rms == pytest.approx(first.error.rms, rel=0.01)


def test_compare_and_size_use_the_rigid_body_layer():
    best, other = compare_memories([LOG], OTHER, names=["knn", "layered"], config=CONFIG).memories
    assert best.name == "layered" and best.rms_error < other.rms_error / 20
    sizing = estimate_size([LOG], 0.4, config=CONFIG, max_rows=400)
    assert sizing.reached and sizing.config["memory"].keys() == {"rows", "addressing"}


@pytest.mark.parametrize(
    ("log", "options", "cause"),
    [
        (replace(LOG, torque=Torque.CURRENT), {}, "--torque-constants"),
        (replace(LOG, tau=-LOG.tau), {}, "opposes"),
        (replace(LOG, joints=tuple("abcdef")), {}, "no joint named"),
        (LOG, {"load": "arm.cmac"}, "--urdf cannot be combined"),
    ],
)
def test_a_log_that_does_not_fit_the_urdf_is_refused(log, options, cause):
    with pytest.raises(InputError, match=cause):
        replay(log, urdf=URDF, **options)
