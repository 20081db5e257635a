"""What a DEM run keeps on its device, and the launches that move it on. To follow a step, start at `launch_frame`."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import warp as wp

from warp_examples.core.memory import MAX_PARTICLES, require_memory
from warp_examples.core.structs import Nothing
from warp_examples.dem.data.body_store import BodyStore
from warp_examples.dem.data.damping_groups import make_groups
from warp_examples.dem.data.force_sums import make_sums
from warp_examples.dem.data.model import Model
from warp_examples.dem.data.observations import Observations
from warp_examples.dem.data.overlaps import make_largest_overlap
from warp_examples.dem.data.particle_attributes import ParticleAttributes
from warp_examples.dem.engine import plans
from warp_examples.dem.engine.bond_counts import BondCounts
from warp_examples.dem.engine.faults import describe_fault
from warp_examples.dem.insertion.sources_and_sinks import SourcesAndSinks
from warp_examples.dem.laws.custom.forces import force_parameters
from warp_examples.dem.meshes import mesh_search, proximity
from warp_examples.dem.neighbors import activation
from warp_examples.dem.neighbors.builder import ContactListBuilder
from warp_examples.dem.neighbors.layout import Layout
from warp_examples.dem.neighbors.saved_history import upload_contacts
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.dem.scene.spheres import Packing, Spheres
from warp_examples.dem.step import group_sums
from warp_examples.dem.step.clump_motion import make_body_kernel
from warp_examples.dem.step.kernel import make_step_kernel
from warp_examples.dem.step.servo_forecast import ServoForecast
from warp_examples.dem.walls.kinematics import WallKinematics
from warp_examples.dem.walls.load_totals import WallLoadTotals
from warp_examples.dem.walls.relations import make_relations
from warp_examples.domain.ranks import Ranks
from warp_examples.errors import InputError, SimulationError
from warp_examples.neighbors.sort import copied_anchors
from warp_examples.particles import lattice
from warp_examples.particles.columns import INVERSE_MASS, RADIUS, SPIN, VELOCITY, Particles
from warp_examples.particles.store import ParticleStore
from warp_examples.stepping.clock import NEVER
from warp_examples.stepping.fork import Fork
from warp_examples.stepping.loop import StepLoop

_LEAST_CAPACITY = 512  # of a scene with sources
_GROWTH = 1.4
_LEAST_GROWTH = 1.02  # where the device has no room for more


class Engine:
    """Make it, and call its `launch_` methods, with its device as Warp's current one."""

    _is_split = False

    def __init__(self, scene: ResolvedScene, device: wp.Device, lean: bool | None, reserve: int, ranks: Ranks) -> None:
        self.ranks = ranks
        self.scene, self.device, self._lean, self._reserve = scene, device, lean, reserve
        self.dt = scene.dt
        self.steps = scene.resumption.steps if scene.resumption else 0
        """Those submitted since the original start."""
        self.revision = 0
        """It rises whenever graphs that were captured earlier become wrong."""
        self.law, self._has_groups = scene.device_law, scene.has_groups
        self.gravity = scene.present_gravity
        self.largest_radius = float(scene.kinds.radius.max())
        self._fork = Fork(device)

        capacity, free = self._first_capacity(), ranks.usable_memory(device)
        self.layout = plans.fitting_layout(scene, capacity, device, lean, reserve, free, self._is_split)
        require_memory(capacity, lambda rows: plans.footprint(scene, rows, self.layout) + reserve * rows, device, free)
        columns, space = plans.columns(scene), plans.space(scene)
        self.particles = ParticleStore(capacity, columns, space, device, self._extra_anchors(capacity), self._is_split)
        self.loop = self._make_loop()
        self.loop.schedule.longest_relative_step = float(scene.kinds.radius.min())
        earlier_overlap = scene.resumption.largest_overlap if scene.resumption else 0.0
        self.overlaps = make_largest_overlap(scene.overlap_limit, earlier_overlap, device)
        self.attributes = ParticleAttributes(scene, self.particles)
        self.bodies = BodyStore(scene, self.particles)
        self.bonds = BondCounts(scene, device, ranks) if scene.bonds else None
        self._forces, self._force_parameters = scene.device_forces, force_parameters(scene.forces, device)
        self.wall_loads = WallLoadTotals(scene, self.loop.schedule, ranks)
        self.walls = WallKinematics(scene, self.loop, self.wall_loads.on_device, self._is_split)
        self.insertion = SourcesAndSinks(scene, self.loop, device, ranks) if scene.count_changes else None
        self._constants, self._wall_constants = plans.constants(scene, self.law, device)
        self._make_list_and_model()
        self._start()

    # A frame, and its steps

    def launch_frame(self, is_new: bool = True) -> None:
        """The loop places the walls before each batch of steps, and rebuilds the list whenever it is stale."""
        if is_new:
            self.wall_loads.launch_frame_start()
        self.loop.launch_frame(self._launch_step, self._launch_rebuild, self.walls.launch_placing, is_new)

    def _launch_rebuild(self) -> None:
        self._launch_changes()
        self.wall_loads.launch_merge()
        self.contacts.launch_save_history()
        self._launch_list()

    def _launch_first_list(self) -> None:
        """As a rebuild, but the springs are in the stash already."""
        self._launch_changes()
        self._launch_list()

    def _launch_changes(self) -> None:
        """Begin the walls' stages that are due, and remove and add the particles that are."""
        self.walls.launch_placing(with_stages=True)
        if self.insertion:
            self.insertion.launch()

    def _launch_list(self) -> None:
        self.contacts.launch_survey()
        self.contacts.sorter.launch_plan()
        self._launch_planned_list()

    def _launch_planned_list(self) -> None:
        self.contacts.launch_sort()
        self.attributes.launch_after_sort()
        self.bodies.launch_after_sort()
        self.contacts.launch_fill()
        if self.walls.may_return:
            common = [self.loop.schedule, self.particles.on_device, self.particles.current, self.walls.poses]
            least_radii = (1.0 if self.law.spins else 0.0) - self.scene.overlap_limit
            wp.launch(proximity.refuse_returns, self.particles.capacity, [*common, self.model.meshes, least_radii])

    def _launch_step(
        self, k: int, source: Particles, target: Particles, observing: bool = False, may_activate: bool = True
    ) -> None:
        """Step `k` of a batch, from one copy of the particles into the other."""
        model, contacts = self.model, self.contacts

        def activate() -> None:
            # Every batch starts at step 0, so idle pairs are looked at within `STEPS_BETWEEN` steps.
            if self.layout.idle_pairs and may_activate and k % activation.STEPS_BETWEEN == 0:
                wp.launch(activation.activate_pairs, contacts.threads, [model, k, source, observing])

        def pairs_and_primitives() -> None:
            if not self._has_groups:
                activate()
            self._launch_step_kernel(k, source, target, observing)

        def meshes(summing_groups: bool = False) -> None:
            inputs = [model, self._wall_constants, k, source, target, contacts.mesh_threads, observing, summing_groups]
            wp.launch(plans.mesh_kernel(self._variant), contacts.mesh_threads, inputs, block_dim=mesh_search.BLOCK)

        def sum_groups() -> None:
            kernel = group_sums.make_summing_kernel(self.law.stiffens)
            wp.launch(kernel, contacts.threads, [model, k, source, observing])

        if self._has_groups:
            activate()
            wp.launch(group_sums.clear_groups, len(model.groups.keys), [model, k, observing])
            if contacts.meshes.count and self.bodies.is_used:
                self._fork.side_by_side(partial(meshes, summing_groups=True), sum_groups)
            else:
                sum_groups()
        if contacts.meshes.count:
            # The meshes' kernel has few threads, and each takes long. Alone, it would leave a GPU nearly idle.
            self._fork.side_by_side(meshes, pairs_and_primitives)
        else:
            pairs_and_primitives()
        if self.bodies.is_used:
            inputs = [model, self.bodies.on_device, self._force_parameters, k, source, target, observing]
            wp.launch(make_body_kernel(self._forces, self._variant.has_sinks), self.particles.capacity, inputs)

    def _launch_step_kernel(self, k: int, source: Particles, target: Particles, observing: bool = False) -> None:
        kernel = make_step_kernel(self._variant.observer if observing else self._variant)
        bonding = self.bonds.on_device if self.bonds else Nothing()
        forces = Nothing() if self.bodies.is_used else self._force_parameters
        laws = [self._constants, self._wall_constants, bonding, forces]
        wp.launch(kernel, self.contacts.threads, [self.model, *laws, k, source, target])

    def launch_observe(self) -> None:
        """Measure every particle at the whole step, into the spare copy, and the walls' present loads."""
        self.wall_loads.launch_clear_present()
        if self.bonds:
            self.bonds.launch_clear_present()
        self.walls.launch_placing()
        self._launch_step(0, self.particles.current, self.particles.spare, observing=True)

    # Setting up

    def _first_capacity(self) -> int:
        return max(self.scene.count, _LEAST_CAPACITY if self.scene.sources else 1)

    def _extra_anchors(self, capacity: int) -> int:
        return copied_anchors(capacity, self.scene.size_classes, self.scene.count_changes or self._is_split)

    def _make_loop(self) -> StepLoop:
        steps_per_frame, long_batches = self.scene.steps_per_frame, plans.sorts_seldom(self.scene)
        return StepLoop(self.particles, steps_per_frame, self.steps, sort_every_frame=False, long_batches=long_batches)

    def _make_list_and_model(self) -> None:
        scene, particles, kinds = self.scene, self.particles, self.scene.kinds
        contacts = self.contacts = ContactListBuilder(
            scene, particles, self.loop.schedule, self.layout, self.walls, self.bodies.body_in_row
        )
        model = self.model = Model()
        model.rows, model.schedule = particles.on_device, self.loop.schedule
        model.contact_list, model.mesh_lists = contacts.contact_list, contacts.mesh_lists
        model.poses, model.meshes = self.walls.poses, contacts.meshes.on_device
        resolution = scene.contact.force_resolution
        model.sums = make_sums(
            kinds.radius, scene.full_forces(), resolution, plans.crowding(scene), particles.capacity, self.device
        )
        model.observations, model.overlaps = Observations(), self.overlaps
        model.gravity, model.scene_gravity = wp.array([self.gravity], dtype=wp.vec3), wp.vec3(*scene.gravity)
        model.dt, model.reach = self.dt, scene.reach
        model.mesh_reach, model.inverse_mass = contacts.mesh_reach, 1 / float(kinds.mass[0])
        model.proxy_radius = scene.proxy_radius
        if scene.has_groups:
            model.groups = make_groups(
                particles.capacity,
                contacts.blocks,
                self.bodies.body_in_row,
                self.bodies.on_device.row_of,
                self.largest_radius,
            )
        model.materials = self.attributes.materials
        self.walls.forecast = ServoForecast(self.law, model, self._wall_constants, particles)
        if self.insertion:
            self.insertion.attach(model, particles, self.attributes, self.bodies)
        if self.bonds:
            self.bonds.on_device.attributes = self.attributes.by_id
        self.allow_for_changes()

    def allow_for_changes(self) -> None:
        """Choose kernels that look at all that the walls may now do, and at a gravity that a program has changed."""
        is_steered, has_new_gravity = bool(self.walls.steered), self.gravity != self.scene.gravity
        self._variant = plans.variant(self.scene, self.device, self._is_split, is_steered, has_new_gravity)
        self.model.relations = make_relations(self.scene, is_steered, self.device)
        self.model.loads = self.wall_loads.allow_for(
            self.particles.capacity, self.layout.longest_life, self.walls.have_extras
        )
        self.revision += 1

    def _start(self) -> None:
        given, saved = self.scene.particles, self.scene.saved_contacts
        if isinstance(given, Packing):
            lattice.place(given.lattice, self.particles, given.one_radius, 1 / given.one_mass)
            self.attributes.upload()
        elif given is not None:
            self._upload(given, slice(None))
            if saved is not None:
                self._reserve_entries(len(saved["contact_key"]))
                upload_contacts(self.contacts.history, self.law.springs, saved, given.radius)
        self.bodies.upload(given.grouping if isinstance(given, Spheres) else None)
        self.loop.launch_sort(self._launch_first_list)
        self.recount()

    def _upload(self, given: Spheres, chosen: np.ndarray | slice) -> None:
        resumed = self.scene.resumption
        velocity, spin = (resumed.velocity, resumed.spin) if resumed else (given.velocity, given.spin)
        values = {VELOCITY: velocity, RADIUS: given.radius, SPIN: spin, INVERSE_MASS: ~given.frozen / given.mass}
        if given.grouping:  # contacts see the mass of a whole clump
            values[INVERSE_MASS] = given.grouping.for_each_sphere(given.grouping.inverse_mass)
        self.particles.upload(given.position[chosen], {column: rows[chosen] for column, rows in values.items()})
        self.attributes.upload(chosen)

    def _reserve_entries(self, entries: int) -> None:
        if entries > self.contacts.memory.entries:
            self.contacts.memory.reserve(entries, 0)
            self.model.contact_list = self.contacts.contact_list  # a struct holds a copy of those inside it
            self.revision += 1

    # Keeping everything in memory. All of these wait for the device.

    def catch_up(self) -> None:
        """If the list has outgrown its memory, give it more, and take any steps that are owed."""
        wp.synchronize_device(self.device)
        while self.contacts.memory.wants_more.raised:
            with wp.ScopedDevice(self.device):
                self._grow_list()
                wp.synchronize_device()

    def catch_up_if_asked(self) -> None:
        """It waits only if the device has asked for memory."""
        if self.contacts.memory.wants_more.raised:
            self.catch_up()

    def _grow_list(self) -> None:
        schedule, memory = self.loop.schedule, self.contacts.memory
        paused = bool(schedule.clock.numpy()[0]["paused"])
        if memory.grow(schedule, paused):
            self.model.contact_list, self.model.mesh_lists = self.contacts.contact_list, self.contacts.mesh_lists
            self.revision += 1
        memory.wants_more.lower()
        if paused:
            self.loop.launch_sort(self.contacts.launch_fill)
            self._launch_missed_steps()

    def _launch_missed_steps(self) -> None:
        """Those that were launched during a pause. Another pause, or a fault, cuts this short."""
        schedule = self.loop.schedule
        self.launch_frame(is_new=False)
        self.loop.end_frames_at(self.steps)
        while (clock := schedule.clock.numpy()[0])["steps_due"] < self.steps and not clock["was_halted"]:
            self.launch_frame()
        self.loop.end_frames_at(NEVER)

    def check(self, wait: bool = False) -> None:
        self.loop.check(wait, partial(describe_fault, self.scene, self.attributes.name_of))
        if self.insertion:
            self.insertion.warn_of_shortfalls()

    def finish(self) -> None:
        """Wait until every submitted step has been taken, and raise if one went wrong."""
        self.recount()
        self.check(wait=True)

    def recount(self) -> int:
        """Catch up, and return the live count."""
        self.catch_up()
        if self.insertion and self.insertion.counted_at != self.steps:
            self.particles.count = int(self.particles.on_device.live.numpy()[0])
            self.insertion.recount(self.steps)
        return self.particles.count

    def reserve_rows_until(self, steps: int) -> None:
        """See that there are rows for all that the sources can add by this step. It waits only if there may not be."""
        insertion, particles = self.insertion, self.particles
        if insertion is None or particles.count + insertion.most_added(steps) <= particles.capacity:
            return
        needed = self.recount() + insertion.most_added(steps)
        if needed > particles.capacity:
            self.check(wait=True)
            with wp.ScopedDevice(self.device):
                self.lay_out_again(*self._capacity_for(needed))

    def _capacity_for(self, needed: int) -> tuple[int, Layout]:
        """A capacity and a layout. About half of the old list is let go before the new one is made."""
        scene = self.scene
        free = self.ranks.usable_memory(self.device) + plans.footprint(scene, self.particles.capacity, self.layout) // 2
        for growth in (_GROWTH, _LEAST_GROWTH):
            capacity = math.ceil(growth * needed)
            layout = plans.fitting_layout(scene, capacity, self.device, self._lean, self._reserve, free, self._is_split)
            if (
                capacity <= MAX_PARTICLES
                and plans.footprint(scene, capacity, layout) + self._reserve * capacity <= free
            ):
                return capacity, layout
        raise SimulationError(self._why_full(needed))

    def _why_full(self, needed: int) -> str:
        return (
            f"the sources would bring the count to {needed:,} particles, which do not fit on {self.device}. "
            "Add a sink, or feed less."
        )

    def lay_out_again(self, capacity: int, layout: Layout) -> None:
        """Make the list and the meshes' bodies anew, for this capacity. No result changes by a bit."""
        self.catch_up()
        self.contacts.launch_save_history()
        self._remake(capacity, layout)
        self.loop.launch_sort(self._launch_first_list)
        self.catch_up()

    def _remake(self, capacity: int, layout: Layout) -> None:
        """The new list is empty, and the springs stay in the stash."""
        history = self.contacts.history
        del self.contacts, self.model
        self.layout = layout
        if capacity > self.particles.capacity:
            self.particles.grow(capacity, self._extra_anchors(capacity))
            self.attributes.follow_capacity()
            self.bodies.follow_capacity()
        self._make_list_and_model()
        self.contacts.take_over(history)
        self.model.contact_list = self.contacts.contact_list

    def rebuild_now(self) -> None:
        """After a program has moved particles or walls."""
        self.loop.launch_sort(self._launch_rebuild)
        self.catch_up()

    @contextmanager
    def trying_positions(self) -> Iterator[None]:
        """Around one move and `rebuild_now`. An `InputError` inside puts every particle and spring back."""
        self.finish()
        arrays = [*self.particles.lasting_arrays, self.overlaps.deepest]
        copies = [wp.clone(array) for array in arrays]
        try:
            yield
        except InputError:
            for array, copy in zip(arrays, copies, strict=True):
                wp.copy(array, copy)
            self.loop.forget_fault()
            self.loop.launch_sort(self._launch_first_list)  # The stash still has the springs, by these very rows.
            self.catch_up()
            raise

    def decisive_kinds(self) -> dict[str, np.ndarray]:
        """For a saved state: the kinds that set this run's ranges, so that a resumed run has the same ones."""
        kinds = self.scene.kinds.chosen(plans.decisive_rows(self.scene))
        return {"kind_radius": kinds.radius, "kind_mass": kinds.mass, "kind_material": kinds.material.astype(np.int32)}
