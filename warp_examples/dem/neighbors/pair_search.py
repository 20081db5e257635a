"""Kernels that find the pairs and write them into the list.

A pair is found by only one of its particles: the smaller, or within a size class the one whose cell comes first.
Two frozen particles are no pair, since users build walls from spheres that overlap deeply. A ghost counts as frozen,
since another rank moves it. Nor are two spheres of one clump a pair.

`count_pairs` searches, writes each particle's partners to its *cache*, and counts every block's entries. Once the
segments are laid out, `place_pairs` writes the entries from the cache. A particle whose cache overflowed searches
again. A *slot* is a place in the grids' order by cell: a live row, or beyond those a copy of a row in another grid.
"""

import warp as wp

from warp_examples.core.intrinsics import load_int, lowest_bit
from warp_examples.core.reduce import lane_max, lane_votes, rejoin_lanes
from warp_examples.core.threads.share import Share, task_of
from warp_examples.dem.data.contact_list import CACHE_OVERFLOWED, CLOSE, LOOSE, ContactList
from warp_examples.dem.neighbors.segments import (
    count_far,
    list_alone,
    listed_with,
    take_place,
    take_places_together,
    write_entry,
)
from warp_examples.neighbors.grid import (
    COLUMNS,
    OWN_COLUMN,
    Grid,
    Level,
    level_of,
    slots_after,
    slots_in,
    stencil_around,
)
from warp_examples.neighbors.reach import SLOTS_IN_A_MASK, excess_distance, pop_slot, within_reach
from warp_examples.particles.columns import Particles, id_of, is_frozen, radius_of
from warp_examples.particles.records import load
from warp_examples.particles.store import Common, deforms, is_ghost
from warp_examples.stepping.clock import Schedule, halted, report_fault
from warp_examples.stepping.faults import TOO_MANY_CONTACTS

# Both searches must agree on every pair, so the compiler may not fuse their arithmetic in different ways.
OPTIONS = {"enable_backward": False, "default_grid_stride": False, "fuse_fp": False}
wp.set_module_options(OPTIONS)

NO_ID = -1
_AT_ONCE = 4  # A thread starts this many loads or atomics before it waits for any.
_Few = wp.vec4i
_LONGEST_CACHE = 32  # partners; one word has a bit for each


@wp.struct
class PairSearch:
    common: Common
    schedule: Schedule
    grid: Grid
    contact_list: ContactList
    particles: Particles
    # By word and row. The last word is a `PairCounts`. Each other is a partner's row, inverted if the pair is loose.
    cache: wp.array2d[wp.int32]
    close_gap: float  # [m]; pairs with a narrower gap come first in a segment, and may have history
    most_found: int  # by one particle
    body_in_row: wp.array[wp.int32]  # empty in a scene without clumps


@wp.struct
class PairCounts:
    """What one particle found."""

    found: int  # pairs; it stops counting at one more than the cache holds
    close: int  # the cached close pairs that go in its own block's segment
    loose: int


@wp.func_native("return cache.data[(size_t)word * cache.shape[1] + row];")
def _load_cached(cache: wp.array2d[wp.int32], word: int, row: int) -> int: ...


@wp.func_native("cache.data[(size_t)word * cache.shape[1] + row] = partner;")
def _store_cached(cache: wp.array2d[wp.int32], word: int, row: int, partner: int) -> None: ...


@wp.func
def _row_of(cached_partner: int) -> int:
    return wp.max(cached_partner, ~cached_partner)


@wp.func
def _cache_length(search: PairSearch) -> int:
    return wp.min(search.cache.shape[0] - 1, _LONGEST_CACHE)


@wp.func
def _store_counts(search: PairSearch, row: int, counts: PairCounts) -> None:
    _store_cached(search.cache, _cache_length(search), row, counts.found | counts.close << 8 | counts.loose << 16)


@wp.func
def _load_counts(search: PairSearch, row: int) -> PairCounts:
    word = _load_cached(search.cache, _cache_length(search), row)
    return PairCounts(word & 255, word >> 8 & 255, word >> 16)


@wp.func
def _is_passive(search: PairSearch, row: int) -> bool:
    return is_frozen(search.particles, row) or is_ghost(search.common, row)


@wp.func
def _row_in(search: PairSearch, slot: int) -> int:
    if slot >= search.common.live[0]:
        return load_int(search.grid.copied_row, slot - search.common.live[0])
    return slot


@wp.func
def _can_be_pair(search: PairSearch, level: Level, row: int, slot: int) -> bool:
    radius = radius_of(load(search.common.anchor, slot))
    if radius <= level.above or radius > level.largest:  # The grid that orders the rows holds every class.
        return False
    other_row = _row_in(search, slot)
    if _is_passive(search, row) and _is_passive(search, other_row):
        return False
    if search.body_in_row.shape[0] == 0:
        return True
    return load_int(search.body_in_row, row) != load_int(search.body_in_row, other_row)


@wp.func
def _partner_in(search: PairSearch, row: int, slot: int, is_deformed: bool) -> tuple[int, bool]:
    """The row of the particle that `row` found in `slot`, and whether the two are close."""
    anchor = load(search.common.anchor, row)
    other = load(search.common.anchor, slot)
    close_reach = radius_of(anchor) + search.grid.cutoff + search.close_gap + radius_of(other)
    excess = excess_distance(search.common, anchor, other, close_reach, is_deformed)
    return _row_in(search, slot), excess < 0.0


@wp.func
def _cache_slot(search: PairSearch, row: int, slot: int, number: int, placing: bool) -> None:
    """Cache a partner's slot, and no more, since this is the innermost loop. What does not fit is overwritten."""
    _store_cached(search.cache, wp.min(number, _cache_length(search)), row, slot)


@wp.func
def _list_if_uncached(search: PairSearch, row: int, slot: int, number: int, placing: bool) -> None:
    if number >= _cache_length(search):
        other, close = _partner_in(search, row, slot, deforms(search.common))
        here, there = listed_with(search.contact_list, row, other)
        if here:
            list_alone(search.contact_list, row, other, close, placing)
        if there:
            list_alone(search.contact_list, other, row, close, placing)


def _make_search(found_pair: wp.Function) -> wp.Function:
    """Build a search that hands each partner's slot to `found_pair`, with its number among those of its particle."""

    @wp.func
    def search_from(search: PairSearch, slot: int, row: int, placing: bool, is_deformed: bool) -> int:
        """Return the number of pairs. Every lane must call it, if need be with a row of `NO_ID`."""
        common = search.common
        grid = search.grid
        anchor = load(common.anchor, wp.where(row == NO_ID, 0, slot))
        own_level = wp.where(row == NO_ID, grid.levels.shape[0], level_of(grid, radius_of(anchor)))
        listed_reach = radius_of(anchor) + grid.cutoff + search.schedule.clock[0].skin
        has_exceptions = _is_passive(search, wp.max(row, 0)) or search.body_in_row.shape[0] > 0
        has_exceptions = has_exceptions or grid.levels.shape[0] > 1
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
                first = int(0)
                while first < slots.count and found <= search.most_found:
                    near = within_reach(common, anchor, listed_reach, True, slots, first, is_deformed)
                    while near != wp.uint32(0):
                        other_slot, rest = pop_slot(slots, first, near)
                        near = rest
                        if not has_exceptions or _can_be_pair(search, level, row, other_slot):
                            found_pair(search, row, other_slot, found, placing)
                            found += 1
                    first += SLOTS_IN_A_MASK
                rejoin_lanes()
        return found

    return search_from


_search_and_cache = _make_search(_cache_slot)
_search_for_uncached = _make_search(_list_if_uncached)


@wp.func
def _searcher_in(search: PairSearch, slot: int) -> int:
    """The row that searches from this slot, or `NO_ID`. Each does so from its slot in its own class's grid."""
    grid = search.grid
    live = search.common.live[0]
    if slot >= grid.cell_start[grid.cell_start.shape[0] - 1]:
        return NO_ID
    if slot >= live:
        return _row_in(search, slot)
    return wp.where(level_of(grid, radius_of(load(search.common.anchor, slot))) == grid.row_level, slot, NO_ID)


def make_count_pairs(is_deformed: bool, module: str) -> wp.Kernel:
    @wp.kernel(name="count_pairs", module=module)
    def kernel(share: Share, search: PairSearch) -> None:
        """Find and cache the pairs, and count each block's entries. Launch one thread for each slot, in whole warps."""
        slot = task_of(share, wp.tid())
        contact_list = search.contact_list
        row = wp.where(halted(search.schedule), NO_ID, _searcher_in(search, slot))
        counts = PairCounts()
        found = _search_and_cache(search, slot, row, False, wp.static(is_deformed))
        if row != NO_ID:
            if found > search.most_found:
                report_fault(search.schedule, TOO_MANY_CONTACTS, id_of(load(search.particles.velocity, row)))
            next_slot = _load_cached(search.cache, 0, row)
            for number in range(wp.min(found, _cache_length(search))):
                other, close = _partner_in(search, row, next_slot, wp.static(is_deformed))
                next_slot = _load_cached(search.cache, number + 1, row)
                _store_cached(search.cache, number, row, wp.where(close, other, ~other))
                here, there = listed_with(contact_list, row, other)
                if here:
                    counts.close += wp.where(close, 1, 0)
                    counts.loose += wp.where(close, 0, 1)
                    count_far(contact_list, row, other)
                if there:
                    list_alone(contact_list, other, row, close, False)
            counts.found = wp.min(found, _cache_length(search) + 1)
            _store_counts(search, row, counts)
            if found > _cache_length(search):
                contact_list.counters[CACHE_OVERFLOWED] = wp.int64(1)
            if row != slot:  # a copy's row is not in the block of its warp
                take_place(contact_list, row, CLOSE, counts.close)
                take_place(contact_list, row, LOOSE, counts.loose)
        take_places_together(contact_list, slot, CLOSE, wp.where(row == slot, counts.close, 0))
        take_places_together(contact_list, slot, LOOSE, wp.where(row == slot, counts.loose, 0))

    return kernel


count_pairs = make_count_pairs(False, __name__)


@wp.func
def _place_with_partners(search: PairSearch, row: int, chosen: wp.uint32) -> None:
    """Write entries in the partners' blocks, for the cached pairs whose bits are set in `chosen`."""
    left = chosen
    while left != wp.uint32(0):
        partners = _Few()
        places = _Few()
        count = int(0)
        for offset in range(_AT_ONCE):
            if left != wp.uint32(0):
                partners[offset] = _load_cached(search.cache, lowest_bit(left), row)
                left &= left - wp.uint32(1)
                count += 1
        for offset in range(_AT_ONCE):
            if offset < count:
                section = wp.where(partners[offset] >= 0, CLOSE, LOOSE)
                places[offset] = take_place(search.contact_list, _row_of(partners[offset]), section, 1)
        for offset in range(_AT_ONCE):
            if offset < count:
                write_entry(search.contact_list, _row_of(partners[offset]), row, places[offset])


@wp.kernel
def place_pairs(share: Share, search: PairSearch) -> None:
    """Write the cached pairs into the list. Launch one thread for each row, in whole warps.

    A warp writes all its particles' first pairs, then their second, and so on. So in a step the lanes of a
    warp have different owners, and do not queue to add to one sum.
    """
    row = task_of(share, wp.tid())
    contact_list = search.contact_list
    if halted(search.schedule):
        return
    counts = PairCounts()
    if row < search.common.live[0]:
        counts = _load_counts(search, row)
    cached = wp.min(counts.found, _cache_length(search))
    next_close = take_places_together(contact_list, row, CLOSE, counts.close)
    next_loose = take_places_together(contact_list, row, LOOSE, counts.loose)
    listed_there = wp.uint32(0)  # a bit for each cached pair that needs an entry in its partner's block
    for first in range(0, lane_max(cached), _AT_ONCE):
        partners = _Few()
        for offset in range(_AT_ONCE):
            if first + offset < cached:
                partners[offset] = _load_cached(search.cache, first + offset, row)
        for offset in range(_AT_ONCE):
            other = _row_of(partners[offset])
            close = partners[offset] >= 0
            here, there = listed_with(contact_list, row, other)
            here = here and first + offset < cached
            close_votes = lane_votes(here and close)
            loose_votes = lane_votes(here and not close)
            if here:
                place = wp.where(close, next_close + close_votes[0], next_loose + loose_votes[0])
                write_entry(contact_list, row, other, place)
            if there and first + offset < cached:
                listed_there |= wp.uint32(1) << wp.uint32(first + offset)
            next_close += close_votes[1]
            next_loose += loose_votes[1]
    _place_with_partners(search, row, listed_there)


@wp.kernel
def list_uncached_pairs(share: Share, search: PairSearch, placing: bool) -> None:
    """Count or write the pairs that did not fit in the cache. Launch one thread for each slot, in whole warps."""
    slot = task_of(share, wp.tid())
    if search.contact_list.counters[CACHE_OVERFLOWED] == wp.int64(0):
        return
    row = wp.where(halted(search.schedule), NO_ID, _searcher_in(search, slot))
    if row != NO_ID:
        row = wp.where(_load_counts(search, row).found > _cache_length(search), row, NO_ID)
    if lane_votes(row != NO_ID)[1] > 0:
        _search_for_uncached(search, slot, row, placing, deforms(search.common))
