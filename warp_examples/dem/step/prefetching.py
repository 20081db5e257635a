"""Has a GPU bring a block's data into its L2 cache early, so that the block's loads need not wait for main memory.

A pair's loads depend on each other: first its word, then its particles. A step is limited by such waits long before it
is limited by the memory's bandwidth. Prefetching changes no result. Only `prefetch_to_write` is for a CPU.
"""

import warp as wp

from warp_examples.core.intrinsics import prefetch
from warp_examples.dem.data.contact_list import ContactList, Segment, block_threads, thread_in_block
from warp_examples.dem.data.model import Model
from warp_examples.dem.data.poses import Pose
from warp_examples.dem.step.entries import Block
from warp_examples.particles.columns import Particles
from warp_examples.particles.records import RECORD_BYTES, Record

_SPRING_BYTES = 32 * 12  # One spring of 32 entries lies together.
_SEGMENT_BYTES, _POSE_BYTES = map(wp.types.type_size_in_bytes, (Segment, Pose))
_ROWS_AHEAD = 32  # on a CPU


@wp.func
def _springs_of(contact_list: ContactList, entry: wp.int64) -> wp.uint64:
    """The address of the springs of the 32 entries that include this one."""
    return contact_list.springs.ptr + wp.uint64(entry >> wp.int64(5)) * wp.uint64(4 * contact_list.springs.shape[1])


@wp.func
def _prefetch_block(records: wp.array[Record], block_shift: int, number: int) -> None:
    """Fetch one record for each row of a block, if there are that many rows."""
    if number < records.shape[0] >> block_shift:
        prefetch(records.ptr + wp.uint64(number << block_shift) * wp.uint64(RECORD_BYTES), RECORD_BYTES << block_shift)


@wp.func
def prefetch_for(model: Model, particles: Particles, block: Block, has_bonds: bool, has_flows: bool) -> None:
    """Every thread of a block calls this, and the last one, which has the fewest pairs, does the work.

    Only close pairs' springs are fetched, since few others have any. With bonds, even those would overflow the cache.
    So only each thread's first pair's are, and `prefetch_bonds` fetches the rest in turn.
    """
    if block.thread > 0 and block.thread == block_threads() - 1:
        contact_list = model.contact_list
        segment = block.segment
        prefetch(contact_list.words.ptr + wp.uint64(segment.start) * wp.uint64(4), 4 * segment.active_end)
        pairs = wp.where(has_bonds, wp.min(segment.close_end, block_threads() + 1), segment.close_end)
        prefetch(_springs_of(contact_list, segment.start), ((pairs + 31) >> 5) * 4 * contact_list.springs.shape[1])
        shift = contact_list.block_shift
        number = block.first_row >> shift
        _prefetch_block(model.common.anchor, shift, number)
        _prefetch_block(particles.position, shift, number)
        _prefetch_block(particles.velocity, shift, number)
        _prefetch_block(particles.spin, shift, number)
        if has_flows:
            _prefetch_block(particles.values, shift, number)


@wp.func
def prefetch_world(model: Model, number: int, k: int, wall_constants: wp.uint64, constants_bytes: int) -> None:
    """Fetch the small arrays that block `number` reads. Those of one scene stay in the cache by themselves."""
    if thread_in_block() == 32:
        prefetch(model.contact_list.segments.ptr + wp.uint64(number * _SEGMENT_BYTES), 32)
        prefetch(model.common.live.ptr, 16)
        prefetch(model.overlaps.deepest.ptr, 16)
        prefetch(model.gravity.ptr, 16)
        poses_bytes = model.poses.shape[1] * _POSE_BYTES
        prefetch(model.poses.ptr + wp.uint64(k * poses_bytes), poses_bytes)
        prefetch(wall_constants, constants_bytes)


@wp.func
def prefetch_bonds(contact_list: ContactList, segment: Segment, index: int, first_bond_spring: int) -> None:
    """Fetch the bonds of a warp's next 32 pairs. `index` is this thread's next, and the law's springs are left out."""
    if index & 31 == 0 and index < segment.close_end:
        start = _springs_of(contact_list, segment.start + wp.int64(wp.min(index + 31, segment.close_end - 1)))
        skipped = first_bond_spring * _SPRING_BYTES
        prefetch(start + wp.uint64(skipped), 4 * contact_list.springs.shape[1] - skipped)


@wp.func_native(f"""
#ifndef __CUDA_ARCH__
    __builtin_prefetch(particles.position.data + row + {_ROWS_AHEAD}, 1);
    __builtin_prefetch(particles.velocity.data + row + {_ROWS_AHEAD}, 1);
    if (particles.spin.data)
        __builtin_prefetch(particles.spin.data + row + {_ROWS_AHEAD}, 1);
#endif
""")
def prefetch_to_write(particles: Particles, row: int) -> None:
    """Have a CPU get ready to write a later row. If another core has read that row, its copy must be revoked first."""
