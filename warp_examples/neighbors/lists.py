"""A list of neighbours for each particle, where all have one size. SPH gathers through it.

    walk = start_walk(search, i)
    while True:
        walk = next_neighbor(search, positions, i, position, walk)
        if walk.j < 0:
            break
        ...  # walk.j is within range of i

The lists are laid out `[particle // 32, record * 32 + particle % 32]`, so that a warp reads one record of
each in a single sweep. A particle whose list overflows searches its cells in every step, slowly and exactly.
"""

import warp as wp

from warp_examples.core.intrinsics import lowest_bit
from warp_examples.core.threads.share import Share, task_of
from warp_examples.neighbors.grid import COLUMNS, Grid, slot_at, slots_in, stencil_around
from warp_examples.neighbors.plan import Tuning
from warp_examples.neighbors.reach import SLOTS_IN_A_MASK, pop_slot, within_reach
from warp_examples.neighbors.sizes import SizeClass
from warp_examples.neighbors.sort import Sorter
from warp_examples.particles.records import LOAD_RECORD, STORE_RECORD, Record, load
from warp_examples.particles.space import difference
from warp_examples.particles.store import Common, ParticleStore
from warp_examples.stepping.clock import Schedule

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

CROWDED = 255  # in `Search.filled`: the list overflowed
_POINTS = [SizeClass(largest=0.0, share=1.0)]
_TABLE_SIZE = 2.0
_IN_LIST = "size_t(unsigned(i) >> 5) * unsigned(records.shape[1]) + unsigned(index * 32 + (i & 31))"


@wp.struct
class Search:
    common: Common
    schedule: Schedule
    grid: Grid
    neighbors: wp.array2d[Record]  # four rows to a record, padded with the particle's own
    filled: wp.array[wp.uint8]  # records in use


@wp.func_native(LOAD_RECORD.format(_IN_LIST))
def load_four(records: wp.array2d[Record], i: int, index: int) -> Record: ...


@wp.func_native(STORE_RECORD.format(_IN_LIST))
def _store_four(records: wp.array2d[Record], i: int, index: int, value: Record) -> None: ...


@wp.func_native(f"return ((const int*)(records.data + {_IN_LIST}))[word];")
def _load_one(records: wp.array2d[Record], i: int, index: int, word: int) -> int: ...


@wp.kernel
def list_neighbors(share: Share, search: Search) -> None:
    i = task_of(share, wp.tid())
    if i >= search.common.live[0]:
        return
    if search.schedule.faulted[0] != 0:
        search.filled[i] = wp.uint8(0)
        return
    level = search.grid.levels[0]
    anchor = load(search.common.anchor, i)
    stencil = stencil_around(level, anchor)
    reach = search.grid.cutoff + search.schedule.clock[0].skin
    capacity = search.neighbors.shape[1] >> 3
    four = Record(wp.uint32(i))
    found = int(0)
    for column in range(int(COLUMNS)):  # the cast keeps Warp from unrolling the loop
        slots = slots_in(search.grid, level, stencil, column)
        for first in range(0, slots.count, SLOTS_IN_A_MASK):
            near = within_reach(search.common, anchor, reach, False, slots, first)
            while near != wp.uint32(0):
                j, rest = pop_slot(slots, first, near)
                near = rest
                if j != i:
                    four = Record(four[1], four[2], four[3], wp.uint32(j))
                    found += 1
                    if (found & 3) == 0 and found <= capacity:
                        _store_four(search.neighbors, i, (found >> 2) - 1, four)
    if found > capacity:
        search.filled[i] = wp.uint8(CROWDED)
        return
    if (found & 3) != 0:
        for word in range(3):
            four[word] = wp.where(word + (found & 3) < 4, wp.uint32(i), four[word])
        _store_four(search.neighbors, i, found >> 2, four)
    search.filled[i] = wp.uint8((found + 3) >> 2)


@wp.struct
class Walk:
    j: int
    filled: int
    cursor: int  # the first record that `near` covers; if crowded, the next place in its column
    column: int  # if crowded, which of the nine
    near: wp.uint32  # a bit for each listed neighbour that is in range and not yet visited


@wp.func
def start_walk(search: Search, i: int) -> Walk:
    return Walk(-1, int(search.filled[i]), -8, 0, wp.uint32(0))


@wp.func
def _in_range(search: Search, position: Record, other: Record) -> bool:
    apart = difference(position, other, search.common.space.quantum)
    return wp.length_sq(apart) <= search.grid.cutoff * search.grid.cutoff


@wp.func
def _next_in_cells(search: Search, positions: wp.array[Record], i: int, position: Record, walk: Walk) -> Walk:
    space = search.common.space
    level = search.grid.levels[0]
    anchor = load(search.common.anchor, i)
    stencil = stencil_around(level, anchor)
    column = walk.column
    place = wp.max(walk.cursor, 0)
    while column < COLUMNS:
        slots = slots_in(search.grid, level, stencil, column)
        while place < slots.count:
            j = slot_at(slots, place)
            place += 1
            if j != i and _in_range(search, position, load(positions, j)):
                # Low bits and table entries both repeat, so a distant particle can seem near.
                quanta = wp.cw_mul(difference(anchor, load(search.common.anchor, j), space.unit), space.per_metre)
                if wp.max(wp.abs(quanta)) < 2.2e9:
                    return Walk(j, CROWDED, place, column, wp.uint32(0))
        column += 1
        place = 0
    return Walk(-1, CROWDED, 0, column, wp.uint32(0))


@wp.func
def next_neighbor(search: Search, positions: wp.array[Record], i: int, position: Record, walk: Walk) -> Walk:
    """Advance to the next particle within range, or to j = −1.

    Up to 32 listed neighbours are tested in one tight loop first. The threads of a warp then spend
    the costly part, the force law, only on real neighbours.
    """
    if walk.filled == CROWDED:
        return _next_in_cells(search, positions, i, position, walk)
    near = walk.near
    cursor = walk.cursor
    while near == wp.uint32(0) and cursor + 8 < walk.filled:
        cursor += 8
        for index in range(wp.min(8, walk.filled - cursor)):
            listed = load_four(search.neighbors, i, cursor + index)
            four = wp.uint32(0)
            for word in range(4):
                j = int(listed[word])
                if _in_range(search, position, load(positions, j)) and j != i:
                    four |= wp.uint32(1 << word)
            near |= four << wp.uint32(4 * index)
    if near == wp.uint32(0):
        return Walk(-1, walk.filled, cursor, 0, near)
    bit = lowest_bit(near)
    found = _load_one(search.neighbors, i, cursor + (bit >> 2), bit & 3)
    return Walk(found, walk.filled, cursor, 0, near & (near - wp.uint32(1)))


class NeighborLists:
    """Lists of `slots` neighbours each, a multiple of 4 from 8 to 1,016, within `cutoff` [m] and the skin."""

    def __init__(self, particles: ParticleStore, schedule: Schedule, cutoff: float, tuning: Tuning, slots: int) -> None:
        self._capacity, self._threads = particles.capacity, particles.threads
        self._sorter = Sorter(particles, schedule, _POINTS, cutoff, tuning, _TABLE_SIZE, by_id=True)
        search = self.search = Search()
        search.common, search.schedule, search.grid = particles.on_device, schedule, self._sorter.grid
        search.neighbors = wp.empty((-(-self._capacity // 32), slots * 8), Record, device=particles.device)
        search.filled = wp.empty(self._capacity, wp.uint8, device=particles.device)

    @staticmethod
    def footprint(capacity: int, slots: int) -> int:
        """Device memory [bytes]."""
        return capacity * (4 * slots + 1) + Sorter.footprint(capacity, _POINTS, _TABLE_SIZE)

    def launch_sort(self) -> None:
        self._sorter.launch_find_extremes()
        self._sorter.launch_plan()
        self._sorter.launch_order(self.search.neighbors)
        self._threads.launch(list_neighbors, self._capacity, [self.search])
