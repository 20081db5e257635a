"""Pairs in a scene with bonds: making a bond, straining and breaking it, and using the contact law without one."""

import functools
from typing import Any

import warp as wp

from warp_examples.dem.data.accumulators import Total, add_term
from warp_examples.dem.data.contact_list import block_adds_to_row
from warp_examples.dem.data.model import Model, law_loaders
from warp_examples.dem.data.observations import NO_BOND
from warp_examples.dem.data.particle_attributes import Attributes, count_broken_bond
from warp_examples.dem.laws.bond_mechanics import Bond, BondMaterial, Span, strain
from warp_examples.dem.laws.bonds import BOND_SPRINGS, HOLDS, JUST_BROKE, REST_GAP, STATUS, STRETCH
from warp_examples.dem.laws.law import Contact, DeviceLaw, Grain, Response, springs_type
from warp_examples.dem.step.entries import Block
from warp_examples.particles.store import is_ghost
from warp_examples.stepping.clock import report_fault, steps_taken
from warp_examples.stepping.faults import BOND_OVERSTRETCHED

INTACT, BROKEN, COUNTS = range(3)  # the rows of `BondSettings.counts`
_ROUNDING = 1.0e-4  # radii; spheres that were meant to touch are bonded at a gap of 0


@wp.struct
class BondSettings:
    material: BondMaterial
    gap: float  # the widest gap that is bonded [m]
    step: wp.int64  # the step in which the bonds are made
    counts: wp.array2d[Total]  # an accumulator; a measuring pass counts `INTACT`, and a step counts `BROKEN`
    attributes: wp.array[Attributes]


@wp.struct
class PairEnd:
    """One particle of a pair."""

    row: int
    grain: Grain


@wp.func
def _is_moved_here(model: Model, first_row: int, end: PairEnd) -> bool:
    """Whether this entry applies the pair's force to this particle. At most one does, over all blocks and ranks."""
    is_summed = block_adds_to_row(model.contact_list, first_row, end.row)
    return is_summed and end.grain.inverse_mass > 0.0 and not is_ghost(model.common, end.row)


@wp.func
def _count(model: Model, settings: BondSettings, first_row: int, first: PairEnd, second: PairEnd, count: int) -> None:
    """Count a bond once, even if several blocks or ranks list it."""
    if _is_moved_here(model, first_row, wp.where(first.grain.inverse_mass > 0.0, first, second)):
        add_term(settings.counts, count, first.row, 1.0)


@wp.func
def _note_break(model: Model, settings: BondSettings, first_row: int, first: PairEnd, second: PairEnd) -> None:
    _count(model, settings, first_row, first, second, BROKEN)
    if _is_moved_here(model, first_row, first):
        count_broken_bond(settings.attributes, int(first.grain.id))
    if _is_moved_here(model, first_row, second):
        count_broken_bond(settings.attributes, int(second.grain.id))


@wp.func
def _breaks(model: Model, material: BondMaterial, span: Span, bond: Bond, load: float) -> bool:
    """Whether a bond breaks now. One that the next step could take out of the list's reach breaks, or is a fault."""
    if load >= 1.0:
        return True
    parting = wp.dot(span.first.velocity - span.second.velocity, span.normal)
    if span.gap + 2.0 * wp.max(parting, 0.0) * model.dt < model.reach - _ROUNDING * span.first.radius:
        return False
    strain_at_reach = (model.reach - bond.rest_gap) / (span.first.radius + span.second.radius + bond.rest_gap)
    if material.youngs_modulus * strain_at_reach * material.tensile_weakness < 1.0:
        report_fault(model.schedule, BOND_OVERSTRETCHED, span.first.id)
    return True


def springs_before_bond(law: DeviceLaw) -> int:
    """The number of the law's own springs, which come before a bond's; or 0 in a scene without bonds.

    While a bond holds they are zero, so a step neither loads nor stores them.
    """
    return len(law.springs) - len(BOND_SPRINGS) if law.bonded else 0


@functools.cache
def make_bonded_response(law: DeviceLaw, observing: bool) -> wp.Function:
    """Build `respond` for two particles. It also returns the bond's load, or `NO_BOND`."""
    respond_unbonded, acts_across_gaps = law.respond, law.acts_across_gaps
    load_springs = law_loaders(law).load_springs
    Constants: Any = law.constants_type
    Springs: Any = springs_type(len(law.springs))
    state, shear, turn = range(springs_before_bond(law), len(law.springs))

    @wp.func
    def respond(
        model: Model,
        settings: BondSettings,
        constants: Constants,
        block: Block,
        first: PairEnd,
        second: PairEnd,
        contact: Contact,
        damped: Contact,
        entry: wp.int64,
        springs: Springs,
    ) -> tuple[Response, Springs, float]:
        """`damped` is `contact` with its damping shared in its group. A bond uses the unshared `contact`.

        `springs` lacks the law's own, which are loaded from `entry` if they are needed.
        """
        is_bonded = springs[state, STATUS] == HOLDS
        is_due = steps_taken(model.schedule, block.k) == settings.step
        if is_bonded or is_due:
            span = Span(first.grain, second.grain, contact.normal, -contact.overlap)
            if is_bonded or span.gap <= settings.gap + _ROUNDING * second.grain.radius:
                rest_gap = wp.where(is_bonded, springs[state, REST_GAP], span.gap)
                bond = Bond(rest_gap, springs[state, STRETCH], springs[shear], springs[turn])
                strained = strain(settings.material, span, bond, wp.where(is_bonded, contact.dt, 0.0))
                # A bond still pulls in the step in which it breaks, so a measuring pass agrees with that step.
                kept = Springs()
                if wp.static(observing):
                    _count(model, settings, block.first_row, first, second, INTACT)
                elif _breaks(model, settings.material, span, bond, strained.load):
                    _note_break(model, settings, block.first_row, first, second)
                    kept[state, STATUS] = JUST_BROKE
                    kept[state, REST_GAP] = wp.min(bond.rest_gap, 0.0)
                else:
                    kept[state, STATUS] = HOLDS
                    kept[state, REST_GAP] = bond.rest_gap
                    kept[state, STRETCH] = strained.bond.stretch
                    kept[shear] = strained.bond.shear
                    kept[turn] = strained.bond.turn
                return strained.response, kept, strained.load

        if wp.static(not acts_across_gaps):
            if contact.overlap < 0.0:  # The list reaches as far as bonds stretch, but the law does not.
                parted = Response()
                parted.apart = True
                return parted, springs, NO_BOND
        unbonded = damped
        unbonded.is_new = contact.is_new or springs[state, STATUS] == JUST_BROKE
        # Spheres that were bonded while they overlapped were free of stress there, so the law does not get that overlap
        # when the bond breaks. The overlap that is left out shrinks as they part.
        free_overlap = wp.clamp(contact.overlap, 0.0, -springs[state, REST_GAP])
        unbonded.overlap -= free_overlap
        response = Response()
        after = Springs()
        if free_overlap == 0.0 or unbonded.overlap > 0.0:
            before = load_springs(model.contact_list, entry, not contact.is_new)
            response, after = respond_unbonded(constants, unbonded, before)
        if free_overlap > 0.0:
            response.apart = False
            response.inset += 0.5 * free_overlap
            after[state, REST_GAP] = -free_overlap
        return response, after, NO_BOND

    return respond
