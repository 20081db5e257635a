"""What any entry of a block's run does with the law's answer: it adds to a particle's sums, and keeps its springs."""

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
    """The block that a thread works for."""

    first_row: int
    thread: int  # the thread's place in it
    segment: Segment
    sums_address: wp.uint32
    k: int  # the step of the batch
    spring_time: float  # [s]


@wp.func
def own_block(model: Model, thread: int, k: int, sums_address: wp.uint32) -> Block:
    """Each stage asks anew. Keeping one copy through the stage for walls would push it out of the registers."""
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
    writes_history = bool(law.springs) and spins and not observing  # without spin, only meshes have history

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
    def keep_history(model: Model, block: Block, entry: wp.int64, word: int, springs: Springs, at_once: bool) -> None:
        """Before the first step no spring has stretched, so only what holds two bodies together is kept `at_once`."""
        if wp.static(writes_history):
            if at_once or block.spring_time > 0.0:
                store_springs(model.contact_list, entry, springs)
                if word & HAS_HISTORY == 0:
                    store_word(model.contact_list.words, entry, word | HAS_HISTORY)

    @wp.func
    def drop_history(model: Model, entry: wp.int64, word: int) -> None:
        if wp.static(writes_history):
            if word & HAS_HISTORY != 0:
                store_word(model.contact_list.words, entry, word & ~HAS_HISTORY)

    return add_effect, keep_history, drop_history
