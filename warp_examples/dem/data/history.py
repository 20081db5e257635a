"""The history table, which holds the contacts' springs while the contact list is rebuilt.

Each particle has a *chain*, or linked list, of its contacts that have history. Each contact has a *key* that no sort
changes: the other particle's id, or a negative number for a wall. A pair is chained to its first particle, which is the
smaller, so chains are short at any size ratio. A contact is saved at the index that it had in the list, its *link*.
"""

import warp as wp

from warp_examples.dem.data.contact_list import ContactList, load_spring, store_spring

END = -1  # of a chain
MOST_ENTRIES = 2**32 - 32  # a link is an entry's index in 32 bits
DIRECTION_BITS = 21


@wp.struct
class HistoryTable:
    heads: wp.array[wp.int32]  # by row before the sort: the first link of its chain
    old_rows: wp.array[wp.int32]  # by row after the sort: the row before it
    # These two are 32 entries wide, as the list is. Lookups are scattered, so each takes a single load.
    nodes: wp.array2d[wp.vec2i]  # the key, and the next entry of the chain
    springs: wp.array2d[wp.vec4]  # An entry's springs are next to each other.


@wp.func
def wall_key(wall: int, normal: wp.vec3) -> int:
    """A wall contact's key, which is negative. A mesh passes its normal, kept in 3 × 7 bits; other walls pass zero."""
    bits = wp.vec3i(normal * 63.0 + wp.vec3(64.5))
    return -1 - (wall << DIRECTION_BITS | bits.x << 14 | bits.y << 7 | bits.z)


@wp.func
def wall_in_key(key: int) -> int:
    return (-1 - key) >> DIRECTION_BITS


@wp.func
def direction_in_key(key: int) -> wp.vec3i:
    """The normal in a wall contact's key, times 63."""
    bits = -1 - key
    return wp.vec3i(bits >> 14 & 127, bits >> 7 & 127, bits & 127) - wp.vec3i(64)


_SAVED_SPRING = "auto* at = history.springs.data + (size_t)(unsigned)link * (history.springs.shape[1] >> 5) + index;"


@wp.func_native("""
#ifdef __CUDA_ARCH__
    const int2 node = ((const int2*)history.nodes.data)[(unsigned)link];
    return wp::vec2i(node.x, node.y);
#else
    return history.nodes.data[(unsigned)link];
#endif
""")
def node_at(history: HistoryTable, link: int) -> wp.vec2i: ...


@wp.func_native("history.nodes.data[(unsigned)link] = node;")
def store_node(history: HistoryTable, link: int, node: wp.vec2i) -> None: ...


@wp.func_native(f"""{_SAVED_SPRING}
#ifdef __CUDA_ARCH__
    const float4 spring = *(const float4*)at;
    return wp::vec3(spring.x, spring.y, spring.z);
#else
    return wp::vec3(at->c[0], at->c[1], at->c[2]);
#endif
""")
def load_saved_spring(history: HistoryTable, link: int, index: int) -> wp.vec3: ...


@wp.func_native(f"""{_SAVED_SPRING}
#ifdef __CUDA_ARCH__
    *(float4*)at = make_float4(spring.c[0], spring.c[1], spring.c[2], 0.0f);
#else
    *at = wp::vec4(spring.c[0], spring.c[1], spring.c[2], 0.0f);
#endif
""")
def store_saved_spring(history: HistoryTable, link: int, index: int, spring: wp.vec3) -> None: ...


@wp.func
def save_history(history: HistoryTable, contact_list: ContactList, entry: wp.int64, row: int, key: int) -> None:
    link = wp.int32(entry)
    next_link = wp.atomic_exch(history.heads, row, link)
    for index in range(history.springs.shape[1] >> 5):
        store_saved_spring(history, link, index, load_spring(contact_list.springs, entry, index))
    store_node(history, link, wp.vec2i(key, next_link))


@wp.func
def restore_history(history: HistoryTable, link: int, contact_list: ContactList, entry: wp.int64) -> None:
    """Copy a saved contact's springs to an entry of the list."""
    for index in range(history.springs.shape[1] >> 5):
        store_spring(contact_list.springs, entry, index, load_saved_spring(history, link, index))
