"""Identify a URDF's inertial parameters and friction, from logs or from a trained controller."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cmacrt.control.saving import load_state
from cmacrt.errors import InputError
from cmacrt.files import PathLike, replace_atomically
from cmacrt.learning.batch.identification import Estimate, IdentifiedModel, compute_torque_metric, identify_model
from cmacrt.learning.batch.rigid_fit import fit_rigid_body, predict_rigid_body
from cmacrt.learning.posterior import FilterSnapshot
from cmacrt.learning.rigid_prior import GRAVITY, make_prior
from cmacrt.logs.log import Log
from cmacrt.logs.samples import make_training_samples
from cmacrt.memory.offline.tuning import compute_rms
from cmacrt.model.batch import BatchDynamics
from cmacrt.model.read import read_urdf
from cmacrt.model.reduction import build_model
from cmacrt.model.robot_model import RobotModel
from cmacrt.model.urdf import Urdf
from cmacrt.model.urdf_writer import update_urdf
from cmacrt.workflows.datasets import (
    DEFAULT_MAX_ROWS,
    RobotDescription,
    check_logs,
    require_torque,
    select_training_rows,
)
from cmacrt.workflows.layered import IS_GRAVITY_COMPENSATED

_MAX_INCONSISTENCY = 10.0  # standard deviations
_KINEMATIC_FIELDS = "parents", "placement_rotations", "placement_positions", "axes", "multipliers", "offsets"


@dataclass(frozen=True)
class TorqueErrors:
    """RMS errors on the fitted rows, in N m."""

    nominal_urdf: float  # inverse dynamics with the URDF's friction and damping
    identified_urdf: float
    all_parameters: float  # with the parameters that a URDF cannot hold


@dataclass(frozen=True)
class Identification:
    model: RobotModel
    estimates: list[Estimate]
    notes: tuple[str, ...]
    out: PathLike | None
    rms_errors: TorqueErrors | None = None  # only for logs


def identify_from_logs(logs: Sequence[Log], robot: RobotDescription, out: PathLike | None = None) -> Identification:
    """Fit the rigid-body layer to every row of `logs`, and write the identified URDF to `out`."""
    urdf, model = _read_model_file(robot), robot.load_model(logs[0])
    if model is None:
        raise InputError(f"{urdf.path} gives no moving link a mass: identify needs a model with <inertial> elements")
    samples = make_training_samples(logs, model.joint_names)
    require_torque(samples)
    notes = (*robot.list_notes(model), *samples.notes, *check_logs(logs, model))
    config, is_compensated = robot.derive_config(samples, model), IS_GRAVITY_COMPENSATED.get(samples.torque)
    prior, (states, torque) = make_prior(config, model, is_compensated), select_training_rows(samples, DEFAULT_MAX_ROWS)
    solution = fit_rigid_body(config, model, prior, states, torque)
    identified = identify_model(model, solution.prior, solution.posterior, is_compensated)
    if solution.contradicts_links:
        notes += ("The log contradicts the URDF's link parameters, so their prior was widened.",)

    q, qd, qdd = np.hsplit(states, 3)
    compensation = BatchDynamics(model).compute_gravity_torque(q) * identified.parameters[GRAVITY].any()
    urdf_predictions = (
        BatchDynamics(each).compute_inverse_dynamics(q, qd, qdd) + each.damping * qd + each.friction * np.sign(qd)
        for each in (model, identified.model)
    )
    errors = [compute_rms(predicted - compensation - torque) for predicted in urdf_predictions]
    errors.append(compute_rms(predict_rigid_body(config, model, identified.parameters, states) - torque))
    return replace(_finish_identification(identified, urdf, notes, out), rms_errors=TorqueErrors(*errors))


def identify_from_controller(path: PathLike, robot: RobotDescription, out: PathLike | None = None) -> Identification:
    """Take the estimate of a saved controller's rigid-body layer, and write the identified URDF to `out`."""
    state, config, origin = load_state(path)
    if not (origin.model and config.memory.rigid_body):
        raise InputError(f"{path} is model-free, so it holds no link parameters: identify a log of the arm instead")
    urdf, saved = _read_model_file(robot), origin.model
    model = build_model(urdf, saved.joint_names, saved.tool_frame, saved.gravity.tolist())
    if model.body_joint_names != saved.body_joint_names or not all(
        np.allclose(getattr(model, name), getattr(saved, name), atol=1e-6)
        for name in (*_KINEMATIC_FIELDS, "tool_rotation", "tool_position")
    ):
        raise InputError(f"{urdf.path} has other kinematics than the model with which {path} was trained")
    if not state.learner.experience:
        raise InputError(f"{path} has learned nothing yet: run it, or `cmacrt calibrate`, first")
    if state.learner.has_zero_prior:
        raise InputError(f"{path} has learned only what a feedforward torque left: identify a recording of it instead")
    prior = make_prior(origin.basis, saved, None, wide=bool(state.learner.rigid_fit.is_wide))
    # A controller keeps its covariance wide for changes of payload. That must not loosen the torque that is written.
    posterior = FilterSnapshot(state.learner).compute_posterior()
    metric = compute_torque_metric(origin.basis, saved, posterior.mean)
    return _finish_identification(identify_model(model, prior, posterior, None, metric), urdf, (), out)


def _read_model_file(robot: RobotDescription) -> Urdf:
    if robot.urdf:
        return read_urdf(robot.urdf)
    if not (robot.config and robot.config.robot.urdf):
        raise InputError("identify needs the arm's model: give --urdf FILE, or a --config with robot.urdf")
    return robot.config.robot.read_urdf()


def _finish_identification(
    identified: IdentifiedModel, urdf: Urdf, notes: tuple[str, ...], out: PathLike | None
) -> Identification:
    if identified.inconsistency > _MAX_INCONSISTENCY:
        notes += (
            f"The best fit is {identified.inconsistency:.0f} standard deviations from any physical robot, so distrust "
            "these values. Check the torque's scale, and that it includes any feedforward.",
        )
    if out:
        content = update_urdf(urdf, identified.model)
        with replace_atomically(out) as temporary:
            temporary.write_bytes(content)
    return Identification(identified.model, identified.estimates, notes, out)
