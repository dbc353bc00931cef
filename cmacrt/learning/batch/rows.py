"""The controller's own prediction and online update, run over the rows of a log."""

import numpy as np

from cmacrt.compiler.jit import kernel
from cmacrt.learning.batch.inputs import set_state_inputs
from cmacrt.learning.inputs import Array
from cmacrt.learning.learner import FRAME_SAMPLES, Learner
from cmacrt.learning.replay_buffer import count_due_updates, replay_sample
from cmacrt.learning.rigid_body import Floats
from cmacrt.learning.torque_model import TorqueModel, evaluate_model, predict_torque
from cmacrt.learning.update import commit_sample, update_part


@kernel(inner=True)
def _predict_row(model: TorqueModel, weights: Floats, state: Array, torque: Array) -> None:
    set_state_inputs(model.x, model.scales, state)
    evaluate_model(model, False)
    predict_torque(model, weights, torque)


@kernel
def _predict_rows(learner: Learner, states: Array, out: Array) -> None:
    for row in range(len(states)):
        _predict_row(learner.model, learner.payloads.in_use, states[row], out[row])


def predict_rows(learner: Learner, states: Array) -> Array:
    """Return the torque (rows, joints) of both layers, as a frozen controller computes it."""
    out = np.empty((len(states), states.shape[1] // 3))
    _predict_rows(learner, states, out)
    return out


@kernel
def learn_rows(learner: Learner, states: Array, torque: Array, stride: int, out: Array) -> None:
    """Predict each row into `out`. Then, for every `stride`th, do the updates of one frame of ticks."""
    model, sample, input_count = learner.model, learner.sample, len(learner.model.x)
    weights = learner.payloads.weights[learner.payloads.current]
    for row in range(len(states)):
        _predict_row(model, weights, states[row], out[row])
        if row % stride:
            continue
        for index in range(input_count):
            sample[index] = model.x[index]
        for joint in range(out.shape[1]):
            sample[input_count + joint] = torque[row, joint]
            sample[input_count + out.shape[1] + joint] = torque[row, joint] - out[row, joint]
        commit_sample(learner, sample)
        for part in range(2 * learner.stride * learner.is_updating):
            update_part(learner, part)
        for _tick in range(FRAME_SAMPLES * learner.stride):
            for _ in range(count_due_updates(learner.replay)):
                replay_sample(learner.replay, model, weights)
