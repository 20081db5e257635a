"""The particles' arrays, and their transfer to and from the host.

Four numbers are kept apart. The *capacity* is the rows that are allocated. The *live count* is the rows in
use, which are the first ones. A particle's *id* is its place in the order of creation, and its *row* is where it
is now.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import warp as wp
from numpy.typing import ArrayLike

from warp_examples.core.simulation import Reader
from warp_examples.core.threads.launches import Threads
from warp_examples.particles.columns import ID, Column, Particles, records_for, store_record
from warp_examples.particles.deformation import Deformation, upper_times, upright_offset
from warp_examples.particles.records import RECORD_BYTES, Record
from warp_examples.particles.space import Space, difference, from_fixed, to_fixed, world_position

ROWS_FOR_A_THREAD = 256  # With fewer rows for each, more CPU threads would only slow a step down.
_READ_AHEAD = 3  # searches read anchors in fours


@wp.struct
class Common:
    """What both copies of the particles share."""

    space: Space
    anchor: wp.array[Record]  # by row: the position at the last sort, and the radius
    defaults: wp.array[Record]  # by record
    live: wp.array[wp.int32]  # one number, the live count
    ghosts: wp.array[wp.uint8]  # by row: whether it is a copy of another rank's particle; empty in one process
    deformations: wp.array[
        Deformation
    ]  # by step of the batch, the first being the present; empty unless a cell deforms


@wp.func
def is_ghost(common: Common, row: int) -> bool:
    if common.ghosts.shape[0] == 0:
        return False
    return common.ghosts[row] != wp.uint8(0)


@wp.func
def deforms(common: Common) -> bool:
    return common.deformations.shape[0] > 0


@wp.func
def separation_of(common: Common, k: int, position: Record, other: Record, is_deformed: bool) -> wp.vec3:
    """The real vector from `other` to `position` in step `k` [m]. Where speed matters, `is_deformed` is a constant."""
    stored = difference(position, other, common.space.quantum)
    if is_deformed:
        return upper_times(common.deformations[k].to_real, stored)
    return stored


@wp.func
def shown_position(common: Common, position: Record, anchor: Record) -> wp.vec3d:
    """A particle's present position as outputs show it [m]. Unlike `world_position`, it allows for a deformed cell."""
    at = world_position(common.space, position, anchor)
    if deforms(common):
        stored = wp.vec3(at - common.space.origin)
        return common.space.origin + wp.vec3d(upright_offset(common.space, common.deformations[0], stored))
    return at


@wp.func
def cell_velocity_at(common: Common, point: wp.vec3d) -> wp.vec3:
    """What a deforming cell's flow adds to the stored velocity of a particle that is shown at `point` [m/s]."""
    if deforms(common):
        return upper_times(common.deformations[0].gradient, wp.vec3(point - common.space.origin))
    return wp.vec3()


@wp.func
def set_defaults(common: Common, particles: Particles, row: int) -> None:
    """Give a new particle the default of every column."""
    for record in range(particles.records.shape[0]):
        store_record(particles.records, record, row, common.defaults[record])


def enlarged(array: wp.array, length: int) -> wp.array:
    """Return an array of this length that starts with the same contents."""
    if length == len(array):
        return array
    longer = wp.empty((length, *array.shape[1:]), array.dtype, device=array.device)
    if array.size:
        wp.copy(longer[: len(array)], array)
    return longer


def threads_for(capacity: int, limit: int) -> int:
    """The number of CPU threads that is worth using on this many rows."""
    # One row is left out, so that the 512 empty rows that a scene with sources starts with get one thread.
    return max(1, min(limit, (capacity - 1) // ROWS_FOR_A_THREAD))


class ParticleStore:
    """Two copies of the particles, which steps read and write in turn.

    Between frames the particles are in `current`, and `spare` is free for other work. `extra_anchors`
    are rows of anchors, beyond the particles' own, that the grid needs.
    """

    def __init__(
        self,
        capacity: int,
        columns: Sequence[Column],
        space: Space,
        device: wp.Device,
        extra_anchors: int = 0,
        has_ghosts: bool = False,
        thread_limit: int = 1,
    ) -> None:
        self.thread_limit = thread_limit
        self.columns, self.space, self.device, self.has_ghosts = columns, space, device, has_ghosts
        self.records = records_for(columns)
        self.count = 0
        """The live count, as the host last knew it."""
        self._allocate(capacity)
        self.on_device = Common()
        self.on_device.space = space
        self.on_device.anchor = wp.empty(capacity + extra_anchors + _READ_AHEAD, Record, device=device)
        self.on_device.defaults = wp.array(self._packed({}, 1)[:, 0], dtype=Record, device=device)
        self.on_device.live = wp.zeros(1, wp.int32, device=device)
        self.on_device.ghosts = wp.zeros(capacity if has_ghosts else 0, wp.uint8, device=device)

    def _allocate(self, capacity: int) -> None:
        self.threads = Threads(threads_for(capacity, self.thread_limit))
        """The CPU threads for kernels that work on these particles."""
        self.capacity = capacity
        self.current, self.spare = Particles(), Particles()
        for copy in (self.current, self.spare):
            copy.records = wp.empty((len(self.records), capacity), Record, device=self.device)
            for number, name in enumerate(self.records):
                if name in Particles.vars:  # type: ignore[attr-defined]
                    setattr(copy, name, copy.records[number])

    def grow(self, capacity: int, extra_anchors: int) -> None:
        """Reallocate for a larger capacity. Every particle keeps its row."""
        old = self.current.records
        self._allocate(capacity)
        for record in range(len(old)):
            wp.copy(self.current.records[record], old[record], count=old.shape[1])
        self.on_device.anchor = enlarged(self.on_device.anchor, capacity + extra_anchors + _READ_AHEAD)
        if self.has_ghosts:
            self.on_device.ghosts = enlarged(self.on_device.ghosts, capacity)

    @staticmethod
    def footprint(capacity: int, columns: Sequence[Column]) -> int:
        """Device memory [bytes]: two copies, and the anchors."""
        return capacity * RECORD_BYTES * (2 * len(records_for(columns)) + 1)

    def spare_words(self) -> wp.array:
        """The spare copy's memory as whole numbers, of shape (words a particle, capacity)."""
        memory = self.spare.records
        return wp.array(ptr=memory.ptr, dtype=wp.int32, shape=(4 * len(memory), self.capacity), device=self.device)

    def set_count(self, count: int) -> None:
        self.count = count
        self.on_device.live.fill_(count)

    def _packed(self, values: Mapping[Column, ArrayLike], count: int) -> np.ndarray:
        """Return the words of every record for `count` particles. A column that has no values gets its default."""
        words = np.zeros((len(self.records), count, 4), np.uint32)
        for column in self.columns:
            record = words[self.records.index(column.record)].view(column.dtype)
            record[:, column.words] = values.get(column, column.default)
        return words

    def upload(self, position: np.ndarray, values: Mapping[Column, ArrayLike]) -> None:
        """Fill `current` from positions [m] and the columns' values. Ids are given in this order."""
        count = len(position)
        self.set_count(count)
        if not count:
            return
        words, anchors = self._packed({**values, ID: np.arange(count)}, count), np.zeros((count, 4), np.uint32)
        words[0, :, :3], anchors[:, :3] = to_fixed(self.space, position)
        for number, record in enumerate(words):
            self.current.records[number][:count].assign(record)
        self.on_device.anchor[:count].assign(anchors)

    def read_live(self, array: wp.array, read: Reader) -> np.ndarray:
        """A copy of the part of an array that is in use."""
        return np.array(read(array[: max(1, self.count)])[: self.count])

    def download(self, read: Reader) -> dict[str, np.ndarray]:
        """Return `position` [m] in float64, each particle's `row`, and every column, in the order of ids."""
        records = {name: self.read_live(self.current.records[number], read) for number, name in enumerate(self.records)}
        rows = np.empty(self.count, np.int64)
        rows[records[ID.record][:, ID.words]] = np.arange(self.count)
        anchors = self.read_live(self.on_device.anchor, read)
        values = {"row": rows, "position": from_fixed(self.space, records["position"][rows, :3], anchors[rows, :3])}
        for column in self.columns:
            values[column.name] = records[column.record].view(column.dtype)[rows, column.words]
        return values
