"""The order in which a GPU takes a rank's blocks of rows.

The *border* is the blocks that have a particle to send. It is stepped first, so that the halo can travel while the
rest, the *interior*, is stepped.
"""

import warp as wp

from warp_examples.core.reduce import scanner
from warp_examples.domain.host_copy import HostCopy
from warp_examples.domain.links import Links, LinkTable, outgoing_count

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

_SPARE = 1.15  # The border's launch is this much larger than the border, so that its graph lasts through many sorts.


@wp.kernel
def mark_border(table: LinkTable, block_shift: int, border_before: wp.array[wp.int32]) -> None:
    link = wp.tid()
    if link < outgoing_count(table):
        border_before[(table.rows[link] >> block_shift) + 1] = 1


@wp.kernel
def order_blocks(border_before: wp.array[wp.int32], order: wp.array[wp.int32], count: wp.array[wp.int32]) -> None:
    """Put the border first. Each part stays in order, since neighbouring blocks share what they load."""
    block = wp.tid()
    before = border_before[block]
    in_all = border_before[order.shape[0]]
    order[wp.where(border_before[block + 1] > before, before, in_all + block - before)] = block
    if block == 0:
        count[0] = in_all


class Border:
    def __init__(self, blocks: int, block_shift: int) -> None:
        self._block_shift = block_shift
        self.order = wp.empty(blocks, wp.int32)
        self.blocks = 0
        """How many blocks of `order` the first launch takes. They include the whole border."""
        self._border_before = wp.empty(blocks + 1, wp.int32)
        self._scan, self._count = scanner(self._border_before), HostCopy(self._border_before[:1])

    def launch_order(self, links: Links) -> None:
        self._border_before.zero_()
        wp.launch(mark_border, links.capacity, [links.table, self._block_shift, self._border_before])
        self._scan()
        wp.launch(order_blocks, len(self.order), [self._border_before, self.order, self._count.on_device])

    def follow_count(self) -> bool:
        """Update `blocks` once the device has finished `launch_order`, and return whether it has changed."""
        count, earlier = int(self._count.values[0]), self.blocks
        wanted = min(len(self.order), int(_SPARE * count) + 8)
        if not count <= earlier <= 2 * wanted:
            self.blocks = wanted
        return self.blocks != earlier
