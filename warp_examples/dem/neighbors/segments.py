"""Gives each entry its place in a block's segment.

A search goes over its entries twice. First it counts them, by block and section. `lay_out_segments` then turns those
counts into the sections' starts, so that counting the entries again gives each its place.
"""

import warp as wp

from warp_examples.core.reduce import lane_total, lanes
from warp_examples.core.threads import atomics
from warp_examples.dem.data.contact_list import (
    CLOSE,
    ENTRIES,
    FAR,
    FAR_ROW,
    LOOSE,
    SECTIONS,
    WALL,
    ContactList,
    Segment,
    is_listed_once,
    make_word,
    store_word,
)

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})


@wp.func
def listed_with(contact_list: ContactList, row: int, other: int) -> tuple[bool, bool]:
    """Whether a pair has an entry in the block of `row`, and whether it has another in that of `other`."""
    one_block = (row ^ other) >> contact_list.block_shift == 0
    both = not is_listed_once(contact_list, row, other)
    return one_block or both or row < other, not one_block and (both or other < row)


@wp.func
def take_place(contact_list: ContactList, row: int, section: int, count: int) -> int:
    """Count entries for the block of `row`; or, once the segments are laid out, get the place of the first."""
    return atomics.add_in_table(contact_list.sections, row >> contact_list.block_shift, section, count)


@wp.func
def _is_far(contact_list: ContactList, owner: int, partner: int) -> bool:
    return wp.abs(partner - (owner >> contact_list.block_shift << contact_list.block_shift)) >= contact_list.near_rows


@wp.func
def count_far(contact_list: ContactList, owner: int, partner: int) -> None:
    if _is_far(contact_list, owner, partner):
        take_place(contact_list, owner, FAR_ROW, 1)


@wp.func
def write_entry(contact_list: ContactList, owner: int, partner: int, place: int) -> None:
    block = owner >> contact_list.block_shift
    start = contact_list.segments[block].start
    word = make_word(contact_list, owner, partner - (block << contact_list.block_shift), 0)
    if _is_far(contact_list, owner, partner):
        far_place = take_place(contact_list, owner, FAR_ROW, 1)
        store_word(contact_list.words, start + wp.int64(far_place), partner)
        word = make_word(contact_list, owner, far_place - contact_list.segments[block].walls_end, FAR)
    store_word(contact_list.words, start + wp.int64(place), word)


@wp.func
def list_alone(contact_list: ContactList, owner: int, partner: int, close: bool, placing: bool) -> None:
    """Count or write one entry, without the help of other lanes."""
    section = wp.where(close, CLOSE, LOOSE)
    if placing:
        write_entry(contact_list, owner, partner, take_place(contact_list, owner, section, 1))
    else:
        take_place(contact_list, owner, section, 1)
        count_far(contact_list, owner, partner)


@wp.func
def take_places_together(contact_list: ContactList, row: int, section: int, count: int) -> int:
    """`take_place` for the entries of a whole warp, whose rows are in one block. Every lane must call it."""
    total = lane_total(count)
    place = int(0)
    if total > 0 and row % lanes() == 0:
        place = take_place(contact_list, row, section, total)
    return lane_total(place)


@wp.kernel
def lay_out_segments(contact_list: ContactList) -> None:
    """Give each block its segment, and turn the counts of its sections into their starts."""
    block = wp.tid()
    length = int(0)
    for section in range(SECTIONS):
        count = contact_list.sections[block, section]
        contact_list.sections[block, section] = length
        length += count
    segment = Segment()
    segment.start = wp.atomic_add(contact_list.counters, ENTRIES, wp.int64(length))
    segment.close_end = contact_list.sections[block, LOOSE]
    segment.pairs_end = contact_list.sections[block, WALL]
    segment.active_end = wp.where(contact_list.has_idle_pairs == 1, segment.close_end, segment.pairs_end)
    segment.walls_end = contact_list.sections[block, FAR_ROW]
    contact_list.segments[block] = segment
