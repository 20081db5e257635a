"""The owner of the list of contacts, which rebuilds it at each sort."""

import math

import numpy as np
import warp as wp

from warp_examples.dem.contacts import room, search, stash
from warp_examples.dem.contacts.layout import Layout
from warp_examples.dem.contacts.room import LEAST_ROOM, Room
from warp_examples.dem.contacts.search import PairSearch
from warp_examples.dem.contacts.stash import END, Stash
from warp_examples.dem.contacts.sums import Effect, most_contacts
from warp_examples.dem.contacts.table import NEEDS, SECTIONS, Run, Table, threads_in_block
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.dem.walls import candidates, meshes, primitives, roster
from warp_examples.dem.walls.candidates import MeshSearch, Visitor, Visits
from warp_examples.dem.walls.courses import WallCourses
from warp_examples.dem.walls.meshes import MeshBodies
from warp_examples.dem.walls.shapes import Mesh
from warp_examples.neighbors.plan import Tuning
from warp_examples.neighbors.sizes import most_numerous
from warp_examples.neighbors.sort import Sorter, compile_sorting
from warp_examples.particles.store import ParticleStore
from warp_examples.stepping.clock import Schedule
from warp_examples.stepping.fork import Fork

# These gaps are beyond the law's reach, in radii of the smallest particle, and less than the thinnest skin.
_CLOSE_GAP = 0.04  # a pair that has just parted by more loses its springs at a sort
_SAVED_GAP = 0.02  # and one that has parted by more is never saved, so that a state does not depend on when sorts came
_MOST_MESH_THREADS = 65_536  # whole warps
_MOST_TEAMS = 4096  # two turns for each of those warps
# For each particle: a visitor, its effects and their flag, its places in two lists of rows, and two cells of the maps.
_VISITOR_BYTES = wp.types.type_size_in_bytes(Visitor) + 2 * wp.types.type_size_in_bytes(Effect) + 5 * 4
_CANDIDATES_EACH = 0.25  # the room at the start, for each particle


def _whole_warps(threads: int) -> int:
    return 32 * math.ceil(threads / 32)


class ContactList:
    """Everything that follows from where the particles are: their order, their pairs, and the walls near them."""

    def __init__(
        self,
        scene: ResolvedScene,
        particles: ParticleStore,
        schedule: Schedule,
        layout: Layout,
        walls: WallCourses,
        body_in_row: wp.array,
    ) -> None:
        self._walls, self._body_in_row, self._reach = walls, body_in_row, scene.reach
        self._particles, self._schedule, self._dt = particles, schedule, scene.dt
        device, capacity, classes = particles.device, particles.capacity, scene.size_classes
        self._fork = Fork(device)
        self._springs = len(scene.device_law.springs)
        self._spins = scene.contact.spins
        self._smallest = float(scene.kinds.radius.min())
        self._most_found = 16 * most_contacts(1.0)  # a particle finds only those of its own size, and larger ones
        self.mesh_reach, self._widest_gap = scene.mesh_reach, scene.widest_wall_gap
        # Skins are measured in this. One of many small radii would list each small particle with thousands.
        usual_radius = min(most_numerous(classes).largest, 3 * self._smallest)

        numbers = [number for number, wall in enumerate(scene.walls) if not isinstance(wall, Mesh)]
        self._primitives = wp.array(np.array(numbers, np.int32), dtype=wp.int32, device=device)
        usual_reach = self.mesh_reach + 3 * most_numerous(classes).largest
        self.meshes = MeshBodies(scene.walls, walls.steered, scene.periodic, usual_reach, 2 * capacity, device)

        tuning = Tuning()
        tuning.dt, tuning.longest_life, tuning.sort_cost = (
            scene.dt,
            layout.longest_life,
            layout.sort_cost * usual_radius,
        )
        tuning.thickest_skin = layout.thickest_skin * usual_radius
        tuning.thinnest_skin = 0.1 * usual_radius
        tuning.wall_travel = usual_radius if self.meshes.count else math.inf
        tuning.has_idle_pairs = int(layout.idle_pairs)
        self.sorter = Sorter(
            particles,
            schedule,
            classes,
            self._reach,
            tuning,
            layout.table_size,
            count_changes=scene.count_changes or layout.split,
        )

        self._slots = _whole_warps(capacity + len(self.sorter.grid.copied_row))
        self._notes = particles.spare_words()
        if layout.note_words:
            self._notes = wp.empty((layout.note_words, capacity), wp.int32, device=device)
        self.mesh_threads = min(32 * capacity, _MOST_MESH_THREADS) if device.is_cuda else 1
        self.blocks = math.ceil(capacity / layout.block_rows)
        table = self.table = Table()
        table.block_shift, table.both_sides = layout.block_rows.bit_length() - 1, int(layout.both_sides)
        table.near_rows, table.has_idle_pairs = layout.near_rows, int(layout.idle_pairs)
        table.runs = wp.zeros(self.blocks, Run, device=device)
        table.sections = wp.empty((self.blocks, SECTIONS), wp.int32, device=device)
        table.needs = wp.zeros(NEEDS, wp.int64, device=device)
        self.stash, self.visits = Stash(), Visits()
        if self._springs:
            self.stash.heads = wp.full(capacity, END, dtype=wp.int32, device=device)
            self.stash.old_rows = wp.empty(capacity, wp.int32, device=device)
        if self.meshes.count:
            self.visits.visitor_of = wp.empty(capacity, wp.int32, device=device)
            self.visits.suspects = wp.empty(capacity, wp.int32, device=device)
            self.visits.crowded = wp.empty(_MOST_TEAMS, wp.int32, device=device)
            self.visits.halves = wp.empty((capacity, 2), Effect, device=device)
            self.visits.has_half = wp.zeros(capacity, wp.int32, device=device)
            self.visits.visitors = wp.empty(capacity, Visitor, device=device)
        self.room = Room(table, self.stash, self.visits, self._springs, layout.lean, device)
        self.room.reserve(*self._starting_room(capacity, layout, bool(self.meshes.count)))

    @staticmethod
    def _starting_room(capacity: int, layout: Layout, has_meshes: bool) -> tuple[int, int]:
        """Entries and candidates."""
        room_for_candidates = max(LEAST_ROOM, int(_CANDIDATES_EACH * capacity)) if has_meshes else 0
        return max(LEAST_ROOM, int(layout.entries * capacity)), room_for_candidates

    @staticmethod
    def footprint(scene: ResolvedScene, capacity: int, layout: Layout) -> int:
        """Device memory at the start [bytes], without the triangles."""
        springs, has_meshes = len(scene.device_law.springs), scene.has_meshes
        entries, room_for_candidates = ContactList._starting_room(capacity, layout, has_meshes)
        each_block = wp.types.type_size_in_bytes(Run) + 4 * SECTIONS
        each_particle = 4 * layout.note_words
        if springs:
            each_particle += 2 * 4  # its chain's head in the stash, and its old row
        if has_meshes:
            each_particle += _VISITOR_BYTES
        return (
            entries * room.entry_bytes(springs)
            + room_for_candidates * room.CANDIDATE_BYTES
            + math.ceil(capacity / layout.block_rows) * each_block
            + capacity * each_particle
            + Sorter.footprint(capacity, scene.size_classes, layout.table_size, scene.count_changes or layout.split)
        )

    @staticmethod
    def compile(scene: ResolvedScene, device: wp.Device) -> None:
        compile_sorting(device)
        modules = [search, room]
        if scene.device_law.springs:
            modules.append(stash)
        if not all(isinstance(wall, Mesh) for wall in scene.walls):
            modules.append(primitives)
        if scene.has_meshes:
            modules += [meshes, roster]
            wp.load_module(candidates, device=device, block_dim=candidates.BLOCK if device.is_cuda else 1)
        for module in modules:
            wp.load_module(module, device=device, block_dim=threads_in_block(device))

    @property
    def threads(self) -> int:
        """For a kernel whose threads stride over each block's run."""
        return self.blocks * threads_in_block(self._particles.device)

    def take_over(self, earlier: Stash) -> None:
        """Start from the springs that an earlier list stashed."""
        if self._springs:
            self.room.reserve(earlier.nodes.size, 0)
            for name in ("heads", "nodes", "springs"):
                stashed = getattr(earlier, name)
                wp.copy(getattr(self.stash, name)[: len(stashed)], stashed)

    def launch_stash(self, to_save: bool = False) -> None:
        """Copy the springs of all live contacts to the stash."""
        if not self._springs:
            return
        particles, schedule = self._particles, self._schedule
        self.stash.heads.fill_(END)
        gap = self._reach + _SAVED_GAP * self._smallest if to_save else 0.0
        copies = [particles.current, particles.spare]
        inputs = [schedule, particles.space, self.table, self.stash, *copies, gap]
        wp.launch(stash.stash_springs, self.threads, inputs)
        if self.meshes.count:
            inputs = [schedule, self.table, self.visits, self.stash]
            wp.launch(candidates.stash_mesh_springs, particles.capacity, inputs, block_dim=candidates.BLOCK)

    def launch_survey(self) -> None:
        """Find what the sorter's plan needs. The walls must have been placed."""
        if self.meshes.count and self._walls.moving:
            wp.launch(meshes.note_fastest_mesh, 1, [self._schedule, self.meshes.on_device, self._walls.poses, self._dt])
        self.sorter.launch_survey()

    def launch_sort(self) -> None:
        """It follows the sorter's plan, and uses the list's memory."""
        self.sorter.launch_order(self.table.words, self.stash.old_rows if self._springs else None)

    def launch_fill(self) -> None:
        """List the contacts of sorted particles, and give them their springs from the stash."""
        wp.launch(room.start_counting, 1, [self.room.must_count])
        wp.capture_while(self.room.must_count, self._launch_count)
        self._launch_place()
        self._launch_restore()

    def _launch_count(self) -> None:
        """Count every block's entries, and list the triangles. It is repeated with a thinner skin until all fit."""
        self.table.sections.zero_()
        self.table.needs.zero_()
        if self.meshes.count:
            self._fork.side_by_side(self._launch_find_triangles, self._launch_count_entries)
        else:
            self._launch_count_entries()
        wp.launch(search.lay_out_runs, self.blocks, [self.table])
        self.room.launch_judge(self._schedule, self.sorter.tuning)

    def _launch_count_entries(self) -> None:
        wp.launch(search.count_pairs, self._slots, [self._pair_search()])
        wp.launch(search.list_unnoted_pairs, self._slots, [self._pair_search(), False])
        self._launch_primitives(placing=False)

    def _launch_find_triangles(self) -> None:
        near = self._mesh_search()
        wp.launch(candidates.find_suspects, self._particles.capacity, [near], block_dim=candidates.BLOCK)
        wp.launch(candidates.find_candidates, self.mesh_threads, [near, self.mesh_threads], block_dim=candidates.BLOCK)
        wp.launch(roster.list_crowded, self.mesh_threads, [self.table, self.visits, self.mesh_threads])

    def _launch_place(self) -> None:
        wp.launch(search.place_pairs, _whole_warps(self._particles.capacity), [self._pair_search()])
        wp.launch(search.list_unnoted_pairs, self._slots, [self._pair_search(), True])
        self._launch_primitives(placing=True)

    def _launch_restore(self) -> None:
        if not self._springs:
            return
        common = [self._schedule, self.table]
        wp.launch(stash.restore_springs, self.threads, [*common, self.stash, self._particles.current])
        if self.meshes.count:
            inputs = [*common, self.visits, self.stash, self._walls.poses]
            wp.launch(candidates.restore_mesh_springs, self._particles.capacity, inputs, block_dim=candidates.BLOCK)

    def _launch_primitives(self, placing: bool) -> None:
        if len(self._primitives):
            common = [self._particles.on_device, self._schedule, self.table, self._walls.poses, self._primitives]
            inputs = [*common, self._dt, self._widest_gap, self._spins, placing]
            wp.launch(primitives.find_primitives, self._particles.capacity, inputs)

    def _pair_search(self) -> PairSearch:
        pairs = PairSearch()
        pairs.rows, pairs.particles = self._particles.on_device, self._particles.current
        pairs.schedule, pairs.grid, pairs.table, pairs.notes = (
            self._schedule,
            self.sorter.grid,
            self.table,
            self._notes,
        )
        pairs.close_gap, pairs.most_found = _CLOSE_GAP * self._smallest, self._most_found
        pairs.body_in_row = self._body_in_row
        return pairs

    def _mesh_search(self) -> MeshSearch:
        near = MeshSearch()
        near.rows, near.particles = self._particles.on_device, self._particles.current
        near.schedule, near.table, near.visits = self._schedule, self.table, self.visits
        near.poses, near.meshes = self._walls.poses, self.meshes.on_device
        near.reach, near.dt = max(self.mesh_reach, self._widest_gap), self._dt
        return near
