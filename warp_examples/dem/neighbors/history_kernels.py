"""Kernels that copy the history of pairs and primitive walls to the history table before a sort, and back after."""

import warp as wp

from warp_examples.core.intrinsics import block_of
from warp_examples.core.threads.share import Share, task_of
from warp_examples.dem.data.contact_list import (
    HAS_HISTORY,
    ContactList,
    block_adds_to_row,
    block_threads,
    comes_first,
    facet_of,
    load_word,
    owner_of,
    partner_of,
    store_word,
    thread_in_block,
    wall_of,
)
from warp_examples.dem.data.history import END, HistoryTable, node_at, restore_history, save_history, wall_key
from warp_examples.particles.columns import Particles, id_of, radius_of
from warp_examples.particles.records import load
from warp_examples.particles.store import Common, deforms, separation_of
from warp_examples.stepping.clock import Schedule, halted, latest_copy

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})


@wp.func
def _restore(history: HistoryTable, contact_list: ContactList, entry: wp.int64, word: int, row: int, key: int) -> None:
    link = history.heads[history.old_rows[row]]
    while link != END:
        node = node_at(history, link)
        if node[0] == key:
            break
        link = node[1]
    if link != END:
        restore_history(history, link, contact_list, entry)
        store_word(contact_list.words, entry, word | HAS_HISTORY)


@wp.func
def _facet_key(word: int) -> int:
    return wall_key(wall_of(word), wp.vec3()) - facet_of(word)


@wp.func
def _first_and_key(particles: Particles, owner: int, partner: int) -> tuple[int, int]:
    """The row of a pair's first particle, and the id of its second."""
    owner_id = id_of(load(particles.velocity, owner))
    partner_id = id_of(load(particles.velocity, partner))
    owner_radius = radius_of(load(particles.position, owner))
    if comes_first(owner_radius, owner_id, radius_of(load(particles.position, partner)), partner_id):
        return owner, int(partner_id)
    return partner, int(owner_id)


@wp.kernel
def save_pair_history(
    share: Share,
    schedule: Schedule,
    common: Common,
    contact_list: ContactList,
    history: HistoryTable,
    current: Particles,
    spare: Particles,
    gap: float,
) -> None:
    """Copy every contact's history to the table. If `gap` [m] is not 0, leave out pairs that have parted by more.

    CPU threads must each take one part. They then add only to the chains of their own rows.
    """
    block = block_of(task_of(share, wp.tid()))
    if halted(schedule):
        return
    particles = latest_copy(schedule, current, spare)
    segment = contact_list.segments[block]
    first_row = block << contact_list.block_shift
    for index in range(thread_in_block(), segment.walls_end, block_threads()):
        entry = segment.start + wp.int64(index)
        word = load_word(contact_list.words, entry)
        if word & HAS_HISTORY == 0:
            continue
        if index >= segment.pairs_end:
            save_history(history, contact_list, entry, owner_of(word, first_row), _facet_key(word))
            continue
        owner = owner_of(word, first_row)
        partner = partner_of(contact_list, segment, word, first_row)
        first, key = _first_and_key(particles, owner, partner)
        if not block_adds_to_row(contact_list, first_row, first):
            continue  # The pair is listed twice, and one copy is enough.
        if gap > 0.0:
            here = load(particles.position, owner)
            there = load(particles.position, partner)
            apart = separation_of(common, 0, here, there, deforms(common))
            if wp.length(apart) > radius_of(here) + radius_of(there) + gap:
                continue
        save_history(history, contact_list, entry, first, key)


@wp.kernel
def restore_pair_history(
    share: Share, schedule: Schedule, contact_list: ContactList, history: HistoryTable, particles: Particles
) -> None:
    block = block_of(task_of(share, wp.tid()))
    thread = thread_in_block()
    if halted(schedule):
        return
    segment = contact_list.segments[block]
    first_row = block << contact_list.block_shift
    for index in range(thread, segment.close_end, block_threads()):
        entry = segment.start + wp.int64(index)
        word = load_word(contact_list.words, entry)
        owner = owner_of(word, first_row)
        first, key = _first_and_key(particles, owner, partner_of(contact_list, segment, word, first_row))
        _restore(history, contact_list, entry, word, first, key)
    for index in range(segment.pairs_end + thread, segment.walls_end, block_threads()):
        entry = segment.start + wp.int64(index)
        word = load_word(contact_list.words, entry)
        _restore(history, contact_list, entry, word, owner_of(word, first_row), _facet_key(word))
