import numpy as np
import pytest
from scipy.linalg import eigvals
from scipy.spatial.transform import Rotation

from cmacrt.compiler.jit import kernel
from cmacrt.config import load_config
from cmacrt.control.impedance import RAMP_DURATION_S, compute_feedback
from cmacrt.errors import InputError
from cmacrt.model.batch import BatchDynamics
from tests.trajectory.harness import Harness, make_config

HOME = np.array([0.2, -0.5, 0.1, -2.2, 0.3, 1.8, 0.6])
STIFFNESS = np.array([1500, 800, 200, 40, 30, 20.0])


@kernel
def call_feedback(impedance, q, error, velocity_error, spring, feedback):
    compute_feedback(impedance, q, error, velocity_error, spring, feedback)


def get_feedback(harness, q, error, velocity_error):
    spring, feedback = np.empty((2, len(harness.frame.q)))
    call_feedback(harness.impedance, *(np.zeros_like(spring) + x for x in (q, error, velocity_error)), spring, feedback)
    return feedback


def make_arm(**gains):
    controller = {"rate_hz": 1000, "kp": 0, "kd": 0} | gains
    return Harness({"robot": {"urdf": "fr3.urdf"}, "controller": controller}, HOME)


def test_the_configs_gains_give_exactly_pd_even_at_a_limit():
    q, error, velocity_error = np.array([[1.99, -1.99, 0], [-0.1, 0.1, 0.03], [0.7, 0.2, -0.3]])
    feedback = get_feedback(Harness(make_config()), q, error, velocity_error)
    np.testing.assert_array_equal(feedback, 100 * error + 10 * velocity_error)


def test_gains_ramp_smoothly_even_if_they_are_sent_at_every_tick():
    harness, torques = Harness(make_config()), []
    for _ in range(round(1000 * RAMP_DURATION_S) + 2):
        harness.set_gains(kp=[20, 100, 300])
        harness.run(0.001)
        torques.append(get_feedback(harness, 0, 1.0, 1.0))
    np.testing.assert_array_equal(torques[-1], [30, 110, 310])
    assert np.abs(np.diff([[110] * 3, *torques], axis=0)).max() < 0.015 * 200
    np.testing.assert_allclose(harness.impedance.stiffness_ratio, [0.2, 1, 1])


@pytest.mark.parametrize("frame", ["base", "tool"])
@pytest.mark.parametrize("at_run_time", [False, True])
def test_the_wrench_at_the_tool_is_what_the_cartesian_gains_say(frame, at_run_time):
    gains = {"cartesian_stiffness": list(STIFFNESS), "cartesian_damping": [9, 8, 7, 3, 2, 1], "cartesian_frame": frame}
    harness = make_arm(**{} if at_run_time else gains)
    if at_run_time:
        harness.set_gains(**gains)
        harness.run(0.4)
    dynamics, (error, velocity_error) = BatchDynamics(harness.model), np.random.default_rng(0).normal(0, 0.03, (2, 7))
    (rotation, position), (reference_rotation, reference_position) = map(
        dynamics.compute_tool_pose, [HOME, HOME + error]
    )
    displacement = np.r_[
        reference_position - position, Rotation.from_matrix(reference_rotation @ rotation.T).as_rotvec()
    ]
    axes = np.kron(np.eye(2), rotation.T if frame == "tool" else np.eye(3))
    jacobian = axes @ dynamics.compute_tool_jacobian(HOME)
    wrench = STIFFNESS * (axes @ displacement) + gains["cartesian_damping"] * (jacobian @ velocity_error)
    np.testing.assert_allclose(get_feedback(harness, HOME, error, velocity_error), jacobian.T @ wrench, atol=2e-3)


@pytest.mark.parametrize("rotor_inertia", [0.03, 0.3])
@pytest.mark.parametrize("scale", [0.1, 1, 3])
@pytest.mark.parametrize("seed", range(3))
def test_the_default_damping_is_stable_with_delay(rotor_inertia, scale, seed):
    harness = make_arm(kp=[300] * 4 + [60] * 3, kd=[30] * 4 + [4] * 3)
    harness.set_gains(kp=1, kd=0.3, cartesian_stiffness=scale * STIFFNESS)
    harness.run(0.4)
    q = HOME + np.random.default_rng(seed).uniform(-0.5, 0.5, 7)
    stiffness = np.array([get_feedback(harness, q, 1e-4 * unit, 0) / 1e-4 for unit in np.eye(7)])
    damping = np.array([get_feedback(harness, q, 0, unit) for unit in np.eye(7)])
    inverse_mass = np.linalg.inv(BatchDynamics(harness.model).compute_mass_matrix(q) + rotor_inertia * np.eye(7))
    dt, delay_ticks = 1e-3, 3
    transition = np.eye(14 * (delay_ticks + 1), k=-14)
    transition[:14, :14] = np.kron([[1, dt], [0, 1]], np.eye(7))
    transition[:14, -14:] = -np.kron([[dt**2 / 2], [dt]], inverse_mass @ np.hstack([stiffness, damping]))
    eigenvalues = eigvals(transition)
    poles = np.log(eigenvalues[np.abs(eigenvalues) > 0.5]) / dt
    assert (-poles.real / np.abs(poles)).min() > 0.1


def test_a_floating_joint_is_pushed_off_its_limit_and_free_elsewhere():
    harness = Harness(make_config())
    harness.set_gains(kp=0, kd=0)
    harness.run(0.4)
    np.testing.assert_allclose(get_feedback(harness, [1.9, -1.9, 1.7], 0, -1.0), [-20, 0, 0], atol=1e-9)


def test_the_reference_follows_a_floating_arm_and_stays_when_the_gains_return():
    harness = Harness(make_config())
    harness.set_gains(kp=0)
    harness.run(0.4)
    harness.frame.q = 1.0
    harness.run(0.01, is_blocked=True)
    harness.set_gains(kp=100)
    assert (harness.run(1)[:, 0] == 1).all()
    harness.set_target([0, 0, 0])
    np.testing.assert_allclose(harness.run(2)[-1], 0, atol=1e-9)


@pytest.mark.parametrize(
    ("gains", "message"),
    [
        ({"kp": 50, "kd": -1}, "kd must be from 0"),
        ({"kp": [1, np.nan, 1]}, "kp must be from 0"),
        ({"kp": [1, 1]}, "shape"),
        ({"kp": 50, "cartesian_stiffness": 100}, "robot.urdf"),
        ({"kp": 50, "cartesian_frame": "world"}, "'base' or 'tool'"),
    ],
)
def test_bad_gains_change_nothing(gains, message):
    harness = Harness(make_config())
    with pytest.raises(InputError, match=message):
        harness.set_gains(**gains)
    harness.run(0.4)
    np.testing.assert_array_equal(get_feedback(harness, 0, 1.0, 1.0), 110)


def test_assigning_to_a_configs_gains_names_set_gains():
    gains = load_config(make_config()).controller
    with pytest.raises(TypeError, match="set_gains"):
        gains.kp[0] = 1
    with pytest.raises(AttributeError, match="set_gains"):
        gains.kd = [1, 1, 1]
