"""Has a GPU bring a later block's data into its L2 cache, so that the block's loads need not wait for main memory.

A pair's loads depend on each other: first its word, then its particles. A step is limited by such waits long before it
is limited by the memory's bandwidth. Prefetching changes no result, and does nothing before compute capability 9.0.
"""

import warp as wp

from warp_examples.dem.data.contact_list import block_threads
from warp_examples.dem.data.model import Model
from warp_examples.dem.step.entries import Block
from warp_examples.particles.columns import Particles
from warp_examples.particles.records import RECORD_BYTES

# A large GPU runs several hundred blocks at once. Particles come sooner, since earlier blocks need them as partners.
_ENTRIES_AHEAD = 0
_PARTICLES_AHEAD = 132


@wp.func_native("""
#if __CUDA_ARCH__ >= 900
    if (length >= 16)
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" :: "l"(address & ~15ull), "r"(length & ~15));
#endif
""")
def _prefetch(address: wp.uint64, length: int) -> None:
    """Start to fetch `length` bytes, and do not wait for them."""


@wp.func
def _prefetch_entries(model: Model, number: int) -> None:
    contact_list = model.contact_list
    if number < contact_list.segments.shape[0]:
        segment = contact_list.segments[number]
        _prefetch(contact_list.words.ptr + wp.uint64(segment.start) * wp.uint64(4), 4 * segment.active_end)
        bytes_of_32 = 4 * contact_list.springs.shape[1]
        first_spring = contact_list.springs.ptr + wp.uint64(segment.start >> wp.int64(5)) * wp.uint64(bytes_of_32)
        _prefetch(first_spring, ((segment.close_end + 31) >> 5) * bytes_of_32)


@wp.func
def _prefetch_particles(model: Model, particles: Particles, number: int) -> None:
    shift = model.contact_list.block_shift
    if number < particles.records.shape[1] >> shift:
        for record in range(particles.records.shape[0]):
            index = wp.uint64(record) * wp.uint64(particles.records.shape[1]) + wp.uint64(number << shift)
            _prefetch(particles.records.ptr + index * wp.uint64(RECORD_BYTES), RECORD_BYTES << shift)


@wp.func
def prefetch_for_later(model: Model, particles: Particles, block: Block) -> None:
    """Every thread of a block calls this, and the last one, which has the fewest pairs, does the work."""
    if block.thread > 0 and block.thread == block_threads() - 1:
        shift = model.contact_list.block_shift
        number = block.first_row >> shift
        rows = wp.min(1 << shift, model.common.anchor.shape[0] - block.first_row)
        _prefetch(model.common.anchor.ptr + wp.uint64(block.first_row) * wp.uint64(RECORD_BYTES), rows * RECORD_BYTES)
        _prefetch_particles(model, particles, number + _PARTICLES_AHEAD)
        _prefetch_entries(model, number + _ENTRIES_AHEAD)
