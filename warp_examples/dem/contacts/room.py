"""The list's memory, which follows the contacts that exist.

A graph cannot allocate. So a list that does not fit is counted again with a thinner skin, and a flag asks the host
for more room. If even the thinnest does not fit, the run pauses with nothing lost, and catches up once it has room.
"""

import math

import numpy as np
import warp as wp

from timing.units import size
from warp_examples.core.memory import usable_memory
from warp_examples.dem.contacts.stash import MOST_ENTRIES, Stash
from warp_examples.dem.contacts.table import CANDIDATES, ENTRIES, NEEDS, Table
from warp_examples.dem.walls.candidates import Candidate, Visits
from warp_examples.dem.walls.sharing import Touch
from warp_examples.errors import SimulationError
from warp_examples.neighbors.plan import Tuning
from warp_examples.stepping.clock import Schedule, halted
from warp_examples.stepping.loop import HostFlag

wp.set_module_options({"enable_backward": False})

FEWEST = 4096  # entries or candidates
CANDIDATE_BYTES = wp.types.type_size_in_bytes(Candidate) + wp.types.type_size_in_bytes(Touch)
_MOST_CANDIDATES = 2**31 - 1
_THINNING = 0.75  # of the skin, at each try


def entry_bytes(springs: int) -> int:
    """A word, and with springs also those, a stashed copy of them, a key and a link."""
    return 4 + ((12 + 16) * springs + 8 if springs else 0)


@wp.kernel
def start_counting(must_count: wp.array[wp.int32]) -> None:
    must_count[0] = 1


@wp.kernel
def judge_fit(
    schedule: Schedule,
    table: Table,
    visits: Visits,
    tuning: Tuning,
    must_count: wp.array[wp.int32],
    wanted: wp.array[wp.int64],
    wants_room: wp.array[wp.int32],
) -> None:
    entries_fit = table.needs[ENTRIES] <= wp.int64(table.words.shape[0]) * wp.int64(32)
    candidates_fit = table.needs[CANDIDATES] <= wp.int64(visits.candidates.shape[0])
    if (entries_fit and candidates_fit) or halted(schedule):
        must_count[0] = 0
        return
    for need in range(NEEDS):
        wanted[need] = wp.max(wanted[need], table.needs[need])
    skin = schedule.clock[0].skin
    if skin <= tuning.thinnest_skin:
        schedule.clock[0].paused = 1
        must_count[0] = 0
    skin = wp.max(_THINNING * skin, tuning.thinnest_skin)
    schedule.clock[0].skin = skin
    schedule.clock[0].skin_limit = skin
    if skin < 0.5 * tuning.thickest_skin or not candidates_fit:
        wants_room[0] = 1


@wp.kernel
def end_pause(schedule: Schedule) -> None:
    schedule.clock[0].paused = 0
    schedule.clock[0].skin_limit = wp.inf


def _enlarged(array: wp.array, length: int) -> wp.array:
    """A longer array that starts with the same contents."""
    if length == len(array):
        return array
    longer = wp.empty((length, *array.shape[1:]), array.dtype, device=array.device)
    if array.size:
        wp.copy(longer[: len(array)], array)
    return longer


class Room:
    """Allocates the arrays of `table`, `stash` and `visits` whose length follows the contacts."""

    def __init__(self, table: Table, stash: Stash, visits: Visits, springs: int, device: wp.Device) -> None:
        self._table, self._stash, self._visits, self._springs, self._device = table, stash, visits, springs, device
        self.must_count = wp.zeros(1, wp.int32, device=device)
        self.wants_more = HostFlag(device)
        self._wanted = wp.zeros(NEEDS, wp.int64, device=device)
        table.words = wp.empty((0, 32), wp.int32, device=device)
        table.springs = wp.empty((0, 96 * springs), float, device=device)
        stash.nodes = wp.empty((0, 32), wp.vec2i, device=device)
        stash.springs = wp.empty((0, 32 * springs), wp.vec4, device=device)
        visits.candidates, visits.touches = wp.empty(0, Candidate, device=device), wp.empty(0, Touch, device=device)

    @property
    def entries(self) -> int:
        return int(self._table.words.size)

    @property
    def candidates(self) -> int:
        return len(self._visits.candidates)

    def bytes_for(self, entries: int, candidates: int) -> int:
        return entries * entry_bytes(self._springs) + candidates * CANDIDATE_BYTES

    def reserve(self, entries: int, candidates: int) -> None:
        """Make room for at least this many, and keep what is there."""
        table, stash, visits = self._table, self._stash, self._visits
        rows = math.ceil(max(entries, self.entries) / 32)
        table.words = _enlarged(table.words, rows)
        if self._springs:
            table.springs, stash.springs = _enlarged(table.springs, rows), _enlarged(stash.springs, rows)
            stash.nodes = _enlarged(stash.nodes, rows)
        candidates = max(candidates, self.candidates)
        visits.candidates = _enlarged(visits.candidates, candidates)
        visits.touches = _enlarged(visits.touches, candidates)

    def launch_judge(self, schedule: Schedule, tuning: Tuning) -> None:
        flags = [self.must_count, self._wanted, self.wants_more.on_device]
        wp.launch(judge_fit, 1, [schedule, self._table, self._visits, tuning, *flags])

    def grow(self, schedule: Schedule, paused: bool) -> bool:
        """Make the room that the device asked for, if the memory is there, and say whether it was."""
        wanted = self._wanted.numpy()
        entries, candidates = self.entries, self.candidates
        if wanted[ENTRIES] > entries:
            entries = int(1.25 * wanted[ENTRIES])
        if wanted[CANDIDATES] > candidates:
            candidates = int(2 * wanted[CANDIDATES])
        # An array's old copy lives until the new one is filled.
        needed = self.bytes_for(entries * (entries > self.entries), candidates * (candidates > self.candidates))
        free = usable_memory(self._device)
        most_entries = MOST_ENTRIES if self._springs else np.inf
        if needed > free or entries > most_entries or candidates > _MOST_CANDIDATES:
            if paused:
                raise SimulationError(
                    f"the {wanted[ENTRIES]:,} pairs and {wanted[CANDIDATES]:,} nearby triangles need {size(needed)} "
                    f"more on {self._device}, and {size(free)} is free. Use fewer particles, or a coarser mesh."
                )
            return False
        self.reserve(entries, candidates)
        wp.launch(end_pause, 1, [schedule], device=self._device)
        return True
