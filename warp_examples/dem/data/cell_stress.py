"""What a step adds up in a deforming cell, so that the cell knows its stress.

A *moment* is a stress times the cell's volume [J]. A contact's is its force times the line between the two centres, and
a particle's is its mass times the square of its velocity. Each contact goes into the sums of one of its particles, and
each particle's sums then go into one accumulator.
"""

from typing import TypeAlias

import warp as wp

from warp_examples.dem.data.accumulators import Total, add_term
from warp_examples.dem.data.force_sums import MOST_UNITS, Sums, add_to_extra_sum, read_and_clear_extra_sum, scale_of
from warp_examples.dem.data.poses import SERVO_STEPS
from warp_examples.dem.laws.law import Contact, Grain, Response

Symmetric: TypeAlias = wp.spatial_vector
"""A symmetric matrix, in the order of `COMPONENTS` in `scene/cell.py`."""
# The rows of the accumulator. `RESISTANCE` is the moment that a unit strain would add, if it took one servo interval.
MOMENT, RESISTANCE, MOMENTUM, MASS, READINGS = 0, 6, 7, 10, 11
STRESS_SUMS = RESISTANCE + 1
"""A particle has this many extra sums for its contacts."""
# These factors keep a contact's terms within the range of a particle's sums.
_MOMENT_SHRINK, RESISTANCE_SHRINK = 2.0**-3, 2.0**-14
_BOND_STIFFNESS = 0.1  # of a contact's mass over the step squared; a default step keeps a bond softer than this


@wp.struct
class StressReadings:
    totals: wp.array2d[Total]  # first half: the step before a servo's choice; second half: a measuring pass
    per_joule: float  # the accumulator's units in one joule
    usual_speed: float  # The momentum is multiplied by this, and the mass by its square, to make joules [m/s].


@wp.func
def _symmetric_product(a: wp.vec3, b: wp.vec3) -> Symmetric:
    shears = wp.vec3(a.x * b.y + a.y * b.x, a.x * b.z + a.z * b.x, a.y * b.z + a.z * b.y)
    return wp.spatial_vector(wp.cw_mul(a, b), 0.5 * shears)


@wp.struct
class SumsPlace:
    """Where one particle's sums for the stress are."""

    memory: wp.uint32
    first_sum: int
    row: int
    place: int  # the row's place in its block


@wp.func
def add_contact_moment(sums: Sums, at: SumsPlace, contact: Contact, response: Response, dt: float) -> None:
    """Add a pair's moment and its resistance to the sums of its second particle, which is the larger."""
    distance = contact.first_radius + contact.second_radius - contact.overlap
    force = response.normal * contact.normal + response.tangential
    per_joule = scale_of(sums, contact.second_radius).torque
    moment = _symmetric_product(contact.normal, force) * (distance * per_joule * _MOMENT_SHRINK)
    for index in range(6):
        add_to_extra_sum(sums, at.memory, at.first_sum + MOMENT + index, at.row, at.place, moment[index])
    # Hertz's tangent is 1.5 times the secant. A damper makes a fresh contact seem stiffer than any step could follow.
    stiffest = contact.mass / (dt * dt)
    stiffness = wp.min(1.5 * wp.abs(response.normal) / wp.max(wp.abs(contact.overlap), 1.0e-30), stiffest)
    stiffness = wp.where(response.is_bond, _BOND_STIFFNESS * stiffest, stiffness)
    stiffness += wp.sqrt(contact.mass * stiffness) / (float(SERVO_STEPS) * dt)  # This stands for the damper.
    resistance = stiffness * distance * distance * per_joule * RESISTANCE_SHRINK
    add_to_extra_sum(sums, at.memory, at.first_sum + RESISTANCE, at.row, at.place, wp.min(resistance, 0.5 * MOST_UNITS))


@wp.func
def add_particle_moment(readings: StressReadings, sums: Sums, at: SumsPlace, grain: Grain, observing: bool) -> None:
    """Move a particle's sums into the accumulator, and add its own motion."""
    first = wp.where(observing, READINGS, 0)
    to_units = readings.per_joule / scale_of(sums, grain.radius).torque
    mass = wp.where(grain.inverse_mass > 0.0, readings.per_joule / grain.inverse_mass, 0.0)
    kinetic = _symmetric_product(mass * grain.velocity, grain.velocity)
    for index in range(6):
        contacts = read_and_clear_extra_sum(sums, at.memory, at.first_sum + MOMENT + index, at.row, at.place)
        moment = contacts * (to_units / _MOMENT_SHRINK) + kinetic[index]
        add_term(readings.totals, first + MOMENT + index, at.row, moment)
    resistance = read_and_clear_extra_sum(sums, at.memory, at.first_sum + RESISTANCE, at.row, at.place)
    add_term(readings.totals, first + RESISTANCE, at.row, resistance * to_units)
    for axis in range(3):
        add_term(readings.totals, first + MOMENTUM + axis, at.row, mass * readings.usual_speed * grain.velocity[axis])
    add_term(readings.totals, first + MASS, at.row, mass * readings.usual_speed * readings.usual_speed)
