"""Picks out the listed pairs that a CPU needs to put through the law.

Often half of a list's pairs are apart, in no order that a CPU can predict. So a CPU first tests a run of entries with
vector instructions and no branches, and then works only on those that it kept. Culling changes no result.
"""

import warp as wp

from warp_examples.dem.data.contact_list import FAR, HAS_HISTORY, OWNER, PARTNER_SHIFT
from warp_examples.dem.data.model import Model
from warp_examples.dem.step.entries import Block
from warp_examples.particles.columns import Particles
from warp_examples.particles.records import Record

CULLED_AT_ONCE = 64


# Each loop does one kind of work, so that the compiler turns it into whichever vector instructions the CPU has.
@wp.func_native(f"""
    wp::uint64 kept = 0;
#ifndef __CUDA_ARCH__
    typedef wp::uint32 Words __attribute__((vector_size(16), aligned(4)));
    typedef wp::float32 Floats __attribute__((vector_size(16)));
    const int* listed = words.data + entry;
    const Words* block = (const Words*)(positions.data + first_row);
    int owners[{CULLED_AT_ONCE}], partners[{CULLED_AT_ONCE}];
    Words pairs[{CULLED_AT_ONCE}];  // the difference of the positions, and the sum of the radii

    for (int index = 0; index < count; ++index) {{
        // An entry with a history or a far partner is always kept, so its owner is compared with itself.
        const int word = listed[index];
        owners[index] = word & {OWNER};
        partners[index] = word & {FAR | HAS_HISTORY} ? owners[index] : word >> {PARTNER_SHIFT};
    }}
    #pragma clang loop vectorize(disable) unroll_count(4)
    for (int index = 0; index < count; ++index) {{
        const Words own = block[owners[index]], other = block[partners[index]];
        pairs[index] = __builtin_shufflevector(own - other, (Words)((Floats)own + (Floats)other), 0, 1, 2, 7);
    }}
    #pragma clang loop vectorize(enable) vectorize_width(8) interleave(disable)
    for (int index = 0; index < count; ++index) {{
        const int* pair = (const int*)pairs + 4 * index;
        const float x = pair[0] * quantum[0], y = pair[1] * quantum[1], z = pair[2] * quantum[2];
        const float limit = __builtin_bit_cast(float, pair[3]) + reach;
        kept |= wp::uint64(x * x + y * y + z * z <= limit * limit) << index;
    }}
#endif
    return kept;
""")
def _within_reach(
    words: wp.array2d[wp.int32],
    entry: wp.int64,
    count: int,
    positions: wp.array[Record],
    first_row: int,
    quantum: wp.vec3,
    reach: float,
) -> wp.uint64: ...


@wp.func
def cull_pairs(model: Model, particles: Particles, block: Block, first: int) -> wp.uint64:
    """Return a bit for each entry of the segment from `first` on that may be in reach, or has a history to drop."""
    count = wp.min(CULLED_AT_ONCE, block.segment.active_end - first)
    entry = block.segment.start + wp.int64(first)
    quantum = model.common.space.quantum * 0.99999  # The margin covers any difference in rounding from the step's test.
    words = model.contact_list.words
    return _within_reach(words, entry, count, particles.position, block.first_row, quantum, model.reach)


@wp.func_native("return __builtin_ctzll(bits);")
def lowest_of(bits: wp.uint64) -> int: ...
