"""The SPH solver."""

from itertools import product
from typing import Any, ClassVar

import numpy as np
import warp as wp

from timing.devices import select_device
from warp_examples.core.memory import require_memory
from warp_examples.core.reduce import Totals
from warp_examples.core.scenery import Scenery, Surface
from warp_examples.core.simulation import Reader, Simulation
from warp_examples.neighbors import lattice
from warp_examples.neighbors.layout import Layout
from warp_examples.neighbors.records import Particles
from warp_examples.neighbors.space import make_space
from warp_examples.neighbors.system import ParticleSystem, Reach, compile_search
from warp_examples.sph import kernels
from warp_examples.sph.scenes import GRAVITY, REST_DENSITY, Scene

_LAYOUT = Layout(slots=128, thickest_skin=0.25, sort_cost=2.0)


def _gradient_scale(scene: Scene) -> float:
    """The kernel's constant. The integral's own makes every gradient on a lattice 2% too small."""
    apart = (np.indices((7, 7, 7)).reshape(3, -1).T - 3) * scene.spacing
    shape = np.maximum(1 - np.linalg.norm(apart, axis=1) / (2 * scene.smoothing), 0) ** 3
    return REST_DENSITY / float(shape @ apart[:, 0] ** 2)


class Solver(Simulation):
    """Advances a `Scene`, one graph launch a frame. The device is a GPU by default, if there is one."""

    fields: ClassVar = {"speed": "m/s", "height": "m", "density": "kg/m3"}

    def __init__(self, scene: Scene, device: Any = None, *, reserve: int = 0) -> None:
        self.scene, self.device, self.count, self.frame = scene, select_device(device), scene.count, scene.frame
        self.steps_per_frame = scene.steps_per_frame
        self.dt = scene.frame_time / self.steps_per_frame
        require_memory(self.count, lambda count: self.footprint(scene, count) + reserve * count, self.device)

        h = scene.smoothing
        fluid = self._fluid = kernels.Fluid()
        fluid.smoothing, fluid.mass, fluid.rest_density = h, REST_DENSITY * scene.spacing**3, REST_DENSITY
        fluid.sound_speed, fluid.viscosity, fluid.diffusion = scene.sound_speed, scene.viscosity, scene.diffusion
        fluid.floor_grip, fluid.gradient_scale = scene.floor_grip, _gradient_scale(scene)
        fluid.gravity, fluid.dt, fluid.box = GRAVITY, self.dt, wp.vec3(scene.length, scene.width, 1e20)

        space, steps = make_space(h, h, (0.0, 0.0, 0.0), self.periodic), self.steps_per_frame
        system = self.system = ParticleSystem(self.count, space, Reach(h, 2 * h), _LAYOUT, self.dt, steps, self.device)
        self._totals = Totals(self.count, len(kernels.TOTALS), self.device)
        self.totals = self._totals.values
        if isinstance(rows := scene.particles, lattice.Lattice):
            lattice.place(rows, system.search, system.first, REST_DENSITY, 0.0)
            wp.launch(
                kernels.settle,
                self.count,
                [system.search, fluid, scene.depth, scene.face, system.first],
                device=self.device,
            )
        else:
            density = rows.get("density", np.full(self.count, REST_DENSITY))
            system.upload(rows["position"], density, rows.get("velocity", np.zeros((self.count, 3))), None)
        system.start(self.frame)

    @staticmethod
    def footprint(scene: Scene, count: int) -> int:
        return _LAYOUT.footprint(count)

    @staticmethod
    def compile(scene: Scene, device: wp.Device) -> None:
        compile_search(device)
        wp.load_module(kernels, device=device, block_dim=256 if device.is_cuda else 1)

    def _step(self, k: int, source: Particles, target: Particles) -> None:
        for kernel in (kernels.sph_accelerate, kernels.sph_move):
            wp.launch(kernel, self.count, [self.system.search, self._fluid, k, source, target])

    def launch_frame(self) -> None:
        self.system.launch_frame(self._step)

    def launch_totals(self) -> None:
        self._totals.reduce(kernels.sum_fluid, self.system.search, self._fluid, self.system.first)

    def launch_positions(self, positions: wp.array) -> None:
        self.system.gather_positions(positions)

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
        self.system.check()

    def describe(self) -> dict[str, Any]:
        scene = self.scene
        return {
            "spacing": scene.spacing,
            "sound_speed": scene.sound_speed,
            "solver_bytes": _LAYOUT.footprint(self.count),
        }

    def snapshot(self, read: Reader = wp.array.numpy) -> dict[str, np.ndarray]:
        self.system.check(wait=True)
        position, scalars, velocity = self.system.download(
            self.system.first.position, self.system.first.velocity, read=read
        )
        density = scalars[:, 3]
        stiffness = REST_DENSITY * self.scene.sound_speed**2 / 7
        return {
            "position": position,
            "velocity": velocity[:, :3],
            "density": density,
            "pressure": stiffness * ((density.astype(float) / REST_DENSITY) ** 7 - 1),
            "mass": np.full(self.count, self._fluid.mass),
            "radius": np.full(self.count, self.scene.spacing / 2),
        }

    def resume_arrays(self, read: Reader) -> dict[str, np.ndarray]:
        return {"scene": np.array(self.scene.describe())}

    def launch_points(self, points: wp.array, values: wp.array, field: str, in_order: bool) -> None:
        up, radius = np.array([0.0, 0.0, 1.0]), 0.62 * self.scene.spacing  # a sphere of the particle's volume
        self.system.pack(points, values, list(self.fields).index(field), in_order, up, radius)

    def scenery(self) -> Scenery:
        scene = self.scene
        corners = np.array(list(product((0, scene.length), (0, scene.width), (0, 1.2 * scene.depth))), dtype=float)
        sides = [(0, 2, 3, 1), (2, 6, 7, 3), (6, 4, 5, 7), (4, 0, 1, 5)]
        faces = np.array([triangle for a, b, c, d in sides for triangle in ((a, b, c), (a, c, d))])
        return Scenery(floor=0.0, surfaces=[Surface("box", corners, faces)])
