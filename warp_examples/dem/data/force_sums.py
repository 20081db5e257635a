"""Each particle's sums of force and torque. They are in fixed point, so the order of their terms does not matter.

A term is a number of *units*, up to 2²², and of *parts* of a unit. There are 2²⁶ parts to a unit, or as few as 2¹⁶
where thousands of small spheres fit around a large one, so that no sum of up to `most_contacts` terms overflows. Clumps
and a long reach allow for a few times as many terms, with that many times fewer parts.

A part is the law's `force_resolution` times its *full force*, which is about the force at an overlap of a whole radius.
But the range is never less than 4 full forces. A term beyond the range is a *fault*, which stops the run.

On a GPU a block keeps its particles' units and parts in two 32-bit integers of shared memory, whose atomics are far
faster than 64-bit ones. A term under half a unit needs only one of them. On a CPU each sum is one 64-bit integer.
"""

import functools
import math

import numpy as np
import warp as wp

from warp_examples.dem.data.contact_list import MOST_BLOCK_ROWS

FORCE, TORQUE, DIAGNOSTICS = range(3)  # Each *channel* is a vector of three sums.
# The sums after the torque's are *extra sums*, which are numbered from 0. A measuring pass keeps its `DIAGNOSTICS` in
# the first of them, and a step keeps any flows there. A deforming cell's stress follows those.
DIAGNOSTIC_SUMS = 4
MOST_UNITS = float(2**22 - 1)
_FULL_FORCES_IN_RANGE = 4
_ENERGY_SHRINK = 1 / 8  # keeps the energy of a contact at the edge of the range within it
_ENERGY_PARTS = float(2**20)


@wp.struct
class Effect:
    """What a contact, or several, do to one particle."""

    force: wp.vec3  # [N]
    torque: wp.vec3  # [N m]
    energy: float  # the particle's share of the elastic energy [J]
    pairs: float  # how many of the contacts are with particles


@wp.struct
class Sums:
    units_per_newton: float  # for a particle whose radius is from 1 to 2 m
    parts_per_unit: float
    host_words: wp.array2d[wp.int64]  # a CPU's sums, laid out as `_HOST_WORDS` says; they are zero between steps


@wp.struct
class Scale:
    """The factors that turn one particle's terms into units."""

    force: float  # [1/N]
    torque: float  # [1/(N m)], for energy too


def most_contacts(size_ratio: float) -> int:
    """A bound on any sphere's contacts. It is a power of two, and over four times the spheres that pack around one."""
    return int(2 ** math.ceil(math.log2(16 * (1 + size_ratio) ** 2)))


def _host_words(stress_sums: int) -> int:
    return 8 + DIAGNOSTIC_SUMS + stress_sums


def host_sum_bytes(capacity: int, stress_sums: int) -> int:
    return capacity * _host_words(stress_sums) * 8


def strengths(radius: np.ndarray, full_force: np.ndarray) -> np.ndarray:
    """Each full force [N] over the square of its radius [m], rounded as in `scale_of`. The greatest sets the range."""
    power_of_two = np.ldexp(0.5, np.frexp(radius.astype(np.float32))[1])
    return np.asarray(full_force / power_of_two**2)


def make_sums(
    radius: np.ndarray,
    full_force: np.ndarray,
    resolution: float,
    crowding: int,
    capacity: int,
    stress_sums: int,
    device: wp.Device,
) -> Sums:
    """Choose the units. `full_force` [N] is given for each `radius` [m], and `resolution` is a share of it.

    A sphere may have `crowding` times `most_contacts` terms. `crowding` is a power of two.
    """
    parts_per_unit = 2**32 / most_contacts(radius.max() / radius.min()) / crowding
    full_forces_per_unit = max(resolution * parts_per_unit, _FULL_FORCES_IN_RANGE / MOST_UNITS)
    sums = Sums()
    sums.units_per_newton = 1 / (full_forces_per_unit * float(strengths(radius, full_force).max()))
    sums.parts_per_unit = parts_per_unit
    sums.host_words = wp.zeros((0 if device.is_cuda else capacity, _host_words(stress_sums)), wp.int64, device=device)
    return sums


@wp.func
def scale_of(sums: Sums, radius: float) -> Scale:
    """The scale for a radius. Forces grow as its square. Only its power of two is used, so rescaling is exact."""
    exponent_bits = wp.cast(radius, wp.int32) & 0x7F800000
    inverse = wp.cast(0x7F000000 - exponent_bits, wp.float32)
    scale = Scale()
    scale.force = sums.units_per_newton * inverse * inverse
    scale.torque = scale.force * inverse
    return scale


@wp.func
def diagnostic_terms(scale: Scale, contacts: float, energy: float) -> wp.vec3:
    """A count and an energy [J] as terms for `DIAGNOSTICS`. Energy spans a wider range, so it takes two sums."""
    units = energy * scale.torque * _ENERGY_SHRINK
    whole = wp.rint(units)
    return wp.vec3(contacts, whole, (units - whole) * _ENERGY_PARTS)


@wp.func
def diagnostics_from(scale: Scale, total: wp.vec3) -> tuple[float, float]:
    """The count and the energy [J], from the sum of `diagnostic_terms`."""
    return total.x, (total.y + total.z / _ENERGY_PARTS) / (scale.torque * _ENERGY_SHRINK)


@wp.func_native("""
#ifdef __CUDA_ARCH__
    __syncthreads();
#endif
""")
def wait_for_block() -> None: ...


# `memory` is the address of a block's shared words, which are laid out [channel][axis][units, parts][row in block].
_SHARED_WORD = f"(int*)__cvta_shared_to_generic(memory + 4 * ((channel * 6 + axis * 2) * {MOST_BLOCK_ROWS} + place))"
# A CPU pads each channel to four words, which one vector instruction adds. A row's force and torque then fill one cache
# line, and the extra sums of all rows come after those.
_HOST_EXTRAS = "size_t(sums.host_words.shape[0]) * 8 + size_t(row) * (sums.host_words.shape[1] - 8)"
_HOST_WORDS = f"""(sums.host_words.data + (channel == {DIAGNOSTICS}
    ? {_HOST_EXTRAS}
    : size_t(row) * 8 + channel * 4))"""


@wp.func_native(f"""
    const float size = wp::abs(units.c[0]) + wp::abs(units.c[1]) + wp::abs(units.c[2]);
#ifdef __CUDA_ARCH__
    if (size >= 0.5f) {{
        // Adding 1.5 × 2²³ rounds to a whole number and leaves it in the low bits, faster than a conversion does.
        const float rounder = 12582912.0f;
        #pragma unroll
        for (int axis = 0; axis < 3; ++axis) {{
            const float whole = __fadd_rn(units.c[axis], rounder);
            atomicAdd({_SHARED_WORD}, __float_as_int(whole) - __float_as_int(rounder));
            units.c[axis] = __fsub_rn(units.c[axis], __fsub_rn(whole, rounder));
        }}
    }}
    #pragma unroll
    for (int axis = 0; axis < 3; ++axis)
        atomicAdd({_SHARED_WORD} + {MOST_BLOCK_ROWS}, __float2int_rn(units.c[axis] * sums.parts_per_unit));
#else
    typedef wp::float32 Floats __attribute__((ext_vector_type(4)));
    typedef wp::float64 Doubles __attribute__((ext_vector_type(4)));
    typedef wp::uint64 Words __attribute__((ext_vector_type(4), aligned(8)));
    // Adding 1.5 × 2⁵² rounds to a whole number and leaves it in the low bits. Few CPUs can convert a vector otherwise.
    const Doubles rounder = 6755399441055744.0;
    const Floats parts = Floats{{units.c[0], units.c[1], units.c[2], 0.0f}} * sums.parts_per_unit;
    *(Words*){_HOST_WORDS} += (Words)(__builtin_convertvector(parts, Doubles) + rounder) - (Words)rounder;
#endif
    return size < {MOST_UNITS}f;
""")
def add_to_sum(sums: Sums, memory: wp.uint32, channel: int, row: int, place: int, units: wp.vec3) -> bool:
    """Add a term to the sum of `row`, which is at `place` in its block. Return whether it is in range, and not NaN."""


@wp.func_native(f"""
    wp::vec3 units;
    const float part = 1.0f / sums.parts_per_unit;
    for (int axis = 0; axis < 3; ++axis) {{
#ifdef __CUDA_ARCH__
        const int* word = {_SHARED_WORD};
        units.c[axis] = __fmaf_rn((float)word[{MOST_BLOCK_ROWS}], part, (float)word[0]);
#else
        auto& word = {_HOST_WORDS}[axis];
        units.c[axis] = (float)word * part;
        word = 0;
#endif
    }}
    return units;
""")
def read_and_clear_sum(sums: Sums, memory: wp.uint32, channel: int, row: int, place: int) -> wp.vec3:
    """The sum of `row`, in units. Take each once, after `wait_for_block`."""


@wp.func_native(f"""
#ifdef __CUDA_ARCH__
    const int channel = {DIAGNOSTICS}, axis = extra;
    const float rounder = 12582912.0f, whole = __fadd_rn(units, rounder);
    if (whole != rounder)
        atomicAdd({_SHARED_WORD}, __float_as_int(whole) - __float_as_int(rounder));
    const float rest = __fsub_rn(units, __fsub_rn(whole, rounder));
    atomicAdd({_SHARED_WORD} + {MOST_BLOCK_ROWS}, __float2int_rn(rest * sums.parts_per_unit));
#else
    if (wp::abs(units) < {MOST_UNITS}f)
        sums.host_words.data[{_HOST_EXTRAS} + extra] += (wp::int64)__builtin_rintf(units * sums.parts_per_unit);
#endif
    return wp::abs(units) < {MOST_UNITS}f;
""")
def add_to_extra_sum(sums: Sums, memory: wp.uint32, extra: int, row: int, place: int, units: float) -> bool:
    """Like `add_to_sum`, for the extra sum of this number."""


@wp.func_native(f"""
#ifdef __CUDA_ARCH__
    const int channel = {DIAGNOSTICS}, axis = extra;
    const int* word = {_SHARED_WORD};
    return __fmaf_rn((float)word[{MOST_BLOCK_ROWS}], 1.0f / sums.parts_per_unit, (float)word[0]);
#else
    auto& word = sums.host_words.data[{_HOST_EXTRAS} + extra];
    const float units = (float)word / sums.parts_per_unit;
    word = 0;
    return units;
#endif
""")
def read_and_clear_extra_sum(sums: Sums, memory: wp.uint32, extra: int, row: int, place: int) -> float: ...


@wp.func_native(f"""
#ifndef __CUDA_ARCH__
    const int channel = {FORCE};
    __builtin_prefetch({_HOST_WORDS}, 1);
#endif
""")
def prefetch_sums(sums: Sums, row: int) -> None:
    """Have a CPU start to fetch a row's force and torque, which are seldom in its cache. A GPU does nothing."""


_START_SUMS = """
#ifdef __CUDA_ARCH__
    __shared__ int words[{words}][{rows}];
    #pragma unroll
    for (int word = 0; word < {words}; ++word)
        words[word][threadIdx.x] = 0;
    __syncthreads();
    return (unsigned)__cvta_generic_to_shared(words);
#else
    return 0;
#endif
"""


@functools.cache
def make_start_sums(count: int) -> wp.Function:
    """Build `start_sums() -> memory`, which every thread of a block calls first. It zeroes `count` sums."""

    @wp.func_native(_START_SUMS.format(words=2 * count, rows=MOST_BLOCK_ROWS))
    def start_sums() -> wp.uint32: ...

    return start_sums
