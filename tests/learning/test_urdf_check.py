"""Reports of a URDF that contradicts the arm, on exact posteriors and at construction."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.contact import open_arm_config
from benchmarks.varied import VARIED
from cmacrt import Controller
from cmacrt.learning.rigid_body import compute_regressors
from cmacrt.learning.rigid_prior import GRAVITY, TOOL, Prior, make_prior
from cmacrt.learning.urdf_check import Explanation, describe_implausible_links, select_explanation
from cmacrt.model.dynamics import BODY_ROW
from tests.control.trials import open_trained


def fit_posterior(config, model, prior, parameters):
    """Return the exact posterior for noisy torques of `parameters` at random states."""
    rng, noise = np.random.default_rng(0), 0.005 * np.array(config.robot.max_effort)
    states = rng.uniform(-1.5, 1.5, (200, 3 * model.joint_count))
    design = (compute_regressors(config, model, states) / noise[:, None]).reshape(-1, len(parameters))
    root = np.linalg.cholesky(prior.covariance)
    covariance = root @ np.linalg.solve(np.eye(len(root)) + (design @ root).T @ (design @ root), root.T)
    residual = design @ (parameters - prior.mean) + rng.normal(size=len(design))
    return Prior(prior.mean + covariance @ design.T @ residual, covariance)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, Explanation.AS_STATED),
        ({"tool_mass": 5.0}, Explanation.AS_STATED),
        ({"link_factors": [1.2, 0.8, 1.2, 0.8, 1.2, 0.8]}, Explanation.AS_STATED),
        ({"link_factors": 0.5}, Explanation.LINKS),
        ({"link_factors": 2.0}, Explanation.LINKS),
        ({"link_factors": [1, 1, 1, 8, 1, 1]}, Explanation.LINKS),
        ({"gravity": [0, 0, 0]}, Explanation.COMPENSATION),
        ({"gravity": [9.81, 0, 0]}, Explanation.MOUNTING),
    ],
    ids=str,
)
def test_the_cause_of_a_contradiction_is_identified(changes, expected):
    with open_arm_config("mismatched", {"robot.gravity_compensated": False}) as config:
        model = config.robot.load_model()
    parameters, prior = make_prior(config, model, False).mean, make_prior(config, model, False, wide=True)
    links = model.inertial_parameters * np.reshape(changes.get("link_factors", 1), (-1, 1))
    parameters[BODY_ROW : BODY_ROW + links.size] = links.ravel()
    parameters[GRAVITY] = changes.get("gravity", model.gravity) - model.gravity
    parameters[TOOL] = changes.get("tool_mass", 0) * np.array([1, 0, 0, 0.15, 0.025, 0, 0.025, 0, 0, 0.002])
    assert select_explanation(config, model, prior, fit_posterior(config, model, prior, parameters)) == expected


@pytest.mark.parametrize(
    ("name", "finding"),
    [("placeholder_urdf", "large inertia for link1, link2, link3, link4"), ("incomplete_urdf", "no mass for link3")],
)
def test_implausible_inertials_are_reported_before_the_first_tick(name, finding):
    with open_arm_config(name, {"memory.rows": 16}) as config:
        (warning,) = Controller.from_config(config).stats().warnings
    assert finding in warning


@pytest.mark.parametrize("name", ["arm", "fr3", "panda", "ur", "gantry", "light_wrist", "scara", "turntable"])
def test_plausible_inertials_are_not_reported(name):
    with open_arm_config(name, {}) as config:
        assert describe_implausible_links(config, config.robot.load_model()) is None


@pytest.mark.parametrize("name", ["wide_range", "noisy", "mismatched", "elastic", "light_wrist", "ur"])
def test_noise_elasticity_and_a_small_motion_do_not_contradict_the_urdf(name):
    with open_trained(name) as trial:
        assert [warning for warning in trial.controller.stats().warnings if "robot." in warning] == []


def test_a_massless_link_of_a_compound_joint_is_not_reported(monkeypatch):
    rods = VARIED["late"].rods
    compound = [replace(rods[0], span=(0, 0, 1e-3), mass=0), *rods[1:]]
    monkeypatch.setitem(VARIED, "compound", replace(VARIED["late"], rods=compound))
    with open_arm_config("compound", {}) as config:
        assert describe_implausible_links(config, config.robot.load_model()) is None
