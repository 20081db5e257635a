"""The mechanics of one bond.

A bond's stretch, shear and turn add up step by step and rotate with the pair, so spheres need no orientations. All
three are evaluated at the middle of the step, where the velocities are known, so a body that tumbles gathers no
strain. A stretch computed from the positions would pick up their rounding in every step, and heat a stiff body up.
"""

import warp as wp

from warp_examples.dem.laws.law import Grain, Response


@wp.struct
class BondMaterial:
    """What all bonds are made of. See `Bonds`."""

    youngs_modulus: float  # [Pa]
    shear_modulus: float  # [Pa]
    tensile_weakness: float  # the inverse of the strength [1/Pa]
    shear_weakness: float  # [1/Pa]
    radius_ratio: float
    damping: float
    is_parallel: bool


@wp.struct
class Bond:
    rest_gap: float  # between the surfaces, when the bond was made [m]
    stretch: float  # [m]
    shear: wp.vec3  # of the first sphere against the second, half way between their centres [m]
    turn: wp.vec3  # of the first against the second: a twist about the normal, and a bend across it [rad]


@wp.struct
class Span:
    """Two spheres as they are now. The first is the smaller."""

    first: Grain
    second: Grain
    normal: wp.vec3  # towards the first
    gap: float  # between the surfaces [m]


@wp.struct
class Strained:
    bond: Bond  # after the step
    response: Response
    load: float  # the stress over the strength; the bond breaks at 1


@wp.func
def _turned(vector: wp.vec3, angle: wp.vec3) -> wp.vec3:
    """Rotate a vector by a small angle. The change is added to it, so a vector that does not turn keeps its bits."""
    change = wp.cross(angle, vector)
    return vector + (change + 0.5 * wp.cross(angle, change))


@wp.func
def _across(vector: wp.vec3, normal: wp.vec3) -> wp.vec3:
    return vector - wp.dot(vector, normal) * normal


@wp.func
def _load_of(material: BondMaterial, pull: float, bending: float, shear: float, twisting: float) -> float:
    """Return the stress over the strength, from the greatest stress [Pa] that each kind of strain makes in the rod."""
    in_tension = (pull + bending) * material.tensile_weakness
    in_shear = (shear + twisting) * material.shear_weakness
    return wp.where(material.is_parallel, wp.max(in_tension, in_shear), wp.max(in_tension + in_shear, 0.0))


@wp.func
def strain(material: BondMaterial, span: Span, before: Bond, dt: float) -> Strained:
    first = span.first
    second = span.second
    normal = span.normal
    velocity = first.velocity - second.velocity
    turning = first.spin - second.spin
    mean_spin = 0.5 * (first.spin + second.spin)

    midway = (first.radius + second.radius + span.gap) * normal - 0.5 * dt * velocity
    midway_normal = wp.normalize(midway)
    slip = _across(velocity, midway_normal) - wp.cross(mean_spin, midway)
    pair_spin = wp.cross(midway, velocity) / wp.length_sq(midway) + wp.dot(mean_spin, midway_normal) * midway_normal
    angle = pair_spin * dt
    opening = wp.dot(velocity, midway_normal)
    bond = before
    bond.stretch += opening * dt
    bond.shear = _across(_turned(before.shear, angle) + _turned(slip * dt, 0.5 * angle), normal)
    bond.turn = _turned(before.turn, angle) + _turned(turning * dt, 0.5 * angle)
    stretch = bond.stretch
    twist = wp.dot(bond.turn, normal)
    bend = bond.turn - twist * normal

    length = first.radius + second.radius + bond.rest_gap
    radius = material.radius_ratio * first.radius
    area = wp.pi * radius * radius
    along = material.youngs_modulus * area / length  # [N/m]
    in_shear = material.shear_modulus * area / length  # [N/m]
    sideways = wp.where(material.is_parallel, in_shear, 3.0 * along * (radius / length) * (radius / length))  # [N/m]
    in_bending = 0.25 * along * radius * radius  # [N m]
    in_twisting = 0.5 * in_shear * radius * radius  # [N m]

    # Each of these two factors, times the square root of a stiffness, gives a damper.
    moving_damping = 2.0 * material.damping / wp.sqrt(first.inverse_mass + second.inverse_mass)
    turning_damping = moving_damping * wp.sqrt(0.4) * first.radius
    twist_rate = wp.dot(turning, normal)
    response = Response()
    response.is_bond = True
    response.patch = radius
    response.normal = -along * stretch - moving_damping * wp.sqrt(along) * opening
    response.tangential = -sideways * bond.shear - moving_damping * wp.sqrt(sideways) * _across(slip, normal)
    response.couple = -in_bending * bend - turning_damping * wp.sqrt(in_bending) * (turning - twist_rate * normal)
    response.couple -= (in_twisting * twist + turning_damping * wp.sqrt(in_twisting) * twist_rate) * normal
    # The inset and the extra couple move the sideways force from the surfaces to half way between the centres.
    response.inset = -0.5 * span.gap
    response.couple += 0.5 * (first.radius - second.radius) * wp.cross(normal, response.tangential)
    response.energy = 0.5 * (along * stretch * stretch + sideways * wp.length_sq(bond.shear))
    response.energy += 0.5 * (in_bending * wp.length_sq(bend) + in_twisting * twist * twist)

    pull = material.youngs_modulus * stretch / length
    bending = material.youngs_modulus * wp.length(bend) * radius / length
    twisting = material.shear_modulus * wp.abs(twist) * radius / length
    load = _load_of(material, pull, bending, sideways * wp.length(bond.shear) / area, twisting)
    return Strained(bond, response, load)
