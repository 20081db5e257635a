"""Sizes that change a scene's speed and memory. None of them changes a bit of its results."""

from dataclasses import dataclass, replace

import warp as wp

from warp_examples.dem.data.contact_list import MOST_BLOCK_ROWS, NEAR_ROWS

_ENOUGH_BLOCKS = 300  # to keep a large GPU busy
_BLOCKS_FOR_A_THREAD = 8  # on a CPU; with fewer, some threads have much more work than others
_MANY = 200_000  # particles; with fewer, a kernel's launch costs more than idle pairs do, and as much as a sort's work
_FEW = 70_000  # particles; with fewer, a step takes no longer than the meshes' kernel
_SORTED_WHILE_AGREEING = 1_000_000  # particles that a GPU could sort in the time that a rank's host adds to a sort
_WITH_MIGRATIONS = 1.3  # the mean cost of a rank's sort, over that of one process's
_THICKER = 1.6
_LONG_CACHE = 28  # words; few particles find more partners, even within a thick skin
_FEWEST_BLOCK_ROWS = 32  # a warp's rows must be in one block


def _block_rows_for(count: int, blocks: int, most: int) -> int:
    """Halve `most` until `count` rows fill this many blocks, or a block is as small as it can be."""
    block_rows = most
    while block_rows > _FEWEST_BLOCK_ROWS and count < blocks * block_rows:
        block_rows //= 2
    return block_rows


@dataclass(frozen=True)
class Layout:
    entries: float
    """The list's capacity at the start, for each particle. The list grows if its contacts need more."""
    thickest_skin: float
    """The limit on the skin, in radii of the most numerous size."""
    sort_cost: float
    """The cost of a sort, in the same radii. The more a sort costs beside a step, the thicker the best skin."""
    block_rows: int = MOST_BLOCK_ROWS
    """A power of two. Large blocks suit a CPU, which predicts long loops, and runs of pairs that do not touch, well."""
    both_sides: bool = False
    """Whether a pair across two blocks is listed in both. A GPU needs that."""
    idle_pairs: bool = False
    """Whether steps leave out the pairs that cannot touch yet. Finding those takes a kernel of its own."""
    cache_words: int = 0
    """The length of each particle's cache of partners in a search. With 0, the particles' spare copy is the cache."""
    table_size: float = 2.0
    """Entries of the cell table, for each particle."""
    max_list_age: int = 500
    """The steps after which a list is rebuilt anyway, for a skin and an order that suit the present."""
    near_rows: int = NEAR_ROWS
    lean: bool = False
    on_ranks: bool = False
    """Whether the layout is for one of several ranks."""
    worlds: int = 1
    """How many worlds share their launches. Each has its part of the threads and the accumulators that fill a GPU."""

    def for_ranks(self, count: int, device: wp.Device) -> "Layout":
        """This layout for several ranks. The host then has a part in each sort, and some sorts need a migration."""
        dearer = _WITH_MIGRATIONS + (min(6.0, _SORTED_WHILE_AGREEING / count) if device.is_cuda else 0.0)
        return replace(self, sort_cost=dearer * self.sort_cost, on_ranks=True)

    def for_threads(self, count: int, threads: int) -> "Layout":
        """This layout for several CPU threads. They take whole blocks, so a small scene needs small ones to be even."""
        return replace(self, block_rows=_block_rows_for(count, _BLOCKS_FOR_A_THREAD * threads, self.block_rows))

    def thicker(self) -> "Layout":
        """This layout with about half as much memory again, for fewer sorts."""
        return replace(
            self,
            entries=_THICKER * self.entries,
            thickest_skin=_THICKER * self.thickest_skin,
            sort_cost=_THICKER**2 * self.sort_cost,
            cache_words=_LONG_CACHE,
        )

    def leaner(self) -> "Layout":
        """This layout with just enough entries for packed spheres with a thin skin, and a quarter of the cell table."""
        return replace(self, entries=min(0.8 * self.entries, 10.0), cache_words=0, table_size=0.5, lean=True)


# Entries without springs are a tenth of the size, so that list can afford a thick skin. With springs, only a
# scene that keeps flowing sorts often enough to be worth the memory.
_WITHOUT_SPRINGS = Layout(entries=13.0, thickest_skin=0.8, sort_cost=12.0, cache_words=18)
_SETTLING = Layout(entries=8.5, thickest_skin=0.6, sort_cost=30.0)
_FLOWING = Layout(entries=12.0, thickest_skin=1.0, sort_cost=50.0, cache_words=_LONG_CACHE)


def layout_for(count: int, has_springs: bool, flows: bool, device: wp.Device, has_meshes: bool) -> Layout:
    layout = (_FLOWING if flows else _SETTLING) if has_springs else _WITHOUT_SPRINGS
    if device.is_cpu:
        return replace(layout, cache_words=_LONG_CACHE)
    block_rows = _block_rows_for(count, _ENOUGH_BLOCKS, MOST_BLOCK_ROWS)
    # The smaller the blocks, the more pairs lie across two.
    entries = layout.entries * (1.0 if block_rows == MOST_BLOCK_ROWS else 1.4)
    idle_pairs = has_springs and count >= _MANY  # Without springs, most listed pairs touch.
    if has_meshes and count < _FEW:
        # Each step then waits for the meshes' kernel, so more pairs cost nothing, while a sort takes a dozen steps.
        layout = replace(layout, sort_cost=8 * layout.sort_cost, max_list_age=2000)
    elif count < _MANY:  # A sort's many launches then take longer than its work does.
        layout = replace(layout, sort_cost=3 * layout.sort_cost, cache_words=_LONG_CACHE)
    elif idle_pairs and not flows:  # A thicker skin then adds only idle pairs, which cost a step little.
        layout = replace(layout, sort_cost=4 * layout.sort_cost)
    return replace(layout, entries=entries, block_rows=block_rows, both_sides=True, idle_pairs=idle_pairs)
