"""The closed loop of a control law, an arm and a motion, and the baseline laws."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from cmacrt.config import Config
from cmacrt.errors import CmacrtError, Fault
from cmacrt.model.batch import BatchDynamics
from cmacrt.sim.chunk import CHUNK_TICKS, Chunk, describe_divergence
from cmacrt.sim.curves import Array
from cmacrt.sim.motions import Motion

if TYPE_CHECKING:  # Runs on a real robot use this module without pybullet.
    from cmacrt.sim.arm import Arm

type Law = Callable[[Array, Array, Array, Array, Array], Array]  # q, qd, q_ref, qd_ref, qdd_ref -> torque

_REFERENCE_BLOCK_TICKS = 125  # evaluated at once: a whole chunk would make a paced loop miss a deadline


class Diverged(CmacrtError):
    """The run cannot continue; the message gives the time and the cause."""


class _ChunkRecorder:
    """A robot that forwards to an arm, and stores each tick of a chunk."""

    def __init__(self, arm: Arm, start: int, stop: int) -> None:
        self.read, self.stop, self._arm, self._start, self._row = arm.read, arm.stop, arm, start, 0
        tick_count, joint_count = stop - start, arm.state.shape[1]
        self._references, self._states = np.empty((tick_count, 3, joint_count)), np.empty((tick_count, 2, joint_count))
        self._commands, self._forces = np.empty((tick_count, joint_count)), np.zeros(tick_count)

    def generate_references(self, motion: Motion) -> Iterator[tuple[Array, ...]]:
        for offset in range(0, len(self._references), _REFERENCE_BLOCK_TICKS):
            block = self._references[offset : offset + _REFERENCE_BLOCK_TICKS]
            block[:] = motion.between(self._start + offset, self._start + offset + len(block))
            yield from zip(*block.swapaxes(0, 1), strict=True)

    def write(self, tau: Array) -> None:
        arm, row = self._arm, self._row
        self._states[row], self._commands[row] = arm.state, tau
        self._row += 1
        arm.write(tau)
        if arm.wall:
            self._forces[row] = arm.wall.force()

    def get_chunk(self) -> Chunk:
        signals = self._references, self._states, self._commands, self._forces
        return Chunk(self._start, *(signal[: self._row] for signal in signals))


def drive_unpaced(robot: _ChunkRecorder, law: Law, references: Iterable[tuple[Array, ...]]) -> None:
    read, write = robot.read, robot.write
    for q_ref, qd_ref, qdd_ref in references:
        q, qd = read()
        write(law(q, qd, q_ref, qd_ref, qdd_ref))


def follow_motion(
    arm: Arm, law: Law, motion: Motion, *, place: bool = True, drive: Callable[..., None] = drive_unpaced
) -> Iterator[Chunk]:
    """Run the loop, from the motion's first state if `place`. Raises Diverged after the last chunk that ran."""
    if place:
        arm.place(*motion.between(0, 1)[0, :2])
    for start, stop in motion.spans(CHUNK_TICKS):
        recorder, cause = _ChunkRecorder(arm, start, stop), None
        try:
            drive(recorder, law, recorder.generate_references(motion))
        except Fault as fault:
            cause = f"the controller raised a fault: {fault}"
        chunk = recorder.get_chunk()
        if chunk.stop > start:
            yield chunk
            cause = describe_divergence(arm.config, chunk) or cause
        if cause:
            arm.stop()
            raise Diverged(f"stopped at {chunk.stop / motion.rate_hz:.3f} s: {cause}")


def make_pd_law(config: Config) -> Law:
    """Return the config's joint gains alone."""
    kp, kd = np.array(config.controller.kp), np.array(config.controller.kd)
    return lambda q, qd, q_ref, qd_ref, qdd_ref: kp * (q_ref - q) + kd * (qd_ref - qd)


def make_computed_torque_law(config: Config) -> Law | None:
    """Return PD plus the inverse dynamics of `robot.urdf` along the reference, or None if it gives no masses."""
    model = config.robot.load_model()
    if model is None or not model.has_inertials:
        return None
    dynamics = BatchDynamics(replace(model, gravity=np.zeros(3)) if config.robot.gravity_compensated else model)
    compute_feedback = make_pd_law(config)

    def compute_torque(q: Array, qd: Array, *reference: Array) -> Array:
        return compute_feedback(q, qd, *reference) + dynamics.compute_inverse_dynamics(*reference)

    return compute_torque
