"""Keeping ghosts up to date: after every step, each rank sends the particles that are ghosts elsewhere.

A *link* is one particle that goes to one rank, or one ghost that comes from one. Both ends put their links in the order
of ids, which is the same order on every rank, so a message needs to hold nothing but the particles' records.
"""

from collections.abc import Callable

import numpy as np
import warp as wp

from warp_examples.domain.boxes import Boxes, is_deep_inside, is_near, owner_at, reach_of
from warp_examples.domain.host_copy import HostCopy
from warp_examples.domain.message_buffer import MessageBuffer, starts_of
from warp_examples.particles.columns import ID_RECORD, Particles, id_of, load_record, radius_of, store_record
from warp_examples.particles.records import Record, load, store
from warp_examples.particles.store import Common, ParticleStore, is_ghost
from warp_examples.stepping.loop import HostFlag

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

_GPU_TEAMS = 4096  # enough to fill the bus, and few enough to leave the GPU to the step that runs beside them
_OUTGOING, _INCOMING, _UNREAD, _THREADS_DONE, _COUNTS = range(5)


@wp.struct
class Links:
    """All links, in groups: the outgoing links by rank, and then the incoming links by rank."""

    keys: wp.array[wp.int64]  # the group in the high half, and the id in the low half
    rows: wp.array[wp.int32]
    counts: wp.array[wp.int32]  # links out, links in, ghosts still to unpack, and threads that have packed
    records: int  # records in each particle
    team: int  # threads that copy one particle; a GPU uses one a record, so that a warp's transfers coalesce


@wp.func
def _link(links: Links, cursors: wp.array[wp.int32], group: int, row: int, particle: wp.uint32, placing: bool) -> None:
    place = wp.atomic_add(cursors, group, 1)
    if placing:
        links.keys[place] = wp.int64(group) << wp.int64(32) | wp.int64(particle)
        links.rows[place] = row


@wp.kernel
def find_links(
    common: Common, particles: Particles, boxes: Boxes, links: Links, cursors: wp.array[wp.int32], placing: bool
) -> None:
    """Count each group's links. With `placing`, write them."""
    row = wp.tid()
    anchor = load(common.anchor, row)
    if is_deep_inside(boxes, anchor):
        return
    reach = reach_of(boxes, common.space, radius_of(anchor))
    particle = id_of(load(particles.velocity, row))
    ranks = boxes.low.shape[0]
    if is_ghost(common, row):
        _link(links, cursors, ranks + owner_at(boxes, anchor), row, particle, placing)
        return
    for rank in range(ranks):
        if rank != boxes.own and is_near(boxes, rank, anchor, reach):
            _link(links, cursors, rank, row, particle, placing)


@wp.kernel
def mark_border(links: Links, block_shift: int, is_border: wp.array[wp.uint8], is_interior: wp.array[wp.uint8]) -> None:
    block = links.rows[wp.tid()] >> block_shift
    is_border[block] = wp.uint8(1)
    is_interior[block] = wp.uint8(0)


@wp.func_native("""
#ifdef __CUDA_ARCH__
    __threadfence_system();
#endif
""")
def _show_writes_to_host() -> None: ...


@wp.kernel
def pack(
    threads: int, links: Links, particles: Particles, outgoing: wp.array[Record], is_packed: wp.array[wp.int32]
) -> None:
    """Pack the outgoing particles. The last thread tells the host, as another kernel would queue behind the step."""
    for link in range(wp.tid() // links.team, links.counts[_OUTGOING], threads // links.team):
        row = links.rows[link]
        for which in range(wp.tid() % links.team, links.records, links.team):
            store(outgoing, link * links.records + which, load_record(particles.records, which, row))
    _show_writes_to_host()
    if wp.atomic_add(links.counts, _THREADS_DONE, 1) == threads - 1:
        links.counts[_THREADS_DONE] = 0
        links.counts[_UNREAD] = links.counts[_INCOMING]
        _show_writes_to_host()
        is_packed[0] = 1


@wp.kernel
def unpack(threads: int, links: Links, incoming: wp.array[Record], particles: Particles) -> None:
    for ghost in range(wp.tid() // links.team, links.counts[_UNREAD], threads // links.team):
        link = links.counts[_OUTGOING] + ghost
        row = links.rows[link]
        for which in range(wp.tid() % links.team, links.records, links.team):
            record = load(incoming, ghost * links.records + which)
            if which == ID_RECORD:
                record[3] = wp.uint32(links.keys[link])  # The record came with the sender's id for this particle.
            store_record(particles.records, which, row, record)


@wp.kernel
def note_unpacked(links: Links) -> None:
    links.counts[_UNREAD] = 0


class Halo:
    def __init__(self, particles: ParticleStore, ranks: int) -> None:
        device = particles.device
        self._particles, self._ranks = particles, ranks
        links = self._links = Links()
        links.records = len(particles.records)
        links.team = links.records if device.is_cuda else 1
        self._threads = _GPU_TEAMS * links.team if device.is_cuda else 1
        links.keys, links.rows = wp.empty(0, wp.int64, device=device), wp.empty(0, wp.int32, device=device)
        links.counts = wp.zeros(_COUNTS, wp.int32, device=device)
        self.outgoing, self.incoming = (MessageBuffer(Record, device, links.records) for _ in range(2))
        self.is_packed = HostFlag(device)
        self._cursors = wp.zeros(2 * ranks, wp.int32, device=device)
        self._cursors_on_host, self._counts_on_host = HostCopy(self._cursors), HostCopy(links.counts)

    def link_up(self, boxes: Boxes, wait_for_device: Callable[[], None]) -> bool:
        """Find the links of particles that have just been sorted. Return whether graphs must be captured again."""
        particles, links = self._particles, self._links
        inputs = [particles.on_device, particles.current, boxes, links]
        cursors, on_host = self._cursors, self._cursors_on_host
        cursors.zero_()
        wp.launch(find_links, particles.count, [*inputs, cursors, False])
        on_host.launch_read(cursors)
        wait_for_device()
        counts = on_host.values.astype(np.int64)
        total = int(counts.sum())
        have_moved = [self.outgoing.lay_out(counts[: self._ranks]), self.incoming.lay_out(counts[self._ranks :])]
        if len(links.keys) < 2 * total:  # The sort needs twice the space.
            links.keys, links.rows = wp.empty(3 * total, wp.int64), wp.empty(3 * total, wp.int32)
            have_moved.append(True)
        on_host.values[:] = starts_of(counts)
        on_host.launch_write(cursors)
        wp.launch(find_links, particles.count, [*inputs, cursors, True])
        wp.utils.radix_sort_pairs(links.keys, links.rows, total)
        self._counts_on_host.values[[_OUTGOING, _INCOMING]] = self.outgoing.count, self.incoming.count
        self._counts_on_host.launch_write(links.counts)
        return any(have_moved)

    def mark_border(self, block_shift: int, is_border: wp.array, is_interior: wp.array) -> None:
        """Mark the blocks of rows that have a particle to send."""
        is_border.zero_()
        is_interior.fill_(1)
        wp.launch(mark_border, self.outgoing.count, [self._links, block_shift, is_border, is_interior])

    def launch_pack(self, particles: Particles) -> None:
        inputs = [self._threads, self._links, particles, self.outgoing.on_device, self.is_packed.on_device]
        wp.launch(pack, self._threads, inputs)

    def launch_unpack(self, particles: Particles, is_last: bool = False) -> None:
        """Unpack the incoming ghosts. After a sort, or a call with `is_last`, this does nothing until the next pack."""
        wp.launch(unpack, self._threads, [self._threads, self._links, self.incoming.on_device, particles])
        if is_last:
            wp.launch(note_unpacked, 1, [self._links])
