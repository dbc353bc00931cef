"""The learner's input vector for many rows."""

import numpy as np

from cmacrt.compiler.jit import kernel
from cmacrt.learning.inputs import Array, set_joint_inputs


@kernel(inline=True)
def set_state_inputs(x: Array, scales: Array, state: Array) -> None:
    """Set the input vector `x` from one `state`: q, qd and qdd side by side."""
    joint_count = scales.shape[1]
    for joint in range(joint_count):
        set_joint_inputs(x, scales, joint, state[joint], state[joint_count + joint], state[2 * joint_count + joint])


@kernel
def _fill_inputs(scales: Array, states: Array, out: Array) -> None:
    for row in range(len(states)):
        set_state_inputs(out[row], scales, states[row])


def compute_inputs(scales: Array, states: Array) -> Array:
    """Return the input vectors (rows, 4 × joints), for the factors of `compute_input_scales`."""
    out = np.empty((len(states), scales.size))
    _fill_inputs(scales, states, out)
    return out
