"""Kernels that sum each damping group's contacts before a step. See `data/damping_groups.py`.

A group is all the contacts between the same two bodies. Contacts with meshes are added by the meshes' own kernel.
"""

import functools

import warp as wp

from warp_examples.core import split
from warp_examples.core.intrinsics import block_of
from warp_examples.dem.data import damping_groups
from warp_examples.dem.data.contact_list import (
    block_adds_to_row,
    block_threads,
    facet_of,
    owner_of,
    partner_of,
    thread_in_block,
    wall_of,
    word_at,
)
from warp_examples.dem.data.model import KERNEL_OPTIONS, Model, pass_is_skipped
from warp_examples.dem.walls.joints import is_hidden
from warp_examples.dem.walls.primitives import geometry_of, repeats_earlier_wall
from warp_examples.particles.columns import Particles, id_of, inverse_mass_of, radius_of
from warp_examples.particles.records import load
from warp_examples.particles.store import deforms, separation_of
from warp_examples.stepping.clock import report_fault
from warp_examples.stepping.faults import TOO_MANY_CONTACTS

# Either side of a pair must give it the same bits, so the compiler may not fuse its arithmetic.
_OPTIONS = KERNEL_OPTIONS | {"fuse_fp": False}
wp.set_module_options(_OPTIONS)


@wp.kernel
def clear_groups(model: Model, k: int, observing: bool) -> None:
    if not pass_is_skipped(model, k, observing):
        damping_groups.clear_slot(model.groups, wp.tid())


@functools.cache
def make_summing_kernel(is_hertzian: bool, has_solids: bool) -> wp.Kernel:
    nearest_on_facet = geometry_of(has_solids=has_solids).nearest_on_facet
    amplitude_of = damping_groups.make_amplitude(is_hertzian)

    @wp.func
    def sum_pair(
        model: Model, particles: Particles, k: int, first_row: int, row: int, other_row: int, is_new: bool
    ) -> bool:
        """Add a touching pair to its group. Return whether it has one, which for a parted pair needs `is_new`."""
        position = load(particles.position, row)
        other = load(particles.position, other_row)
        apart = separation_of(model.common, k, position, other, deforms(model.common))
        radii = radius_of(position) + radius_of(other)
        touches = wp.length_sq(apart) < radii * radii
        if not (touches or is_new):
            return False
        inverse_mass = inverse_mass_of(load(particles.spin, row))
        other_inverse_mass = inverse_mass_of(load(particles.spin, other_row))
        if not damping_groups.is_in_table(model.groups, inverse_mass, other_inverse_mass):
            return False
        body = damping_groups.body_of(model.groups, row, inverse_mass)
        other_body = damping_groups.body_of(model.groups, other_row, other_inverse_mass)
        member = damping_groups.pair_membership(body, other_body)
        if member.key == damping_groups.NO_GROUP:
            return False
        # A pair that is listed in two blocks is added by the block of its lower-numbered body.
        if touches and block_adds_to_row(model.contact_list, first_row, wp.where(member.side > 0.0, row, other_row)):
            radius = radius_of(position) * radius_of(other) / radii
            amplitude = amplitude_of(model.groups, radii - wp.length(apart), radius)
            if not damping_groups.add_to_group(model.groups, member, amplitude, wp.normalize(apart), 1.0):
                report_fault(model.schedule, TOO_MANY_CONTACTS, id_of(load(particles.velocity, row)))
        return True

    @wp.func
    def sum_primitive(model: Model, particles: Particles, k: int, row: int, wall: int, facet: int) -> None:
        member = damping_groups.wall_membership(model.groups, row)
        if member.key == damping_groups.NO_GROUP or inverse_mass_of(load(particles.spin, row)) == 0.0:
            return
        position = load(particles.position, row)
        anchor = load(model.common.anchor, row)
        nearest = nearest_on_facet(model.common.space, model.poses, k, wall, facet, position, anchor)
        overlap = split.taken_from(radius_of(position), nearest.distance)
        if wp.static(has_solids):
            if overlap > 0.0 and is_hidden(model, k, wall, nearest, position, anchor, radius_of(position)):
                return
        if overlap > 0.0 and not repeats_earlier_wall(model, k, wall, nearest.point, radius_of(position)):
            amplitude = amplitude_of(model.groups, overlap, radius_of(position))
            if not damping_groups.add_to_group(model.groups, member, amplitude, nearest.normal, 1.0):
                report_fault(model.schedule, TOO_MANY_CONTACTS, id_of(load(particles.velocity, row)))

    @wp.kernel(name="dem_groups", module="unique", module_options=_OPTIONS)
    def kernel(model: Model, k: int, particles: Particles, observing: bool) -> None:
        """The first step after a sort looks at every pair, so that later steps can skip blocks with no group."""
        if pass_is_skipped(model, k, observing):
            return
        block = block_of(wp.tid())
        segment = model.contact_list.segments[block]
        first_row = block << model.contact_list.block_shift
        for index in range(segment.pairs_end + thread_in_block(), segment.walls_end, block_threads()):
            word = word_at(model.contact_list, segment, index, segment.walls_end)
            sum_primitive(model, particles, k, owner_of(word, first_row), wall_of(word), facet_of(word))

        sorts = model.schedule.clock[0].sorts
        is_new = model.schedule.clock[0].age + k == 0  # whether this is the list's first step
        if not (is_new or model.groups.grouped_at[block] == sorts):
            return
        has_group = bool(False)
        for index in range(thread_in_block(), wp.where(is_new, segment.pairs_end, segment.active_end), block_threads()):
            word = word_at(model.contact_list, segment, index, segment.pairs_end)
            partner = partner_of(model.contact_list, segment, word, first_row)
            has_group = (
                sum_pair(model, particles, k, first_row, owner_of(word, first_row), partner, is_new) or has_group
            )
        if has_group and is_new:
            model.groups.grouped_at[block] = sorts

    return kernel
