"""Signals checked against each other, and the torque against the model's gravity."""

import re
from dataclasses import replace

import numpy as np
import pytest

from cmacrt.config import load_config
from cmacrt.errors import InputError
from cmacrt.logs.log import Log, Torque
from cmacrt.logs.model_check import check_against_model
from cmacrt.logs.read import read_log
from cmacrt.logs.write import write_log
from cmacrt.model.batch import BatchDynamics


@pytest.fixture
def write_arm(arm, tmp_path):
    def write_file(**signals):
        write_log(tmp_path / "log.csv", replace(Log(arm.joints, arm.time, arm.q, arm.qd, tau=arm.tau), **signals))
        return tmp_path / "log.csv"

    return write_file


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda qd: -qd, "is not 1, but -1 for base, -1 for elbow"),
        (lambda qd: qd * [1, -1, 1], r"but -1 for elbow\. "),
        (np.degrees, "0.0175 times as fast"),
        (lambda qd: qd / 1000, r"1e\+03 times as fast"),
        (lambda qd: qd[:, [0, 2, 1]], "velocity of elbow belongs to the position of wrist_1"),
    ],
)
def test_a_velocity_that_contradicts_the_positions_is_refused(arm, write_arm, change, message):
    path = write_arm(qd=change(arm.qd))
    with pytest.raises(InputError, match=f"{message}.*qd=none"):
        read_log(path)
    assert read_log(path, columns="qd=none").qd is None
    assert list(read_log(path, signals=("q",)).signals) == ["q"]
    assert re.search(message, read_log(path, check=False).notes[0])


def test_a_wrong_clock_is_refused_with_the_right_rate_unless_nothing_is_derived_from_it(arm, write_arm):
    with pytest.raises(InputError, match=r"2 times as fast.*--rate 100\b"):
        read_log(write_arm(time=arm.time / 2))
    uneven_time = np.cumsum(np.random.default_rng(0).uniform(0.001, 0.003, 200))
    with pytest.raises(InputError, match=r"--rate 100\b"):
        read_log(write_arm(time=uneven_time))
    assert "time is wrong" in read_log(write_arm(time=arm.time / 2, qdd=-arm.q * [1, 4, 9])).notes[0]
    with pytest.raises(InputError, match=r"acceleration.*qdd=none"):
        read_log(write_arm(qdd=arm.q * [1, 4, 9]))


def test_noise_lag_wrapping_and_rest_are_no_contradiction(tmp_path):
    rng, time = np.random.default_rng(0), np.arange(2000) / 200
    q = np.c_[np.sin(6 * time), (3 * time + np.pi) % (2 * np.pi) - np.pi, np.zeros(2000)].round(3)
    qd = np.c_[6 * np.cos(6 * (time - 0.03)), np.full(2000, 3), np.zeros(2000)] + rng.normal(0, 0.3, q.shape)
    write_log(tmp_path / "log.csv", Log(("a", "b", "c"), time + rng.uniform(0, 0.003, 2000), q, qd))
    assert not any("a," in note or "b" in note.split() for note in read_log(tmp_path / "log.csv").notes)


@pytest.mark.parametrize("corruption", ["stale", "nan,nan,nan", "0.1,0.2"])
@pytest.mark.parametrize("rows", [[50], range(5, 195, 12)])
def test_with_a_rate_a_lost_sample_keeps_its_time(arm, write_text, corruption, rows):
    lines = [",".join(map(repr, row)) for row in arm.q.tolist()]
    for row in rows:
        lines[row] = lines[row - 1] if corruption == "stale" else corruption
    log = read_log(write_text(lines), columns="q=0:3", rate=100)
    np.testing.assert_allclose(log.time, np.delete(arm.time, rows))
    assert np.array_equal(log.q, np.delete(arm.q, rows, axis=0)) and log.rate == 100


def test_with_a_rate_a_sensor_that_is_slower_than_the_logger_keeps_the_duration(arm, write_text):
    lines = [",".join(map(repr, arm.q[int(tick * 0.93)].tolist())) for tick in range(215)]
    assert read_log(write_text(lines), columns="q=0:3", rate=100).elapsed[-1] == pytest.approx(2.14)


@pytest.fixture(scope="module", params=["two_link.yaml", "panda.yaml"])
def model(request):
    return load_config(request.param).robot.load_model()


def make_log(model, seed=0, mass_scale=1.0, payload_fraction=0.0, amplitude=0.6, has_gravity=True):
    """A random motion of `model` with other masses, a payload, rotor inertia, friction and noise."""
    rng, time = np.random.default_rng(seed), np.arange(500) / 50
    speeds, phase = rng.uniform(0.7, 2, (2, model.joint_count))
    angles = np.outer(time, speeds) + 3 * phase
    offsets = amplitude * np.sin(angles)
    q, qd, qdd = (
        rng.uniform(-1.2, 1.2, model.joint_count) + offsets,
        amplitude * speeds * np.cos(angles),
        -(speeds**2) * offsets,
    )
    parameters = model.inertial_parameters * mass_scale
    center = model.tool_position + rng.uniform(-0.08, 0.08, 3)
    inertia = center @ center * np.eye(3) - np.outer(center, center)
    mass = payload_fraction * model.inertial_parameters[:, 0].sum()
    parameters[model.tool_body] += mass * np.r_[1, center, inertia[np.tril_indices(3)]]
    tau = BatchDynamics(replace(model, inertial_parameters=parameters)).compute_inverse_dynamics(q, qd, qdd)
    gravity = BatchDynamics(model).compute_gravity_torque(q)
    tau += 0.02 * np.abs(gravity).max() * (np.sign(qd) + qd + qdd + rng.normal(0, 0.5, q.shape)) - gravity * (
        not has_gravity
    )
    return Log(
        model.joint_names, time, q, qd, tau=tau, torque=Torque.WITH_GRAVITY if has_gravity else Torque.WITHOUT_GRAVITY
    )


@pytest.mark.parametrize("factor", [-1, 1000, 0.1, -10])
def test_a_wrong_sign_or_scale_is_refused_with_the_factor_that_corrects_it(model, tmp_path, factor):
    log = make_log(model, payload_fraction=0.02)
    write_log(path := tmp_path / "log.csv", replace(log, tau=factor * log.tau / 2))
    with pytest.raises(InputError, match="--torque-scale=") as error:
        check_against_model(read_log(path, torque="with-gravity", torque_scale=2), model)
    scale = re.search(r"--torque-scale=(\S+)", str(error.value))[1]
    assert float(scale) == pytest.approx(2 / factor, rel=0.2)
    assert check_against_model(read_log(path, torque="with-gravity", torque_scale=scale), model).notes == ()
    assert "--torque-scale" in check_against_model(read_log(path, torque="with-gravity", check=False), model).notes[0]


def test_one_reversed_joint_is_named(model):
    log = make_log(model)
    signs = np.where(np.arange(model.joint_count) == np.abs(log.tau).mean(axis=0).argmax(), -1, 1)
    for kind in (Torque.WITH_GRAVITY, Torque.UNKNOWN):
        with pytest.raises(InputError, match=f"opposes.*--torque-scale={','.join(map(str, signs))} "):
            check_against_model(replace(log, tau=signs * log.tau, torque=kind), model)


def test_a_wrong_kind_is_refused(model):
    with pytest.raises(InputError, match="--torque with-gravity"):
        check_against_model(replace(make_log(model), torque=Torque.WITHOUT_GRAVITY), model)
    with pytest.raises(InputError, match="--torque without-gravity"):
        check_against_model(replace(make_log(model, has_gravity=False), torque=Torque.WITH_GRAVITY), model)


@pytest.mark.parametrize("amplitude", [0.02, 0.6])
def test_payloads_and_wrong_masses_are_never_refused(model, amplitude):
    for seed in range(8):
        for settings in (
            {"payload_fraction": 0.2},
            {"payload_fraction": 0.5},
            {"payload_fraction": 0.2, "mass_scale": 0.5},
            {"payload_fraction": 0.2, "mass_scale": 2},
            {"payload_fraction": 0.3, "has_gravity": False},
        ):
            log = make_log(model, seed, amplitude=amplitude, **settings)
            for kind in (log.torque, Torque.UNKNOWN):
                notes = check_against_model(replace(log, torque=kind, enforce_checks=False), model).notes
                assert not any(note.startswith("Warning") for note in notes), (seed, settings, notes)


def test_a_log_with_nothing_to_compare_passes(model):
    log = make_log(model)
    shuffled = replace(log, tau=np.random.default_rng(0).permutation(log.tau))
    for other in (replace(log, tau=None), log[:5], replace(log, tau=-log.tau, torque=Torque.CURRENT)):
        assert check_against_model(other, model) is other
    assert check_against_model(shuffled, model).tau is shuffled.tau
    assert check_against_model(log, replace(model, inertial_parameters=0 * model.inertial_parameters)) is log
