"""Which particles go to which ranks after every step, and which ghosts come from them.

A *link* is one particle that goes to one rank, or one ghost that comes from one. Links are found after a migration, and
follow their particles through later sorts. Both ends put their links in the order of ids, which is the same order on
every rank, so a message needs to hold nothing but the particles' records.
"""

import numpy as np
import warp as wp

from warp_examples.core.capacity import capacity_for
from warp_examples.domain.boxes import Boxes, bounds_of, in_anchor_units, is_deep_inside, is_near, owner_at
from warp_examples.domain.host_copy import HostCopy
from warp_examples.domain.message_buffer import starts_of
from warp_examples.particles.columns import Particles, id_of, radius_of
from warp_examples.particles.records import Record, load
from warp_examples.particles.store import Common, ParticleStore, is_ghost
from warp_examples.stepping.clock import Schedule, latest_copy

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})


@wp.struct
class LinkTable:
    """All links, in *groups*: the outgoing links by rank, and then the incoming links by rank."""

    keys: wp.array[wp.int64]  # the group in the high half, and the id in the low half
    rows: wp.array[wp.int32]
    starts: wp.array[wp.int32]  # by group, its first link; and last, the number of links


@wp.func
def outgoing_count(table: LinkTable) -> int:
    return table.starts[table.starts.shape[0] // 2]


@wp.func
def link_count(table: LinkTable) -> int:
    return table.starts[table.starts.shape[0] - 1]


@wp.func
def group_of(table: LinkTable, link: int) -> int:
    return int(table.keys[link] >> wp.int64(32))


@wp.func
def linked_id(table: LinkTable, link: int) -> wp.uint32:
    return wp.uint32(table.keys[link])


@wp.func
def _link(
    table: LinkTable, cursors: wp.array[wp.int32], group: int, row: int, particle: wp.uint32, placing: bool
) -> None:
    place = wp.atomic_add(cursors, group, 1)
    if placing:
        table.keys[place] = wp.int64(group) << wp.int64(32) | wp.int64(particle)
        table.rows[place] = row


@wp.kernel
def find_links(
    common: Common, particles: Particles, boxes: Boxes, table: LinkTable, cursors: wp.array[wp.int32], placing: bool
) -> None:
    """Count each group's links. With `placing`, write them."""
    row = wp.tid()
    if row >= common.live[0]:
        return
    bounds = bounds_of(boxes, common, particles, row)
    if is_deep_inside(boxes, bounds):
        return
    reach = in_anchor_units(common.space, radius_of(bounds) + boxes.margin)
    particle = id_of(load(particles.velocity, row))
    ranks = boxes.low.shape[0]
    if is_ghost(common, row):
        _link(table, cursors, ranks + owner_at(boxes, bounds), row, particle, placing)
        return
    for rank in range(ranks):
        if rank != boxes.own and is_near(boxes, rank, bounds, reach):
            _link(table, cursors, rank, row, particle, placing)


@wp.kernel
def note_rows(common: Common, particles: Particles, row_of: wp.array[wp.int32]) -> None:
    row = wp.tid()
    if row < common.live[0]:
        row_of[int(id_of(load(particles.velocity, row)))] = row


@wp.kernel
def follow_rows(table: LinkTable, row_of: wp.array[wp.int32]) -> None:
    link = wp.tid()
    if link < link_count(table):
        table.rows[link] = row_of[int(linked_id(table, link))]


@wp.func
def _needed_reach(boxes: Boxes, common: Common, bounds: Record) -> wp.vec3l:
    """Return the distance from a box within which that box's particles could list this one."""
    return in_anchor_units(common.space, radius_of(bounds) + (boxes.margin - boxes.slack))


@wp.kernel
def count_needs(
    schedule: Schedule, common: Common, current: Particles, spare: Particles, boxes: Boxes, unmet: wp.array[wp.int32]
) -> None:
    """Add one for each link that the particles now need, and one for each particle that has used up its slack."""
    row = wp.tid()
    if row >= common.live[0] or is_ghost(common, row):
        return
    bounds = bounds_of(boxes, common, latest_copy(schedule, current, spare), row)
    if is_deep_inside(boxes, bounds):
        return
    needs = wp.where(is_near(boxes, boxes.own, bounds, in_anchor_units(common.space, boxes.slack)), 0, 1)
    reach = _needed_reach(boxes, common, bounds)
    for rank in range(boxes.low.shape[0]):
        needs += wp.where(rank != boxes.own and is_near(boxes, rank, bounds, reach), 1, 0)
    if needs > 0:
        wp.atomic_add(unmet, 0, needs)


@wp.kernel
def discount_met_needs(
    schedule: Schedule,
    common: Common,
    current: Particles,
    spare: Particles,
    boxes: Boxes,
    table: LinkTable,
    unmet: wp.array[wp.int32],
) -> None:
    """Take one away for each needed link that is in the table."""
    link = wp.tid()
    if link < outgoing_count(table):
        bounds = bounds_of(boxes, common, latest_copy(schedule, current, spare), table.rows[link])
        if is_near(boxes, group_of(table, link), bounds, _needed_reach(boxes, common, bounds)):
            wp.atomic_sub(unmet, 0, 1)


class Links:
    """Owns the table. After a migration and its sort, call `launch_count`, wait for the device, and call `link_up`."""

    def __init__(self, particles: ParticleStore, schedule: Schedule, ranks: int) -> None:
        self._particles, self._schedule, self._ranks = particles, schedule, ranks
        table = self.table = LinkTable()
        table.starts = wp.zeros(2 * ranks + 1, wp.int32)
        self._cursors, self._unmet = wp.zeros(2 * ranks, wp.int32), wp.zeros(1, wp.int32)
        self._counts, self._starts, self._unmet_on_host = map(HostCopy, (self._cursors, table.starts, self._unmet))
        self.capacity = 0
        self._reserve(0)
        self.outgoing = self.incoming = np.zeros(ranks, np.int64)
        """The number of links to each rank, and from each."""

    @property
    def ghosts(self) -> int:
        return int(self.incoming.sum())

    def _reserve(self, links: int) -> bool:
        capacity, earlier = capacity_for(links, self.capacity), self.capacity
        if capacity != earlier:
            self.capacity = capacity  # Sorting the table needs twice the space.
            self.table.keys, self.table.rows = wp.empty(2 * capacity, wp.int64), wp.empty(2 * capacity, wp.int32)
        return capacity != earlier

    def _launch_find(self, boxes: Boxes, placing: bool) -> None:
        particles = self._particles
        inputs = [particles.on_device, particles.current, boxes, self.table, self._cursors, placing]
        wp.launch(find_links, particles.capacity, inputs)

    def launch_count(self, boxes: Boxes) -> None:
        self._cursors.zero_()
        self._launch_find(boxes, placing=False)
        self._counts.launch_read(self._cursors)

    def link_up(self, boxes: Boxes) -> bool:
        """Write the links that were counted. Return whether the table has new arrays, which outdates any graph."""
        counts = self._counts.values.astype(np.int64)
        total, self.outgoing, self.incoming = int(counts.sum()), counts[: self._ranks], counts[self._ranks :]
        is_new = self._reserve(total)
        self._starts.values[:] = [*starts_of(counts), total]
        self._starts.launch_write(self.table.starts)
        wp.copy(self._cursors, self.table.starts, count=len(counts))
        self._launch_find(boxes, placing=True)
        wp.utils.radix_sort_pairs(self.table.keys, self.table.rows, total)
        return is_new

    def launch_follow_sort(self) -> None:
        """Find the links' new rows, after a sort without a migration. The particles' spare copy is scratch memory."""
        particles, row_of = self._particles, self._particles.spare_words()[0]
        wp.launch(note_rows, particles.capacity, [particles.on_device, particles.current, row_of])
        wp.launch(follow_rows, self.capacity, [self.table, row_of])

    def launch_check(self, boxes: Boxes) -> None:
        """Queue the work that updates `are_outdated`."""
        particles = self._particles
        inputs = [self._schedule, particles.on_device, particles.current, particles.spare, boxes]
        self._unmet.zero_()
        wp.launch(count_needs, particles.capacity, [*inputs, self._unmet])
        wp.launch(discount_met_needs, self.capacity, [*inputs, self.table, self._unmet])
        self._unmet_on_host.launch_read(self._unmet)

    @property
    def are_outdated(self) -> bool:
        """Whether this rank's particles have moved so far that the next list needs a migration."""
        return bool(self._unmet_on_host.values[0])
