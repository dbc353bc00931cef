from unittest.mock import Mock

import numpy as np
import pytest
from pytest import approx

from cmacrt.config import load_config
from cmacrt.sim.motions import make_motion
from cmacrt.sim.streams import make_sampled_law, make_streaming_law


def run_against_mock(send):
    """Return the motion, and a mock controller that has been sent its 3 s."""
    config = load_config("two_link.yaml", {"motion.cycles": 1, "motion.send": send, "motion.send_hz": 30})
    controller, motion = Mock(config=config), make_motion(config)
    law = make_streaming_law(controller, controller.step, motion)
    for reference in motion:
        law("q", "qd", *reference)
    assert [call.args for call in controller.step.call_args_list] == [("q", "qd")] * motion.ticks
    return motion, controller


def test_targets_come_at_their_rate_and_never_look_ahead():
    motion, controller = run_against_mock("targets")
    targets = np.array([call.args[0] for call in controller.set_target.call_args_list])
    assert targets == approx(motion.curve(np.ceil(np.arange(90) * 500 / 30 - 1e-9) / 500)[:, 0])


def test_each_chunk_overlaps_half_of_the_one_before():
    motion, controller = run_against_mock("chunks")
    assert controller.set_trajectory.call_count == 6
    times, positions = controller.set_trajectory.call_args.args
    assert times == approx(np.arange(1, 31) / 30) and positions == approx(motion.curve(2.5 + times)[:, 0])


@pytest.mark.parametrize(("send", "expected_lag_s"), [("targets", 0.049), ("chunks", 0)])
def test_a_baseline_holds_targets_and_interpolates_chunks(send, expected_lag_s):
    config = load_config("two_link.yaml", {"motion.cycles": 1, "motion.send": send, "motion.send_hz": 10})
    motion = make_motion(config)
    law = make_sampled_law(lambda q, qd, *reference: reference, motion, config.motion)
    received, exact = np.array([law(0, 0, *reference) for reference in motion]), motion.between(0, motion.ticks)
    assert received[::50, 0] == approx(exact[::50, 0]) and not received[:, 2].any()
    lag_s = ((exact[:, 0] - received[:, 0]) * exact[:, 1]).sum() / np.square(exact[:, 1]).sum()
    assert lag_s == approx(expected_lag_s, abs=2e-3)
    assert received[:, 1] == approx(exact[:, 1] * (send == "chunks"), abs=0.6)
