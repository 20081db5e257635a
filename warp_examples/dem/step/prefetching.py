"""Has a GPU bring a block's data into its L2 cache early, so that the block's loads need not wait for main memory.

A pair's loads depend on each other: first its word, then its particles. A step is limited by such waits long before it
is limited by the memory's bandwidth. Prefetching changes no result.
"""

import warp as wp

from warp_examples.core.intrinsics import prefetch
from warp_examples.dem.data.contact_list import ContactList, Segment, block_threads
from warp_examples.dem.data.model import Model
from warp_examples.dem.step.entries import Block
from warp_examples.particles.columns import Particles
from warp_examples.particles.records import RECORD_BYTES, Record


@wp.func
def _prefetch_entries(contact_list: ContactList, segment: Segment) -> None:
    """Fetch the words of the active pairs, and the springs of the close ones. Few of the others have any."""
    prefetch(contact_list.words.ptr + wp.uint64(segment.start) * wp.uint64(4), 4 * segment.active_end)
    bytes_of_32 = 4 * contact_list.springs.shape[1]
    first_spring = contact_list.springs.ptr + wp.uint64(segment.start >> wp.int64(5)) * wp.uint64(bytes_of_32)
    prefetch(first_spring, ((segment.close_end + 31) >> 5) * bytes_of_32)


@wp.func
def _prefetch_block(records: wp.array[Record], block_shift: int, number: int) -> None:
    """Fetch one record for each row of a block, if there are that many rows."""
    if number < records.shape[0] >> block_shift:
        prefetch(records.ptr + wp.uint64(number << block_shift) * wp.uint64(RECORD_BYTES), RECORD_BYTES << block_shift)


@wp.func
def prefetch_for(model: Model, particles: Particles, block: Block) -> None:
    """Every thread of a block calls this, and the last one, which has the fewest pairs, does the work."""
    if block.thread > 0 and block.thread == block_threads() - 1:
        shift = model.contact_list.block_shift
        number = block.first_row >> shift
        _prefetch_entries(model.contact_list, block.segment)
        _prefetch_block(model.common.anchor, shift, number)
        _prefetch_block(particles.position, shift, number)
        _prefetch_block(particles.velocity, shift, number)
        _prefetch_block(particles.spin, shift, number)
