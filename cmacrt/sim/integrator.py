"""One time step of the links, the drives and the contact.

pybullet supplies the links' mass matrix and bias torque. Its own stepper has no reflected rotor inertia and no elastic
joints, so the step is taken here: semi-implicit Euler, with dry friction and the joint stops as impulses, solved by
projected Gauss-Seidel (Moreau's time-stepping).

The coordinates are the joints' link positions, followed by their motor positions if the joints are elastic.
"""

import math
from typing import Any

import numpy as np

from cmacrt.compiler.arena import Block, Matrix, Vector
from cmacrt.compiler.jit import kernel
from cmacrt.sim.contact import Surface, compute_dot, compute_height, update_contact_force
from cmacrt.sim.drives import (
    Drives,
    accept_command,
    compute_friction_limit,
    compute_ripple,
    subtract_cable_torques,
    update_motor_torque,
)

_MAX_SUBSTEP_PHASE = 0.3  # rad of the fastest spring's oscillation per substep
_MAX_SUBSTEPS = 2000
_MAX_ITERATIONS = 200
_VELOCITY_TOLERANCE = 1e-9  # rad/s or m/s
_CONTACT_MARGIN = 1e-4  # m


class Plant(Block):
    """The simulated arm's parameters and state, in SI units."""

    drives: Drives
    surface: Surface
    dt: float  # of one step
    joint_count: int
    motor_offset: int  # index of the first motor coordinate: 0 for rigid joints, else joint_count
    rotor_inertia: Vector[np.float64]  # (joints,)
    joint_stiffness: Vector[np.float64]
    joint_damping_ratio: Vector[np.float64]
    min_position: Vector[np.float64]  # the stops, (coordinates,)
    max_position: Vector[np.float64]

    # pybullet's joints, mimic joints included: position = multiplier · q[driver] + offset
    driver_indices: Vector[np.int64]
    multipliers: Vector[np.float64]
    offsets: Vector[np.float64]
    body_state: Matrix[np.float64]  # position and velocity, (2, bodies)
    body_dynamics: Matrix[np.float64]  # the mass matrix, then a row of bias torques, (bodies + 1, bodies)

    state: Matrix[np.float64]  # position and velocity, (2, coordinates)
    pushed_torque: Vector[np.float64]  # (joints,)
    external_torque: Vector[np.float64]  # pushes and contact, mean over the last step
    contact_force: Vector[np.float64]  # mean over the last step, (3,)

    inverse_mass: Matrix[np.float64]  # (coordinates, coordinates)
    mobility: Matrix[np.float64]  # of the contact point, (3, 3)
    step_torque: Vector[np.float64]  # the torques that are constant over a step, (coordinates,)
    net_torque: Vector[np.float64]
    friction_limit: Vector[np.float64]
    constraint_torque: Vector[np.float64]  # of friction and stops; the last solution starts the next


@kernel(inline=True)
def _invert_in_place(matrix: np.ndarray) -> None:
    """Gauss-Jordan elimination, which needs no pivoting on a positive definite matrix."""
    size = len(matrix)
    for pivot in range(size):
        scale, matrix[pivot, pivot] = 1 / matrix[pivot, pivot], 1.0
        for column in range(size):
            matrix[pivot, column] *= scale
        for row in range(size):
            factor = matrix[row, pivot]
            if row != pivot and factor != 0:
                matrix[row, pivot] = 0.0
                for column in range(size):
                    matrix[row, column] -= factor * matrix[pivot, column]


@kernel(inline=True)
def _assemble_equations(plant: Plant) -> None:
    """Fill `inverse_mass`, `step_torque` and `friction_limit`."""
    mass, torque, drives, body_count = plant.inverse_mass, plant.step_torque, plant.drives, len(plant.multipliers)
    for row in range(len(torque)):
        torque[row] = 0.0
        for column in range(len(torque)):
            mass[row, column] = 0.0
    for body in range(body_count):
        row, multiplier = plant.driver_indices[body], plant.multipliers[body]
        torque[row] -= multiplier * plant.body_dynamics[body_count, body]
        for other in range(body_count):
            entry = multiplier * plant.multipliers[other] * plant.body_dynamics[body, other]
            mass[row, plant.driver_indices[other]] += entry
    subtract_cable_torques(drives, plant.state[0], torque)
    for joint in range(plant.joint_count):
        motor = plant.motor_offset + joint
        position, velocity = plant.state[0, motor], plant.state[1, motor]
        motor_torque = update_motor_torque(drives, joint)
        limit = compute_friction_limit(drives, joint, position, abs(velocity), motor_torque)
        plant.friction_limit[motor] = max(limit, 0.0)
        torque[joint] += plant.pushed_torque[joint]
        torque[motor] += motor_torque - compute_ripple(drives, joint, position)
        torque[motor] -= min(limit, 0.0) * math.copysign(1.0, velocity)
        # dt · damping makes the viscous term implicit, so that it is stable on a light link.
        mass[motor, motor] += plant.rotor_inertia[joint] + plant.dt * drives.viscous_friction[joint]
    _invert_in_place(mass)


@kernel(inline=True)
def _update_point_velocity(plant: Plant) -> None:
    surface = plant.surface
    for axis in range(3):
        surface.velocity[axis] = 0.0
        for joint in range(plant.joint_count):
            surface.velocity[axis] += surface.jacobian[axis, joint] * plant.state[1, joint]


@kernel(inline=True)
def _detect_contact(plant: Plant) -> bool:
    """Return whether the point can reach the surface in this step, and if so update `mobility`."""
    surface = plant.surface
    if surface.stiffness == 0:
        return False
    height = compute_height(surface)
    if height >= -_CONTACT_MARGIN:
        surface.is_solid = 1
    _update_point_velocity(plant)
    if not surface.is_solid or height > _CONTACT_MARGIN + plant.dt * abs(compute_dot(surface.velocity, surface.normal)):
        return False
    for row in range(3):
        for column in range(3):
            entry = 0.0
            for i in range(plant.joint_count):
                for j in range(plant.joint_count):
                    entry += surface.jacobian[row, i] * plant.inverse_mass[i, j] * surface.jacobian[column, j]
            plant.mobility[row, column] = entry
    return True


@kernel(inline=True)
def _compute_spring_mobility(plant: Plant, joint: int) -> float:
    """Return the inverse of the reduced inertia of an elastic joint's rotor and link."""
    motor = plant.motor_offset + joint
    return plant.inverse_mass[joint, joint] + plant.inverse_mass[motor, motor]


@kernel(inline=True)
def _count_substeps(plant: Plant, is_near_surface: bool) -> int:
    """The trace of M⁻¹ K bounds the square of the highest natural frequency."""
    trace = 0.0
    for joint in range(plant.motor_offset):
        trace += plant.joint_stiffness[joint] * _compute_spring_mobility(plant, joint)
    if is_near_surface:
        trace += plant.surface.stiffness * (plant.mobility[0, 0] + plant.mobility[1, 1] + plant.mobility[2, 2])
    count = plant.dt * math.sqrt(trace) / _MAX_SUBSTEP_PHASE
    return 1 + int(min(count, _MAX_SUBSTEPS)) if count > 0 else 1


@kernel(inline=True)
def _update_net_torque(plant: Plant) -> None:
    """Add viscous friction and the joints' springs to `step_torque`."""
    torque, state = plant.net_torque, plant.state
    for index in range(len(torque)):
        torque[index] = plant.step_torque[index]
    for joint in range(plant.joint_count):
        motor = plant.motor_offset + joint
        torque[motor] -= plant.drives.viscous_friction[joint] * state[1, motor]
        if motor != joint:
            stiffness = plant.joint_stiffness[joint]
            critical_damping = 2 * math.sqrt(stiffness / _compute_spring_mobility(plant, joint))
            spring = stiffness * (state[0, motor] - state[0, joint])
            spring += plant.joint_damping_ratio[joint] * critical_damping * (state[1, motor] - state[1, joint])
            torque[joint] += spring
            torque[motor] -= spring


@kernel(inline=True)
def _add_contact_torque(plant: Plant, dt: float) -> None:
    surface, weight = plant.surface, dt / plant.dt
    update_contact_force(surface, plant.mobility, dt)
    for axis in range(3):
        plant.contact_force[axis] += weight * surface.force[axis]
        for joint in range(plant.joint_count):
            torque = surface.jacobian[axis, joint] * surface.force[axis]
            plant.net_torque[joint] += torque
            plant.external_torque[joint] += weight * torque


@kernel(inline=True)
def _apply_impulse(plant: Plant, index: int, impulse: float) -> None:
    for other in range(len(plant.net_torque)):
        plant.state[1, other] += plant.inverse_mass[index, other] * impulse


@kernel(inline=True)
def _integrate_state(plant: Plant, dt: float) -> None:
    state, count = plant.state, len(plant.net_torque)
    for index in range(count):
        _apply_impulse(plant, index, dt * (plant.net_torque[index] + plant.constraint_torque[index]))
    for _ in range(_MAX_ITERATIONS):
        largest_change = 0.0
        for index in range(count):
            gain = dt * plant.inverse_mass[index, index]  # velocity per unit of torque
            free = state[1, index] - gain * plant.constraint_torque[index]
            velocity = math.copysign(max(abs(free) - gain * plant.friction_limit[index], 0.0), free)
            velocity = min(velocity, max(plant.max_position[index] - state[0, index], 0.0) / dt)
            velocity = max(velocity, min(plant.min_position[index] - state[0, index], 0.0) / dt)
            change = velocity - state[1, index]
            if abs(change) > 0:
                plant.constraint_torque[index] += change / gain
                _apply_impulse(plant, index, dt * change / gain)
                largest_change = max(largest_change, abs(change))
        if largest_change < _VELOCITY_TOLERANCE:
            break
    for index in range(count):
        state[0, index] += dt * state[1, index]


@kernel
def advance_plant(arena: Any, starts_tick: bool) -> None:
    """Advance by `dt`, from `body_dynamics` and the surface's point and Jacobian at the current state."""
    plant = Plant(arena)
    surface = plant.surface
    if starts_tick:
        accept_command(plant.drives)
    _assemble_equations(plant)
    for joint in range(plant.joint_count):
        plant.external_torque[joint] = plant.pushed_torque[joint]
    for axis in range(3):
        plant.contact_force[axis] = 0.0
    is_near_surface = _detect_contact(plant)
    substep_count = _count_substeps(plant, is_near_surface)
    dt = plant.dt / substep_count
    for _ in range(substep_count):
        _update_net_torque(plant)
        if is_near_surface:
            _add_contact_torque(plant, dt)
        _integrate_state(plant, dt)
        if is_near_surface:
            _update_point_velocity(plant)
            for axis in range(3):
                surface.point[axis] += dt * surface.velocity[axis]
    for body in range(len(plant.multipliers)):
        driver, multiplier = plant.driver_indices[body], plant.multipliers[body]
        plant.body_state[0, body] = multiplier * plant.state[0, driver] + plant.offsets[body]
        plant.body_state[1, body] = multiplier * plant.state[1, driver]
