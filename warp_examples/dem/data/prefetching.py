"""Has a GPU bring a block's data into its L2 cache early, so that the block's loads need not wait for main memory.

A pair's loads depend on each other: first its word, then its particles. A kernel is limited by such waits long before
it is limited by the memory's bandwidth. One thread of a block prefetches for all. That changes no result.
"""

import warp as wp

from warp_examples.core.intrinsics import prefetch
from warp_examples.dem.data.contact_list import ContactList, Segment, block_threads, thread_in_block
from warp_examples.particles.columns import Particles
from warp_examples.particles.records import RECORD_BYTES, Record

# Particles are fetched this many blocks early, since the blocks before their own need them as partners.
_BLOCKS_AHEAD = 40


@wp.func
def is_prefetcher() -> bool:
    """Whether this is the last thread of a GPU's block, which has the fewest pairs."""
    return thread_in_block() > 0 and thread_in_block() == block_threads() - 1


@wp.func
def prefetch_words(contact_list: ContactList, segment: Segment, first: int, end: int) -> None:
    prefetch(contact_list.words.ptr + wp.uint64(segment.start + wp.int64(first)) * wp.uint64(4), 4 * (end - first))


@wp.func
def prefetch_springs(contact_list: ContactList, segment: Segment) -> None:
    """Fetch the springs of the close pairs. Few of the others have any."""
    bytes_of_32 = 4 * contact_list.springs.shape[1]
    start = contact_list.springs.ptr + wp.uint64(segment.start >> wp.int64(5)) * wp.uint64(bytes_of_32)
    prefetch(start, ((segment.close_end + 31) >> 5) * bytes_of_32)


@wp.func
def prefetch_rows(contact_list: ContactList, records: wp.array[Record], first_row: int) -> None:
    """Fetch one record for each row of the block that starts at `first_row`, if there is such a block."""
    rows = wp.min(1 << contact_list.block_shift, records.shape[0] - first_row)
    prefetch(records.ptr + wp.uint64(first_row) * wp.uint64(RECORD_BYTES), wp.max(rows, 0) * RECORD_BYTES)


@wp.func
def prefetch_later_rows(contact_list: ContactList, records: wp.array[Record], first_row: int) -> None:
    ahead = _BLOCKS_AHEAD << contact_list.block_shift
    if first_row < records.shape[0] - ahead:
        prefetch_rows(contact_list, records, first_row + ahead)


@wp.func
def prefetch_later_particles(contact_list: ContactList, particles: Particles, first_row: int) -> None:
    prefetch_later_rows(contact_list, particles.position, first_row)
    prefetch_later_rows(contact_list, particles.velocity, first_row)
    prefetch_later_rows(contact_list, particles.spin, first_row)
