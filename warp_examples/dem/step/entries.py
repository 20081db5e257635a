"""What pairs and primitive walls both do with the law's response: add it to the sums, and keep the contact history."""

import functools
from typing import Any

import warp as wp

from warp_examples.core.intrinsics import load_int
from warp_examples.dem.data.cell_stress import SumsPlace
from warp_examples.dem.data.contact_list import HAS_HISTORY, Segment, block_threads, store_word, thread_in_block
from warp_examples.dem.data.force_sums import DIAGNOSTICS, FORCE, TORQUE, Effect, add_to_sum, diagnostic_terms, scale_of
from warp_examples.dem.data.model import Model, Variant, history_dt, law_loaders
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
    history_dt: float  # how long contact springs stretch in this step [s]


@wp.func
def block_in_step(model: Model, launched: int, k: int, on_ranks: bool) -> int:
    """A thread's block. A GPU takes them backwards in every other step, to start with those still in its cache.

    `on_ranks` must be a constant.
    """
    if on_ranks and model.border_blocks.shape[0] > 0:
        return load_int(model.border_blocks, launched)
    is_backwards = block_threads() > 1 and k & 1 == 1
    block = model.first_block + launched
    return wp.where(is_backwards, model.contact_list.segments.shape[0] - 1 - block, block)


@wp.func
def own_block(model: Model, launched: int, k: int, sums_address: wp.uint32, on_ranks: bool) -> Block:
    """The calling thread's `Block`. Each stage rebuilds this struct, because keeping it alive costs registers."""
    number = block_in_step(model, launched, k, on_ranks)
    block = Block()
    block.first_row = number << model.contact_list.block_shift
    block.thread = thread_in_block()
    block.segment = model.contact_list.segments[number]
    block.k = k
    block.history_dt = history_dt(model, k)
    block.sums_address = sums_address
    return block


@wp.func
def reads_stress(model: Model, k: int, observing: bool) -> bool:
    """Whether this pass measures the stress of a deforming cell."""
    return observing or model.common.deformations[k].reads_stress == 1


@wp.func
def stress_sums_of(block: Block, row: int, first_sum: int) -> SumsPlace:
    return SumsPlace(block.sums_address, first_sum, row, row - block.first_row)


@functools.cache
def make_entry_effects(variant: Variant) -> tuple[wp.Function, wp.Function, wp.Function]:
    """Build `add_effect`, `keep_history` and `drop_history`."""
    law, observing = variant.law, variant.observing
    spins, store_springs = law.spins, law_loaders(law).store_springs
    Springs: Any = springs_type(len(law.springs))
    # `Cohesive`, the one law without spin, keeps history only for its contacts with meshes.
    writes_history = bool(law.springs) and spins and not observing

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
    def keep_history(
        model: Model, block: Block, entry: wp.int64, word: int, springs: Springs, even_if_zero: bool, first: int = 0
    ) -> None:
        """Store a contact's history, which is its `springs` from number `first` on. In a run's first step all are 0.

        They are then stored only if `even_if_zero`: a bond, or a law that pulls across gaps, must know the contact.
        """
        if wp.static(writes_history):
            if even_if_zero or block.history_dt > 0.0:
                store_springs(model.contact_list, entry, springs, first)
                if word & HAS_HISTORY == 0:
                    store_word(model.contact_list.words, entry, word | HAS_HISTORY)

    @wp.func
    def drop_history(model: Model, entry: wp.int64, word: int) -> None:
        if wp.static(writes_history):
            if word & HAS_HISTORY != 0:
                store_word(model.contact_list.words, entry, word & ~HAS_HISTORY)

    return add_effect, keep_history, drop_history
