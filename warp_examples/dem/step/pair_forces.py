"""The forces between particles: each listed pair becomes a `Contact`, and goes through the law's `respond`.

A block's threads stride over its *segment*, which is its part of the contact list (`data/contact_list.py`). Each
*entry* there has a 32-bit *word*, which names two rows: the *owner*, which is in this block, and its *partner*, which
may be in any. A pair may be listed from either side or from both. So the law sees it in a fixed order, with the smaller
particle as the *first body*, or between equals the one with the lower id.
"""

import functools
from typing import Any

import warp as wp

from warp_examples.core.intrinsics import inverse_root, multiply_add, sum_of_products
from warp_examples.core.structs import EmptyStruct
from warp_examples.dem.data.cell_stress import add_contact_moment
from warp_examples.dem.data.contact_list import (
    HAS_HISTORY,
    block_adds_to_row,
    block_threads,
    comes_first,
    load_word,
    owner_of,
    partner_of,
    word_at,
)
from warp_examples.dem.data.contacts import force_of, friction_torque
from warp_examples.dem.data.damping_groups import body_of, is_in_table, make_damping_share, pair_membership
from warp_examples.dem.data.force_sums import Effect, prefetch_sums
from warp_examples.dem.data.model import Model, Variant, law_loaders, load_material
from warp_examples.dem.data.observations import NO_BOND, note_contact
from warp_examples.dem.data.overlaps import NO_ID, OverlapPair, is_worth_recording, record_overlap
from warp_examples.dem.laws.bonds import HOLDS, STATUS
from warp_examples.dem.laws.law import Contact, DeviceLaw, Grain
from warp_examples.dem.step import bonded_pairs as bonds
from warp_examples.dem.step.bonded_pairs import PairEnd, make_bonded_response
from warp_examples.dem.step.entries import Block, make_entry_effects, reads_stress, stress_sums_of
from warp_examples.dem.step.flows import make_flow_sums
from warp_examples.dem.step.pair_culling import CULLED_AT_ONCE, cull_pairs, first_kept
from warp_examples.dem.step.prefetching import prefetch_bonds
from warp_examples.dem.step.small_clumps import make_direct_share
from warp_examples.particles.columns import Particles, id_of, radius_of
from warp_examples.particles.deformation import upper_times
from warp_examples.particles.records import load, vector_of
from warp_examples.particles.store import separation_of


@wp.func
def _pair_contact(owner: Grain, partner: Grain, side: float, normal: wp.vec3, overlap: float, dt: float) -> Contact:
    """`side` is 1 if the owner is the first body, or else −1. The result has the same bits from either side."""
    contact = Contact()
    contact.normal = side * normal
    contact.overlap = overlap
    contact.velocity = side * (owner.velocity - partner.velocity)
    contact.spin = side * (owner.spin - partner.spin)
    contact.radius = owner.radius * partner.radius / (owner.radius + partner.radius)
    contact.mass = 1.0 / (owner.inverse_mass + partner.inverse_mass)
    contact.dt = dt
    contact.first_radius = wp.min(owner.radius, partner.radius)
    contact.second_radius = wp.max(owner.radius, partner.radius)
    contact.wall = -1
    return contact


@wp.func
def _slip_from_spins(owner: Grain, partner: Grain, normal: wp.vec3) -> wp.vec3:
    """What the spins add to the velocity of the first body's surface, relative to the second's [m/s]."""
    radius_times_spin = wp.vec3()
    for axis in range(3):
        radius_times_spin[axis] = sum_of_products(owner.radius, owner.spin[axis], partner.radius, partner.spin[axis])
    return wp.cross(normal, radius_times_spin)


@wp.func
def _with_velocity_added(grain: Grain, share: float, velocity: wp.vec3) -> Grain:
    result = grain
    for axis in range(3):
        result.velocity[axis] = multiply_add(share, velocity[axis], grain.velocity[axis])
    return result


@wp.func
def _deepest_pair(model: Model, particles: Particles, block: Block, is_deformed: bool) -> OverlapPair:
    """Find the deepest of this thread's pairs again. Tracking its ids in the main loop would cost registers."""
    bodies = OverlapPair()
    deepest = float(-wp.inf)
    for index in range(block.thread, block.segment.active_end, block_threads()):
        word = load_word(model.contact_list.words, block.segment.start + wp.int64(index))
        row = owner_of(word, block.first_row)
        other_row = partner_of(model.contact_list, block.segment, word, block.first_row)
        position = load(particles.position, row)
        other = load(particles.position, other_row)
        separation = separation_of(model.common, block.k, position, other, is_deformed)
        overlap = radius_of(position) + radius_of(other) - wp.length(separation)
        depth = overlap / wp.min(radius_of(position), radius_of(other))
        if depth > deepest:
            deepest = depth
            velocity = load(particles.velocity, row)
            other_velocity = load(particles.velocity, other_row)
            closing_speed = wp.dot(vector_of(other_velocity) - vector_of(velocity), wp.normalize(separation))
            bodies = OverlapPair(id_of(velocity), id_of(other_velocity), NO_ID, closing_speed)
    return bodies


@wp.func
def _record_deepest(
    model: Model, particles: Particles, block: Block, depth: float, observing: bool, is_deformed: bool
) -> None:
    if is_worth_recording(model.overlaps, depth, observing):
        bodies = _deepest_pair(model, particles, block, is_deformed)
        record_overlap(model.overlaps, model.schedule, block.k, bodies, depth, observing)


def pair_constants_type(variant: Variant) -> Any:
    """The type of the law's constants: a table by both materials, or for one material a struct, which needs no load."""
    return wp.array2d[variant.law.constants_type] if variant.has_materials else variant.law.constants_type


def bond_settings_type(law: DeviceLaw) -> Any:
    return bonds.BondSettings if law.bonded else EmptyStruct


@functools.cache
def make_pair_forces(variant: Variant) -> wp.Function:
    """Build `add_pair_forces`, which each thread of a block calls for its share of the pairs."""
    law, observing = variant.law, variant.observing
    respond, spins = law.respond, law.spins
    Constants: Any = law.constants_type
    PairConstants: Any = pair_constants_type(variant)
    BondSettings: Any = bond_settings_type(law)
    respond_with_bonds: Any = make_bonded_response(law, observing) if law.bonded else None
    first_bond_spring = bonds.springs_before_bond(law)
    load_grain, load_springs, _ = law_loaders(law)
    add_effect, keep_history, drop_history = make_entry_effects(variant)
    damping_share, with_damping_share = make_damping_share(law)
    exchange: Any = law.exchange
    add_flows = make_flow_sums(law.flowing).add_flows
    direct_share = make_direct_share(law.is_hertzian)

    @wp.func
    def constants_of_pair(model: Model, constants: PairConstants, row: int, other_row: int) -> Constants:
        if wp.static(variant.has_materials):
            return constants[load_material(model.materials, row), load_material(model.materials, other_row)]
        else:
            return constants

    @wp.func
    def add_pair(
        model: wp.ref[Model],
        constants: wp.ref[PairConstants],
        bond_settings: BondSettings,
        particles: wp.ref[Particles],
        block: Block,
        entry: wp.int64,
        word: int,
    ) -> float:
        """Add one pair's force and torque to the sums. Return its depth: the overlap over the smaller radius."""
        owner_row = owner_of(word, block.first_row)
        partner_row = partner_of(model.contact_list, block.segment, word, block.first_row)
        owner_position = load(particles.position, owner_row)
        partner_position = load(particles.position, partner_row)
        springs = load_springs(model.contact_list, entry, word & HAS_HISTORY != 0, first_bond_spring)
        separation = separation_of(model.common, block.k, owner_position, partner_position, wp.static(variant.deforms))
        squared = wp.length_sq(separation)
        radii = radius_of(owner_position) + radius_of(partner_position)
        if squared > (radii + model.reach) * (radii + model.reach):
            drop_history(model, entry, word)
            return 0.0
        if block_adds_to_row(model.contact_list, block.first_row, partner_row):  # If not, another core has the sums.
            prefetch_sums(model.sums, partner_row)
        share = float(1.0)  # The contacts between the same two bodies are a group, and share one damper.
        if wp.static(variant.has_clumps):
            if model.groups.siblings.shape[0] > 0:  # This comes first, while few other values take up registers.
                share = direct_share(model, particles, owner_row, owner_position, partner_row, partner_position)
        owner = load_grain(model, particles, owner_row, owner_position)
        partner = load_grain(model, particles, partner_row, partner_position)
        if wp.static(variant.deforms):  # Each particle takes half of the difference that the cell's flow makes.
            difference = upper_times(model.common.deformations[block.k].gradient, separation)
            owner = _with_velocity_added(owner, 0.5, difference)
            partner = _with_velocity_added(partner, -0.5, difference)

        side = wp.where(comes_first(owner.radius, owner.id, partner.radius, partner.id), 1.0, -1.0)
        inverse_distance = inverse_root(squared)
        overlap = wp.max(multiply_add(-squared, inverse_distance, radii), -model.reach)
        contact = _pair_contact(owner, partner, side, separation * inverse_distance, overlap, block.history_dt)
        depth = overlap / contact.first_radius
        if wp.static(spins):
            contact.velocity += _slip_from_spins(owner, partner, contact.normal)
        if wp.static(law.has_traits):
            contact.first = wp.where(side > 0.0, owner.traits, partner.traits)
            contact.second = wp.where(side > 0.0, partner.traits, owner.traits)
        contact.is_new = word & HAS_HISTORY == 0
        own_constants = constants_of_pair(model, constants, owner_row, partner_row)
        damped = contact
        if wp.static(variant.has_damping_groups):
            if is_in_table(model.groups, owner.inverse_mass, partner.inverse_mass):
                owner_body = body_of(model.groups, owner_row, owner.inverse_mass)
                membership = pair_membership(owner_body, body_of(model.groups, partner_row, partner.inverse_mass))
                membership.side *= side  # The law may see the partner first, and not the owner.
                share = damping_share(model.groups, membership, contact)
            damped = with_damping_share(contact, share)
        if wp.static(law.bonded):
            owner_end = PairEnd(owner_row, owner)
            partner_end = PairEnd(partner_row, partner)
            first = wp.where(side > 0.0, owner_end, partner_end)
            second = wp.where(side > 0.0, partner_end, owner_end)
            response, stretched, bond_load = respond_with_bonds(
                model, bond_settings, own_constants, block, first, second, contact, damped, entry, springs
            )
            first_changed = wp.where(springs[first_bond_spring, STATUS] == HOLDS, first_bond_spring, 0)
        else:
            # `respond` is the contact law. For `Hertz` it is `frictional_law` (`laws/friction.py`) around `hertz`.
            response, stretched = respond(own_constants, damped, springs)
            bond_load = float(NO_BOND)
            first_changed = 0
        if wp.static(law.acts_across_gaps or law.bonded):
            if response.apart:
                drop_history(model, entry, word)
                return depth
        even_if_zero = wp.static(law.acts_across_gaps) or bond_load != NO_BOND
        keep_history(model, block, entry, word, stretched, even_if_zero, first_changed)

        effect = Effect()
        effect.force = side * force_of(contact, response)
        effect.torque = friction_torque(owner.radius, contact, response, side)
        effect.pairs = 1.0
        # A frozen particle's share of the energy goes to the other.
        effect.energy = response.energy * wp.where(owner.inverse_mass == 0.0 or partner.inverse_mass == 0.0, 1.0, 0.5)
        add_effect(model, block, owner_row, owner, effect)
        if block_adds_to_row(model.contact_list, block.first_row, partner_row):
            effect.force = -effect.force
            effect.torque = friction_torque(partner.radius, contact, response, -side)
            add_effect(model, block, partner_row, partner, effect)
        if wp.static(variant.has_flows):
            flows = side * exchange(own_constants, contact, response)
            add_flows(model, block, owner_row, owner, flows)
            if block_adds_to_row(model.contact_list, block.first_row, partner_row):
                add_flows(model, block, partner_row, partner, -flows)
        if wp.static(variant.deforms):
            second_row = wp.where(side > 0.0, partner_row, owner_row)
            if reads_stress(model, block.k, wp.static(observing)):
                if block_adds_to_row(model.contact_list, block.first_row, second_row):
                    at = stress_sums_of(block, second_row, wp.static(variant.first_stress_sum))
                    add_contact_moment(model.sums, at, contact, response, model.dt)
        if wp.static(observing):
            if block_adds_to_row(model.contact_list, block.first_row, wp.where(side > 0.0, owner_row, partner_row)):
                first_id = int(wp.where(side > 0.0, owner.id, partner.id))
                second_id = int(wp.where(side > 0.0, partner.id, owner.id))
                force = force_of(contact, response)
                note_contact(model.observations, first_id, second_id, NO_ID, contact, force, bond_load)
        return depth

    @wp.func
    def add_pair_forces(
        model: wp.ref[Model],
        constants: wp.ref[PairConstants],
        bond_settings: BondSettings,
        particles: wp.ref[Particles],
        block: Block,
    ) -> None:
        index = block.thread
        end = block.segment.active_end
        word = word_at(model.contact_list, block.segment, index, end)
        deepest = float(0.0)
        while index < end:
            # Loading the next word now hides its latency behind the work on this pair.
            next_word = word_at(model.contact_list, block.segment, index + block_threads(), end)
            if wp.static(law.bonded):
                prefetch_bonds(model.contact_list, block.segment, index + block_threads(), first_bond_spring)
            entry = block.segment.start + wp.int64(index)
            depth = add_pair(model, constants, bond_settings, particles, block, entry, word)
            deepest = wp.max(deepest, depth)
            index += block_threads()
            word = next_word
        _record_deepest(model, particles, block, deepest, wp.static(observing), wp.static(variant.deforms))

    @wp.func
    def add_culled_pair_forces(
        model: wp.ref[Model],
        constants: wp.ref[PairConstants],
        bond_settings: BondSettings,
        particles: wp.ref[Particles],
        block: Block,
    ) -> None:
        """The same as `add_pair_forces`, for a CPU's thread, which has all the block's pairs."""
        deepest = float(0.0)
        for first in range(0, block.segment.active_end, CULLED_AT_ONCE):
            kept = cull_pairs(model, particles, block, first)
            while kept != wp.uint64(0):
                entry = block.segment.start + wp.int64(first + first_kept(kept))
                word = load_word(model.contact_list.words, entry)
                deepest = wp.max(deepest, add_pair(model, constants, bond_settings, particles, block, entry, word))
                kept &= kept - wp.uint64(1)
        _record_deepest(model, particles, block, deepest, wp.static(observing), False)

    return add_culled_pair_forces if variant.culls_pairs else add_pair_forces
