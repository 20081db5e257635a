"""The N-body solver."""

import math
from typing import Any, ClassVar

import numpy as np
import warp as wp

from warp_examples.core import watchdog
from warp_examples.core.checks import checks_arguments
from warp_examples.core.descriptions import frozen_copy
from warp_examples.core.devices import checked_device
from warp_examples.core.memory import require_memory
from warp_examples.core.reduce import Totals
from warp_examples.core.scenery import Scenery
from warp_examples.core.simulation import Reader, Simulation
from warp_examples.core.threads.cores import ThreadCount, thread_limit
from warp_examples.core.threads.launches import Threads
from warp_examples.core.threads.pool import compile_pool
from warp_examples.core.turns import in_turn
from warp_examples.errors import SimulationError
from warp_examples.nbody import kernels
from warp_examples.nbody.scenes import SETTINGS, Scene
from warp_examples.stepping.loop import HostFlag

_WORK_IN_AN_INTERACTION = 1e-3  # in DEM particle-steps; see `core/watchdog.py`
_BODIES_FOR_A_THREAD = 64  # With fewer for each, more CPU threads would only slow a step down.


class Solver(Simulation):
    """Advances a `Scene`, a frame at a time. The device is a GPU by default, if there is one."""

    fields: ClassVar = {"speed": "", "binding": ""}

    @in_turn
    @checks_arguments
    def __init__(
        self, scene: Scene, device: Any = None, *, threads: ThreadCount | None = None, reserve: int = 0
    ) -> None:
        scene = self.scene = frozen_copy(scene, Scene)
        self.device, self.count = checked_device(device, has_loops=False), scene.count
        self.dt, self.steps_per_frame, self.frame = scene.dt, scene.steps_per_frame, scene.frame
        require_memory(self.count, lambda count: self.footprint(scene, count) + reserve * count, self.device)
        self.threads = thread_limit(threads, self.device)
        self._threads = Threads(max(1, min(self.threads, self.count // _BODIES_FOR_A_THREAD)))
        self._softening_squared = max(scene.softening, scene.least_softening) ** 2
        padding = ((0, -self.count % kernels.TILE), (0, 0))
        bodies = self.bodies = kernels.Bodies()
        bodies.count = self.count
        bodies.point = wp.array(np.pad(np.c_[scene.position, scene.mass], padding), wp.vec4, device=self.device)
        bodies.velocity = wp.array(np.array(scene.velocity), wp.vec3, device=self.device)
        bodies.field = wp.zeros(self.count, wp.vec4, device=self.device)
        bodies.steps_done = wp.array([self.frame * self.steps_per_frame], wp.int64, device=self.device)
        bodies.unresolved = wp.array([kernels.NOBODY], wp.int32, device=self.device)
        mass = np.asarray(scene.mass, dtype=float)
        common_velocity = mass @ scene.velocity / (mass.sum() or 1.0)
        bodies.common_velocity = wp.vec3(*common_velocity)
        bodies.common_energy = 0.5 * mass.sum() * (common_velocity @ common_velocity)
        self._failed_in = HostFlag(self.device)
        self._totals = Totals(self.count, 5, self.device)
        self.totals = self._totals.values
        self._pull_and_kick(0.0, 0, with_potential=True)
        self._watched = Totals(self.count, 5, self.device)  # apart from `totals`, which the user may be reading
        energy = float(self._watched.reduce(kernels.sum_bodies, bodies).numpy()[3:].sum())
        self._starting_energy = energy if scene.starting_energy is None else scene.starting_energy
        self._settable = ("graphed",)

    @staticmethod
    def footprint(scene: Scene, count: int) -> int:
        return 44 * count

    @staticmethod
    def compile(scene: Scene, device: wp.Device) -> None:
        wp.load_module(kernels, device=device, block_dim=kernels.TILE if device.is_cuda else 1)
        compile_pool(device)

    def _work_in_a_step(self) -> float:
        return self.count * self.count * _WORK_IN_AN_INTERACTION

    def _pull_and_kick(self, dt: float, k: int, with_potential: bool) -> None:
        """Launch the force kernel. Under a display's watchdog, each launch takes only some tiles of bodies."""
        threads = self.bodies.point.size if self.device.is_cuda else self.count  # whole blocks load the tiles
        share = min(1.0, watchdog.most_work(self.device) / self._work_in_a_step())
        at_once = math.ceil(share * threads / kernels.TILE) * kernels.TILE
        kernel = kernels.pull_and_kick[with_potential, self.device.is_cpu]
        for first in range(0, threads, at_once):
            inputs = [self.bodies, self._softening_squared, dt, k, first]
            self._threads.launch(
                kernel, min(at_once, threads - first), inputs, device=self.device, block_dim=kernels.TILE
            )
            if self._frame_is_too_long():
                watchdog.end_launch(self.device)

    def launch_frame(self) -> None:
        for step in range(self.steps_per_frame):
            wp.launch(kernels.kick_and_drift, self.count, [self.bodies, self.dt, step])
            self._pull_and_kick(self.dt, step, with_potential=step == self.steps_per_frame - 1)
        totals = self._watched.reduce(kernels.sum_bodies, self.bodies)
        inputs = [self.bodies, self.steps_per_frame, totals, self._starting_energy, self._failed_in.on_device]
        wp.launch(kernels.end_frame, 1, inputs)

    def launch_totals(self) -> None:
        self._totals.reduce(kernels.sum_bodies, self.bodies)

    def launch_positions(self, positions: wp.array) -> None:
        wp.launch(kernels.gather_bodies, self.count, [self.bodies, positions])

    def _require_finite(self, values: np.ndarray) -> None:
        if not np.isfinite(values).all():
            raise SimulationError(f"by frame {self.frame} the bodies hold NaN. Use more softening, or a shorter step.")

    def check(self) -> None:
        if not self._failed_in.raised:
            return
        if (body := self.bodies.unresolved.numpy()[0]) != kernels.NOBODY:
            what = f"the pull on body {body} changes too much in one step"
        else:
            what = f"the energy is off by over {kernels.MOST_DRIFT:.0%} of the kinetic and binding energy"
        raise SimulationError(
            f"in frame {self._failed_in.value - 1}, {what}, or is NaN. The step is too long for a close encounter: "
            "use more softening or a shorter dt, and check that the units have G = 1."
        )

    def interpret(self, totals: np.ndarray) -> dict[str, Any]:
        self._require_finite(totals)
        kinetic, potential = totals[3:].tolist()
        energies = {"kinetic_energy": kinetic, "potential_energy": potential, "energy": kinetic + potential}
        return {"time": self.time, "mean_position": (totals[:3] / self.count).tolist(), **energies}

    def describe(self) -> dict[str, Any]:
        return {"softening": self.scene.softening, "solver_bytes": self.footprint(self.scene, self.count)}

    @in_turn
    def snapshot(self, read: Reader = wp.array.numpy) -> dict[str, np.ndarray]:
        point = read(self.bodies.point)[: self.count].copy()
        self.check()
        self._require_finite(point)
        return {"position": point[:, :3], "velocity": read(self.bodies.velocity).copy(), "mass": point[:, 3]}

    def resume_arrays(self, read: Reader) -> dict[str, np.ndarray]:
        settings = {name: np.array(getattr(self.scene, name)) for name in SETTINGS if name != "frame"}
        return settings | {"starting_energy": np.array(self._starting_energy)}

    def launch_points(self, points: wp.array, values: wp.array, field: str, in_order: bool) -> None:
        inputs = [self.bodies, 0.12 * self.count**-0.25, field == "speed", points, values]
        wp.launch(kernels.pack_bodies, self.count, inputs, device=self.device)

    def scenery(self) -> Scenery:
        return Scenery(glow=self.count > 100, elevation=55.0)
