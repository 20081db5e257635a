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
class Packing:
    table: LinkTable
    schedule: Schedule
    shifts: wp.array[wp.int32]  # by group: the place of its particles in their buffer, less their links' numbers
    records: int  # in each particle
    team: int  # threads that copy one particle; over the bus there is one a record, so that transfers coalesce
    teams: int


@wp.func
def _first_record(packing: Packing, link: int) -> int:
    return (link + packing.shifts[group_of(packing.table, link)]) * packing.records


@wp.kernel
def pack(packing: Packing, k: int, particles: Particles, outgoing: wp.array[Record]) -> None:
    if step_is_skipped(packing.schedule, k):
        return
    table = packing.table
    for link in range(wp.tid() // packing.team, outgoing_count(table), packing.teams):
        row, first = table.rows[link], _first_record(packing, link)
        for start in range(wp.tid() % packing.team, packing.records, _AT_ONCE * packing.team):
            few = _Few()
            for turn in range(_AT_ONCE):
                if start + turn * packing.team < packing.records:
                    few[turn] = load_record(particles.records, start + turn * packing.team, row)
            for turn in range(_AT_ONCE):
                if start + turn * packing.team < packing.records:
                    store(outgoing, first + start + turn * packing.team, few[turn])


@wp.kernel
def unpack(packing: Packing, k: int, incoming: wp.array[Record], particles: Particles) -> None:
    if step_is_skipped(packing.schedule, k):
        return
    table = packing.table
    for link in range(outgoing_count(table) + wp.tid() // packing.team, link_count(table), packing.teams):
        row, first = table.rows[link], _first_record(packing, link)
        for start in range(wp.tid() % packing.team, packing.records, _AT_ONCE * packing.team):
            few = _Few()
            for turn in range(_AT_ONCE):
                if start + turn * packing.team < packing.records:
                    few[turn] = load(incoming, first + start + turn * packing.team)
            for turn in range(_AT_ONCE):
                which, record = start + turn * packing.team, few[turn]
                if which == ID_RECORD:
                    record[3] = linked_id(table, link)  # The record came with the sender's id for this particle.
                if which < packing.records:
                    store_record(particles.records, which, row, record)


class Halo:
    """Owns the buffers, which are in the device's own memory if the messages are to go `directly`."""

    def __init__(self, particles: ParticleStore, schedule: Schedule, ranks: int, directly: bool) -> None:
        device, records = particles.device, len(particles.records)
        self.links = Links(particles, schedule, ranks)
        packing = self._packing = Packing()
        packing.schedule, packing.shifts, packing.records = schedule, wp.zeros(2 * ranks, wp.int32), records
        packing.team = records if device.is_cuda and not directly else 1
        packing.teams = _GPU_THREADS // packing.team if device.is_cuda else 1
        self.outgoing, self.incoming = (MessageBuffer(Record, device, records, on_host=not directly) for _ in range(2))
        self._shifts = HostCopy(packing.shifts)

    def lay_out(self, sent: np.ndarray, received: np.ndarray) -> bool:
        """Give each rank's messages space for this many particles. Return whether a buffer is a new array."""
        links, are_new = self.links, [self.outgoing.lay_out(sent), self.incoming.lay_out(received)]
        first_links = starts_of(np.concatenate([links.outgoing, links.incoming]))
        self._shifts.values[:] = np.concatenate([starts_of(sent), starts_of(received)]) - first_links
        self._shifts.launch_write(self._packing.shifts)
        self._packing.table = links.table
        return any(are_new)

    def launch_pack(self, k: int, particles: Particles) -> None:
        packing = self._packing
        wp.launch(pack, packing.team * packing.teams, [packing, k, particles, self.outgoing.on_device])

    def launch_unpack(self, k: int, particles: Particles) -> None:
        packing = self._packing
        wp.launch(unpack, packing.team * packing.teams, [packing, k, self.incoming.on_device, particles])
