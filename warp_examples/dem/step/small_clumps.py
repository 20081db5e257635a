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
    """Build `direct_share`, the factor on the damper of a pair of rows with these positions."""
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
    def direct_share(
        model: Model, particles: Particles, row: int, position: Record, other_row: int, other: Record
    ) -> float:
        # A pair may be listed from both sides, which must add the same terms in the same order.
        is_first = _points_forwards(difference(position, other, model.common.space.quantum))
        rows = load_siblings(model.groups.siblings, wp.where(is_first, row, other_row))
        second_rows = load_siblings(model.groups.siblings, wp.where(is_first, other_row, row))
        first = wp.where(is_first, position, other)
        seconds = _Positions()
        seconds[0] = wp.where(is_first, other, position)
        for index in range(1, MOST_IN_A_SMALL_CLUMP):
            if second_rows[index - 1] != NO_ROW:
                seconds[index] = load(particles.position, second_rows[index - 1])

        own = term_of(model, first, seconds[0])
        sums = wp.vec4()
        contacts = int(0)
        while True:
            sphere = first
            if rows[0] != NO_ROW:  # This load waits while the sphere before it is tried.
                first = load(particles.position, rows[0])
            for index in range(MOST_IN_A_SMALL_CLUMP):
                term = wp.vec4()
                if index == 0 or second_rows[wp.max(index - 1, 0)] != NO_ROW:
                    term = term_of(model, sphere, seconds[index])
                sums += term.w * term
                contacts += wp.where(term.w > 0.0, 1, 0)
            if rows[0] == NO_ROW:
                break
            rows = wp.vec4i(rows[1], rows[2], rows[3], NO_ROW)
        if contacts < 2:
            return 1.0
        return scale_for(sums, own.w, wp.vec3(own.x, own.y, own.z))

    return direct_share
