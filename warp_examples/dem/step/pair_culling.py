"""Picks out the listed pairs that a CPU needs to put through the law.

Often half of a list's pairs are apart, in no order that a CPU can predict. So a CPU first tests a run of entries with
vector instructions and no branches, and then works only on those that it kept. Culling changes no result.
The code here does not compile for a GPU.
"""

import warp as wp

from warp_examples.dem.data.contact_list import FAR, HAS_HISTORY, OWNER, PARTNER_SHIFT
from warp_examples.dem.data.model import Model
from warp_examples.dem.step.entries import Block
from warp_examples.particles.columns import Particles

CULLED_AT_ONCE = 64  # entries; the result has a bit for each
_MARGIN = 0.99999  # Distances are shortened by this factor, which covers any difference in rounding from the step's.


# Each loop does one kind of work, so that the compiler turns it into whichever vector instructions the CPU has.
@wp.func_native(f"""
    typedef wp::uint32 Words __attribute__((vector_size(16), aligned(4)));
    typedef wp::float32 Floats __attribute__((vector_size(16)));
    const int* listed = words.data + entry;
    const Words* positions = (const Words*)(particles.position.data + first_row);
    const auto* velocities = particles.velocity.data + first_row;
    const auto* spins = particles.spin.data ? particles.spin.data + first_row : velocities;
    int owners[{CULLED_AT_ONCE}], partners[{CULLED_AT_ONCE}];
    Words pairs[{CULLED_AT_ONCE}];  // the difference of the positions, and the sum of the radii

    for (int index = 0; index < count; ++index) {{
        // An entry with a far partner is always kept, so its owner is compared with itself.
        owners[index] = listed[index] & {OWNER};
        partners[index] = listed[index] & {FAR} ? owners[index] : listed[index] >> {PARTNER_SHIFT};
    }}
    #pragma clang loop vectorize(disable) unroll_count(4)
    for (int index = 0; index < count; ++index) {{
        // The law will need the rest of the partner, which may be in another core's cache.
        __builtin_prefetch(velocities + partners[index]);
        __builtin_prefetch(spins + partners[index]);
        const Words own = positions[owners[index]], other = positions[partners[index]];
        pairs[index] = __builtin_shufflevector(own - other, (Words)((Floats)own + (Floats)other), 0, 1, 2, 7);
    }}
    wp::uint64 kept = 0;
    #pragma clang loop vectorize(enable) vectorize_width(8) interleave(disable)
    for (int index = 0; index < count; ++index) {{
        const int* pair = (const int*)pairs + 4 * index;
        const float x = pair[0] * quantum[0], y = pair[1] * quantum[1], z = pair[2] * quantum[2];
        const float limit = __builtin_bit_cast(float, pair[3]) + reach;
        const bool is_near = x * x + y * y + z * z <= limit * limit, has_history = listed[index] & {HAS_HISTORY};
        kept |= wp::uint64(is_near | has_history) << index;
    }}
    return kept;
""")
def _kept_entries(
    words: wp.array2d[wp.int32],
    entry: wp.int64,
    count: int,
    particles: Particles,
    first_row: int,
    quantum: wp.vec3,
    reach: float,
) -> wp.uint64: ...


@wp.func
def cull_pairs(model: Model, particles: Particles, block: Block, first: int) -> wp.uint64:
    """Return a bit for each entry of the segment from `first` on that may be in reach, or has a history to drop."""
    count = wp.min(CULLED_AT_ONCE, block.segment.active_end - first)
    entry = block.segment.start + wp.int64(first)
    quantum = _MARGIN * model.common.space.quantum
    return _kept_entries(model.contact_list.words, entry, count, particles, block.first_row, quantum, model.reach)


@wp.func_native("return __builtin_ctzll(bits);")
def first_kept(bits: wp.uint64) -> int:
    """The place of the lowest bit that is set."""
