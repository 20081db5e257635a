"""The grids of cells, as kernels see them.

There is one grid for each size class, and one table holds them all. For each cell, the table gives a run of
*slots*, which index the store's anchors. The grid of the most numerous class comes first, and holds every
particle: its slots are the rows themselves, so rows that are close are particles that are close. The other
grids hold copies of their own members' anchors, in slots after the last row.

Cells are ordered in bars along x that are 4 by 8 cells across, so any few hundred rows make a compact lump.
The table wraps around, and so fits a scene however far it spreads. Distant cells may then share an entry,
but two of the 27 around any one cell never do.
"""

import warp as wp

from warp_examples.core.intrinsics import load_int
from warp_examples.particles.records import Record

BAR_CELLS_Y = 4
BAR_CELLS_Z = 8
OWN_COLUMN = 4  # of the nine columns along z that surround a cell


@wp.struct
class Level:
    """The grid of one size class."""

    above: float  # its radii are over this [m]
    largest: float  # and at most this [m]
    first_entry: int  # of its part of the table
    entry_mask: wp.uint32  # its number of entries, less 1
    # Each sort plans these two.
    cells: wp.vec3ui  # along each axis, over the whole range of an anchor
    bar_strides: wp.vec2ui  # from one bar to the next along y and along z, in cells along x


@wp.struct
class Grid:
    levels: wp.array[Level]  # smallest first
    row_level: int  # the level that orders the rows
    cutoff: float  # [m]; particles interact within this, plus their radii
    cell_start: wp.array[wp.int32]  # the table
    copied_row: wp.array[wp.int32]  # for each slot after the last row, the row that it is a copy of


@wp.struct
class CellRun:
    """Cells next to each other along z, whose slots are one run."""

    begin: int
    end: int
    next_offset: int  # along z, of the first cell that is not in it


@wp.func
def level_of(grid: Grid, radius: float) -> int:
    level = int(0)
    while level < grid.levels.shape[0] - 1 and radius > grid.levels[level].largest:
        level += 1
    return level


@wp.func
def cell_of(level: Level, anchor: Record) -> wp.vec3i:
    cell = wp.vec3i()
    for axis in range(3):
        from_edge = anchor[axis] ^ (wp.uint32(1) << wp.uint32(31))
        cell[axis] = int((wp.uint64(from_edge) * wp.uint64(level.cells[axis])) >> wp.uint64(32))
    return cell


@wp.func
def entry_of(level: Level, cell: wp.vec3i) -> int:
    y = wp.uint32(cell.y)
    z = wp.uint32(cell.z)
    across_y = wp.uint32(BAR_CELLS_Y)
    across_z = wp.uint32(BAR_CELLS_Z)
    layer = wp.uint32(cell.x) + y // across_y * level.bar_strides[0] + z // across_z * level.bar_strides[1]
    entry = (layer * across_y + y % across_y) * across_z + z % across_z
    return level.first_entry + int(entry & level.entry_mask)


@wp.func
def _beside(cell: int, offset: int, cells: int) -> int:
    result = cell + offset
    return wp.where(result < 0, cells - 1, wp.where(result == cells, 0, result))


@wp.func
def cell_run(grid: Grid, level: Level, home: wp.vec3i, column: int, z_offset: int) -> CellRun:
    """The longest run that starts `z_offset` from `home`, in one of the nine columns around it.

    A column's offsets go from −1 to 1. It is one run, unless it crosses a bar's side or a periodic face.
    """
    offset = wp.vec3i(column // 3 - 1, column % 3 - 1, z_offset)
    cells = wp.vec3i(level.cells)
    cell = wp.vec3i()
    counted = True
    for axis in range(3):
        cell[axis] = _beside(home[axis], offset[axis], cells[axis])
        if cells[axis] == 1 and offset[axis] != 0:  # a period so short that it is one cell
            counted = False
    length = wp.min(2 - z_offset, wp.min(BAR_CELLS_Z - (cell.z & (BAR_CELLS_Z - 1)), cells.z - cell.z))
    entry = entry_of(level, cell)
    run = CellRun()
    run.begin = load_int(grid.cell_start, entry)
    run.end = wp.where(counted, load_int(grid.cell_start, entry + length), 0)
    run.next_offset = z_offset + length
    return run
