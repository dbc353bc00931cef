"""The learner's state: its models, statistics and sample buffers, and how they restart."""

import numpy as np

from cmacrt.compiler import vectors as v
from cmacrt.compiler.arena import Block, Fixed, Plan, Vector
from cmacrt.compiler.jit import kernel
from cmacrt.compiler.numerics import TINY
from cmacrt.config import Config
from cmacrt.config.memory import DEFAULT_TERMS
from cmacrt.learning import rigid_fit
from cmacrt.learning.coverage import (
    Coverage,
    plan_coverage,
)
from cmacrt.learning.fourier_fit import FourierFit, plan_fourier_fit
from cmacrt.learning.inputs import (
    SIGN,
    compute_friction_prior,
    compute_torque_scales,
    get_sample_period,
    get_sample_stride,
)
from cmacrt.learning.payload_models import SLOT_COUNT, PayloadModels, add_slot, plan_payload_models
from cmacrt.learning.replay_buffer import ReplayBuffer, plan_replay_buffer
from cmacrt.learning.rigid_fit import RigidFit, pad_parameters, plan_rigid_fit
from cmacrt.learning.rigid_prior import make_prior
from cmacrt.learning.sample_queue import SampleQueue, plan_sample_queue
from cmacrt.learning.torque_model import (
    TorqueModel,
    plan_torque_model,
    predict_linear,
)
from cmacrt.memory.features import GROUP
from cmacrt.model.robot_model import RobotModel

FRAME_SAMPLES = 3
# A sample is these blocks of one value per joint, after those of x.
TORQUE_BLOCK, RESIDUAL_BLOCK, STUCK_BLOCK, _BLOCK_COUNT = range(SIGN + 1, SIGN + 5)
MAX_TORQUE_RATE = 2.0  # rad/s of deflection: how fast learning may change the command
STARTUP_S = 0.25  # of experience, in which a new model takes up the arm's weight
# The first updates take up the arm's weight, so they may change the command faster.
_STARTUP_UPDATES, _STARTUP_RATE_FACTOR = 25, 5.0
INITIAL_RESIDUAL = 0.2  # of the friction's prior


class Learner(Block):
    """Vectors are (joints,), in N m or N or their squares, unless stated."""

    stride: Fixed[int]  # ticks per filtered sample
    frame_time: Fixed[float]  # s
    learning_rate: Fixed[float]
    frame_tick: int
    frame_count: int
    update_count: int
    is_updating: int
    is_computing_variance: int
    has_zero_prior: int  # The rigid-body layer learns what a feedforward leaves, and not the arm's own parameters.
    is_easing: int  # The weights in use differ from the fitted ones.
    has_sample: int  # `sample` is valid, for `model_variance`
    is_sample_learnable: int  # and it is to be queued
    experience: float  # s of committed samples
    friction_prior: Fixed[Vector[np.float64]]
    max_friction: Fixed[Vector[np.float64]]
    max_tile_excess: Fixed[Vector[np.float64]]  # how far the tiles' bound may pass twice the friction
    max_steps: Fixed[Vector[np.float64]]  # per tick
    torque: Fixed[Vector[np.float64]]  # scratch
    prediction: Fixed[Vector[np.float64]]  # scratch
    friction: Vector[np.float64]  # Coulomb friction, with a margin while little has been learned
    residual_variance: Vector[np.float64]  # of the smoothed residual of both layers
    lowest_variance: Vector[np.float64]  # the least `residual_variance` since the linear model has settled
    linear_variance: Vector[np.float64]  # of what the linear model leaves
    torque_variance: Vector[np.float64]  # the torque's mean square
    model_variance: Vector[np.float64]  # of the linear model's prediction at the newest sample
    sample: Vector[np.float32]  # x, the torque, the smoothed residual, and how surely each joint is stuck
    coverage: Coverage
    payloads: PayloadModels
    queue: SampleQueue
    rigid_fit: RigidFit
    fourier_fit: FourierFit
    replay: ReplayBuffer
    model: TorqueModel


def plan_learner(config: Config, basis: Config, robot_model: RobotModel | None) -> Plan[Learner]:
    """`basis` is the config that the memory was first made for, and `robot_model` that config's."""
    model, joint_count = plan_torque_model(basis, robot_model), len(config.robot.joints)
    stride, frame_time = get_sample_stride(config), FRAME_SAMPLES * get_sample_period(config)
    variances, friction = model.values["feature_map"].values["variances"], compute_friction_prior(config)
    max_effort, rate = np.array(config.robot.max_effort), config.controller.learning_rate
    priors, weights, slot_count = None, np.zeros((joint_count, len(variances))), SLOT_COUNT
    if basis.memory.rigid_body and robot_model:
        compensated = basis.robot.gravity_compensated if "gravity_compensated" in basis.robot.model_fields_set else None
        priors = make_prior(basis, robot_model, compensated), make_prior(basis, robot_model, compensated, wide=True)
        weights, slot_count = pad_parameters(priors[0].mean)[None], 1
    # With fewer features than the default, the tiles have to carry a part of the rigid-body torque.
    has_few_features = not priors and basis.memory.terms < DEFAULT_TERMS
    max_tile_excess = max_effort if has_few_features else 2 * friction
    return Learner.plan(
        stride=stride,
        frame_time=frame_time,
        learning_rate=rate,
        friction_prior=friction,
        max_friction=np.minimum(4 * friction, 0.1 * max_effort),
        max_tile_excess=max_tile_excess,
        max_steps=MAX_TORQUE_RATE
        / config.controller.rate_hz
        * np.minimum(compute_torque_scales(config), 5 * max_effort),
        torque=joint_count,
        prediction=joint_count,
        friction=friction,
        residual_variance=(INITIAL_RESIDUAL * friction) ** 2,
        lowest_variance=(INITIAL_RESIDUAL * friction) ** 2,
        linear_variance=(0.3 * friction) ** 2,
        torque_variance=(0.2 * max_effort) ** 2,
        model_variance=max_effort**2,
        sample=_BLOCK_COUNT * joint_count,
        coverage=plan_coverage(joint_count),
        payloads=plan_payload_models(weights, slot_count),
        queue=plan_sample_queue(_BLOCK_COUNT * joint_count),
        rigid_fit=plan_rigid_fit(priors, joint_count, model.values["rigid_body"].values["regressor"][1]),
        fourier_fit=plan_fourier_fit(variances, joint_count, slot_count, 2 * stride, rate * frame_time),
        replay=plan_replay_buffer(config, priors is not None),
        model=model,
    )


@kernel(inner=True)
def ease_weights(learner: Learner) -> None:
    """Move the weights in use towards the fitted ones, so slowly that the torque just evaluated does not jump."""
    fitted, in_use = learner.payloads.weights[learner.payloads.current], learner.payloads.in_use
    predict_linear(learner.model, fitted, learner.torque)
    predict_linear(learner.model, in_use, learner.prediction)
    fraction, factor = 1.0, _STARTUP_RATE_FACTOR if learner.update_count < _STARTUP_UPDATES else 1.0
    for joint in range(len(learner.torque)):
        fraction = min(
            fraction,
            factor * learner.max_steps[joint] / (abs(learner.torque[joint] - learner.prediction[joint]) + TINY),
        )
    for offset in range(0, in_use.size, GROUP):
        weights = v.load(in_use, offset, GROUP)
        v.store(in_use, offset, v.fma(v.load(fitted, offset, GROUP) - weights, fraction, weights))
    learner.is_easing = fraction < 1


@kernel(inner=True)
def forget_samples(learner: Learner) -> None:
    """After a change of the arm: earlier samples no longer hold."""
    learner.replay.valid_count, learner.replay.credit, learner.is_easing = 0, 0, 1
    # An interrupted update still leaves a valid covariance.
    learner.is_updating = learner.is_computing_variance = learner.is_sample_learnable = 0


@kernel(inner=True)
def restart_linear_model(learner: Learner, is_new_payload: bool) -> None:
    """Continue from the present weights with a wide covariance."""
    forget_samples(learner)
    if learner.model.is_rigid:
        rigid_fit.widen_covariance(learner.rigid_fit, learner.payloads.weights[learner.payloads.current])
    elif is_new_payload:
        add_slot(learner.payloads)
    else:
        learner.payloads.needs_reset[learner.payloads.current] = 1
    learner.experience = 0.0
    for joint in range(len(learner.torque)):
        learner.model_variance[joint] += learner.torque_variance[joint]


@kernel(inner=True)
def discard_prior_mean(learner: Learner) -> None:
    """Start the rigid-body layer from zero torque, because the caller's feedforward may hold all of the URDF's."""
    if learner.model.is_rigid:
        weights, learner.has_zero_prior = learner.payloads.weights[learner.payloads.current], 1
        for parameter in range(weights.shape[1]):
            weights[0, parameter] = learner.payloads.in_use[0, parameter] = 0
        rigid_fit.widen_covariance(learner.rigid_fit, weights)
