"""The delayed commit against a list, and the weights of slow and fast samples."""

import numpy as np
import pytest

from cmacrt.compiler.jit import kernel
from cmacrt.learning.coverage import CORRELATION_TIME_S, Coverage, get_sample_weight, plan_coverage, update_coverage
from cmacrt.learning.sample_queue import (
    SampleQueue,
    approve_samples,
    discard_samples,
    plan_sample_queue,
    pop_sample,
    push_sample,
)


@kernel
def advance_queue(arena, sample, approved_time, discarded_time):
    """Return the time of the sample that is committed, or NaN."""
    queue = SampleQueue(arena)
    push_sample(queue, sample, np.float64(sample[0]))
    discard_samples(queue, discarded_time)
    return queue.samples[pop_sample(queue, False), 0] if approve_samples(queue, approved_time) else np.nan


@kernel
def add_coverage(arena, speed, seconds):
    update_coverage(Coverage(arena), 0, speed, 1.0, seconds)
    return get_sample_weight(Coverage(arena), 0)


@pytest.mark.parametrize("seed", range(5))
def test_only_approved_samples_are_committed_and_in_order(seed):
    rng, queue = np.random.default_rng(seed), plan_sample_queue(1).build()
    waiting, approved, committed = set(), set(), []
    for time in range(3000):
        if time % 50 == 0:
            delay = rng.choice([0, 20, 80, 1e9])
        discarded_time = time - rng.choice([0, 10]) if rng.random() < 0.01 else -1.0
        waiting = {each for each in waiting | {time} if each > discarded_time}
        approved |= {each for each in waiting if each <= time - delay}
        waiting -= approved
        result = advance_queue(queue.arena, np.float32([time]), float(time - delay), float(discarded_time))
        committed += [] if np.isnan(result) else [result]
    assert len(committed) > 0.4 * len(approved) > 0 and set(committed) <= approved and (np.diff(committed) > 0).all()


def test_the_same_path_counts_about_the_same_at_any_slow_speed():
    def sum_weights(speed):
        coverage = plan_coverage(1).build()
        return 0.01 * sum(add_coverage(coverage.arena, speed, 0.01) for _ in range(round(1 / speed / 0.01)))

    assert sum_weights(0.02) == pytest.approx(sum_weights(0.2), rel=0.4)
    assert sum_weights(0.02) > 10 * CORRELATION_TIME_S and sum_weights(1.0) == pytest.approx(1.0)
