"""The SPH solver."""

import math
from functools import partial
from itertools import product
from typing import Any, ClassVar

import numpy as np
import warp as wp

from warp_examples.core.checks import checks_arguments
from warp_examples.core.descriptions import frozen_copy
from warp_examples.core.devices import checked_device
from warp_examples.core.memory import require_memory
from warp_examples.core.reduce import Totals
from warp_examples.core.scenery import Scenery, Surface
from warp_examples.core.simulation import Reader, Simulation
from warp_examples.core.threads.cores import ThreadCount, thread_limit
from warp_examples.core.turns import in_turn, using
from warp_examples.neighbors import lists
from warp_examples.neighbors.lists import NeighborLists
from warp_examples.neighbors.plan import Tuning
from warp_examples.neighbors.sort import compile_sorting
from warp_examples.particles import export, lattice
from warp_examples.particles.columns import DENSITY, ID, VELOCITY, Particles
from warp_examples.particles.records import Record
from warp_examples.particles.space import Space, host_vector, make_space
from warp_examples.particles.store import ParticleStore
from warp_examples.sph import kernels
from warp_examples.sph.scenes import GRAVITY, REST_DENSITY, Scene, level_of
from warp_examples.stepping.loop import StepLoop

_COLUMNS = (ID, VELOCITY, DENSITY)
_LIST_SLOTS = 128
_WORK_IN_A_PARTICLE_STEP = 3.0  # in DEM particle-steps; see `core/watchdog.py`


def _gradient_scale(scene: Scene) -> float:
    """Return the SPH kernel's constant, fitted to the lattice. The analytic one makes gradients there 2% too small."""
    apart = (np.indices((7, 7, 7)).reshape(3, -1).T - 3) * scene.spacing
    shape = np.maximum(1 - np.linalg.norm(apart, axis=1) / (2 * scene.smoothing), 0) ** 3
    return REST_DENSITY / float(shape @ apart[:, 0] ** 2)


def _fluid_of(scene: Scene, space: Space, dt: float) -> kernels.Fluid:
    fluid = kernels.Fluid()
    fluid.smoothing, fluid.mass, fluid.rest_density = scene.smoothing, REST_DENSITY * scene.spacing**3, REST_DENSITY
    fluid.sound_speed, fluid.gradient_scale = scene.sound_speed, _gradient_scale(scene)
    fluid.solves_riemann, fluid.diffusion = scene.diffusion is None, scene.diffusion or 0.0
    fluid.viscosity, fluid.floor_grip, fluid.gravity, fluid.dt = scene.viscosity, scene.floor_grip, GRAVITY, dt
    box, unit = np.array([scene.length, scene.width, 1e20]), host_vector(space.unit, float)
    anchor = np.minimum(np.rint(box / unit), 2**30)
    fluid.box, fluid.far_remainder = wp.vec3(*box), wp.vec3(*box - anchor * unit)
    fluid.far_anchor = Record(*anchor.astype(int).tolist(), 0)
    return fluid


class Solver(Simulation):
    """Advances a `Scene`, a frame at a time. The device is a GPU by default, if there is one."""

    fields: ClassVar = {"speed": "m/s", "height": "m", "density": "kg/m3"}

    @in_turn
    @checks_arguments
    def __init__(
        self, scene: Scene, device: Any = None, *, threads: ThreadCount | None = None, reserve: int = 0
    ) -> None:
        scene = self.scene = frozen_copy(scene, Scene)
        self.device, self.count, self.frame = checked_device(device), scene.count, scene.frame
        self.steps_per_frame = scene.steps_per_frame
        self.dt = scene.frame_time / self.steps_per_frame
        require_memory(self.count, lambda count: self.footprint(scene, count) + reserve * count, self.device)

        h = scene.smoothing
        space, self.threads = make_space(h, h, (0.0, 0.0, 0.0), self.periodic), thread_limit(threads, self.device)
        particles = ParticleStore(self.count, _COLUMNS, space, self.device, thread_limit=self.threads)
        self._particles, self._fluid = particles, _fluid_of(scene, particles.space, self.dt)
        self._loop = StepLoop(particles, self.steps_per_frame, self.frame * self.steps_per_frame, sort_every_frame=True)
        tuning = Tuning()
        tuning.dt, tuning.max_list_age, tuning.wall_travel = self.dt, self.steps_per_frame, math.inf
        tuning.thinnest_skin, tuning.thickest_skin, tuning.sort_cost = 0.1 * h, 0.25 * h, 2 * h
        self._lists = NeighborLists(particles, self._loop.schedule, 2 * h, tuning, _LIST_SLOTS)
        self._totals = Totals(self.count, len(kernels.TOTALS), self.device)
        self.totals = self._totals.values
        with using(self.device):
            self._fill(scene)
            self._loop.launch_sort(self._lists.launch_sort)
        self._settable = ("graphed",)

    def _fill(self, scene: Scene) -> None:
        particles, given = self._particles, scene.particles
        if isinstance(given, lattice.Lattice):
            lattice.place(given, particles, REST_DENSITY, 0.0)
            inputs = [self._lists.search, self._fluid, level_of(given), scene.face, particles.current]
            wp.launch(kernels.settle, self.count, inputs)
        else:
            values = {DENSITY: given.get("density", REST_DENSITY), VELOCITY: given.get("velocity", 0.0)}
            particles.upload(given["position"], values)

    @staticmethod
    def footprint(scene: Scene, count: int) -> int:
        return ParticleStore.footprint(count, _COLUMNS) + NeighborLists.footprint(count, _LIST_SLOTS)

    @staticmethod
    def compile(scene: Scene, device: wp.Device) -> None:
        compile_sorting(device)
        for module in (lists, kernels):
            wp.load_module(module, device=device, block_dim=256 if device.is_cuda else 1)

    def _step(self, k: int, source: Particles, target: Particles) -> None:
        for kernel in (kernels.sph_accelerate, kernels.sph_move):
            self._particles.threads.launch(kernel, self.count, [self._lists.search, self._fluid, k, source, target])

    def launch_frame(self) -> None:
        self._loop.launch_frame(self._step, self._lists.launch_sort)

    def _submit_frame(self) -> None:
        start = self.frame * self.steps_per_frame
        launch_graph = partial(self._launch_graph, "advance", self.launch_frame)
        self._loop.submit(launch_graph, start, start + self.steps_per_frame, _WORK_IN_A_PARTICLE_STEP * self.count)

    def launch_totals(self) -> None:
        self._totals.reduce(kernels.sum_fluid, self._lists.search, self._fluid, self._particles.current)

    def launch_positions(self, positions: wp.array) -> None:
        export.launch_positions(self._particles, positions)

    def interpret(self, totals: np.ndarray) -> dict[str, Any]:
        means, mass = (
            dict(zip(kernels.TOTALS, (totals / self.count).tolist(), strict=True)),
            self._fluid.mass * self.count,
        )
        return {
            "time": self.time,
            "mean_position": [means[axis] for axis in "xyz"],
            "kinetic_energy": 0.5 * mass * means["speed squared"],
            "potential_energy": mass * GRAVITY * means["z"],
            "neighbors_per_particle": means["neighbors"],
            "mean_density": means["density"],
            "share_near_rest_density": means["near rest"],
        }

    def check(self) -> None:
        self._loop.check()

    def describe(self) -> dict[str, Any]:
        scene = self.scene
        return {
            "spacing": scene.spacing,
            "sound_speed": scene.sound_speed,
            "solver_bytes": self.footprint(scene, self.count),
        }

    def snapshot(self, read: Reader = wp.array.numpy) -> dict[str, np.ndarray]:
        self._loop.check(wait=True)
        columns = self._particles.download(read)
        density = columns["density"]
        stiffness = REST_DENSITY * self.scene.sound_speed**2 / 7
        return {
            "position": columns["position"],
            "velocity": columns["velocity"],
            "density": density,
            "pressure": stiffness * ((density.astype(float) / REST_DENSITY) ** 7 - 1),
            "mass": np.full(self.count, self._fluid.mass),
            "radius": np.full(self.count, self.scene.spacing / 2),
        }

    def resume_arrays(self, read: Reader) -> dict[str, np.ndarray]:
        return {"scene": np.array(self.scene.describe())}

    def launch_points(self, points: wp.array, values: wp.array, field: str, in_order: bool) -> None:
        up, radius = np.array([0.0, 0.0, 1.0]), 0.62 * self.scene.spacing  # a sphere of the particle's volume
        export.launch_points(self._particles, points, values, field, in_order, up, radius)

    def scenery(self) -> Scenery:
        scene = self.scene
        corners = np.array(list(product((0, scene.length), (0, scene.width), (0, 1.2 * scene.head))), dtype=float)
        sides = [(0, 2, 3, 1), (2, 6, 7, 3), (6, 4, 5, 7), (4, 0, 1, 5)]
        faces = np.array([triangle for a, b, c, d in sides for triangle in ((a, b, c), (a, c, d))])
        return Scenery(floor=0.0, surfaces=[Surface("box", corners, faces)])
