"""A motion that wipes a table: down into it, a straight stroke, up, and back through the air."""

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.spatial.transform import Rotation

from cmacrt.config import Config
from cmacrt.errors import InputError
from cmacrt.model.batch import BatchDynamics
from cmacrt.sim.curves import MINIMUM_JERK, Array, Curve, get_home_pose, round_to_ticks
from cmacrt.sim.models import compute_up_direction, load_nominal_model

_KNOT_COUNT = 200
_ITERATION_COUNT = 40
_ORIENTATION_WEIGHT = 3e-3  # m/rad: the tool keeps its orientation only as far as its position allows
_POSTURE_WEIGHT = 3e-4  # m/rad: resolves redundancy towards the home pose
_MAX_STEP = 0.2  # rad or m per iteration
_POSITION_TOLERANCE = 1e-3  # m


def _solve_inverse_kinematics(dynamics: BatchDynamics, home: Array, offsets: Array) -> Array:
    """Return the poses (n, joints) that displace the tool by `offsets` (n, 3) from `home`, by Gauss-Newton."""
    home_rotation, home_position = dynamics.compute_tool_pose(home)
    weights = np.repeat([1.0, _ORIENTATION_WEIGHT], 3)
    q = np.tile(home, (len(offsets), 1))
    for _ in range(_ITERATION_COUNT):
        rotations, positions = dynamics.compute_tool_pose(q)
        rotation_errors = Rotation.from_matrix(home_rotation @ rotations.mT).as_rotvec()
        errors = weights * np.hstack([home_position + offsets - positions, rotation_errors])
        jacobians = weights[:, None] * dynamics.compute_tool_jacobian(q)
        hessians = jacobians.mT @ jacobians + _POSTURE_WEIGHT**2 * np.eye(len(home))
        gradients = jacobians.mT @ errors[..., None] + _POSTURE_WEIGHT**2 * (home - q)[..., None]
        steps = np.linalg.solve(hessians, gradients)[..., 0]
        q += steps / np.maximum(np.abs(steps).max(axis=1, keepdims=True) / _MAX_STEP, 1)
    miss = np.linalg.norm(home_position + offsets - dynamics.compute_tool_pose(q)[1], axis=1).max()
    if miss > _POSITION_TOLERANCE:
        raise InputError(
            f"the tool misses the path of motion.kind: wipe by {1e3 * miss:.1f} mm. "
            "Lower motion.wipe_length or motion.wipe_clearance, or choose a motion.home with a bent elbow"
        )
    return q


def make_wipe_curve(config: Config) -> tuple[Curve, float]:
    """Return the curve and its period, s. The stroke runs in the level direction in which the tool is most mobile."""
    spec, model, home = config.motion, load_nominal_model(config), get_home_pose(config)
    dynamics, up = BatchDynamics(model), compute_up_direction(model)
    level_jacobian = (np.eye(3) - np.outer(up, up)) @ dynamics.compute_tool_jacobian(home)[:3]
    stroke = spec.wipe_length * np.linalg.svd(level_jacobian)[0][:, 0]
    stroke *= -np.copysign(1, stroke @ dynamics.compute_tool_pose(home)[1])  # towards the base, to stay within reach
    descent = -(spec.wipe_clearance + spec.wipe_depth) * up
    phases = np.linspace(0, 1, _KNOT_COUNT + 1)
    offsets = np.zeros((len(phases), 3))
    for start, stop, move in (0, 0.2, descent), (0.2, 0.55, stroke), (0.55, 0.75, -descent), (0.75, 1, -stroke):
        offsets += MINIMUM_JERK(np.clip((phases - start) / (stop - start), 0, 1))[:, None] * move
    q = _solve_inverse_kinematics(dynamics, home, offsets[:-1])
    period_s = round_to_ticks(spec.period_s, config.controller.rate_hz)
    spline = make_interp_spline(period_s * phases, np.vstack([q, q[:1]]), k=5, bc_type="periodic")
    return lambda times: np.stack([spline(times, order) for order in range(3)], axis=1), period_s
