"""A controller's status over a run, on a robot or in the simulator."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from cmacrt.control.controller import Controller
from cmacrt.sim.chunk import CHUNK_TICKS, Chunk
from cmacrt.sim.curves import Array
from cmacrt.sim.motions import Motion
from cmacrt.sim.traces import MAX_POINTS, Envelope

_SUMMARY_STRIDE = 20  # ticks between samples of the status, when nothing is plotted


class MemorySample(NamedTuple):
    time_s: float
    rows_used: int
    collision_rate: float


@dataclass
class Traces:
    """The fields of `controller.status` over time, in a size that does not depend on the run's length."""

    feedback: Envelope  # N m or N
    learned: Envelope
    external_torque: Envelope
    external_force: Envelope  # its magnitude at the tool, N; NaN without a URDF
    payload_mass: Envelope  # kg
    in_contact: Envelope  # 0 or 1
    memory: list[MemorySample] = field(default_factory=list)
    sample_count: int = 0
    contact_sample_count: int = 0
    final_payload_mass: float = 0.0

    @property
    def contact_fraction(self) -> float:
        return self.contact_sample_count / max(self.sample_count, 1)


class Tracer:
    """Call `step` in place of the controller's, and `add_chunk` after each chunk of the motion.

    With `for_plots`, every tick is sampled, and so is the memory's use.
    """

    def __init__(self, controller: Controller, motion: Motion, for_plots: bool = True) -> None:
        joint_count = len(controller.config.robot.joints)
        self.traces = Traces(
            feedback=Envelope(motion, joint_count),
            learned=Envelope(motion, joint_count),
            external_torque=Envelope(motion, joint_count),
            external_force=Envelope(motion, 1),
            payload_mass=Envelope(motion, 1),
            in_contact=Envelope(motion, 1),
        )
        self._controller, self._motion, self._for_plots = controller, motion, for_plots
        self._stride, self._tick = 1 if for_plots else _SUMMARY_STRIDE, 0
        self._feedback, self._learned, self._external_torque = np.empty((3, CHUNK_TICKS, joint_count))
        self._wrench, (self._payload_mass, self._in_contact) = np.empty((CHUNK_TICKS, 6)), np.empty((2, CHUNK_TICKS, 1))

    def step(self, *signals: Array, **options: Any) -> Array:
        tau = self._controller.step(*signals, **options)
        row, phase = divmod(self._tick, self._stride)
        self._tick += 1
        if phase == 0:
            status = self._controller.status
            self._feedback[row], self._learned[row] = status.feedback, status.learned
            self._external_torque[row], self._wrench[row] = status.external_torque, status.external_wrench  # None: NaN
            self._payload_mass[row], self._in_contact[row] = status.payload_mass, status.in_contact
        return tau

    def add_chunk(self, chunk: Chunk) -> None:
        traces, count = self.traces, math.ceil(min(self._tick, len(chunk.state)) / self._stride)
        self._tick = 0
        if count == 0:
            return
        for envelope, values in (
            (traces.feedback, self._feedback),
            (traces.learned, self._learned),
            (traces.external_torque, self._external_torque),
            (traces.external_force, np.linalg.norm(self._wrench[:count, :3], axis=1, keepdims=True)),
            (traces.payload_mass, self._payload_mass),
            (traces.in_contact, self._in_contact),
        ):
            envelope.add(chunk.start, values[:count], self._stride)
        traces.sample_count += count
        traces.contact_sample_count += int(np.count_nonzero(self._in_contact[:count]))
        traces.final_payload_mass = self._payload_mass[count - 1, 0]
        if self._for_plots and len(traces.memory) < MAX_POINTS * chunk.stop / self._motion.ticks:
            stats = self._controller.stats()
            traces.memory.append(MemorySample(chunk.stop / self._motion.rate_hz, stats.rows_used, stats.collision_rate))
