"""Where a sphere's touches are kept during a step: in shared memory if they are few, or else beside its candidates."""

import warp as wp

from warp_examples.core.reduce import lanes
from warp_examples.dem.contacts.table import lane_in_block
from warp_examples.dem.walls.candidates import BLOCK, Visitor, Visits
from warp_examples.dem.walls.sharing import Touch
from warp_examples.dem.walls.teams import Team

# Touches that a thread keeps in shared memory. With more, the meshes' kernel would take so much of a GPU's cache for
# shared memory that the main kernel, which runs beside it, would be a third slower.
_QUICK_TOUCHES = 2


@wp.struct
class TouchRoom:
    """Two addresses. They are the same on a CPU, and for a whole warp, whose members must see each other's touches."""

    quick: wp.uint64  # for the first few
    ample: wp.uint64  # for one to each candidate
    few: int


@wp.func_native(f"""
#ifdef __CUDA_ARCH__
    // An odd number of 8-byte words for each thread keeps the threads in different banks.
    __shared__ double memory[{BLOCK}][{_QUICK_TOUCHES * wp.types.type_size_in_bytes(Touch) // 8 | 1}];
    return (wp::uint64)memory[threadIdx.x];
#else
    return otherwise;
#endif
""")
def _quick_memory(otherwise: wp.uint64) -> wp.uint64:
    """The address of this thread's room for a few touches in shared memory. A CPU has none."""


@wp.func_native("return (wp::uint64)(touches.data + first);")
def _address_of(touches: wp.array[Touch], first: int) -> wp.uint64: ...


@wp.func
def touch_room(visits: Visits, visitor: Visitor, team: Team, spacing: int) -> TouchRoom:
    """Of each `spacing` threads only one has work. It takes the others' room too, as far as its warp goes."""
    few = _QUICK_TOUCHES * wp.min(spacing, lanes() - lane_in_block() % lanes())
    ample = _address_of(visits.touches, visitor.first_candidate)
    return TouchRoom(wp.where(team.size == 1, _quick_memory(ample), ample), ample, few)


@wp.func
def store_touch(room: TouchRoom, index: int, touch: Touch) -> None:
    address = wp.where(index < room.few, room.quick, room.ample)
    touches = wp.array(ptr=address, shape=(index + 1,), dtype=Touch)
    touches[index] = touch


@wp.func
def gathered_touches(room: TouchRoom, count: int) -> wp.uint64:
    """Bring the `count` stored touches into one array, and return its address."""
    if count <= room.few or room.quick == room.ample:
        return room.quick
    quick = wp.array(ptr=room.quick, shape=(room.few,), dtype=Touch)
    ample = wp.array(ptr=room.ample, shape=(count,), dtype=Touch)
    for index in range(room.few):
        ample[index] = quick[index]
    return room.ample
