"""Files of each released format version, from scripts/make_fixtures.py, load whole and predict what they did."""

import json
from pathlib import Path

import numpy as np
import pytest

from cmacrt import CMAC, Controller
from cmacrt.logs.read import read_log
from cmacrt.memory.offline import Density, Memory

DATA = Path(__file__).parents[1] / "data"


def parametrize_files(pattern):
    paths = sorted(path for path in DATA.glob(pattern) if path.suffix != ".json")
    assert paths
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.name)


def read_expected(path):
    return json.loads(path.with_suffix(".json").read_text())


def predict_frozen(controller, references):
    controller.learning, torques = False, []
    for q, qd, qdd in references:
        controller.reset()
        controller.step(q, qd, q, qd, qdd)
        torques.append(controller.status.learned)
    return torques


@parametrize_files("controller-*")
def test_a_controller_predicts_the_same_when_frozen_also_after_it_is_saved_again(path):
    expected, controller = read_expected(path), Controller.load(path)
    for loaded in Controller.load(controller.to_bytes()), controller:
        assert loaded.learning == expected.get("learning", True)
        np.testing.assert_allclose(predict_frozen(loaded, expected["references"]), expected["torques"], atol=1e-4)


@parametrize_files("controller-*-v*")
def test_a_controller_keeps_its_rows_and_payloads(path):
    expected, stats = read_expected(path), Controller.load(path).stats()
    assert (stats.rows_used, stats.loads) == (expected["rows_used"], expected["loads"])


def test_a_controller_goes_on_learning_from_what_it_knew():
    """The plant is the pair of pendulums that the file was trained on."""

    def measure_error(controller):
        frequencies, errors = np.array([2.0, 3.0]), []
        q, qd = np.zeros(2), frequencies
        for phase in np.outer(np.arange(1500) / 500, frequencies):
            reference = np.sin(phase), frequencies * np.cos(phase), -(frequencies**2) * np.sin(phase)
            errors.append(q - reference[0])
            qd = qd + (controller.step(q, qd, *reference) - np.cos(q) - 0.2 * qd) / [0.2, 0.05] / 500
            q = q + qd / 500
        return np.sqrt(np.mean(np.square(errors)))

    controller = Controller.load(DATA / "controller-v1.cmac")
    assert measure_error(controller) < 0.3 * measure_error(Controller.from_config(controller.config))
    assert controller.status.paused is None


@parametrize_files("cmac-*")
def test_a_cmac_predicts_the_same(path):
    expected = read_expected(path)
    assert CMAC.load(path).predict(expected["x"]).tolist() == expected["y"]


@parametrize_files("offline-*")
def test_an_offline_memory_predicts_the_same(path):
    expected = read_expected(path)
    np.testing.assert_allclose(Memory.load(path).predict(expected["x"]), expected["y"], rtol=1e-6)


@parametrize_files("density-*")
def test_a_density_predicts_the_same(path):
    expected, density = read_expected(path), Density.load(path)
    np.testing.assert_allclose(density.density(expected["x"]), expected["density"], rtol=1e-6)
    np.testing.assert_allclose(density.posterior(expected["x"]), expected["y"], rtol=1e-6, atol=1e-12)


@parametrize_files("recording-options-*")
def test_a_recording_with_feedforward_applied_and_dt_holds_its_readings_and_torques(path):
    expected, log = read_expected(path), read_log(path)
    np.testing.assert_array_equal(log.q, expected["q"])
    np.testing.assert_array_equal(log.qd, expected["qd"])
    np.testing.assert_array_equal(log.tau, expected["commands"])
