"""Where springs wait while the list is rebuilt.

Each particle has a chain of its live contacts, and each of those has a key that no sort changes: the other
particle's id, or a negative number for a wall. A pair is chained to its first particle, which is the smaller,
so chains are short at any size ratio. A contact is stashed at the index that it had in the list.
"""

import warp as wp

from warp_examples.dem.contacts.table import (
    HELD,
    Table,
    block_of,
    block_threads,
    copy_springs,
    lane_in_block,
    load_word,
    owner_of,
    pair_of,
    store_word,
    sums_for,
    wall_of,
)
from warp_examples.particles.columns import Particles, id_of, radius_of
from warp_examples.particles.records import load
from warp_examples.particles.space import Space, difference
from warp_examples.stepping.clock import Schedule, halted

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

END = -1  # of a chain
MOST_ENTRIES = 2**32 - 32  # a link is an entry's index in 32 bits
MOST_WALLS = 1024
DIRECTION_BITS = 21


@wp.struct
class Stash:
    heads: wp.array[wp.int32]  # by row before the sort
    old_rows: wp.array[wp.int32]  # by row after it
    links: wp.array2d[wp.int32]
    keys: wp.array2d[wp.int32]
    springs: wp.array2d[float]


@wp.func
def wall_key(wall: int, normal: wp.vec3) -> int:
    """Negative, with 7 bits for each component of a mesh contact's normal. Other walls give a normal of zero."""
    bits = wp.vec3i(normal * 63.0 + wp.vec3(64.5))
    return -1 - (wall << DIRECTION_BITS | bits.x << 14 | bits.y << 7 | bits.z)


@wp.func
def wall_in_key(key: int) -> int:
    return (-1 - key) >> DIRECTION_BITS


@wp.func
def direction_in_key(key: int) -> wp.vec3i:
    """A normal, times 63."""
    bits = -1 - key
    return wp.vec3i(bits >> 14 & 127, bits >> 7 & 127, bits & 127) - wp.vec3i(64)


@wp.func
def linked_entry(link: int) -> wp.int64:
    return wp.int64(wp.uint32(link))


@wp.func
def put_away(stash: Stash, table: Table, entry: wp.int64, row: int, key: int) -> None:
    store_word(stash.links, entry, wp.atomic_exch(stash.heads, row, wp.int32(entry)))
    store_word(stash.keys, entry, key)
    copy_springs(table.springs, entry, stash.springs, entry)


@wp.func
def _take_back(stash: Stash, table: Table, entry: wp.int64, word: int, row: int, key: int) -> None:
    link = stash.heads[stash.old_rows[row]]
    while link != END:
        stashed = linked_entry(link)
        if load_word(stash.keys, stashed) == key:
            copy_springs(stash.springs, stashed, table.springs, entry)
            store_word(table.words, entry, word | HELD)
            return
        link = load_word(stash.links, stashed)


@wp.kernel
def stash_springs(
    schedule: Schedule, space: Space, table: Table, stash: Stash, current: Particles, spare: Particles, gap: float
) -> None:
    """Put away the springs of all contacts with a wall, and of all pairs that have not parted by over `gap` [m].

    A new list has every one of those, whatever its skin. So what is saved does not depend on when sorts came.
    """
    block = block_of(wp.tid())
    if halted(schedule):
        return
    particles = current
    if schedule.clock[0].in_spare == 1:
        particles = spare
    run = table.runs[block]
    first_row = block << table.block_shift
    for index in range(lane_in_block(), run.walls_end, block_threads()):
        entry = run.start + wp.int64(index)
        word = load_word(table.words, entry)
        if word & HELD == 0:
            continue
        if index >= run.pairs_end:
            put_away(stash, table, entry, owner_of(word, first_row), wall_key(wall_of(word), wp.vec3()))
            continue
        first, second = pair_of(table, run, word, first_row)
        if sums_for(table, first_row, first):  # of a pair that is listed twice, one copy is enough
            here = load(particles.position, first)
            there = load(particles.position, second)
            if wp.length(difference(here, there, space.quantum)) < radius_of(here) + radius_of(there) + gap:
                put_away(stash, table, entry, first, int(id_of(load(particles.velocity, second))))


@wp.kernel
def restore_springs(schedule: Schedule, table: Table, stash: Stash, particles: Particles) -> None:
    block = block_of(wp.tid())
    lane = lane_in_block()
    if halted(schedule):
        return
    run = table.runs[block]
    first_row = block << table.block_shift
    for index in range(lane, run.close_end, block_threads()):
        entry = run.start + wp.int64(index)
        word = load_word(table.words, entry)
        first, second = pair_of(table, run, word, first_row)
        _take_back(stash, table, entry, word, first, int(id_of(load(particles.velocity, second))))
    for index in range(run.pairs_end + lane, run.walls_end, block_threads()):
        entry = run.start + wp.int64(index)
        word = load_word(table.words, entry)
        _take_back(stash, table, entry, word, owner_of(word, first_row), wall_key(wall_of(word), wp.vec3()))
