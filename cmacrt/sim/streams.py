"""Send a motion as a teleoperator or a policy would: as position targets or as chunks, at `motion.send_hz`."""

import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from cmacrt.sim.curves import Array
from cmacrt.sim.loop import Law
from cmacrt.sim.motions import Motion

if TYPE_CHECKING:
    from cmacrt.config.sim import MotionConfig
    from cmacrt.control.controller import Controller


def make_streaming_law(controller: Controller, step: Callable[..., Array], motion: Motion) -> Callable[..., Array]:
    """Return a law that passes `motion` to `controller` as `motion.send` says, from its first tick, and calls `step`.

    A target is the position of that instant. A chunk looks `motion.chunk_s` ahead, and is sent twice in that time.
    """
    spec = controller.config.motion
    if spec.send == "reference":
        return step
    chunk_times = np.arange(1, round(spec.chunk_s * spec.send_hz) + 1) / spec.send_hz
    interval_s = chunk_times[len(chunk_times) // 2 - 1] if spec.send == "chunks" else 1 / spec.send_hz
    ticks, last_message_index = itertools.count(), -1

    def compute_torque(q: Array, qd: Array, q_ref: Array, *derivatives: Array, **options: Any) -> Array:
        nonlocal last_message_index
        time_s = next(ticks) / motion.rate_hz
        if (message_index := math.floor(time_s / interval_s + 1e-9)) > last_message_index:
            last_message_index = message_index
            if spec.send == "chunks":
                controller.set_trajectory(chunk_times, motion.curve(time_s + chunk_times)[:, 0])
            else:
                controller.set_target(q_ref)
        return step(q, qd, **options)

    return compute_torque


def make_sampled_law(law: Law, motion: Motion, spec: MotionConfig) -> Law:
    """Return `law` with only the positions that are sent: it holds each target, and interpolates a chunk linearly."""
    if spec.send == "reference":
        return law

    def evaluate(times: Array) -> Array:
        sample_times = np.floor(times * spec.send_hz + 1e-9) / spec.send_hz
        q = motion.curve(sample_times)[:, 0]
        qd = (motion.curve(sample_times + 1 / spec.send_hz)[:, 0] - q) * spec.send_hz * (spec.send == "chunks")
        return np.stack([q + (times - sample_times)[:, None] * qd, qd, np.zeros_like(q)], axis=1)

    references = iter(replace(motion, curve=evaluate))
    return lambda q, qd, *exact_reference: law(q, qd, *next(references))
