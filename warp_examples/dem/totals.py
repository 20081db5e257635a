"""The sums of a frame's summary, and their names."""

from typing import Any

import numpy as np
import warp as wp

from warp_examples.core.reduce import Totals, contribute
from warp_examples.dem.contacts.sums import Sums
from warp_examples.dem.model import Model
from warp_examples.dem.observations import WALL_FORCE_PARTS, Observations, load_observed
from warp_examples.dem.scene.scene import Scene
from warp_examples.particles.columns import Particles, radius_of
from warp_examples.particles.records import load
from warp_examples.particles.space import world_position
from warp_examples.stepping.clock import halted

wp.set_module_options({"enable_backward": False})

# The sums over particles. After them come the walls' forces, and then whether the run was halted.
X, Y, Z, KINETIC, ROTATIONAL, ELASTIC, POTENTIAL, PAIRS, MOVING, DISCHARGED, SUMS = range(11)
GrainSums = wp.types.vector(SUMS, wp.float64)


@wp.kernel
def sum_grains(
    threads: int,
    partials: wp.array2d[wp.float64],
    model: Model,
    particles: Particles,
    spare: Particles,
    gravity: wp.vec3d,
    outlet: wp.float64,
) -> None:
    """Particles are taken in the order of their ids, so the sums do not depend on their rows."""
    thread = wp.tid()
    sums = GrainSums()
    count = wp.where(halted(model.schedule), 0, model.rows.live[0])
    for part in range((count - 1 - thread + threads) // threads):
        observed = load_observed(spare, thread + part * threads)
        position = load(particles.position, observed.row)
        at = world_position(model.rows.space, position, load(model.rows.anchor, observed.row))
        sums[X] += at.x
        sums[Y] += at.y
        sums[Z] += at.z
        if observed.inverse_mass > 0.0:
            mass = 1.0 / observed.inverse_mass
            sums[KINETIC] += wp.float64(0.5 * mass * wp.length_sq(observed.velocity))
            sums[ROTATIONAL] += wp.float64(0.2 * mass * wp.length_sq(observed.spin * radius_of(position)))
            sums[PAIRS] += wp.float64(observed.pairs)
            sums[ELASTIC] += wp.float64(observed.energy)
            sums[POTENTIAL] -= wp.float64(mass) * wp.dot(gravity, at)
            sums[MOVING] += wp.float64(1.0)
            if -wp.dot(gravity, at) < outlet:
                sums[DISCHARGED] += wp.float64(mass)
    for index in range(SUMS):
        contribute(partials, thread, index, sums[index])


@wp.kernel
def finish_totals(model: Model, totals: wp.array[wp.float64]) -> None:
    index = wp.tid()
    observations = model.observations
    if index == 3 * observations.wall_forces.shape[0]:
        totals[SUMS + index] = wp.float64(wp.where(halted(model.schedule), 1, 0))
    else:
        words = observations.wall_forces[index // 3, index % 3]
        units = wp.float64(words[0]) + wp.float64(words[1]) / wp.float64(WALL_FORCE_PARTS)
        totals[SUMS + index] = units / observations.units_per_newton


@wp.kernel
def blank_if_paused(model: Model, threads: int, positions: wp.array[wp.vec3]) -> None:
    """Positions from a paused run are those of an earlier time, and must not pass for the present ones."""
    if model.schedule.clock[0].paused != 0:
        for part in range((positions.shape[0] - 1 - wp.tid() + threads) // threads):
            positions[wp.tid() + part * threads] = wp.vec3(wp.nan)


def make_observations(scene: Scene, sums: Sums, device: wp.Device) -> Observations:
    observations = Observations()
    observations.wall_forces = wp.zeros((len(scene.walls), 3), wp.vec2l, device=device)
    observations.units_per_newton = sums.units_per_newton / float(scene.particles.radius.min()) ** 2
    observations.deepest = wp.zeros(1, wp.int64, device=device)
    return observations


class Summary:
    """Reduces what `dem_observe` recorded, and names the numbers."""

    def __init__(self, scene: Scene, device: wp.Device) -> None:
        self._scene, self._wall_names = scene, scene.wall_names
        self._totals = Totals(scene.count, SUMS, device, extra=3 * len(scene.walls) + 1)
        self.values = self._totals.values
        self._last_discharge: tuple[float, float] | None = None

    def launch(self, model: Model, particles: Particles, observed: Particles) -> None:
        scene = self._scene
        outlet = -np.inf if scene.outlet is None else scene.outlet * float(np.linalg.norm(scene.gravity))
        self._totals.reduce(sum_grains, model, particles, observed, wp.vec3d(*scene.gravity), wp.float64(outlet))
        wp.launch(finish_totals, len(self.values) - SUMS, [model, self.values])

    @staticmethod
    def was_halted(totals: np.ndarray) -> bool:
        """Whether a fault or a pause kept these totals from being taken."""
        return bool(totals[-1])

    def named(self, totals: np.ndarray, time: float) -> dict[str, Any]:
        sums = totals.tolist()  # this runs in every frame, and NumPy is slow on so few
        forces = [sums[first : first + 3] for first in range(SUMS, len(sums) - 1, 3)]
        values = {
            "time": time,
            "mean_position": [sums[axis] / self._scene.count for axis in (X, Y, Z)],
            "kinetic_energy": sums[KINETIC],
            "rotational_energy": sums[ROTATIONAL],
            "elastic_energy": sums[ELASTIC],
            "potential_energy": sums[POTENTIAL],
            "contacts_per_particle": sums[PAIRS] / max(1.0, sums[MOVING]),
            "wall_forces": dict(zip(self._wall_names, forces, strict=True)),
        }
        if self._scene.outlet is not None:
            values["discharged_mass"] = sums[DISCHARGED]
            if self._last_discharge and time > self._last_discharge[0]:
                then, mass = self._last_discharge
                values["discharge_rate"] = (sums[DISCHARGED] - mass) / (time - then)
            self._last_discharge = time, sums[DISCHARGED]
        return values
