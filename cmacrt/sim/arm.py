"""A torque-controlled arm with the imperfections of a real one."""

import heapq
import itertools
import math
import struct
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from cmacrt.config import Config
from cmacrt.config.sim import Wall as WallConfig
from cmacrt.errors import InputError
from cmacrt.model.batch import BatchDynamics
from cmacrt.sim.body import make_body_urdf
from cmacrt.sim.bullet import World, pb
from cmacrt.sim.curves import Array, RandomStream, get_home_pose, make_rng
from cmacrt.sim.integrator import advance_plant
from cmacrt.sim.models import (
    add_payload,
    compute_table_point,
    compute_up_direction,
    load_nominal_model,
    make_true_model,
    move_tool,
    read_arm_urdf,
)
from cmacrt.sim.plant import build_plant

_MAX_STEP_S = 1e-3  # a slower control loop gets several steps per tick


class Wall:
    """The surface that an arm can touch."""

    def __init__(self, contact_force: Array, normal: Array, kinematics: BatchDynamics) -> None:
        self._contact_force, self._normal = contact_force, normal
        self.kinematics = kinematics  # its tool is the contact point

    def force(self) -> float:
        """The contact force along the wall's normal, N."""
        return float(self._contact_force @ self._normal)


class Arm:
    """The arm of a config's `robot` and `sim` sections. Time advances by one tick with each `write`.

    Attributes:
        state: the links' true position and velocity, (2, joints). Each tick replaces the array.
        nominal_model: the arm's URDF, with the simulator's gravity and tool point.
        true_model: the same with its link errors, friction and current payload.

    >>> from cmacrt.config import load_config
    >>> with Arm(load_config("two_link.yaml")) as arm:
    ...     q, qd = arm.read()
    ...     arm.write(np.zeros(2))
    ...     arm.tick
    1
    """

    def __init__(self, config: Config, *, gui: bool = False) -> None:
        sim, rate_hz = config.sim, config.controller.rate_hz
        self.config, self.tick, self._joint_count = config, 0, len(config.robot.joints)
        self.wall: Wall | None = None
        self._urdf = read_arm_urdf(config)
        self.nominal_model = load_nominal_model(config, self._urdf)
        self.nominal_dynamics = BatchDynamics(self.nominal_model)
        self._unloaded_model = make_true_model(config, self.nominal_model)
        self.is_gravity_compensated = (
            config.robot.gravity_compensated if sim.gravity_compensated is None else sim.gravity_compensated
        )
        self._events: list[tuple[int, int, Callable[[], object]]] = []
        self._event_ids = itertools.count()
        self._schedule_events()
        self._viewer = None
        if gui:
            from cmacrt.sim.viewer import Viewer  # imports scipy, which is slow

            self._viewer = Viewer(config, gui=True)
        self._world = World()
        self.carry(sim.payload_kg)
        self._step_indices = range(math.ceil(1 / rate_hz / _MAX_STEP_S - 1e-9))
        dt = 1 / rate_hz / len(self._step_indices)
        self.plant = build_plant(config, self._urdf, self.true_model, self._world.body_indices, dt)
        self._zero_accelerations = [0.0] * self.true_model.body_count
        self._pack_dynamics = struct.Struct(f"{self.plant.body_dynamics.size}d").pack_into
        self._pushed_torque, self._tool_force = np.zeros(self._joint_count), np.zeros(3)
        self._has_tool_force = False
        first_measured = self.plant.motor_offset if sim.encoder == "motor" else 0
        self._measured_state = self.plant.state[:, first_measured : first_measured + self._joint_count]
        self._link_state = self.plant.state[:, : self._joint_count]
        self._noise = _generate_noise(sim.seed, np.array([sim.position_noise, sim.velocity_noise]))
        steps = np.array([sim.position_step, sim.velocity_step])
        self._quantum = np.maximum(steps, 2.0**-80) if steps.any() else None
        self.place(get_home_pose(config))
        # Load the kernels now, so that the first tick of a paced loop does not.
        advance_plant(self.plant.arena.copy(), True)
        self.nominal_dynamics.compute_gravity_torque(self.state[0])
        self.tool_position()

    def read(self) -> tuple[Array, Array]:
        """Return the measured position and velocity."""
        reading = self._measured_state + next(self._noise)
        if self._quantum is not None:
            reading = np.rint(reading / self._quantum) * self._quantum
        return reading[0], reading[1]

    def write(self, tau: ArrayLike) -> None:
        """Accept a torque command, within the drives' limits, and advance by one tick."""
        while self._events and self._events[0][0] <= self.tick:
            heapq.heappop(self._events)[2]()
        plant, body, client = self.plant, self._world.body, self._world.client
        plant.drives.command[:] = tau
        if self.is_gravity_compensated:
            plant.drives.compensation[:] = self.nominal_dynamics.compute_gravity_torque(self.state[0])
        if self._has_tool_force:
            jacobian = self.nominal_dynamics.compute_tool_jacobian(self.state[0])
            plant.pushed_torque[:] = self._pushed_torque + self._tool_force @ jacobian[:3]
        for step_index in self._step_indices:
            if self.wall:
                plant.surface.point[:] = self.wall.kinematics.compute_tool_pose(self._link_state[0])[1]
                plant.surface.jacobian[:] = self.wall.kinematics.compute_tool_jacobian(self._link_state[0])[:3]
            positions, velocities = plant.body_state.tolist()  # pybullet crashes on arrays
            mass_matrix = pb.calculateMassMatrix(body, positions, 0, client)
            bias = pb.calculateInverseDynamics(body, positions, velocities, self._zero_accelerations, 0, client)
            self._pack_dynamics(plant.body_dynamics, 0, *itertools.chain(*mass_matrix, bias))
            advance_plant(plant.arena, step_index == 0)
        self.state: Array = self._link_state.copy()
        self.tick += 1
        if self._viewer:
            self._viewer.show_in_real_time(self.state[0], self.tick / self.config.controller.rate_hz)

    def stop(self) -> None:
        """Brake: the arm comes to rest where it is, and pending commands are dropped."""
        is_solid = self.plant.surface.is_solid
        self.place(self.state[0])
        self.plant.surface.is_solid = is_solid

    def place(self, q: ArrayLike, qd: ArrayLike | None = None) -> None:
        """Set the links' state, and drop pending commands. Elastic joints start deflected by the arm's weight."""
        plant, link_state = self.plant, self._link_state
        link_state[0], link_state[1] = q, 0 if qd is None else qd
        self.state = link_state.copy()
        if plant.motor_offset:
            deflection = BatchDynamics(self.true_model).compute_gravity_torque(self.state[0]) / plant.joint_stiffness
            plant.state[:, plant.motor_offset :] = self.state[0] + deflection, self.state[1]
        plant.body_state[:] = plant.multipliers * link_state[:, plant.driver_indices]
        plant.body_state[0] += plant.offsets
        plant.constraint_torque[:] = plant.drives.queue[:] = plant.drives.tick = 0
        plant.surface.is_solid = False  # q may be behind the wall
        self.applied = np.zeros(self._joint_count) if self.is_gravity_compensated else None

    @property
    def applied(self) -> Array | None:
        """The last command after the drives' limits, from which the rate limit counts. None: there was none."""
        return self.plant.drives.applied.copy() if self.plant.drives.has_applied else None

    @applied.setter
    def applied(self, tau: Array | None) -> None:
        self.plant.drives.has_applied = tau is not None
        self.plant.drives.applied[:] = 0 if tau is None else tau

    @property
    def external_torque(self) -> Array:
        """The true torque of pushes and contact on the joints in the last tick, (joints,) in N m or N."""
        return self.plant.external_torque.copy()

    @property
    def contact_force(self) -> Array:
        """The true force of the wall on the arm in the last tick, (3,) in the base frame, N."""
        return self.plant.contact_force.copy()

    def tool_position(self) -> Array:
        """Return the tool's true position in the base frame, m."""
        return self.nominal_dynamics.compute_tool_pose(self.state[0])[1]

    def compute_link_position(self, link: str) -> Array:
        """Return the true position of a link's origin in the base frame, m."""
        return self._make_link_kinematics(link).compute_tool_pose(self.state[0])[1]

    def carry(self, kg: float) -> None:
        """Set the payload's mass."""
        self.true_model = add_payload(self._unloaded_model, kg)
        self._world.load_body(make_body_urdf(self.true_model), self.true_model.gravity)

    def push(self, torque: ArrayLike = 0.0, force: ArrayLike = 0.0) -> None:
        """Add a `torque` on the joints and a `force` at the tool (base frame), until their opposites are added."""
        self._pushed_torque += np.asarray(torque, float)
        self._tool_force += np.asarray(force, float)
        self._has_tool_force = bool(self._tool_force.any())
        self.plant.pushed_torque[:] = self._pushed_torque

    def set_stops(self, min_position: ArrayLike, max_position: ArrayLike) -> None:
        """Move the joints' hard stops, rad or m."""
        self.plant.min_position[: self._joint_count] = min_position
        self.plant.max_position[: self._joint_count] = max_position

    def raise_wall(self, point: ArrayLike, normal: ArrayLike, **keys: Any) -> None:
        """Replace the wall. `keys` are `stiffness`, `friction`, `link` and `hole`, as in `sim.wall`."""
        wall, surface = WallConfig(**keys), self.plant.surface
        kinematics = self._make_link_kinematics(wall.link) if wall.link else self.nominal_dynamics
        surface.origin[:], surface.normal[:] = point, np.divide(normal, np.linalg.norm(normal))
        surface.stiffness, surface.friction, surface.is_solid = wall.stiffness, wall.friction, False
        surface.hole_clearance, surface.hole_depth = (wall.hole.clearance, wall.hole.depth) if wall.hole else (0, 0)
        self.wall = Wall(self.plant.contact_force, surface.normal, kinematics)
        if self._viewer:
            self._viewer.show_wall(surface.origin, surface.normal)

    def remove_wall(self) -> None:
        self.wall, self.plant.surface.stiffness = None, 0
        if self._viewer:
            self._viewer.hide_wall()

    def close(self) -> None:
        self._world.close()
        if self._viewer:
            self._viewer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _make_link_kinematics(self, link: str) -> BatchDynamics:
        return BatchDynamics(move_tool(self.nominal_model, self._urdf, "sim.wall.link", link, np.zeros(3)))

    def _schedule(self, time_s: float, action: Callable[[], object]) -> None:
        heapq.heappush(self._events, (round(time_s * self.config.controller.rate_hz), next(self._event_ids), action))

    def _schedule_events(self) -> None:
        sim, is_wiping = self.config.sim, self.config.motion.kind == "wipe"
        for change in sim.payload_changes:
            self._schedule(change.at_s, partial(self.carry, change.kg))
        for push in sim.pushes:
            self._schedule(push.at_s, partial(self.push, push.torque, push.force))
            release = partial(self.push, np.negative(push.torque), np.negative(push.force))
            self._schedule(push.at_s + push.duration_s, release)
        wall = sim.wall or (WallConfig() if is_wiping else None)
        if wall is None:
            return
        if wall.point is None and not is_wiping:
            raise InputError("sim.wall.point is missing: give a point on the wall, or set motion.kind to wipe")
        if wall.link:
            self._make_link_kinematics(wall.link)  # an unknown link is an error before the run
        point = wall.point or compute_table_point(self.config, self.nominal_model)
        normal = wall.normal or compute_up_direction(self.nominal_model)
        self._schedule(
            wall.at_s, partial(self.raise_wall, point, normal, **wall.model_dump(exclude={"point", "normal"}))
        )
        if wall.duration_s:
            self._schedule(wall.at_s + wall.duration_s, self.remove_wall)


def _generate_noise(seed: int, deviation: Array) -> Iterator[Array]:
    rng = make_rng(seed, RandomStream.SENSOR_NOISE)
    while True:
        yield from deviation * rng.standard_normal((128, *deviation.shape))
