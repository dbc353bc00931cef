"""`stats().warnings` about a run in which the controller could not learn."""

import pytest

from tests.control.trials import BOTH_LEARNERS, open_trained, open_untrained


@BOTH_LEARNERS
def test_an_ordinary_run_has_no_warning_learning_or_frozen(rigid_body):
    with open_untrained("two_link", rigid_body) as trial:
        trial.run()
        trial.controller.learning = False
        trial.run(2 * trial.period)
        stats = trial.controller.stats()
        assert stats.warnings == [] and stats.paused_fractions["frozen"] == pytest.approx(2 / 3)


def test_a_run_that_is_mostly_saturated_says_so():
    with open_trained("two_link") as trial:
        trial.reconfigure(**{"robot.max_effort": [30, 0.5], "controller.max_error": 5})
        trial.run()
        (warning,) = trial.controller.stats().warnings
        assert "Learning was paused" in warning and "'saturated'" in warning and "robot.max_effort" in warning


def test_a_run_that_is_mostly_at_rest_says_so():
    with open_trained("two_link") as trial:
        trial.run(1, reference=trial.hold_at_start())
        assert "'standing still'" in trial.controller.stats().warnings[0]


@pytest.mark.parametrize("factor", [0.5, 2])
def test_a_loop_at_another_rate_than_the_configs_is_reported(factor):
    with open_trained("two_link") as trial:
        trial.reconfigure(**{"controller.rate_hz": factor * trial.rate})
        trial.run(4 * trial.period)
        assert any("controller.rate_hz" in warning for warning in trial.controller.stats().warnings)


def test_a_dt_in_milliseconds_is_reported():
    with open_untrained("two_link", **{"robot.gravity_compensated": True}) as trial:
        trial.run(step=lambda *arguments: trial.controller.step(*arguments, dt=1000 / trial.rate))
        assert any("dt" in warning for warning in trial.controller.stats().warnings)
