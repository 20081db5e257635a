"""Kernels that find the pairs and write them into the list.

The search runs twice: once to count each block's entries, and once, after the runs are laid out, to place them.
A pair is found by only one of its particles: the smaller, or within a size class the one whose cell comes first.
"""

import warp as wp

from warp_examples.dem.contacts.table import (
    ENTRIES,
    FAR,
    FAR_ROW,
    GUEST_CLOSE,
    GUEST_LOOSE,
    OWN_CLOSE,
    OWN_LOOSE,
    SECTIONS,
    SWAPPED,
    WALL,
    Run,
    Table,
    make_word,
    store_word,
)
from warp_examples.neighbors.grid import OWN_COLUMN, Grid, cell_of, cell_run, level_of
from warp_examples.particles.columns import Particles, id_of, radius_of
from warp_examples.particles.records import Record, load, store
from warp_examples.particles.space import difference
from warp_examples.particles.store import Store
from warp_examples.stepping.clock import Schedule, halted, report_fault
from warp_examples.stepping.faults import TOO_MANY_CONTACTS

# Both passes must agree on every pair, so the compiler may not fuse their arithmetic in different ways.
wp.set_module_options({"enable_backward": False, "default_grid_stride": False, "fuse_fp": False})


@wp.struct
class PairSearch:
    rows: Store
    schedule: Schedule
    grid: Grid
    table: Table
    particles: Particles
    own_places: wp.array[Record]  # by row: where its close and its loose pairs start, within their sections
    close_gap: float  # [m]; pairs with a narrower gap come first in a run, and may have springs
    most_found: int  # by one particle


@wp.struct
class Finder:
    """The particle that is searching."""

    row: int
    radius: float
    id: wp.uint32
    close: int  # its own entries so far; while placing, where the next one goes
    loose: int
    found: int


@wp.func
def _place(table: Table, owner: int, partner: int, place: int, flags: int, placing: bool) -> None:
    """Write the entry at `place` in the run of the owner's block. While counting, only far partners are counted."""
    block = owner >> table.block_shift
    offset = partner - (block << table.block_shift)
    far = wp.abs(offset) >= table.near_rows
    far_place = int(0)
    if far:
        far_place = wp.atomic_add(table.sections, block, FAR_ROW, 1)
    if placing:
        start = table.runs[block].start
        word = make_word(table, owner, offset, flags)
        if far:
            store_word(table.words, start + wp.int64(far_place), partner)
            word = make_word(table, owner, far_place - table.runs[block].walls_end, flags | FAR)
        store_word(table.words, start + wp.int64(place), word)


@wp.func
def _note_pair(search: PairSearch, finder: Finder, other: int, radius: float, close: bool, placing: bool) -> Finder:
    table = search.table
    result = finder
    result.found += 1
    other_is_first = False  # the first of a pair is the smaller particle, or else the one with the lower id
    if placing:
        other_is_first = radius < finder.radius
        if radius == finder.radius:
            other_is_first = id_of(load(search.particles.velocity, other)) < finder.id
    one_block = (finder.row ^ other) >> table.block_shift == 0
    if one_block or table.both_sides == 1 or finder.row < other:
        place = wp.where(close, finder.close, finder.loose)
        _place(table, finder.row, other, place, wp.where(other_is_first, SWAPPED, 0), placing)
        result.close += wp.where(close, 1, 0)
        result.loose += wp.where(close, 0, 1)
    if not one_block and (table.both_sides == 1 or other < finder.row):
        section = wp.where(close, GUEST_CLOSE, GUEST_LOOSE)
        guest_place = wp.atomic_add(table.sections, other >> table.block_shift, section, 1)
        _place(table, other, finder.row, guest_place, wp.where(other_is_first, 0, SWAPPED), placing)
    return result


@wp.func
def _search_level(search: PairSearch, start: Finder, slot: int, index: int, own_class: bool, placing: bool) -> Finder:
    """Note the pairs with one size class. Within its own class a particle looks only at the slots ahead of it."""
    rows = search.rows
    level = search.grid.levels[index]
    anchor = load(rows.anchor, slot)
    home = cell_of(level, anchor)
    close_reach = start.radius + search.grid.cutoff + search.close_gap
    listed_reach = start.radius + search.grid.cutoff + search.schedule.clock[0].skin
    live = rows.live[0]
    finder = start
    column = wp.where(own_class, OWN_COLUMN, 0)
    z_offset = wp.where(own_class, 0, -1)
    while column < 9:
        run = cell_run(search.grid, level, home, column, z_offset)
        other_slot = wp.where(own_class and column == OWN_COLUMN and z_offset == 0, slot + 1, run.begin)
        column += wp.where(run.next_offset > 1, 1, 0)
        z_offset = wp.where(run.next_offset > 1, -1, run.next_offset)
        while other_slot < run.end and finder.found <= search.most_found:
            other = load(rows.anchor, other_slot)
            radius = radius_of(other)
            squared = wp.length_sq(difference(anchor, other, rows.space.unit))
            in_class = radius > level.above and radius <= level.largest
            if in_class and squared < (listed_reach + radius) * (listed_reach + radius):
                other_row = other_slot
                if other_slot >= live:
                    other_row = search.grid.copied_row[other_slot - live]
                close = squared < (close_reach + radius) * (close_reach + radius)
                finder = _note_pair(search, finder, other_row, radius, close, placing)
            other_slot += 1
    return finder


@wp.kernel
def find_pairs(search: PairSearch, placing: bool) -> None:
    """One thread for each slot of the grids."""
    slot = wp.tid()
    grid = search.grid
    table = search.table
    if slot >= grid.cell_start[grid.cell_start.shape[0] - 1] or halted(search.schedule):
        return
    finder = Finder()
    finder.row = slot
    finder.radius = radius_of(load(search.rows.anchor, slot))
    own_level = level_of(grid, finder.radius)
    if slot >= search.rows.live[0]:
        finder.row = grid.copied_row[slot - search.rows.live[0]]
    elif own_level != grid.row_level:
        return  # this particle searches from its slot in its own class's grid
    block = finder.row >> table.block_shift
    if placing:
        finder.id = id_of(load(search.particles.velocity, finder.row))
        places = load(search.own_places, finder.row)
        finder.close = table.sections[block, OWN_CLOSE] + int(places[0])
        finder.loose = table.sections[block, OWN_LOOSE] + int(places[1])

    for index in range(own_level, grid.levels.shape[0]):
        finder = _search_level(search, finder, slot, index, index == own_level, placing)

    if not placing:
        places = Record()
        places[0] = wp.uint32(wp.atomic_add(table.sections, block, OWN_CLOSE, finder.close))
        places[1] = wp.uint32(wp.atomic_add(table.sections, block, OWN_LOOSE, finder.loose))
        store(search.own_places, finder.row, places)
        if finder.found > search.most_found:
            report_fault(search.schedule, TOO_MANY_CONTACTS, id_of(load(search.particles.velocity, finder.row)))


@wp.kernel
def lay_out_runs(table: Table) -> None:
    """Give each block its run, and turn the counts of its sections into their starts."""
    block = wp.tid()
    length = int(0)
    for section in range(SECTIONS):
        count = table.sections[block, section]
        table.sections[block, section] = length
        length += count
    run = Run()
    run.start = wp.atomic_add(table.needs, ENTRIES, wp.int64(length))
    run.close_end = table.sections[block, GUEST_LOOSE]
    run.pairs_end = table.sections[block, WALL]
    run.walls_end = table.sections[block, FAR_ROW]
    table.runs[block] = run
