"""The blocks of rows that a rank steps first, so that the halo can travel while it steps the rest.

The *border* is the blocks that have a particle to send, or a ghost. The other blocks are the *interior*.
"""

import warp as wp

from warp_examples.domain.host_copy import HostCopy
from warp_examples.domain.links import Links, LinkTable, link_count

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

NO_BLOCK = -1
_MARGIN = 1.25  # The border's launch is this much larger than the border, so that its graph lasts through many sorts.


@wp.kernel
def mark_border(table: LinkTable, block_shift: int, is_border: wp.array[wp.int32]) -> None:
    link = wp.tid()
    if link < link_count(table):
        is_border[table.rows[link] >> block_shift] = 1


@wp.kernel
def list_border(is_border: wp.array[wp.int32], count: wp.array[wp.int32], listed: wp.array[wp.int32]) -> None:
    if is_border[wp.tid()] == 1:
        listed[wp.atomic_add(count, 0, 1)] = wp.tid()


class Border:
    def __init__(self, blocks: int, block_shift: int) -> None:
        self._block_shift = block_shift
        self.is_border, self.listed = wp.empty(blocks, wp.int32), wp.empty(blocks, wp.int32)
        """`listed` has the border's blocks, and then `NO_BLOCK`."""
        self.launch_size = 0
        """How much of `listed` the border's launch takes."""
        self._count = wp.empty(1, wp.int32)
        self._count_on_host = HostCopy(self._count)

    def launch_find(self, links: Links) -> None:
        self.is_border.zero_()
        self._count.zero_()
        self.listed.fill_(NO_BLOCK)
        wp.launch(mark_border, links.capacity, [links.table, self._block_shift, self.is_border])
        wp.launch(list_border, len(self.listed), [self.is_border, self._count, self.listed])
        self._count_on_host.launch_read(self._count)

    def follow_count(self) -> bool:
        """Update `launch_size` once the device has finished `launch_find`, and return whether it has changed."""
        count, earlier = int(self._count_on_host.values[0]), self.launch_size
        wanted = min(len(self.listed), int(_MARGIN * count) + 8)
        if not count <= earlier <= 2 * wanted:
            self.launch_size = wanted
        return self.launch_size != earlier
