"""Kernels that carry the saved contact history through a migration.

A contact whose particles both stay keeps its place in the history table, under a new key. Any other contact is named by
serials, and sent to the new owner of each of its particles that this rank owned. Both ranks of a pair hold the same
bits for it, so a rank may safely receive a contact twice.
"""

import warp as wp

from warp_examples.dem.data.contact_list import comes_first
from warp_examples.dem.data.history import END, HistoryTable, load_saved_spring, node_at, store_node, store_saved_spring
from warp_examples.dem.mpi.particle_routing import NO_ID, Move, count_below
from warp_examples.particles.columns import id_of, is_removed, radius_of
from warp_examples.particles.records import load

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

_NO_KEY = 2**31 - 1  # an id that no particle has


@wp.struct
class HistoryMessages:
    """The history of contacts in transit between ranks."""

    ends: wp.array[wp.vec2l]  # the first particle's serial, and the second's or a wall's key
    springs: wp.array[wp.vec4]  # as the first particle sees them; one contact's springs are consecutive


@wp.func
def _springs_each(history: HistoryTable) -> int:
    return history.springs.shape[1] >> 5


@wp.func
def _pack(history: HistoryTable, link: int, ends: wp.vec2l, outgoing: HistoryMessages, place: int) -> None:
    outgoing.ends[place] = ends
    for index in range(_springs_each(history)):
        spring = load_saved_spring(history, link, index)
        outgoing.springs[place * _springs_each(history) + index] = wp.vec4(spring.x, spring.y, spring.z, 0.0)


@wp.kernel
def route_history(
    move: Move, history: HistoryTable, cursors: wp.array[wp.int32], outgoing: HistoryMessages, placing: bool
) -> None:
    """Count the contacts to send to each rank. With `placing`, write their messages."""
    row = wp.tid()
    if is_removed(load(move.particles.position, row)):
        return
    particle = int(id_of(load(move.particles.velocity, row)))
    first_owner = move.new_owners[particle]
    link = history.heads[row]
    while link != END:
        node = node_at(history, link)
        key = node[0]
        second_owner = first_owner
        if key >= 0:
            second_owner = move.new_owners[key]
        if first_owner != move.boxes.own or second_owner != move.boxes.own:
            ends = wp.vec2l(move.serials[particle], wp.int64(key))
            if key >= 0:
                ends[1] = move.serials[key]
            for end in range(2):
                owner = wp.where(end == 0, first_owner, second_owner)
                if owner != NO_ID and (end == 0 or owner != first_owner):
                    place = wp.atomic_add(cursors, owner, 1)
                    if placing:
                        _pack(history, link, ends, outgoing, place)
        link = node[1]


@wp.kernel
def renumber_keys(move: Move, history: HistoryTable) -> None:
    """Change the saved contacts' keys to the new ids. Launch this after `renumber_kept` and before `receive`."""
    row = wp.tid()
    if is_removed(load(move.particles.position, row)):
        return
    link = history.heads[row]
    while link != END:
        node = node_at(history, link)
        key = node[0]
        if key >= 0:
            stays = move.kept_before[key + 1] > move.kept_before[key]
            store_node(history, link, wp.vec2i(wp.where(stays, move.new_owners[key], _NO_KEY), node[1]))
        link = node[1]


@wp.func
def _id_with(move: Move, count: int, serial: wp.int64) -> int:
    """Return the id of the particle with this serial, or `NO_ID` if it is not on this rank."""
    particle = count_below(move.serials, count, serial)
    if particle == count:
        return NO_ID
    return wp.where(move.serials[particle] == serial, particle, NO_ID)


@wp.func
def _radius(move: Move, particle: int) -> float:
    return radius_of(load(move.particles.position, move.new_rows[particle]))


@wp.kernel
def save_arrived_history(
    move: Move, count: int, arrived: HistoryMessages, signs: wp.array[float], history: HistoryTable, free_link: wp.int64
) -> None:
    """Add the contacts that arrived to the history table, from `free_link` on. Launch this after `adopt_new_ids`.

    `count` is the number of new ids, and `signs` has each spring's sign for when the two particles swap places.
    """
    place = wp.tid()
    ends = arrived.ends[place]
    particle = _id_with(move, count, ends[0])
    key = int(ends[1])
    if particle == NO_ID:
        return
    is_swapped = bool(False)
    if ends[1] >= wp.int64(0):
        key = _id_with(move, count, ends[1])
        if key == NO_ID:
            return
        is_swapped = comes_first(_radius(move, key), wp.uint32(key), _radius(move, particle), wp.uint32(particle))
    link = wp.int32(free_link + wp.int64(place))
    for index in range(_springs_each(history)):
        spring = arrived.springs[place * _springs_each(history) + index]
        sign = wp.where(is_swapped, signs[index], 1.0)
        store_saved_spring(history, link, index, sign * wp.vec3(spring[0], spring[1], spring[2]))
    next_link = wp.atomic_exch(history.heads, move.new_rows[wp.where(is_swapped, key, particle)], link)
    store_node(history, link, wp.vec2i(wp.where(is_swapped, particle, key), next_link))
