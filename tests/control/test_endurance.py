"""Long runs of one motion."""

from dataclasses import replace

import numpy as np

from cmacrt.sim.motions import make_motion
from cmacrt.sim.traces import error_by_cycle
from tests.control.trials import BOTH_LEARNERS, open_untrained


@BOTH_LEARNERS
def test_weights_and_error_do_not_grow_while_one_motion_repeats(rigid_body):
    with open_untrained("planar", rigid_body) as trial:
        payloads = trial.controller.state.learner.payloads

        def run_minutes(minutes):
            motion = replace(make_motion(trial.config), cycles=round(60 * minutes / trial.period))
            errors = error_by_cycle(trial.arm, trial.controller.step, motion)
            return np.mean(errors[-20:]), np.linalg.norm(payloads.weights[payloads.current])

        (early_error, early_norm), (late_error, late_norm) = run_minutes(2.5), run_minutes(5)
    assert late_error < early_error
    assert late_norm < 1.2 * early_norm
