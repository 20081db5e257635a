"""Asks a GPU early for what the meshes' kernel will read.

That kernel has few threads, and each load waits for the one before. Fetching ahead lets the waits overlap.
"""

import warp as wp

from warp_examples.core.reduce import lanes
from warp_examples.dem.contacts.table import lane_in_block
from warp_examples.dem.model import Model
from warp_examples.dem.walls.candidates import Candidate, Visitor
from warp_examples.dem.walls.meshes import Body
from warp_examples.dem.walls.poses import Pose
from warp_examples.dem.walls.triangles import Triangle

_SECTOR = 32  # bytes that a GPU fetches at once
_FIRST_CANDIDATES = 3
_POSE, _BODY, _CANDIDATE, _TRIANGLE = map(wp.types.type_size_in_bytes, (Pose, Body, Candidate, Triangle))


@wp.func_native("""
#ifdef __CUDA_ARCH__
    asm volatile("prefetch.global.L1 [%0];" : : "l"(address + offset));
#endif
""")
def _fetch(address: wp.uint64, offset: wp.int64) -> None: ...


@wp.func
def fetch_start(address: wp.uint64, first: int, length: int) -> None:
    """As much of `length` bytes from byte `first` as a warp fetches in one go. Every lane should call it."""
    offset = _SECTOR * (lane_in_block() % lanes())
    _fetch(address, wp.int64(first + wp.min(offset, length - 1)))


@wp.func
def fetch_walls(model: Model, k: int) -> None:
    walls = model.poses.shape[1]
    fetch_start(model.poses.ptr, k * walls * _POSE, walls * _POSE)
    fetch_start(model.meshes.bodies.ptr, 0, model.meshes.bodies.shape[0] * _BODY)
    _fetch(model.gravity.ptr, wp.int64(0))


@wp.func
def fetch_lists(model: Model, visitor: Visitor) -> None:
    first = wp.int64(visitor.first_candidate)
    for index in range(_FIRST_CANDIDATES):
        candidate = first + wp.int64(wp.min(index, visitor.candidates - 1))
        _fetch(model.visits.screens.ptr, candidate * wp.int64(16))
        _fetch(model.visits.candidates.ptr, candidate * wp.int64(_CANDIDATE))
    if visitor.held > 0:
        _fetch(model.table.words.ptr, visitor.held_at * wp.int64(4))
        row = (visitor.held_at >> wp.int64(5)) * wp.int64(model.table.springs.shape[1])
        for axis in range(3):
            _fetch(
                model.table.springs.ptr, (row + (visitor.held_at & wp.int64(31)) + wp.int64(32 * axis)) * wp.int64(4)
            )


@wp.func
def fetch_triangles(model: Model, visitor: Visitor) -> None:
    for index in range(_FIRST_CANDIDATES):
        candidate = model.visits.candidates[visitor.first_candidate + wp.min(index, visitor.candidates - 1)]
        for sector in range(4):
            _fetch(
                model.meshes.triangles.ptr,
                wp.int64(candidate.triangle) * wp.int64(_TRIANGLE) + wp.int64(_SECTOR * sector),
            )
