"""What any entry of a block's run does with the law's answer: it adds to a particle's sums, and keeps its springs."""

import functools
from dataclasses import dataclass
from typing import Any

import warp as wp

from warp_examples.dem.data.contact_list import HAS_HISTORY, Segment, store_word
from warp_examples.dem.data.force_sums import DIAGNOSTICS, FORCE, TORQUE, Effect, add_to_sum, diagnostic_terms, scale_of
from warp_examples.dem.data.model import Model, Variant, law_access
from warp_examples.dem.laws.law import Grain, springs_type
from warp_examples.stepping.clock import report_fault
from warp_examples.stepping.faults import FORCE_OUT_OF_RANGE


@wp.struct
class Block:
    """The block that a thread works for."""

    first_row: int
    thread: int  # the thread's place in it
    segment: Segment
    sums_address: wp.uint32
    k: int  # the step of the batch
    spring_time: float  # [s]


@dataclass(frozen=True)
class EntryEffects:
    add_effect: wp.Function
    remember: wp.Function
    forget: wp.Function


@functools.cache
def make_entry_effects(variant: Variant) -> EntryEffects:
    law, observing = variant.law, variant.observing
    spins, store_springs = law.spins, law_access(law).store_springs
    Springs: Any = springs_type(len(law.springs))
    keeps_springs = bool(law.springs) and spins and not observing  # without spin, only meshes have history

    @wp.func
    def add_effect(model: Model, block: Block, row: int, grain: Grain, effect: Effect) -> None:
        place = row - block.first_row
        scale = scale_of(model.sums, grain.radius)
        fits = add_to_sum(model.sums, block.sums_address, FORCE, row, place, effect.force * scale.force)
        if wp.static(spins):
            fits = add_to_sum(model.sums, block.sums_address, TORQUE, row, place, effect.torque * scale.torque) and fits
        if wp.static(observing):
            add_to_sum(
                model.sums,
                block.sums_address,
                DIAGNOSTICS,
                row,
                place,
                diagnostic_terms(scale, effect.pairs, effect.energy),
            )
        if not fits and grain.inverse_mass > 0.0:
            report_fault(model.schedule, FORCE_OUT_OF_RANGE, grain.id)

    @wp.func
    def remember(model: Model, block: Block, entry: wp.int64, word: int, springs: Springs, at_once: bool) -> None:
        """Before the first step no spring has stretched, so only what holds two bodies together is kept `at_once`."""
        if wp.static(keeps_springs):
            if at_once or block.spring_time > 0.0:
                store_springs(model.contact_list, entry, springs)
                if word & HAS_HISTORY == 0:
                    store_word(model.contact_list.words, entry, word | HAS_HISTORY)

    @wp.func
    def forget(model: Model, entry: wp.int64, word: int) -> None:
        if wp.static(keeps_springs):
            if word & HAS_HISTORY != 0:
                store_word(model.contact_list.words, entry, word & ~HAS_HISTORY)

    return EntryEffects(add_effect, remember, forget)
