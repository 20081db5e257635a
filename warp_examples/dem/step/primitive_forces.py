"""The forces of *primitive* walls, such as planes. Each listed one becomes a `Contact` for the law."""

import functools
from typing import Any

import warp as wp

from warp_examples.core import split
from warp_examples.dem.data.accumulators import own_copy
from warp_examples.dem.data.carried_values import note_wall_heat
from warp_examples.dem.data.contact_list import (
    HAS_HISTORY,
    block_threads,
    facet_of,
    load_word,
    owner_of,
    part_of,
    wall_of,
)
from warp_examples.dem.data.contacts import (
    force_of,
    friction_torque,
    note_wall_contact,
    record_wall_overlap,
    thawed,
    wall_contact,
    with_recoil,
)
from warp_examples.dem.data.damping_groups import NO_GROUP, make_damping_share, wall_membership
from warp_examples.dem.data.force_sums import Effect
from warp_examples.dem.data.model import Model, Variant, law_loaders, load_material
from warp_examples.dem.data.poses import Surface, gives_way, lever_to, surface_at, with_belt
from warp_examples.dem.data.wall_loads import NO_FACE, WallForce, add_wall_force, add_wall_load
from warp_examples.dem.meshes.coincident_walls import ContactPlace, acting_on_primitive, place_on_wall
from warp_examples.dem.step.entries import Block, make_entry_effects
from warp_examples.dem.step.flows import make_flow_sums
from warp_examples.dem.walls.folds import make_share_in_fold
from warp_examples.dem.walls.joints import is_hidden
from warp_examples.dem.walls.primitives import geometry_of, nearest_on_plane, repeats_earlier_wall
from warp_examples.particles.columns import Particles
from warp_examples.particles.records import load


@functools.cache
def make_primitive_forces(variant: Variant) -> wp.Function:
    """Build `add_primitive_forces`, which each thread of a block calls for its share of the wall entries."""
    law, observing = variant.law, variant.observing
    respond, spins = law.respond, law.spins
    Constants: Any = law.constants_type
    load_grain, load_springs, _ = law_loaders(law)
    add_effect, keep_history, drop_history = make_entry_effects(variant)
    damping_share, with_damping_share = make_damping_share(law)
    exchange: Any = law.exchange
    add_flows = make_flow_sums(law.flowing).add_flows
    share_in_fold = make_share_in_fold(law.is_hertzian, variant.has_solids)
    _, nearest_on_facet, overlap_on_the_way = geometry_of(has_solids=variant.has_solids)

    @wp.func
    def add_primitive(
        model: wp.ref[Model],
        wall_constants: wp.array2d[Constants],
        particles: wp.ref[Particles],
        block: Block,
        entry: wp.int64,
    ) -> None:
        word = load_word(model.contact_list.words, entry)
        row = owner_of(word, block.first_row)
        wall = wall_of(word)
        position = load(particles.position, row)
        anchor = load(model.common.anchor, row)
        if wp.static(variant.is_simple_scene):
            nearest = nearest_on_plane(model.common.space, model.poses, wall, position, anchor)
            surface = Surface()
        else:
            facet = wp.where(wp.static(variant.has_solids), facet_of(word), 0)
            nearest = nearest_on_facet(model.common.space, model.poses, block.k, wall, facet, position, anchor)
            surface = surface_at(model.poses, block.k, wall, nearest.point)
            surface = with_belt(model.poses, block.k, wall, surface, nearest.normal)
        lever = lever_to(model.poses, wp.where(wp.static(variant.is_simple_scene), 0, block.k), wall, nearest.point)
        material = int(0)
        if wp.static(variant.has_materials):
            material = load_material(model.materials, row)
        grain = load_grain(model, particles, row, position)
        overlap = split.taken_from(wp.where(wp.static(spins), grain.radius, 0.0), nearest.distance)
        if wp.static(variant.has_obstacles):  # A fast particle may have jumped across a thin wall.
            path = grain.velocity * block.history_dt
            jumped = overlap_on_the_way(model.poses, block.k, wall, nearest, path, block.history_dt, grain.radius)
            overlap = wp.where(jumped > model.overlaps.limit * grain.radius, jumped, overlap)
        on_wall = WallForce(wall, NO_FACE, lever, surface, wp.vec3(), wp.vec3(), 0.0)
        is_frozen = grain.inverse_mass == 0.0
        is_apart = is_frozen
        if wp.static(variant.has_free_primitives):
            if is_frozen and gives_way(model.poses, block.k, wall):
                is_apart = False
                grain = thawed(model, grain)
        if wp.static(variant.has_solids):
            if -model.relations.widest_gap < overlap and overlap <= model.overlaps.limit * grain.radius:
                is_apart = is_apart or is_hidden(model, block.k, wall, nearest, position, anchor, grain.radius)
        # Walls that lie in one surface give one contact, and only one of them acts.
        if wp.static(variant.has_coincident_walls):
            is_apart = is_apart or overlap <= -model.relations.widest_gap
            is_apart = is_apart or repeats_earlier_wall(model, block.k, wall, nearest.point, grain.radius)
            if not is_apart:
                contact_place = ContactPlace(position, anchor, nearest.normal, nearest.distance.high)
                acting = acting_on_primitive(model, block.k, row, grain, contact_place, wall, nearest.point)
                on_wall = place_on_wall(model, block.k, acting, nearest.normal)
        if is_apart or overlap <= -model.poses[0, on_wall.wall].reach:
            drop_history(model, entry, word)
            return
        contact = wall_contact(grain, on_wall.wall, on_wall.surface, nearest.normal, overlap, block.history_dt)
        if wp.static(variant.has_free_primitives):
            contact = with_recoil(contact, model.poses, block.k, on_wall)
        record_wall_overlap(model, block.k, grain, on_wall.wall, contact, wp.static(observing))
        contact.is_new = word & HAS_HISTORY == 0
        springs = load_springs(model.contact_list, entry, word & HAS_HISTORY != 0)
        share = float(1.0)
        if wp.static(variant.has_folds):  # Walls that meet in a fold, such as a shallow trough, share one damper.
            share = share_in_fold(model, block.k, wall, nearest, position, anchor, contact)
        if wp.static(variant.has_clumps):
            member = wall_membership(model.groups, row)
            if member.key != NO_GROUP and not is_frozen:  # The group has all its clump's wall contacts, even in folds.
                share = damping_share(model.groups, member, contact)
        damped = with_damping_share(contact, share)
        response, stretched = respond(wall_constants[material, on_wall.wall], damped, springs)
        if wp.static(law.acts_across_gaps):
            if response.apart:
                drop_history(model, entry, word)
                return
        keep_history(model, block, entry, word, stretched, wp.static(law.acts_across_gaps))

        effect = Effect()
        effect.force = force_of(contact, response)
        effect.torque = friction_torque(grain.radius, contact, response, 1.0)
        effect.energy = response.energy
        add_effect(model, block, row, grain, effect)
        on_wall.force = effect.force
        on_wall.normal_force = response.normal
        on_wall.moment = wp.cross(nearest.distance.high * nearest.normal, effect.force)
        if wp.static(spins):
            on_wall.moment += effect.torque
        # Each thread and block adds to another copy of the wall's totals, so that few atomics collide.
        copy = block.thread + (block.first_row >> model.contact_list.block_shift) * 32
        copy = own_copy(copy, part_of(model.contact_list, block.first_row))
        if wp.static(variant.is_simple_scene):
            add_wall_force(model.loads, on_wall, copy, wp.static(observing))
        else:
            add_wall_load(model.loads, model.poses, block.k, on_wall, contact, copy, model.dt, wp.static(observing))
        if wp.static(variant.has_flows):
            flows = exchange(wall_constants[material, on_wall.wall], contact, response)
            add_flows(model, block, row, grain, flows)
            note_wall_heat(model, on_wall.wall, copy, flows)
        if wp.static(observing):
            note_wall_contact(model, grain, contact, on_wall)

    @wp.func
    def add_primitive_forces(
        model: wp.ref[Model], wall_constants: wp.array2d[Constants], particles: wp.ref[Particles], block: Block
    ) -> None:
        # The last threads take the first walls, since those threads had the fewest pairs.
        index = block.segment.pairs_end + block_threads() - 1 - block.thread
        entry = block.segment.start + wp.int64(index)
        left = block.segment.walls_end - index  # Counting down takes one register less than keeping the end.
        while left > 0:
            add_primitive(model, wall_constants, particles, block, entry)
            entry += wp.int64(block_threads())
            left -= block_threads()

    return add_primitive_forces
