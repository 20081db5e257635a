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
    block_sums_row,
    block_threads,
    comes_first,
    lane_in_block,
    load_spring,
    load_word,
    owner_of,
    partner_of,
    store_spring,
    store_word,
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
    # These have 32 entries to a row, as the list has. Lookups are scattered, so each takes a single load.
    nodes: wp.array2d[wp.vec2i]  # the key, and the next entry of the chain
    springs: wp.array2d[wp.vec4]  # an entry's are next to each other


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


_STASHED_SPRING = "auto* at = stash.springs.data + (size_t)(unsigned)link * (stash.springs.shape[1] >> 5) + index;"


@wp.func_native("""
#ifdef __CUDA_ARCH__
    const int2 node = ((const int2*)stash.nodes.data)[(unsigned)link];
    return wp::vec2i(node.x, node.y);
#else
    return stash.nodes.data[(unsigned)link];
#endif
""")
def node_at(stash: Stash, link: int) -> wp.vec2i: ...


@wp.func_native("stash.nodes.data[(unsigned)link] = node;")
def store_node(stash: Stash, link: int, node: wp.vec2i) -> None: ...


@wp.func_native(
    _STASHED_SPRING
    + """
#ifdef __CUDA_ARCH__
    const float4 spring = *(const float4*)at;
    return wp::vec3(spring.x, spring.y, spring.z);
#else
    return wp::vec3(at->c[0], at->c[1], at->c[2]);
#endif
"""
)
def load_stashed(stash: Stash, link: int, index: int) -> wp.vec3: ...


@wp.func_native(
    _STASHED_SPRING
    + """
#ifdef __CUDA_ARCH__
    *(float4*)at = make_float4(spring.c[0], spring.c[1], spring.c[2], 0.0f);
#else
    *at = wp::vec4(spring.c[0], spring.c[1], spring.c[2], 0.0f);
#endif
"""
)
def store_stashed(stash: Stash, link: int, index: int, spring: wp.vec3) -> None: ...


@wp.func
def put_away(stash: Stash, table: Table, entry: wp.int64, row: int, key: int) -> None:
    link = wp.int32(entry)
    next_link = wp.atomic_exch(stash.heads, row, link)
    for index in range(stash.springs.shape[1] >> 5):
        store_stashed(stash, link, index, load_spring(table.springs, entry, index))
    store_node(stash, link, wp.vec2i(key, next_link))


@wp.func
def take_out(stash: Stash, link: int, table: Table, entry: wp.int64) -> None:
    """Copy a stashed contact's springs to an entry of the list."""
    for index in range(stash.springs.shape[1] >> 5):
        store_spring(table.springs, entry, index, load_stashed(stash, link, index))


@wp.func
def _restore(stash: Stash, table: Table, entry: wp.int64, word: int, row: int, key: int) -> None:
    link = stash.heads[stash.old_rows[row]]
    while link != END:
        node = node_at(stash, link)
        if node[0] == key:
            break
        link = node[1]
    if link != END:
        take_out(stash, link, table, entry)
        store_word(table.words, entry, word | HELD)


@wp.func
def _first_and_key(particles: Particles, owner: int, partner: int) -> tuple[int, int]:
    """The row of a pair's first particle, and the id of its second."""
    owner_id = id_of(load(particles.velocity, owner))
    partner_id = id_of(load(particles.velocity, partner))
    owner_radius = radius_of(load(particles.position, owner))
    if comes_first(owner_radius, owner_id, radius_of(load(particles.position, partner)), partner_id):
        return owner, int(partner_id)
    return partner, int(owner_id)


@wp.kernel
def stash_springs(
    schedule: Schedule, space: Space, table: Table, stash: Stash, current: Particles, spare: Particles, gap: float
) -> None:
    """Put away the springs of all live contacts. If `gap` [m] is not 0, leave out pairs that have parted by more."""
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
        owner = owner_of(word, first_row)
        partner = partner_of(table, run, word, first_row)
        first, key = _first_and_key(particles, owner, partner)
        if not block_sums_row(table, first_row, first):
            continue  # the pair is listed twice, and one copy is enough
        if gap > 0.0:
            here = load(particles.position, owner)
            there = load(particles.position, partner)
            if wp.length(difference(here, there, space.quantum)) > radius_of(here) + radius_of(there) + gap:
                continue
        put_away(stash, table, entry, first, key)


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
        first, key = _first_and_key(particles, owner_of(word, first_row), partner_of(table, run, word, first_row))
        _restore(stash, table, entry, word, first, key)
    for index in range(run.pairs_end + lane, run.walls_end, block_threads()):
        entry = run.start + wp.int64(index)
        word = load_word(table.words, entry)
        _restore(stash, table, entry, word, owner_of(word, first_row), wall_key(wall_of(word), wp.vec3()))
