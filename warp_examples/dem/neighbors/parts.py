"""Divides the blocks among a CPU's threads, into *parts* of about equal work. See `data/contact_list.py`."""

import warp as wp

from warp_examples.core import launching
from warp_examples.dem.data.contact_list import ContactList
from warp_examples.particles import store
from warp_examples.particles.store import Common, ParticleStore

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
def divide_blocks(common: Common, contact_list: ContactList, least_rows: int, starts: wp.array[wp.int32]) -> None:
    """Fill `part_of_block`, and `starts` with each part's first block and the last one's end. Parts may be empty."""
    live_blocks = (common.live[0] + (1 << contact_list.block_shift) - 1) >> contact_list.block_shift
    parts = wp.clamp(common.live[0] // least_rows, 1, starts.shape[0] - 1)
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


class Parts:
    """Owns a contact list's parts. With one thread, as for a GPU, it allocates and launches nothing of its own."""

    def __init__(self, particles: ParticleStore, contact_list: ContactList) -> None:
        self._particles, self._threads, self._contact_list = particles, particles.threads, contact_list
        self._starts = None
        if self._threads.count > 1:
            contact_list.part_of_block = wp.zeros(len(contact_list.segments), wp.int32, device=particles.device)
            self._starts = wp.zeros(self._threads.count + 1, wp.int32, device=particles.device)

    def launch_divide(self) -> None:
        """Choose the parts for the next list. Call this after the sort, and before the search for pairs."""
        if self._starts is not None:
            inputs = [self._particles.on_device, self._contact_list, store.ROWS_FOR_A_THREAD, self._starts]
            launching.launch(divide_blocks, 1, inputs)

    def launch(self, kernel: wp.Kernel, tasks: int, inputs: list[object]) -> None:
        """Launch a kernel that strides over each block's segment. A CPU thread takes a part's blocks, in order."""
        self._threads.launch(kernel, tasks, inputs, self._starts)
