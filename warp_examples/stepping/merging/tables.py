"""How a merged kernel finds its world, and loads that world's arguments from a table."""

import functools
from collections.abc import Iterator
from typing import Any

import warp as wp

MOST_AXES = 3  # of a launch


@wp.struct
class Division:
    """How one launch is divided among the worlds."""

    blocks: wp.array[wp.vec2i]  # by a GPU's block or a CPU's task: its world, and its number in that world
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
    block = division.blocks[place[0]]
    end = division.shapes[block[0]][MOST_AXES] * division.is_active[block[0]]
    return block[0], block[1], block[1] * place[2] + place[1], end


@wp.func
def unravelled(thread: int, shape: wp.vec4i, axes: int) -> wp.vec3i:
    if axes == 1:
        return wp.vec3i(thread, 0, 0)
    if axes == 2:
        return wp.vec3i(thread // shape[1], thread % shape[1], 0)
    return wp.vec3i(thread // shape[2] // shape[1], thread // shape[2] % shape[1], thread % shape[2])


# An array that is loaded from memory would otherwise take a GPU's slower instructions, and a register for its stride.
_LOAD = """
    row = table.data[unsigned(world)];
    const auto promise = [](auto& array, int last_axis) {{
#ifdef __CUDA_ARCH__
        array.data = (decltype(array.data))__cvta_global_to_generic((size_t)array.data);
#endif
        array.strides[last_axis] = sizeof(*array.data);
    }};
    {}
"""


import os

if os.environ.get("NC"):
    _LOAD = (
        """
    const auto* stored = table.data + unsigned(world);
#ifdef __CUDA_ARCH__
    if constexpr (sizeof(row) % 8 == 0) {{
        size_t address = __cvta_generic_to_global(stored);
        asm volatile("" : "+l"(address));
        size_t words[sizeof(row) / 8];
        #pragma unroll
        for (int word = 0; word < sizeof(row) / 8; ++word)
            asm("ld.global.nc.b64 %0, [%1];" : "=l"(words[word]) : "l"(address + 8 * word));
        memcpy(&row, words, sizeof(row));
    }} else
#endif
""".replace("% 8", "% 4" if os.environ["NC"] == "4" else "% 8")
        .replace(*(("8", "4") if os.environ["NC"] == "4" else ("", "")))
        .replace(*(("size_t words", "unsigned words") if os.environ["NC"] == "4" else ("", "")))
        .replace(*(('b64 %0, [%1];" : "=l"', 'b32 %0, [%1];" : "=r"') if os.environ["NC"] == "4" else ("", "")))
        + _LOAD
    )


def _arrays_in(struct: Any, path: str) -> Iterator[tuple[str, int]]:
    """Yield the path to each array in a struct, with its number of axes."""
    for name, field in struct.vars.items():
        if wp.types.type_is_struct(field.type):
            yield from _arrays_in(field.type, f"{path}.{name}")
        elif hasattr(field.type, "ndim"):
            yield f"{path}.{name}", field.type.ndim


@functools.cache
def row_loader(holder: Any) -> wp.Function:
    """Build `load_row(table, world)` for a table of this struct. The last axis of each of its arrays must be dense."""

    @wp.func_native(_LOAD.format("".join(f"promise({path}, {axes - 1});" for path, axes in _arrays_in(holder, "row"))))
    def load_into(table: wp.array[holder], world: int, row: wp.ref[holder]) -> None: ...

    @wp.func
    def load_row(table: wp.array[holder], world: int) -> holder:
        row = holder()
        load_into(table, world, row)
        return row

    return load_row
