"""What is kept of a run: figures by cycle, and signals downsampled to a fixed size with their peaks."""

import math
from typing import TYPE_CHECKING

import numpy as np

from cmacrt.model.batch import BatchDynamics
from cmacrt.model.robot_model import RobotModel
from cmacrt.sim.chunk import Chunk
from cmacrt.sim.curves import Array
from cmacrt.sim.loop import Law, follow_motion
from cmacrt.sim.motions import Motion

if TYPE_CHECKING:  # Runs on a real robot use this module without pybullet.
    from cmacrt.sim.arm import Arm

MAX_POINTS = 1000
_TOOL_ERROR_STRIDE = 10  # ticks: forward kinematics of a whole chunk would delay a paced loop


class Envelope:
    """The minimum and maximum of a signal in each of at most MAX_POINTS bins of ticks. NaN where nothing ran."""

    def __init__(self, motion: Motion, channel_count: int) -> None:
        self._bin_ticks = math.ceil(motion.ticks / MAX_POINTS)
        self.time: Array = np.arange(0, motion.ticks, self._bin_ticks) / motion.rate_hz  # each bin's start, s
        self.low: Array = np.full((len(self.time), channel_count), np.nan)
        self.high: Array = self.low.copy()

    def add(self, start: int, values: Array, stride: int = 1) -> None:
        """`values` is (samples, channels), one for every `stride` ticks from tick `start`."""
        sample_bins = np.arange(start, start + stride * len(values), stride) // self._bin_ticks
        edges = np.flatnonzero(np.diff(sample_bins, prepend=-1))
        bins = sample_bins[edges]
        self.low[bins] = np.fmin(self.low[bins], np.minimum.reduceat(values, edges))
        self.high[bins] = np.fmax(self.high[bins], np.maximum.reduceat(values, edges))

    def compute_peaks(self) -> Array:
        """Return each channel's largest magnitude."""
        return np.fmax.reduce(np.fmax(-self.low, self.high))


class Errors:
    """The tracking error of one run, and with a `model` that of its tool."""

    def __init__(self, motion: Motion, joint_count: int, model: RobotModel | None = None) -> None:
        self.by_cycle_mrad: list[float] = []  # RMS over all joints, for each finished cycle
        self.by_joint_mrad: list[float] = []  # RMS over the last finished cycle
        self.tool_by_cycle_mm: list[float] = []  # RMS distance of the tool from its reference
        self.envelope = Envelope(motion, joint_count)  # rad or m
        self._cycle_ticks, self._squares, self._tool_squares = motion.cycle_ticks, np.zeros(joint_count), 0.0
        self._dynamics = model and BatchDynamics(model)
        if self._dynamics:
            self._dynamics.compute_tool_pose(self._squares)  # loads the kernel before a paced loop starts

    def add(self, chunk: Chunk) -> None:
        error = chunk.error
        self.envelope.add(chunk.start, error)
        self._squares += np.square(error).sum(axis=0)
        if self._dynamics:
            expected = self._dynamics.compute_tool_pose(chunk.reference[::_TOOL_ERROR_STRIDE, 0])[1]
            actual = self._dynamics.compute_tool_pose(chunk.state[::_TOOL_ERROR_STRIDE, 0])[1]
            self._tool_squares += np.square(expected - actual).sum() * len(error) / len(actual)
        if chunk.stop % self._cycle_ticks == 0:
            mean_squares = self._squares / self._cycle_ticks
            self.by_cycle_mrad.append(1e3 * math.sqrt(mean_squares.mean()))
            self.by_joint_mrad = (1e3 * np.sqrt(mean_squares)).tolist()
            if self._dynamics:
                self.tool_by_cycle_mm.append(1e3 * math.sqrt(self._tool_squares / self._cycle_ticks))
            self._squares[:] = self._tool_squares = 0


class ContactForces:
    """The wall's true normal force in one run, N."""

    def __init__(self, motion: Motion) -> None:
        self.mean_by_cycle: list[float] = []  # over the ticks in contact; 0 if there are none
        self.peak_by_cycle: list[float] = []
        self.envelope = Envelope(motion, 1)
        self._cycle_ticks, self._sum, self._peak, self._contact_ticks = motion.cycle_ticks, 0.0, 0.0, 0

    def add(self, chunk: Chunk) -> None:
        if (force := chunk.contact_force) is None:
            return
        self.envelope.add(chunk.start, force[:, None])
        self._sum, self._peak = self._sum + force.sum(), max(self._peak, force.max())
        self._contact_ticks += int(np.count_nonzero(force))
        if chunk.stop % self._cycle_ticks == 0:
            self.mean_by_cycle.append(float(self._sum) / max(self._contact_ticks, 1))
            self.peak_by_cycle.append(float(self._peak))
            self._sum = self._peak = self._contact_ticks = 0


def error_by_cycle(arm: Arm, law: Law, motion: Motion, *, place: bool = True) -> list[float]:
    """Run the loop, and return the RMS position error over all joints in each cycle, mrad."""
    errors = Errors(motion, len(arm.config.robot.joints))
    for chunk in follow_motion(arm, law, motion, place=place):
        errors.add(chunk)
    return errors.by_cycle_mrad
