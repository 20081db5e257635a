"""16-byte records: three numbers and a fourth word, moved in one memory transaction."""

from typing import TypeAlias

import warp as wp

from warp_examples.core.intrinsics import in_global_memory

Record: TypeAlias = wp.vec4ui
RECORD_BYTES = 16

# Plain indexing spends as many instructions on strides, alignment and negative indices as a
# neighbour test spends on arithmetic. These arrays are always dense and aligned.
LOAD_RECORD = (
    in_global_memory("records.data")
    + """
#ifdef __CUDA_ARCH__
    uint4 words = ((const uint4*)records.data)[{0}];
    return wp::vec4ui(words.x, words.y, words.z, words.w);
#else
    return records.data[{0}];
#endif
"""
)
STORE_RECORD = (
    in_global_memory("records.data")
    + """
#ifdef __CUDA_ARCH__
    ((uint4*)records.data)[{0}] = make_uint4(value.c[0], value.c[1], value.c[2], value.c[3]);
#else
    records.data[{0}] = value;
#endif
"""
)


@wp.func_native(LOAD_RECORD.format("unsigned(row)"))
def load(records: wp.array[Record], row: int) -> Record: ...


@wp.func_native(STORE_RECORD.format("unsigned(row)"))
def store(records: wp.array[Record], row: int, value: Record) -> None: ...


@wp.func
def pack(vector: wp.vec3, word: wp.uint32) -> Record:
    return Record(wp.cast(vector.x, wp.uint32), wp.cast(vector.y, wp.uint32), wp.cast(vector.z, wp.uint32), word)


@wp.func
def vector_of(record: Record) -> wp.vec3:
    """Return the first three words as floats."""
    return wp.vec3(wp.cast(record[0], wp.float32), wp.cast(record[1], wp.float32), wp.cast(record[2], wp.float32))
