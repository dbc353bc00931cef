"""The examples of chunks, contact, payloads and hand guiding do what they say."""

import re
import runpy
from pathlib import Path

import numpy as np


def run_example(name, capsys):
    """The decimal numbers that it prints, by line."""
    runpy.run_path(str(Path(__file__).parents[2] / "sims" / name))
    return np.array([re.findall(r"\d+\.\d+", line) for line in capsys.readouterr().out.splitlines()], float)


def test_a_policys_chunks_are_tracked(capsys):
    assert run_example("06_policy_chunks.py", capsys)[-1, 0] < 0.6


def test_wiping_presses_with_the_force_of_the_gains(capsys):
    force, estimate, expected = run_example("07_wiping.py", capsys).T
    np.testing.assert_allclose([force, estimate], [expected, force], rtol=0.2)


def test_pick_and_place_tracks_with_each_payload(capsys):
    mass, error_mrad, estimate = run_example("08_pick_and_place.py", capsys).T
    assert error_mrad.max() < 2
    np.testing.assert_allclose(estimate, mass, atol=0.25)


def test_a_guided_arm_follows_the_hand_and_stays(capsys):
    guided_mm, released_mm, stiff_mm = run_example("09_hand_guiding.py", capsys)[:, 0]
    assert guided_mm > 90 and released_mm < 5 and stiff_mm < 1
