"""How a merged kernel finds its world, and loads that world's arguments from a table."""

import functools
from typing import Any

import warp as wp

MOST_AXES = 3  # of a launch


@wp.struct
class Division:
    """How one launch is divided among the worlds."""

    blocks: wp.array[wp.vec2i]  # by a GPU's block or a CPU's task: its world, and its number in that world
    blocks_each: int  # if all worlds have as many, which saves a load; otherwise 0
    is_backwards: int  # whether the last block comes first, to start with the worlds that are still in a GPU's cache
    worlds_ahead: int  # from a block's world to one whose blocks start soon after it has ended
    shapes: wp.array[wp.vec4i]  # by world: the lengths of its launch's axes, and last their product
    is_active: wp.array[wp.int32]  # by world


@wp.func_native("""
#ifdef __CUDA_ARCH__
    return wp::vec3i(blockIdx.x, threadIdx.x, blockDim.x);
#else
    return wp::vec3i(task, 0, 1);
#endif
""")
def _place_of(task: int) -> wp.vec3i:
    """A task's block, its place in that block, and the size of a block."""


@wp.func_native("""
#ifdef __CUDA_ARCH__
    return 1;
#else
    return threads;
#endif
""")
def turns(threads: int) -> int:
    """How many of its world's threads a real thread stands for: one on a GPU, and all on a CPU."""


@wp.func
def threads_of(division: Division, task: int) -> tuple[int, int, int, int]:
    """Return a task's world, its first block and first thread in that world, and the end of that world's threads."""
    place = _place_of(task)
    place[0] = wp.where(division.is_backwards == 1, division.blocks.shape[0] - 1 - place[0], place[0])
    if division.blocks_each > 0:
        block = wp.vec2i(place[0] // division.blocks_each, place[0] % division.blocks_each)
    else:
        block = division.blocks[place[0]]
    end = division.shapes[block[0]][MOST_AXES] * division.is_active[block[0]]
    return block[0], block[1], block[1] * place[2] + place[1], end


@wp.func
def later_world(division: Division, world: int) -> int:
    return wp.clamp(world + division.worlds_ahead, 0, division.shapes.shape[0] - 1)


@wp.func
def unravelled(thread: int, shape: wp.vec4i, axes: int) -> wp.vec3i:
    if axes == 1:
        return wp.vec3i(thread, 0, 0)
    if axes == 2:
        return wp.vec3i(thread // shape[1], thread % shape[1], 0)
    return wp.vec3i(thread // shape[2] // shape[1], thread // shape[2] % shape[1], thread % shape[2])


@wp.func_native("""
#ifdef __CUDA_ARCH__
    __syncthreads();
#endif
""")
def wait_for_rows() -> None: ...


# On a GPU, a kernel's first use of each field of a long row would wait for main memory, one field after another.
_ROW = """
    auto* row = table.data + unsigned(world);
#ifdef __CUDA_ARCH__
    if constexpr (sizeof(*row) % 8 == 0 && sizeof(*row) > 32) {{
        __shared__ unsigned long long copy_{place}[(sizeof(*row) + 7) / 8];
        #pragma unroll
        for (int first = 0; first < sizeof(*row) / 8; first += WP_TILE_BLOCK_DIM)
            if (first + threadIdx.x < sizeof(*row) / 8)
                copy_{place}[first + threadIdx.x] = __ldg((const unsigned long long*)row + first + threadIdx.x);
        if (threadIdx.x * 128 < sizeof(*row))
            asm volatile("prefetch.global.L2 [%0];" :: "l"((char*)(table.data + unsigned(later)) + threadIdx.x * 128));
        row = (decltype(row))copy_{place};
    }}
#endif
    return decltype(table)(row, 1);
"""


@functools.cache
def row_finder(holder: Any, place: int) -> wp.Function:
    """Build `row_of(table, world, later)` for a kernel's argument in this place. It returns an array of one row.

    A GPU's block copies the row to its shared memory, so all its threads must call that, and then `wait_for_rows`.
    The block also brings the `later` world's row into the cache.
    """

    @wp.func_native(_ROW.format(place=place))
    def row_of(table: wp.array[holder], world: int, later: int) -> wp.array[holder]: ...

    return row_of
