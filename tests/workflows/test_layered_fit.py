"""The controller's memory, fitted to logs of an arm whose torque is known in closed form."""

import numpy as np
import pytest

from cmacrt import Controller, InputError
from cmacrt.config import load_config
from cmacrt.workflows.layered import Layered

NOISE = 0.02
CONFIG = {
    "robot": {"joints": ["a", "b"], "min_position": -3, "max_position": 3, "max_velocity": 3, "max_effort": 50},
    "controller": {"rate_hz": 500, "kp": 100, "kd": 10},
}


def make_motion(home=(0.0, 0.0), reach=0.7, speeds=(1.1, 1.7), seconds=30):
    """Two sines for each joint: with one, the acceleration would only mirror the position."""
    speed = np.outer([1, 2.3], speeds)[:, None]
    angle, size = np.arange(0, seconds, 0.02)[:, None] * speed, reach * np.array([0.7, 0.3])[:, None, None]
    swing = size * np.sin(angle)
    return np.hstack([home + swing.sum(0), (size * speed * np.cos(angle)).sum(0), -(swing * speed**2).sum(0)])


def compute_torque(x, ripple=0.0):
    """Of the textbook's two-link arm, with friction."""
    q, qd, qdd = np.hsplit(x, 3)
    outer, bend, swing = 4 * np.cos(q.sum(axis=1)), 0.2 * np.cos(q[:, 1]), 0.2 * np.sin(q[:, 1])
    first = (1 + 2 * bend) * qdd[:, 0] + (0.2 + bend) * qdd[:, 1] - swing * qd[:, 1] * (2 * qd[:, 0] + qd[:, 1])
    second = (0.2 + bend) * qdd[:, 0] + 0.2 * qdd[:, 1] + swing * qd[:, 0] ** 2
    rigid = np.column_stack([first + 12 * np.cos(q[:, 0]) + outer, second + outer])
    return rigid + 0.3 * qd + 0.4 * np.sign(qd) + ripple * np.sin(12 * q)


def measure_torque(x, ripple=0.0):
    return compute_torque(x, ripple) + np.random.default_rng(0).normal(0, NOISE, (len(x), 2))


def compute_error(memory, x, ripple=0.0):
    return np.sqrt(np.mean((memory.predict(x) - compute_torque(x, ripple)) ** 2))


X, OTHER = make_motion(), make_motion(speeds=(1.5, 0.9))


@pytest.fixture(scope="module")
def fitted():
    return Layered().fit(X, measure_torque(X))


def test_another_motion_is_predicted_to_within_the_noise(fitted):
    assert compute_error(fitted, OTHER) < 1.2 * NOISE


def test_a_motion_beyond_the_logs_ranges_is_extrapolated(fitted):
    wider = make_motion(reach=1.4, speeds=(1.9, 2.3))
    clipped = compute_torque(np.clip(wider, X.min(axis=0), X.max(axis=0)))
    assert compute_error(fitted, wider) < 0.1 * np.sqrt(np.mean((clipped - compute_torque(wider)) ** 2))


def test_tiles_take_more_passes_for_a_ripple_than_for_noise(fitted):
    memory = Layered().fit(X, measure_torque(X, 0.3))
    assert compute_error(memory, OTHER, 0.3) < 0.1  # half of the ripple's RMS
    assert memory.summary.pass_count > fitted.summary.pass_count


def test_a_sensors_zero_is_taken_from_the_end_of_the_log():
    early = np.arange(len(X))[:, None] < 0.78 * len(X)
    assert compute_error(Layered().fit(X, measure_torque(X) + early), OTHER) < 0.2  # The mean would be 0.78 off.


def test_the_unit_of_torque_does_not_matter(fitted):
    scaled = Layered().fit(X, 1024 * measure_torque(X))
    np.testing.assert_allclose(scaled.predict(OTHER) / 1024, fitted.predict(OTHER), atol=1e-3)


def test_a_logs_own_config_gives_the_same_fit(fitted):
    np.testing.assert_array_equal(
        Layered(fitted.config).fit(X, measure_torque(X)).predict(OTHER), fitted.predict(OTHER)
    )


def test_one_row_is_predicted_as_among_many(fitted):
    np.testing.assert_array_equal(fitted.predict(OTHER[7].tolist()), fitted.predict(OTHER)[7])


def test_a_full_turn_changes_nothing_on_a_joint_that_wraps():
    memory = Layered(joints=["a", "b"], wraps=[True, False]).fit(X, measure_torque(X, 0.3))
    turned = OTHER + np.eye(6)[0] * 2 * np.pi
    assert np.abs(memory.predict(turned) - memory.predict(OTHER)).mean() < 1e-4


def test_a_long_log_is_thinned_and_reports_its_progress(monkeypatch):
    monkeypatch.setattr("cmacrt.workflows.layered.MAX_FIT_ROWS", 500)
    fractions = []
    assert compute_error(Layered().fit(X, measure_torque(X), fractions.append), OTHER) < 2 * NOISE
    assert fractions == sorted(fractions)
    assert fractions[-1] == pytest.approx(1)


@pytest.mark.parametrize("rows", [1, 64, 256])
def test_a_crowded_table_is_no_worse_than_the_linear_layer(rows):
    memory = Layered(rows=rows).fit(X, measure_torque(X, 0.3))
    assert memory.stats().rows == rows
    assert memory.stats().collision_rate > 0
    assert compute_error(memory, OTHER, 0.3) < 0.3


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (X, compute_torque(X)),
        (X, compute_torque(X) * [1, 0]),
        (X, 0 * compute_torque(X)),
        (X[:1], compute_torque(X[:1])),
        (X[::90], compute_torque(X[::90])),
        (0 * X, compute_torque(0 * X)),
    ],
    ids=["no noise", "a dead joint", "no torque", "one row", "few rows", "no motion"],
)
def test_degenerate_logs_are_fitted(x, y):
    memory = Layered().fit(x, y)
    # Too few rows to validate on are fitted with caution.
    assert np.abs(memory.predict(x) - y).mean() < (0.2 if len(x) in (1, len(X)) else 0.2 * np.abs(y).mean())
    assert np.abs(memory.predict(OTHER)).max() < 50


def test_a_loaded_memory_continues_learning_and_forgets_nothing(tmp_path):
    def compute_cable_torque(x):
        return compute_torque(x) + np.sin(2 * x[:, :2]) ** 3

    first_motion, second_motion = make_motion((-1, -1), 0.4), make_motion((1, 1), 0.4)

    def compute_errors(memory):
        return np.array(
            [
                np.sqrt(np.mean((memory.predict(x) - compute_cable_torque(x)) ** 2))
                for x in (first_motion, second_motion)
            ]
        )

    first = Layered().fit(first_motion, compute_cable_torque(first_motion))
    first.save(tmp_path / "arm.cmac", "current")
    loaded = Layered.load(tmp_path / "arm.cmac")
    np.testing.assert_array_equal(loaded.predict(second_motion), first.predict(second_motion))
    assert loaded.torque == "current"
    assert compute_errors(loaded)[1] > 0.5
    assert compute_errors(Layered().fit(second_motion, compute_cable_torque(second_motion)))[0] > 0.5
    assert compute_errors(loaded.fit(second_motion, compute_cable_torque(second_motion))).max() < 0.05


def test_online_predicts_each_row_before_it_learns_from_it():
    y, memory = measure_torque(X), Layered(load_config(CONFIG))
    predicted = memory.learn_online(X, y, 50)
    assert not predicted[0].any()
    assert np.sqrt(np.mean((predicted - y)[-300:] ** 2)) < 3 * NOISE
    assert compute_error(memory, OTHER) < 0.2
    y[700:] += 5
    np.testing.assert_array_equal(Layered(load_config(CONFIG)).learn_online(X, y, 50)[:701], predicted[:701])


def test_a_fit_with_no_config_starts_no_controller_without_one(fitted, tmp_path):
    fitted.save(tmp_path / "arm.cmac", "with-gravity")
    with pytest.raises(InputError, match="give a config"):
        Controller.load(tmp_path / "arm.cmac")


def test_bad_arguments_are_named(fitted):
    with pytest.raises(InputError, match="learned nothing"):
        Layered().predict(X)
    with pytest.raises(InputError, match="shape"):
        fitted.predict(X[:, :5])
    with pytest.raises(InputError, match="shapes"):
        Layered(joints=["a"]).fit(X, compute_torque(X))
    with pytest.raises(InputError, match="finite"):
        Layered().fit(X, compute_torque(X) * [1, np.nan])


def test_many_cycles_of_one_motion_are_trusted_no_more_than_a_few():
    cycle = make_motion(speeds=np.pi / 5 * np.array([2, 3]), seconds=10)
    few, many = (np.tile(cycle, (cycles, 1)) for cycles in (3, 60))
    errors = [compute_error(Layered().fit(x, measure_torque(x, 0.3)), OTHER, 0.3) for x in (few, many)]
    assert errors[1] < 1.5 * errors[0]


def test_tiles_alone_learn_a_motion():
    assert compute_error(Layered(load_config(CONFIG, {"memory.terms": 0})).fit(X, measure_torque(X)), X) < 0.3


@pytest.mark.parametrize("seed", range(3))
def test_friction_and_springs_of_one_repeated_motion_carry_over_to_another(seed):
    """A light cable-driven arm. Along one periodic path, the coupled regressors could imitate any torque."""
    rng, joint_count = np.random.default_rng(seed), 5

    def make_cycles():
        frequencies = 2 * np.pi / 8 * np.arange(1, 5)[:, None, None]
        phases = np.arange(0, 32, 0.02)[:, None] * frequencies + rng.uniform(0, 2 * np.pi, (4, 1, joint_count))
        signals = np.sin(phases) / frequencies, np.cos(phases), -frequencies * np.sin(phases)
        return 0.4 * np.hstack([signal.sum(axis=0) for signal in signals])

    def compute_cable_torque(x):
        q, qd, qdd = np.hsplit(x, 3)
        return 0.1 * np.tanh(qd / 0.1) + 0.05 * qd + 0.2 * q + 0.1 * q**3 + 0.005 * qdd

    x, test_x = make_cycles(), make_cycles()
    memory = Layered().fit(x, compute_cable_torque(x) + rng.normal(0, 0.005, (len(x), joint_count)))
    expected = compute_cable_torque(test_x)
    assert np.std(memory.predict(test_x) - expected) < 0.25 * np.std(expected)
