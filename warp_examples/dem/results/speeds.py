"""How fast the particles move and where they lie, reduced on the device to a few numbers."""

import math
from dataclasses import dataclass

import numpy as np
import warp as wp

from warp_examples.core.precise import PreciseTotals, contribute, plus
from warp_examples.core.simulation import Reader
from warp_examples.dem.data.observations import load_observed
from warp_examples.dem.engine.engine import Engine
from warp_examples.dem.results.sampling import Present, is_own, position_in, present, sphere_in
from warp_examples.dem.results.summary import SUMMED_AS_IF
from warp_examples.particles.columns import Particles

# A precise sum needs each term rounded before it is added.
wp.set_module_options({"enable_backward": False, "fuse_fp": False})

MASS, TWICE_KINETIC, ELASTIC, COUNT, MOMENTUM, SUMS = 0, 1, 2, 3, 4, 7
HIGH, MINUS_LOW, VELOCITY, MINUS_VELOCITY, MAXIMA = range(0, 15, 3)  # the vectors whose maxima are taken
Sums = wp.types.matrix((SUMS, 2), wp.float64)
Maxima = wp.types.vector(MAXIMA, wp.float64)


@wp.kernel
def sum_speeds(
    threads: int, partials: wp.array2d[wp.vec2d], now: Present, spare: Particles, largest: wp.array[wp.float64]
) -> None:
    thread = wp.tid()
    sums = Sums()
    maxima = Maxima(wp.float64(-wp.inf))
    for row in range(thread, now.common.live[0], threads):
        if not is_own(now, row):
            continue
        sphere = sphere_in(now, row)
        observed = load_observed(spare, sphere.id)
        if observed.inverse_mass > 0.0:
            mass = sphere.share / wp.float64(observed.inverse_mass)
            velocity = wp.vec3d(observed.velocity)
            sums[MASS] = plus(sums[MASS], mass)
            sums[TWICE_KINETIC] = plus(sums[TWICE_KINETIC], mass * wp.length_sq(velocity))
            sums[ELASTIC] = plus(sums[ELASTIC], wp.float64(observed.energy))
            sums[COUNT, 0] += wp.float64(1.0)
            position = position_in(now, row)
            for axis in range(3):
                sums[MOMENTUM + axis] = plus(sums[MOMENTUM + axis], mass * velocity[axis])
                maxima[VELOCITY + axis] = wp.max(maxima[VELOCITY + axis], velocity[axis])
                maxima[MINUS_VELOCITY + axis] = wp.max(maxima[MINUS_VELOCITY + axis], -velocity[axis])
                maxima[HIGH + axis] = wp.max(maxima[HIGH + axis], position[axis] + sphere.radius)
                maxima[MINUS_LOW + axis] = wp.max(maxima[MINUS_LOW + axis], sphere.radius - position[axis])
    for index in range(SUMS):
        contribute(partials, thread, index, sums[index])
    for index in range(MAXIMA):
        if maxima[index] > largest[index]:
            wp.atomic_max(largest, index, maxima[index])


@dataclass(frozen=True)
class Speeds:
    """The speeds of the spheres that are not frozen [m/s]. A spin counts only as it moves a clump's spheres."""

    count: int
    mean: float = 0.0
    """The root mean square, weighted by mass."""
    top: float = 0.0
    """A bound on the greatest speed, from the greatest along each axis."""
    elastic: float = 0.0
    """The `mean` that the energy stored in the contacts would give."""


class SpeedMeter:
    """The engine's device must be Warp's current one, and the engine must have finished its steps."""

    def __init__(self, engine: Engine) -> None:
        count = max(engine.particles.capacity, SUMMED_AS_IF * engine.scene.count_changes)
        self._engine, self._totals = engine, PreciseTotals(count, SUMS, engine.device, MAXIMA)

    def launch(self) -> None:
        engine, largest = self._engine, self._totals.values[SUMS:]
        engine.launch_observe()
        largest.fill_(-math.inf)
        self._totals.reduce(sum_speeds, present(engine), engine.particles.spare, largest)

    def read(self, read: Reader) -> tuple[Speeds, np.ndarray]:
        """Return the speeds on all ranks, and the low and the high corner of the box around those spheres [m]."""
        ranks = self._engine.ranks
        if ranks.size > 1:
            self._totals.replace(ranks.allgather(self._totals.download(), "totals"))
        values = np.array(read(self._totals.values))
        sums = values[:SUMS].tolist()
        high, minus_low, velocity, minus_velocity = ranks.greatest(values[SUMS:]).reshape(-1, 3)
        box = np.array([-minus_low, high])
        if not sums[COUNT]:
            return Speeds(0), box
        drift = np.array(sums[MOMENTUM:]) / sums[MASS] * self._drifts_freely
        mean = math.sqrt(max(sums[TWICE_KINETIC] / sums[MASS] - math.hypot(*drift) ** 2, 0))
        top = math.hypot(*np.maximum(velocity - drift, minus_velocity + drift))
        if self._engine.cell:  # The stored velocities leave out the flow of a cell that deforms.
            shape = self._engine.cell.shape()
            flow = float(np.linalg.norm(shape.gradient * np.diag(shape.edges))) / 2
            mean, top = math.hypot(mean, flow / math.sqrt(3)), top + flow
        return Speeds(int(sums[COUNT]), mean, top, math.sqrt(2 * max(sums[ELASTIC], 0) / sums[MASS])), box

    @property
    def _drifts_freely(self) -> bool:
        """Whether nothing acts on a periodic sample as a whole. It keeps its drift for ever, so that is left out."""
        scene = self._engine.scene
        has_frozen = scene.whole.has_frozen if scene.whole else scene.particles and scene.particles.frozen.any()
        return all(scene.periodic) and not (scene.walls or scene.forces or any(self._engine.gravity) or has_frozen)
