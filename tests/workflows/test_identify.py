"""`identify`, against arms whose true parameters Pinocchio holds."""

import json
import re
import shlex
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from cmacrt import Controller, InputError, replay
from cmacrt.cli.main import app
from cmacrt.config import load_config
from cmacrt.config.shipped import find_urdf
from cmacrt.logs.log import Torque
from cmacrt.logs.write import write_log
from cmacrt.model.batch import BatchDynamics
from cmacrt.sim.arm import Arm
from cmacrt.workflows.datasets import RobotDescription
from cmacrt.workflows.identify import identify_from_controller, identify_from_logs
from cmacrt.workflows.simulate import run_simulation
from tests.workflows.rigid_logs import (
    DAMPING,
    FRICTION,
    NOISE,
    URDF,
    compute_inverse_dynamics,
    make_rigid_log,
    make_true_model,
    pin,
)

ROBOT, TRUE_MODEL = RobotDescription.from_options(None, URDF), make_true_model()
LOG, OTHER = make_rigid_log(TRUE_MODEL), make_rigid_log(TRUE_MODEL, seed=1)
STATES = OTHER.q[::10], OTHER.qd[::10], OTHER.qdd[::10]


def compute_rigid_error(path, true_model=TRUE_MODEL):
    model = pin.buildModelFromUrdf(str(path))
    model.gravity = true_model.gravity
    errors = compute_inverse_dynamics(model, *STATES) - compute_inverse_dynamics(true_model, *STATES)
    return np.sqrt(np.mean(errors**2))


@pytest.fixture(scope="module")
def identified(tmp_path_factory):
    return identify_from_logs([LOG], ROBOT, tmp_path_factory.mktemp("identify") / "identified.urdf")


def test_the_identified_urdf_predicts_a_new_motion_and_holds_the_friction(identified):
    assert compute_rigid_error(identified.out) < NOISE < compute_rigid_error(URDF) / 20
    model = pin.buildModelFromUrdf(str(identified.out))
    np.testing.assert_allclose([model.friction, model.damping], [FRICTION, DAMPING], atol=0.05)
    assert identified.rms_errors.identified_urdf < 1.5 * NOISE and identified.notes == ()


def test_pinocchio_and_mujoco_compute_the_same_rigid_torque(identified):
    expected = BatchDynamics(identified.model).compute_inverse_dynamics(*STATES)
    actual = compute_inverse_dynamics(pin.buildModelFromUrdf(str(identified.out)), *STATES)
    np.testing.assert_allclose(actual, expected, atol=1e-3)
    mujoco = pytest.importorskip("mujoco")
    model = mujoco.MjModel.from_xml_path(str(identified.out))
    data = mujoco.MjData(model)
    data.qpos[:] = STATES[0][0]
    mujoco.mj_forward(model, data)
    np.testing.assert_allclose(
        data.qfrc_bias, BatchDynamics(identified.model).compute_gravity_torque(data.qpos), atol=1e-3
    )


def test_only_inertials_and_dynamics_change(identified):
    def strip_parameters(path):
        return re.sub(r"<inertial>.*?</inertial>|<dynamics[^>]*>", "", path.read_text(), flags=re.DOTALL).split()

    assert "".join(strip_parameters(identified.out)) == "".join(strip_parameters(URDF))


@pytest.mark.parametrize("seed", range(3))
def test_the_deviations_cover_the_true_values(seed):
    true_model = make_true_model(seed, payload_kg=seed)
    estimates = identify_from_logs([make_rigid_log(true_model, seed, ripple=0.1)], ROBOT).estimates
    links = [[each.mass, *each.lever, *each.inertia[np.tril_indices(3)]] for each in true_model.inertias[1:]]
    joints = [[0, damping, friction, 0, 0, 0] for damping, friction in zip(DAMPING, FRICTION, strict=True)]
    scores = [
        (each.value - true) / each.deviation for each, true in zip(estimates, np.append(links, joints), strict=True)
    ]
    assert np.mean(np.abs(scores) < 2) > 0.85 and np.abs(scores).max() < 5
    assert all(each.deviation < 0.1 for each in estimates if each.parameter == "coulomb_friction")


@pytest.mark.parametrize("seed", range(4))
def test_a_poor_log_still_gives_physical_parameters(seed):
    log = make_rigid_log(make_true_model(seed, payload_kg=0), seed, amplitude=0.02, ripple=2.0)[: 50 << seed]
    model = identify_from_logs([replace(log, tau=log.tau - 2 * FRICTION * np.sign(log.qd))], ROBOT).model
    for parameters in model.inertial_parameters:
        body = pin.Inertia.FromDynamicParameters(parameters.copy())
        smallest, middle, largest = np.linalg.eigvalsh(body.inertia)
        assert body.mass > 0 and smallest + middle > largest
    assert (model.friction > 0).all() and (model.damping > 0).all()


def test_a_urdf_with_half_the_mass_is_overruled_and_reported(tmp_path):
    true_model = make_true_model(mass_factor=1.9, payload_kg=0)
    result = identify_from_logs([make_rigid_log(true_model)], ROBOT, tmp_path / "out.urdf")
    assert compute_rigid_error(result.out, true_model) < 2 * NOISE and "contradicts the URDF" in " ".join(result.notes)


@pytest.mark.parametrize("is_stated", [True, False])
def test_the_commands_of_a_gravity_compensated_robot_identify_it_too(tmp_path, is_stated):
    gravity = compute_inverse_dynamics(pin.buildModelFromUrdf(str(URDF)), LOG.q, 0 * LOG.q, 0 * LOG.q)
    log = replace(LOG, tau=LOG.tau - gravity, torque=Torque.WITHOUT_GRAVITY if is_stated else Torque.UNKNOWN)
    result = identify_from_logs([log], ROBOT, tmp_path / "out.urdf")
    assert compute_rigid_error(result.out) < NOISE and result.rms_errors.identified_urdf < 1.5 * NOISE


def test_a_wall_mount_must_be_stated(tmp_path):
    true_model = make_true_model(gravity=(9.81, 0, 0))
    log = make_rigid_log(true_model)
    with pytest.raises(InputError, match=r"robot\.gravity"):
        identify_from_logs([log], ROBOT, tmp_path / "out.urdf")
    assert not list(tmp_path.iterdir())
    robot = RobotDescription(load_config("ur.yaml", {"robot.urdf": str(URDF), "robot.gravity": [9.81, 0, 0]}))
    assert compute_rigid_error(identify_from_logs([log], robot, tmp_path / "out.urdf").out, true_model) < NOISE


def test_a_saved_fit_gives_the_same_model_as_its_log(tmp_path):
    replay(LOG, urdf=URDF, test=OTHER, save=tmp_path / "arm.cmac")
    assert (
        compute_rigid_error(identify_from_controller(tmp_path / "arm.cmac", ROBOT, tmp_path / "out.urdf").out) < NOISE
    )
    (tmp_path / "other.urdf").write_text(URDF.read_text().replace('<axis xyz="0 0 1"', '<axis xyz="0 0 -1"'))
    with pytest.raises(InputError, match="other kinematics"):
        identify_from_controller(tmp_path / "arm.cmac", RobotDescription.from_options(None, tmp_path / "other.urdf"))


def test_a_trained_controller_gives_the_gravity_torque_of_the_simulated_arm(tmp_path):
    config = load_config("two_link.yaml", {"motion.cycles": 3, "sim.payload_kg": 0.5})
    run_simulation(config, save=tmp_path / "arm.cmac", baseline=False)
    identified = identify_from_controller(tmp_path / "arm.cmac", RobotDescription(config)).model
    with Arm(config) as arm:
        models = arm.true_model, config.robot.load_model(), identified
    q = np.add(config.motion.home, np.random.default_rng(0).uniform(-0.4, 0.4, (50, 2)))
    expected, nominal, actual = (BatchDynamics(model).compute_gravity_torque(q) for model in models)
    assert np.linalg.norm(actual - expected) < np.linalg.norm(nominal - expected) / 5


def test_the_command_prints_each_value_with_its_deviation_and_names_what_it_refuses(tmp_path, monkeypatch):
    def run_command(line):
        return CliRunner().invoke(app, ["identify", *line.split()], catch_exceptions=False).stdout

    monkeypatch.chdir(tmp_path)
    write_log("arm.csv", LOG)
    write_log("other.csv", replace(LOG, joints=tuple("abcdef")))
    (tmp_path / "arm.urdf").write_text(URDF.read_text())
    (tmp_path / "bare.urdf").write_text(re.sub("<inertial>.*?</inertial>", "", URDF.read_text(), flags=re.DOTALL))
    Controller.from_config("two_link.yaml").save("new.cmac")
    Controller.from_config(load_config("two_link.yaml", ["memory.rigid_body=false"])).save("free.cmac")
    text = run_command("arm.csv --urdf arm.urdf --out out.urdf")
    assert text.count("±") == 6 * 16
    _, *suggestion = shlex.split(text[text.index("cmacrt init") :])
    assert CliRunner().invoke(app, suggestion).exit_code == 0 and min(load_config("out.yaml").sim.rotor_inertia) > 0
    assert len(json.loads(run_command("arm.csv --urdf arm.urdf --json"))["parameters"]) == 6 * 16
    for line, cause in [
        ("arm.csv", "--urdf FILE"),
        ("arm.csv --urdf arm.urdf --out arm.urdf", "also reads"),
        ("arm.csv --urdf bare.urdf", "<inertial>"),
        ("arm.csv --urdf arm.urdf --torque current", "--torque-constants"),
        ("other.csv --urdf arm.urdf", "--joints"),
        ("new.cmac arm.csv --urdf arm.urdf", "give it alone"),
        (f"new.cmac --urdf {find_urdf('two_link.urdf')}", "learned nothing"),
        ("free.cmac --urdf arm.urdf", "model-free"),
    ]:
        with pytest.raises(InputError, match=cause):
            run_command(line)
