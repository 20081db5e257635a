"""Lets steps skip the listed pairs that are still too far apart to touch.

Most pairs within a thick skin never touch before the next sort. So a step looks only at the *active* pairs, which come
first in a segment. Every few steps this kernel looks at the *idle* ones, and activates any that could close their gap
before it looks again. No particle outruns that, since one that breaks the clock's `relative_move_limit` forces a sort.
"""

import warp as wp

from warp_examples.core.intrinsics import block_of
from warp_examples.dem.data.contact_list import (
    MOST_BLOCK_ROWS,
    Segment,
    block_threads,
    owner_of,
    partner_of,
    store_word,
    thread_in_block,
    word_at,
)
from warp_examples.dem.data.force_sums import wait_for_block
from warp_examples.dem.data.model import KERNEL_OPTIONS, Model, pass_is_skipped
from warp_examples.particles.columns import Particles, radius_of
from warp_examples.particles.records import load
from warp_examples.particles.space import difference

wp.set_module_options(KERNEL_OPTIONS)

STEPS_BETWEEN = 4
# Two particles may head for each other in all but the last of those steps. The 1% is for rounding.
_MARGIN_IN_STEP_LIMITS = 1.01 * 2 * (STEPS_BETWEEN - 1)


@wp.func_native(f"""
#ifdef __CUDA_ARCH__
    __shared__ int votes_of_warp[{MOST_BLOCK_ROWS // 32}];
    const unsigned votes = __ballot_sync(0xffffffff, vote);
    const int own_warp = threadIdx.x >> 5;
    votes_of_warp[own_warp] = __popc(votes);
    __syncthreads();
    int earlier = __popc(votes & ((1u << (threadIdx.x & 31)) - 1)), all = 0;
    #pragma unroll
    for (int warp = 0; warp < {MOST_BLOCK_ROWS // 32}; ++warp) {{
        all += votes_of_warp[warp];
        earlier += warp < own_warp ? votes_of_warp[warp] : 0;
    }}
    return wp::vec2i(earlier, all);
#else
    return wp::vec2i(0, vote);
#endif
""")
def _block_votes(vote: bool) -> wp.vec2i:
    """How many earlier threads of the block voted yes, and how many in all. It waits for the whole block."""


@wp.func
def _may_touch(model: Model, particles: Particles, segment: Segment, first_row: int, word: int) -> bool:
    owner = load(particles.position, owner_of(word, first_row))
    partner = load(particles.position, partner_of(model.contact_list, segment, word, first_row))
    margin = _MARGIN_IN_STEP_LIMITS * model.schedule.clock[0].relative_move_limit
    reach = radius_of(owner) + radius_of(partner) + model.reach + margin
    return wp.length_sq(difference(owner, partner, model.common.space.quantum)) <= reach * reach


@wp.kernel
def activate_pairs(model: Model, k: int, particles: Particles, observing: bool) -> None:
    """Move the idle pairs that have come near into the active ones. Idle pairs have no history, so only words move."""
    if pass_is_skipped(model, k, observing):
        return
    block = block_of(wp.tid())
    thread = thread_in_block()
    words = model.contact_list.words
    segment = model.contact_list.segments[block]
    active_end = int(segment.active_end)
    next_word = word_at(model.contact_list, segment, segment.active_end + thread, segment.pairs_end)
    for chunk in range(segment.active_end, segment.pairs_end, block_threads()):
        wait_for_block()  # until the last chunk's words have moved, and its votes have been read
        # All these loads are made at once, before it is known which are needed, so that they wait together.
        word = next_word
        next_word = word_at(model.contact_list, segment, chunk + block_threads() + thread, segment.pairs_end)
        displaced = word_at(model.contact_list, segment, active_end + thread, segment.pairs_end)
        has_pair = chunk + thread < segment.pairs_end
        is_near = bool(False)
        if has_pair:
            is_near = _may_touch(model, particles, segment, block << model.contact_list.block_shift, word)
        votes = _block_votes(is_near)  # after this, every thread has loaded its words
        near_before = votes[0]
        near_in_all = votes[1]
        if near_in_all == 0:
            continue

        # The chunk's near pairs (N) join the active ones (A), and displace as many earlier idle ones (1, 2).
        #   before   A A A | 1 2 3 4 | x N y N z
        #   after    A A A N N | 3 4 | 2 1 x y z
        if has_pair:
            place = wp.where(is_near, active_end + near_before, chunk + near_in_all + thread - near_before)
            store_word(words, segment.start + wp.int64(place), word)
        if thread < wp.min(near_in_all, chunk - active_end):
            store_word(words, segment.start + wp.int64(chunk + near_in_all - 1 - thread), displaced)
        active_end += near_in_all
    if thread == 0 and active_end > segment.active_end:
        model.contact_list.segments[block].active_end = active_end
