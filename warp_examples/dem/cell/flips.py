"""Keeps a sheared cell's tilt under half its length, so that it can shear for ever.

A *flip* takes a whole edge away from another. The cell then has another shape, but tiles space on the same lattice, so
no particle really moves. Flips come only at sorts, and only at a servo's steps, so that results do not depend on when
the other sorts come.
"""

import warp as wp

from warp_examples.dem.cell.motion import deformation_of, is_servo_step, is_too_tilted
from warp_examples.dem.cell.state import Cell
from warp_examples.particles.columns import Particles
from warp_examples.particles.records import load, store
from warp_examples.particles.space import whole_quanta
from warp_examples.particles.store import Common
from warp_examples.stepping.clock import Schedule, latest_copy, report_fault
from warp_examples.stepping.faults import CELL_FILLED_LATE

wp.set_module_options({"enable_backward": False, "default_grid_stride": False, "max_unroll": 0})

# Flip number i takes edge `_TAKEN[i]` away from edge `_TILTED[i]`, as many times as `Cell.flips` says.
_TAKEN, _TILTED = wp.vec3i(1, 0, 0), wp.vec3i(2, 1, 2)


@wp.kernel
def plan_flips(schedule: Schedule, common: Common, cell: Cell) -> None:
    """Flip the edges if that is due, and note the shape that the new list is made for."""
    state = cell.state[0]
    flips = wp.vec3i()
    if is_servo_step(state.step) and is_too_tilted(state.edges):
        edges = wp.transpose(state.edges)
        for flip in range(3):
            taken, tilted = _TAKEN[flip], _TILTED[flip]
            times = wp.rint(edges[tilted, taken] / edges[taken, taken])
            edges[tilted] = edges[tilted] - times * edges[taken]
            flips[flip] = int(times)
        state.edges = wp.transpose(edges)
    if state.edges == wp.diag(cell.undeformed):
        state.count = common.live[0]
    elif state.count != common.live[0]:
        report_fault(schedule, CELL_FILLED_LATE, wp.uint32(0))
    cell.state[0] = state
    cell.flips[0] = flips
    cell.listed_edges[0] = state.edges
    common.deformations[0] = deformation_of(cell, state)


@wp.kernel
def flip_positions(schedule: Schedule, common: Common, cell: Cell, current: Particles, spare: Particles) -> None:
    row = wp.tid()
    flips = cell.flips[0]
    if row >= common.live[0] or flips == wp.vec3i():
        return
    positions = latest_copy(schedule, current, spare).position
    position = load(positions, row)
    anchor = load(common.anchor, row)
    shift = wp.vec3l(common.space.shift)
    along_edges = wp.vec3l()  # These are fractions of the edges in 64 bits, which wrap at the cell's faces.
    for axis in range(3):
        along_edges[axis] = whole_quanta(common.space, position, anchor, axis) << (wp.int64(32) - shift[axis])
    for flip in range(3):
        turns = wp.uint64(wp.int64(flips[flip])) * wp.uint64(along_edges[_TILTED[flip]])
        along_edges[_TAKEN[flip]] = wp.int64(wp.uint64(along_edges[_TAKEN[flip]]) + turns)
    for axis in range(3):
        position[axis] = wp.uint32(along_edges[axis] >> (wp.int64(32) - shift[axis]))
        anchor[axis] = wp.uint32(along_edges[axis] >> wp.int64(32))
    store(positions, row, position)
    store(common.anchor, row, anchor)
