"""The *halo*: the messages that keep ghosts up to date. Each step packs one for every linked rank."""

import numpy as np
import warp as wp

from warp_examples.domain.host_copy import HostCopy
from warp_examples.domain.links import Links, LinkTable, group_of, link_count, linked_id, outgoing_count
from warp_examples.domain.message_buffer import MessageBuffer, starts_of
from warp_examples.particles.columns import ID_RECORD, Particles, load_record, store_record
from warp_examples.particles.records import Record, load, store
from warp_examples.particles.store import ParticleStore
from warp_examples.stepping.clock import Schedule, step_is_skipped

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

_GPU_THREADS = 12_288  # enough to fill the bus, and few enough to leave the GPU to the step that runs beside them
_AT_ONCE = 3  # A thread starts this many loads before it waits for any.
_Few = wp.types.matrix((_AT_ONCE, 4), wp.uint32)  # a record in each row


@wp.struct
class HaloLayout:
    table: LinkTable
    schedule: Schedule
    shifts: wp.array[wp.int32]  # by group: the place of its particles in their buffer, less their links' numbers
    records: int  # in each particle
    team: int  # threads that copy one particle; over the bus there is one a record, so that transfers coalesce
    teams: int


@wp.func
def _first_record(layout: HaloLayout, link: int) -> int:
    return (link + layout.shifts[group_of(layout.table, link)]) * layout.records


@wp.kernel
def pack(layout: HaloLayout, k: int, particles: Particles, outgoing: wp.array[Record]) -> None:
    if step_is_skipped(layout.schedule, k):
        return
    table = layout.table
    for link in range(wp.tid() // layout.team, outgoing_count(table), layout.teams):
        row, first = table.rows[link], _first_record(layout, link)
        for start in range(wp.tid() % layout.team, layout.records, _AT_ONCE * layout.team):
            few = _Few()
            for turn in range(_AT_ONCE):
                if start + turn * layout.team < layout.records:
                    few[turn] = load_record(particles.records, start + turn * layout.team, row)
            for turn in range(_AT_ONCE):
                if start + turn * layout.team < layout.records:
                    store(outgoing, first + start + turn * layout.team, few[turn])


@wp.kernel
def unpack(layout: HaloLayout, k: int, incoming: wp.array[Record], particles: Particles) -> None:
    if step_is_skipped(layout.schedule, k):
        return
    table = layout.table
    for link in range(outgoing_count(table) + wp.tid() // layout.team, link_count(table), layout.teams):
        row, first = table.rows[link], _first_record(layout, link)
        for start in range(wp.tid() % layout.team, layout.records, _AT_ONCE * layout.team):
            few = _Few()
            for turn in range(_AT_ONCE):
                if start + turn * layout.team < layout.records:
                    few[turn] = load(incoming, first + start + turn * layout.team)
            for turn in range(_AT_ONCE):
                which, record = start + turn * layout.team, few[turn]
                if which == ID_RECORD:
                    record[3] = linked_id(table, link)  # The record came with the sender's id for this particle.
                if which < layout.records:
                    store_record(particles.records, which, row, record)


class Halo:
    """Owns the buffers, which are in the device's own memory if the messages are to go `directly`."""

    def __init__(self, particles: ParticleStore, schedule: Schedule, ranks: int, directly: bool) -> None:
        device, records = particles.device, len(particles.records)
        self.links = Links(particles, schedule, ranks)
        layout = self._layout = HaloLayout()
        layout.schedule, layout.shifts, layout.records = schedule, wp.zeros(2 * ranks, wp.int32), records
        layout.team = records if device.is_cuda and not directly else 1
        layout.teams = _GPU_THREADS // layout.team if device.is_cuda else 1
        self.outgoing, self.incoming = (MessageBuffer(Record, device, records, on_host=not directly) for _ in range(2))
        self._shifts = HostCopy(layout.shifts)

    def lay_out(self, sent: np.ndarray, received: np.ndarray) -> bool:
        """Give each rank's messages space for this many particles. Return whether a buffer is a new array."""
        links, are_new = self.links, [self.outgoing.lay_out(sent), self.incoming.lay_out(received)]
        first_links = starts_of(np.concatenate([links.outgoing, links.incoming]))
        self._shifts.values[:] = np.concatenate([starts_of(sent), starts_of(received)]) - first_links
        self._shifts.launch_write(self._layout.shifts)
        self._layout.table = links.table
        return any(are_new)

    def launch_pack(self, k: int, particles: Particles) -> None:
        layout = self._layout
        wp.launch(pack, layout.team * layout.teams, [layout, k, particles, self.outgoing.on_device])

    def launch_unpack(self, k: int, particles: Particles) -> None:
        layout = self._layout
        wp.launch(unpack, layout.team * layout.teams, [layout, k, self.incoming.on_device, particles])
