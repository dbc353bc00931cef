"""Experience replay for the tiles. Consecutive samples are nearly equal, and alone would overwrite earlier ones."""

import numpy as np

from cmacrt.compiler import vectors as v
from cmacrt.compiler.arena import Block, Fixed, Matrix, Plan, Vector
from cmacrt.compiler.jit import kernel
from cmacrt.config import Config
from cmacrt.learning.inputs import Array
from cmacrt.learning.rigid_body import Floats
from cmacrt.learning.torque_model import TorqueModel, train_tiles
from cmacrt.memory.layered import decay_rows

_UPDATES_PER_SECOND = 1000
_MAX_UPDATES_PER_TICK = 16
_UPDATES_PER_SAMPLE = 24  # More would only fit the samples' noise.
_MAX_CREDIT = 1500
_RIGID_RATE, _MODEL_FREE_RATE = 0.06, 0.1  # Slower tiles leave more to a linear model that generalizes.
# Tiles that cancel each other at the samples would grow without bound, and they do not quite cancel elsewhere.
_DECAY = 2e-4  # per update, relative to the rate
_DECAY_INTERVAL = 64  # updates, on average


class ReplayBuffer(Block):
    updates_per_tick: Fixed[int]
    rate: Fixed[float]
    written_count: int
    valid_count: int  # The newest so many samples belong to the present payload.
    credit: int  # updates that new samples have earned
    pending_weight: float  # of the samples since the last that was kept
    rng_state: int
    next_index: int
    torque: Fixed[Vector[np.float64]]  # scratch
    prediction: Fixed[Vector[np.float64]]  # scratch
    samples: Matrix[np.float32]  # ring buffer (samples, 5 × joints): x, then the torque


def plan_replay_buffer(config: Config, is_rigid: bool) -> Plan[ReplayBuffer]:
    joint_count, controller = len(config.robot.joints), config.controller
    return ReplayBuffer.plan(
        updates_per_tick=min(max(1, round(_UPDATES_PER_SECOND / controller.rate_hz)), _MAX_UPDATES_PER_TICK),
        rate=min(1.0, (_RIGID_RATE if is_rigid else _MODEL_FREE_RATE) * controller.learning_rate),
        torque=joint_count,
        prediction=joint_count,
        samples=(config.memory.samples, 5 * joint_count),
    )


@kernel(inline=True)
def load_sample(sample: Floats, x: Array, torque: Array) -> None:
    for k in range(len(x)):
        x[k] = sample[k]
    for joint in range(len(torque)):
        torque[joint] = sample[len(x) + joint]


@kernel(inline=True)
def add_sample(buffer: ReplayBuffer, sample: Floats, weight: float) -> None:
    """Keep a fraction `weight` of the samples, so that the tiles do not fit the noise of slow motion."""
    buffer.pending_weight = min(max(buffer.pending_weight, 0.0), 1.0) + weight
    if buffer.pending_weight < 1:
        return
    buffer.pending_weight -= 1
    index = buffer.written_count % len(buffer.samples)
    for k in range(buffer.samples.shape[1]):
        buffer.samples[index, k] = sample[k]
    if buffer.valid_count <= 0:
        buffer.next_index = index
    buffer.written_count += 1
    buffer.valid_count = min(buffer.valid_count + 1, len(buffer.samples))
    buffer.credit = min(buffer.credit + _UPDATES_PER_SAMPLE, _MAX_CREDIT)


@kernel(inline=True)
def count_due_updates(buffer: ReplayBuffer) -> int:
    return min(buffer.updates_per_tick, max(0, buffer.credit)) if buffer.valid_count > 0 else 0


@kernel(inline=True)
def _draw_index(buffer: ReplayBuffer) -> int:
    state = np.uint64(buffer.rng_state) * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    buffer.rng_state = np.int64(state)  # type: ignore[assignment]
    uniform = np.float64(state >> np.uint64(40)) * 2.0**-24
    return (buffer.written_count - 1 - int(uniform * buffer.valid_count)) % len(buffer.samples)


@kernel(inner=True)
def replay_sample(buffer: ReplayBuffer, model: TorqueModel, weights: Floats) -> None:
    """Train the tiles on one past sample."""
    index, row_length = buffer.next_index % len(buffer.samples), buffer.samples.shape[1]
    buffer.next_index = _draw_index(buffer)
    buffer.credit -= 1
    for offset in range(0, row_length + 15, 16):
        v.prefetch(buffer.samples, buffer.next_index * row_length + offset)
    load_sample(buffer.samples[index], model.x, buffer.torque)
    train_tiles(model, weights, buffer.torque, buffer.rate, buffer.prediction)
    if (buffer.rng_state >> 32) % _DECAY_INTERVAL == 0:
        decay_rows(model.memory, model.rows, _DECAY * _DECAY_INTERVAL * buffer.rate)
