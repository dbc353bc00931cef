"""A point against a plane that may have a hole: a spring-damper along the normal, and Coulomb friction that sticks."""

import math

import numpy as np

from cmacrt.compiler.arena import Block, Matrix, Vector
from cmacrt.compiler.jit import kernel

DAMPING_RATIO = 0.5  # of the contact's spring with the arm's effective mass


class Surface(Block):
    """Vectors are (3,), in the base frame, in SI units."""

    stiffness: float  # 0: there is no surface
    friction: float
    hole_clearance: float  # 0: there is no hole
    hole_depth: float
    is_solid: int  # the point has been on the free side
    origin: Vector[np.float64]
    normal: Vector[np.float64]
    point: Vector[np.float64]  # the arm's contact point
    jacobian: Matrix[np.float64]  # of that point, (3, joints)
    velocity: Vector[np.float64]
    penetration: Vector[np.float64]  # the shortest displacement that frees the point
    shear: Vector[np.float64]  # the friction force: a tangential spring that slips at the Coulomb limit
    force: Vector[np.float64]  # on the arm


@kernel(inline=True)
def compute_dot(a: np.ndarray, b: np.ndarray) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@kernel(inline=True)
def compute_height(surface: Surface) -> float:
    """Return the point's signed distance from the plane, m."""
    return compute_dot(surface.point, surface.normal) - compute_dot(surface.origin, surface.normal)


@kernel(inline=True)
def _update_penetration(surface: Surface) -> None:
    height, penetration = compute_height(surface), surface.penetration
    for axis in range(3):
        penetration[axis] = surface.point[axis] - surface.origin[axis] - height * surface.normal[axis]
    radius = math.sqrt(compute_dot(penetration, penetration))
    side_depth, normal_depth = max(radius - surface.hole_clearance, 0.0), max(-height, 0.0)
    if surface.hole_clearance > 0 and side_depth < normal_depth:  # nearer to the hole's side than to the plane
        normal_depth = max(normal_depth - surface.hole_depth, 0.0)
    else:
        side_depth = 0.0
    for axis in range(3):
        penetration[axis] = normal_depth * surface.normal[axis] - side_depth * penetration[axis] / max(radius, 1e-12)


@kernel(inner=True)
def update_contact_force(surface: Surface, mobility: np.ndarray, dt: float) -> None:
    """Update `force` from `point` and `velocity`. `mobility` is J M⁻¹ Jᵀ at the point, (3, 3) in 1/kg."""
    _update_penetration(surface)
    direction, shear, velocity = surface.penetration, surface.shear, surface.velocity
    depth = math.sqrt(compute_dot(direction, direction))
    if not depth > 0:
        for axis in range(3):
            shear[axis] = surface.force[axis] = 0.0
        return
    inverse_mass = 1e-12
    for axis in range(3):
        direction[axis] /= depth
    for row in range(3):
        for column in range(3):
            inverse_mass += direction[row] * mobility[row, column] * direction[column]
    normal_speed = compute_dot(velocity, direction)
    damping = 2 * DAMPING_RATIO * math.sqrt(surface.stiffness / inverse_mass)
    spring_force = surface.stiffness * depth
    # The damper is limited to the spring's force, so the force rises from 0 at impact and never pulls.
    normal_force = spring_force + min(max(-damping * normal_speed, -spring_force), spring_force)
    for axis in range(3):
        shear[axis] -= surface.stiffness * velocity[axis] * dt
    normal_shear = compute_dot(shear, direction)
    for axis in range(3):
        shear[axis] -= normal_shear * direction[axis]
    slip_scale = min(surface.friction * normal_force / max(math.sqrt(compute_dot(shear, shear)), 1e-12), 1.0)
    for axis in range(3):
        shear[axis] *= slip_scale
        surface.force[axis] = normal_force * direction[axis] + shear[axis]
