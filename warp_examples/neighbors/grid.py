"""The grids of cells, as kernels see them.

There is one grid for each size class, and one table holds them all. For each cell, the table gives a range of *slots*,
which index the store's anchors. The grid of the most numerous class comes first, and holds every particle: its slots
are the rows themselves, so rows that are close are particles that are close. The other grids hold copies of their own
members' anchors, in slots after the last row.

Cells are ordered in bars along x that are 4 by 8 cells across, so any few hundred rows make a compact lump.
The table wraps around, and so fits a scene however far it spreads. Distant cells may then share an entry,
but two of the 27 around any one cell never do.
"""

import warp as wp

from warp_examples.core.intrinsics import load_int
from warp_examples.particles.records import Record

BAR_CELLS_Y = 4
BAR_CELLS_Z = 8
COLUMNS, OWN_COLUMN = 9, 4  # the columns of a `Stencil`, and the index of the middle one
_ALL, _MIDDLE_IN_X, _MIDDLE_IN_Y = 0b111_111_111, 0b000_111_000, 0b010_010_010  # a bit for each column


@wp.struct
class Level:
    """The grid of one size class."""

    above: float  # the exclusive lower bound of the class's radii [m]
    largest: float  # the class's largest radius [m]
    first_entry: int  # where this grid's part of the table starts
    entry_mask: wp.uint32  # this grid's number of entries, less 1
    # Each sort sets the fields below.
    cells: wp.vec3ui  # the number of cells along each axis, over the whole range of an anchor
    bar_strides: wp.vec2ui  # from one bar to the next along y and along z, in cells along x


@wp.struct
class Grid:
    levels: wp.array[Level]  # smallest first
    row_level: int  # the level that orders the rows
    cutoff: float  # the widest gap across which particles interact [m]
    cell_start: wp.array[wp.int32]  # the table
    copied_row: wp.array[wp.int32]  # for each slot after the last row, the row that it is a copy of


@wp.struct
class Stencil:
    """The 27 cells around an anchor, as nine columns along z.

    An entry of the table is a sum of one term for each axis. A column is one range of slots, unless it crosses a bar's
    side or a periodic face, and then it is two *pieces*.
    """

    x_terms: wp.vec3ui
    y_terms: wp.vec3ui
    z_terms: wp.vec2ui  # the z term of the first cell of each piece
    lengths: wp.vec2i  # the pieces' lengths, in cells
    home_piece: int  # the piece that has the anchor's own cell
    columns: int  # a bit for each column that counts; along a period of one cell, only the middle ones do


@wp.struct
class Slots:
    """The slots of one column. `slot_at` takes them as one sequence, so that a warp's loops over them stay even."""

    begin: int
    first_count: int  # slots in the first piece
    second_begin: int
    count: int  # slots in both pieces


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
def _term(level: Level, axis: int, coordinate: int) -> wp.uint32:
    cell = wp.uint32(coordinate)
    across_y = wp.uint32(BAR_CELLS_Y)
    across_z = wp.uint32(BAR_CELLS_Z)
    if axis == 0:
        return cell * across_y * across_z
    if axis == 1:
        return (cell // across_y * level.bar_strides[0] * across_y + cell % across_y) * across_z
    return cell // across_z * level.bar_strides[1] * across_y * across_z + cell % across_z


@wp.func
def entry_of(level: Level, cell: wp.vec3i) -> int:
    entry = _term(level, 0, cell.x) + _term(level, 1, cell.y) + _term(level, 2, cell.z)
    return level.first_entry + int(entry & level.entry_mask)


@wp.func
def stencil_around(level: Level, anchor: Record) -> Stencil:
    home = cell_of(level, anchor)
    cells = wp.vec3i(level.cells)
    before = wp.vec3i()
    after = wp.vec3i()
    for axis in range(3):
        before[axis] = wp.where(home[axis] == 0, cells[axis], home[axis]) - 1
        after[axis] = wp.where(home[axis] + 1 == cells[axis], 0, home[axis] + 1)
    stencil = Stencil()
    stencil.x_terms = wp.vec3ui(_term(level, 0, before.x), _term(level, 0, home.x), _term(level, 0, after.x))
    stencil.y_terms = wp.vec3ui(_term(level, 1, before.y), _term(level, 1, home.y), _term(level, 1, after.y))
    stencil.columns = wp.where(cells.x == 1, _MIDDLE_IN_X, _ALL) & wp.where(cells.y == 1, _MIDDLE_IN_Y, _ALL)
    length = wp.min(3, wp.min(BAR_CELLS_Z - (before.z & (BAR_CELLS_Z - 1)), cells.z - before.z))
    stencil.z_terms = wp.vec2ui(_term(level, 2, before.z), _term(level, 2, wp.where(length == 1, home.z, after.z)))
    stencil.lengths = wp.vec2i(length, wp.where(cells.z == 1, 0, 3 - length))
    stencil.home_piece = wp.where(length == 1 and cells.z > 1, 1, 0)
    return stencil


@wp.func
def _pick(terms: wp.vec3ui, index: int) -> wp.uint32:
    """Return `terms[index]` without indexing by a variable, which would move the terms out of registers."""
    return wp.where(index == 0, terms[0], wp.where(index == 1, terms[1], terms[2]))


@wp.func
def slots_in(grid: Grid, level: Level, stencil: Stencil, column: int) -> Slots:
    slots = Slots()
    if stencil.columns >> column & 1 != 0:
        across = _pick(stencil.x_terms, column // 3) + _pick(stencil.y_terms, column % 3)
        entry = level.first_entry + int((across + stencil.z_terms[0]) & level.entry_mask)
        slots.begin = load_int(grid.cell_start, entry)
        slots.first_count = load_int(grid.cell_start, entry + stencil.lengths[0]) - slots.begin
        slots.count = slots.first_count
        if stencil.lengths[1] > 0:
            entry = level.first_entry + int((across + stencil.z_terms[1]) & level.entry_mask)
            slots.second_begin = load_int(grid.cell_start, entry)
            slots.count += load_int(grid.cell_start, entry + stencil.lengths[1]) - slots.second_begin
    return slots


@wp.func
def slot_at(slots: Slots, place: int) -> int:
    return place + wp.where(place < slots.first_count, slots.begin, slots.second_begin - slots.first_count)


@wp.func
def slots_after(own_column: Slots, stencil: Stencil, slot: int) -> Slots:
    """Return the part of a stencil's own column that comes after `slot`, which is in the middle cell."""
    rest = own_column
    if stencil.home_piece == 1:
        rest.begin = own_column.second_begin
        rest.count = own_column.count - own_column.first_count
        rest.first_count = rest.count
    passed = slot + 1 - rest.begin
    rest.begin += passed
    rest.first_count -= passed
    rest.count -= passed
    return rest
