"""The contact list, as kernels see it: every pair, and every particle and wall, that may touch before the next sort.

A *row* is a particle's index in the sorted arrays, and a *block* is up to 256 consecutive rows. One CUDA thread block,
or one CPU thread, works on each block. A block owns one *segment* of the list, which has four *sections*:

    | close pairs | loose pairs: active, then idle | primitive walls | rows of far partners |

*Close* pairs nearly touched at the last sort, and *loose* ones were only within the *skin*, the search's margin. Steps
skip the *idle* pairs until they come near (`neighbors/activation.py`).

An *entry* is one 32-bit *word*, and the springs of its contact history. The word names the *owner*, which is a row of
the block, and its *partner*, which is any row or a wall. Threads stride over the segment's entries, so all stay busy,
and a large particle with many contacts holds no thread up. A pair inside a block is listed once. A pair across two
blocks is listed in both on a GPU, where blocks run at once.

On a CPU each thread takes one *part*, a run of consecutive blocks, in order (`neighbors/parts.py`). A pair across two
blocks of one part is listed only in the earlier, and a pair across two parts in both. So no two threads add to one sum.
"""

import warp as wp

from warp_examples.core.intrinsics import in_global_memory

MOST_BLOCK_ROWS = 256
NEAR_ROWS = 2**21

# The low bits of an entry's word. The high bits are the partner: a row less the block's first row, or a wall.
OWNER = MOST_BLOCK_ROWS - 1  # the owner's row within the block
HAS_HISTORY = 1 << 8  # The contact touched in the last step, so the entry's springs are valid.
FAR = 1 << 9  # The partner's offset did not fit, so the high bits index the section of far partners.
PARTNER_SHIFT = 10
WALL_BITS = 10  # A wall's number takes this many bits of the partner, and its facet the rest. See `walls/solids.py`.

# The sections of a segment.
CLOSE, LOOSE, WALL, FAR_ROW, SECTIONS = range(5)
# The indices of `ContactList.counters`, which a search fills. For `CACHE_OVERFLOWED` see `neighbors/pair_search.py`.
ENTRIES, CANDIDATES, NEAR_PARTICLES, ROWS_TO_QUERY, CACHE_OVERFLOWED, COUNTERS = range(6)


@wp.struct
class Segment:
    """A block's part of the list. The ends are counted from `start`."""

    start: wp.int64
    close_end: int
    active_end: int  # where the idle pairs start
    pairs_end: int
    walls_end: int


@wp.struct
class ContactList:
    segments: wp.array[Segment]
    # A list can have over 2³¹ entries, and one dimension of an array cannot. So these two are 32 entries wide.
    words: wp.array2d[wp.int32]
    springs: wp.array2d[float]  # 32 entries' first component, then their second, and so on
    block_shift: int  # a block has 2**block_shift rows
    both_sides: int  # whether a pair across two blocks is listed in both
    has_idle_pairs: int  # if not, every pair is active
    near_rows: int  # a partner is far from this offset on
    sections: wp.array2d[wp.int32]  # by block: each section's count, and later where its next entry goes
    counters: wp.array[wp.int64]
    part_of_block: wp.array[wp.int32]  # empty unless there are several CPU threads


@wp.func_native(in_global_memory("words.data") + "return words.data[entry];")
def load_word(words: wp.array2d[wp.int32], entry: wp.int64) -> int: ...


@wp.func_native(in_global_memory("words.data") + "words.data[entry] = word;")
def store_word(words: wp.array2d[wp.int32], entry: wp.int64, word: int) -> None: ...


_SPRING = (
    in_global_memory("springs.data")
    + """
    const size_t start_of_32 = size_t(unsigned(entry >> 5)) * unsigned(springs.shape[1]);
    float* at = springs.data + start_of_32 + (index * 96 + (int)(entry & 31));
"""
)


@wp.func_native(_SPRING + "return wp::vec3(at[0], at[32], at[64]);")
def load_spring(springs: wp.array2d[float], entry: wp.int64, index: int) -> wp.vec3: ...


@wp.func_native(_SPRING + "at[0] = spring.c[0]; at[32] = spring.c[1]; at[64] = spring.c[2];")
def store_spring(springs: wp.array2d[float], entry: wp.int64, index: int, spring: wp.vec3) -> None: ...


@wp.func
def word_at(contact_list: ContactList, segment: Segment, index: int, end: int) -> int:
    """The word at `index` in a segment, or 0 from `end` on."""
    if index < end:
        return load_word(contact_list.words, segment.start + wp.int64(index))
    return 0


@wp.func
def make_word(contact_list: ContactList, owner: int, partner: int, flags: int) -> int:
    return (owner & ((1 << contact_list.block_shift) - 1)) | flags | (partner << PARTNER_SHIFT)


@wp.func
def owner_of(word: int, first_row: int) -> int:
    return first_row + (word & OWNER)


@wp.func
def wall_of(word: int) -> int:
    return (word >> PARTNER_SHIFT) & ((1 << WALL_BITS) - 1)


@wp.func
def facet_of(word: int) -> int:
    return word >> (PARTNER_SHIFT + WALL_BITS)


@wp.func_native("""
#ifdef __CUDA_ARCH__
    // Written as a branch, this would take one more register.
    asm("{ .reg .pred far; setp.ne.s32 far, %2, 0; @far ld.global.s32 %0, [%1]; }"
        : "+r"(row) : "l"(words.data + entry), "r"(is_far));
    return row;
#else
    return is_far ? words.data[entry] : row;
#endif
""")
def _far_row_or(row: int, is_far: int, words: wp.array2d[wp.int32], entry: wp.int64) -> int: ...


@wp.func
def partner_of(contact_list: ContactList, segment: Segment, word: int, first_row: int) -> int:
    offset = word >> PARTNER_SHIFT
    far_entry = segment.start + wp.int64(segment.walls_end + offset)
    return _far_row_or(first_row + offset, word & FAR, contact_list.words, far_entry)


@wp.func
def _order_key(radius: float, particle: wp.uint32) -> wp.uint64:
    """A key that sorts by radius and then by id. Comparing keys needs no branch, which a CPU would often mispredict."""
    return wp.uint64(wp.cast(radius, wp.uint32)) << wp.uint64(32) | wp.uint64(particle)


@wp.func
def comes_first(radius: float, own_id: wp.uint32, other_radius: float, other_id: wp.uint32) -> bool:
    """Whether this particle is its pair's first body: the smaller one, or between equals the one with the lower id."""
    return _order_key(radius, own_id) < _order_key(other_radius, other_id)


@wp.func_native("""
#ifndef __CUDA_ARCH__
    if (contact_list.part_of_block.data)
        return contact_list.part_of_block.data[row >> contact_list.block_shift];
#endif
    return 0;
""")
def part_of(contact_list: ContactList, row: int) -> int: ...


@wp.func
def is_listed_once(contact_list: ContactList, row: int, other: int) -> bool:
    """Whether a pair of these rows has only one entry even if they are in two blocks."""
    return contact_list.both_sides == 0 and part_of(contact_list, row) == part_of(contact_list, other)


@wp.func
def block_adds_to_row(contact_list: ContactList, first_row: int, row: int) -> bool:
    """Whether the block that starts at `first_row` adds its pairs' forces to this row."""
    return is_listed_once(contact_list, first_row, row) or (row ^ first_row) >> contact_list.block_shift == 0


@wp.func_native("""
#ifdef __CUDA_ARCH__
    return 256;
#else
    return 1;
#endif
""")
def block_threads() -> int: ...


@wp.func_native("""
#ifdef __CUDA_ARCH__
    return threadIdx.x;
#else
    return 0;
#endif
""")
def thread_in_block() -> int: ...


@wp.func_native("""
#ifdef __CUDA_ARCH__
    return 1;
#else
    return block_rows;
#endif
""")
def rows_for_each_thread(block_rows: int) -> int: ...


def block_threads_on(device: wp.Device) -> int:
    """`block_threads`, on the host."""
    return MOST_BLOCK_ROWS if device.is_cuda else 1
