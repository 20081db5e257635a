"""Tangential springs that outlive list rebuilds.

Each particle has a column of records, one for each live contact: the spring, and a key. The key is
the other particle's id, or a wall's number with the contact's direction. No slot is ever stored, so
a sort has only to move each column along with its particle.
"""

import numpy as np
import warp as wp

from warp_examples.core.simulation import Reader
from warp_examples.errors import InputError
from warp_examples.neighbors.layout import padded
from warp_examples.neighbors.records import Record, load_row, load_word, store_row, vector_of
from warp_examples.neighbors.system import ParticleSystem

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

MOST_WALLS = 1024
_DIRECTION_BITS = 21


@wp.struct
class Springs:
    records: wp.array2d[Record]
    count: wp.array[wp.int16]


@wp.func
def wall_key(wall: int, normal: wp.vec3) -> int:
    """Negative, with 7 bits for each component of the normal."""
    bits = wp.vec3i(normal * 63.0 + wp.vec3(64.5))
    return -1 - (wall << _DIRECTION_BITS | bits.x << 14 | bits.y << 7 | bits.z)


@wp.func
def find_spring(springs: Springs, i: int, key: int, first: int, stored: int) -> int:
    """The row from `first` on that has this key, or else `stored`. Contacts mostly come in last step's order."""
    row = first
    while row < stored:
        if load_word(springs.records, i, row, 3) == key:
            break
        row += 1
    return row


@wp.func
def spring_in(springs: Springs, i: int, row: int, stored: int) -> wp.vec3:
    """The spring in a row that a search returned; none for a new contact."""
    if row < stored:
        return vector_of(load_row(springs.records, i, row))
    return wp.vec3()


@wp.func
def find_facet_spring(springs: Springs, i: int, key: int, first: int, stored: int) -> int:
    """As `find_spring`, for the same mesh and the nearest direction within about 30°.

    Following the direction and not the triangle carries the spring across seams.
    """
    best = stored
    least = int(32 * 32)
    for row in range(first, stored):
        a = -1 - key
        b = -1 - load_word(springs.records, i, row, 3)
        if b >> _DIRECTION_BITS == a >> _DIRECTION_BITS:
            turn = wp.vec3i((a >> 14 & 127) - (b >> 14 & 127), (a >> 7 & 127) - (b >> 7 & 127), (a & 127) - (b & 127))
            if wp.dot(turn, turn) < least:
                best = row
                least = wp.dot(turn, turn)
    return best


@wp.kernel
def stage_springs(springs: Springs, staged: Springs, destination: wp.array[wp.int32], first: int) -> None:
    i = wp.tid()
    count = int(springs.count[i])
    if first == 0:
        staged.count[destination[i]] = wp.int16(count)
    for row in range(wp.min(count - first, staged.records.shape[1] >> 5)):
        store_row(staged.records, destination[i], row, load_row(springs.records, i, first + row))


@wp.kernel
def unstage_springs(springs: Springs, staged: Springs, first: int) -> None:
    i = wp.tid()
    count = int(staged.count[i])
    rows = staged.records.shape[1] >> 5
    for row in range(wp.min(count - first, rows)):
        store_row(springs.records, i, first + row, load_row(staged.records, i, row))
    if first + rows >= springs.records.shape[1] >> 5:
        springs.count[i] = wp.int16(count)


def footprint(count: int, rows: int) -> int:
    """Device memory [bytes]."""
    return padded(count) * (16 * rows + 2) if rows else 0


class History:
    """The springs of all particles. A sort moves them a few rows at a time, through the list's memory."""

    def __init__(self, system: ParticleSystem, rows: int) -> None:
        self._system, self._rows = system, rows
        count, groups = (system.count, padded(system.count) // 32) if rows else (0, 0)
        self.springs = Springs()
        self.springs.records = wp.empty((groups, 32 * rows), Record, device=system.device)
        self.springs.count = wp.zeros(count, wp.int16, device=system.device)
        if rows:
            self._staged_rows = system.layout.slots // 4 - 1
            self._staged = Springs()
            self._staged.count = system.scratch_array(8, wp.int16, count)
            self._staged.records = system.scratch_array(16, Record, (groups, 32 * self._staged_rows))
            system.after_sort = self._move

    def _move(self) -> None:
        count, both = self._system.count, [self.springs, self._staged]
        for first in range(0, self._rows, self._staged_rows):
            wp.launch(stage_springs, count, [*both, self._system.scratch.destination, first])
            wp.launch(unstage_springs, count, [*both, first])

    def download(self, read: Reader) -> dict[str, np.ndarray]:
        """Every live contact, by particle id and then by key."""
        if not self._rows:
            return {}
        slot, row = np.nonzero(np.arange(self._rows) < read(self.springs.count)[:, None])
        records = read(self.springs.records)[slot // 32, row * 32 + slot % 32]
        particle, key = self._system.ids(read)[slot].astype(np.int32), records[:, 3].view(np.int32)
        order = np.lexsort((key, particle))
        spring = records[order, :3].view(np.float32)
        return {"contact_particle": particle[order], "contact_key": key[order], "contact_spring": spring}

    def upload(self, particle: np.ndarray, key: np.ndarray, spring: np.ndarray) -> None:
        """The reverse of `download`, while the particles are still in input order."""
        counts = np.bincount(particle, minlength=self._system.count)
        if counts.max() > self._rows:
            raise InputError(f"the saved state has {counts.max()} contacts on one particle; at most {self._rows} fit")
        row = np.arange(len(particle)) - (np.cumsum(counts) - counts)[particle]
        table = np.zeros((*self.springs.records.shape, 4), np.uint32)
        words = [spring.astype(np.float32).view(np.uint32), key.astype(np.int32).view(np.uint32)]
        table[particle // 32, row * 32 + particle % 32] = np.column_stack(words)
        self.springs.records.assign(table)
        self.springs.count.assign(counts.astype(np.int16))
