"""Whether a URDF agrees with the arm, by Bayesian model comparison.

The rigid-body layer's posterior measures some linear combinations of the parameters. Each `Explanation` is a prior
over the parameters, and its evidence is the probability density of those measurements under it. All of them allow for
what URDFs omit: a tool, rotor inertia and friction. The tool has a positive mass at the end of the last link, which
limits how far it can stand in for wrong links.
"""

from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from cmacrt.config import Config
from cmacrt.learning.inputs import Array, compute_friction_prior
from cmacrt.learning.rigid_body import JointTerm, get_joint_term_slice
from cmacrt.learning.rigid_prior import GRAVITY, TOOL, Prior, compute_tool_deviations, estimate_reach, make_prior
from cmacrt.model.dynamics import BODY_ROW
from cmacrt.model.robot_model import RobotModel

_MAX_VARIANCE_RATIO = 0.5  # posterior over prior, of a combination that counts as measured
_SYSTEMATIC_ERROR = 0.05  # of the expected friction: the error of the torque that more samples do not average out
_MASS_SCALE_DEVIATION = 0.5  # of a factor on all masses
_INERTIAL_TORQUE_DEVIATION = 0.2  # of a factor on the inertial torque: noise in the acceleration biases it low
_TOOL_MASS = 0.15  # of the arm's mass: the mean of the tool's exponential prior
_TOOL_MASS_EDGES = np.r_[0, np.geomspace(0.01, 20, 16)]  # of that mean: the intervals of the integral over the mass
_TOOL_OFFSETS = np.array([0.01, 0.04, 0.16])  # of the reach: equally probable deviations of the tool's center of mass
_MIN_LINK_LENGTH = 0.1  # of the reach: a shorter link may be a massless part of a compound joint


class Explanation(Enum):
    AS_STATED = auto()
    COMPENSATION = auto()  # The opposite of robot.gravity_compensated holds.
    MOUNTING = auto()  # Gravity differs from robot.gravity.
    LINKS = auto()  # All masses are wrong by one factor, or some links severalfold.


# The evidence for an error must be decisive, except for the one that is a single flag and makes the arm fall or rise.
_MIN_BAYES_FACTORS = dict.fromkeys(Explanation, 100.0) | {Explanation.AS_STATED: 1.0, Explanation.COMPENSATION: 3.0}


class _Measurements(NamedTuple):
    """design @ theta = values, with independent errors."""

    design: Array  # (k, parameters)
    values: Array
    variances: Array


class _ToolMixture(NamedTuple):
    """A Gaussian mixture over the tool's parameters."""

    weights: Array  # (components,)
    means: Array  # (components, 10)
    roots: Array  # (components, 10, 11): square roots of the covariances


def _locate_tool(model: RobotModel) -> Array:
    """Return a tool's expected center of mass (3,) in the tool frame: its origin, or else the last link's far end."""
    parameters = model.inertial_parameters[model.tool_body]
    center = parameters[1:4] / parameters[0] if parameters[0] > 0 else np.zeros(3)
    if model.tool_position @ center >= center @ center:
        return np.zeros(3)
    return model.tool_rotation.T @ (2 * center - model.tool_position)


def _make_tool_mixture(model: RobotModel) -> _ToolMixture:
    edges, center = _TOOL_MASS * model.inertial_parameters[:, 0].sum() * _TOOL_MASS_EDGES, _locate_tool(model)
    masses, means, roots = (edges[1:] + edges[:-1]) / 2, [], []
    for offset in estimate_reach(model) * _TOOL_OFFSETS:
        inertia = (center @ center + 2 * offset**2) * np.eye(3) - np.outer(center, center)
        mean, deviations = np.r_[1, center, inertia[np.tril_indices(3)]], compute_tool_deviations(1, offset)
        deviations[0], deviations[4:] = 0, offset * (offset + 2 * np.linalg.norm(center))
        means.append(np.outer(masses, mean))
        roots.append(np.dstack([np.outer(np.diff(edges) / 2, mean), np.multiply.outer(masses, np.diag(deviations))]))
    weights = np.tile(-np.diff(np.exp(-_TOOL_MASS_EDGES)), len(_TOOL_OFFSETS))
    return _ToolMixture(weights, np.concatenate(means), np.concatenate(roots))


def _extract_measurements(config: Config, model: RobotModel, prior: Prior, posterior: Prior) -> _Measurements:
    """Divide `posterior` by its `prior`, along the generalized eigenvectors that the data have determined."""
    scales = np.sqrt(prior.covariance.diagonal())
    correlation = prior.covariance / np.outer(scales, scales) + 1e-9 * np.eye(len(scales))
    whitening = np.linalg.inv(np.linalg.cholesky(correlation)) / scales
    ratios, directions = np.linalg.eigh(whitening @ posterior.covariance @ whitening.T)
    is_measured = ratios < _MAX_VARIANCE_RATIO
    design, ratios = directions[:, is_measured].T @ whitening, ratios[is_measured].clip(1e-12)
    values = design @ prior.mean + design @ (posterior.mean - prior.mean) / (1 - ratios)
    variances = ratios / (1 - ratios)
    # The information on a joint's offset is the inverse variance of its mean torque.
    information = (1 / variances) @ design[:, get_joint_term_slice(model, JointTerm.OFFSET)] ** 2
    overconfidence = np.median(information * (_SYSTEMATIC_ERROR * compute_friction_prior(config)) ** 2)
    return _Measurements(design, values, variances * (1 + overconfidence))


def _compute_log_evidence(measurements: _Measurements, prior: Prior, tool: _ToolMixture) -> float:
    """Return log p(`measurements`), less a constant, with `tool` in place of the tool of `prior`."""
    design, others = measurements.design, slice(TOOL.stop, None)
    covariance = design[:, others] @ prior.covariance[others, others] @ design[:, others].T
    root = np.linalg.cholesky(covariance + np.diag(measurements.variances))
    whitened = np.linalg.solve(root, np.column_stack([measurements.values - design @ prior.mean, design[:, TOOL]]))
    residuals, factors = whitened[:, 0] - tool.means @ whitened[:, 1:].T, whitened[:, 1:] @ tool.roots
    # By the Woodbury identity, each component of the mixture takes one solve of the tool's size.
    capacitance, projections = np.eye(factors.shape[2]) + factors.mT @ factors, np.vecmat(residuals, factors)
    explained = np.vecdot(projections, np.linalg.solve(capacitance, projections[..., None])[..., 0])
    costs = np.vecdot(residuals, residuals) - explained + np.linalg.slogdet(capacitance).logabsdet
    return float(np.logaddexp.reduce(np.log(tool.weights) - costs / 2) - np.log(root.diagonal()).sum())


def _widen_block(prior: Prior, wide: Prior, block: slice) -> Prior:
    covariance = prior.covariance.copy()
    covariance[block, block] += wide.covariance[block, block]
    return replace(prior, covariance=covariance)


def _add_scale_factor(prior: Prior, parameters: Array, deviation: float) -> Prior:
    return replace(prior, covariance=prior.covariance + deviation**2 * np.outer(parameters, parameters))


def _list_priors(config: Config, model: RobotModel, is_compensated: bool) -> list[tuple[Explanation, Prior]]:
    prior, wide = (make_prior(config, model, is_compensated, wide=is_wide) for is_wide in (False, True))
    links = slice(BODY_ROW, BODY_ROW + model.inertial_parameters.size)
    prior = _widen_block(prior, wide, slice(links.stop, get_joint_term_slice(model, JointTerm.OFFSET).start))
    weightless = prior.mean.copy()
    weightless[GRAVITY] = -model.gravity
    prior = _add_scale_factor(prior, weightless, _INERTIAL_TORQUE_DEVIATION)
    if config.robot.stated_compensation not in (None, is_compensated):
        return [(Explanation.COMPENSATION, prior)]
    return [
        (Explanation.AS_STATED, prior),
        (Explanation.MOUNTING, _widen_block(prior, wide, GRAVITY)),
        (Explanation.LINKS, _add_scale_factor(prior, prior.mean, _MASS_SCALE_DEVIATION)),
        (Explanation.LINKS, _widen_block(prior, wide, links)),
    ]


def compute_log_evidences(
    config: Config, model: RobotModel, prior: Prior, posterior: Prior
) -> dict[Explanation, float]:
    """Return each explanation's log evidence, less a constant. `prior` is the one that gave `posterior`."""
    measurements, tool = _extract_measurements(config, model, prior, posterior), _make_tool_mixture(model)
    evidences = dict.fromkeys(Explanation, -np.inf)
    for explanation, candidate in _list_priors(config, model, False) + _list_priors(config, model, True):
        evidences[explanation] = max(evidences[explanation], _compute_log_evidence(measurements, candidate, tool))
    return evidences


def select_explanation(config: Config, model: RobotModel, prior: Prior, posterior: Prior) -> Explanation:
    evidences = compute_log_evidences(config, model, prior, posterior)
    return max(Explanation, key=lambda each: evidences[each] - np.log(_MIN_BAYES_FACTORS[each]))


def describe_implausible_links(config: Config, model: RobotModel) -> str | None:
    """Name the links whose inertials the prior does not take from the URDF. That needs no motion."""
    given, used = model.inertial_parameters, make_prior(config, model, False).mean[BODY_ROW:]
    is_placeholder = (used[: given.size].reshape(given.shape) != given).any(axis=1)
    is_far = np.linalg.norm(model.placement_positions, axis=1) > _MIN_LINK_LENGTH * estimate_reach(model)
    is_massless = (given[:, 0] == 0) & np.isin(range(model.body_count), model.parents[is_far])
    findings = [
        f"{problem} for {', '.join(np.array(model.body_names)[selection])}"
        for problem, selection in (("no mass", is_massless), ("an implausibly large inertia", is_placeholder))
        if selection.any()
    ]
    return f"robot.urdf has {' and '.join(findings)}. The controller learns those values." if findings else None
