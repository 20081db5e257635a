"""Shares the damping between two small clumps without the table of `data/damping_groups.py`.

With so few spheres, trying each of one clump against each of the other costs less than filling and reading a table.
"""

import functools

import warp as wp

from warp_examples.core.intrinsics import inverse_root
from warp_examples.dem.data.damping_groups import make_amplitude, scale_for
from warp_examples.dem.data.model import Model
from warp_examples.dem.data.rigid_bodies import MOST_IN_A_SMALL_CLUMP, NO_ROW, load_siblings
from warp_examples.particles.columns import Particles, radius_of
from warp_examples.particles.records import Record, load
from warp_examples.particles.space import difference

_Positions = wp.types.matrix((MOST_IN_A_SMALL_CLUMP, 4), wp.uint32)  # a position record in each row


@wp.func
def _points_forwards(vector: wp.vec3) -> bool:
    """True of exactly one of a vector and its opposite."""
    return wp.where(vector.x != 0.0, vector.x, wp.where(vector.y != 0.0, vector.y, vector.z)) > 0.0


@functools.cache
def make_direct_share(is_hertzian: bool) -> wp.Function:
    """Build `direct_share`, the factor on the damper of two rows whose centres are `separation` apart."""
    amplitude_of = make_amplitude(is_hertzian)

    @wp.func
    def term_of(model: Model, position: Record, other: Record) -> wp.vec4:
        """The normal and the amplitude of two spheres' contact, or zeros if they do not touch."""
        apart = difference(position, other, model.common.space.quantum)
        radii = radius_of(position) + radius_of(other)
        if wp.length_sq(apart) >= radii * radii:
            return wp.vec4()
        inverse_distance = inverse_root(wp.length_sq(apart))
        normal = apart * inverse_distance
        overlap = radii - wp.length_sq(apart) * inverse_distance
        amplitude = amplitude_of(model.groups, overlap, radius_of(position) * radius_of(other) / radii)
        return wp.vec4(normal.x, normal.y, normal.z, amplitude)

    @wp.func
    def direct_share(model: Model, particles: Particles, row: int, other_row: int, separation: wp.vec3) -> float:
        # A pair may be listed from both sides, which must add the same terms in the same order.
        first_row = wp.where(_points_forwards(separation), row, other_row)
        second_row = row + other_row - first_row
        rows = load_siblings(model.groups.siblings, first_row)
        other_rows = load_siblings(model.groups.siblings, second_row)
        others = _Positions()
        for index in range(MOST_IN_A_SMALL_CLUMP):
            if other_rows[index] != NO_ROW:
                others[index] = load(particles.position, other_rows[index])

        sums = wp.vec4()
        contacts = int(0)
        while rows[0] != NO_ROW:
            position = load(particles.position, rows[0])
            for index in range(MOST_IN_A_SMALL_CLUMP):
                term = wp.vec4()
                if other_rows[index] != NO_ROW:
                    term = term_of(model, position, others[index])
                sums += term.w * term
                contacts += wp.where(term.w > 0.0, 1, 0)
            rows = wp.vec4i(rows[1], rows[2], rows[3], NO_ROW)
        if contacts < 2:
            return 1.0
        own = term_of(model, load(particles.position, first_row), load(particles.position, second_row))
        return scale_for(sums, own.w, wp.vec3(own.x, own.y, own.z))

    return direct_share
