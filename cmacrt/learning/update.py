"""The online update, spread evenly over ticks.

A frame is three filtered samples long. It queues one sample and commits one that has waited long enough. Two thirds
of its ticks update the linear model for the committed sample, and the last third computes the predictive variance at
the newest sample, for the contact detector.
"""

import math

import numpy as np

from cmacrt.compiler.jit import kernel
from cmacrt.compiler.numerics import TINY, update_average
from cmacrt.estimation.contact import COMMIT_DELAY_S
from cmacrt.learning import fourier_fit, rigid_fit
from cmacrt.learning.coverage import (
    CORRELATION_TIME_S,
    get_sample_weight,
    has_reversed,
    update_coverage,
)
from cmacrt.learning.fourier import FIRST_SIGN
from cmacrt.learning.inputs import (
    POSITION,
    SIGN,
    VELOCITY,
)
from cmacrt.learning.learner import (
    FRAME_SAMPLES,
    INITIAL_RESIDUAL,
    RESIDUAL_BLOCK,
    STARTUP_S,
    STUCK_BLOCK,
    Learner,
    restart_linear_model,
)
from cmacrt.learning.payload_models import copy_weights
from cmacrt.learning.replay_buffer import add_sample, load_sample
from cmacrt.learning.rigid_body import Floats, JointTerm, set_load_weights
from cmacrt.learning.sample_queue import approve_samples, pop_sample, push_sample
from cmacrt.learning.torque_model import (
    evaluate_model,
    evaluate_regressors,
    get_tile_torque,
    predict_linear,
)
from cmacrt.memory.least_squares import begin_update

_STARTUP_DELAY_RATIO = 0.25  # of the time learned so far: the commit delay of a new controller
_TILE_STARTUP_S = 0.4  # of experience. Until then the residual is mostly the linear model's error.
_STATISTICS_TIME_S = 2.0
_MAX_VARIANCE_GROWTH = 9.0
_STUCK_DEVIATION = 3.0  # times the friction, which a joint that has not slid yet may well exceed
_IDLE_JOINT_WEIGHT = 0.02  # of any experience: how much it tells of the friction of a joint that has not moved
_FORGETTING_FRAMES = 32
_PRIOR_RENEWAL = 4.0  # times what is forgotten: hours of one motion are worth less to another than their length says
_NEW_PAYLOAD_PRIOR = 0.3  # the variance of a change of payload, relative to that of the whole arm
_FROZEN_VARIANCE_FRAMES = 4
MEMORY_TIME_S = 1200.0  # of motion: the time constant of forgetting


@kernel(inline=True)
def _get_coulomb_friction(learner: Learner, joint: int) -> float:
    weights, body = learner.payloads.weights[learner.payloads.current], learner.model.rigid_body
    if not learner.model.is_rigid:
        return np.float64(weights[joint, FIRST_SIGN + joint])
    row, joint_count = body.joint_row + joint, len(learner.torque)
    load_friction = weights[0, row + JointTerm.LOAD_FRICTION.value * joint_count] * abs(body.loads[joint])
    return np.float64(weights[0, row + JointTerm.COULOMB_FRICTION.value * joint_count] + load_friction)


@kernel(inline=True)
def _update_statistics(learner: Learner, sample: Floats) -> float:
    """Update the variances, the friction and the tiles' bounds, and return the largest weight of any joint.

    `prediction` is the linear model's at the sample.
    """
    joint_count, model, coverage, max_weight = len(learner.torque), learner.model, learner.coverage, 0.0
    learner.experience += learner.frame_time
    gain = learner.frame_time / min(_STATISTICS_TIME_S, 0.5 * learner.experience + 0.5)  # The first errors fade soon.
    for joint in range(joint_count):
        torque, prior = learner.torque[joint], learner.friction_prior[joint]
        speed = (
            abs(model.x[VELOCITY * joint_count + joint]) * model.scales[POSITION, joint] / model.scales[VELOCITY, joint]
        )
        direction = model.x[SIGN * joint_count + joint] * (1 - sample[STUCK_BLOCK * joint_count + joint])
        update_coverage(coverage, joint, speed, direction, learner.frame_time)
        weight = get_sample_weight(coverage, joint)
        max_weight = max(max_weight, weight)
        # Each square is clipped, so that an outlier or an error that is about to be learned counts for little.
        variance, floor = learner.residual_variance[joint], (0.02 * prior) ** 2
        square = min(np.float64(sample[RESIDUAL_BLOCK * joint_count + joint]) ** 2, 9 * variance)
        learner.residual_variance[joint] = update_average(variance, square + 0.1 * floor, gain)
        variance = learner.linear_variance[joint]
        square = min((torque - learner.prediction[joint]) ** 2, 9 * variance)
        learner.linear_variance[joint] = variance = update_average(variance, square + 0.1 * floor, gain * weight)
        learner.torque_variance[joint] = update_average(learner.torque_variance[joint], torque**2, gain)
        # Friction is told apart from an offset only once the joint has moved both ways.
        times = coverage.direction_times
        seen_time = 2 * min(times[0, joint], times[1, joint]) + _IDLE_JOINT_WEIGHT * learner.experience
        friction = abs(_get_coulomb_friction(learner, joint)) + prior / (1 + seen_time) ** 2
        learner.friction[joint] = friction = min(friction, learner.max_friction[joint])
        bound = 2 * friction + min(4 * math.sqrt(variance), learner.max_tile_excess[joint])
        model.tile_bounds[joint] = update_average(model.tile_bounds[joint], bound, gain)
    return max_weight


@kernel(inline=True)
def _detect_degraded_fit(learner: Learner) -> bool:
    """Return whether the arm has changed by too little for the gate, so that old samples outweigh new ones."""
    has_grown, is_settled = False, learner.experience > _STATISTICS_TIME_S
    for joint in range(len(learner.torque)):
        variance, floor = learner.residual_variance[joint], (INITIAL_RESIDUAL * learner.friction_prior[joint]) ** 2
        lowest = min(learner.lowest_variance[joint], variance) if is_settled else variance
        learner.lowest_variance[joint] = lowest = max(lowest, floor)
        has_grown |= variance > _MAX_VARIANCE_GROWTH * (lowest + learner.model_variance[joint])
    return has_grown


@kernel(inline=True)
def _contradicts_urdf(learner: Learner) -> bool:
    """Whether the rigid-body layer leaves more torque than friction and ripple could account for."""
    is_large = False
    for joint in range(len(learner.torque)):
        is_large |= learner.linear_variance[joint] > learner.friction_prior[joint] ** 2 + learner.friction[joint] ** 2
    return is_large and learner.experience > _TILE_STARTUP_S


@kernel(inner=True)
def commit_sample(learner: Learner, sample: Floats) -> None:
    """Add a sample to the replay buffer, and begin the linear model's update for it."""
    model, weights, joint_count = learner.model, learner.payloads.weights[learner.payloads.current], len(learner.torque)
    load_sample(sample, model.x, learner.torque)
    evaluate_model(model, False)
    predict_linear(model, weights, learner.prediction)
    weight = _update_statistics(learner, sample)
    if learner.experience > _TILE_STARTUP_S:
        add_sample(learner.replay, sample, weight)
    learner.is_updating, learner.update_count = learner.learning_rate > 0, learner.update_count + 1
    if model.is_rigid:
        fit = learner.rigid_fit
        copy_weights(model.rigid_body.regressor, fit.regressor)
        if not learner.has_zero_prior:
            set_load_weights(model.rigid_body, weights[0])
        if not fit.is_wide and _contradicts_urdf(learner):
            rigid_fit.widen_covariance(fit, weights)
        copy_weights(weights, fit.estimate)
        inflation = max(1.0, CORRELATION_TIME_S / learner.frame_time) / (learner.learning_rate + TINY)
        for joint in range(joint_count):
            # A joint that sticks, or is about to, holds any torque up to its friction.
            sign, stuck = model.x[SIGN * joint_count + joint], sample[STUCK_BLOCK * joint_count + joint]
            stiction = learner.friction[joint] * max(_STUCK_DEVIATION * stuck, 1 - abs(sign))
            variance = learner.residual_variance[joint] + learner.linear_variance[joint] + stiction**2 / 3
            fit.torque[joint] = learner.torque[joint] - get_tile_torque(model, joint)
            fit.noise_variances[joint] = inflation * variance / get_sample_weight(learner.coverage, joint) + TINY
    elif learner.update_count % _FORGETTING_FRAMES:
        begin_update(learner.fourier_fit.update, model.features)
        learner.fourier_fit.update.spread = 1 / weight
        for joint in range(joint_count):
            error = learner.torque[joint] - learner.prediction[joint] - get_tile_torque(model, joint)
            learner.fourier_fit.errors[joint] = error
    else:
        # Forgetting wears the prior away too. Without it, weights that one motion does not tell apart grow for ever.
        size, step_index = len(model.features), learner.update_count // _FORGETTING_FRAMES
        fraction = _PRIOR_RENEWAL * size * _FORGETTING_FRAMES * learner.frame_time / MEMORY_TIME_S
        fourier_fit.begin_prior_sample(learner.fourier_fit, weights, step_index % size, fraction)


@kernel(inner=True)
def update_part(learner: Learner, part: int) -> None:
    """Do one of the 2 × `stride` parts of the update that `commit_sample` began."""
    weights, part_count, forgetting = (
        learner.payloads.weights[learner.payloads.current],
        2 * learner.stride,
        learner.frame_time / MEMORY_TIME_S,
    )
    if learner.model.is_rigid:
        fit, joint_count = learner.rigid_fit, len(learner.torque)
        row_count = joint_count + 1  # The extra row, in the tick of the commit, is for forgetting.
        for row in range(part * row_count // part_count, (part + 1) * row_count // part_count):
            if row:
                rigid_fit.update_joint(fit, fit.estimate, row - 1)
            elif learner.update_count % _FORGETTING_FRAMES == 0:
                step_index = learner.update_count // _FORGETTING_FRAMES
                rigid_fit.apply_forgetting(fit, fit.estimate, step_index, _FORGETTING_FRAMES * forgetting)
        if part == part_count - 1:  # Until every joint has been taken, the others' torques may be far off.
            copy_weights(fit.estimate, weights)
            learner.is_easing = 1
        return
    payloads, slot = learner.payloads, learner.payloads.current
    if payloads.needs_reset[slot]:
        fraction = _NEW_PAYLOAD_PRIOR if payloads.ids[slot] > 1 else 1.0
        fourier_fit.reset_covariance_part(learner.fourier_fit, slot, part, fraction)
    fourier_fit.update_covariance_part(learner.fourier_fit, slot, part, 1 + forgetting)
    if part == part_count - 1:
        fourier_fit.finish_update(learner.fourier_fit, slot, weights, 1 + forgetting)
        for joint in range(len(learner.torque)):
            if not has_reversed(learner.coverage, joint):  # Until then the arm's weight can pass for negative friction.
                fourier_fit.remove_negative_friction(learner.fourier_fit, slot, weights, joint)
        payloads.needs_reset[slot], learner.is_easing = 0, 1


@kernel(inline=True)
def _compute_variance_part(learner: Learner, part: int) -> None:
    """Do one of the `stride` parts of computing `model_variance`."""
    model, joint_count, slot = learner.model, len(learner.torque), learner.payloads.current
    if part == 0:
        load_sample(learner.sample, model.x, learner.torque)
        evaluate_regressors(model)
    if model.is_rigid:
        if part == 0:
            copy_weights(model.rigid_body.regressor, learner.rigid_fit.regressor)
        for joint in range(part * joint_count // learner.stride, (part + 1) * joint_count // learner.stride):
            learner.model_variance[joint] = rigid_fit.compute_joint_variance(learner.rigid_fit, joint)
        return
    if part == 0:
        begin_update(learner.fourier_fit.update, model.features)
    fourier_fit.add_variance_parts(learner.fourier_fit, slot, 2 * part, 2 * part + 2)
    if part == learner.stride - 1:
        fourier_fit.get_relative_variances(learner.fourier_fit, slot, learner.model_variance)
        for joint in range(joint_count):
            learner.model_variance[joint] *= learner.torque_variance[joint]


@kernel(inline=True)
def get_sample_time(learner: Learner) -> float:
    """Return the time in s of the newest queued sample."""
    return learner.frame_count * learner.frame_time


@kernel(inner=True)
def advance_learner(learner: Learner, is_learning: bool, commit_delay: float) -> None:
    """Do one tick's share of a frame. Queued samples are committed once they are `commit_delay` s old."""
    tick, update_ticks = learner.frame_tick % (FRAME_SAMPLES * learner.stride), 2 * learner.stride
    learner.frame_tick = tick + 1
    if tick == 0:
        learner.frame_count, learner.is_updating = learner.frame_count + 1, 0
        time = get_sample_time(learner)
        if is_learning and learner.is_sample_learnable:
            push_sample(learner.queue, learner.sample, time)
        learner.is_sample_learnable = 0
        if commit_delay <= COMMIT_DELAY_S:  # A model that has seen little is corrected sooner: until then the arm sags.
            commit_delay = min(commit_delay, _STARTUP_DELAY_RATIO * learner.update_count * learner.frame_time)
        if is_learning and approve_samples(learner.queue, time - commit_delay):
            if _detect_degraded_fit(learner):
                restart_linear_model(learner, True)
                learner.experience = STARTUP_S  # The arm is not falling, so the contact detector stays in force.
            commit_sample(learner, learner.queue.samples[pop_sample(learner.queue, commit_delay < COMMIT_DELAY_S)])
    if tick < update_ticks:
        learner.is_updating &= is_learning
        if learner.is_updating:
            update_part(learner, tick)
        return
    if tick == update_ticks:
        is_due = is_learning or learner.frame_count % _FROZEN_VARIANCE_FRAMES == 0
        learner.is_computing_variance = (
            is_due and learner.has_sample and not learner.payloads.needs_reset[learner.payloads.current]
        )
    if learner.is_computing_variance:
        _compute_variance_part(learner, tick - update_ticks)
