"""The DEM solver."""

from typing import Any, ClassVar

import numpy as np
import warp as wp

from timing.devices import select_device
from warp_examples.core.reduce import Totals
from warp_examples.core.scenery import Scenery
from warp_examples.core.simulation import Reader, Simulation
from warp_examples.dem import history, kernels, wall_geometry
from warp_examples.dem.forces import Features, Model
from warp_examples.dem.history import History
from warp_examples.dem.saved import describe_scene
from warp_examples.dem.scene import Resumption, Scene
from warp_examples.dem.sizing import ONE_WAVE, choose_sizing, roomy_sizing
from warp_examples.dem.spheres import Packing, Spheres
from warp_examples.dem.wall_geometry import DeviceWalls
from warp_examples.dem.wall_shapes import wall_scenery
from warp_examples.errors import InputError
from warp_examples.neighbors import lattice
from warp_examples.neighbors.records import Particles
from warp_examples.neighbors.space import make_space
from warp_examples.neighbors.system import ParticleSystem, Reach, compile_search

_BLOCK = 128


def _features(scene: Scene, device: wp.Device) -> Features:
    shapes = {wall.shape for wall in scene.walls}
    rolling = any(law.rolling_friction for law in (scene.contact, *(w.contact for w in scene.walls)) if law)
    registers = None if scene.contact.name != "cohesive" else 96 if scene.count <= ONE_WAVE else 64
    return Features(scene.contact.name, rolling, "cylinder" in shapes, "mesh" in shapes, registers, device.is_cpu)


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
        self._sizing = choose_sizing(scene, self.device, reserve, lean)
        self._features = _features(scene, self.device)
        self._step, self._observe = (kernels.make_kernel(self._features, observing) for observing in (False, True))

        particles, resumed = scene.particles, scene.resumption
        radius = particles.radius.astype(np.float32)
        self._origin = particles.bounds.mean(axis=0) if resumed is None else resumed.origin
        space = make_space(float(radius.min()), float(radius.max()), self._origin.tolist(), scene.periodic)
        self._origin = np.array([float(component) for component in space.origin])
        reach = Reach(float(radius.min()), scene.contact.constants().reach, float(radius.max()))
        layout, steps = self._sizing.layout, self.steps_per_frame
        self.system = ParticleSystem(self.count, space, reach, layout, self.dt, steps, self.device)
        self._history = History(self.system, self._sizing.spring_rows)
        self._walls = DeviceWalls(scene.walls, scene.contact, self.system.search, self.dt, self.device)
        self._totals = Totals(self.count, len(kernels.TOTALS), self.device, extra=3 * len(scene.walls) + 1)
        self.totals = self._totals.values
        self._model = self._make_model()
        moving_mass = float(particles.mass[~particles.frozen].sum()) * self.count / len(particles.mass)
        self._potential_at_origin = -moving_mass * float(np.dot(scene.gravity, self._origin))
        self._last_discharge: tuple[float, float] | None = None

        self._fill(particles, resumed)
        self.frame = resumed.frame if resumed else 0
        self.system.start(self.frame)
        if isinstance(particles, Spheres) and resumed is None:
            self._refuse_deep_overlaps(particles)

    @staticmethod
    def footprint(scene: Scene, count: int) -> int:
        return roomy_sizing(scene).leaner().footprint(count)

    @staticmethod
    def compile(scene: Scene, device: wp.Device) -> None:
        compile_search(device)
        features = _features(scene, device)
        shared = [kernels, *[history] * features.frictional, *[wall_geometry] * any(w.moves for w in scene.walls)]
        for module in shared:
            wp.load_module(module, device=device, block_dim=256 if device.is_cuda else 1)
        for observing in (False, True):
            module = kernels.make_kernel(features, observing).module
            wp.load_module(module, device=device, block_dim=_BLOCK if device.is_cuda else 1)

    def _make_model(self) -> Model:
        scene, model = self.scene, Model()
        model.material, model.gravity, model.dt = scene.contact.constants(), wp.vec3(*scene.gravity), self.dt
        model.inverse_mass = 1 / float(scene.particles.mass[0])
        model.walls, model.springs = self._walls.poses, self._history.springs
        model.wall_forces = self._totals.values[len(kernels.TOTALS) :]
        return model

    def _fill(self, particles: Spheres | Packing, resumed: Resumption | None) -> None:
        system = self.system
        if isinstance(particles, Packing):
            lattice.place(particles.lattice, system.search, system.first, particles.one_radius, 1 / particles.one_mass)
            return
        velocity, spin = (resumed.velocity, resumed.spin) if resumed else (particles.velocity, particles.spin)
        inertia = np.column_stack([spin, ~particles.frozen / particles.mass]) if self._features.frictional else None
        system.upload(particles.position, particles.radius, velocity, inertia)
        if resumed and self._features.frictional:
            self._history.upload(*resumed.contacts)

    def _refuse_deep_overlaps(self, spheres: Spheres) -> None:
        with wp.ScopedDevice(self.device):
            self._launch_observe()
        self.system.check(wait=True)
        depth = self.system.download(self.system.second.position)[1][:, 2]
        row = int(depth.argmax())
        if depth[row] > (0.5 if self._features.frictional else 1.5):
            apart = spheres.position - spheres.position[row]
            for axis, period in enumerate(self.scene.periodic):
                if period:
                    apart[:, axis] -= np.rint(apart[:, axis] / np.ptp(period)) * np.ptp(period)
            overlap = spheres.radius + spheres.radius[row] - np.linalg.norm(apart, axis=1)
            overlap = np.where(
                np.arange(self.count) == row, 0.0, overlap / np.minimum(spheres.radius, spheres.radius[row])
            )
            other = spheres.locate(int(overlap.argmax())) if overlap.max() > 0.99 * depth[row] else "a wall"
            raise InputError(
                f"{spheres.locate(row)} overlaps {other} by {depth[row]:.0%} of a radius, and would be shot away. "
                "Check the units, that diameters were not given as radii, and which way each wall faces."
            )

    def _launch(self, kernel: wp.Kernel, k: int, source: Particles, target: Particles) -> None:
        block = _BLOCK if self.device.is_cuda else 1
        wp.launch(kernel, self.count, [self.system.search, self._model, k, source, target], block_dim=block)

    def launch_frame(self) -> None:
        self.system.launch_frame(lambda *step: self._launch(self._step, *step), self._walls.pose)

    def _launch_observe(self) -> None:
        self._model.wall_forces.zero_()
        self._walls.pose()
        self._launch(self._observe, 0, self.system.first, self.system.second)

    def launch_totals(self) -> None:
        self._launch_observe()
        system, outlet = self.system, self.scene.outlet
        level = -3e38 if outlet is None else outlet - float(np.dot(self._up, self._origin))
        self._totals.reduce(kernels.sum_grains, system.search, self._model, system.first, system.second, level)

    def launch_positions(self, positions: wp.array) -> None:
        self.system.gather_positions(positions)

    def launch_points(self, points: wp.array, values: wp.array, field: str, in_order: bool) -> None:
        self.system.pack(points, values, list(self.fields).index(field), in_order, self._up)

    def scenery(self) -> Scenery:
        return wall_scenery(self.scene, self._up)

    @property
    def _up(self) -> np.ndarray:
        gravity = np.array(self.scene.gravity)
        return -gravity / np.linalg.norm(gravity) if gravity.any() else np.array([0.0, 0.0, 1.0])

    def interpret(self, totals: np.ndarray) -> dict[str, Any]:
        numbers = totals.tolist()  # this runs in every frame, and NumPy is slow on so few
        sums = dict(zip(kernels.TOTALS, numbers, strict=False))
        forces = [numbers[first : first + 3] for first in range(len(kernels.TOTALS), len(numbers) - 1, 3)]
        values = {
            "time": self.time,
            "mean_position": [numbers[axis] / self.count + origin for axis, origin in enumerate(self._origin.tolist())],
            "kinetic_energy": sums["kinetic"],
            "rotational_energy": sums["rotational"],
            "elastic_energy": sums["elastic"],
            "potential_energy": sums["potential"] + self._potential_at_origin,
            "contacts_per_particle": sums["contacts"] / max(1.0, sums["moving"]),
            "wall_forces": dict(zip(self.scene.wall_names, forces, strict=True)),
        }
        if self.scene.outlet is not None:
            values["discharged_mass"] = sums["discharged"]
            if self._last_discharge and self.time > self._last_discharge[0]:
                then, mass = self._last_discharge
                values["discharge_rate"] = (sums["discharged"] - mass) / (self.time - then)
            self._last_discharge = self.time, sums["discharged"]
        return values

    def check(self) -> None:
        self.system.check()

    def describe(self) -> dict[str, Any]:
        layout = self._sizing.layout
        return {
            "law": self.scene.contact.name,
            "layout": "lean" if layout.lean else "roomy",
            "list_slots": layout.slots,
            "solver_bytes": self._sizing.footprint(self.count),
        }

    def snapshot(self, read: Reader = wp.array.numpy) -> dict[str, np.ndarray]:
        system, particles = self.system, self.scene.particles
        with wp.ScopedDevice(self.device):
            self._launch_observe()
        system.check(wait=True)
        records = [system.second.velocity, *[system.second.spin] * self._features.frictional]
        position, *columns = system.download(*records, read=read)
        rows = {name: column[:, :3] for name, column in zip(("velocity", "spin"), columns, strict=False)}
        for name in ("radius", "mass", "frozen"):
            rows[name] = np.broadcast_to(getattr(particles, name), self.count)
        return {"position": position, **rows, "id": particles.ids, "type": particles.types}

    def resume_arrays(self, read: Reader) -> dict[str, np.ndarray]:
        state = {"origin": self._origin, **describe_scene(self.scene), **self._history.download(read)}
        if self._features.frictional:
            _, velocity, spin = self.system.download(self.system.first.velocity, self.system.first.spin, read=read)
            state |= {"half_step_velocity": velocity[:, :3], "half_step_spin": spin[:, :3]}
        return state
