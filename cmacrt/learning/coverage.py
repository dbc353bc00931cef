"""How much new information a sample holds, joint by joint.

What the linear model leaves, such as ripple, varies with position. So a joint's errors stay correlated until it has
moved some distance, and a second of slow motion counts for much less than a second of fast motion.
"""

import numpy as np

from cmacrt.compiler.arena import Block, Matrix, Plan, Vector
from cmacrt.compiler.jit import kernel

CORRELATION_TIME_S = 0.1  # in fast motion: samples this close count as one
_CORRELATION_DISTANCE = 0.04  # rad
_MAX_DWELL_TIME_S = 10.0
_FRICTION_TIME_S = 0.25  # of weighted motion in one direction, after which a quarter of the friction is unknown


class Coverage(Block):
    dwell_times: Vector[np.float64]  # (joints,): s that the joint has spent near its present position
    direction_times: Matrix[np.float64]  # (2, joints): weighted s of sliding in each direction

    def limits(self) -> dict[str, tuple[float, float]]:
        return {"dwell_times": (0, 2 * _MAX_DWELL_TIME_S), "direction_times": (0, 1e12)}


def plan_coverage(joint_count: int) -> Plan[Coverage]:
    return Coverage.plan(dwell_times=joint_count, direction_times=(2, joint_count))


@kernel(inline=True)
def get_sample_weight(coverage: Coverage, joint: int) -> float:
    """Return the weight, from 0 to 1, of the joint's latest sample."""
    return CORRELATION_TIME_S / max(CORRELATION_TIME_S, coverage.dwell_times[joint])


@kernel(inline=True)
def update_coverage(coverage: Coverage, joint: int, speed: float, direction: float, seconds: float) -> None:
    """Add a sample. `speed` is in rad/s, and `direction` is ±1 for a joint that slides and 0 for one that sticks."""
    decay = 1 + seconds * (speed / _CORRELATION_DISTANCE + 1 / _MAX_DWELL_TIME_S)
    coverage.dwell_times[joint] = (coverage.dwell_times[joint] + seconds) / decay
    coverage.direction_times[int(direction < 0), joint] += abs(direction) * get_sample_weight(coverage, joint) * seconds


@kernel(inline=True)
def get_unknown_friction(coverage: Coverage, joint: int, direction: float) -> float:
    """Return the fraction of the friction's prior that is still unknown for motion in `direction`."""
    return 1 / (1 + coverage.direction_times[int(direction < 0), joint] / _FRICTION_TIME_S) ** 2


@kernel(inline=True)
def has_reversed(coverage: Coverage, joint: int) -> bool:
    return min(coverage.direction_times[0, joint], coverage.direction_times[1, joint]) > _FRICTION_TIME_S
