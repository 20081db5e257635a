"""Kernels that sort the particles by cell and list their neighbours.

Whichever copy held the particles, a sort leaves them in the first, ordered by cell and then by id.
"""

import warp as wp

from warp_examples.core.intrinsics import lowest_bit
from warp_examples.neighbors.records import Particles, Record, load, scalar_of, store, store_row
from warp_examples.neighbors.search import (
    AGE,
    CROWDED,
    CURRENT,
    FAULT,
    FRESH,
    LEFT,
    PILED_UP,
    SORTS,
    STALE,
    Search,
    beside,
    cell_along,
    cell_of,
    report_fault,
    search_span,
    table_index,
)
from warp_examples.neighbors.space import difference, nearest_anchor

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

FULLEST_CELL = 20_000  # ordering a cell is quadratic, so a heap of coincident points must not be tried


@wp.struct
class Scratch:
    """Views of the neighbour list's memory, which is not in use during a sort."""

    destination: wp.array[wp.int32]  # each particle's table entry, and in the end its new slot
    ids: wp.array[wp.int32]
    anchor: wp.array[Record]  # the new anchor, and the particle's place in its cell's queue


@wp.kernel
def count_cells(search: Search, first: Particles, second: Particles, scratch: Scratch) -> None:
    i = wp.tid()
    if search.clock[CURRENT] == 0:
        position = load(first.position, i)
        store(second.position, i, position)
        store(second.velocity, i, load(first.velocity, i))
        if first.spin.shape[0] > 0:
            store(second.spin, i, load(first.spin, i))
    else:
        position = load(second.position, i)
    plan = search.plan[0]
    anchor = nearest_anchor(search.space, position, load(search.anchor, i))
    entry = table_index(search, plan, cell_of(plan, anchor))
    anchor[3] = wp.uint32(wp.atomic_add(search.cell_start, entry + 1, 1))
    scratch.destination[i] = entry
    store(scratch.anchor, i, anchor)


@wp.kernel
def fill_cells(search: Search, second: Particles, scratch: Scratch) -> None:
    i = wp.tid()
    slot = search.cell_start[scratch.destination[i]] + int(load(scratch.anchor, i)[3])
    scratch.ids[slot] = int(load(second.velocity, i)[3])


@wp.kernel
def move_particles(search: Search, first: Particles, second: Particles, scratch: Scratch) -> None:
    i = wp.tid()
    position = load(second.position, i)
    velocity = load(second.velocity, i)
    anchor = load(scratch.anchor, i)
    begin = search.cell_start[scratch.destination[i]]
    end = search.cell_start[scratch.destination[i] + 1]
    slot = begin
    if end - begin > FULLEST_CELL:
        report_fault(search, PILED_UP, velocity[3])
        slot += int(anchor[3])
    else:
        for other in range(begin, end):  # the atomics came in any order; ids make it repeatable
            slot += wp.where(scratch.ids[other] < int(velocity[3]), 1, 0)
    anchor[3] = position[3]
    store(first.position, slot, position)
    store(first.velocity, slot, velocity)
    store(search.anchor, slot, anchor)
    if first.spin.shape[0] > 0:
        store(first.spin, slot, load(second.spin, i))
    scratch.destination[i] = slot


@wp.func
def within_reach(search: Search, anchor: Record, own_reach: float, first: int, count: int) -> wp.uint32:
    """A bit for each of `count` slots from `first`, at most 32. It has no branch, and may read 3 slots too far."""
    near = wp.uint32(0)
    done = int(0)
    while done < count:
        four = wp.uint32(0)
        for word in range(4):
            other = load(search.anchor, first + done + word)
            reach = own_reach + search.sized * scalar_of(other)
            close = wp.length_sq(difference(anchor, other, search.space.unit)) < reach * reach
            four |= wp.where(close, wp.uint32(1 << word), wp.uint32(0))
        near |= four << wp.uint32(done)
        done += 4
    return near & (~wp.uint32(0) >> wp.uint32(32 - count))


@wp.kernel
def list_neighbors(search: Search) -> None:
    i = wp.tid()
    if i == 0:
        search.clock[AGE] = 0
        search.clock[STALE] = 0
        search.clock[CURRENT] = 0
        search.clock[FRESH] = search.clock[LEFT]
        search.clock[SORTS] += 1
    if search.clock[FAULT] == PILED_UP:
        search.filled[i] = wp.uint8(0)
        return
    plan = search.plan[0]
    anchor = load(search.anchor, i)
    home = cell_of(plan, anchor)
    own_reach = search.cutoff + plan.skin + search.sized * scalar_of(anchor)
    rows = search.neighbors.shape[1] >> 5
    slots = Record(wp.uint32(i))
    found = int(0)
    span = search_span(plan)
    for z_offset in range(-span[2], span[2] + 1):
        z = beside(plan, home, 2, z_offset)
        for y_offset in range(-span[1], span[1] + 1):
            y = beside(plan, home, 1, y_offset)
            x_offset = -span[0]
            while x_offset <= span[0]:
                # Three cells in a row are one run of particles, unless the axis or the table wraps there.
                x = beside(plan, home, 0, x_offset)
                entry = table_index(search, plan, wp.vec3i(x, y, z))
                run = wp.min(2 - x_offset, wp.min(int(plan.cells[0]) - x, search.cell_start.shape[0] - 1 - entry))
                x_offset += run
                base = search.cell_start[entry]
                end = search.cell_start[entry + run]
                while base < end:
                    near = within_reach(search, anchor, own_reach, base, wp.min(end - base, 32))
                    while near != wp.uint32(0):
                        j = base + lowest_bit(near)
                        near &= near - wp.uint32(1)
                        if plan.rows_overlap == 1:  # each particle then counts only in its own row
                            other = load(search.anchor, j)
                            if cell_along(plan, other, 1) != y or cell_along(plan, other, 2) != z:
                                j = i
                        if j != i:
                            slots = Record(slots[1], slots[2], slots[3], wp.uint32(j))
                            found += 1
                            if (found & 3) == 0 and found <= 4 * rows:
                                store_row(search.neighbors, i, (found >> 2) - 1, slots)
                    base += 32
    if found > 4 * rows:
        search.filled[i] = wp.uint8(CROWDED)
        return
    if (found & 3) != 0:
        for word in range(3):
            slots[word] = wp.where(word + (found & 3) < 4, wp.uint32(i), slots[word])
        store_row(search.neighbors, i, found >> 2, slots)
    search.filled[i] = wp.uint8((found + 3) >> 2)
