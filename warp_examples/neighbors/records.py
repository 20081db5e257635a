"""16-byte records: three numbers and a fourth word, moved in one memory transaction.

Tables with several records a particle are laid out `[particle // 32, row * 32 + particle % 32]`, so
that a warp reads one row in a single sweep.
"""

from typing import TypeAlias

import warp as wp

Record: TypeAlias = wp.vec4ui

# Plain indexing spends as many instructions on strides, alignment and negative indices as the
# neighbour test spends on arithmetic. These arrays are always dense and aligned.
_LOAD = """
#ifdef __CUDA_ARCH__
    uint4 words = ((const uint4*)records.data)[{0}];
    return wp::vec4ui(words.x, words.y, words.z, words.w);
#else
    return records.data[{0}];
#endif
"""
_STORE = """
#ifdef __CUDA_ARCH__
    ((uint4*)records.data)[{0}] = make_uint4(value.c[0], value.c[1], value.c[2], value.c[3]);
#else
    records.data[{0}] = value;
#endif
"""
_IN_TABLE = "size_t(unsigned(i) >> 5) * unsigned(records.shape[1]) + unsigned(row * 32 + (i & 31))"


@wp.func_native(_LOAD.format("unsigned(i)"))
def load(records: wp.array[Record], i: int) -> Record: ...


@wp.func_native(_STORE.format("unsigned(i)"))
def store(records: wp.array[Record], i: int, value: Record) -> None: ...


@wp.func_native(_LOAD.format(_IN_TABLE))
def load_row(records: wp.array2d[Record], i: int, row: int) -> Record: ...


@wp.func_native(_STORE.format(_IN_TABLE))
def store_row(records: wp.array2d[Record], i: int, row: int, value: Record) -> None: ...


@wp.func_native(f"return ((const int*)(records.data + {_IN_TABLE}))[word];")
def load_word(records: wp.array2d[Record], i: int, row: int, word: int) -> int: ...


@wp.func
def pack(vector: wp.vec3, word: wp.uint32) -> Record:
    return Record(wp.cast(vector.x, wp.uint32), wp.cast(vector.y, wp.uint32), wp.cast(vector.z, wp.uint32), word)


@wp.func
def vector_of(record: Record) -> wp.vec3:
    return wp.vec3(wp.cast(record[0], wp.float32), wp.cast(record[1], wp.float32), wp.cast(record[2], wp.float32))


@wp.func
def scalar_of(record: Record) -> float:
    return wp.cast(record[3], wp.float32)


@wp.struct
class Particles:
    """One copy of the particles, in cell order."""

    position: wp.array[Record]
    """The low bits of the fixed-point position, and the radius [m] (or, with one size, any number)."""
    velocity: wp.array[Record]
    """Velocity [m/s], and the particle's id: its row in the input."""
    spin: wp.array[Record]
    """Angular velocity [rad/s] and inverse mass [1/kg]. Empty for a solver that needs neither."""
