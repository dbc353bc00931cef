"""References for the arm to follow, computed a chunk at a time."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cmacrt.config import Config
from cmacrt.errors import InputError
from cmacrt.sim.curves import (
    MINIMUM_JERK,
    MINIMUM_JERK_PEAK_SPEED,
    Array,
    Curve,
    RandomStream,
    get_home_pose,
    get_position_limits,
    make_rng,
    round_to_ticks,
)

_MAX_TICKS = 10**10
_HARMONICS = np.array([1.0, 2.0, 3.0])
_AMPLITUDE_FRACTIONS = np.array([0.62, 0.27, 0.11])  # of the reach, for each harmonic
_DEFAULT_LIMIT_FRACTION = 0.7  # of the range and speed limits that a default reach uses
_SPEED_REMEDIES = {
    "log": "raise robot.max_velocity",
    "waypoints": "raise motion.move_s",
    "wipe": "raise motion.period_s or lower motion.wipe_length",
}


@dataclass(frozen=True)
class Motion:
    """Iterating gives `(q_ref, qd_ref, qdd_ref)` for each tick."""

    curve: Curve
    rate_hz: float
    cycle_ticks: int
    cycles: int

    @property
    def ticks(self) -> int:
        return self.cycles * self.cycle_ticks

    def between(self, start: int, stop: int) -> Array:
        """Return the reference from tick `start` up to `stop`, (stop - start, 3, joints)."""
        return np.ascontiguousarray(self.curve(np.arange(start, stop) / self.rate_hz))

    def spans(self, max_ticks: int) -> Iterator[tuple[int, int]]:
        """Yield the start and stop ticks of consecutive chunks, none of which crosses the end of a cycle."""
        for end in range(self.cycle_ticks, self.ticks + 1, self.cycle_ticks):
            for start in range(end - self.cycle_ticks, end, max_ticks):
                yield start, min(start + max_ticks, end)

    def chunks(self, max_ticks: int) -> Iterator[Array]:
        return (self.between(*span) for span in self.spans(max_ticks))

    def __iter__(self) -> Iterator[tuple[Array, Array, Array]]:
        for chunk in self.chunks(32):  # short enough to compute within a paced loop's period
            yield from zip(chunk[:, 0], chunk[:, 1], chunk[:, 2], strict=True)


def make_motion(config: Config) -> Motion:
    """Return the motion of the config's `motion` section, checked against the arm's limits."""
    spec, rate_hz = config.motion, config.controller.rate_hz
    curve, cycle_s = _make_curve(config)
    motion = Motion(curve, rate_hz, max(round(cycle_s * rate_hz), 1), spec.cycles)
    if motion.ticks > _MAX_TICKS:
        raise InputError(f"the motion has {motion.ticks:,} ticks, and the limit is {_MAX_TICKS:,}: lower motion.cycles")
    checked_s = cycle_s * (min(spec.cycles, 25) if spec.kind == "wander" else 1)
    _check_limits(config, curve(np.linspace(0, checked_s, int(np.clip(100 * checked_s, 1000, 100_000)))))
    return motion


def make_held_out_motion(config: Config, cycles: int = 3) -> Motion:
    """Return sines that never repeat, in the region of the config's motion and within the speed limits."""
    home, reach = compute_motion_region(config)
    rng, rate_hz = make_rng(config.sim.seed, RandomStream.HELD_OUT_MOTION), config.controller.rate_hz
    period_s = round_to_ticks(config.motion.period_s, rate_hz)
    frequencies = _draw_frequencies(rng, len(home), period_s, repeats=False)
    peak_speeds = reach * (frequencies @ _AMPLITUDE_FRACTIONS)
    frequencies /= np.maximum(peak_speeds / config.robot.max_velocity, 1)[:, None]
    return Motion(_make_sines(rng, home, reach, frequencies), rate_hz, round(period_s * rate_hz), cycles)


def compute_motion_region(config: Config) -> tuple[Array, Array]:
    """Return the center and half-width (joints,) of the box in which the config's motion stays, rad or m."""
    spec = config.motion
    if spec.kind in ("log", "wipe") or spec.waypoints:
        motion = make_motion(config)
        q = motion.curve(np.linspace(0, motion.cycle_ticks / motion.rate_hz, 5000))[:, 0]
        return (q.min(0) + q.max(0)) / 2, np.ptp(q, axis=0) / 2
    period_s = round_to_ticks(spec.period_s, config.controller.rate_hz)
    return get_home_pose(config), _get_reach(config, 2 * np.pi / period_s * (_AMPLITUDE_FRACTIONS @ _HARMONICS))


def _make_curve(config: Config) -> tuple[Curve, float]:
    """Return the curve and the duration of its cycle, s. The kinds that are slow to import are imported on use."""
    rng = make_rng(config.sim.seed, RandomStream.MOTION)
    match config.motion.kind:
        case "log":
            from cmacrt.sim.logged import make_logged_curve

            return make_logged_curve(config)
        case "wipe":
            from cmacrt.sim.wipe import make_wipe_curve

            return make_wipe_curve(config)
        case "waypoints":
            return _make_waypoint_curve(config, rng)
        case kind:
            home, reach = compute_motion_region(config)
            period_s = round_to_ticks(config.motion.period_s, config.controller.rate_hz)
            frequencies = _draw_frequencies(rng, len(home), period_s, repeats=kind == "periodic")
            return _make_sines(rng, home, reach, frequencies), period_s


def _get_reach(config: Config, speed_per_reach: float) -> Array:
    """Return `motion.reach` or its default. `speed_per_reach` is the motion's peak speed over its reach, 1/s."""
    robot, home, (low, high) = config.robot, get_home_pose(config), get_position_limits(config)
    margin = np.minimum(home - low, high - home)
    if config.motion.reach is None:
        limit = _DEFAULT_LIMIT_FRACTION * np.minimum(margin.clip(0), np.array(robot.max_velocity) / speed_per_reach)
        reach = np.minimum(np.where(np.array(robot.joint_types) == "prismatic", 0.3, 0.8), limit)
    else:
        reach = np.array(config.motion.reach)
    if (reach > margin + 1e-9).any():
        joint = int(np.argmax(reach - margin))
        raise InputError(
            f"motion.home is {home[joint]:g} and motion.reach {reach[joint]:g} for {robot.joints[joint]}: "
            f"that leaves its range, {low[joint]:g} to {high[joint]:g}"
        )
    return reach


def _draw_frequencies(rng: np.random.Generator, joint_count: int, period_s: float, repeats: bool) -> Array:
    """Return (joints, 3) in rad/s: harmonics of the period, or incommensurate frequencies somewhat below them."""
    harmonics = np.tile(_HARMONICS, (joint_count, 1))
    return 2 * np.pi / period_s * (harmonics if repeats else harmonics - rng.uniform(0, 0.7, harmonics.shape))


def _make_sines(rng: np.random.Generator, home: Array, reach: Array, frequencies: Array) -> Curve:
    phases, amplitudes = rng.uniform(0, 2 * np.pi, frequencies.shape), reach[:, None] * _AMPLITUDE_FRACTIONS

    def evaluate(times: Array) -> Array:
        angles = frequencies * times[:, None, None] + phases
        sines, cosines = amplitudes * np.sin(angles), amplitudes * np.cos(angles)
        return np.stack([home + sines.sum(2), (frequencies * cosines).sum(2), -(frequencies**2 * sines).sum(2)], axis=1)

    return evaluate


def _make_waypoint_curve(config: Config, rng: np.random.Generator) -> tuple[Curve, float]:
    spec = config.motion
    if spec.waypoints:
        poses = np.array(spec.waypoints)
    else:
        reach = _get_reach(config, 2 * MINIMUM_JERK_PEAK_SPEED / spec.move_s)
        poses = get_home_pose(config) + 0.7 * reach * rng.uniform(-1, 1, (4, len(reach)))
    displacements = np.roll(poses, -1, axis=0) - poses
    segment_s = round_to_ticks(spec.move_s + spec.rest_s, config.controller.rate_hz)
    move_s = min(spec.move_s, segment_s)
    profiles = [MINIMUM_JERK.deriv(order) / move_s**order for order in range(3)]

    def evaluate(times: Array) -> Array:
        segment_counts, elapsed = np.divmod(times, segment_s)
        segments, progress = segment_counts.astype(int) % len(poses), np.minimum(elapsed / move_s, 1)
        reference = np.stack([profile(progress)[:, None] * displacements[segments] for profile in profiles], axis=1)
        reference[progress == 1, 1:] = 0  # no rounding error at rest
        reference[:, 0] += poses[segments]
        return reference

    return evaluate, segment_s * len(poses)


def _check_limits(config: Config, reference: Array) -> None:
    robot, kind, (low, high) = config.robot, config.motion.kind, get_position_limits(config)
    for joint, name in enumerate(robot.joints):
        q, speed = reference[:, 0, joint], np.abs(reference[:, 1, joint]).max()
        if q.min() < low[joint] - 1e-9 or q.max() > high[joint] + 1e-9:
            raise InputError(
                f"motion.{kind} takes {name} from {q.min():.4g} to {q.max():.4g}, "
                f"outside its range of {low[joint]:g} to {high[joint]:g} (rad or m)"
            )
        if speed > robot.max_velocity[joint]:
            raise InputError(
                f"the motion moves {name} at {speed:.3g}, over its max_velocity of {robot.max_velocity[joint]:g}; "
                + _SPEED_REMEDIES.get(kind, "raise motion.period_s or lower motion.reach")
            )
