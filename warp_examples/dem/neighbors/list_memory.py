"""The contact list's memory, which grows with the number of contacts.

A graph cannot allocate. So a list that does not fit is counted again with a thinner skin, and a flag asks the host for
more memory. If even the thinnest does not fit, the run pauses with nothing lost, and catches up once the list has
grown.
"""

import math

import numpy as np
import warp as wp

from timing.support.units import size
from warp_examples.core import launching
from warp_examples.core.memory import usable_memory
from warp_examples.dem.data.contact_list import CANDIDATES, COUNTERS, ENTRIES, SECTIONS, ContactList
from warp_examples.dem.data.history import MOST_ENTRIES, HistoryTable
from warp_examples.dem.data.meshes import Candidate, FaceContact, MeshLists
from warp_examples.errors import SimulationError
from warp_examples.neighbors.plan import Tuning
from warp_examples.particles.store import enlarged
from warp_examples.stepping.clock import FOR_MEMORY, Schedule, halted
from warp_examples.stepping.loop import HostFlag

wp.set_module_options({"enable_backward": False})

LEAST_CAPACITY = 4096  # entries or candidates
CANDIDATE_BYTES = sum(wp.types.type_size_in_bytes(part) for part in (Candidate, wp.vec4, FaceContact))
_MOST_CANDIDATES = 2**31 - 1
_THINNING = 0.75  # of the skin, at each try


def entry_bytes(springs: int) -> int:
    """The bytes of one entry: its word; and with history, its springs, their saved copy, a key and a link."""
    return 4 + ((12 + 16) * springs + 8 if springs else 0)


@wp.kernel
def start_counting(must_count: wp.array[wp.int32]) -> None:
    must_count[0] = 1


@wp.kernel
def clear_counts(contact_list: ContactList) -> None:
    block = wp.tid()
    for section in range(SECTIONS):
        contact_list.sections[block, section] = 0
    if block == 0:
        for counter in range(COUNTERS):
            contact_list.counters[counter] = wp.int64(0)


@wp.kernel
def judge_fit(
    schedule: Schedule,
    contact_list: ContactList,
    mesh_lists: MeshLists,
    thinnest_skin: float,
    cramped_skin: float,
    must_count: wp.array[wp.int32],
    wanted: wp.array[wp.int64],
    wants_memory: wp.array[wp.int32],
) -> None:
    entries_fit = contact_list.counters[ENTRIES] <= wp.int64(contact_list.words.shape[0]) * wp.int64(32)
    candidates_fit = contact_list.counters[CANDIDATES] <= wp.int64(mesh_lists.candidates.shape[0])
    if (entries_fit and candidates_fit) or halted(schedule):
        must_count[0] = 0
        return
    for need in range(COUNTERS):
        wanted[need] = wp.max(wanted[need], contact_list.counters[need])
    skin = schedule.clock[0].skin
    if skin <= thinnest_skin:
        schedule.clock[0].paused = FOR_MEMORY
        must_count[0] = 0
    skin = wp.max(_THINNING * skin, thinnest_skin)
    schedule.clock[0].skin = skin
    schedule.clock[0].skin_limit = skin
    if skin < cramped_skin or not candidates_fit or schedule.clock[0].paused != 0:
        wants_memory[0] = 1


@wp.kernel
def end_pause(schedule: Schedule) -> None:
    schedule.clock[0].paused = 0
    schedule.clock[0].skin_limit = wp.inf


class ListMemory:
    """Allocates the arrays of `contact_list`, `history` and `mesh_lists` whose length follows the contacts."""

    def __init__(
        self, contact_list: ContactList, history: HistoryTable, mesh_lists: MeshLists, springs: int, lean: bool
    ) -> None:
        device = contact_list.segments.device
        self._contact_list, self._history, self._mesh_lists = contact_list, history, mesh_lists
        self._springs, self._lean, self._device = springs, lean, device
        self._most_entries = MOST_ENTRIES if springs else math.inf
        self.must_count = wp.zeros(1, wp.int32, device=device)
        self.wants_more = HostFlag(device)
        self._wanted = wp.zeros(COUNTERS, wp.int64, device=device)
        contact_list.words = wp.empty((0, 32), wp.int32, device=device)
        contact_list.springs = wp.empty((0, 96 * springs), float, device=device)
        history.nodes = wp.empty((0, 32), wp.vec2i, device=device)
        history.springs = wp.empty((0, 32 * springs), wp.vec4, device=device)
        mesh_lists.candidates = wp.empty(0, Candidate, device=device)
        mesh_lists.face_contacts = wp.empty(0, FaceContact, device=device)
        mesh_lists.culling_planes = wp.empty(0, wp.vec4, device=device)

    @property
    def entries(self) -> int:
        return int(self._contact_list.words.size)

    @property
    def candidates(self) -> int:
        return len(self._mesh_lists.candidates)

    def reserve(self, entries: int, candidates: int) -> None:
        """Allocate at least this many entries and candidates, and keep the contents."""
        contact_list, history, mesh_lists = self._contact_list, self._history, self._mesh_lists
        rows = math.ceil(min(max(entries, self.entries), self._most_entries) / 32)
        contact_list.words = enlarged(contact_list.words, rows)
        if self._springs:
            contact_list.springs = enlarged(contact_list.springs, rows)
            history.springs, history.nodes = enlarged(history.springs, rows), enlarged(history.nodes, rows)
        candidates = max(candidates, self.candidates)
        mesh_lists.candidates = enlarged(mesh_lists.candidates, candidates)
        mesh_lists.culling_planes = enlarged(mesh_lists.culling_planes, candidates)
        mesh_lists.face_contacts = enlarged(mesh_lists.face_contacts, candidates)

    def launch_judge(self, schedule: Schedule, tuning: Tuning) -> None:
        flags = [self.must_count, self._wanted, self.wants_more.on_device]
        cramped_skin = 0.0 if self._lean else 0.5 * tuning.thickest_skin  # a lean list grows only when it must
        inputs = [schedule, self._contact_list, self._mesh_lists, tuning.thinnest_skin, cramped_skin, *flags]
        launching.launch(judge_fit, 1, inputs)

    def _lengths_for(self, counters: np.ndarray, margin: float) -> tuple[int, int]:
        """The entries and the candidates to allocate. Only what is too short grows."""
        entries, candidates = self.entries, self.candidates
        if counters[ENTRIES] > entries:
            entries = int((1 + margin) * counters[ENTRIES])
        if counters[CANDIDATES] > candidates:
            candidates = int((1 + 4 * margin) * counters[CANDIDATES])  # These surge as particles reach a mesh.
        return entries, candidates

    def _bytes_to_grow(self, entries: int, candidates: int) -> float:
        """The bytes needed to grow. An old array lives until the new one is filled, so each new one counts in full."""
        if entries > self._most_entries or candidates > _MOST_CANDIDATES:
            return math.inf
        for_entries = entries * entry_bytes(self._springs) if entries > self.entries else 0
        return for_entries + (candidates * CANDIDATE_BYTES if candidates > self.candidates else 0)

    def grow(self, schedule: Schedule, paused: bool) -> bool:
        """Grow as the device asked, or else by the least that ends a pause. Return whether the list grew."""
        free, counters = usable_memory(self._device), self._contact_list.counters.numpy()
        lengths = self._lengths_for(self._wanted.numpy(), 0.25)
        if self._bytes_to_grow(*lengths) > free:
            if not paused:
                return False
            lengths = self._lengths_for(counters, 0.02)
            if self._bytes_to_grow(*lengths) > free:
                raise SimulationError(
                    f"{counters[ENTRIES]:,} pairs and {counters[CANDIDATES]:,} nearby triangles do not fit "
                    f"on {self._device}, where {size(free)} is free. Use fewer particles, or a coarser mesh."
                )
        self.reserve(*lengths)
        launching.launch(end_pause, 1, [schedule], device=self._device)
        return True
