"""The weights of the linear model for each payload.

A rigid-body learner has one set, in which a payload is a change of the tool's parameters. A model-free learner keeps a
set for each of the last few payloads, and returns to one that explains the samples.
"""

import numpy as np
from numpy.typing import NDArray

from cmacrt.compiler import vectors as v
from cmacrt.compiler.arena import Block, Cube, Matrix, Plan, Vector
from cmacrt.compiler.jit import kernel
from cmacrt.memory.features import GROUP
from cmacrt.model.robot_model import PARAMETER_COUNT

SLOT_COUNT = 4


class PayloadModels(Block):
    current: int  # the slot in use
    change_count: int
    has_payload: int  # rigid body: the tool's parameters differ from `bare_tool`
    bare_tool: Vector[np.float32]  # (10,)
    ids: Vector[np.int64]  # (slots,): `change_count` at creation; 0 for an empty slot
    last_used: Vector[np.int64]  # (slots,): `change_count` at the last use
    needs_reset: Vector[np.int64]  # (slots,): the covariance is to restart from the prior
    weights: Cube[np.float32]  # (slots, outputs, parameters)
    in_use: Matrix[np.float32]  # the weights for the command, which follow the current slot's at a limited rate

    def limits(self) -> dict[str, tuple[float, float]]:
        return {"current": (0, len(self.ids) - 1)}


def plan_payload_models(initial_weights: np.ndarray, slot_count: int) -> Plan[PayloadModels]:
    first = np.eye(slot_count, dtype=np.int64)[0]
    return PayloadModels.plan(
        change_count=1,
        bare_tool=PARAMETER_COUNT,
        ids=first,
        last_used=first,
        needs_reset=np.full(slot_count, slot_count > 1),
        weights=np.broadcast_to(initial_weights, (slot_count, *initial_weights.shape)),
        in_use=initial_weights,
    )


@kernel(inner=True)
def copy_weights(source: NDArray[np.float32], destination: NDArray[np.float32]) -> None:
    """Copy an array whose size is a multiple of GROUP."""
    for offset in range(0, source.size, GROUP):
        v.store(destination, offset, v.load(source, offset, GROUP))


@kernel(inline=True)
def select_slot(models: PayloadModels, slot: int) -> None:
    models.change_count += 1
    models.current, models.last_used[slot] = slot, models.change_count


@kernel(inner=True)
def add_slot(models: PayloadModels) -> None:
    """Continue with a copy of the current weights, in the least recently used slot."""
    source, slot = models.weights[models.current], -1
    for other in range(len(models.ids)):
        if other != models.current and (slot < 0 or _get_priority(models, other) < _get_priority(models, slot)):
            slot = other
    copy_weights(source, models.weights[slot])
    select_slot(models, slot)
    models.ids[slot], models.needs_reset[slot] = models.change_count, 1


@kernel(inline=True)
def _get_priority(models: PayloadModels, slot: int) -> int:
    return models.last_used[slot] if models.ids[slot] else 0


@kernel(inline=True)
def get_payload_mass(models: PayloadModels) -> float:
    return max(0.0, np.float64(models.weights[0, 0, 0] - models.bare_tool[0])) if models.has_payload else 0.0


@kernel(inner=True)
def set_bare_tool(models: PayloadModels, has_payload: bool) -> None:
    """Return the tool's parameters to those without a payload. With `has_payload`, the caller adds one to them."""
    for parameter in range(PARAMETER_COUNT):
        if models.has_payload:
            models.weights[0, 0, parameter] = models.bare_tool[parameter]
        models.bare_tool[parameter] = models.weights[0, 0, parameter]
    models.has_payload = has_payload


@kernel(inner=True)
def add_point_mass(models: PayloadModels, mass: float, x: float, y: float, z: float) -> None:
    """Add `mass` kg at (x, y, z) m in the tool frame to the tool's parameters."""
    tool = models.weights[0, 0]
    tool[0] += mass
    tool[1] += mass * x
    tool[2] += mass * y
    tool[3] += mass * z
    tool[4] += mass * (y * y + z * z)
    tool[5] -= mass * x * y
    tool[6] += mass * (x * x + z * z)
    tool[7] -= mass * x * z
    tool[8] -= mass * y * z
    tool[9] += mass * (x * x + y * y)
