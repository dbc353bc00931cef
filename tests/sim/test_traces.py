import numpy as np
import pytest
from pytest import approx

from cmacrt.config import load_config
from cmacrt.sim.arm import Arm
from cmacrt.sim.chunk import Chunk
from cmacrt.sim.loop import follow_motion, make_pd_law
from cmacrt.sim.motions import make_motion
from cmacrt.sim.traces import ContactForces, Envelope, Errors


def test_the_tool_error_matches_planar_kinematics():
    def compute_tool_position(q):
        return 0.3 * np.exp(1j * q[:, 0]) + 0.25 * np.exp(1j * q.sum(axis=1))

    config = load_config("two_link.yaml", ["motion.cycles=1"])
    motion, distances = make_motion(config), []
    with Arm(config) as arm:
        errors = Errors(motion, 2, arm.nominal_model)
        for chunk in follow_motion(arm, make_pd_law(config), motion):
            errors.add(chunk)
            distances.extend(
                abs(compute_tool_position(chunk.reference[:, 0]) - compute_tool_position(chunk.state[:, 0]))
            )
    assert errors.tool_by_cycle_mm == approx([1e3 * np.sqrt(np.mean(np.square(distances)))], rel=0.01)


def test_the_mean_force_counts_only_ticks_in_contact():
    motion = make_motion(load_config("two_link.yaml", ["motion.cycles=2"]))
    forces, signal = ContactForces(motion), np.zeros(motion.ticks)
    signal[900:1000], signal[1000:1100] = 2, 6
    for start, stop in motion.spans(1000):
        states = np.zeros((stop - start, 3, 2))
        forces.add(Chunk(start, states, states, states[:, 0], signal[start:stop]))
    assert (forces.mean_by_cycle, forces.peak_by_cycle) == ([4, 0], [6, 0])


def test_an_envelope_keeps_single_tick_peaks_in_a_fixed_size():
    motion = make_motion(load_config("two_link.yaml", ["motion.cycles=101"]))
    signal = np.random.default_rng(0).normal(size=(motion.ticks, 2))
    signal[77_777, 1] = 50
    envelope = Envelope(motion, 2)
    for start in range(0, motion.ticks, 999):
        envelope.add(start, signal[start : start + 999])
    assert len(envelope.time) <= 1000
    assert envelope.time[envelope.high[:, 1].argmax()] == pytest.approx(77_777 / 500, abs=0.31)
    assert (envelope.high.max(0) == signal.max(0)).all() and (envelope.low.min(0) == signal.min(0)).all()
