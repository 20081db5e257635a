"""What pairs and primitive walls both do with the law's response: add it to the sums, and keep the contact history."""

import functools
from typing import Any

import warp as wp

from warp_examples.dem.data.contact_list import HAS_HISTORY, Segment, block_of, store_word, thread_in_block
from warp_examples.dem.data.force_sums import DIAGNOSTICS, FORCE, TORQUE, Effect, add_to_sum, diagnostic_terms, scale_of
from warp_examples.dem.data.model import Model, Variant, law_access, spring_time
from warp_examples.dem.laws.law import Grain, springs_type
from warp_examples.stepping.clock import report_fault
from warp_examples.stepping.faults import FORCE_OUT_OF_RANGE


@wp.struct
class Block:
    """What a thread knows about its block of rows, and about this step."""

    first_row: int
    thread: int  # this thread's index in the block
    segment: Segment  # the block's part of the contact list
    sums_address: wp.uint32  # of the block's force sums, in shared memory
    k: int  # the step's index in its batch
    spring_time: float  # how long contact springs stretch in this step [s]


@wp.func
def own_block(model: Model, thread: int, k: int, sums_address: wp.uint32) -> Block:
    """The calling thread's `Block`. Each stage rebuilds this struct, because keeping it alive costs registers."""
    number = block_of(thread)
    block = Block()
    block.first_row = number << model.contact_list.block_shift
    block.thread = thread_in_block()
    block.segment = model.contact_list.segments[number]
    block.k = k
    block.spring_time = spring_time(model, k)
    block.sums_address = sums_address
    return block


@functools.cache
def make_entry_effects(variant: Variant) -> tuple[wp.Function, wp.Function, wp.Function]:
    """Build `add_effect`, `keep_history` and `drop_history`."""
    law, observing = variant.law, variant.observing
    spins, store_springs = law.spins, law_access(law).store_springs
    Springs: Any = springs_type(len(law.springs))
    writes_history = bool(law.springs) and spins and not observing  # Without spin, only meshes have history.

    @wp.func
    def add_effect(model: Model, block: Block, row: int, grain: Grain, effect: Effect) -> None:
        place = row - block.first_row
        scale = scale_of(model.sums, grain.radius)
        fits = add_to_sum(model.sums, block.sums_address, FORCE, row, place, effect.force * scale.force)
        if wp.static(spins):
            fits = add_to_sum(model.sums, block.sums_address, TORQUE, row, place, effect.torque * scale.torque) and fits
        if wp.static(observing):
            terms = diagnostic_terms(scale, effect.pairs, effect.energy)
            add_to_sum(model.sums, block.sums_address, DIAGNOSTICS, row, place, terms)
        if not fits and grain.inverse_mass > 0.0:
            report_fault(model.schedule, FORCE_OUT_OF_RANGE, grain.id)

    @wp.func
    def keep_history(model: Model, block: Block, entry: wp.int64, word: int, springs: Springs, holds: bool) -> None:
        """Store a contact's springs. In a run's first step none has stretched, so they are stored only if `holds`.

        `holds` says that merely having history matters, as it does for a bond or for a law that pulls across gaps.
        """
        if wp.static(writes_history):
            if holds or block.spring_time > 0.0:
                store_springs(model.contact_list, entry, springs)
                if word & HAS_HISTORY == 0:
                    store_word(model.contact_list.words, entry, word | HAS_HISTORY)

    @wp.func
    def drop_history(model: Model, entry: wp.int64, word: int) -> None:
        if wp.static(writes_history):
            if word & HAS_HISTORY != 0:
                store_word(model.contact_list.words, entry, word & ~HAS_HISTORY)

    return add_effect, keep_history, drop_history
