"""The list of contacts, as kernels see it.

Rows are taken in *blocks*. On a GPU a block is the particles of one block of threads, and on a CPU one thread
does all of its work. Each block owns one run of the list:

    | close pairs | loose pairs, within the skin: active, then idle | planes and cylinders | rows of far partners |

An entry is one word, with the law's springs beside it. Threads stride over the run, so their lanes stay full and
a large particle holds no thread up. A pair inside a block is listed once. A pair across two blocks is listed
in both on a GPU, where blocks run at once, and only in the earlier on a CPU.
"""

import warp as wp

MOST_BLOCK_ROWS = 256
NEAR_ROWS = 2**21

# The bits of an entry's word. The rest are its partner: a row as an offset from the block's first, or a wall.
_OWNER = MOST_BLOCK_ROWS - 1  # the entry's own particle, within the block
HAS_HISTORY = 1 << 8  # the springs beside it are those of a contact that touched in the last step
FAR = 1 << 9  # the offset did not fit, so the partner bits are a place among the rows of far partners
_PARTNER_SHIFT = 10

# The sections of a run.
CLOSE, LOOSE, WALL, FAR_ROW, SECTIONS = range(5)
# What a search finds that the list needs in all. `CACHE_OVERFLOWED` is only whether any particle's notes overflowed, and
# `MOST_ALONE` and `SPACING` are those of `walls/roster.py`.
ENTRIES, CANDIDATES, NEAR_PARTICLES, CROWDED, ROWS_TO_QUERY, CACHE_OVERFLOWED, MOST_ALONE, SPACING, COUNTERS = range(9)


@wp.struct
class Segment:
    """A block's part of the list. The ends are counted from `start`."""

    start: wp.int64
    close_end: int
    active_end: int  # the loose pairs from here on are idle; see `activation.py`
    pairs_end: int
    walls_end: int


@wp.struct
class ContactList:
    segments: wp.array[Segment]
    # A list can have over 2³¹ entries, and one dimension of an array cannot. So these have 32 entries to a row.
    words: wp.array2d[wp.int32]
    springs: wp.array2d[float]  # 32 entries' first component, then their second, and so on
    block_shift: int  # a block has 2**block_shift rows
    both_sides: int  # whether a pair across two blocks is listed in both
    has_idle_pairs: int  # if not, every pair is active
    near_rows: int  # the longest offset that is kept in a word
    sections: wp.array2d[wp.int32]  # by block: each section's count, and later where its next entry goes
    counters: wp.array[wp.int64]


@wp.func_native("return words.data[entry];")
def load_word(words: wp.array2d[wp.int32], entry: wp.int64) -> int: ...


@wp.func_native("words.data[entry] = word;")
def store_word(words: wp.array2d[wp.int32], entry: wp.int64, word: int) -> None: ...


_SPRING = "float* at = springs.data + (entry >> 5) * springs.shape[1] + (index * 96 + (int)(entry & 31));"


@wp.func_native(_SPRING + "return wp::vec3(at[0], at[32], at[64]);")
def load_spring(springs: wp.array2d[float], entry: wp.int64, index: int) -> wp.vec3: ...


@wp.func_native(_SPRING + "at[0] = spring.c[0]; at[32] = spring.c[1]; at[64] = spring.c[2];")
def store_spring(springs: wp.array2d[float], entry: wp.int64, index: int, spring: wp.vec3) -> None: ...


@wp.func
def word_at(contact_list: ContactList, segment: Segment, index: int, end: int) -> int:
    """The word at `index` in a run, or 0 from `end` on."""
    if index < end:
        return load_word(contact_list.words, segment.start + wp.int64(index))
    return 0


@wp.func
def make_word(contact_list: ContactList, owner: int, partner: int, flags: int) -> int:
    return (owner & ((1 << contact_list.block_shift) - 1)) | flags | (partner << _PARTNER_SHIFT)


@wp.func
def owner_of(word: int, first_row: int) -> int:
    return first_row + (word & _OWNER)


@wp.func
def wall_of(word: int) -> int:
    return word >> _PARTNER_SHIFT


@wp.func
def partner_of(contact_list: ContactList, segment: Segment, word: int, first_row: int) -> int:
    partner = first_row + (word >> _PARTNER_SHIFT)
    if word & FAR != 0:
        partner = load_word(contact_list.words, segment.start + wp.int64(segment.walls_end + (word >> _PARTNER_SHIFT)))
    return partner


@wp.func
def _order_key(radius: float, particle: wp.uint32) -> wp.uint64:
    """Comparing two of these takes no branch, which a CPU would guess wrong half of the time."""
    return wp.uint64(wp.cast(radius, wp.uint32)) << wp.uint64(32) | wp.uint64(particle)


@wp.func
def comes_first(radius: float, own_id: wp.uint32, other_radius: float, other_id: wp.uint32) -> bool:
    """The first body of a pair is the smaller particle, or else the one with the lower id, wherever it is listed."""
    return _order_key(radius, own_id) < _order_key(other_radius, other_id)


@wp.func
def block_sums_row(contact_list: ContactList, first_row: int, row: int) -> bool:
    """Whether the block that starts at `first_row` adds its pairs' forces to this row."""
    return contact_list.both_sides == 0 or (row ^ first_row) >> contact_list.block_shift == 0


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
    const int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    __builtin_assume(block >= 0);  // This spares a attributes, which Warp's test for a negative index would take.
    return block;
#else
    return thread;
#endif
""")
def block_of(thread: int) -> int:
    """The calling thread's block. Unlike with a division, the compiler knows that its neighbours have the same."""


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
