"""The excitation motion for a config."""

import numpy as np
from numpy.typing import ArrayLike

from cmacrt.config import Config, ConfigSource, load_config
from cmacrt.errors import InputError
from cmacrt.sim.motions import compute_motion_region, make_motion
from cmacrt.trajectory.excitation import MotionBounds, make_excitation
from cmacrt.trajectory.transitions import Array, Trajectory, concatenate_trajectories, plan_approach

_MAX_SPEED_RATIO = 0.8  # of robot.max_velocity, for a speed that the user gives
_SAMPLE_COUNT = 5000
_SAMPLED_CYCLES = 5  # A wander motion differs from cycle to cycle.


def _to_joint_vector(name: str, value: ArrayLike, config: Config) -> Array:
    joint_count = len(config.robot.joints)
    try:
        vector = np.broadcast_to(np.asarray(value, float), joint_count)
        if np.isfinite(vector).all():
            return vector
    except TypeError, ValueError:
        pass
    raise InputError(f"{name} must be a finite number for each of the {joint_count} joints, not {value!r:.60}")


def _compute_region(config: Config) -> tuple[Array, Array]:
    """`motion.home` and `motion.reach` if both are stated, and otherwise the region of the config's motion."""
    if config.motion.kind == "wipe":
        raise InputError("motion.kind is wipe, but the excitation needs free space: use a motion without a table")
    if config.motion.home is not None and config.motion.reach is not None:
        motion = config.motion.model_copy(update={"kind": "periodic", "waypoints": None})
        config = config.model_copy(update={"motion": motion})
    return compute_motion_region(config)


def compute_motion_bounds(config: Config, max_speed: ArrayLike | None = None) -> MotionBounds:
    """The range of the config's motion, and its peak speed and acceleration on each joint.

    `max_speed`, in rad/s or m/s, replaces that speed, and scales the acceleration in proportion.
    """
    motion, (center, reach) = make_motion(config), _compute_region(config)
    cycle_count = _SAMPLED_CYCLES if config.motion.kind == "wander" else 1
    times = np.linspace(0, cycle_count * motion.cycle_ticks / motion.rate_hz, _SAMPLE_COUNT)
    _, speed, acceleration = np.abs(motion.curve(times)).max(axis=0)
    if not (moving := (reach > 0) & (speed > 0)).any():
        raise InputError("the config's motion moves no joint, so there is no range to excite: set motion.reach")
    if max_speed is not None:
        if (requested := _to_joint_vector("max_speed", max_speed, config)).min() <= 0:
            raise InputError(f"max_speed is {max_speed}, but must be above 0")
        requested = np.minimum(requested, _MAX_SPEED_RATIO * np.array(config.robot.max_velocity))
        speed, acceleration = requested, acceleration * requested / np.where(moving, speed, np.inf)
    return MotionBounds(center, reach, speed, np.minimum(acceleration, config.robot.max_acceleration or np.inf))


def plan_excitation(
    config: ConfigSource,
    start: ArrayLike,
    *,
    duration_s: float = 60.0,
    max_speed: ArrayLike | None = None,
    seed: int = 0,
) -> Trajectory:
    """The motion of `cmacrt calibrate`: a slow move from `start` to `motion.home`, the excitation, and rest there.

    It stays within `motion.home` ± `motion.reach`, and within the speed and acceleration of the config's own motion.
    The result maps seconds to (q_ref, qd_ref, qdd_ref), and to None at its end, as `cmacrt.run` takes it.

    Args:
        start: the arm's position, at rest, (joints,) in rad or m.
        duration_s: of the excitation, without the move to `motion.home`.
        max_speed: in rad/s or m/s, one value or one for each joint, in place of the speed of the config's motion.
        seed: selects the strokes.

    >>> motion = plan_excitation("two_link.yaml", [0.1, 0.2], duration_s=10)
    >>> motion(0.0).round(6)[0], motion(1000.0)
    (array([0.1, 0.2]), None)
    """
    config = load_config(config)
    bounds = compute_motion_bounds(config, max_speed)
    approach = plan_approach(config.robot, _to_joint_vector("start", start, config), bounds.center)
    return concatenate_trajectories(approach, make_excitation(bounds, duration_s, seed))
