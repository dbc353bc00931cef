"""Choose a motion that the joints' effort limits allow, for an arm that cannot hold its default one."""

from dataclasses import replace

import numpy as np

from cmacrt.config import Config
from cmacrt.model.batch import BatchDynamics
from cmacrt.sim.models import add_payload, load_nominal_model
from cmacrt.sim.motions import compute_motion_region, make_motion

_MAX_EFFORT_FRACTION = 0.8
_REACH_FACTORS = (1, 0.5, 0.25)
_RANGE_MARGIN = 0.05  # of each joint's range, between the motion and the limits
_CANDIDATE_COUNT = 300
_SAMPLE_COUNT = 48


def find_feasible_motion(config: Config) -> dict[str, object]:
    """Return `motion.home` and `motion.reach`, by dotted key, as near to the config's as the effort limits allow.

    The result is empty if the config's own motion is feasible, or if none is found.
    """
    robot, motion, nominal = config.robot, make_motion(config), load_nominal_model(config)
    dynamics = BatchDynamics(add_payload(nominal, config.sim.payload_kg))
    compensation = BatchDynamics(replace(nominal, gravity=nominal.gravity * robot.gravity_compensated))
    q, qd, qdd = motion.curve(np.linspace(0, motion.cycle_ticks / motion.rate_hz, _SAMPLE_COUNT)).swapaxes(0, 1)
    home, reach = compute_motion_region(config)

    def is_feasible(center: np.ndarray, factor: float) -> bool:
        positions = center + factor * (q - home)
        torque = dynamics.compute_inverse_dynamics(positions, factor * qd, factor * qdd)
        torque -= compensation.compute_gravity_torque(positions)
        return bool((np.abs(torque) <= _MAX_EFFORT_FRACTION * np.array(robot.max_effort)).all())

    if is_feasible(home, 1):
        return {}
    low, high, rng = np.array(robot.min_position), np.array(robot.max_position), np.random.default_rng(0)
    for factor in _REACH_FACTORS:
        margin = np.minimum(factor * reach + _RANGE_MARGIN * (high - low), (high - low) / 2)
        centers = np.vstack([home, rng.uniform(low + margin, high - margin, (_CANDIDATE_COUNT, len(home)))]).round(3)
        for center in sorted(centers, key=lambda center: float(np.linalg.norm((center - home) / (high - low)))):
            if is_feasible(center, factor):
                return {"motion.home": center.tolist(), "motion.reach": [float(f"{x:.3g}") for x in factor * reach]}
    return {}
