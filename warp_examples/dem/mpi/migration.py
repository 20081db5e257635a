"""A migration, as the host runs it: count what must go where, send it, and take in what comes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import warp as wp

from warp_examples.core.reduce import scanner
from warp_examples.dem.data.body_store import BodyStore
from warp_examples.dem.data.history import HistoryTable
from warp_examples.dem.data.particle_attributes import Attributes, ParticleAttributes
from warp_examples.dem.data.rigid_bodies import Body
from warp_examples.dem.laws.law import Spring
from warp_examples.dem.mpi import history_routing, particle_routing
from warp_examples.dem.mpi.history_routing import HistoryMessages
from warp_examples.dem.mpi.particle_routing import NO_ID, Arrivals, Migrant, Migrants, Move
from warp_examples.domain.boxes import Boxes
from warp_examples.domain.host_copy import HostCopy
from warp_examples.domain.message_buffer import MessageBuffer, starts_of
from warp_examples.particles.records import Record
from warp_examples.particles.store import ParticleStore

if TYPE_CHECKING:
    from warp_examples.domain.mpi import MpiRanks


@dataclass(frozen=True)
class SavedHistory:
    """The contacts of a saved state, which wait on the host for the first migration."""

    ids: np.ndarray
    """For each contact, the id of its particle on this rank."""
    ends: np.ndarray
    values: np.ndarray
    """`ends` and `values` are laid out as `ends` and `springs` in `HistoryMessages`."""


@dataclass(frozen=True)
class MigrationCounts:
    """What every rank has counted."""

    migrants: np.ndarray
    """Particles, by sender and receiver. `histories` counts contacts in the same way."""
    histories: np.ndarray
    rows: np.ndarray
    """By rank, the rows in use. `vacancies` counts the rows that the migration frees."""
    vacancies: np.ndarray

    @property
    def new_counts(self) -> np.ndarray:
        """By rank, the number of particles and ghosts after the migration."""
        return np.asarray(self.rows - self.vacancies + self.migrants.sum(axis=0))


class _Messages:
    """The buffers for one direction."""

    def __init__(self, particles: ParticleStore, springs_each: int, has_clumps: bool) -> None:
        device = particles.device
        self.headers = MessageBuffer(Migrant, device)
        self.records = MessageBuffer(Record, device, len(particles.records))
        self.ends, self.springs = MessageBuffer(wp.vec2l, device), MessageBuffer(wp.vec4, device, max(1, springs_each))
        self.bodies = MessageBuffer(Body, device)
        self._by_particle = [self.headers, self.records, *([self.bodies] if has_clumps else [])]
        self.buffers = [*self._by_particle, self.ends, self.springs]
        self.migrants, self.histories = Migrants(), HistoryMessages()
        self.lay_out(np.zeros(0, int), np.zeros(0, int))

    def lay_out(self, migrants: np.ndarray, histories: np.ndarray) -> None:
        """Make space for this many particles, and this many contacts, for each rank."""
        for buffer in self.buffers:
            buffer.lay_out(migrants if buffer in self._by_particle else histories)
        self.migrants.bodies = self.bodies.on_device
        self.migrants.headers, self.migrants.records = self.headers.on_device, self.records.on_device
        self.histories.ends, self.histories.springs = self.ends.on_device, self.springs.on_device


class Migration:
    """Call `count`, `send` and `receive`, in that order. The contact history must be in the history table."""

    def __init__(
        self,
        ranks: "MpiRanks",
        particles: ParticleStore,
        attributes: ParticleAttributes,
        bodies: BodyStore,
        springs: Sequence[Spring],
    ) -> None:
        self._ranks, self._particles, self._attributes, self._bodies = ranks, particles, attributes, bodies
        self._has_history = bool(springs)
        self._signs = wp.array([spring.sign_if_swapped for spring in springs], dtype=float)
        self._outgoing, self._incoming = (_Messages(particles, len(springs), bodies.is_used) for _ in range(2))
        self._cursors = wp.zeros(2 * ranks.size + 1, wp.int32)  # migrants by rank, contacts by rank, vacancies
        self._cursors_on_host = HostCopy(self._cursors)
        self._move, self._capacity = Move(), 0
        self.saved: SavedHistory | None = None

    def _follow_capacity(self) -> None:
        particles, move = self._particles, self._move
        capacity = self._capacity = particles.capacity
        move.common, move.particles = particles.on_device, particles.current
        move.attributes, move.serials = self._attributes.by_id, self._attributes.serials
        move.caught_by, move.new_caught_by = self._attributes.caught_by, wp.empty_like(self._attributes.caught_by)
        bodies = move.bodies = self._bodies.on_device
        move.new_member_of, move.new_states = wp.empty_like(bodies.member_of), wp.empty_like(bodies.states)
        move.new_owners, move.vacated, move.new_rows = (wp.empty(capacity, wp.int32) for _ in range(3))
        move.kept_before, move.new_serials = wp.empty(capacity + 1, wp.int32), wp.empty(capacity, wp.int64)
        move.new_attributes = wp.array(ptr=particles.spare_words().ptr, dtype=Attributes, shape=capacity)
        move.vacancies = self._cursors[2 * self._ranks.size :]
        self._scan_kept = scanner(move.kept_before)

    def _launch_routing(self, history: HistoryTable, placing: bool) -> None:
        move, outgoing, size = self._move, self._outgoing, self._ranks.size
        wp.launch(particle_routing.route, move.count, [move, self._cursors[:size], outgoing.migrants, placing])
        if self._has_history:
            inputs = [move, history, self._cursors[size:], outgoing.histories, placing]
            wp.launch(history_routing.route_history, move.count, inputs)

    def count(self, boxes: Boxes, history: HistoryTable, wait_for_device: Callable[[], None]) -> MigrationCounts:
        if self._capacity != self._particles.capacity:
            self._follow_capacity()
        move, size = self._move, self._ranks.size
        move.boxes, move.count = boxes, self._particles.count
        move.new_owners.fill_(NO_ID)
        move.kept_before.zero_()
        self._cursors.zero_()
        self._launch_routing(history, placing=False)
        self._cursors_on_host.launch_read(self._cursors)
        wait_for_device()
        own = np.append(self._cursors_on_host.values, move.count).astype(np.int64)
        if self.saved:
            own[size : 2 * size] = np.bincount(self._move.new_owners.numpy()[self.saved.ids], minlength=size)
        counts = self._ranks.stacked(own, "migrate")
        return MigrationCounts(counts[:, :size], counts[:, size:-2], rows=counts[:, -1], vacancies=counts[:, -2])

    def send(self, counted: MigrationCounts, history: HistoryTable, wait_for_device: Callable[[], None]) -> None:
        rank, outgoing, incoming = self._ranks.rank, self._outgoing, self._incoming
        outgoing.lay_out(counted.migrants[rank], counted.histories[rank])
        incoming.lay_out(counted.migrants[:, rank], counted.histories[:, rank])
        cursors = [*starts_of(counted.migrants[rank]), *starts_of(counted.histories[rank]), counted.vacancies[rank]]
        self._cursors_on_host.values[:] = cursors
        self._cursors_on_host.launch_write(self._cursors)
        self._launch_routing(history, placing=True)
        if self.saved:
            order = np.argsort(self._move.new_owners.numpy()[self.saved.ids], kind="stable")
            outgoing.ends.fill(self.saved.ends[order])
            outgoing.springs.fill(self.saved.values[order])
            self.saved = None
        wait_for_device()
        self._ranks.any(False, "migrate")
        for sent, received in zip(outgoing.buffers, incoming.buffers, strict=True):
            self._ranks.transfer(sent.by_rank, received.by_rank, "migrate")

    def _sorted_arrivals(self) -> Arrivals:
        buffer, arrivals = self._incoming.headers, Arrivals()
        arrivals.migrants, arrivals.count = self._incoming.migrants, buffer.count
        arrivals.serials, arrivals.places = wp.empty(2 * buffer.count, wp.int64), wp.empty(2 * buffer.count, wp.int32)
        wp.launch(particle_routing.list_arrivals, buffer.count, [arrivals])
        wp.utils.radix_sort_pairs(arrivals.serials, arrivals.places, buffer.count)
        return arrivals

    def receive(self, counted: MigrationCounts, history: HistoryTable, history_used: int) -> None:
        """Store what has arrived. The history table needs capacity for it after its first `history_used` entries."""
        move, rank = self._move, self._ranks.rank
        count, arrivals = int(counted.new_counts[rank]), self._sorted_arrivals()
        self._scan_kept()
        wp.launch(particle_routing.vacate, int(counted.vacancies[rank]), [move])
        wp.launch(particle_routing.renumber_kept, move.count, [move, arrivals])
        if self._has_history:
            wp.launch(history_routing.renumber_keys, move.count, [move, history])
        wp.launch(particle_routing.receive, arrivals.count, [move, arrivals, history.heads])
        wp.launch(particle_routing.adopt_new_ids, count, [move])
        if self._has_history:
            inputs = [move, count, self._incoming.histories, self._signs, history, wp.int64(history_used)]
            wp.launch(history_routing.save_arrived_history, self._incoming.ends.count, inputs)
        self._particles.set_count(max(count, move.count))  # Vacant rows count until the sort drops them.
