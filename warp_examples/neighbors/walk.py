"""What a solver's step kernel calls: visiting neighbours, and moving a particle.

walk = start_walk(search, i)
while True:
    walk = next_neighbor(search, positions, i, position, walk)
    if walk.j < 0:
        break
    ...  # walk.j is within range of i
"""

import warp as wp

from warp_examples.core.intrinsics import lowest_bit
from warp_examples.neighbors.records import Record, load, load_row, load_word, scalar_of
from warp_examples.neighbors.search import (
    AGE,
    CROWDED,
    STALE,
    STOP,
    UNSTABLE,
    Search,
    beside,
    cell_of,
    report_fault,
    search_span,
    table_index,
)
from warp_examples.neighbors.space import difference, displacement, moved


@wp.struct
class Walk:
    j: int
    filled: int
    cursor: int  # the first list record that `near` covers; if crowded, the next slot in the cell
    cell: int  # if crowded, which of the 27
    near: wp.uint32  # a bit for each listed neighbour that is in range and not yet visited


@wp.func
def start_walk(search: Search, i: int) -> Walk:
    return Walk(-1, int(search.filled[i]), -8, 0, wp.uint32(0))


@wp.func
def in_range(search: Search, position: Record, other: Record) -> bool:
    reach = search.cutoff + search.sized * scalar_of(position) + search.sized * scalar_of(other)
    return wp.length_sq(difference(position, other, search.space.quantum)) <= reach * reach


@wp.func
def next_in_cells(search: Search, positions: wp.array[Record], i: int, position: Record, walk: Walk) -> Walk:
    """The slow path, for a particle with more neighbours than its list holds."""
    plan = search.plan[0]
    anchor = load(search.anchor, i)
    home = cell_of(plan, anchor)
    which = walk.cell
    j = walk.cursor
    while which < 27:
        to = wp.vec3i(which % 3 - 1, which // 3 % 3 - 1, which // 9 - 1)
        cell = wp.vec3i(beside(plan, home, 0, to.x), beside(plan, home, 1, to.y), beside(plan, home, 2, to.z))
        if wp.min(search_span(plan) - wp.abs(to)) >= 0:
            entry = table_index(search, plan, cell)
            j = wp.max(j, search.cell_start[entry])
            end = search.cell_start[entry + 1]
            while j < end:
                if j != i and in_range(search, position, load(positions, j)):
                    # Low bits and table entries both repeat, so a distant particle can seem near.
                    other = load(search.anchor, j)
                    apart = wp.cw_mul(difference(anchor, other, search.space.unit), search.space.per_metre)
                    if cell_of(plan, other) == cell and wp.max(wp.abs(apart)) < 2.2e9:
                        return Walk(j, CROWDED, j + 1, which, wp.uint32(0))
                j += 1
        which += 1
        j = 0
    return Walk(-1, CROWDED, 0, 27, wp.uint32(0))


@wp.func
def next_neighbor(search: Search, positions: wp.array[Record], i: int, position: Record, walk: Walk) -> Walk:
    """Advance to the next particle within range, or to j = −1.

    Up to 32 listed neighbours are tested in one tight loop first. The threads of a warp then spend
    the costly part, the force law, only on real contacts.
    """
    if walk.filled == CROWDED:
        return next_in_cells(search, positions, i, position, walk)
    near = walk.near
    cursor = walk.cursor
    while near == wp.uint32(0) and cursor + 8 < walk.filled:
        cursor += 8
        for row in range(wp.min(8, walk.filled - cursor)):
            slots = load_row(search.neighbors, i, cursor + row)
            four = wp.uint32(0)
            for word in range(4):
                listed = int(slots[word])
                if in_range(search, position, load(positions, listed)) and listed != i:
                    four |= wp.uint32(1 << word)
            near |= four << wp.uint32(4 * row)
    if near == wp.uint32(0):
        return Walk(-1, walk.filled, cursor, 0, near)
    bit = lowest_bit(near)
    j = load_word(search.neighbors, i, cursor + (bit >> 2), bit & 3)
    return Walk(j, walk.filled, cursor, 0, near & (near - wp.uint32(1)))


@wp.func
def advance(search: Search, k: int, position: Record, anchor: Record, step: wp.vec3, particle: wp.uint32) -> Record:
    """Move a particle by `step` [m] in step `k` of the batch, and end the batch if the list is now stale.

    While every particle is within half a skin of its anchor plus the common drift, no two can have
    closed in by a whole skin. So the list is always valid for the step that uses it.
    """
    if not wp.length_sq(step) < search.longest_step * search.longest_step:  # true of NaN too
        report_fault(search, UNSTABLE, particle)
        search.clock[STOP] = k + 1
        return position
    result = moved(search.space, position, step)
    age = search.clock[AGE] + k + 1
    strayed = displacement(search.space, result, anchor) - search.plan[0].drift * float(age)
    allowed = 0.499 * search.plan[0].skin
    if wp.length_sq(strayed) > allowed * allowed or age > search.plan[0].longest_life:
        search.clock[STOP] = k + 1
        search.clock[STALE] = 1
    return result
