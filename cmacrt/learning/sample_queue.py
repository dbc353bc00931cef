"""Delayed commit: samples wait here, so that those before a contact is detected are never learned."""

import numpy as np

from cmacrt.compiler.arena import Block, Matrix, Plan, Vector
from cmacrt.compiler.jit import kernel
from cmacrt.learning.rigid_body import Floats

_CAPACITY = 320  # about 4 s, for a residual that turns out to be a change of the arm
_CATCH_UP_STRIDE = 4
_MAX_BACKLOG = 24  # about 0.3 s


class SampleQueue(Block):
    """The three indices count samples, and `tail` <= `approved` <= `head`."""

    tail: int  # the oldest sample
    approved: int  # Samples before this one are to be learned, whatever follows them.
    head: int  # the next sample to be pushed
    times: Vector[np.float64]  # s
    samples: Matrix[np.float32]  # ring buffer


def plan_sample_queue(sample_length: int) -> Plan[SampleQueue]:
    return SampleQueue.plan(times=_CAPACITY, samples=(_CAPACITY, sample_length))


@kernel(inline=True)
def clear_queue(queue: SampleQueue) -> None:
    queue.head = queue.approved = queue.tail = 0


@kernel(inline=True)
def push_sample(queue: SampleQueue, sample: Floats, time: float) -> None:
    """A full queue drops its oldest sample."""
    index = queue.head % _CAPACITY
    queue.times[index] = time
    for k in range(len(sample)):
        queue.samples[index, k] = sample[k]
    queue.head += 1
    queue.tail = min(max(queue.tail, queue.head - _CAPACITY), queue.head)
    queue.approved = min(max(queue.approved, queue.tail), queue.head)


@kernel(inline=True)
def _find_sample_after(queue: SampleQueue, time: float) -> int:
    """Return the index of the first waiting sample that is later than `time`, or `head`."""
    index = max(queue.approved, queue.head - _CAPACITY)
    while index < queue.head and queue.times[index % _CAPACITY] <= time:
        index += 1
    return index


@kernel(inline=True)
def approve_samples(queue: SampleQueue, time: float) -> bool:
    """Approve the samples up to `time`. Returns whether any approved sample is queued."""
    queue.approved = _find_sample_after(queue, time)
    return queue.tail < queue.approved


@kernel(inner=True)
def discard_samples(queue: SampleQueue, time: float) -> None:
    """Drop the samples up to `time` that are not approved."""
    index = _find_sample_after(queue, time)
    if index == queue.head:
        queue.head = queue.approved
    elif index > queue.approved:  # The ring buffer cannot hold a gap, so the approved ones before it go too.
        queue.tail = queue.approved = index


@kernel(inline=True)
def pop_sample(queue: SampleQueue, is_urgent: bool) -> int:
    """Remove the oldest sample, and return its row. A long or urgent backlog is thinned, so that it shrinks."""
    row = queue.tail % _CAPACITY
    queue.tail += min(max(queue.approved - queue.tail - (2 if is_urgent else _MAX_BACKLOG), 1), _CATCH_UP_STRIDE)
    return row
