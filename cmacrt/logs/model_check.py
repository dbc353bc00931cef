"""A log's torque, checked against the gravity torque of the robot's model.

For each joint, least squares gives the factor s in tau = s g(q) + (inertia and friction terms). A log is refused only
on positive evidence: that fit is good, s is implausible, and no payload at the tool explains the torque as well.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cmacrt.errors import InputError
from cmacrt.logs.log import Array, Log, Torque, find_joints
from cmacrt.logs.samples import make_samples
from cmacrt.logs.signal_check import add_note, report_inconsistency
from cmacrt.model.batch import BatchDynamics
from cmacrt.model.dynamics import BODY_ROW
from cmacrt.model.robot_model import PARAMETER_COUNT, RobotModel

_PROBE_RATE_HZ = 100
_MIN_SAMPLE_COUNT, _MAX_SAMPLE_COUNT = 30, 2000
_FRICTION_SPEED = 0.02  # rad/s, the width of the Coulomb term's transition
_MIN_GRAVITY_TORQUE = 1e-3  # N m RMS
# Fractions of the largest joint's gravity torque. Below them, sensor offsets, or the tool, may dominate a joint's.
_MIN_FRACTION_FOR_SIGN, _MIN_FRACTION_FOR_SCALE = 0.1, 0.3
_MIN_FRACTION_FOR_HINT = 0.02  # Such a joint never causes a refusal, but informs one.
_MAX_RESIDUAL_FRACTION = 0.5  # of the torque, for a fit to count as evidence
_MASS_ERROR_FACTOR = 2.2  # A poor URDF's masses are off by up to about twofold.
_MAX_SCALE = 2.8
_MAX_COMPENSATION_ERROR = 0.2  # the fraction of gravity that a robot's own compensation may leave
_MAX_PAYLOAD_FRACTION = 0.6  # of the arm's moving mass; a heavier payload must explain the torque clearly better
_PAYLOAD_REACH = 0.4  # of the arm's length: how far from the tool frame a payload's center of mass may lie


@dataclass(frozen=True)
class _GravityFit:
    """Each array is (samples, joints), with the inertia and friction terms projected out."""

    torque: Array
    gravity: Array
    payload_regressors: Array  # (samples, joints, 4): gravity torque per unit of mass and first moment of the tool body

    @property
    def scales(self) -> Array:
        return (self.torque * self.gravity).sum(axis=0) / np.maximum(np.square(self.gravity).sum(axis=0), 1e-300)

    @property
    def residuals(self) -> Array:
        return _compute_rms(self.torque - self.scales * self.gravity)

    def select_joints(self, min_fraction: float) -> NDArray[np.bool_]:
        """The joints that bear at least `min_fraction` of the largest gravity torque, and whose torque follows it."""
        gravity = _compute_rms(self.gravity)
        is_loaded = gravity >= max(min_fraction * gravity.max(), _MIN_GRAVITY_TORQUE)
        return is_loaded & (self.residuals < _MAX_RESIDUAL_FRACTION * _compute_rms(self.torque))


def _compute_rms(values: Array) -> Array:
    return np.sqrt(np.square(values).mean(axis=0))


def _is_near_one(scales: Array) -> bool:
    return bool(((scales > 0.75) & (scales < 1.3)).all())


def check_against_model(log: Log, model: RobotModel) -> Log:
    """Raise InputError if the torque's sign, scale or kind contradicts gravity. Otherwise return `log`, with notes."""
    if log.torque == Torque.CURRENT or (fit := _fit_gravity(log.select(model.joint_names), model)) is None:
        return log
    problem = _find_wrong_kind(log, model, fit) or _find_wrong_scale(log, model, fit)
    if problem:
        try:
            return report_inconsistency(log, problem)
        except InputError as error:
            raise InputError(f"cannot use {log.source}: {error}") from None
    scales = fit.scales[fit.select_joints(_MIN_FRACTION_FOR_SCALE)]
    if len(scales) and log.torque == Torque.UNKNOWN and _is_near_one(scales):
        return add_note(log, "The torque matches the URDF's gravity torque; --torque with-gravity states that.")
    if len(scales) and log.torque == Torque.WITH_GRAVITY and not 2 / 3 < np.median(scales) < 1.5:
        return add_note(
            log,
            f"The torque is {np.median(scales):.2g} times the URDF's gravity torque. A payload or wrong masses may "
            "explain that; if neither does, --torque-scale corrects the torque.",
        )
    return log


def _fit_gravity(log: Log, model: RobotModel) -> _GravityFit | None:
    if log.tau is None or not np.nan_to_num(log.tau).any() or not model.inertial_parameters[:, 0].any():
        return None
    samples = make_samples(log[:: max(1, int(log.rate // _PROBE_RATE_HZ))])
    indices = np.flatnonzero(samples.reliable)
    if len(indices) < _MIN_SAMPLE_COUNT:
        return None
    samples = samples[indices[:: -(-len(indices) // _MAX_SAMPLE_COUNT)]]
    q, qd, qdd, dynamics = samples.q, samples.qd, samples.qdd, BatchDynamics(model)
    gravity = dynamics.compute_gravity_torque(q)
    inertial = dynamics.compute_inverse_dynamics(q, qd, qdd) - gravity
    first_row = BODY_ROW + PARAMETER_COUNT * model.tool_body
    payload = dynamics.compute_regressor(q, 0 * q, 0 * q)[:, first_row : first_row + 4].swapaxes(1, 2)
    columns = np.dstack([samples.tau, gravity, payload])
    columns[:, np.isnan(samples.tau[0])] = 0
    for joint in range(model.joint_count):
        speed = qd[:, joint]
        terms = np.column_stack([np.tanh(speed / _FRICTION_SPEED), speed, qdd[:, joint], inertial[:, joint]])
        columns[:, joint] -= terms @ np.linalg.lstsq(terms, columns[:, joint], rcond=1e-6)[0]
    # Where those terms can imitate most of the gravity torque, as in a motion in one direction, there is no evidence.
    columns[:, _compute_rms(columns[..., 1]) < 0.3 * _compute_rms(gravity)] = 0
    return _GravityFit(columns[..., 0], columns[..., 1], columns[..., 2:])


def _find_wrong_kind(log: Log, model: RobotModel, fit: _GravityFit) -> str | None:
    gravity = _compute_rms(fit.gravity)
    joint = int(gravity.argmax())
    name = model.joint_names[joint]
    follows_gravity = fit.select_joints(_MIN_FRACTION_FOR_SCALE)
    if log.torque == Torque.WITHOUT_GRAVITY:
        has_gravity = follows_gravity & (fit.scales > 1 / _MASS_ERROR_FACTOR)
        bounds = (-_MAX_COMPENSATION_ERROR, _MAX_COMPENSATION_ERROR)
        if has_gravity[joint] and not _is_explained_by_payload(fit, model, has_gravity, bounds):
            return (
                f"its kind of torque is without-gravity, but that of {name} is {fit.scales[joint]:.2g} "
                "times the URDF's gravity torque. A measured torque is --torque with-gravity"
            )
    elif log.torque == Torque.WITH_GRAVITY and gravity[joint] > _MIN_GRAVITY_TORQUE and not follows_gravity[joint]:
        torque = _compute_rms(fit.torque)[joint]
        if torque < _MAX_COMPENSATION_ERROR * gravity[joint]:
            return (
                f"its kind of torque is with-gravity, but {name} has {torque:.2g} N m where the URDF's "
                f"gravity needs {gravity[joint]:.3g}. If the robot adds gravity itself, give --torque without-gravity"
            )
    return None


def _find_wrong_scale(log: Log, model: RobotModel, fit: _GravityFit) -> str | None:
    scales, has_gravity = fit.scales, log.torque == Torque.WITH_GRAVITY
    is_evidence, is_major = fit.select_joints(_MIN_FRACTION_FOR_SIGN), fit.select_joints(_MIN_FRACTION_FOR_SCALE)
    # A torque that may be without gravity can hold a small part of it, of either sign.
    is_reversed = is_evidence & (scales < (0 if has_gravity else -1 / _MASS_ERROR_FACTOR))
    is_misscaled = is_major & ((abs(scales) > _MAX_SCALE) | (has_gravity & (abs(scales) < 1 / _MAX_SCALE)))
    is_wrong = is_reversed | is_misscaled
    bounds = (1 / _MASS_ERROR_FACTOR if has_gravity else -_MAX_COMPENSATION_ERROR, _MASS_ERROR_FACTOR)
    if not is_wrong.any() or _is_explained_by_payload(fit, model, is_wrong, bounds):
        return None

    magnitudes = abs(scales[is_major])
    is_uniform = is_misscaled.any() and magnitudes.max() < 1.5 * magnitudes.min()
    factors = np.where(is_misscaled, 1 / np.maximum(abs(scales), 1e-300), 1.0)
    factors = np.full_like(factors, 1 / np.median(magnitudes)) if is_uniform else factors
    # Joints that bear no gravity cannot be checked. They are taken to be reversed if all the others are.
    is_hint = fit.select_joints(_MIN_FRACTION_FOR_HINT)
    factors *= -1 if (scales[is_hint] < 0).all() else np.where(is_reversed, -1, 1)
    log_factors = np.array([log.torque_scale.get(name, 1.0) for name in log.joints])
    log_factors[find_joints(model.joint_names, log.joints, log.source)] *= factors
    texts = [f"{factor:.2g}" for factor in log_factors]
    value = ",".join(f"{float(text):g}" for text in (texts[:1] if len(set(texts)) == 1 else texts))
    details = ", ".join(f"{scales[joint]:.3g} for {model.joint_names[joint]}" for joint in np.flatnonzero(is_wrong))
    problem = "opposes" if is_reversed.any() else "is out of scale with"
    if abs(scales[is_evidence]).max() < _MAX_COMPENSATION_ERROR:
        alternative = "the robot adds gravity itself, give --torque without-gravity"
    elif is_reversed.any():
        alternative = "the base is mounted otherwise than the URDF says, set robot.gravity in a config"
    else:
        alternative = "the URDF's masses are wrong, correct them"
    return (
        f"its torque {problem} the URDF's gravity torque (their ratio is {details}). "
        f"--torque-scale={value} corrects the torque; if instead {alternative}"
    )


def _is_explained_by_payload(
    fit: _GravityFit, model: RobotModel, joints: NDArray[np.bool_], scale_bounds: tuple[float, float]
) -> bool:
    """Whether a payload, with one factor within `scale_bounds` on the URDF's masses, fits `joints` as well as `fit`.

    The payload is a sum of non-negative point masses around the tool, less up to all of the tool body's own mass.
    """
    from scipy.optimize import lsq_linear

    arm_length = np.linalg.norm([*model.placement_positions[1:], model.tool_position], axis=1).sum()
    points = model.tool_position + _PAYLOAD_REACH * max(arm_length, 0.25) * np.vstack([np.eye(3), -np.eye(3)])
    parameters = np.vstack([-model.inertial_parameters[model.tool_body, :4], np.c_[np.ones(len(points)), points]])
    regressors = np.dstack([fit.gravity, fit.payload_regressors @ parameters.T])
    torque, max_mass = _compute_rms(fit.torque), _MAX_PAYLOAD_FRACTION * model.inertial_parameters[:, 0].sum()
    weights = 1 / np.maximum(torque, _MIN_FRACTION_FOR_SIGN * torque.max()) / np.sqrt(len(fit.torque))
    mass_penalty = np.r_[0, 0, np.full(len(points), 0.01 / max_mass)]  # prefers the lightest of equally good payloads
    solution = lsq_linear(
        np.vstack([(regressors * weights[:, None]).reshape(-1, regressors.shape[2]), mass_penalty]),
        np.append(fit.torque * weights, 0),
        ([scale_bounds[0], *[0] * len(parameters)], [scale_bounds[1], 1, *[np.inf] * len(points)]),
        method="bvls",
    ).x
    residuals, mass = _compute_rms(fit.torque - regressors @ solution), solution[2:].sum()
    # It would be a coincidence for a payload to reproduce the size of the URDF's own gravity torque on every joint.
    if mass > max_mass or _is_near_one(abs(fit.scales[fit.select_joints(_MIN_FRACTION_FOR_HINT)])):
        return bool(np.linalg.norm(residuals * weights) < 0.7 * np.linalg.norm(fit.residuals * weights))
    return bool((residuals < 1.5 * fit.residuals + 0.05 * torque)[joints].all())
