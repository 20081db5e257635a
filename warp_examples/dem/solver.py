"""The DEM solver. To follow a step, start at `Solver.step`."""

from typing import Any, ClassVar

import numpy as np
import warp as wp

from timing.devices import select_device
from warp_examples.core.memory import require_memory, usable_memory
from warp_examples.core.scenery import Scenery
from warp_examples.core.simulation import Reader, Simulation
from warp_examples.dem import totals
from warp_examples.dem.contacts import activation
from warp_examples.dem.contacts.layout import Layout, usual_layout
from warp_examples.dem.contacts.listing import ContactList
from warp_examples.dem.contacts.saved import download_contacts, upload_contacts
from warp_examples.dem.contacts.sums import host_sum_bytes, make_sums
from warp_examples.dem.contacts.table import threads_in_block
from warp_examples.dem.laws.law import DeviceLaw
from warp_examples.dem.model import Model, Variant
from warp_examples.dem.scene.overlaps import refuse_deep_overlap
from warp_examples.dem.scene.saved import describe_scene
from warp_examples.dem.scene.scene import Scene
from warp_examples.dem.scene.spheres import Packing, Spheres
from warp_examples.dem.step import make_step_kernels
from warp_examples.dem.walls import candidates
from warp_examples.dem.walls.centre_forces import make_centre_kernel
from warp_examples.dem.walls.drawing import wall_scenery
from warp_examples.dem.walls.mesh_forces import make_surface_kernel
from warp_examples.neighbors.sort import copied_anchors
from warp_examples.particles import export, lattice
from warp_examples.particles.columns import ID, INVERSE_MASS, RADIUS, SPIN, VELOCITY, Column, Particles
from warp_examples.particles.space import aligned_origin, make_space
from warp_examples.particles.store import ParticleStore
from warp_examples.stepping.fork import Fork
from warp_examples.stepping.loop import StepLoop


def _columns(scene: Scene) -> tuple[Column, ...]:
    return (ID, VELOCITY, RADIUS, SPIN, INVERSE_MASS) if scene.contact.spins else (ID, VELOCITY, RADIUS)


def _mesh_kernel(law: DeviceLaw) -> wp.Kernel:
    return make_surface_kernel(law) if law.spins else make_centre_kernel(law)


def _usual_layout(scene: Scene, count: int, device: wp.Device) -> Layout:
    flows = scene.has_meshes or any(wall.moves for wall in scene.walls)
    return usual_layout(count, bool(scene.device_law.springs), flows, device)


def _footprint(scene: Scene, count: int, layout: Layout) -> int:
    sums = 0 if layout.block_rows > 1 else host_sum_bytes(count)
    return ParticleStore.footprint(count, _columns(scene)) + ContactList.footprint(scene, count, layout) + sums


class Solver(Simulation):
    """Advances a `Scene`, one graph launch a frame.

        solver = dem.Solver(dem.block(65_536))
        for _ in range(200):
            solver.step()
        positions = solver.positions.numpy()

    Args:
        device: By default a GPU, if there is one.
        lean: Whether to use the layout that saves memory. By default, only if the other does not fit.
        reserve: Device memory to leave free [bytes a particle].
    """

    fields: ClassVar = {"speed": "m/s", "height": "m", "radius": "m", "spin": "rad/s"}

    def __init__(self, scene: Scene, device: Any = None, *, lean: bool | None = None, reserve: int = 0) -> None:
        self.scene, self.device = scene, select_device(device)
        assert scene.dt is not None
        self.count, self.dt, self.steps_per_frame = scene.count, scene.dt, scene.steps_per_frame
        self.periodic = scene.periodic
        self.frame = scene.resumption.frame if scene.resumption else 0
        self._layout = self._choose_layout(lean, reserve)
        self._law, self._wall_names = scene.device_law, scene.wall_names
        self._fork = Fork(self.device)

        with wp.ScopedDevice(self.device):
            self._particles = self._make_store()
            self._loop = StepLoop(self._particles, self.steps_per_frame, self.frame, sort_every_frame=False)
            self._contacts = ContactList(scene, self._particles, self._loop.schedule, self._layout)
            self._summary = totals.Summary(scene, self.device)
            self.totals = self._summary.values
            self._model = self._make_model()
            self._constants = scene.contact.constants()
            wall_constants = [scene.contact.constants(wall.rigid, wall.contact) for wall in scene.walls]
            self._wall_constants = wp.array(wall_constants, dtype=self._law.constants_type)
            self._fill()
            self._loop.launch_sort(self._contacts.launch_sort_and_fill)
            self._catch_up()
            if isinstance(scene.particles, Spheres) and scene.resumption is None:
                self._launch_observe()
                refuse_deep_overlap(scene, self._model.observations, self._loop)

    # A frame, and its steps

    def step(self) -> None:
        """Submit one frame, which is a graph of `launch_frame`. On a GPU this returns before the frame has run."""
        super().step()
        # A CPU has finished the frame, so its list can grow at once. A GPU's grows at a later `check`.
        if self.device.is_cpu and self._contacts.room.wants_more.raised:
            self._catch_up()

    def launch_frame(self) -> None:
        self._launch_steps(self.steps_per_frame)

    def _launch_steps(self, steps: int) -> None:
        """The loop places the walls before each batch of steps, and rebuilds the list whenever it is stale."""
        contacts = self._contacts
        self._loop.launch_steps(steps, self._launch_step, contacts.launch_rebuild, contacts.poses.launch)

    def _launch_step(self, k: int, source: Particles, target: Particles, observing: bool = False) -> None:
        """Step `k` of a batch, from one copy of the particles into the other."""
        model, contacts, kernels = self._model, self._contacts, make_step_kernels(Variant(self._law, observing))

        def pairs_and_primitives() -> None:
            # Every batch starts at step 0, so idle pairs are looked at within `STEPS_BETWEEN` steps.
            if self._layout.idle_pairs and k % activation.STEPS_BETWEEN == 0:
                wp.launch(activation.activate_pairs, contacts.threads, [model, k, source, observing])
            wp.launch(kernels.main, contacts.threads, [model, self._constants, self._wall_constants, k, source, target])

        def meshes() -> None:
            inputs = [model, self._wall_constants, k, source, contacts.mesh_threads, observing]
            wp.launch(_mesh_kernel(self._law), contacts.mesh_threads, inputs, block_dim=candidates.BLOCK)

        if not contacts.meshes.count:
            pairs_and_primitives()
            return
        # The meshes' kernel has few threads, and each takes long. Alone, it would leave a GPU nearly idle.
        self._fork.side_by_side(meshes, pairs_and_primitives)
        inputs = [model, k, source, target, contacts.mesh_threads]
        wp.launch(kernels.visitors, contacts.mesh_threads, inputs, block_dim=candidates.BLOCK)

    def _launch_observe(self) -> None:
        self._model.observations.wall_forces.zero_()
        self._contacts.poses.launch()
        self._launch_step(0, self._particles.current, self._particles.spare, observing=True)

    # Setting up

    @staticmethod
    def footprint(scene: Scene, count: int) -> int:
        return _footprint(scene, count, _usual_layout(scene, count, select_device(None)).leaner())

    @staticmethod
    def compile(scene: Scene, device: wp.Device) -> None:
        ContactList.compile(scene, device)
        passes = [make_step_kernels(Variant(scene.device_law, observing)) for observing in (False, True)]
        modules = [totals, *(kernels.main.module for kernels in passes)]
        if _usual_layout(scene, scene.count, device).idle_pairs:
            modules.append(activation)
        if scene.has_meshes:
            for kernel in (_mesh_kernel(scene.device_law), *(kernels.visitors for kernels in passes)):
                wp.load_module(kernel.module, device=device, block_dim=candidates.BLOCK if device.is_cuda else 1)
        for module in modules:
            wp.load_module(module, device=device, block_dim=threads_in_block(device))

    def _choose_layout(self, lean: bool | None, reserve: int) -> Layout:
        """The roomy layout if it fits with `reserve` a particle to spare, or else the lean one."""
        scene, layout = self.scene, _usual_layout(self.scene, self.count, self.device)
        if lean is None:
            lean = _footprint(scene, self.count, layout) + reserve * self.count > usable_memory(self.device)
        if lean:
            layout = layout.leaner()
        require_memory(self.count, lambda count: _footprint(scene, count, layout) + reserve * count, self.device)
        return layout

    def _make_store(self) -> ParticleStore:
        scene = self.scene
        radius = scene.particles.radius.astype(np.float32)
        smallest, largest = float(radius.min()), float(radius.max())
        origin = (
            scene.resumption.origin if scene.resumption else aligned_origin(scene.particles.bounds.mean(0), largest)
        )
        space = make_space(smallest, largest, origin.tolist(), scene.periodic)
        return ParticleStore(
            self.count, _columns(scene), space, self.device, copied_anchors(self.count, scene.size_classes)
        )

    def _make_model(self) -> Model:
        scene, contacts, model = self.scene, self._contacts, Model()
        model.rows, model.schedule = self._particles.on_device, self._loop.schedule
        model.table, model.visits = contacts.table, contacts.visits
        model.poses, model.meshes = contacts.poses.poses, contacts.meshes.on_device
        model.sums = make_sums(
            scene.particles.radius,
            scene.full_forces(),
            scene.contact.force_resolution,
            self._particles.capacity,
            self.device,
        )
        model.observations = totals.make_observations(scene, model.sums, self.device)
        model.gravity, model.dt, model.reach = wp.vec3(*scene.gravity), self.dt, scene.contact.reach
        model.mesh_reach, model.inverse_mass = contacts.mesh_reach, 1 / float(scene.particles.mass[0])
        return model

    def _fill(self) -> None:
        given, resumed = self.scene.particles, self.scene.resumption
        if isinstance(given, Packing):
            lattice.place(given.lattice, self._particles, given.one_radius, 1 / given.one_mass)
            return
        velocity, spin = (resumed.velocity, resumed.spin) if resumed else (given.velocity, given.spin)
        values = {VELOCITY: velocity, RADIUS: given.radius, SPIN: spin, INVERSE_MASS: ~given.frozen / given.mass}
        self._particles.upload(given.position, values)
        if resumed and self._law.springs:
            self._contacts.room.reserve(len(resumed.contacts["contact_key"]), 0)
            upload_contacts(self._contacts.stash, self._law.springs, resumed.contacts, given.radius)
            self._model.table = self._contacts.table  # a struct holds a copy of those inside it

    # Keeping the list in memory

    def _catch_up(self) -> None:
        """Wait for the device. If the list has outgrown its memory, give it more, and take any steps that are owed."""
        contacts, schedule = self._contacts, self._loop.schedule
        with wp.ScopedDevice(self.device):
            wp.synchronize_device()
            while contacts.room.wants_more.raised:
                paused = bool(schedule.clock.numpy()[0]["paused"])
                if contacts.room.grow(schedule, paused):
                    self._model.table, self._model.visits = contacts.table, contacts.visits
                    self._graphs = None
                contacts.room.wants_more.lower()
                if paused:
                    self._loop.launch_sort(contacts.launch_fill)
                    self._launch_steps(0)
                    wp.synchronize_device()

    def check(self) -> None:
        if self.device.is_cuda and self._contacts.room.wants_more.raised:
            self._catch_up()
        self._loop.check(wall_names=self._wall_names)

    # Looking at the result

    def launch_totals(self) -> None:
        self._launch_observe()
        self._summary.launch(self._model, self._particles.current, self._particles.spare)

    def interpret(self, totals: np.ndarray) -> dict[str, Any]:
        if self._summary.was_halted(totals):
            self._catch_up()
            self._loop.check(wait=True, wall_names=self._wall_names)
            return self.summary()
        return self._summary.named(totals, self.time)

    def launch_positions(self, positions: wp.array) -> None:
        # Particles that reach a fine mesh can pause a run at any time, so such a scene waits to be sure.
        if self._contacts.meshes.count and self.device.is_cuda:
            self._catch_up()
        export.launch_positions(self._particles, positions)
        if self.device.is_cuda:
            threads = min(self.count, 1024)
            wp.launch(totals.blank_if_paused, threads, [self._model, threads, positions])

    def launch_points(self, points: wp.array, values: wp.array, field: str, in_order: bool) -> None:
        if self.device.is_cuda:
            self._catch_up()
        export.launch_points(self._particles, points, values, field, in_order, self._up)

    def scenery(self) -> Scenery:
        return wall_scenery(self.scene, self._up)

    @property
    def _up(self) -> np.ndarray:
        gravity = np.array(self.scene.gravity)
        return -gravity / np.linalg.norm(gravity) if gravity.any() else np.array([0.0, 0.0, 1.0])

    def describe(self) -> dict[str, Any]:
        return {
            "law": self.scene.contact.name,
            "layout": "lean" if self._layout.lean else "roomy",
            "list_slots": round(self._contacts.room.entries / self.count),
            "solver_bytes": _footprint(self.scene, self.count, self._layout),
        }

    def snapshot(self, read: Reader = wp.array.numpy) -> dict[str, np.ndarray]:
        given, observed = self.scene.particles, self._particles.spare
        self._catch_up()
        with wp.ScopedDevice(self.device):
            self._launch_observe()
        self._loop.check(wait=True, wall_names=self._wall_names)
        rows = {"position": self._particles.download(read)["position"]}
        for column in (VELOCITY, SPIN) if self._law.spins else (VELOCITY,):
            rows[column.name] = (
                read(getattr(observed, column.record)[: self.count]).view(column.dtype)[:, column.words].copy()
            )
        for name in ("radius", "mass", "frozen"):
            rows[name] = np.broadcast_to(getattr(given, name), self.count)
        return {**rows, "id": given.ids, "type": given.types}

    def resume_arrays(self, read: Reader) -> dict[str, np.ndarray]:
        origin = np.array([float(component) for component in self._particles.space.origin])
        state = {"origin": origin, **describe_scene(self.scene)}
        if self._law.spins:
            columns = self._particles.download(read)
            with wp.ScopedDevice(self.device):
                self._contacts.launch_stash(to_save=True)
            frozen = columns["inverse_mass"] == 0
            state |= download_contacts(self._contacts.stash, self._law.springs, columns["row"], frozen, read)
            state |= {"half_step_velocity": columns["velocity"], "half_step_spin": columns["spin"]}
        return state
