"""Owns the contact list, and rebuilds it at each sort."""

import math
from functools import partial

import numpy as np
import warp as wp

from warp_examples.core import launching
from warp_examples.dem.data.contact_list import COUNTERS, SECTIONS, ContactList, Segment, block_threads_on
from warp_examples.dem.data.force_sums import Effect, most_contacts
from warp_examples.dem.data.history import END, HistoryTable
from warp_examples.dem.data.meshes import MeshLists, NearParticle
from warp_examples.dem.meshes import mesh_bodies, mesh_search, work_assignment
from warp_examples.dem.meshes.mesh_bodies import MeshBodies, triangle_bytes
from warp_examples.dem.meshes.mesh_search import MeshSearch
from warp_examples.dem.meshes.work_assignment import QUEUES
from warp_examples.dem.neighbors import deformed_search, history_kernels, list_memory, pair_search, segments
from warp_examples.dem.neighbors.layout import Layout
from warp_examples.dem.neighbors.list_memory import LEAST_CAPACITY, ListMemory
from warp_examples.dem.neighbors.pair_search import PairSearch
from warp_examples.dem.neighbors.parts import Parts
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.dem.walls.kinematics import WallKinematics
from warp_examples.dem.walls.relations import has_solids
from warp_examples.dem.walls.search import make_search_kernel
from warp_examples.neighbors.plan import Tuning
from warp_examples.neighbors.sizes import most_numerous
from warp_examples.neighbors.sort import Sorter
from warp_examples.particles.store import ParticleStore
from warp_examples.stepping.clock import Schedule
from warp_examples.stepping.fork import Fork

# These gaps are beyond the law's reach, in radii of the smallest particle, and less than the thinnest skin.
_CLOSE_GAP = 0.04  # A pair that has just parted by more loses its history at a sort.
_SAVED_GAP = 0.02  # A saved state omits pairs that have parted by more, so that it does not depend on the sorts.
_FEWEST_MESH_THREADS, _MOST_MESH_THREADS = 256, 65_536  # in one world
_THREADS_FOR_A_TEAM = 16  # Each warp then has two turns at most.
# For each particle: a `NearParticle`, two halves and their flag, two row indices, two cells of the clearance maps, and
# a place in each queue.
_NEAR_PARTICLE_BYTES = sum(map(wp.types.type_size_in_bytes, (NearParticle, Effect, Effect))) + 4 * (5 + QUEUES)
_CANDIDATES_EACH = 0.25  # the capacity at the start, for each particle


def _whole_warps(threads: int) -> int:
    return 32 * math.ceil(threads / 32)


def _first_capacities(capacity: int, layout: Layout, has_meshes: bool) -> tuple[int, int]:
    """The numbers of entries and of candidate triangles to allocate at the start."""
    candidates = max(LEAST_CAPACITY, int(_CANDIDATES_EACH * capacity)) if has_meshes else 0
    return max(LEAST_CAPACITY, int(layout.entries * capacity)), candidates


class ContactListBuilder:
    """Everything that follows from where the particles are: their order, their pairs, and the walls near them."""

    def __init__(
        self,
        scene: ResolvedScene,
        particles: ParticleStore,
        schedule: Schedule,
        layout: Layout,
        walls: WallKinematics,
        body_in_row: wp.array,
    ) -> None:
        self._scene, self._particles, self._schedule = scene, particles, schedule
        self._walls, self._body_in_row = walls, body_in_row
        device, capacity, classes = particles.device, particles.capacity, scene.size_classes
        self._fork, self.cpu_threads = Fork(device, layout.worlds), particles.threads
        self._springs = len(scene.device_law.springs)
        self.mesh_reach = scene.mesh_reach
        # Skins are measured in this radius. A skin of many small radii would pair each small particle with thousands.
        usual_radius = min(most_numerous(classes).largest, 3 * scene.smallest_radius)

        self._find_primitives = make_search_kernel(has_solids(scene))
        self._primitives = wp.array(np.array(list(scene.primitives), np.int32), dtype=wp.int32, device=device)
        usual_reach = self.mesh_reach + 3 * most_numerous(classes).largest
        self.meshes = MeshBodies(scene, walls.steered, usual_reach, 2 * capacity, device)

        tuning = Tuning()
        tuning.dt, tuning.max_list_age = scene.dt, layout.max_list_age
        tuning.sort_cost = layout.sort_cost * usual_radius
        tuning.thickest_skin = layout.thickest_skin * usual_radius
        tuning.thinnest_skin = 0.1 * usual_radius
        tuning.wall_travel = usual_radius if self.meshes.count else math.inf
        tuning.has_idle_pairs = int(layout.idle_pairs)
        varies = scene.count_changes or layout.on_ranks
        self.sorter = Sorter(particles, schedule, classes, scene.reach, tuning, layout.table_size, count_changes=varies)

        self._slots = _whole_warps(capacity + len(self.sorter.grid.copied_row))
        self._cache = particles.spare_words()
        if layout.cache_words:
            self._cache = wp.empty((layout.cache_words, capacity), wp.int32, device=device)
        own_threads = _whole_warps(
            max(_FEWEST_MESH_THREADS, min(_MOST_MESH_THREADS, 2 * _MOST_MESH_THREADS // layout.worlds))
        )
        self._most_teams = own_threads // _THREADS_FOR_A_TEAM
        self.mesh_tasks = min(32 * capacity, own_threads) if device.is_cuda else self.cpu_threads.tasks
        self.blocks = math.ceil(capacity / layout.block_rows)
        contact_list = self.contact_list = ContactList()
        contact_list.block_shift, contact_list.both_sides = layout.block_rows.bit_length() - 1, int(layout.both_sides)
        contact_list.near_rows, contact_list.has_idle_pairs = layout.near_rows, int(layout.idle_pairs)
        contact_list.segments = wp.zeros(self.blocks, Segment, device=device)
        contact_list.sections = wp.empty((self.blocks, SECTIONS), wp.int32, device=device)
        contact_list.counters = wp.zeros(COUNTERS, wp.int64, device=device)
        self.parts = Parts(particles, contact_list)
        self.history, self.mesh_lists = HistoryTable(), MeshLists()
        if self._springs:
            self.history.heads = wp.full(capacity, END, dtype=wp.int32, device=device)
            self.history.old_rows = wp.empty(capacity, wp.int32, device=device)
        if self.meshes.count:
            self.mesh_lists.near_particle_of = wp.empty(capacity, wp.int32, device=device)
            self.mesh_lists.rows_to_query = wp.empty(capacity, wp.int32, device=device)
            self.mesh_lists.queues = wp.empty((capacity, QUEUES), wp.int32, device=device)
            self.mesh_lists.queue_lengths = wp.zeros(QUEUES, wp.int32, device=device)
            self.mesh_lists.halves = wp.empty((capacity, 2), Effect, device=device)
            self.mesh_lists.has_half = wp.zeros(capacity, wp.int32, device=device)
            self.mesh_lists.near_particles = wp.empty(capacity, NearParticle, device=device)
        self.memory = ListMemory(contact_list, self.history, self.mesh_lists, self._springs, layout.lean)
        self.memory.reserve(*_first_capacities(capacity, layout, bool(self.meshes.count)))

    @staticmethod
    def footprint(scene: ResolvedScene, capacity: int, layout: Layout) -> int:
        """Device memory at the start [bytes]."""
        springs, has_meshes = len(scene.device_law.springs), bool(scene.meshes)
        entries, candidates = _first_capacities(capacity, layout, has_meshes)
        each_block = wp.types.type_size_in_bytes(Segment) + 4 * SECTIONS
        each_particle = 4 * layout.cache_words
        if springs:
            each_particle += 2 * 4  # its chain's head in the history table, and its old row
        if has_meshes:
            each_particle += _NEAR_PARTICLE_BYTES
        return (
            entries * list_memory.entry_bytes(springs)
            + candidates * list_memory.CANDIDATE_BYTES
            + triangle_bytes(scene)
            + math.ceil(capacity / layout.block_rows) * each_block
            + capacity * each_particle
            + Sorter.footprint(capacity, scene.size_classes, layout.table_size, scene.count_changes or layout.on_ranks)
        )

    @property
    def tasks(self) -> int:
        """The size of a launch whose threads stride over each block's segment."""
        return self.blocks * block_threads_on(self._particles.device)

    def take_over(self, earlier: HistoryTable) -> None:
        """Start from the history table of an earlier list."""
        if self._springs:
            self.memory.reserve(earlier.nodes.size, 0)
            for name in ("heads", "nodes", "springs"):
                saved = getattr(earlier, name)
                wp.copy(getattr(self.history, name)[: len(saved)], saved)

    def launch_save_history(self, to_save: bool = False) -> None:
        """Copy every contact's history to the history table. `to_save` means that the copy is for a saved state."""
        if not self._springs:
            return
        particles, schedule = self._particles, self._schedule
        launching.fill(self.history.heads, END)
        gap = self._scene.reach + _SAVED_GAP * self._scene.smallest_radius if to_save else 0.0
        copies = [particles.current, particles.spare]
        inputs = [schedule, particles.on_device, self.contact_list, self.history, *copies, gap]
        self.parts.launch(history_kernels.save_pair_history, self.tasks, inputs)
        if self.meshes.count:
            inputs = [schedule, self.contact_list, self.mesh_lists, self.history]
            launching.launch(mesh_search.save_mesh_history, particles.capacity, inputs, block_dim=mesh_search.BLOCK)

    def launch_find_extremes(self) -> None:
        """Find what the sorter's plan needs. The walls must have been placed."""
        if self.meshes.count and self._walls.moving:
            inputs = [self._schedule, self.meshes.on_device, self._walls.poses, self._scene.dt]
            launching.launch(mesh_bodies.note_fastest_mesh, 1, inputs)
        self.sorter.launch_find_extremes()

    def launch_sort(self) -> None:
        """Sort the particles by the sorter's plan. The list's words serve as scratch memory."""
        self.sorter.launch_order(self.contact_list.words, self.history.old_rows if self._springs else None)

    def launch_fill(self) -> None:
        """List the contacts of sorted particles, and give them their history from the history table."""
        self.parts.launch_divide()
        launching.launch(list_memory.start_counting, 1, [self.memory.must_count])
        launching.repeat_while(self.memory.must_count, self._launch_count)
        self._fork.side_by_side(partial(self._launch_find_primitives, placing=True), self._launch_place_pairs)
        if self._springs:
            self._launch_restore()

    def _launch_count(self) -> None:
        """Count every block's entries, and list the triangles. This is repeated with thinner skins until all fit."""
        launching.launch(list_memory.clear_counts, self.blocks, [self.contact_list])
        self._fork.side_by_side(self._launch_count_walls, self._launch_count_pairs)
        launching.launch(segments.lay_out_segments, self.blocks, [self.contact_list])
        self.memory.launch_judge(self._schedule, self.sorter.tuning)

    def _launch_count_pairs(self) -> None:
        count_pairs = deformed_search.count_pairs if self._scene.cell_motion else pair_search.count_pairs
        self.cpu_threads.launch(count_pairs, self._slots, [self._pair_search()])
        self.cpu_threads.launch(pair_search.list_uncached_pairs, self._slots, [self._pair_search(), False])

    def _launch_place_pairs(self) -> None:
        self.cpu_threads.launch(pair_search.place_pairs, _whole_warps(self._particles.capacity), [self._pair_search()])
        self.cpu_threads.launch(pair_search.list_uncached_pairs, self._slots, [self._pair_search(), True])

    def _launch_count_walls(self) -> None:
        if self.meshes.count:
            self._launch_find_triangles()
        self._launch_find_primitives(placing=False)

    def _launch_find_triangles(self) -> None:
        scene, tasks, search = self._scene, self.mesh_tasks, MeshSearch()
        search.common, search.particles = self._particles.on_device, self._particles.current
        search.schedule, search.contact_list, search.mesh_lists = self._schedule, self.contact_list, self.mesh_lists
        search.poses, search.meshes = self._walls.poses, self.meshes.on_device
        search.reach, search.dt = max(scene.mesh_reach, scene.widest_wall_gap), scene.dt
        self.cpu_threads.launch(
            mesh_search.find_rows_to_query, self._particles.capacity, [search], block_dim=mesh_search.BLOCK
        )
        self.cpu_threads.launch(mesh_search.find_candidates, tasks, [search, tasks], block_dim=mesh_search.BLOCK)
        self.launch_fill_queues()

    def launch_fill_queues(self) -> None:
        """Queue the particles near meshes by the effort that they last took."""
        tasks = self.mesh_tasks
        launching.fill(self.mesh_lists.queue_lengths, 0)
        launching.launch(
            work_assignment.fill_queues, tasks, [self.contact_list, self.mesh_lists, self._most_teams, tasks]
        )

    def _launch_restore(self) -> None:
        common = [self._schedule, self.contact_list]
        inputs = [*common, self.history, self._particles.current]
        self.parts.launch(history_kernels.restore_pair_history, self.tasks, inputs)
        if self.meshes.count:
            inputs = [*common, self.mesh_lists, self.history, self._walls.poses]
            launching.launch(
                mesh_search.restore_mesh_history, self._particles.capacity, inputs, block_dim=mesh_search.BLOCK
            )

    def _launch_find_primitives(self, placing: bool) -> None:
        """Count the entries of primitive walls, or with `placing` write them."""
        if len(self._primitives):
            common = [self._particles.on_device, self._schedule, self.contact_list, self._walls.poses, self._primitives]
            inputs = [*common, self._scene.dt, self._scene.widest_wall_gap, self._scene.contact.spins, placing]
            self.cpu_threads.launch(self._find_primitives, self._particles.capacity, inputs)

    def _pair_search(self) -> PairSearch:
        pairs = PairSearch()
        pairs.common, pairs.particles = self._particles.on_device, self._particles.current
        pairs.schedule, pairs.grid, pairs.contact_list = self._schedule, self.sorter.grid, self.contact_list
        pairs.cache, pairs.body_in_row = self._cache, self._body_in_row
        pairs.close_gap = _CLOSE_GAP * self._scene.smallest_radius
        pairs.most_found = 16 * most_contacts(1.0)  # A particle finds only partners of its own size or larger.
        return pairs
