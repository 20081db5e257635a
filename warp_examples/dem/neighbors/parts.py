"""Divides the blocks among a CPU's threads, into *parts* of about equal work. See `data/contact_list.py`."""

import warp as wp

from warp_examples.dem.data.contact_list import ContactList
from warp_examples.particles.store import ROWS_FOR_A_THREAD, Common

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

# The time that a step spends on each of these, where a loose pair takes 1.
_ROW, _CLOSE_PAIR, _WALL = 6, 4, 12


@wp.func
def _work_in(contact_list: ContactList, block: int) -> wp.int64:
    """A block's work in the last list. A sort moves few particles far, so that is a good guess for the next list."""
    segment = contact_list.segments[block]
    pairs = _CLOSE_PAIR * segment.close_end + segment.pairs_end - segment.close_end
    return wp.int64((_ROW << contact_list.block_shift) + pairs + _WALL * (segment.walls_end - segment.pairs_end))


@wp.kernel
def divide_blocks(common: Common, contact_list: ContactList, starts: wp.array[wp.int32]) -> None:
    """Fill `part_of_block`, and `starts` with each part's first block and the last one's end. Parts may be empty."""
    live_blocks = (common.live[0] + (1 << contact_list.block_shift) - 1) >> contact_list.block_shift
    parts = wp.clamp(common.live[0] // ROWS_FOR_A_THREAD, 1, starts.shape[0] - 1)
    total = wp.int64(0)
    for block in range(live_blocks):
        total += _work_in(contact_list, block)
    starts[0] = 0
    part = int(0)
    before = wp.int64(0)
    for block in range(live_blocks):
        work = _work_in(contact_list, block)
        if (before + work // wp.int64(2)) * wp.int64(parts) >= total * wp.int64(part + 1):
            part += 1
            starts[part] = block
        contact_list.part_of_block[block] = part
        before += work
    for later in range(part + 1, starts.shape[0]):
        starts[later] = live_blocks
