"""A DEM run's device data, and how it grows. `launch_order.py` has the launches of a frame.

Each MPI rank has a `RankEngine` (`mpi/engine.py`), which replaces the last three methods, and extends `_reallocate`.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import warp as wp

from warp_examples.core.structs import EmptyStruct
from warp_examples.core.turns import using
from warp_examples.dem.cell.deforming_cell import DeformingCell
from warp_examples.dem.data.body_store import BodyStore
from warp_examples.dem.data.cell_stress import STRESS_SUMS
from warp_examples.dem.data.checkpoint import Checkpoint
from warp_examples.dem.data.damping_groups import make_groups
from warp_examples.dem.data.force_sums import make_sums
from warp_examples.dem.data.model import Model
from warp_examples.dem.data.observations import Observations
from warp_examples.dem.data.overlaps import make_largest_overlap
from warp_examples.dem.data.particle_attributes import ParticleAttributes
from warp_examples.dem.data.poses import SERVO_STEPS
from warp_examples.dem.engine import plans
from warp_examples.dem.engine.bond_counts import BondCounts
from warp_examples.dem.engine.faults import describe_fault
from warp_examples.dem.engine.first_particles import upload_spheres
from warp_examples.dem.engine.flow_totals import FlowTotals
from warp_examples.dem.engine.launch_order import LaunchOrder
from warp_examples.dem.engine.memory import MemoryBudget
from warp_examples.dem.engine.solid_fractions import SolidFractions
from warp_examples.dem.engine.stepper import LawArguments, Stepper
from warp_examples.dem.engine.unattended import Unattended
from warp_examples.dem.insertion.sources_and_sinks import SourcesAndSinks
from warp_examples.dem.neighbors.builder import ContactListBuilder
from warp_examples.dem.neighbors.layout import Layout
from warp_examples.dem.neighbors.saved_history import upload_contacts
from warp_examples.dem.scene.spheres import Packing
from warp_examples.dem.step.servo_forecast import ServoForecast
from warp_examples.dem.walls.control import make_shown_arrays
from warp_examples.dem.walls.kinematics import WallKinematics
from warp_examples.dem.walls.load_totals import WallLoadTotals
from warp_examples.dem.walls.relations import make_relations
from warp_examples.errors import InputError
from warp_examples.neighbors.sort import copied_anchors
from warp_examples.particles import lattice
from warp_examples.particles.columns import SOLID_FRACTION
from warp_examples.particles.store import ParticleStore
from warp_examples.stepping.clock import NEVER
from warp_examples.stepping.fork import Fork
from warp_examples.stepping.loop import StepLoop


class Engine(LaunchOrder):
    """Owns the parts of a run. Its device must be Warp's current one for the constructor and `launch_` methods."""

    def __init__(self, budget: MemoryBudget, checkpoint: Checkpoint) -> None:
        scene, device, ranks = self.scene, self.device, self.ranks = budget.scene, budget.device, budget.ranks
        self._budget, self.checkpoint = budget, checkpoint
        self.law, self.gravity = scene.device_law, checkpoint.gravity
        self._gravity_may_change = self.gravity != scene.gravity
        self.control = None
        self.make_shown_arrays: Callable[[], dict[str, wp.array]] = partial(make_shown_arrays, len(scene.walls))
        """Makes the walls' `arrays`. `Worlds` replaces this, to give each world its row of arrays that all share."""

        capacity, self.layout = budget.at_start()
        space, extra_anchors = plans.space(scene), self._extra_anchors(capacity)
        on_ranks, limit = ranks.size > 1, budget.thread_limit
        self.particles = ParticleStore(capacity, scene.columns, space, device, extra_anchors, on_ranks, limit)
        self.loop = self._make_loop()
        self.unattended = Unattended(scene, self.loop.schedule, checkpoint.steps)
        self.loop.schedule.longest_relative_move = scene.smallest_radius
        self.cell = DeformingCell(scene, checkpoint, self.particles, self.loop) if scene.cell_motion else None
        self.overlaps = make_largest_overlap(scene.overlap_limit, checkpoint.largest_overlap, device)
        self.attributes = ParticleAttributes(scene, checkpoint, self.particles)
        self.bodies = BodyStore(scene, self.particles)
        self.bonds = BondCounts(scene, checkpoint, device, ranks) if scene.bonds else None
        self.flows = FlowTotals(scene, checkpoint, device, ranks) if self.law.exchange else None
        most_threads = limit if scene.count_changes or on_ranks else self.particles.threads.count
        self.wall_loads = WallLoadTotals(scene, checkpoint, self.loop.schedule, ranks, most_threads, budget.worlds)
        self.walls = WallKinematics(scene, checkpoint, self.loop, self.wall_loads.on_device, space.datum, ranks)
        self.insertion = SourcesAndSinks(scene, checkpoint, self.loop, device, ranks) if scene.count_changes else None
        constants = plans.constants(scene.at_step(self.steps), device)
        bonds = self.bonds.on_device if self.bonds else EmptyStruct()
        self._laws = LawArguments(*constants, bonds, plans.force_parameters(scene, device))
        self._fork = Fork(device, budget.worlds)
        self._make_list_and_model()
        self._start()
        if self.solid_fractions:
            self.loop.end_batches_every(SERVO_STEPS)
            if SOLID_FRACTION.name not in checkpoint.arrays:
                self.solid_fractions.launch(self.model)

    @property
    def steps(self) -> int:
        """The steps that have been submitted since the original start."""
        return self.unattended.steps

    @property
    def graph_version(self) -> int:
        """This number rises whenever captured graphs go out of date, as when an array is reallocated."""
        return self.unattended.graph_version

    # Setting up

    def _extra_anchors(self, capacity: int) -> int:
        return copied_anchors(capacity, self.scene.size_classes, self.scene.count_changes or self.layout.on_ranks)

    def _make_list_and_model(self) -> None:
        """Allocate the contact list for the present capacity, and fill the `Model` struct that the kernels read."""
        scene, particles, kinds = self.scene, self.particles, self.scene.kinds
        contacts = self.contacts = ContactListBuilder(
            scene, particles, self.loop.schedule, self.layout, self.walls, self.bodies.body_in_row
        )
        model = self.model = Model()
        model.common, model.schedule = particles.on_device, self.loop.schedule
        model.contact_list, model.mesh_lists = contacts.contact_list, contacts.mesh_lists
        model.poses, model.meshes = self.walls.poses, contacts.meshes.on_device
        resolution, crowding = scene.contact.force_resolution, plans.crowding(scene)
        sizes = particles.capacity, STRESS_SUMS if self.cell else 0
        model.sums = make_sums(kinds.radius, scene.full_forces(), resolution, crowding, *sizes, self.device)
        if self.cell:
            model.cell_stress = self.cell.on_device.readings
        model.observations, model.overlaps = Observations(), self.overlaps
        model.gravity, model.scene_gravity = wp.array([self.gravity], dtype=wp.vec3), wp.vec3(*scene.gravity)
        model.dt, model.reach = scene.dt, scene.reach
        model.mesh_reach, model.inverse_mass = contacts.mesh_reach, 1 / float(kinds.mass[0])
        model.proxy_radius, model.radius_cubed_over_mass = scene.proxy_radius, (kinds.radius**3 / kinds.mass).max()
        if scene.has_damping_groups:
            model.groups = make_groups(scene, particles.capacity, contacts.blocks, self.bodies)
        model.materials, model.only_material = self.attributes.materials, kinds.materials[0]
        model.attributes = self.attributes.by_id
        if self.flows:
            model.flows = self.flows.for_capacity(particles.capacity)
        self.walls.launch_forecast = ServoForecast(self.law, model, self._laws.walls, particles).launch
        if self.insertion:
            self.insertion.attach(model, particles, self.attributes, self.bodies)
        if self.bonds:
            self.bonds.on_device.attributes = self.attributes.by_id
        parts = scene, self.checkpoint, particles, self.bodies.on_device, self.ranks
        self.solid_fractions = SolidFractions(*parts) if scene.reads_solid_fraction else None
        self.allow_for_changes()

    def allow_for_changes(self) -> None:
        """Choose the kernel variant again, since a program may have steered a wall or changed gravity."""
        steered = self.walls.has_tilted
        variant = plans.variant(self.scene, self.device, self.layout.on_ranks, steered, self._gravity_may_change)
        forces, free_walls = self.scene.device_forces, self.walls.bodies if self.ranks.size == 1 else None
        parts = self.model, self.contacts, self.bodies, free_walls
        self.stepper = Stepper(variant, *parts, forces, self._laws, self._fork)
        self.model.relations = make_relations(self.scene, steered, self.device)
        capacity, max_list_age = self.particles.capacity, self.layout.max_list_age
        self.model.loads = self.wall_loads.allow_for(capacity, max_list_age, self.walls.have_extras)
        self.unattended.outdate_graphs()

    def allow_new_gravity(self) -> None:
        if not self._gravity_may_change:
            self._gravity_may_change = True
            self.allow_for_changes()

    def take_constants_of(self, steps: int) -> None:
        """Give the kernels the law's constants as the scene's changes leave them at a step. The device must be idle."""
        pairs, walls = plans.constants(self.scene.at_step(steps), self.device)
        self._laws = self._laws._replace(pairs=pairs, walls=walls)
        if self.walls.bodies:
            self.walls.bodies.take_constants(self.scene.at_step(steps))
        self.walls.launch_forecast = ServoForecast(self.law, self.model, walls, self.particles).launch
        self.allow_for_changes()

    def reserve_list(self, entries: int, candidates: int = 0) -> None:
        if entries > self.contacts.memory.entries or candidates > self.contacts.memory.candidates:
            self.contacts.memory.reserve(entries, candidates)
            self._follow_list()

    def _follow_list(self) -> None:
        """Copy the list's new arrays to the model, since a Warp struct holds copies of its nested structs."""
        self.model.contact_list, self.model.mesh_lists = self.contacts.contact_list, self.contacts.mesh_lists
        self.unattended.outdate_graphs()

    # Growing memory, and waiting for the device. A list that overflows pauses the run until the host enlarges it.

    def catch_up(self) -> None:
        """Wait for the device. If the list has asked for memory, enlarge it and take the steps missed meanwhile."""
        wp.synchronize_device(self.device)
        refusal = self.unattended.take_refusal() if self.unattended.has_refused else None
        while self.contacts.memory.wants_more.raised:
            with using(self.device):
                self._grow_list()
                wp.synchronize_device()
        if refusal:
            with using(self.device):
                if self.control:
                    self.control.launch_show()
            raise refusal

    def grow_list_if_full(self) -> None:
        """Call `catch_up` if the device has asked for memory or refused a call, and otherwise do not wait."""
        if self.contacts.memory.wants_more.raised or self.unattended.has_refused:
            self.catch_up()

    def _grow_list(self) -> None:
        schedule, memory = self.loop.schedule, self.contacts.memory
        paused = bool(schedule.clock.numpy()[0]["paused"])
        # A program's own graph holds the old arrays, so a thinner skin has to do for as long as it can.
        if (paused or not self.unattended.is_captured) and memory.grow(schedule, paused):
            self._follow_list()
        memory.wants_more.lower()
        if paused:
            self.loop.launch_sort(self.contacts.launch_fill)
            if schedule.clock.numpy()[0]["steps_done"] < self.steps:
                self._launch_missed_steps()

    def _launch_missed_steps(self) -> None:
        """Take the steps that were submitted during a pause. Another pause, or a fault, cuts this short."""
        self.launch_frame(starts_frame=False)
        self.loop.end_frames_at(self.steps)
        while (clock := self.loop.schedule.clock.numpy()[0])["frame_end"] < self.steps and not clock["was_halted"]:
            self.launch_frame()
        self.loop.end_frames_at(NEVER)

    def check(self, wait: bool = False) -> None:
        """Raise if the device has reported a fault, and warn of sources that have fallen behind."""
        self.loop.check(wait, partial(describe_fault, self.scene, self.attributes.name_of))
        if self.insertion:
            self.insertion.warn_of_shortfalls()

    def finish(self) -> None:
        """Wait until every submitted step has been taken, and raise if one went wrong."""
        with self.ranks.together():
            self.recount()
            self.check(wait=True)

    def recount(self) -> int:
        """Call `catch_up`, and return the number of live particles."""
        self.catch_up()
        if self.insertion and (self.unattended.is_counted_on_device or self.insertion.counted_at != self.steps):
            self.particles.count = int(self.particles.on_device.live.numpy()[0])
            self.insertion.recount(self.steps)
        return self.particles.count

    def reserve_rows_until(self, steps: int) -> None:
        """Grow the capacity to hold all that the sources can add by this step. Wait only if it may be too small."""
        insertion, particles = self.insertion, self.particles
        if insertion is None or particles.count + insertion.most_added(steps) <= particles.capacity:
            return
        needed = self.recount() + insertion.most_added(steps)
        if needed > particles.capacity:
            self.check(wait=True)
            with using(self.device):
                self.rebuild(self._budget.grown(needed, particles.capacity, self.layout))

    def _reallocate(self, capacity: int, layout: Layout) -> None:
        """Reallocate for this capacity and layout. The new list is empty, and the history table is kept."""
        history = self.contacts.history
        del self.contacts, self.model, self.stepper
        self.layout = layout
        if capacity > self.particles.capacity:
            self.particles.grow(capacity, self._extra_anchors(capacity))
            self.attributes.follow_capacity()
            self.bodies.follow_capacity()
        self._make_list_and_model()
        self.contacts.take_over(history)
        self.model.contact_list = self.contacts.contact_list

    def _rebuild_from_saved_history(self) -> None:
        self.launch_rebuild_from_saved_history()
        self.catch_up()

    @contextmanager
    def trying_positions(self) -> Iterator[None]:
        """Enclose one move and its `rebuild`. An `InputError` inside restores the particles and contact history."""
        self.finish()
        arrays = [self.particles.current.records, self.particles.on_device.anchor, self.overlaps.deepest]
        copies = [wp.clone(array) for array in arrays]
        try:
            yield
        except InputError:
            for array, copy in zip(arrays, copies, strict=True):
                wp.copy(array, copy)
            self.loop.launch_forget_fault()
            self._rebuild_from_saved_history()  # The history table is still indexed by the restored rows.
            raise

    @property
    def _has_saved_contacts(self) -> bool:
        return bool(self.law.springs) and "contact_key" in self.checkpoint.arrays

    # `RankEngine` overrides the three methods below.

    def _make_loop(self) -> StepLoop:
        steps_per_frame, long_batches = self.scene.steps_per_frame, plans.sorts_seldom(self.scene)
        return StepLoop(
            self.particles, steps_per_frame, self.checkpoint.steps, sort_every_frame=False, long_batches=long_batches
        )

    def _start(self) -> None:
        """Put the scene's particles on the device, and make the first contact list."""
        given, saved = self.scene.particles, self.checkpoint.arrays
        if isinstance(given, Packing):
            lattice.place(given.lattice, self.particles, given.one_radius, 1 / given.one_mass)
            self.attributes.upload()
        elif given is not None:
            upload_spheres(self.particles, given, self.checkpoint, slice(None))
            self.attributes.upload()
            if self._has_saved_contacts:
                self.reserve_list(len(saved["contact_key"]))
                upload_contacts(self.contacts.history, self.law.springs, saved, given.radius)
        self.bodies.upload(self.scene.grouping)
        self._rebuild_from_saved_history()
        self.recount()

    def rebuild(self, size: tuple[int, Layout] | None = None) -> None:
        """Rebuild the contact list now, as after a program has moved particles or walls. No contact loses its history.

        With a `size`, which is a capacity and a layout, the list and the mesh bodies are reallocated first.
        """
        self.catch_up()
        self.launch_save_history()
        if size:
            self._reallocate(*size)
        self._rebuild_from_saved_history()
