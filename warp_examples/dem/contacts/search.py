"""Kernels that find the pairs and write them into the list.

A pair is found by only one of its particles: the smaller, or within a size class the one whose cell comes first.
Two frozen particles are no pair, since users build walls from spheres that overlap deeply. A ghost counts as frozen,
since another rank moves it. Nor are two spheres of one clump a pair.

`count_pairs` searches, notes what each particle found, and counts every block's entries. Once the runs are laid
out, `place_pairs` writes the entries from those notes. A particle that found more than its notes hold searches again.
"""

import warp as wp

from warp_examples.core.intrinsics import load_int
from warp_examples.core.reduce import lane_max, lane_total, lane_votes, lanes, rejoin_lanes
from warp_examples.dem.contacts.table import (
    CLOSE,
    ENTRIES,
    FAR,
    FAR_ROW,
    LOOSE,
    SECTIONS,
    UNNOTED,
    WALL,
    Run,
    Table,
    make_word,
    store_word,
)
from warp_examples.neighbors.grid import (
    COLUMNS,
    OWN_COLUMN,
    Grid,
    level_of,
    slot_at,
    slots_after,
    slots_in,
    stencil_around,
)
from warp_examples.particles.columns import Particles, id_of, is_frozen, radius_of
from warp_examples.particles.records import Record, load
from warp_examples.particles.space import difference
from warp_examples.particles.store import Store, is_ghost
from warp_examples.stepping.clock import Schedule, halted, report_fault
from warp_examples.stepping.faults import TOO_MANY_CONTACTS

# Both searches must agree on every pair, so the compiler may not fuse their arithmetic in different ways.
wp.set_module_options({"enable_backward": False, "default_grid_stride": False, "fuse_fp": False})

NOBODY = -1


@wp.struct
class PairSearch:
    rows: Store
    schedule: Schedule
    grid: Grid
    table: Table
    particles: Particles
    # By word and row. The last word is a `Finds`. Each other is a partner's row, inverted if the pair is loose.
    notes: wp.array2d[wp.int32]
    close_gap: float  # [m]; pairs with a narrower gap come first in a run, and may have springs
    most_found: int  # by one particle
    body_in_row: wp.array[wp.int32]  # empty in a scene without clumps


@wp.struct
class Finds:
    """What one particle found."""

    found: int  # pairs; it stops counting at one more than its notes hold
    close: int  # the noted ones that go in its own block's run
    loose: int


@wp.func_native("return notes.data[(size_t)word * notes.shape[1] + row];")
def _load_note(notes: wp.array2d[wp.int32], word: int, row: int) -> int: ...


@wp.func_native("notes.data[(size_t)word * notes.shape[1] + row] = note;")
def _store_note(notes: wp.array2d[wp.int32], word: int, row: int, note: int) -> None: ...


@wp.func
def _note_room(search: PairSearch) -> int:
    return search.notes.shape[0] - 1


@wp.func
def _store_finds(search: PairSearch, row: int, finds: Finds) -> None:
    _store_note(search.notes, _note_room(search), row, finds.found | finds.close << 8 | finds.loose << 16)


@wp.func
def _load_finds(search: PairSearch, row: int) -> Finds:
    word = _load_note(search.notes, _note_room(search), row)
    return Finds(word & 255, word >> 8 & 255, word >> 16)


@wp.func
def _listed_with(table: Table, row: int, other: int) -> tuple[bool, bool]:
    """Whether a pair has an entry in the block of `row`, and whether it has another in that of `other`."""
    one_block = (row ^ other) >> table.block_shift == 0
    both = table.both_sides == 1
    return one_block or both or row < other, not one_block and (both or other < row)


@wp.func
def _take_place(table: Table, row: int, section: int, count: int) -> int:
    """Count entries for the block of `row`; or, once the runs are laid out, get the place of the first."""
    return wp.atomic_add(table.sections, row >> table.block_shift, section, count)


@wp.func
def _is_far(table: Table, owner: int, partner: int) -> bool:
    return wp.abs(partner - (owner >> table.block_shift << table.block_shift)) >= table.near_rows


@wp.func
def _count_far(table: Table, owner: int, partner: int) -> None:
    if _is_far(table, owner, partner):
        _take_place(table, owner, FAR_ROW, 1)


@wp.func
def _write_entry(table: Table, owner: int, partner: int, place: int) -> None:
    block = owner >> table.block_shift
    start = table.runs[block].start
    word = make_word(table, owner, partner - (block << table.block_shift), 0)
    if _is_far(table, owner, partner):
        far_place = _take_place(table, owner, FAR_ROW, 1)
        store_word(table.words, start + wp.int64(far_place), partner)
        word = make_word(table, owner, far_place - table.runs[block].walls_end, FAR)
    store_word(table.words, start + wp.int64(place), word)


@wp.func
def _list_alone(table: Table, owner: int, partner: int, close: bool, placing: bool) -> None:
    """Count or write one entry, without the help of other lanes."""
    section = wp.where(close, CLOSE, LOOSE)
    if placing:
        _write_entry(table, owner, partner, _take_place(table, owner, section, 1))
    else:
        _take_place(table, owner, section, 1)
        _count_far(table, owner, partner)


@wp.func
def _within(rows: Store, anchor: Record, other: Record, reach: float) -> bool:
    """`reach` [m] is from the first's centre to the other's surface."""
    distance = reach + radius_of(other)
    return wp.length_sq(difference(anchor, other, rows.space.unit)) < distance * distance


@wp.func
def _is_passive(search: PairSearch, row: int) -> bool:
    return is_frozen(search.particles, row) or is_ghost(search.rows, row)


@wp.func
def _can_be_pair(search: PairSearch, row: int, other_row: int) -> bool:
    if _is_passive(search, row) and _is_passive(search, other_row):
        return False
    if search.body_in_row.shape[0] == 0:
        return True
    return load_int(search.body_in_row, row) != load_int(search.body_in_row, other_row)


@wp.func
def _row_in(search: PairSearch, slot: int) -> int:
    if slot >= search.rows.live[0]:
        return load_int(search.grid.copied_row, slot - search.rows.live[0])
    return slot


@wp.func
def _partner_in(search: PairSearch, row: int, slot: int) -> tuple[int, bool]:
    """The row of the particle that `row` found in `slot`, and whether the two are close."""
    anchor = load(search.rows.anchor, row)
    close_reach = radius_of(anchor) + search.grid.cutoff + search.close_gap
    close = _within(search.rows, anchor, load(search.rows.anchor, slot), close_reach)
    return _row_in(search, slot), close


@wp.func
def _note_slot(search: PairSearch, row: int, slot: int, number: int, placing: bool) -> None:
    """This is in the search's innermost loop, so it leaves all else for later. What does not fit is overwritten."""
    _store_note(search.notes, wp.min(number, _note_room(search)), row, slot)


@wp.func
def _list_if_unnoted(search: PairSearch, row: int, slot: int, number: int, placing: bool) -> None:
    if number >= _note_room(search):
        other, close = _partner_in(search, row, slot)
        here, there = _listed_with(search.table, row, other)
        if here:
            _list_alone(search.table, row, other, close, placing)
        if there:
            _list_alone(search.table, other, row, close, placing)


def _make_search(found_pair: wp.Function) -> wp.Function:
    """Build a search that hands each partner's slot to `found_pair`, with its number among those of its particle."""

    @wp.func
    def search_from(search: PairSearch, slot: int, row: int, placing: bool) -> int:
        """Return the number of pairs. Every lane must call it, if need be with a row of `NOBODY`."""
        rows = search.rows
        grid = search.grid
        anchor = load(rows.anchor, wp.where(row == NOBODY, 0, slot))
        own_level = wp.where(row == NOBODY, grid.levels.shape[0], level_of(grid, radius_of(anchor)))
        listed_reach = radius_of(anchor) + grid.cutoff + search.schedule.clock[0].skin
        has_exceptions = _is_passive(search, wp.max(row, 0)) or search.body_in_row.shape[0] > 0
        found = int(0)
        for index in range(-lane_max(-own_level), grid.levels.shape[0]):
            level = grid.levels[index]
            stencil = stencil_around(level, anchor)
            # In its own class a particle looks only at the slots ahead of its own, and in smaller ones not at all.
            first_column = wp.where(index < own_level, COLUMNS, wp.where(index == own_level, OWN_COLUMN, 0))
            for column in range(-lane_max(-first_column), COLUMNS):
                slots = slots_in(grid, level, stencil, column)
                if index == own_level and column == OWN_COLUMN:
                    slots = slots_after(slots, stencil, slot)
                if column < first_column:
                    slots.count = 0
                place = int(0)
                while place < slots.count and found <= search.most_found:
                    other_slot = slot_at(slots, place)
                    other = load(rows.anchor, other_slot)
                    in_class = radius_of(other) > level.above and radius_of(other) <= level.largest
                    is_pair = _within(rows, anchor, other, listed_reach) and in_class
                    if has_exceptions and is_pair:
                        is_pair = _can_be_pair(search, row, _row_in(search, other_slot))
                    if is_pair:
                        found_pair(search, row, other_slot, found, placing)
                        found += 1
                    place += 1
                rejoin_lanes()
        return found

    return search_from


_search_and_note = _make_search(_note_slot)
_search_for_unnoted = _make_search(_list_if_unnoted)


@wp.func
def _searcher_in(search: PairSearch, slot: int) -> int:
    """The row that searches from this slot, or `NOBODY`. Each does so from its slot in its own class's grid."""
    grid = search.grid
    live = search.rows.live[0]
    if slot >= grid.cell_start[grid.cell_start.shape[0] - 1]:
        return NOBODY
    if slot >= live:
        return _row_in(search, slot)
    return wp.where(level_of(grid, radius_of(load(search.rows.anchor, slot))) == grid.row_level, slot, NOBODY)


@wp.func
def _take_places_together(table: Table, row: int, section: int, count: int) -> int:
    """`_take_place` for the entries of a whole warp, whose rows are in one block. Every lane must call it."""
    total = lane_total(count)
    place = int(0)
    if total > 0 and row % lanes() == 0:
        place = _take_place(table, row, section, total)
    return lane_total(place)


@wp.kernel
def count_pairs(search: PairSearch) -> None:
    """One thread for each slot of the grids, in whole warps."""
    slot = wp.tid()
    table = search.table
    row = wp.where(halted(search.schedule), NOBODY, _searcher_in(search, slot))
    finds = Finds()
    found = _search_and_note(search, slot, row, False)
    if row != NOBODY:
        if found > search.most_found:
            report_fault(search.schedule, TOO_MANY_CONTACTS, id_of(load(search.particles.velocity, row)))
        for number in range(wp.min(found, _note_room(search))):
            other, close = _partner_in(search, row, _load_note(search.notes, number, row))
            _store_note(search.notes, number, row, wp.where(close, other, ~other))
            here, there = _listed_with(table, row, other)
            if here:
                finds.close += wp.where(close, 1, 0)
                finds.loose += wp.where(close, 0, 1)
                _count_far(table, row, other)
            if there:
                _list_alone(table, other, row, close, False)
        finds.found = wp.min(found, _note_room(search) + 1)
        _store_finds(search, row, finds)
        if found > _note_room(search):
            table.needs[UNNOTED] = wp.int64(1)
        if row != slot:  # a copy's row is not in the block of its warp
            _take_place(table, row, CLOSE, finds.close)
            _take_place(table, row, LOOSE, finds.loose)
    _take_places_together(table, slot, CLOSE, wp.where(row == slot, finds.close, 0))
    _take_places_together(table, slot, LOOSE, wp.where(row == slot, finds.loose, 0))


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
    run.close_end = table.sections[block, LOOSE]
    run.pairs_end = table.sections[block, WALL]
    run.active_end = wp.where(table.has_idle_pairs == 1, run.close_end, run.pairs_end)
    run.walls_end = table.sections[block, FAR_ROW]
    table.runs[block] = run


@wp.kernel
def place_pairs(search: PairSearch) -> None:
    """One thread for each row, in whole warps.

    A warp writes all its particles' first pairs, then their second, and so on. So in a step the lanes of a
    warp have different owners, and do not queue to add to one sum.
    """
    row = wp.tid()
    table = search.table
    if halted(search.schedule):
        return
    finds = Finds()
    if row < search.rows.live[0]:
        finds = _load_finds(search, row)
    noted = wp.min(finds.found, _note_room(search))
    next_close = _take_places_together(table, row, CLOSE, finds.close)
    next_loose = _take_places_together(table, row, LOOSE, finds.loose)
    for number in range(lane_max(noted)):
        note = int(0)
        here = bool(False)
        there = bool(False)
        if number < noted:
            note = _load_note(search.notes, number, row)
            here, there = _listed_with(table, row, wp.max(note, ~note))
        close = note >= 0
        close_votes = lane_votes(here and close)
        loose_votes = lane_votes(here and not close)
        if number < noted:
            other = wp.max(note, ~note)
            if here:
                place = wp.where(close, next_close + close_votes[0], next_loose + loose_votes[0])
                _write_entry(table, row, other, place)
            if there:
                _list_alone(table, other, row, close, True)
        next_close += close_votes[1]
        next_loose += loose_votes[1]


@wp.kernel
def list_unnoted_pairs(search: PairSearch, placing: bool) -> None:
    """Count or write the pairs that did not fit in the notes. One thread for each slot, in whole warps."""
    slot = wp.tid()
    if search.table.needs[UNNOTED] == wp.int64(0):
        return
    row = wp.where(halted(search.schedule), NOBODY, _searcher_in(search, slot))
    if row != NOBODY:
        row = wp.where(_load_finds(search, row).found > _note_room(search), row, NOBODY)
    if lane_votes(row != NOBODY)[1] > 0:
        _search_for_unnoted(search, slot, row, placing)
